"""How often 95% intervals from 3 seeds contain the true value. `pytest -s` prints each coverage."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

import benchbags
from benchbags.scores.intervals import Sample, estimate_probability_of_improvement, estimate_profile
from benchbags.scores.statistics import compute_statistic
from tests.scores.test_statistics import make_sample

REPLICATE_COUNT = 1000

TOY_TASK = """
import gymnasium
import numpy as np


class Slider(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self, speed):
        self.speed = speed

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.offset = self.np_random.uniform(-1, 1, 2)
        return self.offset, {}

    def step(self, action):
        self.offset = self.offset + self.speed * action
        return self.offset, -abs(self.offset).sum(), False, False, {}


def demonstrate(observations):
    return np.tanh(-3 * observations)


def imitate(data, run):
    weights = np.linalg.lstsq(data.observations, data.actions)[0]
    weights += np.random.default_rng(run.seed).normal(0, 0.1, weights.shape)
    return lambda observations: observations @ weights


def imitate_seeds(data, runs):
    return [imitate(data, run) for run in runs]


for name, speed in (("Slow", 0.1), ("Fast", 0.2)):
    if f"{name}Slider-v0" not in gymnasium.registry:
        gymnasium.register(f"{name}Slider-v0", Slider, max_episode_steps=5, kwargs={"speed": speed})
"""


def simulate_tables(task_count, cells_per_task, correlation, spacing, seed_count=3, task_correlation=0.0):
    """Return (replicate, cell, seed) scores. Cells are `spacing` apart, and the tasks' deviations run from 3 to 12."""
    rng, cell_count = np.random.default_rng(0), task_count * cells_per_task
    by_seed, by_task, by_cell = (
        rng.normal(size=(REPLICATE_COUNT, count, seed_count)).repeat(cell_count // count, 1)
        for count in (1, task_count, cell_count)
    )
    weights = np.sqrt([task_correlation, correlation - task_correlation, 1 - correlation])
    deviations = np.geomspace(3, 12, task_count).repeat(cells_per_task)[:, None]
    noise = deviations * (weights[0] * by_seed + weights[1] * by_task + weights[2] * by_cell)
    return spacing * rng.permutation(cell_count)[:, None] + noise


def measure_coverage(label, intervals, expected):
    coverage = np.mean([interval is not None and interval[0] <= expected <= interval[1] for interval in intervals])
    print(f"{label}: {coverage:.1%}")
    return coverage


def assert_covers(samples, population):
    for name in ("mean", "iqm"):
        intervals = [sample.estimate(name).interval for sample in samples]
        assert 0.92 <= measure_coverage(name, intervals, compute_statistic(name, population)) <= 0.98


@pytest.mark.parametrize(
    ("task_count", "cells_per_task", "correlation", "spacing"),
    [(1, 1, 0, 0), (1, 7, 0, 0), (1, 7, 0.9, 3), (2, 1, 0, 10), (3, 1, 0, 30), (4, 6, 0.5, 1), (10, 2, 0.9, 2)],
)
def test_coverage_on_simulated_tables(task_count, cells_per_task, correlation, spacing):
    tables = simulate_tables(task_count, cells_per_task, correlation, spacing)
    assert_covers([make_sample(table, cells_per_task) for table in tables], np.hstack(tables))


def test_coverage_with_weakly_correlated_tasks():
    # The variance of the mean is about a quarter above that of independent tasks, as in the shipped results.
    tables = simulate_tables(10, 1, 0.035, 3, task_correlation=0.035)
    assert_covers([make_sample(table) for table in tables], np.hstack(tables))


@pytest.mark.parametrize("seed_count", [4, 12])
def test_coverage_with_more_seeds_than_draws(seed_count):
    by_draw = simulate_tables(2, 2, 0.5, 5)[..., np.arange(seed_count) % 3]
    tables = by_draw + np.random.default_rng(1).normal(0, 2, by_draw.shape)
    assert_covers([make_sample(table, 2, draw_count=3) for table in tables], np.hstack(tables))


@pytest.mark.parametrize(("task_count", "cells_per_task", "seed_count"), [(1, 4, 3), (10, 2, 3), (4, 2, 6)])
def test_coverage_of_paired_difference(task_count, cells_per_task, seed_count):
    first = simulate_tables(task_count, cells_per_task, 0.5, 2, seed_count)
    second = 0.7 * first[..., :3] + 0.5 * np.roll(first, 1, axis=0)[..., :3]
    pairs = [[make_sample(table, cells_per_task) for table in pair] for pair in zip(first, second, strict=True)]
    for name in ("mean", "iqm"):
        expected = compute_statistic(name, np.hstack(first)) - compute_statistic(name, np.hstack(second))
        intervals = [a.estimate_difference(b, name).interval for a, b in pairs]
        # With unequal seed counts, the interval has the degrees of freedom of the smaller, and is conservative.
        limit = 0.98 if seed_count == 3 else 0.995
        assert 0.92 <= measure_coverage(f"difference in {name}", intervals, expected) <= limit


@pytest.mark.parametrize(("task_count", "cells_per_task"), [(1, 7), (10, 4)])
def test_conservative_intervals_cover(task_count, cells_per_task):
    tables = simulate_tables(task_count, cells_per_task, 0.95, 0.1)[:300]
    samples, threshold = [make_sample(table, cells_per_task) for table in tables], np.array([4.0])
    medians = [sample.estimate("median").interval for sample in samples]
    assert measure_coverage("median", medians, compute_statistic("median", np.hstack(tables))) >= 0.92
    bands = [np.ravel(estimate_profile(sample, threshold)[1]) for sample in samples]
    assert measure_coverage("profile", bands, (tables > threshold).mean()) >= 0.95
    rivals = [make_sample(table - 2, cells_per_task) for table in np.roll(tables, 1, axis=0)]
    intervals = [estimate.interval for estimate in map(estimate_probability_of_improvement, samples, rivals)]
    expected = scipy.stats.norm.cdf(2 / np.geomspace(3, 12, task_count) / 2**0.5).mean()
    assert measure_coverage("probability of improvement", intervals, expected) >= 0.95


@pytest.mark.slow
def test_coverage_on_real_runs():
    seed_count, options = 60, {"threads": 1, "progress": False}
    Path("slider.py").write_text(TOY_TASK)
    recipe = {"demonstrator": "slider:demonstrate", "steps": 20, "draws": seed_count, **options}
    dataset_ids = [
        benchbags.make_dataset(task=f"slider:{name}Slider-v0", epsilon=epsilon, **recipe).id
        for name in ("Slow", "Fast")
        for epsilon in (0.1, 0.2)
    ]
    Path("suite.toml").write_text(f"seeds = 3\nepisodes = 3\ndatasets = {json.dumps(dataset_ids)}")
    result = benchbags.evaluate("slider", "suite.toml", seeds=seed_count, **options)
    # Each seed has its own draw, so any three of them replicate the suite's protocol.
    cells = [cell.model_copy(update={"returns": cell.returns[:3]}) for cell in result.cells]
    clusters = result.model_validate(dict(result, seeds=3, cells=cells)).sample.clusters
    rng = np.random.default_rng(0)
    triples = [rng.choice(seed_count, 3, replace=False) for _ in range(REPLICATE_COUNT)]
    assert_covers([Sample(result.scores[:, seeds], clusters) for seeds in triples], result.scores)
