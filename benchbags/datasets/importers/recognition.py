"""Recognizes a log's layout from the names in its first file, and from its first rows if the names are ambiguous."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from benchbags._util.arrays import Array
from benchbags.datasets.importers.columns import LABEL_ROLES, assign_roles
from benchbags.datasets.importers.layouts import GYMNASIUM_VECTOR, LIBERO, TABLE, Layout, Padding, find_matching_layouts
from benchbags.datasets.importers.rows import Rows, concatenate_rows, find_flagged_rows, gather_rows
from benchbags.datasets.importers.tables import Table

_SAMPLED_BATCHES = 2
_DENSE_REWARD_FRACTION = 0.99


def recognize_layout(table: Table, user_columns: Mapping[str, str]) -> Layout:
    """Return the layout of `table`, or raise `ValueError` if it is ambiguous."""
    candidates = find_matching_layouts(table.list_names())
    # LIBERO's `states`, unlike its `obs`, precede the row's action as robomimic's do.
    if LIBERO in candidates and user_columns.get("observations") == "states":
        candidates.remove(LIBERO)
    layout = candidates[0] if candidates else TABLE
    if layout.storage != "rows":
        return layout
    if any(candidate.zero_padded for candidate in candidates):
        layout = _choose_by_padding(candidates, _read_sample(table, user_columns, layout))
    if layout.padding is Padding.NONE and _detect_autoreset(
        _read_sample(table, user_columns, layout, needs_flags=True)
    ):
        return GYMNASIUM_VECTOR
    return layout


def _read_sample(table: Table, user_columns: Mapping[str, str], layout: Layout, needs_flags: bool = False) -> Rows:
    roles = assign_roles(table.columns, user_columns, layout)
    roles = {role: names for role, names in roles.items() if role not in (*LABEL_ROLES, "markers")}
    if needs_flags and not roles.keys() & set(layout.end_flags):
        return {}
    batches = [gather_rows(roles, batch) for batch in itertools.islice(table.read_batches(roles), _SAMPLED_BATCHES)]
    return concatenate_rows(batches) if batches else {}


def _choose_by_padding(candidates: Sequence[Layout], sample: Rows) -> Layout:
    confirmed = [layout for layout in candidates if not layout.zero_padded or _has_zero_padding(layout, sample)]
    # With dense rewards, a reward of 0 in every first row indicates padding.
    if len(confirmed) > 1 and _has_dense_rewards(sample, np.flatnonzero(sample["first"] == 1)):
        confirmed = [layout for layout in confirmed if layout.zero_padded]
    if len(confirmed) == 1:
        return confirmed[0]
    if len(candidates) == 1:
        return TABLE
    raise ValueError(
        f"its columns are those of {' and '.join(layout.name for layout in confirmed or candidates)}, which pair "
        f"actions with rewards differently, and its padding rows fit {'each' if confirmed else 'none'} of them. "
        "Choose with --layout NAME: dreamer-v2 (a row's action and reward lead to its observation), dreamer-v3 (only "
        "its reward does), rlds (neither does, and the last row is padding) or table (every row is a step)"
    )


def _has_zero_padding(layout: Layout, sample: Rows) -> bool:
    if not sample:
        return False
    first_rows = np.flatnonzero(sample["first"] == 1) if "first" in sample else [0]
    padding_rows = first_rows if layout.padding is Padding.FIRST_ROW else find_flagged_rows(sample, ("done",))
    rewards = sample["rewards"][first_rows] if "rewards" in sample else 0
    return not (np.nan_to_num(sample["actions"][padding_rows]).any() or np.nan_to_num(rewards).any())


def _has_dense_rewards(sample: Rows, excluded_rows: Array) -> bool:
    rewards = np.delete(sample["rewards"], excluded_rows) if "rewards" in sample else np.empty(0)
    return int(np.count_nonzero(np.nan_to_num(rewards))) > _DENSE_REWARD_FRACTION * len(rewards)


def _detect_autoreset(sample: Rows) -> bool:
    """Return whether the row after each end flag is a reset, which repeats the last observation with reward 0."""
    if not sample or "first" in sample or np.isnan(sample["actions"]).any():
        return False
    ends = np.flatnonzero(find_flagged_rows(sample))
    resets = ends[ends + 1 < len(sample["actions"])] + 1
    rewards = sample.get("rewards", np.zeros(len(sample["actions"])))
    if not len(resets) or rewards[resets].any() or np.isin(resets, ends).any():
        return False
    is_dense = bool(rewards[0]) and _has_dense_rewards(sample, resets)
    if "next_observations" in sample:
        is_likely = np.array_equal(sample["observations"][resets], sample["next_observations"][resets - 1])
    else:
        # At a time limit, the reset makes every episode but the first one row longer.
        is_likely = is_dense or (len(ends) > 2 and bool((np.diff(ends) == ends[0] + 2).all()))
    if not is_likely or is_dense:
        return is_likely
    raise ValueError(
        f"data row {resets[0] + 1:,}, like every row after an end flag, may be the autoreset of a Gymnasium vector "
        "environment. Pass --layout gymnasium-vector to drop those rows, or --layout table if they are steps"
    )
