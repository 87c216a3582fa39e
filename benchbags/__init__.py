"""benchbags: the benchmark for learning control from noisy demonstrations and bagged rewards."""

import importlib
from typing import TYPE_CHECKING, Any

from benchbags.errors import AgentError, BenchbagsError
from benchbags.tasks import register_environments

if TYPE_CHECKING:
    from benchbags.api.curating import CurationResult, EpisodeScore, curate_dataset
    from benchbags.api.dataframes import curves, results
    from benchbags.api.datasets import make_dataset
    from benchbags.api.demonstrators import train_demonstrator
    from benchbags.api.evaluation import evaluate, train
    from benchbags.api.export import figure, table
    from benchbags.api.leaderboards import compare, leaderboard
    from benchbags.api.loading import load, load_truth, normalize
    from benchbags.api.relabeling import HoldoutCheck, RelabelingResult, relabel_dataset
    from benchbags.api.remotes import publish, pull, verify
    from benchbags.api.scoring import PolicyScore, score_policy
    from benchbags.datasets.data import Data, Demonstrations
    from benchbags.datasets.store import Dataset
    from benchbags.evaluation.checkpointing.run_directory import load_policy
    from benchbags.scores.result import Result
    from benchbags.supervision.wrapper import BaggedReward
    from benchbags.tracks.run import Run

__all__ = [
    "AgentError",
    "BaggedReward",
    "BenchbagsError",
    "CurationResult",
    "Data",
    "Dataset",
    "Demonstrations",
    "EpisodeScore",
    "HoldoutCheck",
    "PolicyScore",
    "RelabelingResult",
    "Result",
    "Run",
    "compare",
    "curate_dataset",
    "curves",
    "evaluate",
    "figure",
    "leaderboard",
    "load",
    "load_policy",
    "load_truth",
    "make_dataset",
    "normalize",
    "publish",
    "pull",
    "relabel_dataset",
    "results",
    "score_policy",
    "table",
    "train",
    "train_demonstrator",
    "verify",
]

# These are imported on first use, which keeps `import benchbags` and `--help` fast.
_LAZY_EXPORTS = {
    "api.curating": ("CurationResult", "EpisodeScore", "curate_dataset"),
    "api.dataframes": ("curves", "results"),
    "api.datasets": ("make_dataset",),
    "api.demonstrators": ("train_demonstrator",),
    "api.evaluation": ("evaluate", "train"),
    "api.export": ("figure", "table"),
    "api.leaderboards": ("compare", "leaderboard"),
    "api.loading": ("load", "load_truth", "normalize"),
    "api.relabeling": ("HoldoutCheck", "RelabelingResult", "relabel_dataset"),
    "api.remotes": ("publish", "pull", "verify"),
    "api.scoring": ("PolicyScore", "score_policy"),
    "datasets.data": ("Data", "Demonstrations"),
    "datasets.store": ("Dataset",),
    "evaluation.checkpointing.run_directory": ("load_policy",),
    "scores.result": ("Result",),
    "supervision.wrapper": ("BaggedReward",),
    "tracks.run": ("Run",),
}

register_environments()


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    for module, names in _LAZY_EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"benchbags.{module}"), name)
    raise AttributeError(f"module 'benchbags' has no attribute {name!r}")
