"""Assigns a log's columns to roles, such as observations, actions and rewards."""

import fnmatch
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import h5py

from benchbags.datasets.importers.layouts import Layout
from benchbags.errors import BenchbagsError, resolve_name

RoleColumns: TypeAlias = dict[str, tuple[str, ...]]
"""The columns of each role that the log has. "markers" lists unused columns that may mark episode boundaries."""

# Observations and actions may span several columns, whose names start with these stems.
_VECTOR_STEMS = {"observations": "observations?|obs|states?", "actions": "actions?|acts?"}
_INDEX_SUFFIX = "(s|ids?|idx|index|number|num|no)?"
# The other roles have one column, whose name is matched without its separators.
_SCALAR_PATTERNS = {
    "rewards": "(next)?rewards?|rews?",
    "bag_length": "bag(lengths?|lens?|sizes?)",
    "terminations": "terminated|terminations?|(is)?terminals?",
    "truncations": "truncated|truncations?|timeouts?",
    "done": "dones?|islast",
    "first": "isfirst",
    "episode": f"(episode|ep|trajectory|traj|demo|trial|rollout){_INDEX_SUFFIX}",
    "step": f"(step|timestep|frame){_INDEX_SUFFIX}|t",
    "demonstrator": f"(demonstrator|operator){_INDEX_SUFFIX}",
    "seed": "(reset|episode)seed",
}
_STATISTIC_SUFFIX = "_((log_?)?probs?|logp|logits?|entropy|mask|is_pad)(_?\\d+)?"
_EPISODE_WORD = "(episode|ep|trajectory|traj|demo|trial|rollout|run|game|attempt)"
# An unused column with one of these names is read, to check that no episode spans a boundary that it marks.
_MARKER_PATTERNS = {
    "label": f"({_EPISODE_WORD}|session|subject|participant|user|player|worker|env|seed){_INDEX_SUFFIX}(name)?",
    "flag": f"(is|was|next)?(new{_EPISODE_WORD}|{_EPISODE_WORD}?(start|begin|first|reset|end|last|done|over|finished"
    "|terminal|terminated|truncated|timeout|timelimit|timelimittruncated|boundary)s?(flag)?)",
    "inverse flag": "notdones?|discounts?|masks?|cont(inue)?",
    "counter": f"{_EPISODE_WORD}?(time|timestamp|elapsed|tick|step)(s|ms|sec|steps?|count)?",
    "offsets": f"indices|{_EPISODE_WORD}?(lengths?|lens|offsets?)",
}
_IMAGE_PATTERN = r"(?i)(?<![a-z])(images?|img|pixels|rgb|depth|seg|segmentation)(?![a-z])"
_MAX_STATE_BYTES = 1_024
ROLES = (*_VECTOR_STEMS, "next_observations", *_SCALAR_PATTERNS, "ignore")
VECTOR_ROLES = (*_VECTOR_STEMS, "next_observations")
LABEL_ROLES = ("episode", "demonstrator", "seed")
NONE = "none"
_MAX_LISTED_NAMES = 40


class Column(NamedTuple):
    name: str
    kind: Literal["number", "vector", "text", "constant", "other"]
    """A constant has one value for the whole file. "other" includes images."""

    @classmethod
    def from_array(cls, name: str, shape: tuple[int, ...], dtype: Any) -> "Column":
        is_text = dtype.kind in "SU" or h5py.check_string_dtype(dtype)
        if not (is_text or dtype.kind in "biuf") or 0 in shape[1:] or is_image(name, shape[1:], dtype):
            return cls(name, "other")
        if not shape or is_text:
            return cls(name, "text" if shape else "constant")
        return cls(name, "vector" if len(shape) > 1 else "number")


