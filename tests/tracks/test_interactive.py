"""The interactive track provides exactly the inputs that an agent declares."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import benchbags
from benchbags import BenchbagsError, evaluate
from benchbags.datasets.read import read_truth
from benchbags.datasets.segments import sum_per_episode
from benchbags.errors import AgentError
from benchbags.evaluation.agents.templates import write_agent_template
from benchbags.evaluation.checkpointing.trainer import CheckpointedTrainer
from benchbags.evaluation.options import EvaluationOptions
from benchbags.evaluation.planning import plan_evaluations
from benchbags.tracks.interactive import Interactive
from benchbags.tracks.run import PrivilegedRun, Run
from benchbags.tracks.track import Cell
from tests.tasks.marks import mark_slow_except

QUICK_OPTIONS = {"steps": 300, "seeds": 1, "episodes": 2, "progress": False, "out": None}


def zero_policy(observations):
    return np.zeros((len(observations), 3))


def record_calls(dataset, uses, **options):
    """Evaluate an agent with these `USES`, and return the arguments of each call and the result."""
    calls = []

    def imitate_online(data, env, run):
        calls.append(SimpleNamespace(data=data, env=env, run=run))
        return zero_policy

    imitate_online.USES = uses
    return calls, evaluate(imitate_online, dataset=dataset, **QUICK_OPTIONS | options)


@pytest.mark.parametrize("uses", [set(), {"env"}, {"confidence"}, {"ranks"}, ["Ranks", "env"], "env", None])
def test_agent_receives_declared_inputs(small, uses):
    (call,), result = record_calls(small, uses)
    expected = {"env"} if uses in (None, "env") else {name.lower() for name in uses}
    assert set(result.agent.uses) == expected and result.suite.track == "interactive"
    assert (call.env is not None) == ("env" in expected)
    for name in ("confidence", "ranks", "rewards"):
        assert hasattr(call.data, name) == (name in expected)
    if "env" not in expected:
        with pytest.raises(BenchbagsError, match="only for an agent that is given an environment"):
            call.run.vector_env(2)


@pytest.mark.parametrize(
    ("uses", "message"), [({"rewards"}, "Unknown name in USES 'rewards'"), (3, "USES must be a set of names")]
)
def test_invalid_uses_raises(small, uses, message):
    with pytest.raises(BenchbagsError, match=message):
        record_calls(small, uses)


def test_undeclared_input_error_mentions_uses(small):
    with pytest.raises(AgentError) as error:
        evaluate(SimpleNamespace(imitate_online=lambda data, env, run: data.ranks), dataset=small, **QUICK_OPTIONS)
    assert "USES = {'ranks'}" in error.value.agent_traceback


@pytest.mark.filterwarnings("ignore:.*(infinity|not having a spec)")
@pytest.mark.parametrize("run_type", [Run, partial(PrivilegedRun, task="hopper")], ids=["ranked", "privileged"])
def test_env_has_budget_and_no_reward_or_info(small, run_type):
    track, run = Interactive(Cell(name=small.id, task="hopper"), small, False, 1, 1), run_type(steps=500)
    (env,) = track.train_agent(SimpleNamespace(imitate_online=lambda data, env, run: env), [run])
    check_env(env)
    envs = run.vector_env(4)
    assert env.reset()[1] == envs.reset()[1] == {}
    assert env.step(np.ones(3))[1::3] == (0, {})
    with pytest.raises(BenchbagsError, match=r"exceeded the step budget: run\.steps=500"):
        while True:
            _, rewards, _, _, info = envs.step(np.ones((4, 3)))
            assert not rewards.any() and info == {}


def test_labels_and_ranks_match_ground_truth():
    dataset = benchbags.make_dataset(task="hopper", demonstrator="mixed", epsilon=0.4, steps=600, draws=2)
    truth = read_truth(dataset)
    calls, _ = record_calls(dataset, {"confidence", "ranks"}, seeds=3)
    for call, steps in zip(calls, (slice(600), slice(600, None), slice(600)), strict=True):
        labeled = ~np.isnan(call.data.confidence)
        assert labeled.sum() == 30
        good = ~truth.corrupted[steps] & (truth.demonstrator[steps] == 2)
        np.testing.assert_array_equal(call.data.confidence[labeled], good[labeled])
        np.testing.assert_array_equal(
            call.data.ranks, sum_per_episode(call.data, truth.rewards[steps]).argsort().argsort()
        )
        assert "confidence" in call.data[599] and "ranks" not in call.data[599]
    np.testing.assert_array_equal(calls[0].data.confidence, calls[2].data.confidence)


def test_imitation_agent_enters_only_on_request(small):
    write_agent_template("my_agent", "imitation")
    for name in ("my_agent", "bc", "random"):
        assert "interactive" not in [
            evaluation.suite.track for evaluation in plan_evaluations([name], EvaluationOptions())
        ]
    options = {"dataset": small, "seeds": 2, "episodes": 2, "progress": False, "out": None}
    default, explicit = evaluate("my_agent", **options), evaluate("my_agent", track="interactive", **options)
    assert (default.suite.track, default.agent.uses, explicit.agent.uses) == ("imitation", None, ())
    assert default.cells[0].returns == explicit.cells[0].returns
    assert [evaluation.suite.name for evaluation in plan_evaluations(["gail", "dwbc"], EvaluationOptions())] == [
        "interactive-quick-v1"
    ] * 2


def test_starter_agent_runs(small):
    write_agent_template("my_agent", "interactive")
    assert evaluate("my_agent", dataset=small, **QUICK_OPTIONS).agent.uses == ("env", "confidence")


def test_batched_runs_have_separate_curves(small):
    def imitate_online_seeds(data, envs, runs):
        envs.reset()
        envs.step(np.zeros((2, 3)))
        runs[1].report_policy(zero_policy)
        return [zero_policy, zero_policy]

    curves = evaluate(imitate_online_seeds, dataset=small, **QUICK_OPTIONS | {"seeds": 2}).cells[0].curves
    assert [[steps for steps, _ in curve] for curve in curves] == [[], [1]]


@pytest.mark.parametrize("name", mark_slow_except(["gail", "mixture-rex"], "gail"))
def test_resumed_run_matches_uninterrupted_run(small, name, monkeypatch):
    params = {"warm_up": 256, "round_steps": 256, "width": 8, "first_round_updates": 5, "updates_per_step": 0.02}
    options = {"dataset": small, "steps": 768, "params": params | ({} if name == "gail" else {"epochs": 1})}
    uninterrupted = benchbags.train(name, out="uninterrupted", **options)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        save_checkpoint = CheckpointedTrainer._save_checkpoint

        def save_and_interrupt(*arguments):
            save_checkpoint(*arguments)
            raise KeyboardInterrupt

        patched.setattr(CheckpointedTrainer, "_save_checkpoint", save_and_interrupt)
        benchbags.train(name, out="interrupted", **options)
    observations = benchbags.load(small).observations
    resumed = benchbags.train(name, out="interrupted", **options)
    np.testing.assert_array_equal(
        benchbags.load_policy(resumed)(observations), benchbags.load_policy(uninterrupted)(observations)
    )
    assert evaluate(resumed, episodes=1).cells[0].curves[0][-1][0] == 768


def test_ranks_require_rewards(small, workspace):
    data = benchbags.load(small)
    columns = "observations", "actions", "next_observations", "terminations", "truncations"
    np.savez(workspace / "log.npz", **{name: getattr(data, name) for name in columns})
    dataset = benchbags.make_dataset(from_="log.npz", task="hopper")
    with pytest.raises(BenchbagsError, match="Ranking episodes by return needs rewards"):
        benchbags.evaluate("t-rex", dataset=dataset, seeds=1, out=None)
