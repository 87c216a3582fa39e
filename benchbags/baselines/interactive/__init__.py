"""The baselines of the interactive track. Those that use the environment learn a reward for lean SAC."""
