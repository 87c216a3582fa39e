"""`run.log`, and `train` with a user's agent."""

import csv
import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from benchbags import BenchbagsError, evaluate, load_policy, train
from benchbags.errors import AgentError
from benchbags.evaluation.logs import RunLog
from benchbags.scores.result import read_result
from tests.evaluation.test_isolation import skip_shipped_results  # noqa: F401

SMALL_RUN = {"seeds": 2, "episodes": 1, "progress": False}

LOGGING_AGENT = """
import numpy as np
import torch

def imitate(data, run):
    for epoch in range(3 * run.seed):
        run.log({"step": 10 * epoch, "loss": torch.tensor(1 / (1 + epoch), requires_grad=True)})
    if run.seed:
        run.log({"=spread": np.float32([np.nan])})
    return lambda observations: np.zeros((len(observations), 3))
"""

ONLINE_AGENT = """
import os
import numpy as np
from helper import Linear

def learn_online(env, run):
    state = run.resumed or {"weights": np.zeros((11, 3)), "done": 0}
    policy, observation = Linear(state["weights"]), env.reset(seed=int(state["done"]))[0]
    for step in range(int(state["done"]), run.steps):
        observation, _, terminated, truncated, _ = env.step(policy(observation))
        policy.weights += 0.01 * observation[:, None]
        run.log({"step": step, "height": observation[0]})
        if terminated or truncated:
            run.checkpoint(lambda: {"weights": policy.weights, "done": step + 1})
            assert "KILL" not in os.environ
            observation = env.reset(seed=step + 1)[0]
    return lambda batch: policy(batch).clip(env.action_space.low, run.steps)
"""

HELPER = """
class Linear:
    def __init__(self, weights):
        self.weights = weights

    def __call__(self, observations):
        return observations @ self.weights
"""


def read_scalars(directory):
    events = EventAccumulator(str(directory), {"tensors": 0}).Reload()
    return {
        tag: [(event.step, make_ndarray(event.tensor_proto).item()) for event in events.Tensors(tag)]
        for tag in events.Tags()["tensors"]
    }


def test_agent_log_is_in_result_and_tensorboard(small, workspace):
    (workspace / "mine.py").write_text(LOGGING_AGENT)
    result = evaluate("mine", dataset=small, log="tensorboard", **SMALL_RUN)
    losses = [{"step": 10 * epoch, "loss": pytest.approx(1 / (1 + epoch))} for epoch in range(3)]
    assert read_result(result.get_path(workspace / "leaderboards")).cells[0].logs == [[], [*losses, {"=spread": None}]]
    (directory,) = workspace.glob("tensorboard/*/mine/*")
    assert directory.name == "seed-1"
    assert read_scalars(directory)["loss"] == [(row["step"], row["loss"]) for row in losses]
    evaluate("mine", dataset=small, log="tensorboard", **SMALL_RUN)
    assert read_scalars(directory.with_name("seed-1.2"))["loss"] == read_scalars(directory)["loss"]


def test_baseline_metrics_go_only_to_tensorboard(workspace):
    params = {"warm_up": 1000, "environments": 1, "width": 8, "updates_per_step": 0.01}
    result = evaluate("lean-sac", task="hopper", bag=5, steps=1000, params=params, log="tensorboard", **SMALL_RUN)
    assert result.cells[0].logs is None
    scalars = read_scalars(next(workspace.glob("tensorboard/*/lean-sac*/seed-1")))
    assert {"critic_loss", "mean_reward"} <= set(scalars)
    assert scalars["true_return"] == [(1000, pytest.approx(result.cells[0].curves[1][0][1]))]


def test_long_log_is_subsampled_and_keeps_rare_rows():
    log = RunLog(10, None)
    for step in range(75):
        log({"loss": step})
        if step == 33:
            log({"accuracy": 1})
    assert [row.get("loss") for row in log.rows] == [0, 8, 16, 24, 32, None, 40, 48, 56, 64, 72, 74]


@pytest.mark.parametrize(
    ("row", "message"), [(0.5, "takes a dict"), ({"a": "x"}, "'a' is 'x'"), ({"a": [1, 2]}, "one")]
)
def test_non_numeric_log_row_is_rejected(row, message):
    with pytest.raises(BenchbagsError, match=message):
        RunLog(10, None)(row)


def test_train_resumes_and_pickles_user_policy(workspace, monkeypatch, tmp_path):
    (workspace / "mine.py").write_text(ONLINE_AGENT)
    (workspace / "helper.py").write_text(HELPER)
    cell = {"task": "hopper", "bag": 5, "steps": 120}
    expected = evaluate("mine", seeds=1, **cell).cells[0]
    with monkeypatch.context() as patch, pytest.raises(AgentError):
        patch.setenv("KILL", "1")
        train("mine", out="run", **cell)
    train("mine", out="run", **cell)
    with (workspace / "run/metrics.csv").open() as file:
        assert [int(row["step"]) for row in csv.DictReader(file)] == list(range(120))

    (workspace / "helper.py").write_text(HELPER.replace("return ", "return 0 * "))
    with pytest.raises(BenchbagsError, match="the hash of its source is"):
        train("mine", out="run", **cell)
    (workspace / "helper.py").unlink()
    assert evaluate("run").cells[0].returns == expected.returns

    shutil.rmtree(tmp_path / "store")
    for read in (evaluate, load_policy):
        with pytest.raises(BenchbagsError, match="reading it runs its code"):
            read("run")
    assert load_policy("run", trust=True)(np.ones((2, 11))).shape == (2, 3)
    assert evaluate("run", trust=True).cells[0].returns == expected.returns


def test_train_writes_column_for_each_metric(small, workspace):
    (workspace / "mine.py").write_text(LOGGING_AGENT)
    train("mine", out="run", dataset=small, track="imitation", seed=1)
    assert (workspace / "run/metrics.csv").read_text().splitlines()[0] == "step,loss,seconds,'=spread"


def test_unpicklable_policy_is_scored_after_training(small):
    def imitate(data, run):
        actions = (np.zeros((20, 3)) for _ in iter(int, 1))
        return lambda observations: next(actions)

    directory = train(imitate, out="run", dataset=small)
    assert evaluate(directory).cells[0].returns == evaluate(imitate, dataset=small, seeds=1).cells[0].returns
    with pytest.raises(BenchbagsError, match=r"could not be kept.*generator"):
        load_policy(directory)


def test_user_reward_model_with_learner_is_saved_as_weights(workspace):
    (workspace / "mine.py").write_text("def assign_credit(data, run):\n    return data.rewards\n")
    params = {"learner.warm_up": 1000, "learner.environments": 1, "learner.width": 8, "learner.updates_per_step": 0.01}
    directory = train("mine", out="run", learner="lean-sac", task="hopper", bag=5, steps=1000, params=params)
    assert load_policy(directory).weights[0].shape == (1, 11, 8)
    assert not (directory / "checkpoint.safetensors").exists()
