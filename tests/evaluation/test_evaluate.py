import hashlib
import random
import re
import sys

import gymnasium
import numpy as np
import pytest
import torch

from benchbags import AgentError, BenchbagsError, evaluate, load
from benchbags.scores.result import read_result
from benchbags.tasks import TASKS
from benchbags.tasks.seeds import get_scoring_seeds
from tests.evaluation.test_running import skip_leaderboard_update  # noqa: F401

ZERO_AGENT = "import numpy as np\n\ndef imitate(data, run):\n    return lambda o: np.zeros((len(o), 3))\n"


def compute_zero_actions(observations):
    return np.zeros((len(observations), 3))


def evaluate_briefly(agent, dataset, **options):
    return evaluate(agent, dataset=dataset, **{"seeds": 2, "episodes": 3, "progress": False} | options)


def test_returns_match_gymnasium_and_are_saved(small, workspace):
    def imitate(data, run):
        weights = np.linalg.lstsq(data.observations, data.actions)[0].astype(np.float64)
        policies.append(lambda observations: (30 * observations.astype(np.float64) @ weights).round(2))
        return policies[-1]

    policies, env = [], gymnasium.make("Hopper-v5")
    result = evaluate_briefly(imitate, small)
    for seed, returns in enumerate(result.cells[0].returns):
        for start, total in zip(get_scoring_seeds("test", seed, 3), returns, strict=True):
            observation, ended, expected = env.reset(seed=start)[0], False, 0
            while not ended:
                action = policies[seed](observation.astype(np.float32)).clip(-1, 1).astype(np.float32)
                observation, reward, terminated, truncated, _ = env.step(action)
                expected, ended = expected + reward, terminated or truncated
            assert total == expected
    low, high = TASKS["hopper"].get_reference_returns()
    assert result.score == pytest.approx(100 * (np.mean(result.cells[0].returns) - low) / (high - low))
    (path,) = workspace.glob("leaderboards/results/*/*.json")
    assert read_result(path).model_dump() == result.model_dump()
    assert result.cells[0].dataset.fingerprint == small.fingerprint
    assert {"torch", "mujoco", "dm_control", "benchbags"} <= set(result.versions)
    assert str(workspace.parent) not in path.read_text()


@pytest.mark.slow
def test_random_scores_0_and_expert_100():
    random_result, expert = (evaluate(name, track="imitation") for name in ("random", "Expert"))
    assert abs(random_result.scores).max() < 1 and random_result.ranked
    assert abs(expert.score - 100) < 1 and not expert.ranked
    # A single run of this suite can be two points off, so the bound on every run is held on the first generation.
    assert abs(evaluate("expert", "imitation-quick-v0").scores - 100).max() < 1


def test_agent_gets_fresh_inputs_without_rewards(small):
    seen = []

    class MutatingAgent:
        DEFAULTS = {"layers": [1]}  # noqa: RUF012

        def imitate(self, data, run):
            assert not {"rewards", "bag_length", "task"} & {*dir(data), *dir(run)}
            seen.append(
                (data.actions.copy(), data.action_space.low.copy(), list(run.params["layers"]), dict(run.state))
            )
            data.actions[:], data.action_space.low[:], run.state["x"] = 0, 0, 1
            run.params["layers"].append(2)
            return compute_zero_actions

    evaluate_briefly(MutatingAgent, small)
    assert len(seen) == 2
    for actions, low, layers, state in seen:
        np.testing.assert_array_equal(actions, load(small).actions)
        assert (low.tolist(), layers, state) == ([-1] * 3, [1], {})


def test_policy_is_reset_and_gets_a_fixed_batch_shape(small):
    calls = []

    class Recurrent:
        def reset(self):
            calls.append("reset")

        def __call__(self, observations):
            calls.append((observations.shape, observations.dtype))
            observations[:] = np.nan  # its own copy
            return torch.zeros(3, 3, requires_grad=True, dtype=torch.bfloat16)

    result = evaluate_briefly(lambda data, run: Recurrent(), small, seeds=1)
    assert calls[0] == "reset" and set(calls[1:]) == {((3, 11), np.dtype(np.float32))}
    assert (
        result.cells[0].returns
        == evaluate_briefly(lambda data, run: compute_zero_actions, small, seeds=1).cells[0].returns
    )
    assert result.interval is None


def test_global_generators_are_seeded_for_each_run(small):
    def imitate(data, run):
        offset = random.random() + np.random.rand()  # noqa: NPY002
        return lambda observations: torch.rand(3, 3) - offset / 2

    assert evaluate_briefly(imitate, small).cells[0].returns == evaluate_briefly(imitate, small).cells[0].returns


