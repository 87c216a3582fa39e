"""Gaussian noise on the bag rewards of a new dataset."""

import pickle
import statistics
from collections.abc import Iterator

import numpy as np

from benchbags.datasets.data import LabeledEpisode
from benchbags.datasets.store import open_temporary_file
from benchbags.supervision.recipes import Recipe
from benchbags.tasks.seeds import make_rng


def add_bag_noise(episodes: Iterator[LabeledEpisode], recipe: Recipe) -> Iterator[LabeledEpisode]:
    """Yield the episodes with noise of `recipe.bag_noise` standard deviations of their draw's true bag rewards.

    The standard deviation is known only after a draw's last episode, so the episodes are buffered on disk.
    """
    if not recipe.bag_noise:
        yield from episodes
        return
    for draw in recipe.split_draws():
        with open_temporary_file() as buffer:
            bag_rewards, episode_count, step_count = [], 0, 0
            for labeled in episodes:
                pickle.dump(labeled, buffer)
                bag_rewards += labeled.episode.rewards[labeled.episode.bag_ends].tolist()
                episode_count, step_count = episode_count + 1, step_count + len(labeled.episode.rewards)
                if step_count == draw.steps:
                    break
            # pstdev is exact, so the noise has the same bits on every machine.
            std, rng = recipe.bag_noise * statistics.pstdev(bag_rewards), make_rng(draw.seed, "bag noise")
            buffer.seek(0)
            for _ in range(episode_count):
                yield _perturb_rewards(pickle.load(buffer), std, rng)


def _perturb_rewards(labeled: LabeledEpisode, std: float, rng: np.random.Generator) -> LabeledEpisode:
    episode, noise = labeled.episode, np.zeros_like(labeled.episode.rewards)
    noise[episode.bag_ends] = std * rng.standard_normal(len(episode.bag_ends))
    return labeled._replace(episode=episode._replace(rewards=episode.rewards + noise), bag_noise=noise)
