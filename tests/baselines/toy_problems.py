"""Small imitation problems with known solutions."""

import numpy as np
from gymnasium.spaces import Box

from benchbags.datasets.data import Demonstrations
from benchbags.tracks.interactive import Labelled

PROBES = np.random.default_rng(1).uniform(-0.9, 0.9, (50, 2)).astype(np.float32)
LINE_PROBES = np.linspace(-0.3, 0.3, 7, dtype=np.float32)[:, None]
LINE_SPACE = Box(-1, 1, (1,))
LINE_HORIZON = 40


def compute_true_actions(states):
    return 0.5 + 0.3 * states


def make_toy_data(noise="uniform", epsilon=0.2, minority_episodes=(), step_count=3000):
    """Return ten episodes of `compute_true_actions` with noise, and the mask of their good steps.

    The `minority_episodes` follow another policy. They stay near the origin, where they outnumber the others.
    """
    rng, episode_length = np.random.default_rng(0), step_count // 10
    truncations = np.arange(1, step_count + 1) % episode_length == 0
    is_minority = np.isin(np.arange(step_count) // episode_length, minority_episodes)[:, None]
    states = rng.uniform(-1, 1, (step_count, 2)) * np.where(is_minority, 0.4, 1)
    is_corrupted = rng.random((step_count, 1)) < epsilon
    noise_actions = rng.uniform(-1, 1, (step_count, 2)) if noise == "uniform" else 0
    policy_actions = np.where(is_minority, 0.1 * states - 0.5, compute_true_actions(states))
    actions = np.where(is_corrupted, noise_actions, policy_actions).astype(np.float32)
    states, space = states.astype(np.float32), Box(-1, 1, (2,))
    data = Demonstrations(states, actions, states, np.zeros(step_count, bool), truncations, space, space)
    return data, ~(is_corrupted | is_minority)[:, 0]


class LineEnv:
    """A reward-free vector environment. A point moves by `speed` times the action, and terminates beyond `limit`."""

    single_observation_space = single_action_space = LINE_SPACE

    def __init__(self, seeds=(0,), speed=0.0, limit=np.inf):
        self.num_envs, self.seeds, self.speed, self.limit = len(seeds), seeds, speed, limit
        self.metadata = {"max_episode_steps": LINE_HORIZON, "reward_free": True}
        self.rngs = [np.random.default_rng(seed) for seed in seeds]
        self.positions, self.episode_steps = np.zeros((len(seeds), 1), np.float32), np.zeros(len(seeds), int)

    def repeat(self, count):
        seeds = [(*np.ravel(seed), index) for seed in self.seeds for index in range(count)]
        return LineEnv(seeds, self.speed, self.limit)

    def reset(self, options=None):
        for index in np.flatnonzero(options["reset_mask"]) if options else range(self.num_envs):
            self.positions[index], self.episode_steps[index] = self.rngs[index].uniform(-0.3, 0.3), 0
        return self.positions.copy(), {}

    def step(self, actions):
        self.positions += self.speed * actions
        self.episode_steps += 1
        terminations, truncations = abs(self.positions[:, 0]) > self.limit, self.episode_steps == LINE_HORIZON
        return self.positions.copy(), np.zeros(self.num_envs), terminations, truncations, {}


def make_line_data(mean_actions, max_length=LINE_HORIZON, action_std=0.05, **env_kwargs):
    """Return an episode of `LineEnv` for each mean action. Episodes with the highest mean are the good ones."""
    env, rng, steps = LineEnv(**env_kwargs), np.random.default_rng(0), []
    for mean in mean_actions:
        position = env.reset()[0][0]
        for step_index in range(max_length):
            action = np.float32([rng.normal(mean, action_std)]).clip(-1, 1)
            [next_position], _, [terminated], _, _ = env.step(action[None])
            truncated = step_index == max_length - 1 and not terminated
            steps.append((position, action, next_position, terminated, truncated, mean))
            position = next_position
            if terminated:
                break
    *columns, means = map(np.array, zip(*steps, strict=True))
    data = Labelled(*columns, LINE_SPACE, LINE_SPACE)
    data.is_good, data.ranks = means == max(mean_actions), np.sort(mean_actions).searchsorted(mean_actions)
    data.confidence = np.where(rng.random(len(data)) < 0.05, data.is_good, np.nan).astype(np.float32)
    return data
