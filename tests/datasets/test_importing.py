"""Importing Minari datasets: what is kept, what is repaired, and what is refused."""

import json
import re
import shlex

import gymnasium
import minari
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from benchbags import BaggedReward, BenchbagsError, load, load_truth, make_dataset, verify
from benchbags.cli import app
from benchbags.datasets import store
from benchbags.datasets.dataset_ids import format_make_command
from benchbags.datasets.verify import check_env_unchanged
from benchbags.supervision.quantization import infer_quantization
from benchbags.tasks.actions import ActionRange
from tests.datasets import point_env
from tests.datasets.point_env import TASK, build_dataset, record_minari_dataset, registered  # noqa: F401


def concatenate_field(dataset, name):
    return np.concatenate([getattr(episode, name) for episode in dataset])


def test_out_of_bounds_actions_are_kept(caplog):
    recorded = record_minari_dataset(lambda episode: {"actions": 4 * episode["actions"] + 2})
    data = load(dataset := make_dataset(from_=recorded.id, bag=5))
    np.testing.assert_array_equal(data.actions, concatenate_field(recorded, "actions"))
    np.testing.assert_array_equal(data.action_space.high, data.actions.max(0))
    assert "outside its declared bounds" in caplog.text and "declared bounds" in dataset.metadata["description"]
    verify(dataset)


@pytest.mark.parametrize("terminated", [False, True])
def test_missing_last_observation_keeps_the_step(terminated, caplog):
    def edit(episode):
        return {"observations": episode["observations"][:-1], "terminations": episode["truncations"] & terminated}

    recorded = record_minari_dataset(edit)
    data = load(dataset := make_dataset(from_=recorded.id))
    np.testing.assert_array_equal(data.actions, concatenate_field(recorded, "actions"))
    np.testing.assert_array_equal(data.rewards, np.float32(concatenate_field(recorded, "rewards")))
    assert data.terminations.sum() == 6 * terminated and "6 episodes lack the last observation" in caplog.text
    verify(dataset)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda arrays: {"observations": arrays["observations"][:-2]},
            "the observations must have the shape (9, 2), not (7, 2)",
        ),
        (lambda arrays: {"actions": arrays["actions"][:, :1]}, "the actions must have the shape (8, 2), not (8, 1)"),
        (lambda arrays: {"rewards": arrays["rewards"][1:]}, "the rewards must have the shape (8,), not (7,)"),
        (lambda arrays: {"actions": arrays["actions"] * np.inf}, "the actions must be finite"),
        (lambda arrays: {"terminations": np.arange(8) == 3}, "step 3 is flagged as the end"),
        (lambda arrays: {"truncations": 0.99 * arrays["truncations"]}, "the truncations must be true or false"),
        (lambda arrays: {"rewards": 0 * arrays["rewards"], "seed": None}, "no rewards to put in bags"),
        (lambda arrays: {"options": {"start": "easy"}}, "its episodes were reset with options"),
        (lambda arrays: {"rewards": arrays["rewards"] + 1}, "the reward of step 1 differs"),
        (lambda arrays: {"actions": -arrays["actions"]}, "the first step leads elsewhere"),
    ],
)
def test_invalid_episode_is_refused(edit, message):
    with pytest.raises(BenchbagsError, match=re.escape(message)):
        make_dataset(from_=record_minari_dataset(edit).id, task=TASK, bag=5)
    assert not store.list_stored_ids()


@pytest.mark.parametrize("counts", [{"total_steps": 24}, {"total_steps": 49}, {"total_steps": 24, "total_episodes": 3}])
def test_wrong_metadata_counts_are_refused(counts):
    path = store.get_root_directory() / record_minari_dataset().id / store.METADATA_FILE
    path.write_text(json.dumps(json.loads(path.read_text()) | counts))
    with pytest.raises(BenchbagsError, match="has 48 steps in 6 episodes, but its metadata declares"):
        make_dataset(from_="lab/mine-v0")


def test_expert_return_is_measured_at_horizon():
    recorded = record_minari_dataset(
        env=gymnasium.make(TASK, gain=0.2, max_episode_steps=12), ref_min_score=-1e3, ref_max_score=0.0
    )
    dataset = make_dataset(from_=recorded.id, task=TASK, steps=5)
    assert dataset.references.expert == pytest.approx(np.mean([episode.rewards[:8].sum() for episode in recorded]))
    assert dataset.references.random == build_dataset().references.random
    point_env.register_env(limit=13)
    with pytest.raises(BenchbagsError, match="stop before the time limit of 13 steps"):
        make_dataset(from_=recorded.id, task=TASK)


def test_release_0_1_references_past_horizon_are_refused():
    dataset = make_dataset(from_=record_minari_dataset(env=gymnasium.make(TASK, max_episode_steps=12)).id, task=TASK)
    check_env_unchanged(dataset)
    dataset.metadata["benchbags"]["recipe"]["inputs"] = {"lab/mine-v0": "0" * 64}
    del dataset.metadata[store.CHECKSUM_KEY]
    (dataset.path / store.METADATA_FILE).write_text(json.dumps(dataset.metadata))
    with pytest.raises(BenchbagsError, match="episodes that pass the time limit"):
        check_env_unchanged(store.open_dataset(dataset.id))


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (lambda: gymnasium.make(TASK, gain=0.05), "its gain is 0.05, not 0.2"),
        (lambda: gymnasium.wrappers.ClipReward(gymnasium.make(TASK), -1, 0), "its list of wrappers is"),
        (lambda: gymnasium.make("MountainCarContinuous-v0", max_episode_steps=2), "its id is MountainCarContinuous-v0"),
    ],
)
def test_env_spec_mismatch_is_refused(make_env, message):
    env = make_env()
    recorded = record_minari_dataset(env=env, act=lambda observation: -observation[: env.action_space.shape[0]])
    with pytest.raises(BenchbagsError, match=message):
        make_dataset(from_=recorded.id, task=TASK)
    assert make_dataset(from_=recorded.id).references is None


