"""The baselines of the curation track, which score steps without an answer key, and its fixed cloner."""
