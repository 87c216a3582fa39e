"""A log of bag rewards keeps its bags, and has no answer key."""

import re
import shlex

import numpy as np
import pytest
from typer.testing import CliRunner

from benchbags import BenchbagsError, evaluate, load, load_truth, make_dataset, verify
from benchbags.cli import app
from tests.datasets.producers import save_npz


def write_log(**columns):
    steps = np.linspace(0, 1, 6)
    return save_npz(
        "log.npz", {"obs": steps, "action": steps, "episode": [0] * 6, "reward": [0, 3, 0, 0, 5, 0]} | columns
    )


@pytest.mark.parametrize(
    ("columns", "bagged", "expected"),
    [
        ({"bag_length": [0, 2, 0, 0, 2, 1]}, False, [0, 2, 0, 0, 2, 1]),
        ({}, True, [0, 2, 0, 0, 3, 1]),
        ({"reward": [np.nan, 3, np.nan, 0, 5, np.nan]}, True, [0, 2, 0, 2, 1, 0]),
    ],
)
def test_bags_are_kept(columns, bagged, expected):
    dataset = make_dataset(from_=write_log(**columns), bagged=bagged)
    data = load(verify(dataset))
    assert data.bag_length.tolist() == expected and data.rewards.tolist() == [0, 3, 0, 0, 5, 0]
    assert dataset.id == "local/unknown/log-bagged-v0" and dataset.card.returns.mean == 8
    assert make_dataset(from_=dataset.id).fingerprint == dataset.fingerprint
    assert dataset.id in CliRunner().invoke(app, ["make-dataset", *shlex.split(dataset.card.recipe.to_flags())]).stdout


def test_step_rewards_are_unknown():
    dataset = make_dataset(from_=write_log(), bagged=True)
    with pytest.raises(BenchbagsError, match="no answer key"):
        load_truth(dataset)
    with pytest.raises(BenchbagsError, match="no answer key"):
        evaluate("ircr", dataset=dataset, track="credit")
    with pytest.raises(BenchbagsError, match="already bag rewards"):
        make_dataset(from_=dataset.id, bag=3)


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([0, 3, 0, 0, 3, 0], "step 1, 3, is not an integer number of steps within the episode"),
        ([0, 2, 0, 0, 0, 0], "step 4, 0, is 0, but the step has a reward"),
        ([0, 1, 0, 0, 5, 0], "step 4, 5, starts its bag before the previous bag"),
    ],
)
def test_invalid_bag_length(lengths, message):
    with pytest.raises(BenchbagsError, match=re.escape(message)):
        make_dataset(from_=write_log(bag_length=lengths))
