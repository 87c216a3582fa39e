"""Upgrades results of older format versions.

Version 2 added the commit and the checksum, 3 added `agent.version` and `trace_bags`, and 4 replaced `credit` by
`metrics`. The tables describe past releases, so they never change. A name that is missing from one was a user's agent.
"""

from typing import Any, Final

from benchbags.tracks.credit import compute_credit_score

FORMAT_VERSION: Final = 4


def _combine_versions(models: dict[str, str], learners: dict[str, str]) -> dict[str, str]:
    """Return the version of each reward model, of each learner and of each pair of them."""
    pairs = {f"{model}-{learner}": f"{models[model]}.{learners[learner]}" for model in models for learner in learners}
    return models | learners | pairs


_STABLE_METHODS = ("random", "expert", "bc-large", "bcnd-large", "rbc", "counter-bc", "oracle-bc")
_RETUNED_METHODS = ("bc", "bcnd", "mixture-bc")
_INTERACTIVE_METHODS = ("gail", "dril", "2iwil", "ic-gail", "t-rex", "dwbc", "isw-bc", "mixture-rex", "oracle-gail")
_STABLE_MODELS = ("ircr", "oracle")
_RETUNED_MODELS = ("rrd", "rbt", "rbt-small", "bagfit")

_VERSIONS_BY_FORMAT = {
    # Release 0.1.0. Version 0 is for the baselines whose behavior or defaults changed in 0.2.0.
    1: dict.fromkeys(_STABLE_METHODS, "1")
    | dict.fromkeys(_RETUNED_METHODS, "0")
    | _combine_versions(
        dict.fromkeys(_STABLE_MODELS, "1") | dict.fromkeys(_RETUNED_MODELS, "0"), {"sac": "1", "iql": "0"}
    ),
    # Release 0.2.0, which defines version 1.
    2: dict.fromkeys((*_STABLE_METHODS, *_RETUNED_METHODS, *_INTERACTIVE_METHODS), "1")
    | _combine_versions(
        dict.fromkeys((*_STABLE_MODELS, *_RETUNED_MODELS), "1"), dict.fromkeys(("sac", "lean-sac", "iql"), "1")
    ),
}


def infer_baseline_version(name: str, format_version: int) -> str | None:
    """Return the version of the baseline `name` in a result that predates versions, or None for a user's agent."""
    return _VERSIONS_BY_FORMAT.get(format_version, {}).get(name)


def migrate_result(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of a result file in the newest format, without modifying `stored`."""
    if stored["format_version"] == FORMAT_VERSION:
        return stored
    agent = {"version": infer_baseline_version(stored["agent"]["name"], stored["format_version"]), **stored["agent"]}
    return stored | {"format_version": FORMAT_VERSION, "agent": agent, "cells": [*map(_migrate_cell, stored["cells"])]}


def _migrate_cell(cell: dict[str, Any]) -> dict[str, Any]:
    if "credit" not in cell:
        return cell
    metrics = []
    for errors in cell["credit"]:
        score = compute_credit_score(errors["squared_error"], errors["even_split_error"])
        metrics.append({"credit_score": score, "correlation_within_bags": None, **errors})
    return cell | {"metrics": metrics, "ranked_metric": "credit_score"}
