import minari
import numpy as np
import pytest

import benchbags
from benchbags import BenchbagsError


@pytest.fixture
def dataset():
    return benchbags.make_dataset(task="hopper", demonstrator="expert:3,weak:2", epsilon=0.3, steps=200, draws=3)


def test_each_draw_is_complete_sample(dataset):
    data, truth = benchbags.load(dataset), benchbags.load_truth(dataset)
    assert dataset.id == "local/hopper/mixed-uniform30-3x200-v0"
    assert (data.terminations | data.truncations).reshape(3, 200)[:, -1].all()
    assert (truth.demonstrator.reshape(3, 200) == 2).sum(1).tolist() == [120] * 3
    assert len(np.unique(data.observations, axis=0)) == 600
    benchbags.verify(dataset, replay=True)


def test_run_receives_only_its_draw(dataset, workspace):
    (workspace / "stacked.py").write_text(
        "import numpy as np\n"
        "def imitate_seeds(data, runs):\n"
        "    for run in runs:\n"
        "        np.save(f'received{run.seed}', data.actions)\n"
        "    return [lambda observations: np.zeros((len(observations), 3))] * len(runs)\n"
    )
    benchbags.evaluate("stacked.py", dataset=dataset, seeds=4, episodes=1, out=None)
    received = [np.load(workspace / f"received{seed}.npy") for seed in range(4)]
    np.testing.assert_array_equal(received, benchbags.load(dataset).actions.reshape(3, 200, 3)[[0, 1, 2, 0]])


@pytest.mark.parametrize("agent", ["bcnd", "rbc", "mixture-bc", "oracle-bc"])
def test_stacked_runs_use_separate_draws(dataset, agent, workspace):
    options = {"dataset": dataset, "params": {"epochs": 4, "width": 8}}
    stacked = benchbags.evaluate(agent, seeds=2, episodes=1, out=None, **options)
    benchbags.train(agent, seed=1, out="alone", **options)
    alone = benchbags.evaluate("alone", episodes=1, out=None)
    assert stacked.cells[0].returns[1] == pytest.approx(alone.cells[0].returns[0], rel=1e-3)


def test_draws_over_step_limit_raise():
    with pytest.raises(BenchbagsError, match="draws"):
        benchbags.make_dataset(task="hopper", steps="20M", draws=2)


def test_minari_episode_metadata_has_the_draw(dataset):
    storage = minari.load_dataset(dataset.id).storage
    episodes = list(storage.get_episode_metadata(range(dataset.episodes)))
    draws = np.repeat([episode["draw"] for episode in episodes], [episode["total_steps"] for episode in episodes])
    np.testing.assert_array_equal(draws, np.arange(600) // 200)


@pytest.mark.parametrize("function", ["assign_credit", "learn_offline"])
def test_bagged_run_receives_only_its_draw(function, workspace):
    dataset = benchbags.make_dataset(task="hopper", epsilon=0.3, bag=10, steps=200, draws=2)
    output = "data.rewards" if function == "assign_credit" else "lambda states: np.zeros((len(states), 3))"
    (workspace / "recorder.py").write_text(
        f"import numpy as np\ndef {function}(data, run):\n"
        f"    np.save(f'received{{run.seed}}', data.rewards)\n    return {output}\n"
    )
    benchbags.evaluate("recorder.py", dataset=dataset, seeds=3, out=None)
    received = [np.load(workspace / f"received{seed}.npy") for seed in range(3)]
    np.testing.assert_array_equal(received, benchbags.load(dataset).rewards.reshape(2, 200)[[0, 1, 0]])
    assert dataset.card.format_version >= 4  # a version 3 reader would give every run all the draws


@pytest.mark.parametrize(("agent", "expected"), [("oracle", 100), ("even-split", 0)])
def test_credit_is_scored_on_each_draw(agent, expected):
    dataset = benchbags.make_dataset(task="hopper", epsilon=0.3, bag=10, bag_noise=0.3, steps=200, draws=3)
    result = benchbags.evaluate(agent, dataset=dataset, out=None)
    np.testing.assert_allclose(result.scores, [[expected] * 3], atol=1e-6)
    assert len({metrics["even_split_error"] for metrics in result.cells[0].metrics}) == 3
