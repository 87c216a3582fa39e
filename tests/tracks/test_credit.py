"""The credit and offline tracks, and a user's reward model combined with a built-in learner."""

import gc
import re
import shlex
from types import FunctionType, ModuleType

import numpy as np
import pytest

import benchbags
from benchbags import BenchbagsError, evaluate
from benchbags.datasets.read import read_truth
from benchbags.datasets.segments import BagTable
from benchbags.datasets.store import Dataset
from benchbags.evaluation.agents.templates import write_agent_template

TINY_PARAMS = {"width": 16, "batch_size": 16}


@pytest.fixture
def bagged_dataset():
    return benchbags.make_dataset(task="hopper", epsilon=0.3, bag="5-20", bag_gap="-3..3", steps=1500, progress=False)


def evaluate_agent(agent, dataset, **options):
    return evaluate(agent, dataset=dataset, **{"seeds": 1, "progress": False, "out": None} | options)


def make_constant_agent(estimates):
    def assign_credit(data, run):
        return estimates

    return assign_credit


def test_oracle_scores_100_and_even_split_0(bagged_dataset):
    oracle, even = evaluate_agent("oracle", bagged_dataset), evaluate_agent("ircr", bagged_dataset)
    assert (oracle.score, even.score, oracle.agent.reference) == (100, 0, True)
    (metrics,) = oracle.cells[0].metrics
    assert metrics["correlation_within_bags"] == pytest.approx(1) and metrics["bag_sum_error"] < 1e-4


def test_score_is_error_reduction_on_covered_steps(bagged_dataset):
    bags, truth = BagTable.from_data(benchbags.load(bagged_dataset)), read_truth(bagged_dataset).rewards
    assert (in_gaps := bags.count_bags_per_step() == 0).any()
    assert evaluate_agent(
        make_constant_agent((truth + bags.split_rewards_evenly()) / 2 + 99 * in_gaps), bagged_dataset
    ).score == pytest.approx(75)
    assert evaluate_agent(
        make_constant_agent(3 * bags.split_rewards_evenly() - 2 * truth), bagged_dataset
    ).score == pytest.approx(-800, abs=0.01)


@pytest.mark.parametrize("track", ["credit", "offline"])
def test_ground_truth_is_unreachable_from_inputs(bagged_dataset, track):
    def collect_references(data, run):
        pending = [data, run]
        while pending:
            if id(obj := pending.pop()) not in reached and not isinstance(obj, type | ModuleType):
                reached[id(obj)] = obj
                is_function = isinstance(obj, FunctionType)
                pending += [*(obj.__closure__ or ())] if is_function else gc.get_referents(obj)
                pending += [obj.base] if isinstance(obj, np.ndarray) else []
        return np.zeros(len(data)) if track == "credit" else lambda observations: observations[:, :3]

    collect_references.__name__, reached = {"credit": "assign_credit", "offline": "learn_offline"}[track], {}
    evaluate_agent(collect_references, bagged_dataset, progress=True)
    truth, arrays = read_truth(bagged_dataset).rewards, [obj for obj in reached.values() if isinstance(obj, np.ndarray)]
    assert len(arrays) >= 7 and not any(array.shape == truth.shape and np.allclose(array, truth) for array in arrays)
    assert not any(isinstance(obj, Dataset) for obj in reached.values())
    assert not any(isinstance(obj, str) and str(bagged_dataset.path) in obj for obj in reached.values())


@pytest.mark.parametrize(
    ("estimates", "message"),
    [
        (np.zeros(1499), "shape (1499,)"),
        (np.zeros((1500, 1)), "shape (1500, 1)"),
        (np.where(np.arange(1500) == 7, np.nan, 0), "NaN for step 7"),
        (None, "None"),
    ],
)
def test_invalid_estimates_raise(bagged_dataset, workspace, estimates, message):
    with pytest.raises(BenchbagsError, match=re.escape(f"seed 0, assign_credit returned {message}. Expected")):
        evaluate_agent(make_constant_agent(estimates), bagged_dataset, out="leaderboards")
    assert not list(workspace.iterdir())


@pytest.mark.slow
def test_unsupported_dataset_error_has_working_command(small, bagged_dataset, cli):
    (bagged_dataset.path / "truth.h5").unlink()
    for dataset, cause in ((small, "has no bags"), (bagged_dataset, "has no answer key")):
        with pytest.raises(BenchbagsError, match=cause) as error:
            evaluate_agent("ircr", dataset)
        dataset_id = cli(*shlex.split(str(error.value).rpartition("benchbags ")[2])).stdout.partition(":")[0]
        assert evaluate_agent("ircr", dataset_id).score == 0


def test_missing_entry_point_error_has_signature(bagged_dataset):
    for options, signature in (({"track": "offline"}, "learn_offline"), ({"learner": "iql"}, "assign_credit")):
        with pytest.raises(BenchbagsError, match=re.escape(f"{signature}(data, run)")):
            evaluate_agent("bc", bagged_dataset, **options)


def test_user_model_with_iql_matches_baseline(bagged_dataset):
    agent, budget = make_constant_agent(read_truth(bagged_dataset).rewards), {"steps": 30, "episodes": 2}
    combined = evaluate_agent(
        agent, bagged_dataset, learner="iql", params={f"learner.{k}": v for k, v in TINY_PARAMS.items()}, **budget
    )
    oracle, plain = (
        evaluate_agent(name, bagged_dataset, params=TINY_PARAMS, **budget) for name in ("oracle-iql", "iql")
    )
    assert combined.agent.name == "assign_credit+iql"
    assert combined.cells[0].returns == oracle.cells[0].returns != plain.cells[0].returns


@pytest.mark.parametrize(
    ("steps", "expected_calls"),
    [
        (1110, [(1, 1000, 100), (2, 1000, 100)]),
        pytest.param(2400, [(1, 1000, 100), (2, 2000, 100), (3, 2300, 300)], marks=pytest.mark.slow),
    ],
)
def test_online_user_model_is_called_each_round(steps, expected_calls):
    def assign_credit(data, run):
        run.state["calls"] = run.state.get("calls", 0) + 1
        calls.append((run.seed, run.state["calls"], len(data), int(data.bag_length[-1])))
        data.observations[:] = np.nan  # must not affect the learner's data
        return data.rewards

    calls, params = [], {f"learner.{key}": value for key, value in (TINY_PARAMS | {"warm_up": 1100}).items()}
    cell = {"task": "cartpole-swingup", "bag": 300, "steps": steps, "seeds": 2, "episodes": 1}
    evaluate(assign_credit, learner="sac", params=params, progress=False, out=None, **cell)
    assert calls == [(seed, *call) for seed in (0, 1) for call in expected_calls]


@pytest.mark.parametrize("track", ["online", "offline", "credit"])
def test_starter_agent_runs(bagged_dataset, track):
    cell = {"task": "hopper", "bag": 10, "steps": 500} if track == "online" else {"dataset": bagged_dataset}
    result = evaluate(write_agent_template(f"my_{track}", track), seeds=1, progress=False, out=None, **cell)
    assert result.suite.track == track and result.score > 0
