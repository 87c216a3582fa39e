"""Simulating a recipe's episodes. An episode depends only on its reset seed, and not on the batch that it is in."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from benchbags._util.arrays import Array
from benchbags.datasets.data import LabeledEpisode, Truth
from benchbags.supervision.noise import make_action_noise
from benchbags.supervision.quantization import to_action_grid
from benchbags.supervision.recipes import Recipe
from benchbags.tasks.demonstrators import LEVELS
from benchbags.tasks.rollouts import Actor, run_episodes
from benchbags.tasks.seeding import use_global_seed
from benchbags.tasks.seeds import get_training_seeds, make_rng
from benchbags.tasks.simulator import Simulator

BATCH_SIZE = 128

ActorFactory: TypeAlias = Callable[[list[int]], Actor]
"""Takes the reset seeds of a batch of episodes."""


class Actors(NamedTuple):
    demonstrators: Mapping[str, ActorFactory]
    noise: ActorFactory | None


def generate_episodes(recipe: Recipe, simulator: Simulator, actors: Actors) -> Iterator[LabeledEpisode]:
    """Yield the recipe's episodes, shuffled so that an episode's position does not reveal its demonstrator."""
    steps_left = {name: steps for name, steps in recipe.allocate_steps().items() if steps}
    streams = {name: _run_demonstrator(recipe, simulator, actors, name, steps) for name, steps in steps_left.items()}
    pending = {name: next(stream) for name, stream in streams.items()}
    rng = make_rng(recipe.seed, "order")
    while pending:
        # Weight by remaining episodes, not steps, or a demonstrator with long episodes would be exhausted early.
        weights = np.cumsum([steps_left[name] / len(labeled.episode.actions) for name, labeled in pending.items()])
        name = list(pending)[int(weights.searchsorted(rng.random() * weights[-1]))]
        steps_left[name] -= len(pending[name].episode.actions)
        yield pending[name]
        if steps_left[name]:
            pending[name] = next(streams[name])
        else:
            del pending[name]


def _run_demonstrator(
    recipe: Recipe, simulator: Simulator, actors: Actors, name: str, step_count: int
) -> Iterator[LabeledEpisode]:
    """Yield one demonstrator's episodes, truncated to exactly `step_count` steps in total."""
    episode_count, steps_left, mean_length = 0, step_count, float(simulator.horizon)
    names = list(dict.fromkeys((*LEVELS, *actors.demonstrators)))
    while steps_left:
        # Batches of equal size waste the least simulation and avoid a very small last batch.
        episodes_left = math.ceil(steps_left / mean_length)
        batch_size = math.ceil(episodes_left / math.ceil(episodes_left / simulator.num_envs))
        indices = range(names.index(name), len(names) * (episode_count + batch_size), len(names))[episode_count:]
        seeds, horizon = get_training_seeds(recipe.seed, indices), min(steps_left, simulator.horizon)
        with use_global_seed(seeds[0]):
            noise_actor = actors.noise(seeds) if actors.noise else None
            batch = _EpisodeBatch(recipe, simulator, actors.demonstrators[name](seeds), noise_actor, seeds, horizon)
        for env_index in range(batch_size):
            if steps_left:
                labeled = batch.get_episode(env_index, steps_left, names.index(name))
                steps_left -= len(labeled.episode.actions)
                yield labeled
        episode_count += batch_size
        mean_length = (step_count - steps_left) / episode_count
        del batch  # Free its memory before the next batch is allocated.


class _EpisodeBatch:
    """Episodes simulated in parallel for up to `horizon` steps. Its arrays are indexed by step, then environment."""

    def __init__(
        self,
        recipe: Recipe,
        simulator: Simulator,
        actor: Actor,
        noise_actor: Actor | None,
        seeds: list[int],
        horizon: int,
    ) -> None:
        self._seeds, self._actor, self._noise_actor, self._bags = seeds, actor, noise_actor, recipe.get_bag_config()
        # A custom demonstrator may use a tiny part of its bounds, so its actions keep full precision.
        quantize = to_action_grid if simulator.task.is_builtin else None
        space = simulator.action_space
        self._noise = make_action_noise(recipe.get_noise_config(), seeds, simulator.horizon, space, quantize)
        self._observations = np.empty((horizon + 1, len(seeds), simulator.observation_dim), np.float32)
        self._actions = np.empty((horizon, len(seeds), *space.shape), space.dtype)
        self._rewards = np.empty((horizon, len(seeds)))
        self._lengths = np.zeros(len(seeds), int)
        self._terminated, self._truncated = np.zeros((2, len(seeds)), bool)
        for step, env_indices, observations, actions, result in run_episodes(simulator, seeds, self._select_actions):
            active = slice(None) if len(env_indices) == len(seeds) else env_indices
            if step == 0:
                self._observations[0] = observations
            self._observations[step + 1, active], self._actions[step, active] = result.observations, actions
            self._rewards[step, active], self._lengths[active] = result.rewards, step + 1
            self._terminated[active], self._truncated[active] = result.terminations, result.truncations
            if step + 1 == horizon:
                break

    def _select_actions(self, step: int, env_indices: Array, observations: Array) -> Array:
        intended = self._actor(step, env_indices, observations)
        previous = self._actions[step - 1, env_indices] if step else np.zeros_like(intended)
        noise_actions = self._noise_actor(step, env_indices, observations) if self._noise_actor else None
        return self._noise.corrupt_actions(env_indices, step, observations, intended, previous, noise_actions)

    def get_episode(self, index: int, max_steps: int, demonstrator: int) -> LabeledEpisode:
        """Return a copy of one episode, truncated to at most `max_steps` steps."""
        length, seed = min(int(self._lengths[index]), max_steps), self._seeds[index]
        ending = (self._terminated[index], self._truncated[index]) if length == self._lengths[index] else (False, False)
        corrupted = self._noise.corrupted[index, :length]
        truth = Truth(self._rewards[:length, index], corrupted, np.full(length, demonstrator))
        observations, actions = self._observations[: length + 1, index], self._actions[:length, index]
        return LabeledEpisode.from_arrays(seed, observations, actions, ending, truth, self._bags, seed)
