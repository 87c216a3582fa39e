"""Building, storing and reading datasets."""
