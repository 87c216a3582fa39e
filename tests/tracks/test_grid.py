import itertools
import json
import shlex

import pytest

from benchbags import BenchbagsError, evaluate
from benchbags.datasets import catalog
from benchbags.tracks.suites import load_suite
from tests.tasks.marks import mark_slow_except

GRID = "imitation-grid-v0"


def test_grid_matches_paper():
    recipes = [catalog.get_catalog_entry(cell.name).recipe for cell in load_suite(GRID).cells]
    noises = [(None, None), *itertools.product(("uniform", "gaussian", "zero"), (0.1, 0.2, 0.3, 0.4, 0.5))]
    sweep = itertools.product(("hopper", "halfcheetah", "walker2d", "ant"), (5_000, 10_000, 50_000, 100_000), noises)
    assert [(recipe.task, recipe.steps, (recipe.noise, recipe.epsilon)) for recipe in recipes] == list(sweep)


@pytest.mark.parametrize("dev", mark_slow_except(["", "-dev"], ""))
def test_cell_selection_keeps_suite_order(cli, dev):
    patterns = "Ant/zero[45]0-5k", " hopper/expert-10k ", "benchbags/ant/zero50-5k-v0"
    flags = [f"--cell={pattern}" for pattern in patterns] + ["--dev"] * bool(dev)
    lines = cli("eval", "bc", "--suite", GRID, *flags, "--dry-run", "--json").stdout.splitlines()
    names = "hopper/expert-10k", "ant/zero40-5k", "ant/zero50-5k"
    assert [json.loads(line)["cell"] for line in lines] == [f"benchbags/{name}{dev}-v0" for name in names]


def test_unmatched_cell_pattern_raises():
    with pytest.raises(BenchbagsError, match="Did you mean 'ant/zero50-5k'"):
        evaluate("random", GRID, cell=["ant/zero40-5k", "ant/zer50-5k"])
    with pytest.raises(BenchbagsError, match="empty list"):
        evaluate("random", GRID, cell=[])


@pytest.mark.slow
def test_partial_suite_command_reproduces_result(cli):
    result = evaluate("random", GRID, cell="halfcheetah/zero[12]0-5k", seeds=1, episodes=1)
    assert "part of the suite" in result.unranked_reason
    repeated = json.loads(cli(*shlex.split(result.command)[1:], "--json").stdout)
    assert repeated["cells"] == result.summarize()["cells"] and len(repeated["cells"]) == 2
