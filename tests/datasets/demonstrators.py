"""Demonstrator policies. benchbags executes this file whenever it loads one, so it imports no other test file."""

import numpy as np


def balance(observations):
    return (observations @ [0.1, 0.3, 4, 1] > 0).astype(int)


def push_right(observations):
    return np.ones(len(observations), int)


def swing_up(observations):
    return np.where(observations[:, 5] > 0, 2, 0)


def copy_observation(observations):
    return observations[:, :3].argmax(1) - 1


def act_with_rng(observations, rng):
    return -observations + rng.normal(0, 0.1, observations.shape)


def act_with_global_rng(observations):
    return -observations + np.random.normal(0, 0.1, observations.shape)  # noqa: NPY002
