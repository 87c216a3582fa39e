"""The schema of a result file: one agent's raw measurements on one suite, and their provenance."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    field_serializer,
    model_validator,
)

from benchbags._util.arrays import Array
from benchbags.baselines import BASELINES, get_version
from benchbags.tasks import ReferenceReturns
from benchbags.tracks.suites import Suite, list_all_suite_names

_MAX_SCORE = 1e150  # The variance of larger scores would overflow.


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class AgentRecord(FrozenModel):
    name: str
    version: str | None = None
    """A baseline's version, or None for a user's agent."""
    source_hash: str | None = None
    settings: dict[str, Any]
    overrides: dict[str, Any]
    """The settings that differ from the agent's defaults."""
    reference: bool
    """Whether the agent is privileged, and therefore unranked."""
    uses: tuple[str, ...] | None = None
    """The auxiliary inputs that the agent requested on the interactive track."""

    @property
    def label(self) -> str:
        overrides = ", ".join(f"{key}={value}" for key, value in self.overrides.items())
        return f"{self.name} ({overrides})" if overrides else self.name


class DataRecord(FrozenModel):
    id: str
    fingerprint: str
    rebuilt: bool
    """Whether this is a local build of a catalog dataset whose fingerprint differs from the catalog's."""
    recipe: dict[str, Any]


class CellResult(FrozenModel):
    """The runs on one cell. Each list is indexed by training seed."""

    name: str
    task: str
    dataset: DataRecord | None = None
    random_return: float | None = None
    expert_return: float | None = None
    returns: list[list[float]] | None = None
    """The return of each scoring episode, on the tracks that score a policy."""
    curves: list[list[tuple[int, float]]] | None = None
    """The step count and mean return of each policy that an online agent reported."""
    logs: list[list[dict[str, float | None]]] | None = None
    """The rows that a user's agent passed to `run.log`. None replaces a value that was not finite."""
    metrics: list[dict[str, float | None]] | None = None
    """The track's named metrics. A value is None if it is undefined for the run."""
    ranked_metric: str | None = None
    """The key of `metrics` that is a run's score. With None, the score is the normalized mean return."""
    traces: list[list[list[float]]] | None = None
    """For the first seed, the true and the estimated rewards of the dataset's first steps."""
    trace_bags: list[list[tuple[int, int]]] | None = None
    """For the first seed, the start and stop index of each bag that begins within those steps."""
    seconds: float

    @property
    def references(self) -> ReferenceReturns:
        return ReferenceReturns(self.random_return or 0, self.expert_return or 0)

    @property
    def draw_count(self) -> int | None:
        """The number of draws, or None unless the cell's dataset has several."""
        return self.dataset.recipe.get("draws") if self.dataset else None

    @property
    def scores(self) -> Array:
        """Each run's score, of shape (seeds,), before the suite's floor is applied."""
        if self.ranked_metric:
            return np.array([metrics.get(self.ranked_metric) for metrics in self.metrics or ()], float)
        return self.references.to_score(np.mean(self.returns or [], axis=1))


class ResultRecord(FrozenModel):
    """The stored fields of a result. Its subclass `Result` computes the statistics."""

    format_version: Literal[4] = 4
    """The newest format. `migrate_result` upgrades older ones."""
    agent: AgentRecord
    suite: Suite
    """The protocol. `seeds`, `episodes`, `steps` and `cells` are what was run, which may be a subset of it."""
    official: bool
    """Whether the suite is a named one, and not a single cell that the user chose."""
    seeds: int
    episodes: int
    steps: int | None = None
    cells: list[CellResult]
    versions: dict[str, str]
    commit: str | None = None
    device: str
    hardware: str
    threads: int
    seconds: float
    created: AwareDatetime

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        names = [cell.name for cell in self.cells]
        if not names or len(set(names)) < len(names) or not set(names) <= {cell.name for cell in self.suite.cells}:
            raise ValueError(f"cells must be one or more distinct cells of {self.suite.name}")
        for cell in self.cells:
            if self.suite.episodes:
                complete = self.episodes > 0 and list(map(len, cell.returns or ())) == [self.episodes] * self.seeds
            else:
                complete = len(cell.metrics or ()) == self.seeds
            if self.seeds < 1 or not complete:
                raise ValueError(f"{cell.name} does not have an entry for each seed and episode")
            if not cell.ranked_metric and cell.references.expert <= cell.references.random:
                raise ValueError(f"expert_return of {cell.name} must be greater than random_return")
            if not abs(cell.scores).max() < _MAX_SCORE:
                raise ValueError(f"the scores of {cell.name} are missing or too large (the limit is {_MAX_SCORE:g})")
        return self

    @field_serializer("suite", mode="wrap")
    def _serialize_suite(self, suite: Suite, dump: SerializerFunctionWrapHandler) -> Any:
        """Store the description of a user's suite, since the site cannot read it from a built-in TOML file."""
        is_needed = suite.description and suite.name not in list_all_suite_names()
        return dump(suite) | {"description": suite.description} if is_needed else dump(suite)

    @property
    def current_version(self) -> str | None:
        """The current version of the baseline that made this result, or None for a user's agent."""
        return get_version(self.agent.name) if self.agent.version and self.agent.name in BASELINES else None

    @property
    def is_outdated(self) -> bool:
        return self.agent.version != self.current_version

    @property
    def checkpoint_seed(self) -> int | None:
        """The seed of a run of `train`, which is stored among the overrides although it is not a setting."""
        return None if "seed" in self.agent.settings else self.agent.overrides.get("seed")

    @property
    def rebuilt(self) -> bool:
        return any(cell.dataset.rebuilt for cell in self.cells if cell.dataset)
