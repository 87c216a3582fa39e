"""Continues a baseline's run with the settings that it began with, although the defaults may have changed since."""

from dataclasses import replace
from typing import Any

from benchbags.evaluation.evaluation import Evaluation
from benchbags.scores.result import AgentRecord

# Settings that a run's record may lack, with the values that reproduce the behavior before they were added.
_ADDED_SETTINGS = {
    "eta": 1.0,
    "lowest_rate": 1.0,
    "windows_a_sample": 1,
    "bounded_members": 0,
    "sampled_steps": 10**9,
    "sampled_fraction": 1.0,
    "fit_interval": None,
    "decay_updates": 10**9,
    "temperature_if_falls": 1e9,
}
RENAMED_BASELINES = {"bcnd-tuned": "bcnd"}


def restore_settings(evaluation: Evaluation, stored: AgentRecord) -> Evaluation:
    """Return `evaluation` with the run's settings, or unchanged if it requests another agent or other overrides."""
    requested = evaluation.agent
    if not (requested.version and stored.version) or requested.name != RENAMED_BASELINES.get(stored.name, stored.name):
        return evaluation
    stored_settings = _ADDED_SETTINGS | _migrate_settings(stored.settings, stored.settings)
    overrides = requested.overrides | _migrate_settings(stored.overrides, stored.settings)
    if any(stored_settings.get(key) != requested.settings.get(key) for key in overrides):
        return evaluation
    settings = {key: stored_settings.get(key, value) for key, value in evaluation.settings.items()}
    agent = stored.model_copy(update={"source_hash": requested.source_hash, "version": requested.version})
    return replace(evaluation, agent=agent, settings=settings)


def _migrate_settings(subset: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Replace RBT's former limit on windows per batch in `subset` with the equivalent `batch_steps`."""
    if "windows_a_batch" not in subset:
        return subset
    steps = min(settings["batch_steps"], settings["windows_a_batch"] * settings["window"])
    return {key: value for key, value in subset.items() if key != "windows_a_batch"} | {"batch_steps": steps}
