"""The agent of a repair method, and the outlier rule of the two filters."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import TypeVar

import numpy as np
from pydantic import Field

from benchbags._util.arrays import Array
from benchbags.baselines.cloning.flow import FlowBC, FlowSettings
from benchbags.datasets.data import Demonstrations, list_draws
from benchbags.tasks.actions import ActionRange
from benchbags.tasks.flow_policy import FlowPolicy
from benchbags.tracks.run import Run

SettingsT = TypeVar("SettingsT", bound=FlowSettings)

MIN_ERROR_SCALE = 1e-3  # for actions in [-1, 1]


class FilterSettings(FlowSettings):
    replaced_fraction: float = Field(default=0.2, ge=0, le=0.5, description="the assumed fraction of corrupted actions")


def find_outliers(errors: Array, fraction: float) -> Array:
    """Return a mask of the `fraction` of rows with the largest errors, in units of each column's median error."""
    distances = np.square(errors / np.median(abs(errors), 0).clip(min=MIN_ERROR_SCALE)).sum(1)
    return distances > np.quantile(distances, 1 - fraction)


def make_repair_agent(
    settings_type: type[SettingsT], repair_actions: Callable[[Demonstrations, SettingsT], Array]
) -> SimpleNamespace:
    """Return an agent that trains `flow-bc` on the output of `repair_actions`, whose actions are in [-1, 1]."""

    def repair_draw(draw: Demonstrations, settings: SettingsT) -> Demonstrations:
        bounds = ActionRange.from_space(draw.action_space)
        unit_actions = repair_actions(replace(draw, actions=bounds.to_unit(draw.actions)), settings)
        return replace(draw, actions=bounds.from_unit(unit_actions).astype(np.float32))

    def imitate_seeds(data: Demonstrations | list[Demonstrations], runs: Sequence[Run]) -> list[FlowPolicy]:
        settings = settings_type.from_params(runs[0].params)
        draws = [repair_draw(draw, settings) for draw in list_draws(data)]
        return FlowBC(draws * (len(runs) // len(draws)), runs, settings).train()

    imitate_seeds.takes_draws = True  # type: ignore[attr-defined]
    return SimpleNamespace(DEFAULTS=settings_type().model_dump(), imitate_seeds=imitate_seeds)
