"""Writes a release's files into a new directory; see README.md."""

import csv
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

import benchbags
from benchbags.evaluation.checkpointing.trainer import CheckpointedTrainer

TASK = "cartpole-swingup"
DATASET = f"local/{TASK}/released-v0"
DEMONSTRATOR = "tests.datasets.demonstrators:balance"

# SAC and IQL write a checkpoint after 1,000 updates, so these runs stop with five updates left.
LEARNER = {"width": 8, "batch_size": 128}
ONLINE = {"task": TASK, "bag": 5, "steps": 1005}
SAC = LEARNER | {"warm_up": 1000}
# Lean SAC writes its first checkpoint when its four environments have each played an episode.
LEAN = {"task": TASK, "bag": 5, "steps": 4040}
MODEL = {"model_width": 8, "first_round_updates": 300, "round_updates": 1}
UNFINISHED = {
    "bcnd": {"dataset": DATASET, "params": {"width": 8, "members": 2, "rounds": 3, "epochs": 8, "learning_rate": 1e-3}},
    "rbt-small-sac": ONLINE | {"params": SAC | MODEL},
    "bagfit-lean-sac": LEAN | {"params": LEARNER | MODEL},
    "rrd-iql": {"dataset": DATASET, "steps": 1005, "params": LEARNER | {"model_width": 8, "model_updates": 300}},
}
CLONING = {"dataset": DATASET, "params": {"width": 8, "epochs": 1}}
OBSERVATIONS = np.random.default_rng(0).normal(size=(16, 5)).round(2)


def compute_sums(record):
    return {name: float(np.abs(array).sum(dtype=float)) for name, array in record.items()}


def describe_dataset(dataset):
    return {
        "dataset": {"id": dataset.id, "fingerprint": dataset.fingerprint},
        "data": compute_sums(benchbags.load(dataset)[:]),
        "truth": compute_sums(benchbags.load_truth(dataset)._asdict()),
    }


def write_unfinished(agent, flags):
    """Interrupt a run at its last checkpoint, then finish a copy and return its final actions and metrics."""
    original = CheckpointedTrainer._save_checkpoint
    rows_at_stop = 2 if agent == "bcnd" else 1

    def save_checkpoint(self, state):
        self._checkpoint_due = 0
        original(self, state)
        if len(self._metrics.rows) == rows_at_stop:
            raise KeyboardInterrupt

    try:
        with patch.object(CheckpointedTrainer, "_save_checkpoint", save_checkpoint):
            benchbags.train(agent, out=f"unfinished/{agent}", seed=3, **flags)
    except KeyboardInterrupt:
        shutil.copytree(f"unfinished/{agent}", agent)
    benchbags.train(agent, out=agent, seed=3, **flags)
    with Path(agent, "metrics.csv").open() as file:
        last = {name: float(value) for name, value in list(csv.DictReader(file))[-1].items() if name != "seconds"}
    return {"flags": flags, "actions": benchbags.load_policy(agent)(OBSERVATIONS).ravel().tolist(), "metrics": last}


def write_files(output_directory):
    recipe = {"noise": "uniform", "epsilon": 0.3, "jitter": 0.1, "bag": "5-20", "steps": 1100}
    dataset = benchbags.make_dataset(task=TASK, name="released", **recipe)
    drawn = benchbags.make_dataset(task=TASK, name="drawn", epsilon=0.3, steps=50, draws=2)
    discrete = benchbags.make_dataset(
        task="CartPole-v1", name="discrete", demonstrator=DEMONSTRATOR, epsilon=0.3, steps=50
    )
    shutil.copytree("store", "datasets", ignore=shutil.ignore_patterns(".*"))
    benchbags.evaluate("bc", seeds=2, episodes=3, **CLONING)
    shutil.rmtree("leaderboards/pieces", ignore_errors=True)
    benchbags.train("bc", out="finished", seed=3, **CLONING)
    expected = {
        **describe_dataset(dataset),
        "other_datasets": [describe_dataset(drawn), describe_dataset(discrete)],
        "observations": OBSERVATIONS.tolist(),
        "finished": {
            "actions": benchbags.load_policy("finished")(OBSERVATIONS).ravel().tolist(),
            "returns": benchbags.evaluate("finished", episodes=2, out=None).cells[0].returns[0],
        },
        "unfinished": {agent: write_unfinished(agent, flags) for agent, flags in UNFINISHED.items()},
    }
    for name in ("datasets", "leaderboards", "finished", "unfinished"):
        shutil.copytree(name, output_directory / name, ignore=shutil.ignore_patterns(".*", "*.md", "*-v0*.csv"))
    (output_directory / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def run_writer(writer):
    """Call `writer` with the command's destination, in an empty working directory and dataset store."""
    destination = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ["MINARI_DATASETS_PATH"] = str(Path("store").absolute())
        writer(destination)


if __name__ == "__main__":
    run_writer(write_files)
