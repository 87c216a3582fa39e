"""Saved runs: `train` writes one seed's policy, metrics and checkpoint to a run directory."""
