"""A minimal environment whose parts a test can replace, and Minari datasets recorded in it."""

import warnings

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box
from minari.data_collector import EpisodeBuffer

import benchbags

TASK = "Dot-v0"


class PointEnv(gymnasium.Env):
    """A point in the plane. The reward is its negative L1 distance from the origin."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)
    action_space = Box(-1, 1, (2,))

    def __init__(self, gain=0.2):
        self.gain = gain

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 2)
        return self.x, {}

    def step(self, action):
        self.x += self.gain * np.clip(action, -1, 1)
        return self.make_step_result(self.x, -abs(self.x).sum(), action)

    def make_step_result(self, x, reward, action):
        return x, reward, False, False, {}


def register_env(limit=8):
    gymnasium.registry.pop(TASK, None)
    gymnasium.register(TASK, f"{__name__}:PointEnv", max_episode_steps=limit, disable_env_checker=True)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for module in ("sources", "verify"):
        monkeypatch.setattr(f"benchbags.datasets.{module}.REFERENCE_EPISODES", 12)
    register_env()


def move_to_origin(observations):
    return -observations


def build_dataset(**settings):
    return benchbags.make_dataset(
        **{"task": TASK, "demonstrator": f"{__name__}:move_to_origin", "steps": 40} | settings
    )


def record_minari_dataset(edit=lambda episode: {}, act=move_to_origin, episodes=6, env=None, **metadata):
    """Store episodes with Minari's writer, after `edit` has replaced some of their arrays."""
    env, buffers = env or gymnasium.make(TASK), []
    for seed in range(episodes):
        observations, steps = [env.reset(seed=seed)[0].copy()], []
        while not steps or not any(steps[-1][2:]):
            action = np.float32(act(observations[-1]).clip(-1, 1))
            observation, *step_result, _ = env.step(action)
            observations.append(observation.copy())
            steps.append((action, *step_result))
        columns = map(np.array, zip(*steps, strict=True))
        episode = dict(zip(("actions", "rewards", "terminations", "truncations"), columns, strict=True))
        episode |= {"observations": np.array(observations), "seed": seed}
        buffers.append(EpisodeBuffer(**episode | edit(episode)))
    with warnings.catch_warnings(action="ignore"):
        return minari.create_dataset_from_buffers("lab/mine-v0", buffers, env, **metadata)
