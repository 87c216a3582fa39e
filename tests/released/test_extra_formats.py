"""The formats in `vN-extra/` must open in every later release. Never rewrite the files to make a test pass."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import benchbags
from benchbags.datasets import store
from benchbags.tasks import find_task
from tests.released.test_formats import (
    OBSERVATIONS,
    RELEASED_DIRECTORY,
    assert_contains,
    assert_dataset_matches,
    assert_result_is_preserved,
    assert_run_finishes,
    read_metrics,
)

RELEASES = [path.name for path in sorted(RELEASED_DIRECTORY.glob("*-extra"))]


@pytest.fixture(params=RELEASES)
def manifest(request, workspace, monkeypatch):
    """The expected contents of a release's files, which are copied to the workspace."""
    shutil.copytree(RELEASED_DIRECTORY / request.param, workspace, dirs_exist_ok=True)
    manifest = json.loads((workspace / "manifest.json").read_text())
    for name, text in manifest["sources"].items():
        Path(name).write_text(text)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(workspace / "datasets"))
    store.mark_env_trusted(find_task("released_lab:Puck-v0", any_env=True))
    yield manifest
    sys.modules.pop("released_lab", None)
    gymnasium.registry.pop("Puck-v0", None)


def test_datasets(manifest):
    for expected in manifest["datasets"]:
        dataset_id = expected["dataset"]["id"]
        assert_dataset_matches(dataset_id, expected)
        stored = store.read_metadata(dataset_id)["benchbags"]
        assert_contains(store.open_dataset(dataset_id).card.model_dump(mode="json"), stored)


def test_remote(manifest, workspace, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(workspace / "empty"))
    (pulled,) = benchbags.pull("local/*/*", source="remote")
    assert_dataset_matches(pulled.id, manifest["datasets"][1])
    assert benchbags.publish(pulled, to="remote") == {pulled.id: False}


def test_demonstrator(manifest):
    dataset = benchbags.make_dataset(task="cartpole-swingup", demonstrator="demonstrator.safetensors", steps=10)
    assert benchbags.load(dataset).actions.ravel() == pytest.approx(manifest["demonstrator"], abs=1e-3)


def test_results_and_pieces(manifest):
    paths = list(Path("leaderboards").rglob("*.json"))
    assert paths
    for path in paths:
        assert_result_is_preserved(path)


def test_unfinished_evaluation_resumes_from_its_pieces(manifest, monkeypatch):
    flags = manifest["evaluation"]["flags"]
    with pytest.raises(benchbags.BenchbagsError, match="2 runs stored"):
        benchbags.evaluate("released_agent", **flags)
    monkeypatch.setenv("FAILING_SEED", "0")  # repeating a stored run would fail
    result = benchbags.evaluate("released_agent", resume=True, device="cpu", **flags)
    np.testing.assert_allclose(result.cells[0].returns, manifest["evaluation"]["returns"], rtol=1e-5)


def test_pickled_policy(manifest):
    expected = manifest["finished"]
    if list(sys.version_info[:2]) != expected["python"]:
        pytest.skip("bytecode is specific to a Python version")
    for name in ("released_agent.py", "released_helper.py"):
        Path(name).unlink()
    with pytest.raises(benchbags.BenchbagsError, match="--trust"):
        benchbags.load_policy("pickled")
    actions = benchbags.load_policy("pickled", trust=True)(OBSERVATIONS[:, :2])
    assert actions.ravel() == pytest.approx(expected["actions"])
    (cell,) = benchbags.evaluate("pickled", trust=True, out=None).cells
    assert cell.returns[0] == pytest.approx(expected["returns"]["pickled"])
    assert [steps for steps, _ in cell.curves[0]] == [10, 20, 30]


def test_pickled_policy_of_another_python_version_is_refused(manifest, monkeypatch):
    monkeypatch.setattr("platform.python_version_tuple", lambda: ("3", "99", "0"))
    with pytest.raises(benchbags.BenchbagsError, match=r"pickled by Python 3\.11"):
        benchbags.load_policy("pickled", trust=True)


def test_returns_of_an_unpicklable_policy(manifest):
    (cell,) = benchbags.evaluate("unpicklable", out=None).cells
    assert cell.returns[0] == manifest["finished"]["returns"]["unpicklable"]


@pytest.mark.parametrize("agent", ["ircr-sac", "rrd-lean-sac", "gail"])
def test_checkpoint_of_a_baseline(manifest, agent):
    assert_run_finishes(agent, manifest["unfinished"][agent])


def test_checkpoint_of_a_users_agent(manifest):
    expected, directory = manifest["unfinished"]["released_agent"], Path("unfinished/released_agent")
    logged = read_metrics(directory)
    benchbags.train("released_agent", out=directory, seed=3, **expected["flags"])
    assert read_metrics(directory)[0] == logged[0] and len(read_metrics(directory)) == 3
    assert benchbags.load_policy(directory)(OBSERVATIONS).ravel() == pytest.approx(expected["actions"])
