"""The curation track: its metrics, the selection of steps, and the call of the fixed cloner."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import benchbags
from benchbags import BenchbagsError, evaluate, make_dataset
from benchbags.datasets import catalog, hdf5
from benchbags.datasets.read import read_truth
from benchbags.tracks.curation import Curation, compute_auroc, select_top, sort_steps, validate_scores
from benchbags.tracks.suites import list_suite_names, load_suite

SLIDER = "tests.baselines.slider"
OPTIONS = {"seeds": 2, "episodes": 2, "progress": False, "out": None}


@pytest.fixture
def dataset():
    """Two draws of a user's task, with noise and a second demonstrator."""
    demonstrators = f"{SLIDER}:push_inward:3,{SLIDER}:push_right:1"
    return make_dataset(
        task=f"{SLIDER}:Slider-v0", demonstrator=demonstrators, epsilon=0.2, steps=201, draws=2, progress=False
    )


@pytest.fixture
def cloner_calls(monkeypatch):
    """Replace the fixed cloner by one that records its arguments."""
    calls = []

    def train_cloner(data, step_indices, run):
        calls.append((data, step_indices))
        return lambda observations: np.zeros((len(observations), *data.action_space.shape))

    monkeypatch.setattr(Curation, "load_cloner", lambda: train_cloner)
    return calls


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=1))
def test_auroc_matches_pairwise_comparison(items):
    scores, is_good = map(np.array, zip(*items, strict=True))
    wins = [(good > bad) + (good == bad) / 2 for good in scores[is_good] for bad in scores[~is_good]]
    assert compute_auroc(scores, is_good) == (pytest.approx(np.mean(wins)) if wins else None)


def test_ties_are_broken_at_random_by_seed():
    scores = np.repeat([0.0, 1.0], [900, 100])
    first, second = (select_top(sort_steps(scores, seed), 50) for seed in (0, 1))
    assert set(first[:100]) == set(range(900, 1000))
    assert 400 < first[100:].mean() < 500
    assert set(first) != set(second)
    # The order is part of every score, so it must not change.
    assert sort_steps(np.zeros(6), 0).tolist() == [5, 0, 3, 2, 1, 4]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (None, "None"),
        ([1, 2], r"shape \(2,\)"),
        ([0, np.nan, 1], "NaN for step 1"),
        ([0, 1, -np.inf], "-inf for step 2"),
    ],
)
def test_invalid_scores_are_rejected(output, message):
    with pytest.raises(BenchbagsError, match=rf"On a cell, score_steps returned {message}\. Expected one finite"):
        validate_scores(output, 3, "a cell")


def test_cloner_receives_best_half_of_unmodified_draw(dataset, cloner_calls):
    def score_steps(data, run):
        assert not hasattr(data, "rewards")
        data.actions[:] = 0
        return np.arange(len(data))

    assert evaluate(score_steps, dataset=dataset, **OPTIONS).suite.track == "curation"
    draws = np.split(benchbags.load(dataset).actions, 2)
    for (data, step_indices), expected_actions in zip(cloner_calls, draws, strict=True):
        assert step_indices.tolist() == list(range(100, 201))
        np.testing.assert_array_equal(data.actions, expected_actions)


def test_metrics_compare_scores_with_answer_key(dataset, cloner_calls):
    truth = read_truth(dataset)
    is_good = np.split(~truth.corrupted & (truth.demonstrator == np.bincount(truth.demonstrator).argmax()), 2)

    def score_steps(data, run):
        return -1e308 * is_good[run.seed]

    oracle, inverse = (evaluate(agent, dataset=dataset, **OPTIONS) for agent in ("oracle-scores", score_steps))
    assert oracle.aurocs == {"step_auroc": 1, "episode_auroc": 1}
    assert inverse.aurocs == {"step_auroc": 0, "episode_auroc": 0}
    for best, worst, mask in zip(oracle.cells[0].metrics, inverse.cells[0].metrics, is_good, strict=True):
        assert (best["precision_at_50"], best["precision_at_100"]) == (1, mask.mean())
        assert worst["precision_at_50"] == pytest.approx((mask.sum() - 100) / 101)


def test_constant_scores_have_chance_auroc(dataset, cloner_calls):
    def score_steps(data, run):
        return np.full(len(data), 0.1)

    result = evaluate(score_steps, dataset=dataset, **OPTIONS)
    assert result.aurocs == {"step_auroc": 0.5, "episode_auroc": 0.5}


def test_episode_auroc_needs_mixed_demonstrators(small, cloner_calls):
    assert evaluate("random-scores", dataset=small, **OPTIONS).aurocs.keys() == {"step_auroc"}


def test_dataset_without_answer_key_gets_policy_score_only(dataset, cloner_calls):
    (dataset.path / hdf5.TRUTH_FILE).rename(dataset.path / hdf5.WITHHELD_FILE)
    result = evaluate("episode-length", dataset=dataset, **OPTIONS)
    assert (result.aurocs, result.scores.shape) == ({}, (1, 2))
    with pytest.raises(BenchbagsError, match="without its answer key"):
        evaluate("oracle-scores", dataset=dataset, **OPTIONS)


def test_resume_reuses_returns_and_metrics(dataset, cloner_calls):
    options = OPTIONS | {"dataset": dataset, "out": "results", "resume": True}
    first, resumed = (evaluate("random-scores", **options) for _ in range(2))
    assert len(cloner_calls) == 2
    assert (resumed.cells[0].returns, resumed.cells[0].metrics) == (first.cells[0].returns, first.cells[0].metrics)


def test_returns_depend_only_on_kept_steps(dataset):
    def score_steps(data, run):
        return np.arange(len(data))

    def score_steps_seeds(data, runs):
        return [np.arange(len(data)) >= 100 for _ in runs]

    single, batched = (evaluate(agent, dataset=dataset, **OPTIONS) for agent in (score_steps, score_steps_seeds))
    assert single.cells[0].returns == batched.cells[0].returns


def test_starter_agent_beats_chance(workspace, cloner_calls):
    recipe = {"task": f"{SLIDER}:Slider-v0", "demonstrator": f"{SLIDER}:push_inward", "epsilon": 0.2, "steps": 600}
    dataset = make_dataset(**recipe, progress=False)
    (workspace / "starter.py").write_text(Curation.starter_source)
    assert evaluate("starter", dataset=dataset, **OPTIONS).aurocs["step_auroc"] > 0.7


@pytest.mark.parametrize("name", [name for name in list_suite_names() if name.startswith("curation")])
def test_suite_cells_have_draws_and_no_constant_noise(name):
    suite = load_suite(name)
    for cell in suite.cells:
        recipe = catalog.get_catalog_entry(cell.name).recipe
        assert recipe.draws >= suite.seeds
        assert recipe.noise not in ("zero", "sticky")


def test_train_rejects_the_track_before_running_the_agent(small):
    def score_steps(data, run):
        pytest.fail("The agent was called.")

    with pytest.raises(benchbags.BenchbagsError, match="is not one on the curation track"):
        benchbags.train(score_steps, dataset=small, out="run", progress=False)
