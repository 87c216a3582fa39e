"""A tiny environment and two demonstrators. benchbags executes this file, so it imports no other test file."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class Slider(gymnasium.Env):
    """A point whose reward is highest at the origin. Episodes end both by termination and by truncation."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([self.np_random.uniform(-1, 1), 0.0])
        return self.state, {}

    def step(self, action):
        self.state = np.array([self.state[0] + 0.3 * action[0], action[0]])
        return self.state, 1 - abs(self.state[0]), bool(abs(self.state[0]) > 1.2), False, {}


def push_inward(observations):
    return np.clip(-2 * observations[:, :1], -1, 1)


def push_right(observations):
    return np.full((len(observations), 1), 0.2)


gymnasium.register("Slider-v0", Slider, max_episode_steps=10)