def is_image(name: str, row_shape: Sequence[int], dtype: Any) -> bool:
    """Return whether a column holds images, raw or encoded. An unknown size in `row_shape` is 0."""
    if len(row_shape) == 1:
        return dtype == "uint8" and (row_shape[0] > _MAX_STATE_BYTES or bool(re.search(_IMAGE_PATTERN, name)))
    if len(row_shape) == 2:
        return dtype in ("uint8", "uint16") or bool(re.search(_IMAGE_PATTERN, name))
    return len(row_shape) > 2


def parse_columns(value: Any) -> dict[str, str]:
    """Return the names for each role from `--columns`, which is `ROLE=NAMES`, a list of those, or a dict."""
    items = value if isinstance(value, list | tuple) else [value]
    user_columns: dict[str, str] = {}
    for pair in value.items() if isinstance(value, Mapping) else (str(item).split("=", 1) for item in items):
        if len(pair) != 2:
            raise BenchbagsError(f"--columns takes ROLE=NAMES, as in --columns 'actions=u*', not {pair[0]!r}.")
        if (role := resolve_name("role of a column", pair[0], ROLES)) in user_columns:
            raise BenchbagsError(f"--columns has the role {role} twice. Separate its columns with commas.")
        user_columns[role] = NONE if (names := join_names(pair[1])).lower() in ("", NONE) else names
    return dict(sorted(user_columns.items()))


def join_names(names: Any) -> str:
    return ",".join(names) if isinstance(names, list | tuple) else str(names).strip()


def get_natural_sort_key(text: str) -> list[Any]:
    """Return a key that sorts `episode_2` before `episode_10`."""
    parts: list[Any] = re.split(r"(\d+)", text.casefold())
    parts[1::2] = map(int, parts[1::2])
    return [parts, text]


def assign_roles(columns: Sequence[Column], user_columns: Mapping[str, str], layout: Layout) -> RoleColumns:
    """Return each role's columns: those in `user_columns`, else the layout's, else those with a standard name."""
    counts = Counter(column.name for column in columns)
    ignored = {name for glob in layout.ignored for name in fnmatch.filter(counts, glob)}

    def list_unassigned(role: str) -> list[Column]:
        # The demonstrator's column may also be one of those that identify an episode.
        taken = ignored.union(*(names for key, names in roles.items() if (role, key) != ("demonstrator", "episode")))
        return [column for column in columns if column.name not in taken and _can_have_role(role, column)]

    try:
        roles = {role: _select_user_columns(role, names, columns) for role, names in user_columns.items()}
        _check_single_roles(roles, user_columns)
        remaining = [role for role in (*_SCALAR_PATTERNS, *_VECTOR_STEMS) if role not in user_columns]
        # The observations come last, since a layout may assign them all the remaining columns.
        for role in sorted(remaining, key=lambda role: (role == "observations", role not in layout.columns)):
            candidates = list_unassigned(role)
            preferred = (_select_columns(names, candidates) for names in layout.columns.get(role, ()))
            roles[role] = next(filter(None, preferred), ()) or _find_standard_columns(role, candidates)
        for role in _VECTOR_STEMS:
            if not roles[role]:
                raise ValueError(f"no column has a standard name for {role}. Name them with --columns {role}=NAMES")
        if "next_observations" not in user_columns:
            roles["next_observations"] = _find_next_columns(roles["observations"], list_unassigned("next_observations"))
        if layout.storage == "rows" and user_columns.get("episode") != NONE:
            roles["markers"] = _find_markers(list_unassigned("markers"), user_columns)
        roles = {role: roles[role] for role in (*ROLES, "markers") if role != "ignore" and roles.get(role)}
        if repeated := [name for name in itertools.chain(*roles.values()) if counts[name] > 1]:
            raise ValueError(f"several columns are named {repeated[0]}")
    except ValueError as error:
        raise ValueError(f"{error}. The columns are {format_names(column.name for column in columns)}") from None
    return roles


