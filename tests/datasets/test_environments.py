"""Unusual, invalid and changed custom environments."""

import json
import re

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from benchbags import BenchbagsError, load, load_truth, make_dataset, normalize, verify
from benchbags.datasets import store
from benchbags.datasets.verify import check_env_unchanged
from benchbags.tasks import get_task
from benchbags.tasks.scoring import evaluate_policy
from tests.datasets import point_env
from tests.datasets.point_env import TASK, PointEnv, build_dataset, record_minari_dataset, registered  # noqa: F401


def patch_step_result(monkeypatch, function):
    monkeypatch.setattr(PointEnv, "make_step_result", staticmethod(function))


@pytest.mark.parametrize("space", [Box(-1e4, 1e4, (2,)), Box(-5, 300, (2,), np.float64), Box(-2, 2, (2,), np.float16)])
def test_custom_actions_keep_full_precision(monkeypatch, space):
    monkeypatch.setattr(PointEnv, "action_space", space)
    data = load(build_dataset())
    np.testing.assert_array_equal(data.actions, -data.observations)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("noise", ["uniform", "gaussian", "zero", "sticky"])
def test_actions_stay_within_action_space(monkeypatch, dtype, noise):
    monkeypatch.setattr(PointEnv, "action_space", space := Box(dtype([-0.3, 0.1]), dtype([0.3, 0.7]), dtype=dtype))
    patch_step_result(
        monkeypatch, lambda x, reward, action: (x, reward if space.contains(action) else None, False, False, {})
    )
    verify(build_dataset(noise=noise, epsilon=0.5), replay=True)


