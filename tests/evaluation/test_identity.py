"""A baseline's identity is its name, version and settings, and an old run is never mistaken for a new one."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from benchbags import BenchbagsError, baselines, evaluate, train
from benchbags.evaluation.identity import RunKey
from benchbags.evaluation.options import EvaluationOptions
from benchbags.evaluation.planning import plan_evaluations
from benchbags.evaluation.run_cache import RunCache
from benchbags.scores.leaderboards import REFERENCE_RESULTS
from benchbags.scores.migrations import infer_baseline_version
from benchbags.scores.result import read_result
from benchbags.tasks.policies import NetworkPolicy
from tests.evaluation.test_checkpointing import interrupt_after
from tests.evaluation.test_isolation import unload_user_modules, write_file  # noqa: F401
from tests.evaluation.test_running import skip_leaderboard_update  # noqa: F401

RELEASED = Path(__file__).parents[1] / "released"
TINY_BCND = {"epochs": 1, "rounds": 3, "width": 8}

# Random actions never reach the goal, so the random return does not depend on its reward.
SPARSE_GOAL = """
import gymnasium, numpy as np

class Goal(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {{}}

    def step(self, action):
        return np.zeros(1, np.float32), {goal_reward} * float(action[0] == 1) + {step_reward}, False, False, {{}}

gymnasium.register("Goal-v0", Goal, max_episode_steps=5)
"""
GOAL_CELL = {"task": "goal:Goal-v0", "bag": 5, "steps": 10, "expert_return": 5}


def increment_version(monkeypatch, name):
    spec = baselines.STANDALONE_BASELINES[name]
    monkeypatch.setitem(baselines.STANDALONE_BASELINES, name, spec._replace(version=spec.version + 1))


def write_goal(goal_reward=1, step_reward=0):
    """Replace the environment, as a new process would see it."""
    write_file("goal.py", SPARSE_GOAL.format(goal_reward=goal_reward, step_reward=step_reward))
    shutil.rmtree("__pycache__", ignore_errors=True)
    sys.modules.pop("goal", None)
    gymnasium.registry.pop("Goal-v0", None)


@pytest.mark.parametrize(
    ("name", "format_version", "expected"),
    [
        ("rbc", 1, "1"),
        ("bc", 1, "0"),
        ("ircr-sac", 1, "1.1"),
        ("rrd-sac", 1, "0.1"),
        ("oracle-iql", 1, "1.0"),
        ("gail", 1, None),
        ("lean-sac", 1, None),
        ("rbt-small-lean-sac", 2, "1.1"),
        ("norm-sac", 2, None),
        ("linear", 2, None),
        ("bc", 3, None),
    ],
)
def test_version_of_an_old_result(name, format_version, expected):
    assert infer_baseline_version(name, format_version) == expected


@pytest.mark.parametrize(("name", "expected"), [("linear", "linear.py"), ("ircr", "ircr")])
def test_new_baseline_does_not_replace_a_users_file(name, expected, workspace):
    (workspace / f"{name}.py").write_text("def assign_credit(data, run):\n    return data.rewards\n")
    (evaluation,) = plan_evaluations([name], EvaluationOptions())
    assert evaluation.agent.name == expected


@pytest.mark.slow
def test_shipped_results_resume_exactly_if_their_version_is_current(monkeypatch, workspace):
    results = {path: read_result(path) for path in REFERENCE_RESULTS.rglob("*.json")}
    monkeypatch.setattr("benchbags.evaluation.merging.read_result", results.get)
    for result in results.values():
        is_current = result.agent.version == baselines.get_version(result.agent.name)
        params = result.agent.overrides if is_current else None
        (evaluation,) = plan_evaluations([result.agent.name], EvaluationOptions(suite=result.suite.name, params=params))
        cache = RunCache(evaluation, workspace, "resume", reuses_results=True)
        finished_runs = cache.find_finished_runs()
        if is_current:
            cells = [cell for cell in evaluation.cells if cell.name in result.cell_scores]
            assert finished_runs >= {RunKey(cell, seed) for cell in cells for seed in range(result.seeds)}, result
            assert len(cells) == len(result.cells)
        else:
            assert all(run.agent.version != result.agent.version for run in cache._result_runs.values()), result


def test_shipped_result_resumes_without_training():
    result = evaluate("random", "imitation-quick-v1", resume=True)
    assert result.ranked and not list(Path("leaderboards/pieces").glob("*.json"))


@pytest.mark.parametrize("deleted", ["pieces", "results"])
def test_stored_runs_follow_the_version_and_not_the_source(small, monkeypatch, deleted):
    flags = {"dataset": small, "seeds": 1, "episodes": 1, "resume": deleted == "pieces"}
    first = evaluate("random", **flags)
    shutil.rmtree(f"leaderboards/{deleted}")
    monkeypatch.setattr("benchbags.evaluation.agents.loading._hash_baseline_source", lambda *parts: "edited")
    resumed = evaluate("random", **flags)
    assert (resumed.created, resumed.agent) == (first.created, first.agent)
    increment_version(monkeypatch, "random")
    repeated = evaluate("random", **flags)
    assert repeated.created > first.created
    assert (repeated.agent.version, repeated.agent.source_hash) == (baselines.get_version("random"), "edited")


@pytest.mark.slow
def test_worker_with_another_version_is_refused(small, monkeypatch):
    increment_version(monkeypatch, "random")  # only in this process
    with pytest.raises(BenchbagsError, match="A worker found other code"):
        evaluate("random", dataset=small, seeds=1, episodes=1, jobs=2)


def test_stored_runs_of_a_baseline_follow_the_users_environment():
    write_goal()
    first = evaluate("random", seeds=1, **GOAL_CELL)
    assert evaluate("random", seeds=1, **GOAL_CELL).created == first.created
    write_goal(goal_reward=2)
    assert evaluate("random", seeds=1, **GOAL_CELL).created > first.created


def test_expert_is_retrained_after_a_change_that_random_actions_miss(monkeypatch):
    def train_snapshots(*arguments):
        trainings.append(arguments)
        weights, biases = np.zeros((1, 1, 1), np.float32), np.full((1, 1, 1), 100, np.float32)
        return [NetworkPolicy([weights], [biases], "relu", squashed=True).to_arrays()]

    trainings = []
    monkeypatch.setattr("benchbags.baselines.demonstrators.training.train_snapshots", train_snapshots)
    for goal_reward, training_count in ((1, 1), (1, 1), (2, 2)):
        write_goal(goal_reward)
        (evaluation,) = plan_evaluations(["random"], EvaluationOptions(**GOAL_CELL | {"expert_return": None}))
        assert (evaluation.cells[0].references[1], len(trainings)) == (5 * goal_reward, training_count)


def test_finished_run_of_an_older_version_keeps_its_label(small, monkeypatch, caplog):
    version = baselines.get_version("bcnd")
    for _ in range(2):
        train("bcnd", out="run", dataset=small, params=TINY_BCND)
    assert caplog.text.count("already finished") == 1
    increment_version(monkeypatch, "bcnd")
    with pytest.raises(BenchbagsError, match=f"finished run of bcnd.*of version {version},"):
        train("bcnd", out="run", dataset=small, params=TINY_BCND)
    assert evaluate("run", episodes=1).agent.version == version


def test_unfinished_run_of_an_older_version_lists_both_versions(small, monkeypatch):
    old_version = baselines.get_version("bcnd")
    for _ in range(2):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupt_after(patch, 1)
            train("bcnd", out="run", dataset=small, params=TINY_BCND)
        if baselines.get_version("bcnd") == old_version:
            increment_version(monkeypatch, "bcnd")
    train("bcnd", out="run", dataset=small, params=TINY_BCND)
    assert evaluate("run", episodes=1).agent.version == f"{old_version}+{baselines.get_version('bcnd')}"
    with pytest.raises(BenchbagsError, match="holds a finished run"):
        train("bcnd", out="run", dataset=small, params=TINY_BCND)


@pytest.mark.parametrize(("release", "expected"), [("v1", "0"), ("v2", "1")])
def test_version_of_a_released_run(release, expected):
    assert evaluate(RELEASED / release / "finished", episodes=1).agent.version == expected


def test_later_baseline_does_not_capture_a_users_run(small):
    shutil.copytree(RELEASED / "v1/finished", "run")
    record = json.loads(Path("run/run.json").read_text())
    record["agent"]["name"] = "dwbc"
    Path("run/run.json").write_text(json.dumps(record))
    assert evaluate("run", episodes=1).agent.version is None
    with pytest.raises(BenchbagsError, match="is a user's, not a baseline"):
        train("dwbc", out="run", dataset=small)


def test_train_refuses_another_track(small):
    train("bc", out="run", dataset=small, params={"epochs": 1})
    with pytest.raises(BenchbagsError, match="track is imitation, not interactive"):
        train("bc", out="run", dataset=small, params={"epochs": 1}, track="interactive")


def test_setting_named_seed_does_not_hide_the_run_seed(small):
    write_file("agent.py", "DEFAULTS = {'seed': 7}\ndef imitate(data, run):\n    return lambda o: o[:, :3]")
    train("agent", out="run", dataset=small)
    with pytest.raises(BenchbagsError, match="seed is 0, not 1"):
        train("agent", out="run", dataset=small, seed=1)


def test_train_refuses_another_scale():
    write_goal()
    write_file("agent.py", "def learn_online(env, run):\n    return lambda observations: observations + 1")
    for _ in range(2):
        train("agent", out="run", **GOAL_CELL)
    with pytest.raises(BenchbagsError, match=r"expert returns is \(0.0, 5.0\), not \(0.0, 10.0\)"):
        train("agent", out="run", **GOAL_CELL | {"expert_return": 10})


@pytest.mark.parametrize(
    ("change", "message"),
    [({"step_reward": 1}, "random actions return 5, not 0"), ({"goal_reward": 2}, "recorded actions return 10, not 5")],
)
def test_saved_run_is_not_scored_in_a_changed_environment(change, message):
    write_goal()
    write_file("agent.py", "def learn_online(env, run):\n    return lambda observations: observations + 1")
    train("agent", out="run", **GOAL_CELL)
    assert evaluate("run").score == 100
    write_goal(**change)
    with pytest.raises(BenchbagsError, match=message):
        evaluate("run")