def match_first_file(first_roles: RoleColumns, roles: RoleColumns) -> RoleColumns:
    """Return a later file's `roles` with its columns in the first file's order, or raise if they differ."""
    for role in ROLES:
        names, first_names = roles.get(role, ()), first_roles.get(role, ())
        actual, expected = list(map(_normalize_name, names)), list(map(_normalize_name, first_names))
        if sorted(actual) != sorted(expected):
            difference = f"{format_names(names)}, but in the first file {format_names(first_names)}"
            raise ValueError(f"the columns for {role} are {difference}")
        if actual != expected:
            roles = roles | {role: tuple(map(dict(zip(actual, names, strict=True)).__getitem__, expected))}
    return roles


def describe_roles(roles: RoleColumns, columns: Sequence[Column]) -> str:
    roles = {role: names for role, names in roles.items() if role != "markers"}
    used = set(itertools.chain(*roles.values()))
    unused = [column.name for column in columns if column.name not in used]
    text = "; ".join(f"{role.replace('_', ' ')}: {format_names(names)}" for role, names in roles.items())
    return f"Columns for {text}." + (f" Not used: {format_names(unused)}." if unused else "")


@functools.lru_cache(1024)
def get_marker_kind(name: str) -> str | None:
    """Return the kind of episode boundary that a column with this name may mark, as a key of `_MARKER_PATTERNS`."""
    return next((kind for kind, pattern in _MARKER_PATTERNS.items() if _match_name(pattern, name)), None)


def format_names(names: Iterable[str]) -> str:
    """Return a comma-separated list in which numbered names are abbreviated, as in `obs_0 to obs_9`."""
    items = []
    for group in _group_numbered_names(names):
        items += [f"{group[0]} to {group[-1]}"] if len(group) > 3 else group
    text = ", ".join(item if item.isprintable() else repr(item) for item in items[:_MAX_LISTED_NAMES]) or NONE
    return text + (f" and {len(items) - _MAX_LISTED_NAMES:,} more" if len(items) > _MAX_LISTED_NAMES else "")


@functools.lru_cache(2**16)
def _normalize_name(name: str) -> str:
    """Return `obs_0` for both `Obs[0]` and `obs 0`."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def _match_name(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, _normalize_name(name).replace("_", "")))


def _group_numbered_names(names: Iterable[str]) -> list[list[str]]:
    """Group adjacent names that differ only in their numbers."""
    return [list(run) for _, run in itertools.groupby(names, lambda name: re.sub(r"\d+", "0", _normalize_name(name)))]


def _sort_names(columns: Iterable[Column]) -> list[str]:
    """Return the names in the file's order, with each group of numbered names in numeric order."""
    names = []
    for group in _group_numbered_names(column.name for column in columns):
        names += sorted(group, key=lambda name: get_natural_sort_key(_normalize_name(name)))
    return names


def _can_have_role(role: str, column: Column) -> bool:
    if role == "ignore":
        return True
    return column.kind != "other" if role in (*LABEL_ROLES, "markers") else column.kind in ("number", "vector")


def _match_glob(glob: str, columns: Sequence[Column]) -> list[Column]:
    """Return the columns that equal `glob` exactly, else after normalization, else that match it as a pattern."""
    matches = [column for column in columns if column.name == glob]
    if not matches and "*" not in glob:
        matches = [column for column in columns if _normalize_name(column.name) == _normalize_name(glob)]
    return matches or [column for column in columns if fnmatch.fnmatchcase(column.name.lower(), glob.lower())]


def _select_columns(globs: str, columns: Sequence[Column]) -> tuple[str, ...]:
    return tuple(name for glob in globs.split(",") for name in _sort_names(_match_glob(glob, columns)))


def _select_user_columns(role: str, globs: str, columns: Sequence[Column]) -> tuple[str, ...]:
    selected: list[str] = []
    for glob in () if globs == NONE else map(str.strip, globs.split(",")):
        matches = _match_glob(glob, columns)
        if not (names := _sort_names(column for column in matches if _can_have_role(role, column))):
            raise ValueError(f"{glob} has no numbers for each step" if matches else f"no column matches {glob!r}")
        selected += names
    if len(selected) > 1 and role not in (*VECTOR_ROLES, "episode", "ignore"):
        raise ValueError(f"{role} takes one column, not {format_names(selected)}")
    return tuple(dict.fromkeys(selected))


