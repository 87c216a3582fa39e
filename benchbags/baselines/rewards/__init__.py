"""Reward models: methods that estimate step rewards from bag rewards."""
