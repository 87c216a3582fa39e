"""Custom environments, demonstrators and Minari datasets."""

import json
import re
import sys

import gymnasium
import h5py
import minari
import numpy as np
import pytest
import torch
from minari.data_collector import EpisodeBuffer

import benchbags
from benchbags import BenchbagsError, evaluate, load, load_truth, make_dataset, verify

LAB_MODULE_SOURCE = """
import gymnasium, numpy as np
from collections import OrderedDict
from gymnasium.spaces import Box, Dict

class Reach(gymnasium.Env):
    observation_space = Dict(OrderedDict(z=Box(-9, 9, (1,)), goal=Box(-9, 9, (2,))))
    action_space = Box(np.float32([1, -4]), np.float32([3, 4]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        self.goal = self.np_random.uniform((1, -4), (3, 4)).astype("f")
        return {"z": np.float32([7]), "goal": self.goal}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = -float(abs(action - self.goal).sum())
        return self.observe(), reward, False, False, {}

class Camera(Reach):
    observation_space = Box(0, 255, (8, 8, 3), np.uint8)

for name, env in (("Reach-v0", Reach), ("Camera-v0", Camera)):
    gymnasium.registry.pop(name, None)
    gymnasium.register(name, env, max_episode_steps=20)

def good(observations):
    return observations[:, :2]

def poor(observations):
    return observations[:, :2] + 0.5
"""


@pytest.fixture
def lab(workspace):
    (workspace / "lab.py").write_text(LAB_MODULE_SOURCE)
    sys.modules.pop("lab", None)
    return {"task": "lab:Reach-v0", "demonstrator": "lab:good", "steps": 410, "progress": False}


def record_random_episodes(env_id, **options):
    """Record two random episodes with Minari's writer."""
    env, episodes = gymnasium.make(env_id, **options), []
    env.action_space.seed(0)
    for seed in (2**63 + 1, 5):
        steps = [(env.reset(seed=seed)[0], 0, False, False, None)]
        while not any(steps[-1][2:4]):
            steps.append((*env.step(action := env.action_space.sample())[:4], action))
        observations, *rest = map(list, zip(*steps, strict=True))
        arrays = dict(
            zip(("rewards", "terminations", "truncations", "actions"), (np.array(c[1:]) for c in rest), strict=True)
        )
        episodes.append(EpisodeBuffer(seed=seed, observations=np.array(observations), **arrays))
    return minari.create_dataset_from_buffers("external/nested/data-v0", episodes, env)


@pytest.mark.slow
def test_custom_env_with_dict_observations_and_custom_bounds(lab):
    dataset = make_dataset(
        **lab | {"demonstrator": "lab:good:3,lab.py:poor", "noise": "zero", "epsilon": 0.2, "bag": 5}
    )
    data, truth = load(dataset), load_truth(dataset)
    assert dataset.id == "local/reach-v0/mixed-zero20-bag5-410-v0" and (data.observations[:, 2] == 7).all()
    assert (data.actions[truth.corrupted] == [1, 0]).all()
    assert np.bincount(truth.demonstrator).tolist()[3:] == [307, 103]
    clean = ~truth.corrupted & (truth.demonstrator == 3)
    np.testing.assert_allclose(data.actions[clean], data.observations[clean, :2], atol=1e-3)
    assert dataset.references.expert == 0 and benchbags.normalize(dataset, dataset.references).tolist() == [0, 100]
    verify(dataset, replay=True)
    episode, env = (minari_dataset := minari.load_dataset(dataset.id))[0], minari_dataset.recover_environment()
    seed = int(next(iter(minari_dataset.storage.get_episode_metadata([0])))["seed"])
    np.testing.assert_array_equal(env.reset(seed=seed)[0], episode.observations[0])
    params = {"learning_rate": 3e-3, "epochs": 50}
    assert evaluate("bc", dataset=dataset, track="imitation", seeds=1, params=params).score > 60
    assert abs(evaluate("random", dataset=dataset, seeds=1).score) < 10


@pytest.mark.slow
def test_edited_code_creates_next_version(lab, workspace):
    first = make_dataset(**lab)
    assert make_dataset(**lab).id == first.id and str(workspace) not in json.dumps(first.metadata)
    (workspace / "lab.py").write_text(LAB_MODULE_SOURCE.replace("[:, :2]\n", "[:, :2] * 0.99\n"))
    assert make_dataset(**lab).id == first.id.replace("410-v0", "410-v1")


