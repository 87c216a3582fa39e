"""Point estimates, and the intervals' properties. Their coverage is in test_coverage.py."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from benchbags.scores.clusters import find_clusters
from benchbags.scores.intervals import Sample, estimate_probability_of_improvement, estimate_profile
from benchbags.scores.statistics import STATISTIC_NAMES, compute_interquartile_mean, compute_weighted_statistic
from benchbags.tasks import TASKS


def make_sample(scores, cells_per_task=1, draw_count=None):
    scores = np.asarray(scores, float)
    tasks = tuple(list(TASKS)[cell // cells_per_task] for cell in range(len(scores)))
    return Sample(scores, find_clusters(tasks, (draw_count,) * len(tasks), scores.shape[1]))


def compute_student_interval(values):
    return scipy.stats.t.interval(0.95, len(values) - 1, np.mean(values), scipy.stats.sem(values))


def sample_scores(seed, *shape):
    return np.random.default_rng(seed).normal(50, 10, shape)


@given(st.lists(st.floats(-1000, 1000), min_size=1, max_size=50))
def test_interquartile_mean_matches_scipy(scores):
    assert compute_interquartile_mean(np.array(scores)) == pytest.approx(scipy.stats.trim_mean(scores, 0.25), abs=1e-9)


@given(st.integers(1, 6), st.integers(0, 99))
def test_integer_weights_repeat_scores(cell_count, seed):
    scores, weights = sample_scores(seed, cell_count, 3), np.tile([2, 0, 1], (1, cell_count, 1))
    for name in STATISTIC_NAMES:
        expected = make_sample(scores[:, [0, 0, 2]]).estimate(name).value
        assert compute_weighted_statistic(name, scores, weights) == pytest.approx([expected])


def test_mean_and_median_are_over_cell_means():
    sample = make_sample([[0, 2], [10, 30], [100, 200]])
    assert (sample.estimate("mean").value, sample.estimate("median").value) == (57, 20)


@given(st.integers(1, 7), st.integers(2, 9), st.integers(0, 99))
def test_one_task_gets_student_interval_of_its_seed_means(cell_count, seed_count, seed):
    scores = sample_scores(seed, cell_count, seed_count)
    interval = make_sample(scores, cell_count).estimate("mean").interval
    assert interval == pytest.approx(compute_student_interval(scores.mean(0)))


def test_two_tasks_get_welch_interval():
    first, second = sample_scores(0, 2, 4) * [[1], [3]]
    expected = scipy.stats.ttest_ind(first / 2, -second / 2, equal_var=False).confidence_interval()
    assert make_sample([first, second]).estimate("mean").interval == pytest.approx(expected)


def test_user_tasks_are_resampled_jointly():
    scores = sample_scores(0, 2, 3)
    sample = Sample(scores, find_clusters(("lab:Light-v0", "lab:Heavy-v0"), (None, None), 3))
    assert sample.estimate("mean").interval == pytest.approx(compute_student_interval(scores.mean(0)))


@given(st.integers(2, 5), st.integers(2, 4), st.integers(0, 99))
def test_runs_on_one_draw_count_as_one(draw_count, repeat_count, seed):
    scores = sample_scores(seed, repeat_count, draw_count)
    sample = make_sample(scores.reshape(1, -1), draw_count=draw_count)
    assert sample.estimate("mean").interval == pytest.approx(compute_student_interval(scores.mean(0)))
    assert sample.clusters.effective_size == pytest.approx(draw_count)


@pytest.mark.parametrize(
    ("draw_counts", "seed_count", "expected"), [((3, 5), 3, 3), ((3, 5), 5, 3), ((3, 5), 7, 1), ((4, 6), 24, 2)]
)
def test_seeds_that_share_any_draw_are_one_cluster(draw_counts, seed_count, expected):
    clusters = find_clusters(("ant", "ant"), draw_counts, seed_count)
    assert clusters.counts.tolist() == [expected]
    assert (Sample(sample_scores(0, 2, seed_count), clusters).estimate("iqm").interval is None) == (expected == 1)


@pytest.mark.parametrize("scores", [[[10], [50]], [[10.1] * 3, [50.7] * 3], [[90, 90 + 1e-7, 90]]])
def test_no_interval_without_variation(scores):
    sample = make_sample(scores)
    assert [sample.estimate(name).interval for name in STATISTIC_NAMES] == [None] * 3
    assert estimate_profile(sample, np.array([20.0]))[1] is None
    assert estimate_probability_of_improvement(sample, sample).interval is None


@given(st.integers(0, 140))
def test_diverged_cell_leaves_intervals_finite(exponent):
    scores = sample_scores(0, 4, 3)
    scores[0] = -(10.0**exponent) * np.array([1, 2, 3])
    assert np.isfinite([make_sample(scores).estimate(name).interval for name in STATISTIC_NAMES]).all()
    assert make_sample(scores).estimate("iqm").half_width < 30


@given(st.integers(1, 5), st.integers(2, 7), st.integers(0, 99))
def test_repeated_cells_narrow_no_interval(task_count, repeat_count, seed):
    tables, thresholds = sample_scores(seed, 2, task_count, 4), np.array([40, 50])
    once, rival = map(make_sample, tables)
    repeated, repeated_rival = (make_sample(table.repeat(repeat_count, 0), repeat_count) for table in tables)
    for name in STATISTIC_NAMES:
        assert repeated.estimate(name).interval == pytest.approx(once.estimate(name).interval)
    np.testing.assert_allclose(estimate_profile(repeated, thresholds)[1], estimate_profile(once, thresholds)[1])
    expected = estimate_probability_of_improvement(once, rival).interval
    assert estimate_probability_of_improvement(repeated, repeated_rival).interval == pytest.approx(expected)


@given(st.integers(1, 4), st.integers(2, 6), st.integers(0, 99))
def test_difference_matches_paired_t_test(cell_count, seed_count, seed):
    tables = sample_scores(seed, 2, cell_count, seed_count)
    first, second = (make_sample(table, cell_count) for table in tables)
    expected = scipy.stats.ttest_rel(*tables.mean(1))
    assert first.estimate_difference(second, "mean").interval == pytest.approx(expected.confidence_interval())
    assert first.is_tied_with(second, "mean") == (expected.pvalue >= 0.05)


def test_tie_without_interval():
    assert make_sample([[0]]).is_tied_with(make_sample([[90, 91, 92]]), "iqm")
    assert make_sample([[5, 5]]).is_tied_with(make_sample([[5, 5]]), "iqm")
    assert not make_sample([[5, 5]]).is_tied_with(make_sample([[6, 6]]), "iqm")


@given(st.integers(1, 4), st.integers(1, 5), st.integers(1, 5), st.integers(0, 99))
def test_probability_of_improvement_matches_mann_whitney(cell_count, first_count, second_count, seed):
    tables = [np.random.default_rng([seed, n]).integers(4, size=(cell_count, n)) for n in (first_count, second_count)]
    expected = scipy.stats.mannwhitneyu(*tables, axis=1).statistic.mean() / first_count / second_count
    assert estimate_probability_of_improvement(*map(make_sample, tables)).value == pytest.approx(expected)


def test_profile_has_binomial_band():
    fractions, band = estimate_profile(make_sample([[1, 2], [3, 4]]), np.array([0, 2, 2.5, 4]))
    assert fractions.tolist() == [1, 0.5, 0.5, 0]
    expected = [scipy.stats.binomtest(count, 4).proportion_ci() for count in (4, 2, 2, 0)]
    np.testing.assert_allclose(np.transpose(band), expected, atol=1e-9)
