"""The baselines of the imitation track."""
