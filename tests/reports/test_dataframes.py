"""DataFrames, and the notebook views of results and leaderboards."""

import subprocess
import sys

import numpy as np
import pytest

import benchbags
from benchbags.scores.result import read_result
from tests.scores.factories import SUITE, get_shipped_result, save_result


def test_results_match_the_leaderboard(ship_only):
    ship_only(SUITE)
    save_result("mine", [10, 20, 30], overrides={"rate": 2})
    save_result("mine", 40, overrides={"rate": 2}, delay=1)
    runs = benchbags.results(SUITE)
    (leaderboard,) = benchbags.leaderboard(SUITE)
    means = {row.name: row.result.estimates["mean"].value for row in leaderboard.rows}
    assert runs.groupby("agent").score.mean().to_dict() == pytest.approx(means)
    assert len(runs) == 9 * len(means) and not runs.duplicated(["agent", "cell", "seed"]).any()
    assert set(runs[~runs.shipped].set_rate) == {2} and set(runs.epsilon) == {0.1}
    run = runs.query("agent == 'bc' and task == 'hopper' and seed == 2").iloc[0]
    assert run.mean_return == pytest.approx(np.mean(get_shipped_result("bc").cells[0].returns[2]))


def test_results_have_the_metrics_of_each_track(ship_only):
    ship_only(SUITE, "credit-quick-v0")
    credit = benchbags.results().query("track == 'credit'")
    assert len(credit) and credit.mean_return.isna().all()
    assert list(100 * (1 - credit.squared_error / credit.even_split_error)) == pytest.approx(list(credit.score))


def test_curves_have_a_row_per_point(ship_only):
    ship_only(SUITE, "online-quick-v0")
    cell = get_shipped_result("sac", "online-quick-v0").cells[1]
    points = benchbags.curves("online-quick-v0").query("agent == 'sac' and bag == '500' and seed == 1")
    assert list(zip(points.step, points.mean_return, strict=True)) == cell.curves[1]
    assert list(points.score) == pytest.approx([cell.references.to_score(y) for _, y in cell.curves[1]])
    without_curves = benchbags.curves(SUITE)
    assert without_curves.empty and list(without_curves) == list(points)


def test_importing_results_does_not_import_pandas():
    program = (
        "import sys, benchbags; from benchbags.scores.result import Result; from benchbags import results; "
        "assert callable(results) and benchbags.results is results and 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_notebook_views_escape_names(ship_only):
    ship_only(SUITE)
    result = read_result(save_result("<b>mine", [10, 20, 30]))
    (leaderboard,) = benchbags.leaderboard(SUITE)
    assert repr(result) == str(result) == f"<Result of <b>mine on {SUITE}: 20.0>" and len(repr(leaderboard)) < 80
    for html in (result._repr_html_(), leaderboard._repr_html_()):
        assert "&lt;b&gt;mine" in html and "<td>30.0</td>" in html and "interquartile mean" in html
