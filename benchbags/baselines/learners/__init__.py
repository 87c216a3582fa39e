"""Reinforcement learning algorithms and their training loops. Each learner works with any reward model."""