def test_singleton_axes_and_numeric_flags_are_accepted(monkeypatch):
    expected = build_dataset()
    patch_step_result(monkeypatch, lambda x, reward, action: (x[None], np.array([reward]), np.array([False]), 0.0, {}))
    assert build_dataset() == expected


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, r, a: (x, np.array([r, r]), False, False, {}), "the reward must have the shape (), not (2,)"),
        (lambda x, r, a: (x, None, False, False, {}), "the reward must be made of real numbers, not None"),
        (lambda x, r, a: (x, np.nan, False, False, {}), "the reward must be finite"),
        (lambda x, r, a: (x[:1], r, False, False, {}), "the observation must have the shape (2,), not (1,)"),
        (lambda x, r, a: (x * 1e40, r, False, False, {}), "the observation must be finite in float32"),
        (lambda x, r, a: (x, r, 0.5, False, {}), "terminated must be true or false, not 0.5"),
        (lambda x, r, a: (x, r, False, {}), "expected 5, got 4"),
        (
            lambda x, r, a: (x, r + np.random.default_rng().random(), False, False, {}),
            "the same reset seed and actions",
        ),
    ],
)
def test_invalid_step_result_is_rejected(monkeypatch, function, message):
    patch_step_result(monkeypatch, function)
    with pytest.raises(BenchbagsError, match=re.escape(message)):
        build_dataset()
    assert not store.list_stored_ids()


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("reset", lambda self, **options: np.zeros(2), "reset must return an observation and an info"),
        ("reset", lambda self, **options: ([0, np.inf], {}), "failed at the reset of the episode with seed 0"),
        ("observation_space", Dict(x=Box(-1, 1, (2,))), "must have the keys ['x']"),
        ("action_space", Box(-3e38, 3e38, (2,)), "needs a vector with bounds within"),
        ("__init__", lambda self: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_invalid_spaces_and_reset_are_rejected(monkeypatch, attribute, value, message):
    monkeypatch.setattr(PointEnv, attribute, value)
    with pytest.raises(BenchbagsError, match=re.escape(message)):
        build_dataset()


@pytest.mark.parametrize("from_step", [1, 25], ids=["first step", "last step"])
def test_envs_with_shared_state_are_rejected(monkeypatch, from_step):
    def reset(self, **options):
        self.steps, PointEnv.newest = 0, self
        return original_reset(self, **options)

    def make_shared_step_result(self, x, reward, action):
        self.steps += 1
        return x, reward + (self.steps >= from_step and PointEnv.newest is not self), False, False, {}

    original_reset = PointEnv.reset
    monkeypatch.setattr(PointEnv, "newest", None, raising=False)
    monkeypatch.setattr(PointEnv, "reset", reset)
    monkeypatch.setattr(PointEnv, "make_step_result", make_shared_step_result)
    point_env.register_env(limit=25)
    with pytest.raises(BenchbagsError, match="interfere with each other"):
        build_dataset(steps=50)


def test_env_crash_keeps_traceback_and_allows_next_run(monkeypatch):
    def solver(self, x, reward, action):
        self.broken = getattr(self, "broken", False) or action[0] == 0.25
        if self.broken:
            raise RuntimeError("the solver failed")
        return x, reward, False, False, {}

    monkeypatch.setattr(PointEnv, "make_step_result", solver)
    simulator = get_task(TASK).make_simulator(3, 1)
    before = evaluate_policy(simulator, point_env.move_to_origin, [1, 2, 3], "policy")
    with pytest.raises(BenchbagsError, match=r"(?s)Dot-v0 failed at step 1 .* seed 1:.*in solver.*the solver failed"):
        evaluate_policy(simulator, lambda observations: 0 * observations + 0.25, [1, 2, 3], "policy")
    np.testing.assert_array_equal(evaluate_policy(simulator, point_env.move_to_origin, [1, 2, 3], "policy"), before)


CHANGES = {
    "a bonus at the goal": lambda x, r, a: (x, r + (r > -0.15), False, False, {}),
    "a penalty that the demonstrator avoids": lambda x, r, a: (x, r - (x @ a > 0), False, False, {}),
    "other observations": lambda x, r, a: (2 * x, r, False, False, {}),
    "a termination": lambda x, r, a: (x, r, r > -0.15, False, {}),
}


@pytest.mark.parametrize("change", [*CHANGES, "time limit", "bounds"])
@pytest.mark.parametrize("imported", [False, True])
def test_changed_env_is_detected(monkeypatch, change, imported):
    dataset = make_dataset(from_=record_minari_dataset().id, task=TASK, bag=3) if imported else build_dataset(bag=3)
    check_env_unchanged(dataset)
    if change == "time limit":
        point_env.register_env(limit=9)
    elif change == "bounds":
        monkeypatch.setattr(PointEnv, "action_space", Box(-2, 2, (2,)))
    else:
        patch_step_result(monkeypatch, CHANGES[change])
    with pytest.raises(BenchbagsError, match="Dot-v0 does not behave as the references of"):
        check_env_unchanged(dataset)


def test_reuse_requires_same_steps_and_references(monkeypatch):
    first = build_dataset()
    assert build_dataset() == first
    patch_step_result(monkeypatch, CHANGES["a penalty that the demonstrator avoids"])
    second = build_dataset()
    assert second.fingerprint == first.fingerprint and second.references.random < first.references.random
    monkeypatch.setattr(point_env, "move_to_origin", lambda observations: -0.9 * observations)
    assert [dataset.id[-2:] for dataset in (first, second, build_dataset())] == ["v0", "v1", "v2"]


@pytest.mark.parametrize("key", ["ref_max_score", "action_space"])
def test_checksum_covers_references_and_bounds(key):
    dataset = build_dataset()
    value = dataset.metadata[key]
    flipped = value.replace("[1.0", "[3.0") if key == "action_space" else value / 2
    (dataset.path / store.METADATA_FILE).write_text(json.dumps(dataset.metadata | {key: flipped}))
    for function in (verify, load, lambda dataset_id: normalize(dataset_id, 0)):
        with pytest.raises(BenchbagsError, match="does not match its checksum"):
            function(dataset.id)


def test_noise_and_jitter_scale_with_half_range(monkeypatch):
    monkeypatch.setattr(PointEnv, "action_space", Box(np.float32([-10, -50]), np.float32([10, 150])))
    dataset = build_dataset(jitter=0.03, noise="gaussian", sigma=0.04, epsilon=0.5, steps=2000)
    data, corrupted = load(dataset), load_truth(dataset).corrupted
    errors = (data.actions + data.observations) / [10, 100]
    np.testing.assert_allclose(
        [errors[~corrupted].std(0), errors[corrupted].std(0)], [[0.03] * 2, [0.05] * 2], rtol=0.1
    )