@pytest.mark.parametrize("settings", [{"bag": 4}, {"epsilon": 0.5}])
def test_combined_dataset_is_refused(settings):
    parts = [minari.load_dataset(build_dataset(seed=seed, **settings).id) for seed in (0, 1)]
    with pytest.raises(BenchbagsError, match="without its answer key"):
        make_dataset(from_=minari.combine_datasets(parts, "both-v0").id, bag=2)


def test_bag_rewards_cannot_be_bagged_again():
    with pytest.raises(BenchbagsError, match="already bag rewards"):
        make_dataset(from_=record_minari_dataset(env=BaggedReward(gymnasium.make(TASK), 4)).id, bag=2)


def test_symlinked_minari_dataset_is_found(tmp_path):
    record_minari_dataset()
    (store.get_root_directory() / "lab").rename(tmp_path / "disk")
    (store.get_root_directory() / "lab").symlink_to(tmp_path / "disk")
    assert make_dataset(from_="Lab/Mine-v0").steps == 48


def test_load_of_plain_minari_dataset_suggests_from():
    record_minari_dataset()
    with pytest.raises(BenchbagsError, match="make-dataset --from=lab/mine-v0"):
        load("lab/mine-v0")


@pytest.mark.parametrize("noise", ["uniform", "gaussian", "policy"])
def test_noise_keeps_benchbags_quantization(noise):
    clean = make_dataset(task="hopper", steps=300)
    noisy = make_dataset(from_=clean.id, noise=noise, epsilon=0.5)
    actions, corrupted = load(noisy).actions, load_truth(noisy).corrupted
    assert not (actions * 2**12 % 1).any() and (actions[corrupted] * 2**11 % 1).any()
    np.testing.assert_array_equal((actions != load(clean).actions).any(1), corrupted)


def test_sticky_noise_repeats_previous_action():
    noisy = make_dataset(from_=record_minari_dataset(episodes=20).id, noise="sticky", epsilon=0.5)
    actions, corrupted = load(noisy).actions.reshape(20, 8, 2), load_truth(noisy).corrupted.reshape(20, 8)
    np.testing.assert_array_equal(actions[corrupted], np.pad(actions, ((0, 0), (1, 0), (0, 0)))[:, :-1][corrupted])


def test_repeated_noise_corrupts_other_steps():
    noisy = make_dataset(from_=record_minari_dataset(episodes=20).id, noise="sticky", epsilon=0.5)
    assert make_dataset(from_=noisy.id, epsilon=0.5).card.corrupted_share == pytest.approx(0.75, abs=0.1)


QUANTIZERS = {
    "float16": lambda x: x.astype(np.float16),
    "two decimals": lambda x: x.round(2),
    "six decimals": lambda x: x.round(6),
    "a joystick": lambda x: np.rint(x * 127) / 127,
    "a byte": lambda x: np.rint((x + 1) * 127.5) / 127.5 - 1,
    "a gripper": np.sign,
    "float32": lambda x: x,
}


@given(st.lists(st.sampled_from(list(QUANTIZERS)), min_size=1, max_size=3), st.integers(0, 2**32))
def test_quantization_is_inferred_per_dimension(quantizers, seed):
    def quantize_actions(actions):
        return np.float32([QUANTIZERS[name](part) for name, part in zip(quantizers, actions.T, strict=True)]).T

    recorded, noise = np.random.default_rng(seed).uniform(-1, 1, (2, 200, len(quantizers)))
    quantize = infer_quantization(
        quantize_actions(recorded), ActionRange(*np.float32([[-1], [1]]).repeat(len(quantizers), 1))
    )
    rounded = np.float32(quantize(noise))
    np.testing.assert_array_equal(rounded, quantize_actions(rounded.astype(float)))
    np.testing.assert_allclose(rounded, quantize_actions(noise), atol=1e-3)


def test_suggested_commands_rebuild_dataset():
    def run_suggested_command(dataset, **changes):
        result = CliRunner().invoke(app, [*shlex.split(format_make_command(dataset.id, **changes))[1:], "--json"])
        assert result.exit_code == 0, result.exception
        return store.open_dataset(json.loads(result.stdout)["id"])

    simulated = build_dataset()
    assert run_suggested_command(simulated, bag=4).references == simulated.references
    unscored = make_dataset(from_=record_minari_dataset().id, bag=4)
    scored = run_suggested_command(unscored, task=TASK)
    assert scored.references and scored.fingerprint == unscored.fingerprint
    (unscored.path / "truth.h5").unlink()
    assert run_suggested_command(unscored, name="with-key").card == unscored.card


@pytest.mark.parametrize("flag", [{"jitter": 0.1}, {"demonstrator": "expert"}])
def test_demonstrator_flags_are_refused(flag):
    with pytest.raises(BenchbagsError, match=f"cannot be combined with --{next(iter(flag))}"):
        make_dataset(from_=record_minari_dataset().id, **flag)