def _check_single_roles(roles: RoleColumns, user_columns: Mapping[str, str]) -> None:
    """Raise if a column is selected for two roles, or if a glob selects a column with another role's standard name."""
    role_by_name: dict[str, str] = {}
    patterns = {role: pattern for role, pattern in _SCALAR_PATTERNS.items() if role not in user_columns}
    for role, names in roles.items():
        literals = {_normalize_name(glob) for glob in user_columns[role].split(",") if "*" not in glob}
        for name in names:
            other_role = role_by_name.setdefault(name, role)
            if other_role == role and role in VECTOR_ROLES and _normalize_name(name) not in literals:
                other_role = next((key for key, pattern in patterns.items() if _match_name(pattern, name)), role)
            if other_role != role and not {role, other_role} <= set(LABEL_ROLES):
                raise ValueError(
                    f"the column {name} has two roles, {other_role} and {role}. "
                    "Pass --columns names or globs that select it for one role only"
                )


def _find_markers(columns: Sequence[Column], user_columns: Mapping[str, str]) -> tuple[str, ...]:
    """Return the unused columns that may mark episode boundaries, except those that `--columns ROLE=none` disables."""
    disabled = [pattern for role, pattern in _SCALAR_PATTERNS.items() if user_columns.get(role) == NONE]
    names = [column.name for column in columns if column.kind != "constant" and get_marker_kind(column.name)]
    return tuple(name for name in names if not any(_match_name(pattern, name) for pattern in disabled))


def _find_standard_columns(role: str, columns: Sequence[Column]) -> tuple[str, ...]:
    """Return the columns with a standard name for `role`, or raise if there are several alternatives."""
    if role in _VECTOR_STEMS:
        alternatives = _group_vector_columns(_VECTOR_STEMS[role], columns)
    else:
        alternatives = [[column.name] for column in columns if _match_name(_SCALAR_PATTERNS[role], column.name)]
    if len(alternatives) > 1 and role != "step":  # All step counters give the same order.
        choices = " or ".join(map(format_names, alternatives))
        raise ValueError(f"{role} could be {choices}. Choose with --columns {role}=NAMES")
    return tuple(min(alternatives, key=lambda names: _normalize_name(names[0]), default=()))


def _group_vector_columns(stem: str, columns: Sequence[Column]) -> list[list[str]]:
    """Group the names with `stem` by form: bare (`obs`), numbered (`obs_0`) or named (`obs_angle`)."""
    groups: dict[tuple[str, str, bool], list[Column]] = {}
    for column in columns:
        match = re.fullmatch(rf"({stem})(?:((?:_?\d+)+)|(_.+))?", name := _normalize_name(column.name))
        if match and "next" not in name.split("_"):
            form = "numbered" if match[2] else "named" if match[3] else "bare"
            is_statistic = form == "named" and bool(re.fullmatch(_STATISTIC_SUFFIX, match[3]))
            groups.setdefault((form, match[1], is_statistic), []).append(column)
    # If there is a vector column `actions`, a column such as `action_log_prob` is not part of the action.
    has_vector = any(form == "bare" and group[0].kind == "vector" for (form, *_), group in groups.items())
    return [_sort_names(group) for (form, *_), group in groups.items() if not (has_vector and form == "named")]


def _find_next_columns(names: Sequence[str], columns: Sequence[Column]) -> tuple[str, ...]:
    """Return the columns whose names are `names` with the word `next` added, or none if any is missing."""
    next_by_name = {}
    for column in columns:
        if "next" in (words := _normalize_name(column.name).split("_")):
            next_by_name["_".join(word for word in words if word != "next")] = column.name
    matches = tuple(next_by_name[name] for name in map(_normalize_name, names) if name in next_by_name)
    return matches if len(matches) == len(names) else ()
