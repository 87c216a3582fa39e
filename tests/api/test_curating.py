import csv
import json
import re
import runpy
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

import benchbags
from benchbags import BenchbagsError
from benchbags.cli import app
from benchbags.datasets import store
from tests.datasets import producers
from tests.datasets.log_files import WRITERS

PAGE = Path(__file__).parents[2] / "docs" / "relabel-and-curate.md"
QUALITIES = [0.5, 0.1, 0.9, 0.3]


def score_by_action(data, run):
    return data.actions[:, 0]


def curate(dataset, agent=score_by_action, **options):
    return benchbags.curate_dataset(agent, dataset, progress=False, **options)


def import_log(source, **options):
    return benchbags.make_dataset(from_=str(source), progress=False, **options)


def write_log(log_format):
    """Write episodes of 3 to 6 steps, whose actions are their `QUALITIES`."""
    episodes = [
        {
            "observations": np.full((length, 3), length, "f"),
            "actions": np.full((length, 2), quality, "f"),
            "rewards": np.ones(length),
        }
        for length, quality in enumerate(QUALITIES, 3)
    ]
    return WRITERS[log_format](Path("log"), episodes)


@pytest.mark.parametrize(
    ("log_format", "expected"),
    [
        ("LeRobot v2", [1, 3]),
        ("LeRobot v3", [1, 3]),
        ("CSV table", [1, 3]),
        ("robomimic", ["demo_1", "demo_3"]),
        ("npz files", ["episode_1.npz", "episode_3.npz"]),
    ],
)
def test_dropped_episodes_have_log_names(log_format, expected):
    result = curate(import_log(write_log(log_format)), keep_fraction=0.5)
    assert result.drop == expected and [row.dataset_index for row in result.episodes] == [1, 3, 0, 2]
    assert benchbags.load(result.dataset).actions[:, 0] == pytest.approx([0.5] * 3 + [0.9] * 5)
    assert curate(result.dataset).keep == curate(import_log(result.dataset.id)).keep == result.keep


def test_names_skip_episodes_outside_mask_and_step_limit():
    with h5py.File(path := write_log("robomimic"), "a") as file:
        file["mask/train"] = np.array(["demo_1", "demo_2", "demo_3"], "S")
    assert curate(import_log(path, mask="train", steps=6)).keep == ["demo_1", "demo_2"]


def test_repeated_labels_are_qualified_by_file(workspace):
    log = producers.write_robomimic(workspace, producers.create_episodes([3, 3, 3]))
    assert curate(import_log(log)).keep == ["session0.hdf5:demo_0", "session1.hdf5:demo_0", "session1.hdf5:demo_1"]


def test_renamed_episodes_make_new_version():
    first = import_log(log := write_log("npz files"))
    (log / "episode_3.npz").rename(log / "episode_7.npz")
    second = import_log(log)
    assert second.fingerprint == first.fingerprint and curate(second).keep[-1] == "episode_7.npz"


def test_dataset_without_stored_names_warns(caplog):
    dataset = import_log(write_log("robomimic"))
    del dataset.metadata["episode_names"]
    (dataset.path / store.METADATA_FILE).write_text(json.dumps(dataset.metadata))
    assert curate(dataset).keep == [0, 1, 2, 3] and "import the log again" in caplog.text


def test_subset_keeps_bags_and_answer_key():
    parent = benchbags.make_dataset(task="hopper", epsilon=0.9, bag=5, bag_noise=1, steps=150, draws=2, progress=False)
    result = curate(parent, keep_fraction="50%", name="best")
    rows = sorted(result.episodes, key=lambda row: row.dataset_index)
    mask = np.repeat([row.kept for row in rows], [row.step_count for row in rows])
    assert benchbags.verify(result.dataset, replay=True, progress=False).id == "local/hopper/best-v0"
    for name, expected in benchbags.load(parent)[mask].items():
        assert np.array_equal(getattr(benchbags.load(result.dataset), name), expected)
    assert np.array_equal(benchbags.load_truth(result.dataset), np.array(benchbags.load_truth(parent))[:, mask])


def test_ties_are_broken_by_seed():
    dataset = import_log(write_log("npz table"))
    results = [curate(dataset, lambda data, run: np.ones(len(data)), seed=seed) for seed in range(6)]
    assert {row.score for row in results[0].episodes} == {50} and results[0].dataset is None
    assert len({result.episodes[0].name for result in results}) > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_fraction": 0}, "above 0 and at most 1"),
        ({"keep_fraction": 80}, "above 0 and at most 1"),
        ({"keep_fraction": "nan"}, "above 0 and at most 1"),
        ({"name": "best"}, "needs --keep-fraction"),
        ({"agent": "oracle-scores"}, "reads the answer key"),
        ({"agent": "random"}, "does not enter the curation track"),
        ({"agent": lambda data, run: [1, 2]}, "one finite score per step"),
    ],
)
def test_invalid_input_writes_nothing(options, message):
    dataset = import_log(write_log("npz table"))
    with pytest.raises(BenchbagsError, match=message):
        curate(dataset, out="scores", **options)
    assert store.list_stored_ids() == [dataset.id] and not Path("scores").exists()


def test_command_writes_files_and_keeps_names_as_text():
    Path("log.csv").write_text("episode,obs,action\n=1+1,0,0.5\n$\\x$ [b],0,0.5\n$\\x$ [b],1,0.6\n")
    arguments = ["curate", "episode-length", "--dataset", import_log("log.csv").id, "--keep-fraction", "0.5"]
    assert "$\\x$ [b]" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    with Path("curation/episodes.csv").open() as file:
        assert [(row["name"], row["kept"]) for row in csv.DictReader(file)] == [
            ("'=1+1", "False"),
            ("$\\x$ [b]", "True"),
        ]
    assert json.loads(Path("curation/drop.json").read_text()) == ["=1+1"]
    assert np.load("curation/step_scores.npy").shape == (3,) and Path("curation/scores.png").exists()
    record = json.loads(CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout)
    assert (record["drop"], Path(record["out"]).name) == (["=1+1"], "curation-2")


@pytest.mark.slow
def test_tutorial_recovers_rewards_and_noisy_episodes():
    text = PAGE.read_text()
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language != "sh":
            Path(block.split()[1]).write_text(block)
            continue
        for program, *arguments in map(shlex.split, block.splitlines()):
            if program == "python":
                runpy.run_path(arguments[0], run_name="__main__")
            else:
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert result.exit_code == 0, result.output
    assert set(re.findall(r"local/unknown/[-\w]+", text)) <= set(store.list_stored_ids())
    data = benchbags.load("local/unknown/puck-bagged-bagfit-v0")
    assert np.corrcoef(data.rewards, -np.linalg.norm(data.observations, axis=1))[0, 1] > 0.9
    assert json.loads(Path("curation/drop.json").read_text()) == [f"take-{index}" for index in range(3, 40, 4)]
