"""Discrete actions and observations, and stochastic demonstrators, on custom environments."""

import re

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple
from minari.data_collector import EpisodeBuffer
from pyarrow import csv

from benchbags import BenchbagsError, evaluate, load, load_truth, make_dataset, verify
from tests.datasets import point_env
from tests.datasets.demonstrators import balance
from tests.datasets.log_files import make_table
from tests.datasets.point_env import registered  # noqa: F401

DEMONSTRATOR_MODULE = "tests.datasets.demonstrators"
CARTPOLE = "CartPole-v1(max_episode_steps=60)"


def make_cartpole_dataset(**settings):
    return make_dataset(**{"task": CARTPOLE, "demonstrator": f"{DEMONSTRATOR_MODULE}:balance", "steps": 600} | settings)


@pytest.mark.parametrize("noise", ["uniform", "sticky", "policy"])
def test_noise_replaces_only_corrupted_steps(noise):
    dataset = make_cartpole_dataset(
        noise=noise, epsilon=0.3, noise_policy=f"{DEMONSTRATOR_MODULE}:push_right" if noise == "policy" else None
    )
    data, corrupted = load(dataset), load_truth(dataset).corrupted
    assert data.actions.dtype == np.int64 and data.action_space == Discrete(2) and 0.2 < corrupted.mean() < 0.4
    np.testing.assert_array_equal(data.actions[~corrupted], balance(data.observations)[~corrupted])
    replaced, before = data.actions[corrupted], np.roll(data.actions, 1)[corrupted]
    checks = {"uniform": 0.35 < replaced.mean() < 0.65, "sticky": (replaced == before).all(), "policy": replaced.all()}
    assert checks[noise]
    verify(dataset, replay=True)
    assert minari.load_dataset(dataset.id)[0].actions.shape[1:] == ()


@pytest.mark.slow
def test_discrete_policy_is_scored_and_validated():
    dataset = make_cartpole_dataset()
    assert evaluate(lambda data, run: balance, dataset=dataset, track="imitation", seeds=1).score == 100
    assert abs(evaluate("random", dataset=dataset, seeds=1).score) < 25
    for action in (0.5, 2):
        with pytest.raises(BenchbagsError, match=f"the action {action}. Expected whole numbers from 0 to 1"):
            evaluate(lambda *_, a=action: lambda batch: np.full(len(batch), a), dataset=dataset, track="imitation")


@pytest.mark.parametrize("settings", [{"jitter": 0.1}, {"noise": "gaussian"}, {"noise": "zero"}])
def test_continuous_noise_is_rejected(settings):
    with pytest.raises(BenchbagsError, match="is for continuous actions"):
        make_cartpole_dataset(**settings)


def test_discrete_log_is_imported_and_corrupted():
    data = load(make_cartpole_dataset())
    episode_steps = np.split(np.arange(len(data)), np.flatnonzero(data.truncations)[:-1] + 1)
    episodes = [{name: data[steps][name] for name in ("observations", "actions", "rewards")} for steps in episode_steps]
    csv.write_csv(make_table(episodes), "log.csv")
    assert load(make_dataset(from_="log.csv")).action_space == Discrete(2)
    dataset = make_dataset(from_="log.csv", task=CARTPOLE, epsilon=0.5)
    changed = load(dataset).actions != balance(load(dataset).observations)
    assert (
        dataset.references.expert == 60
        and 0.15 < changed.mean() < 0.35
        and load_truth(dataset).corrupted[changed].all()
    )
    csv.write_csv(make_table([episode | {"actions": episode["actions"] + 1} for episode in episodes]), "log.csv")
    with pytest.raises(BenchbagsError, match="must be whole numbers from 0 to 1, but range from 1 to 2"):
        make_dataset(from_="log.csv", task=CARTPOLE)


class CopyEnv(gymnasium.Env):
    """An environment that rewards the action equal to the first part of the observation."""

    observation_space = Tuple((Discrete(3, start=-1), Box(0, 1, (1,))))
    action_space = Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = 0
        return self.step(0)[0], {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward, self.target = float(action == self.target), int(self.np_random.integers(-1, 2))
        return (self.target, np.float32([0.5])), reward, False, False, {}


def make_copy_dataset(**settings):
    gymnasium.registry.pop("Copy-v0", None)
    gymnasium.register("Copy-v0", CopyEnv, max_episode_steps=10)
    return make_dataset(task="Copy-v0", demonstrator=f"{DEMONSTRATOR_MODULE}:copy_observation", **settings)


def test_discrete_start_and_one_hot_observations():
    dataset = make_copy_dataset(epsilon=0.5, bag=5, steps=200)
    data = load(dataset)
    assert set(data.actions) == {-1, 0, 1} and dataset.references.expert == 10
    np.testing.assert_array_equal(
        (data.one_hot().actions * data.observations[:, :3]).sum(1), load_truth(dataset).rewards
    )
    assert make_dataset(from_=dataset.id, bag=5).fingerprint == dataset.fingerprint


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_import_drops_non_state_observations(data_format, caplog):
    space = Dict(mission=Text(5), pair=CopyEnv.observation_space, view=Box(0, 255, (2, 2, 3), np.uint8))
    pair = np.array([-1, 1]), np.float32([[0.25], [0.5]])
    observations = {"mission": ["go", "go"], "pair": pair, "view": np.zeros((2, 2, 2, 3), np.uint8)}
    steps = {"actions": np.array([1]), "rewards": [0.0], "terminations": [True], "truncations": [False]}
    spaces = {"observation_space": space, "action_space": Discrete(4), "data_format": data_format}
    minari.create_dataset_from_buffers("grid-v0", [EpisodeBuffer(observations=observations, **steps)], **spaces)
    data = load(make_dataset(from_="grid-v0"))
    assert data.next_observations.tolist() == [[0, 0, 1, 0.5]] and data.action_space == Discrete(4)
    assert re.search("mission, view are no state", caplog.text)


@pytest.mark.parametrize("policy", ["act_with_rng", "act_with_global_rng"])
def test_stochastic_demonstrator_is_reproducible(policy):
    name, before = f"{DEMONSTRATOR_MODULE}:{policy}", np.random.get_state()[1:3]  # noqa: NPY002
    dataset = point_env.build_dataset(demonstrator=name, noise_policy=name)
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002
    np.random.random()  # noqa: NPY002
    assert point_env.build_dataset(demonstrator=name, noise_policy=name).id == dataset.id
    first, other = (load(built) for built in (dataset, point_env.build_dataset(demonstrator=name, seed=1)))
    errors = [data.actions + data.observations for data in (first, other)]
    assert 0.05 < errors[0].std() < 0.15 and not np.allclose(*errors, atol=0.05)
