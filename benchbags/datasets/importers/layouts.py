"""The conventions of the libraries that write logs: column names, padding rows and episode boundaries."""

import fnmatch
from collections.abc import Collection, Mapping
from enum import Enum
from typing import Literal, NamedTuple

from benchbags.errors import BenchbagsError

END_FLAGS = ("terminations", "truncations", "done")


class Padding(Enum):
    """Which of an episode's rows hold its actions and its rewards. With padding, T steps have T + 1 rows."""

    NONE = slice(None), slice(None)
    FIRST_ROW = slice(1, None), slice(1, None)
    LAST_ROW = slice(-1), slice(-1)
    LAST_ACTION_FIRST_REWARD = slice(-1), slice(1, None)

    def __init__(self, action_rows: slice, reward_rows: slice) -> None:
        self.action_rows, self.reward_rows = action_rows, reward_rows


class Layout(NamedTuple):
    """One library's convention. The defaults describe a plain table with one row per step."""

    name: str
    signature: tuple[str, ...] = ()
    """Globs that must each match a name in the file. `a|b` matches either, and `!a` must match none."""
    columns: Mapping[str, tuple[str, ...]] = {}
    """For each role, values of `--columns` in order of preference. If none matches, the standard names apply."""
    ignored: tuple[str, ...] = ()
    """Globs of the columns that get no role unless `--columns` names them."""
    storage: Literal["rows", "demo groups", "trajectory groups", "name suffixes", "offsets"] = "rows"
    """How the file separates its episodes. With "rows", labels or flags do."""
    padding: Padding = Padding.NONE
    zero_padded: bool = False
    """Whether padding actions and rewards are 0, which distinguishes layouts with the same signature."""
    end_flags: tuple[str, ...] = END_FLAGS
    """The flags that end an episode. The others may be set earlier, and are read in the last row only."""
    repeatable_flag: str | None = None
    """The flag that ends a one-step episode if the previous row has it too."""
    splits_at_jumps: bool = False
    """Whether an episode also ends where the next observation differs from the following row's observation."""


TABLE = Layout("table")
# Gymnasium's NEXT_STEP autoreset: the row after an end flag is a reset. Only the values identify it.
GYMNASIUM_VECTOR = Layout("gymnasium-vector")
# `next.done` may repeat, and does not distinguish success from a time limit.
LEROBOT = Layout("lerobot", columns={"episode": ("episode_index",)}, ignored=("next.done", "timestamp"))
# LIBERO records `obs` after the step, so a row's action led to that row's observation.
LIBERO = Layout(
    "libero",
    ("data@bddl_file_name", "data/*/obs/*", "data/*/robot_states"),
    {"observations": ("obs/*",), "terminations": ("dones",)},
    storage="demo groups",
    padding=Padding.FIRST_ROW,
    end_flags=(),
)
_D3RLPY = Layout("d3rlpy", columns={"done": ("episode_terminals",)}, end_flags=("done",), repeatable_flag="done")
# Dreamer stores each key of the environment's observation beside these keys of its own.
_DREAMER_KEYS = ("log_*", "log/*", "logprob", "discount", "reset", "id", "stepid", "deter", "stoch", "dyn/*")
_DREAMER = Layout("dreamer", columns={"observations": ("obs*", "*")}, ignored=_DREAMER_KEYS, zero_padded=True)

# If a file matches the signatures of several storages, the first applies.
_LAYOUTS = (
    Layout(
        "diffusion-policy",
        ("meta/episode_ends", "data/*"),
        {"observations": ("data/state", "data/obs*", "data/robot*"), "actions": ("data/action",)}
        | {"rewards": ("data/reward", "data/rewards")},
        storage="offsets",
    ),
    LIBERO,
    # `dones` may mark success, and repeat. `states` are the simulator's, and are used only if there is no `obs`.
    Layout("robomimic", ("data/*/*",), {"observations": ("obs/*",)}, ("dones",), "demo groups"),
    Layout(
        "maniskill",
        ("traj_*/actions*",),
        {"observations": ("obs", "obs/agent/*,obs/extra/*", "obs/*", "env_states*")},
        storage="trajectory groups",
        end_flags=(),
    ),
    Layout("d3rlpy-2", ("columns", "num_episodes", "actions_0"), storage="name suffixes", end_flags=()),
    _D3RLPY._replace(name="d3rlpy-1", signature=("episode_terminals", "discrete_action", "version")),
    _D3RLPY._replace(
        name="d3rlpy-0",
        signature=("episode_terminals", "discrete_action", "!version"),
        padding=Padding.LAST_ACTION_FIRST_REWARD,
    ),
    # `terminal` is also true at a time limit.
    Layout("imitation", ("obs", "acts", "indices", "terminal"), {"done": ("terminal",)}, (), "offsets", end_flags=()),
    Layout("stable-baselines", ("obs", "actions", "episode_starts"), {"first": ("episode_starts",)}),
    Layout(
        "ogbench",
        ("observations", "actions", "terminals", "qpos", "qvel", "!rewards", "!next_observations", "!timeouts"),
        {"done": ("terminals",)},
        padding=Padding.LAST_ROW,
    ),
    Layout(
        "d4rl",
        ("observations", "actions", "rewards", "terminals", "timeouts|next_observations"),
        repeatable_flag="truncations",
        splits_at_jumps=True,
    ),
    _DREAMER._replace(name="dreamer-v2", signature=("is_first", "act*", "!stepid"), padding=Padding.FIRST_ROW),
    _DREAMER._replace(
        name="dreamer-v3",
        signature=("is_first", "is_last", "act*", "!discount"),
        padding=Padding.LAST_ACTION_FIRST_REWARD,
    ),
    Layout("rlds", ("is_first", "is_last", "obs*", "!stepid"), padding=Padding.LAST_ROW, end_flags=("done",)),
    Layout(
        "exorl",
        ("observation", "action", "reward", "discount", "!is_first"),
        padding=Padding.FIRST_ROW,
        zero_padded=True,
    ),
    GYMNASIUM_VECTOR,
    TABLE,
)
LAYOUTS = {layout.name: layout for layout in _LAYOUTS}


def find_matching_layouts(names: Collection[str]) -> list[Layout]:
    """Return the layouts whose signature matches a file with these column names."""

    def match_term(term: str) -> bool:
        return any(fnmatch.filter(names, glob) for glob in term.lstrip("!").split("|")) != term.startswith("!")

    return [layout for layout in _LAYOUTS if layout.signature and all(map(match_term, layout.signature))]


def check_storage(layout: Layout, names: Collection[str], file: str) -> None:
    """Raise unless `file` has the groups, name suffixes or offsets by which `layout` separates episodes."""
    if all(match.storage != layout.storage for match in find_matching_layouts(names)):
        raise BenchbagsError(f"--layout {layout.name} expects {', '.join(layout.signature)}, which {file} lacks.")
