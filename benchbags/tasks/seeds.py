"""Reset seeds and random number streams.

Reset seeds are below 2**32, as the Control Suite requires. Training uses the lower half of that range and scoring the
upper half, so no policy is scored on a reset seed that it was trained on.
"""

from typing import Literal, TypeAlias

import numpy as np

TRAINING_SEED_COUNT = 2**31
MAX_SEEDS = 1_000
MAX_EPISODES = 1_000

Split: TypeAlias = Literal["test", "dev", "reference", "curve"]
Purpose: TypeAlias = Literal[
    "resets", "noise", "bags", "order", "jitter", "draws", "demonstrator", "noise policy", "bag noise"
]

# Every fingerprint and score depends on these numbers. Add entries, but never change one.
_SPLIT_INDICES: dict[Split, int] = {"test": 0, "dev": 1, "reference": 2, "curve": 3}
_PURPOSE_SALTS: dict[Purpose, int] = {
    "resets": 0,
    "noise": 1,
    "bags": 2,
    "order": 3,
    "jitter": 4,
    "draws": 5,
    "demonstrator": 6,
    "noise policy": 7,
    "bag noise": 8,
}


def make_rng(seed: int | None, purpose: Purpose) -> np.random.Generator:
    """Return a generator independent of the seed's other purposes, and of an environment reset with that seed."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_PURPOSE_SALTS[purpose],)))


def get_training_seeds(seed: int, indices: range) -> list[int]:
    """Return the reset seeds of training episodes. They are consecutive from a random offset, so all distinct."""
    offset = int(make_rng(seed, "resets").integers(TRAINING_SEED_COUNT))
    return [(offset + index) % TRAINING_SEED_COUNT for index in indices]


def get_online_seed(seed: int, dev: bool, requested_seed: int, reset_count: int, env_number: int = 0) -> int:
    """Return the reset seed of an online training episode. It is never a scoring seed, whatever is requested."""
    spawn_key = (env_number,) if env_number else ()
    entropy = np.random.SeedSequence([seed, dev, reset_count, requested_seed], spawn_key=spawn_key)
    return int(np.random.default_rng(entropy).integers(TRAINING_SEED_COUNT))


def get_scoring_seeds(split: Split, seed: int, episodes: int) -> list[int]:
    """Return the reset seeds for scoring the run with this `seed`. They are the same for every agent."""
    offset = TRAINING_SEED_COUNT + (_SPLIT_INDICES[split] * MAX_SEEDS + seed) * MAX_EPISODES
    return list(range(offset, offset + episodes))
