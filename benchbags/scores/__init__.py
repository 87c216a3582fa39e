"""The result format, statistics and ranking. Rendering is in `benchbags.reports`."""
