"""The representation of a log (`--from`) that every importer returns, and its validation."""

import pickle
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from benchbags._util.arrays import Array
from benchbags.datasets import store
from benchbags.datasets.data import UNKNOWN_DEMONSTRATOR, Truth
from benchbags.datasets.recorded_bags import is_tiled, validate_bags
from benchbags.errors import BenchbagsError
from benchbags.supervision.recipes import MAX_STEPS
from benchbags.tasks.actions import get_action_dim
from benchbags.tasks.demonstrators import LEVELS
from benchbags.tasks.validation import validate_flags, validate_numbers, validate_observations

EPISODE_FIELDS = ("observations", "actions", "rewards", "terminations", "truncations")
DEMONSTRATOR_RANKS = {name: rank for names in (LEVELS, ("worse", "okay", "better")) for rank, name in enumerate(names)}
"""Demonstrator ids of the names that state a skill level: the built-in levels and robomimic's masks."""


class RawEpisode(NamedTuple):
    """An unvalidated episode of T steps, with T or T + 1 observations. Fields that the log lacks are None."""

    observations: Any
    actions: Any
    rewards: Any
    terminations: Any
    truncations: Any
    seed: int | None = None
    has_reset_options: bool = False  # If so, `seed` does not reproduce the first observation.
    truth: Truth | None = None
    demonstrator: Any = None
    location: str | None = None  # For error messages, such as "episode 3 of log.csv".
    bag_lengths: Any = None  # For bag rewards: the length of the bag that ends at each step, or 0.
    file: str | None = None
    label: str | None = None  # The log's name for the episode, such as "demo_3". It may be unique only within `file`.


class Recording(NamedTuple):
    """A log that is open for reading. `episodes` can be iterated once."""

    name: str
    episodes: Iterable[RawEpisode]
    observation_space: Any
    action_space: Any  # Unbounded if the log declares no bounds.
    notes: Counter[str]
    """Messages for the user, added during reading, with the number of episodes affected (0 for the whole log)."""
    step_count: int | None = None  # None if it is unknown before reading.
    env_spec: dict[str, Any] | None = None  # The recorded Gymnasium `EnvSpec`, parsed from JSON.
    benchbags_dataset: store.Dataset | None = None  # Set if the log is a dataset that benchbags built.
    from_path: bool = False
    columns: Mapping[str, tuple[str, ...]] = {}  # The columns of each role, if the log is read from tables.

    def add_note(self, text: str) -> None:
        self.notes[text] = 0

    def format_notes(self) -> str:
        """Return the notes about the whole log, to append to an error that they may explain."""
        return " ".join(text for text, count in self.notes.items() if not count)


class ValidatedEpisode(NamedTuple):
    seed: int | None
    observations: Array  # (T + 1, observation_dim), float32
    actions: Array  # (T, action_dim), float32, also for discrete actions
    end_flags: tuple[bool, bool]  # (terminated, truncated)
    truth: Truth
    bag_lengths: Array | None = None  # If not None, `truth.rewards` are the rewards of bags with these lengths.


def check_step_limit(name: str, step_count: int) -> None:
    if step_count > MAX_STEPS:
        raise BenchbagsError(f"{name} is over the limit of {MAX_STEPS:,} steps. Import fewer with --steps.")


