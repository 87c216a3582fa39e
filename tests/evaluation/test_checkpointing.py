"""`train`: saved runs, their checkpoint_count and their scores."""

import csv
import itertools
import shlex
import subprocess
import sys
import time

import numpy as np
import pytest
from safetensors import safe_open

import benchbags
from benchbags import BenchbagsError, evaluate, load_policy, train
from benchbags.evaluation import serialization
from benchbags.evaluation.checkpointing import trainer

TINY = {"width": 16, "batch_size": 16}
ONLINE = {"task": "hopper", "bag": "5-20", "bag_gap": "-2..2", "steps": 2050}
MODEL = {"warm_up": 1000, "first_round_updates": 5, "round_updates": 3}


def interrupt_after(patch, checkpoint_count):
    def save_checkpoint(self, state):
        self._checkpoint_due = 0
        original(self, state)
        if next(count) == checkpoint_count:
            raise KeyboardInterrupt

    original, count = trainer.CheckpointedTrainer._save_checkpoint, itertools.count(1)
    patch.setattr(trainer.CheckpointedTrainer, "_save_checkpoint", save_checkpoint)


def read_metrics_and_weights(directory):
    with (directory / "metrics.csv").open() as file:
        metrics = [row | {"seconds": None} for row in csv.DictReader(file)]
    return metrics, {key: array.tolist() for key, array in load_policy(directory).to_arrays().items()}


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


SLOW_AGENTS = ["oracle-sac", "rbt-small-sac", "bagfit-lean-sac", "oracle-lean-sac", "rrd-iql"]


@pytest.mark.parametrize("agent", ["bcnd", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_AGENTS)])
def test_resumed_run_equals_uninterrupted_run(agent, workspace, monkeypatch):
    if agent.endswith("lean-sac"):
        # At the checkpoint, two environments are in mid-episode: hopper after terminations, cartpole after truncations.
        task, model = ("hopper", MODEL) if agent.startswith("bagfit") else ("cartpole-swingup", {})
        lean = {"environments": 2, "warm_up": 2500, "round_steps": 1000}
        flags = ONLINE | {"task": task, "steps": 4201, "params": TINY | model | lean}
    elif agent.endswith("sac"):
        changes = {"warm_up": 1000} if agent == "oracle-sac" else MODEL | {"dropout": 0.1}
        flags = ONLINE | {"params": TINY | changes}
    else:
        flags = {"dataset": benchbags.make_dataset(task="hopper", epsilon=0.3, bag=10, steps=600)}
        offline = {"steps": 1050, "params": TINY | {"model_updates": 5}}
        flags |= offline if agent == "rrd-iql" else {"params": {"epochs": 3, "rounds": 3}}
    uninterrupted = train(agent, out="uninterrupted", seed=3, **flags)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, 3 if agent == "bcnd" else 1)
        train(agent, out="resumed", seed=3, **flags)
    with pytest.raises(BenchbagsError, match="has not finished"):
        load_policy("resumed")
    assert read_metrics_and_weights(train(agent, out="resumed", seed=3, **flags)) == read_metrics_and_weights(
        uninterrupted
    )


@pytest.mark.slow
def test_killed_run_resumes_and_scores_like_eval(cli, workspace):
    settings = TINY | {"warm_up": 1000}
    command = ["train", "ircr-sac", "--task=hopper", "--bag=10", "--steps=3000", "--out=run", "--threads=1"]
    command += [f"--set={key}={value}" for key, value in settings.items()]
    with subprocess.Popen([sys.executable, "-m", "benchbags", *command]) as process:
        while not (workspace / "run/checkpoint.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert not (workspace / "run/policy.safetensors").exists()
    cli(*command)
    direct = evaluate("ircr-sac", task="hopper", bag=10, steps=3000, seeds=1, params=settings, threads=1).cells[0]
    cell = (result := evaluate("run/", episodes=10)).cells[0]
    # The result's command names this run's directory, so `train` finds the run finished.
    for command_line in result.command.split(" && "):
        cli(*shlex.split(command_line)[1:])
    assert (cell.returns, cell.curves) == (direct.returns, direct.curves)
    assert load_policy("run")(np.zeros(11)).shape == (3,)


def test_damaged_or_foreign_checkpoint_is_rejected(small, workspace, monkeypatch):
    def train_bcnd(out="run", **changes):
        return train("bcnd", out=out, dataset=small, params={"epochs": 2} | changes)

    def assert_rejected(message, **changes):
        before = read_files(workspace / "run")
        with pytest.raises(BenchbagsError, match=message):
            train_bcnd(**changes)
        assert read_files(workspace / "run") == before

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, 2)
        train_bcnd()
    assert_rejected(r"other settings \(epochs is 2, not 3\)", epochs=3)
    checkpoint = workspace / "run/checkpoint.safetensors"
    intact = checkpoint.read_bytes()
    for damaged in (intact[: len(intact) // 2], intact[:-9] + bytes([intact[-9] ^ 1]) + intact[-8:], b""):
        checkpoint.write_bytes(damaged)
        assert_rejected(r"checkpoint\.safetensors is damaged")
    checkpoint.write_bytes((train_bcnd("other", width=8) / checkpoint.name).read_bytes())
    assert_rejected("width is 8, not 100")


def test_files_are_written_in_the_newest_format(small):
    directory = train("bcnd", out="run", dataset=small, params={"epochs": 1, "rounds": 2})
    for name in ("policy.safetensors", "checkpoint.safetensors"):
        with safe_open(directory / name, "numpy") as file:
            assert file.metadata()["format_version"] == str(serialization.FORMAT_VERSION)


def test_directory_with_other_files_is_rejected(small, workspace):
    (workspace / "metrics.csv").write_text("mine")
    with pytest.raises(BenchbagsError, match="has other files in it"):
        train("bc", out=".", dataset=small)
    assert read_files(workspace) == {"metrics.csv": b"mine"}
