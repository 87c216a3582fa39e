"""Tables, figures, the site and notebook views of leaderboards and datasets."""
