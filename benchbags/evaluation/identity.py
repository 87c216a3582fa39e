"""The identity of a run, which decides whether the run cache or a run directory already holds it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from benchbags.scores.result import AgentRecord
from benchbags.tracks.suites import Suite
from benchbags.tracks.track import Cell


class RunKey(NamedTuple):
    """One run of an evaluation."""

    cell: Cell
    seed: int

    def __str__(self) -> str:
        return f"{self.cell.name}, seed {self.seed}"


class RunIdentity(NamedTuple):
    """The inputs that determine a run, apart from the user's files, which `Dependencies` compares."""

    agent: AgentRecord
    suite: Suite
    """Only the track and the split count, so that suites can share a run."""
    cell_name: str
    fingerprint: str | None
    reference_returns: tuple[float, float] | None
    seed: int
    steps: int | None

    def find_difference(self, stored: "RunIdentity") -> str | None:
        """Describe the first field in which `stored` differs, or return None if it is the same run."""
        agent = self.agent
        # A baseline may gain a setting without a new version, if the setting's default preserves its outputs.
        defaults = {key: value for key, value in agent.settings.items() if agent.version and key not in agent.overrides}
        return (
            describe_difference(stored._get_fields(), self._get_fields())
            or describe_difference(defaults | stored.agent.settings, agent.settings)
            or describe_difference(stored.agent.overrides, agent.overrides)
        )

    def to_checkpoint_tag(self) -> dict[str, Any]:
        """Return the fields that tie a checkpoint to its run directory. Their keys are part of the file format."""
        return self._get_stored_fields() | self.agent.settings

    def _get_stored_fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"agent": self.agent.name, "cell": self.cell_name, "dev": self.suite.dev}
        if self.agent.version is None:
            fields["the hash of its source"] = self.agent.source_hash
        return fields | {"data": self.fingerprint, "seed": self.seed, "steps": self.steps}

    def _get_fields(self) -> dict[str, Any]:
        return {
            "track": self.suite.track,
            **self._get_stored_fields(),
            "version": self.agent.version,
            "USES": self.agent.uses,
            "the pair of random and expert returns": self.reference_returns,
        }


def describe_difference(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> str | None:
    """Describe the first key whose values differ, as in "epochs is 2, not 3", or return None."""
    for key in (*requested, *stored):
        if stored.get(key) != requested.get(key):
            return f"{key} is {stored.get(key)}, not {requested.get(key)}"
    return None
