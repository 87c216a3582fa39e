"""Files that a release wrote must open in every later release. Never rewrite them to make a test pass."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import benchbags
from benchbags.baselines import get_version
from benchbags.evaluation.checkpointing.run_directory import read_record
from benchbags.scores.result import read_result

RELEASED_DIRECTORY = Path(__file__).parent
EXPECTED = {
    path.parent.name: json.loads(path.read_text()) for path in sorted(RELEASED_DIRECTORY.glob("*/expected.json"))
}
UNFINISHED = [(release, agent) for release, expected in EXPECTED.items() for agent in expected["unfinished"]]
DATASET = EXPECTED["v1"]["dataset"]["id"]
OBSERVATIONS = np.array(EXPECTED["v1"]["observations"])

first_release = pytest.mark.parametrize("released", ["v1"], indirect=True)


@pytest.fixture(params=EXPECTED)
def released(request, workspace, monkeypatch):
    """The expected contents of a release's files, which are copied to the workspace."""
    shutil.copytree(RELEASED_DIRECTORY / request.param, workspace, dirs_exist_ok=True)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(workspace / "datasets"))
    return EXPECTED[request.param]


def compute_sums(arrays):
    return {name: np.abs(array).sum(dtype=float) for name, array in arrays.items()}


def assert_dataset_matches(dataset_id, expected):
    assert benchbags.verify(dataset_id).fingerprint == expected["dataset"]["fingerprint"]
    assert compute_sums(benchbags.load(dataset_id)[:]) == pytest.approx(expected["data"])
    assert compute_sums(benchbags.load_truth(dataset_id)._asdict()) == pytest.approx(expected["truth"])


def assert_contains(new, old):
    """A later release may add keys, but keeps every old key and its value."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_contains(new[key], value)
    elif isinstance(old, list):
        for new_item, old_item in zip(new, old, strict=True):
            assert_contains(new_item, old_item)
    else:
        assert new == pytest.approx(old, abs=1e-3)


def read_metrics(directory):
    with Path(directory, "metrics.csv").open() as file:
        return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]


def test_datasets_and_ground_truth(released):
    for expected in released, *released.get("other_datasets", ()):
        assert_dataset_matches(expected["dataset"]["id"], expected)


@first_release
def test_remote_supports_pull_and_publish(released, workspace, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(workspace / "empty"))
    (pulled,) = benchbags.pull("local/*/*", source="remote")
    assert_dataset_matches(pulled.id, released)
    other = benchbags.make_dataset(task="hopper", steps=10)
    assert benchbags.publish(pulled, other, to="remote") == {DATASET: False, other.id: True}
    assert {dataset.id for dataset in benchbags.pull("local/*/*", source="remote")} == {DATASET, other.id}


@first_release
def test_demonstrator_file(released):
    dataset = benchbags.make_dataset(task="cartpole-swingup", demonstrator="demonstrator.safetensors", steps=10)
    assert benchbags.load(dataset).actions.ravel() == pytest.approx(released["demonstrator"], abs=1e-3)


def assert_result_is_preserved(path):
    stored = json.loads(path.read_text())
    del stored["format_version"]
    stored.pop("checksum", None)
    for cell in stored["cells"]:
        if "credit" in cell:  # format 4 holds these values in `metrics`
            cell["metrics"] = cell.pop("credit")
    assert_contains(read_result(path).model_dump(mode="json"), stored)


def test_result(released):
    (path,) = Path("leaderboards/results").rglob("*.json")
    assert_result_is_preserved(path)
    (leaderboard,) = benchbags.leaderboard(DATASET)
    assert [row.result.id for row in leaderboard.rows] == [read_result(path).id]


def test_leaderboard_json_keeps_keys_and_values(released):
    (path,) = Path("leaderboards").glob("*.json")
    # Releases up to 0.2.0 estimated intervals by a bootstrap that was too narrow, so those are not kept.
    stored = json.loads(path.read_text(), object_hook=lambda table: {k: v for k, v in table.items() if k != "interval"})
    path.unlink()
    benchbags.leaderboard(DATASET)
    # The notes and the command are text for a reader, and may be reworded.
    del stored["format_version"], stored["rows"][0]["notes"], stored["rows"][0]["command"]
    assert_contains(json.loads(path.read_text()), stored)


def test_finished_run(released):
    expected = released["finished"]
    assert benchbags.load_policy("finished")(OBSERVATIONS).ravel() == pytest.approx(expected["actions"], abs=1e-5)
    result = benchbags.evaluate("finished", episodes=2, out=None)
    assert result.cells[0].dataset.fingerprint == released["dataset"]["fingerprint"]
    assert result.cells[0].returns[0] == pytest.approx(expected["returns"], rel=0.01)


@pytest.mark.parametrize(("released", "agent"), UNFINISHED, indirect=["released"])
def test_unfinished_run_ends_like_the_released_code(released, agent):
    assert_run_finishes(agent, released["unfinished"][agent])


def assert_run_finishes(agent, expected):
    directory = Path("unfinished", agent)
    logged, released_version = read_metrics(directory), read_record(directory).agent.version
    benchbags.train(agent, out=directory, seed=3, device="cpu", threads=1, **expected["flags"])

    # Restarting from scratch could reach the same policy, but would log the earlier rounds again.
    *earlier, last = read_metrics(directory)
    assert_contains(earlier, logged)
    assert last.get("step") == expected["metrics"].get("step")
    versions = json.loads((directory / "run.json").read_text())["agent"]["version"].split("+")
    assert versions == list(dict.fromkeys([released_version, get_version(agent)]))
    if get_version(agent) != released_version:
        # Another version takes other updates from the checkpoint on.
        assert np.isfinite(benchbags.load_policy(directory)(OBSERVATIONS)).all()
        return
    # The policy shows that the actor and its optimizer were restored, and the losses show it for the other networks.
    assert benchbags.load_policy(directory)(OBSERVATIONS).ravel() == pytest.approx(expected["actions"], abs=5e-4)
    # RBT's random draws and the order of IQL's updates may differ from that release's, so their tolerance is wider.
    tolerance = 0.02 if agent in ("rbt-small-sac", "rrd-iql") else 0.003
    assert {name: last[name] for name in expected["metrics"]} == pytest.approx(expected["metrics"], rel=tolerance)


@pytest.mark.parametrize("change", [{"eta": 2.0}, {"batch_size": 64}, {"width": 100}], ids=str)
def test_unfinished_run_rejects_other_settings(released, change):
    flags = released["unfinished"]["bcnd"]["flags"]
    with pytest.raises(benchbags.BenchbagsError, match="other settings"):
        benchbags.train("bcnd", out="unfinished/bcnd", seed=3, **flags | {"params": flags["params"] | change})
