"""Converts an episode's rows to steps: pairs each action with its reward, and drops the padding."""

import numpy as np

from benchbags._util.arrays import Array
from benchbags.datasets.importers.layouts import END_FLAGS, Layout, Padding
from benchbags.datasets.importers.rows import Rows, find_jumps
from benchbags.datasets.recordings import RawEpisode
from benchbags.tasks.validation import validate_flags


def detect_padding(rows: Rows, layout: Layout) -> Padding:
    """Return the layout's padding if it has any, and otherwise the padding that a missing action shows."""
    if layout.padding is not Padding.NONE:
        return layout.padding
    if len(rows["actions"]) > 1 and _is_missing(rows["actions"][0]):
        return Padding.FIRST_ROW
    if not _is_missing(rows["actions"][-1]):
        return Padding.NONE
    # If only the first row lacks a reward, each row holds the reward for reaching its observation.
    is_shifted = "rewards" in rows and np.flatnonzero(np.isnan(rows["rewards"])).tolist() == [0]
    return Padding.LAST_ACTION_FIRST_REWARD if is_shifted else Padding.LAST_ROW


def align_steps(rows: Rows, layout: Layout, padding: Padding, location: str) -> RawEpisode:
    """Return the steps in one episode's `rows`. The sum of the rewards is preserved."""
    observations, seed = rows["observations"], rows.get("seed")
    if "next_observations" in rows and padding is Padding.NONE:
        observations = _append_last_observation(observations, rows["next_observations"])
    if "first" in rows and _read_flags(rows, "first", slice(1, padding.action_rows.stop)).any():
        raise ValueError("a row after its first is flagged as a start. Correct that, or pass --columns first=none")
    if seed is not None and not (isinstance(seed, int) and 0 <= seed < 2**64):
        raise ValueError(f"a reset seed must be an integer in [0, 2**64), not {seed!r}")
    return RawEpisode(
        observations,
        rows["actions"][padding.action_rows],
        _align_rewards(rows["rewards"], padding, layout) if "rewards" in rows else None,
        *_read_end_flags(rows, padding, layout),
        seed=seed,
        demonstrator=rows.get("demonstrator"),
        location=location,
        bag_lengths=_align_rewards(rows["bag_length"], padding, layout) if "bag_length" in rows else None,
    )


def _is_missing(action: Array) -> bool:
    return bool(action[0] != action[0] and np.isnan(action).all())


def _align_rewards(rewards: Array, padding: Padding, layout: Layout) -> Array:
    """Return one reward per step. A reward in the last observation's row is added to the last step."""
    aligned = rewards[padding.reward_rows]
    extra_reward = 0 if padding is Padding.NONE else rewards[-1 if padding is Padding.LAST_ROW else 0]
    if extra_reward == 0 or np.isnan(extra_reward):
        return aligned
    if padding is not Padding.LAST_ROW or not len(aligned):
        raise ValueError(
            f"its first row has the reward {extra_reward:g}, which no action precedes. Either the episode's start is "
            f"missing, or the layout is not {layout.name}: choose another with --layout"
        )
    if layout.padding is Padding.NONE and np.nan_to_num(aligned).any():
        raise ValueError(
            f"its last row has no action, but the reward {extra_reward:g}. Pass --layout dreamer-v3 if each reward is "
            "for the previous row's action, or --layout rlds to add this one to the last step's"
        )
    return np.append(aligned[:-1], np.nan_to_num(aligned[-1]) + extra_reward)


def _append_last_observation(observations: Array, next_observations: Array) -> Array:
    if next_observations.shape != observations.shape:
        raise ValueError(f"the next observations have the shape {next_observations.shape}, not {observations.shape}")
    if find_jumps(next_observations[:-1], observations[1:]).any():
        raise ValueError(
            "a row's next observation is not the next row's observation, so the rows are not consecutive steps. "
            "If an episode ends there, pass --layout d4rl, or name the episodes with --columns episode=NAMES"
        )
    return np.concatenate((observations, next_observations[-1:]))


def _read_flags(rows: Rows, role: str, indices: slice) -> Array:
    try:
        return validate_flags(rows[role][indices], rows[role][indices].shape, role)
    except ValueError as error:
        raise ValueError(f"{error}. If its column is not a flag, pass --columns {role}=none") from None


def _read_end_flags(rows: Rows, padding: Padding, layout: Layout) -> tuple[Array | None, Array | None]:
    """Return terminations and truncations. `done` gives whichever is missing, and truncations if both are."""
    flags = {}
    for role in rows.keys() & END_FLAGS:
        flags[role] = _read_flags(rows, role, padding.action_rows)
        if role not in layout.end_flags:
            flags[role][:-1] = False
        if padding.action_rows.stop:  # The end may be flagged in the row of the last observation.
            flags[role][-1:] |= rows[role][-1] == 1
    terminations, truncations, done = map(flags.get, END_FLAGS)
    if done is not None and terminations is None and truncations is not None:
        return done & ~truncations, truncations
    if done is not None and truncations is None:
        return terminations, done if terminations is None else done & ~terminations
    return terminations, truncations