@pytest.mark.parametrize(
    ("actions", "description"),
    [
        (np.full((3, 3), np.nan), "NaN"),
        (np.full((3, 3), np.inf), "an infinite action"),
        (np.zeros(3), "shape (3,)"),
        (None, "None"),
        ((np.zeros((3, 3)), None), "a tuple that is not an array of numbers"),
    ],
)
def test_invalid_action_is_reported_without_a_result(small, workspace, actions, description):
    outputs = iter([np.zeros((3, 3))] * 4 + [actions])
    message = (
        f"On {small.id}, seed 0, at step 4, the policy returned {description}. Expected finite actions of shape (3, 3)."
    )
    with pytest.raises(BenchbagsError, match=re.escape(message)):
        evaluate_briefly(lambda data, run: lambda observations: next(outputs), small)
    assert not list(workspace.iterdir())


def test_agent_without_a_policy_gets_no_score(small):
    with pytest.raises(BenchbagsError, match="returned NoneType in place of a policy"):
        evaluate_briefly(lambda data, run: None, small)
    with pytest.raises(AgentError):
        evaluate_briefly(lambda data, run: sys.exit(0), small)


@pytest.mark.parametrize(
    ("file", "spec", "name"),
    [
        ("one.py", "one", "one"),
        ("two-b.py", "two-b.py", "two-b"),
        ("directory/three.py", "directory/three.py:imitate", "three:imitate"),
        ("four/inner.py", "four.inner", "four.inner"),
        ("five/__init__.py", "five", "five"),
        ("random.py", "random.py", "random.py"),
        ("expert.py", "./expert.py", "expert.py"),
    ],
)
def test_agent_name_follows_its_spec(small, workspace, file, spec, name):
    (workspace / file).parent.mkdir(exist_ok=True)
    (workspace / file).write_bytes(ZERO_AGENT.replace("\n", "\r\n").encode("utf-8-sig"))
    agent = evaluate_briefly(spec, small, seeds=1).agent
    assert (agent.name, agent.reference) == (name, False)
    assert agent.source_hash == hashlib.sha256(ZERO_AGENT.encode()).hexdigest()
    assert sys.modules["random"] is random


def test_source_hash_follows_local_imports(small, workspace):
    (workspace / "thin.py").write_text("from thin_helper import imitate\n")
    hashes = set()
    for comment in ("", "# changed\n"):
        (workspace / "thin_helper.py").write_text(ZERO_AGENT + comment)
        hashes.add(evaluate_briefly("thin", small, seeds=1).agent.source_hash)
    assert len(hashes) == 2


def test_settings_take_the_type_of_their_default(small, workspace):
    defaults = "DEFAULTS = dict(n=1, rate=0.5, flag=True, sizes=(8,), text='a', free=None, same=3)\n"
    (workspace / "tunable.py").write_text(defaults + ZERO_AGENT)
    params = {"N": "2k", "rate": "1", "flag": "False", "sizes": "[4, 4]", "text": "5", "free": "0.1", "same": "3"}
    agent = evaluate_briefly("tunable", small, params=params).agent
    assert agent.overrides == {"n": 2000, "rate": 1.0, "flag": False, "sizes": [4, 4], "text": "5", "free": 0.1}
    assert agent.settings == agent.overrides | {"same": 3}


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        ("bcdn", {}, "Unknown agent 'bcdn'. Did you mean 'bcnd'?"),
        ("my_agnt", {}, "Did you mean 'my_agent'?"),
        ("my_agent:imitat", {}, "Did you mean 'imitate'?"),
        ("json", {}, "Define imitate(data, run)"),
        ("bcnd", {"params": {"epoch": "5"}}, "Did you mean 'epochs'?"),
        ("bcnd", {"params": {"epochs": "many"}}, "epochs must be a whole number"),
        ("bcnd", {"suite": "imitation-quik-v0"}, "Did you mean 'imitation-quick-v0'?"),
        ("bcnd", {"dataset": "benchbags/hopper/uniform10-10k"}, "Did you mean 'benchbags/hopper/uniform10-10k-v0'?"),
        ("bcnd", {"task": "ant"}, "Unknown task of imitation-quick-v1"),
        ("bcnd", {"seeds": 0}, "seeds must be at least 1"),
        ("bcnd", {"episodes": 5000}, "over the limit of 1,000"),
        ("bcnd", {"device": "cuda:99"}, "Cannot use device cuda:99"),
        ("bcnd", {"out": "my_agent.py"}, "Cannot write results"),
    ],
)
def test_invalid_option_is_reported_before_building(workspace, agent, options, message):
    (workspace / "my_agent.py").write_text(ZERO_AGENT)
    with pytest.raises(BenchbagsError, match=re.escape(message)):
        evaluate(agent, **options)
    assert not list(workspace.parent.glob("store/*"))


@pytest.mark.slow
def test_dev_split_has_other_data_and_episodes():
    test, dev = (
        evaluate(lambda data, run: compute_zero_actions, task="hopper", dev=dev, seeds=1) for dev in (False, True)
    )
    assert dev.suite.name == "imitation-quick-dev-v1"
    assert test.cells[0].dataset.fingerprint != dev.cells[0].dataset.fingerprint
    assert not set(test.cells[0].returns[0]) & set(dev.cells[0].returns[0])
