"""The baselines of the bagged tracks: a reward model, a learner, or a learner that trains on a reward model's labels.

The components are imported by name, so a baseline lists them in `PARTS`, which its source hash covers.
"""

import dataclasses
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from benchbags._util.arrays import Array
from benchbags.baselines import LEARNERS, REWARD_MODELS, BaselineSpec
from benchbags.baselines.learners.base import LearnerSpec
from benchbags.baselines.rewards.base import RewardModel, RewardModelFactory
from benchbags.baselines.rewards.learned import LearnedRewardModel
from benchbags.baselines.rewards.nonparametric import DelayedReward
from benchbags.baselines.rewards.resumable_fit import make_fit_resumable
from benchbags.baselines.rewards.user_model import UserRewardModel
from benchbags.datasets.data import Data
from benchbags.tasks.scoring import Policy
from benchbags.tracks.run import Run

_ONLINE_ONLY_SETTINGS = {"first_round_updates", "round_updates", "fit_interval", "decay_updates", "relabel"}


def compose_baseline(model_name: str | None, learner_name: str | None) -> SimpleNamespace:
    model_type = _import_component(REWARD_MODELS[model_name]) if model_name else DelayedReward
    spec: LearnerSpec | None = _import_component(LEARNERS[learner_name]) if learner_name else None
    if spec and spec.entry_point == "learn_online":
        defaults = model_type.settings_type(**model_type.online_defaults).model_dump(exclude={"model_updates"})
    else:
        defaults = model_type.settings_type().model_dump(exclude=_ONLINE_ONLY_SETTINGS)

    def create_model(runs: Sequence[Run], *dims: int) -> RewardModel[Any]:
        settings = model_type.settings_type.from_params({key: runs[0].params[key] for key in defaults})
        return model_type(settings, runs, *dims)

    def assign_credit_seeds(data: Data | list[Data], runs: Sequence[Run]) -> list[Array]:
        datasets = [data.one_hot()] * len(runs) if isinstance(data, Data) else [draw.one_hot() for draw in data]
        model = create_model(runs, datasets[0].observations.shape[1], datasets[0].actions.shape[1])
        if isinstance(model, LearnedRewardModel):
            make_fit_resumable(model, runs[0])
        return model.assign_credit(datasets, runs[0].progress)

    assign_credit_seeds.stacks_cells = True  # type: ignore[attr-defined]
    if spec is None:
        return SimpleNamespace(DEFAULTS=defaults, PARTS=[model_type], assign_credit_seeds=assign_credit_seeds)
    return _create_agent(create_model, model_type, defaults, spec, "")


def combine_with_learner(
    learner: str, assign_credit: Callable[[Data, Run], Any], defaults: Mapping[str, Any]
) -> SimpleNamespace:
    """Combine a user's reward model with a built-in learner, whose settings get the prefix "learner."."""

    def create_model(runs: Sequence[Run], *dims: int) -> RewardModel[Any]:
        model_runs = [dataclasses.replace(run, params={key: run.params[key] for key in defaults}) for run in runs]
        return UserRewardModel(assign_credit, model_runs, *dims)

    return _create_agent(create_model, UserRewardModel, defaults, _import_component(LEARNERS[learner]), "learner.")


def _create_agent(
    create_model: RewardModelFactory, model_type: type, defaults: Mapping[str, Any], spec: LearnerSpec, prefix: str
) -> SimpleNamespace:
    def learn_seeds(envs_or_data: Any, runs: Sequence[Run]) -> list[Policy]:
        settings = spec.settings_type.from_params({key: runs[0].params[prefix + key] for key in spec.defaults})
        return spec.loop(envs_or_data, runs, settings, spec, create_model)

    learn_seeds.stacks_cells = True  # type: ignore[attr-defined]
    all_defaults = {**defaults, **{prefix + key: value for key, value in spec.defaults.items()}}
    entry_points = {f"{spec.entry_point}_seeds": learn_seeds}
    return SimpleNamespace(DEFAULTS=all_defaults, PARTS=[model_type, spec.create_learner], **entry_points)


def _import_component(spec: BaselineSpec) -> Any:
    return pkgutil.resolve_name(f"benchbags.baselines.{spec.import_path}")
