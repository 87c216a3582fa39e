import json
import shutil
from pathlib import Path

import minari
import numpy as np
import pytest
from typer.testing import CliRunner

import benchbags
from benchbags import BenchbagsError
from benchbags.baselines import REWARD_MODELS
from benchbags.cli import app
from benchbags.datasets import store

EPISODE_LENGTH, BAG_LENGTH = 20, 5


def relabel(agent, dataset, **options):
    return benchbags.relabel_dataset(agent, dataset, progress=False, **options)


def import_bag_log(episode_count=10):
    """Import a log whose step reward is the first action squared, summed over bags."""
    rng, step_count = np.random.default_rng(0), episode_count * EPISODE_LENGTH
    actions, rewards = rng.uniform(-1, 1, (step_count, 2)).astype("f"), np.zeros(step_count)
    rewards[BAG_LENGTH - 1 :: BAG_LENGTH] = np.square(actions[:, 0]).reshape(-1, BAG_LENGTH).sum(1)
    episodes = np.arange(step_count) // EPISODE_LENGTH
    np.savez("log.npz", obs=rng.normal(size=(step_count, 3)), action=actions, reward=rewards, episode=episodes)
    return benchbags.make_dataset(from_="log.npz", bagged=True, progress=False)


def return_true_rewards(data, run):
    return np.square(data.actions[:, 0])


def test_stores_estimated_rewards_without_answer_key():
    parent = import_bag_log()
    result = relabel("linear", parent)
    original, relabeled = benchbags.load(parent), benchbags.load(result.dataset)
    assert result.dataset.id == "local/unknown/log-bagged-linear-v0" and relabeled.bag_length is None
    np.testing.assert_allclose(relabeled.rewards, np.square(original.actions[:, 0]), atol=1e-3)
    for name in ("observations", "actions", "next_observations", "terminations", "truncations"):
        assert np.array_equal(getattr(relabeled, name), getattr(original, name))
    assert np.array_equal(np.concatenate([e.rewards for e in minari.load_dataset(result.dataset.id)]), result.rewards)
    assert result.check.error < 0.01 * result.check.mean_reward_error
    assert benchbags.verify(result.dataset, progress=False) == relabel("linear", parent, check=False).dataset


def test_estimates_never_become_an_answer_key():
    parent = benchbags.make_dataset(task="hopper", epsilon=0.5, bag=10, bag_noise=0.1, steps=300, progress=False)
    dataset = relabel(return_true_rewards, parent, name="mine").dataset
    assert dataset.id == "local/hopper/mine-v0" and dataset.card.corrupted_share == parent.card.corrupted_share
    benchbags.verify(dataset, replay=True, progress=False)
    with pytest.raises(BenchbagsError, match="has no answer key: it was made by `benchbags relabel return_true"):
        benchbags.load_truth(dataset)
    with pytest.raises(BenchbagsError, match="false answer key"):
        benchbags.make_dataset(from_=dataset.id, bag=5, progress=False)


def test_check_hides_a_fifth_of_the_episodes():
    parent, inputs = import_bag_log(), []

    def echo_bag_rewards(data, run):
        inputs.append((data.rewards.copy(), data.bag_length.copy()))
        data.actions[:] = 0  # must not reach the stored dataset
        return data.rewards

    result, original = relabel(echo_bag_rewards, parent), benchbags.load(parent)
    is_hidden = np.isin(np.arange(parent.steps) // EPISODE_LENGTH, result.check.episodes)
    assert (len(result.check.episodes), result.check.bag_count) == (2, 8)
    assert np.array_equal(inputs[0], [original.rewards, original.bag_length])
    assert np.array_equal(inputs[1], np.where(is_hidden, 0, [original.rewards, original.bag_length]))
    hidden_rewards, visible_mean = original.rewards[is_hidden][4::5], original.rewards[~is_hidden].mean()
    assert result.check.error == pytest.approx(np.sqrt(np.mean(hidden_rewards**2)))
    expected = np.sqrt(np.mean((hidden_rewards - BAG_LENGTH * visible_mean) ** 2))
    assert result.check.mean_reward_error == pytest.approx(expected, rel=1e-5)
    assert np.array_equal(benchbags.load(result.dataset).actions, original.actions)


def test_single_episode_has_no_check():
    assert relabel(return_true_rewards, import_bag_log(episode_count=1)).check is None


def test_dataset_with_withheld_answer_key(workspace):
    parent = benchbags.make_dataset(task="hopper", epsilon=0.5, bag=10, steps=200, progress=False)
    benchbags.publish(parent, to="remote", without_truth=True, progress=False)
    shutil.rmtree(workspace.parent / "store")
    benchbags.pull(parent.id, source="remote", progress=False)
    assert benchbags.verify(relabel("even-split", parent.id).dataset, progress=False).steps == 200


@pytest.mark.slow
@pytest.mark.parametrize("model", [name for name in REWARD_MODELS if name not in ("oracle", "rbt")])
def test_baseline_predicts_episodes_without_bags(model):
    is_trained = model not in ("even-split", "linear", "ircr")
    check = relabel(model, import_bag_log(), params={"model_updates": 5} if is_trained else {}).check
    assert 0 <= check.error < 20 * check.mean_reward_error


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        ("oracle", {}, "reads the answer key"),
        ("random", {}, "does not enter the credit track"),
        ("linear", {"params": {"epochs": 1}}, "Unknown setting"),
        ("linear", {"plot": "plot.jpg"}, "plot must be a file that ends in"),
        ("linear", {"episode": 10}, "over the limit of 9"),
        ("linear", {"name": "../x"}, "cannot be part of a dataset id"),
        (lambda data, run: np.full(len(data), np.nan), {}, "returned NaN for step 0"),
    ],
)
def test_invalid_input_stores_nothing(agent, options, message):
    parent = import_bag_log()
    with pytest.raises(BenchbagsError, match=message):
        relabel(agent, parent, **options)
    assert store.list_stored_ids() == [parent.id]


def test_dataset_must_be_imported_with_bags(small):
    with pytest.raises(BenchbagsError, match="has no bags"):
        relabel("linear", small)
    Path("log.csv").touch()
    with pytest.raises(BenchbagsError, match=r"make-dataset --from=log\.csv"):
        relabel("linear", "log.csv")


def test_command_warns_about_uninformative_model_and_plots():
    arguments = ["relabel", "even-split", "--dataset", import_bag_log().id, "--episode", "9"]
    text = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert "Held-out check on 8 bags of 2 episodes" in text and "Do not rely" in text
    record = json.loads(CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout)
    assert record["check"]["error"] == pytest.approx(record["check"]["mean_reward_error"])
    assert Path(record["plot"]).name == "relabel-2.png" and Path("relabel.png").read_bytes().startswith(b"\x89PNG")
    assert "benchbags relabel even-split --dataset" in CliRunner().invoke(app, ["show", record["id"]]).stdout
