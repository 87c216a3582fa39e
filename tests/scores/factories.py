"""Generated results, with the protocol and catalog entries of a real suite and the scores that a test chooses."""

import functools
import html
import json
import re
import zlib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

import benchbags
from benchbags.baselines import BASELINES, get_version, is_privileged
from benchbags.datasets import catalog
from benchbags.scores import leaderboards
from benchbags.scores.result import Result
from benchbags.tracks.curation import PRECISION_METRICS
from benchbags.tracks.suites import load_suite

OUT = Path("leaderboards")
SUITE = "imitation-quick-v0"

# For each suite, the arguments of `make_result` for the results that the fixture `ship_only` puts in place of the
# shipped ones. A result with a `version` is outdated.
SHIPPED_RESULTS = {
    SUITE: [
        {"name": "random", "scores": 0},
        {"name": "expert", "scores": 100},
        {"name": "oracle-bc", "scores": 95},
        {"name": "mixture-bc", "scores": 88, "version": "0"},
        {"name": "rbc", "scores": 80},
        {"name": "bcnd-large", "scores": 70},
        {"name": "counter-bc", "scores": 62},
        {"name": "bc-large", "scores": 54},
        {"name": "bcnd", "scores": 45, "version": "0"},
        {"name": "bc", "scores": 30, "version": "0"},
    ],
    "imitation-v0": [
        {"name": "expert", "scores": 100},
        {"name": "bcnd", "scores": 45, "version": "0"},
        {"name": "bc", "scores": 30, "version": "0"},
    ],
    "imitation-grid-v0": [{"name": "bc", "scores": 30, "version": "0", "task": "halfcheetah"}],
    "credit-quick-v0": [
        {"name": "oracle", "scores": 90},
        {"name": "bagfit", "scores": 70},
        {"name": "rrd", "scores": 40},
    ],
    "offline-quick-v0": [{"name": "random", "scores": 0}, {"name": "iql", "scores": 40}],
    "offline-v0": [
        {"name": "random", "scores": 0},
        {"name": "oracle-iql", "scores": 70, "version": "1.0", "cell_count": 9},
        {"name": "bagfit-iql", "scores": 60},
    ],
    "online-quick-v0": [
        {"name": "random", "scores": 0},
        {"name": "sac", "scores": 20},
        {"name": "ircr-sac", "scores": 50},
    ],
    "imitation-quick-v1": [{"name": "bc", "scores": 30}, {"name": "bcnd", "scores": 45}],
    "imitation-v1": [{"name": "bc", "scores": 30}],
    "credit-v1": [{"name": "rrd", "scores": 40}],
    "credit-quick-v1": [
        {"name": "bagfit", "scores": 70},
        {"name": "rrd", "scores": 40},
        {"name": "rrd", "scores": 30, "overrides": {"width": 8}},
    ],
}


def make_result(
    name,
    scores,
    suite=SUITE,
    *,
    overrides=None,
    version=None,
    task=None,
    cell_count=None,
    seed_count=None,
    noise=0.0,
    delay=0,
    change=None,
):
    """Return a result of the agent `name`, which is a baseline if it has a baseline's name.

    Args:
        name: The agent's name.
        scores: One score for all runs, a list with one for each cell, or an array of shape (1 or cells, seeds).
        suite: A `Suite`, or the name of a built-in one. Its datasets must be in the catalog.
        overrides: The settings that differ from the agent's defaults.
        version: A baseline's version. The default is the current one.
        task: The result has only this task's cells.
        cell_count: The result has only the first `cell_count` cells.
        seed_count: The default is the width of a two-dimensional `scores`, or else the suite's count.
        noise: The standard deviation of the noise that is added to each run's score. It is seeded by `name`.
        delay: Seconds that are added to the time of creation.
        change: A function that edits the result's dict before it is validated.
    """
    suite = load_suite(suite) if isinstance(suite, str) else suite
    cells = [cell for cell in suite.cells if task in (None, cell.task)][:cell_count]
    scores = np.array(scores, float)
    shape = len(cells), seed_count or (scores.shape[1] if scores.ndim == 2 else suite.seeds)
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    run_scores = (scores if scores.ndim == 2 else scores.reshape(-1, 1)) + rng.normal(0, noise, shape)
    is_baseline = name in BASELINES
    stored = {
        "agent": {
            "name": name,
            "version": version or (get_version(name) if is_baseline else None),
            "source_hash": "0123456789abcdef" * 4,
            "settings": overrides or {},
            "overrides": overrides or {},
            "reference": is_baseline and is_privileged(name),
        },
        "suite": suite.model_dump(),
        "official": True,
        "seeds": shape[1],
        "episodes": suite.episodes,
        "steps": suite.steps,
        "cells": [_make_cell(suite, cell, row) for cell, row in zip(cells, run_scores.tolist(), strict=True)],
        "versions": {"benchbags": "0.2.0"},
        "device": "cpu",
        "hardware": "Test CPU",
        "threads": 1,
        "seconds": len(cells),
        "created": datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=delay),
    }
    if change:
        change(stored)
    return Result.model_validate(stored)


