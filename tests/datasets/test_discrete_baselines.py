"""The baselines on tasks with discrete actions."""

import numpy as np
import pytest

from benchbags import BenchbagsError, evaluate, load, load_policy, make_dataset, train, train_demonstrator
from tests.datasets.point_env import registered  # noqa: F401
from tests.datasets.test_discrete import CARTPOLE, DEMONSTRATOR_MODULE, make_cartpole_dataset, make_copy_dataset

FAST_PARAMS = {"epochs": 30, "learning_rate": 0.01, "width": 32}


@pytest.mark.parametrize(
    ("agent", "params"),
    [
        ("bc", {}),
        pytest.param("bcnd", {"rounds": 2, "members": 5, "eta": 1.0}, marks=pytest.mark.slow),
        pytest.param("mixture-bc", {}, marks=pytest.mark.slow),
        pytest.param("oracle-bc", {}, marks=pytest.mark.slow),
    ],
)
def test_cloning_learns_from_noisy_discrete_actions(agent, params):
    dataset = make_dataset(task="Acrobot-v1", demonstrator=f"{DEMONSTRATOR_MODULE}:swing_up", epsilon=0.3, steps=2_000)
    assert evaluate(agent, dataset=dataset, seeds=1, episodes=4, params=FAST_PARAMS | params).score > 60


def test_saved_discrete_policy_acts_and_demonstrates(workspace):
    dataset = make_copy_dataset(noise="sticky", epsilon=0.3, steps=600)
    train("mixture-bc", dataset=dataset, out="run", params=FAST_PARAMS)
    assert load_policy("run")(np.float32([[1, 0, 0, 0.5], [0, 0, 1, 0.5]])).tolist() == [-1, 1]
    demonstrated = make_dataset(task="Copy-v0", demonstrator="run/policy.safetensors", steps=50)
    assert load(demonstrated).rewards.all()


@pytest.mark.slow
def test_mixture_bc_filters_other_policy_episodes(monkeypatch):
    from benchbags.baselines.cloning.mixture import CategoricalMixtureBC

    dataset = make_copy_dataset(
        noise_policy=f"{DEMONSTRATOR_MODULE}:push_right", noise_span="episode", epsilon=0.2, steps=1_000
    )
    selected, filter_episodes = [], CategoricalMixtureBC.filter_episodes
    monkeypatch.setattr(
        CategoricalMixtureBC, "filter_episodes", lambda *args: selected.extend(filter_episodes(*args)) or selected
    )
    evaluate("mixture-bc", dataset=dataset, seeds=1, params=FAST_PARAMS)
    rewards = load(dataset).rewards
    assert rewards.mean() < 0.92 and rewards[selected[0]].mean() > 0.98 and len(selected[0]) > 700


@pytest.mark.slow
def test_reward_model_learns_discrete_action_rewards():
    dataset = make_copy_dataset(epsilon=0.6, bag=5, steps=2_000)
    assert evaluate("bagfit", dataset=dataset, seeds=1, params={"model_updates": 200}).score > 70


def test_continuous_only_methods_reject_discrete_actions():
    dataset = make_cartpole_dataset(bag=10)
    attempts = [
        lambda name=name: evaluate(name, dataset=dataset, seeds=1) for name in ("rbc", "counter-bc", "iql", "gail")
    ]
    attempts.append(lambda: evaluate("lean-sac", task=CARTPOLE, bag=10, expert_return=60))
    attempts.append(lambda: train_demonstrator(CARTPOLE, out="policies"))
    for attempt in attempts:
        with pytest.raises(BenchbagsError, match="takes only continuous actions"):
            attempt()
