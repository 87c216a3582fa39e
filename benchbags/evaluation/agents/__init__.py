"""Loading baselines and users' agents, isolating their runs, and recording their source and settings."""
