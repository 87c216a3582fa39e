"""Building blocks of the baselines: stacked networks, their optimizer, minibatch sampling and CUDA graphs."""