def _make_cell(suite, cell, scores):
    low, high = cell.get_reference_returns()
    stored = {"name": cell.name, "task": cell.task, "random_return": low, "expert_return": high, "seconds": 1}
    if not cell.bag:
        entry = catalog.get_catalog_entry(cell.name)
        recipe = entry.recipe.to_settings()
        stored["dataset"] = {"id": cell.name, "fingerprint": entry.fingerprint, "rebuilt": False, "recipe": recipe}
    if suite.track == "credit":
        metrics = [{"credit_score": x, "squared_error": 1 - x / 100, "even_split_error": 1} for x in scores]
        traces = [[[0, 1, 3, 2], [0.5, 0.5, 2.5, 2.5]]] + [[]] * (len(scores) - 1)
        return stored | {"metrics": metrics, "ranked_metric": "credit_score", "traces": traces}
    mean_returns = [low + (high - low) * score / 100 for score in scores]
    stored["returns"] = [[mean_return] * suite.episodes for mean_return in mean_returns]
    if suite.track == "curation":
        precisions = {name: 1 - percent / 400 for percent, name in PRECISION_METRICS.items()}
        stored["metrics"] = [{"step_auroc": score / 100, "episode_auroc": None, **precisions} for score in scores]
    if suite.track == "online":
        stored["curves"] = [[(suite.steps // 2, low), (suite.steps, mean_return)] for mean_return in mean_returns]
    return stored


def save_result(*arguments, **options):
    """Write `make_result(...)` under `OUT` as a user's result, and return its path."""
    result = make_result(*arguments, **options)
    result.save(OUT)
    return result.get_path(OUT)


@functools.cache
def make_shipped_results(suite_name):
    """Return the generated shipped results of a suite. They are older than any other generated result."""
    return [make_result(suite=suite_name, noise=2, delay=-1000, **spec) for spec in SHIPPED_RESULTS[suite_name]]


def get_shipped_result(name, suite_name=SUITE):
    return next(result for result in make_shipped_results(suite_name) if result.agent.label == name)


def ship_result(result):
    """Add `result` to the shipped results of the current test."""
    path = leaderboards.REFERENCE_RESULTS / result.suite.name / result.get_path(OUT).name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(result.to_json(), encoding="utf-8")


def read_json_rows(suite_name=SUITE):
    """Write a suite's leaderboard, and return the rows of its JSON file by name."""
    benchbags.leaderboard(suite_name)
    return {row["name"]: row for row in json.loads((OUT / f"{suite_name}.json").read_text("utf-8"))["rows"]}


def read_paper_table(suite_name=SUITE, **options):
    """Return the entries of `benchbags.table` in Markdown, by row title and column title."""
    text = benchbags.table(suite_name, save="table.md", **options)
    header, _, *lines = (line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("|"))
    return {title: dict(zip(header[1:], entries, strict=True)) for title, *entries in lines}


def read_site_text(page):
    """Return the text of a page of the site, without its tags."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", (OUT / f"{page}.html").read_text("utf-8"))).split())