def test_downloaded_env_requires_trust(lab, tmp_path, monkeypatch):
    benchbags.publish(dataset := make_dataset(**lab, bag=5, epsilon=0.3), to="remote")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "other"))
    del sys.modules["lab"]
    benchbags.pull(dataset.id, source="remote")
    assert evaluate("ircr", dataset=dataset.id).score == 0 and len(load(dataset.id)) == 410
    for attempt in (lambda: evaluate("random", dataset=dataset.id), lambda: verify(dataset.id, replay=True)):
        with pytest.raises(BenchbagsError, match="If you trust it, add --task lab:Reach-v0"):
            attempt()
    assert "lab" not in sys.modules
    assert abs(evaluate("random", dataset=dataset.id, task="lab:Reach-v0").score) < 10


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "CartPole-v1"}, "Expected whole numbers from 0 to 1"),
        ({"task": "lab:Camera-v0"}, "has image observations"),
        ({"task": "nowhere:Env-v0"}, "Cannot make the environment nowhere:Env-v0"),
        ({"task": "Pendulm-v1"}, "Did you mean 'Pendulum-v1'"),
        ({"demonstrator": "expert"}, "train-demonstrator --task lab:Reach-v0"),
        ({"demonstrator": "lab:god"}, "Did you mean 'good'"),
        ({"demonstrator": "lab.safetensors"}, "is not a policy file"),
        ({"task": "hopper"}, "returned shape (1, 2). Expected finite actions of shape (1, 3)"),
        ({"noise": "policy"}, "only our ten tasks"),
    ],
)
def test_invalid_custom_input_is_rejected(lab, changes, message):
    with pytest.raises(BenchbagsError, match=re.escape(message)):
        make_dataset(**lab | changes)


@pytest.mark.slow
def test_trained_demonstrator_reaches_leaderboard(lab, workspace):
    weak, medium, expert = benchbags.train_demonstrator(
        lab["task"], out="policies", steps="12k", discount=0.5, params={"width": 32}
    ).values()
    assert weak < medium < expert and expert > -15
    with pytest.raises(BenchbagsError, match="already exists"):
        benchbags.train_demonstrator(lab["task"], out="policies")
    dataset = make_dataset(**lab | {"demonstrator": workspace / "policies/expert.safetensors", "epsilon": 0.1})
    assert (
        dataset.references.expert == pytest.approx(expert) and dataset.card.recipe.demonstrator == "expert.safetensors"
    )
    evaluate("random", dataset=dataset)
    assert "random" in next(workspace.glob("leaderboards/local--reach*.md")).read_text()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
def test_import_adds_bags_to_minari_dataset(cli):
    recorded = record_random_episodes("Hopper-v5")
    dataset = json.loads(cli("make-dataset", "--from", recorded.id, "--bag", 7, "--json").stdout)
    assert dataset["id"].startswith("local/hopper/recorded-bag7") and dataset["actions_executed"]
    rewards, data = np.concatenate([episode.rewards for episode in recorded]), load(dataset["id"])
    np.testing.assert_allclose(load_truth(dataset["id"]).rewards, rewards, rtol=1e-6)
    assert data.rewards[6] == pytest.approx(rewards[:7].sum()) and data.terminations.sum() == 2
    verify(dataset["id"], replay=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_import_marks_corrupted_actions_as_not_executed():
    recorded = record_random_episodes("Pendulum-v1")
    dataset = make_dataset(from_=recorded.id, noise="uniform", epsilon=0.5, steps=300)
    corrupted, actions = load_truth(dataset).corrupted, np.concatenate([episode.actions for episode in recorded])[:300]
    assert ((load(dataset).actions != actions)[:, 0] == corrupted).all() and abs(
        load(dataset).actions[corrupted]
    ).max() > 1.9
    assert not dataset.card.actions_executed and "NOT executed" in dataset.metadata["description"]
    with pytest.raises(BenchbagsError, match="never executed"):
        verify(dataset, replay=True, task="Pendulum-v1")
    with pytest.raises(BenchbagsError, match="no reference returns"):
        evaluate("random", dataset=dataset)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_import_with_other_env_kwargs_is_custom_task():
    dataset = make_dataset(from_=record_random_episodes("Hopper-v5", healthy_reward=5).id, bag=5)
    assert dataset.id.startswith("local/hopper-v5/") and dataset.references is None


def test_import_uses_true_step_rewards():
    first = make_dataset(task="hopper", epsilon=0.3, bag=9, steps=200)
    imported = make_dataset(from_=first.id, bag=4)
    np.testing.assert_equal(tuple(load_truth(imported)), tuple(load_truth(first)))
    verify(imported, replay=True)


def test_only_replay_detects_wrong_seed(small):
    with h5py.File(small.path / "data/main_data.hdf5", "r+") as file:
        file["episode_2"].attrs["seed"] = 1
    verify(small)
    with pytest.raises(BenchbagsError, match=r"Episode 2 of .* does not replay"):
        verify(small, replay=True)
    with h5py.File(small.path / "data/main_data.hdf5", "r+") as file:
        file["episode_0/actions"][0] = 2
    with pytest.raises(BenchbagsError, match="do not match its fingerprint"):
        verify(small)


def test_data_works_with_torch_dataloader(small):
    batches = list(torch.utils.data.DataLoader(data := load(small), batch_size=256))
    np.testing.assert_array_equal(torch.cat([batch["actions"] for batch in batches]), data.actions)
    assert benchbags.normalize("Hopper", small.references.expert) == 100