class ValidatedRecording:
    """The first `step_limit` steps of a recording, validated and stored in a temporary file for repeated iteration.

    With a `horizon`, the whole recording (up to `MAX_STEPS`) is read to measure each episode's return at that horizon.
    With `bagged`, each reward is the sum since the previous one, unless the recording has bag lengths.
    """

    def __init__(self, recording: Recording, step_limit: int | None, horizon: int | None, bagged: bool) -> None:
        action_dim = get_action_dim(recording.action_space)
        self.step_count = self.episode_count = self._short_episode_count = steps_read = 0
        self.has_rewards = self.has_bags = self._has_reset_options = self._has_partial_bags = False
        self.min_action, self.max_action = np.full((2, action_dim), [[np.inf], [-np.inf]], np.float32)
        self.has_integer_actions = action_dim == 1
        self._recording, self._horizon, self._bagged = recording, horizon, bagged
        self.episode_origins: list[tuple[str | None, str | None]] = []
        self._demonstrator_ids: dict[Any, int] = {}
        self._returns_by_demonstrator: dict[int, list[float]] = {}
        self._file = store.open_temporary_file()
        weakref.finalize(self, self._file.close)
        for index, raw in enumerate(raw for raw in recording.episodes if len(raw.actions)):
            try:
                episode = self._validate_episode(raw)
            except ValueError as error:
                location = raw.location or f"episode {index} of {recording.name}"
                raise BenchbagsError(f"In {location}, {error}.") from error
            self._has_reset_options |= raw.has_reset_options
            self._measure_return(episode)
            if self.step_count != step_limit:
                self.episode_origins.append((raw.file, raw.label))
            self._store_episode(episode, (step_limit or MAX_STEPS + 1) - self.step_count)
            check_step_limit(recording.name, self.step_count)
            steps_read += len(episode.actions)
            if self.step_count == step_limit and (not horizon or steps_read >= MAX_STEPS):
                break
        if self.step_count < (step_limit or 1):
            raise BenchbagsError(f"{recording.name} has only {self.step_count:,} usable steps.")
        if pairs := sorted((number, str(name)) for name, number in self._demonstrator_ids.items()):
            recording.add_note(f"Demonstrators: {', '.join(f'{name} ({number})' for number, name in pairs)}.")

    def __iter__(self) -> Iterator[ValidatedEpisode]:
        self._file.seek(0)
        for _ in range(self.episode_count):
            seed, end_flags, step_count, bag_lengths, *buffers = pickle.load(self._file)
            observations, actions, *truth = map(np.frombuffer, buffers, ("f4", "f4", "f8", "bool", "u1"))
            observations, actions = observations.reshape(step_count + 1, -1), actions.reshape(step_count, -1)
            yield ValidatedEpisode(seed, observations, actions, end_flags, Truth(*truth), bag_lengths)

    def compute_expert_return(self, env_id: str) -> float:
        """Return the best demonstrator's mean return at the horizon, or raise if the recording cannot give it."""
        if self._has_reset_options:
            reason = "its episodes were reset with options, which scoring does not use"
        elif self._has_partial_bags:
            reason = f"its bags do not cover each of an episode's first {self._horizon:,} steps exactly once"
        # The end of the recording may cut one episode. Excluding more would bias the mean.
        elif self._short_episode_count > 1 or not self._returns_by_demonstrator:
            reason = f"its episodes stop before the time limit of {self._horizon:,} steps without terminating"
        elif not self.has_rewards:
            reason = "its rewards are all 0, or missing"
        else:
            return max(float(np.mean(returns)) for returns in self._returns_by_demonstrator.values())
        raise BenchbagsError(
            f"Cannot measure the return that scores 100 on {env_id} from {self._recording.name}: {reason}. "
            f"Pass that return as --expert-return, or omit --task. {self._recording.format_notes()}".strip()
        )

    def _validate_episode(self, raw: RawEpisode) -> ValidatedEpisode:
        length, leaf = len(raw.actions), raw.observations
        while isinstance(leaf, Mapping | tuple):
            leaf = next(iter(leaf.values() if isinstance(leaf, Mapping) else leaf))
        space, row_count = self._recording.observation_space, length if len(leaf) == length else length + 1
        observations = validate_observations(raw.observations, space, (row_count,), "the observations")
        actions = validate_numbers(raw.actions, (length, len(self.min_action)), "the actions").astype(np.float32)
        rewards, bag_lengths = np.zeros(length) if raw.rewards is None else raw.rewards, None
        if self._bagged or raw.bag_lengths is not None:
            rewards, bag_lengths = validate_bags(rewards, raw.bag_lengths, length)
        rewards = validate_numbers(rewards, (length,), "the rewards")
        terminated = _get_last_flag(raw.terminations, length, "terminations")
        truncated = _get_last_flag(raw.truncations, length, "truncations")
        if raw.truth:
            truth = raw.truth._replace(rewards=rewards)
        else:
            truth = Truth(rewards, np.zeros(length, bool), np.full(length, self._get_demonstrator_id(raw), np.uint8))
        seed = None if raw.has_reset_options else raw.seed
        return ValidatedEpisode(seed, observations, actions, (terminated, truncated), truth, bag_lengths)

    def _get_demonstrator_id(self, raw: RawEpisode) -> int:
        if (name := raw.demonstrator) is None:
            return UNKNOWN_DEMONSTRATOR
        if name not in (ids := self._demonstrator_ids):
            ids[name] = DEMONSTRATOR_RANKS.get(name, max([len(LEVELS) - 1, *ids.values()]) + 1)
        if ids[name] == UNKNOWN_DEMONSTRATOR:
            raise ValueError(f"{len(ids)} demonstrators exceed the answer key's ids. Pass --columns demonstrator=none")
        return ids[name]

    def _measure_return(self, episode: ValidatedEpisode) -> None:
        rewards, bag_lengths = episode.truth.rewards[: self._horizon], episode.bag_lengths
        self.has_rewards = self.has_rewards or bool(rewards.any())
        self.has_bags |= bag_lengths is not None
        if self._horizon and (episode.end_flags[0] or len(rewards) == self._horizon):
            self._returns_by_demonstrator.setdefault(int(episode.truth.demonstrator[0]), []).append(rewards.sum())
            self._has_partial_bags |= bag_lengths is not None and not is_tiled(bag_lengths[: self._horizon])
        else:
            self._short_episode_count += 1

    def _store_episode(self, episode: ValidatedEpisode, step_limit: int) -> None:
        seed, observations, actions, end_flags, truth, bag_lengths = episode
        if not (length := min(len(actions), step_limit)):
            return
        if length < len(actions):
            observations, actions = observations[: length + 1], actions[:length]
            end_flags, truth = (False, False), truth.select_steps(slice(length))
            bag_lengths = None if bag_lengths is None else bag_lengths[:length]
        # Dropping the last step instead would lose its reward, which may be the episode's only one.
        if len(observations) == length:
            self._recording.notes["episodes lack the last observation, so the one before it is repeated."] += 1
            observations = np.concatenate((observations, observations[-1:]))
        np.minimum(self.min_action, actions.min(0), out=self.min_action)
        np.maximum(self.max_action, actions.max(0), out=self.max_action)
        self.has_integer_actions = self.has_integer_actions and not (actions % 1).any()
        buffers = (array.tobytes() for array in (observations, actions, *truth))  # 4x faster to pickle than arrays.
        pickle.dump((seed, end_flags, length, bag_lengths, *buffers), self._file)
        self.step_count += length
        self.episode_count += 1


def _get_last_flag(flags: Any, step_count: int, name: str) -> bool:
    if flags is None:
        return False
    flags = validate_flags(flags, (step_count,), f"the {name}")
    if np.count_nonzero(flags[:-1]):
        raise ValueError(f"step {flags.argmax()} is flagged as the end, but more steps follow. Split the episode there")
    return bool(flags[-1])
