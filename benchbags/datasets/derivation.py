"""Storing a new dataset from a stored one: with estimated rewards, or with a subset of its episodes."""

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from benchbags._util.arrays import Array
from benchbags.datasets import hdf5, store
from benchbags.datasets.build import build_local_dataset
from benchbags.datasets.data import UNKNOWN_DEMONSTRATOR, LabeledEpisode, Truth
from benchbags.datasets.episode_names import read_episode_names
from benchbags.datasets.read import is_truth_withheld, read_episodes, read_labeled_episodes, read_spaces
from benchbags.datasets.sources import EpisodeSource
from benchbags.datasets.store import Dataset
from benchbags.supervision.recipes import BAG_KEYS, Recipe


def store_with_rewards(parent: Dataset, rewards: Array, slug: str, command: str, progress: bool) -> Dataset:
    """Store `parent` with `rewards`, of shape (steps,), in place of its bags. They are estimates, not an answer key."""

    def replace_rewards() -> Iterator[LabeledEpisode]:
        span = slice(0, 0)
        for labeled in _read_parent_episodes(parent):
            span = slice(span.stop, span.stop + len(labeled.episode.actions))
            episode = labeled.episode._replace(rewards=rewards[span].astype(np.float32), bag_length=None)
            truth = labeled.truth._replace(rewards=np.full_like(episode.rewards, np.nan))
            yield LabeledEpisode(labeled.seed, episode, truth)

    source = _create_source(parent, replace_rewards(), command)
    return build_local_dataset(_create_recipe(parent, parent.steps, ()), slug, lambda: source, progress)


def store_subset(parent: Dataset, is_kept: Array, step_count: int, slug: str, command: str, progress: bool) -> Dataset:
    """Store the episodes that the mask `is_kept` selects, which have `step_count` steps, with their bags and truth."""
    source = _create_source(parent, itertools.compress(_read_parent_episodes(parent), is_kept), command)
    if source.episode_names is not None:
        source = source._replace(episode_names=list(itertools.compress(source.episode_names, is_kept)))
    # The bag noise is a column of the answer key.
    keys = [key for key in (*BAG_KEYS, "bagged") if key != "bag_noise" or not is_truth_withheld(parent)]
    return build_local_dataset(_create_recipe(parent, step_count, keys), slug, lambda: source, progress)


def make_derived_slug(parent: Dataset, name: str | None, suffix: str) -> str:
    """Return the new dataset's name in its id: `name`, or by default the parent's name followed by `suffix`."""
    if name is not None:
        return store.slugify_name(name)
    stem = store.split_version(parent.id)[0].rpartition("/")[2]
    suffix = re.sub(r"[^a-z0-9_]+", "-", suffix.lower())
    return f"{stem[: store.MAX_NAME_LENGTH]}-{suffix[-60:].strip('-')}"


def _create_recipe(parent: Dataset, step_count: int, inherited_keys: Sequence[str]) -> Recipe:
    fields = parent.card.recipe.model_dump(include={"task", "demonstrator", "generation", "seed", *inherited_keys})
    return Recipe(**fields, source=parent.id, steps=step_count)


def _create_source(parent: Dataset, episodes: Iterator[LabeledEpisode], command: str) -> EpisodeSource:
    return EpisodeSource(
        episodes,
        *read_spaces(parent),
        episode_length=parent.steps // parent.episodes,
        env_spec=parent.metadata.get("env_spec"),
        references=parent.references,
        simulator=None,
        actions_executed=parent.card.actions_executed,
        episode_names=read_episode_names(parent),
        command=command,
    )


def _read_parent_episodes(parent: Dataset) -> Iterator[LabeledEpisode]:
    """Yield the episodes. If the answer key was withheld, their truth is that of a log without step rewards."""
    if not is_truth_withheld(parent):
        yield from read_labeled_episodes(parent)
        return
    for episode, seed in zip(read_episodes(parent), hdf5.read_seeds(parent.path, parent.episodes), strict=True):
        count = len(episode.actions)
        columns = np.full(count, np.nan, "f"), np.zeros(count, bool), np.full(count, UNKNOWN_DEMONSTRATOR, np.uint8)
        yield LabeledEpisode(seed, episode, Truth(*columns))
