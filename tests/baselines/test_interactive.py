"""Each baseline of the interactive track on a toy problem, compared with an ablation of its main idea."""

from functools import partial

import numpy as np
import pytest
import torch

from benchbags import BenchbagsError
from benchbags.baselines import load_baseline
from benchbags.baselines.interactive.discriminators import compute_input_gradient
from benchbags.baselines.interactive.gail import GAIL
from benchbags.baselines.interactive.t_rex import TREX
from benchbags.baselines.learners.episode_buffer import EpisodeBuffer
from benchbags.baselines.nn.networks import StackedMLP
from benchbags.tracks.run import PrivilegedRun
from tests.baselines.smoke_training import INTERACTIVE_GRAPH_COUNTS, train_smoke_run
from tests.baselines.toy_problems import LINE_HORIZON, LINE_PROBES, LineEnv, make_line_data

SETTINGS = {"width": 32, "batch_size": 64, "learning_rate": 6e-3, "discount": 0.9, "warm_up": 640, "round_steps": 320}
SETTINGS |= {"updates_per_step": 0.25, "epochs": 20, "model_width": 16, "first_round_updates": 100, "members": 3}
TERMINATING = {"speed": 0.3, "limit": 1}


def train_policy(name, data, env_kwargs=None, step_count=1920, **params):
    agent = load_baseline(name)[0]
    settings = {key: (SETTINGS | params).get(key, default) for key, default in agent.DEFAULTS.items()}
    runs = [PrivilegedRun(0, "cpu", settings, step_count, task="toy", get_good_steps=lambda: data.is_good)]
    if hasattr(agent, "imitate_seeds"):
        return agent.imitate_seeds(data, runs)[0]
    return agent.imitate_online_seeds(data, LineEnv(**env_kwargs or {}), runs)[0]


def learn_mean_action(*args, **kwargs):
    return train_policy(*args, **kwargs)(LINE_PROBES).mean()


def run_episodes(policy, env_kwargs):
    """Return the mean length and the mean final position of eight episodes."""
    env = LineEnv(range(8), **env_kwargs)
    is_running, lengths, final_positions = np.ones(8, bool), np.zeros(8), np.zeros(8)
    positions = env.reset()[0]
    for _ in range(LINE_HORIZON):
        positions, _, terminations, _, _ = env.step(policy(positions))
        lengths += is_running
        final_positions[is_running] = positions[is_running, 0]
        is_running &= ~terminations
    return lengths.mean(), final_positions.mean()


@pytest.fixture(scope="module")
def mostly_bad_data():
    return make_line_data([0.6] * 16 + [-0.6] * 32)


def test_gail_imitates_the_majority(mostly_bad_data):
    assert learn_mean_action("gail", make_line_data([0.6] * 10)) > 0.4
    assert learn_mean_action("gail", mostly_bad_data) < 0


@pytest.mark.parametrize(("name", "params"), [("2iwil", {}), ("ic-gail", {"least_share": 0.3}), ("oracle-gail", {})])
def test_labeled_gail_imitates_the_good_minority(mostly_bad_data, name, params):
    assert learn_mean_action(name, mostly_bad_data, **params) > 0.2


@pytest.mark.parametrize("name", ["dwbc", "isw-bc"])
def test_labeled_cloning_imitates_the_good_minority(mostly_bad_data, name):
    assert learn_mean_action("bc-large", mostly_bad_data) < 0
    assert learn_mean_action(name, mostly_bad_data, penalty=0.0, classifier_epochs=30) > 0.35


def test_dwbc_uses_unlabeled_good_steps(mostly_bad_data):
    """With alpha=4, the labeled steps have little weight of their own."""
    assert learn_mean_action("dwbc", mostly_bad_data, alpha=4.0, model_learning_rate=3e-3) > 0.35


def test_t_rex_extrapolates_along_the_ranks():
    env_kwargs = {"speed": 0.1}
    data = make_line_data(np.linspace(-0.2, 0.2, 12), **env_kwargs)
    assert learn_mean_action("t-rex", data, env_kwargs) > 0.45
    data.ranks = data.ranks[::-1]
    assert learn_mean_action("t-rex", data, env_kwargs) < -0.45


def test_dril_stays_where_the_ensemble_agrees():
    env_kwargs = {"speed": 0.2}
    data = make_line_data([0.5] * 200, max_length=4, action_std=0.3, **env_kwargs)
    train_dril = partial(train_policy, "dril", data, env_kwargs, actor_learning_rate=3e-3)
    _, final_position = run_episodes(train_dril(cloning_weight=1.0), env_kwargs)
    _, cloning_final_position = run_episodes(train_dril(cloning_weight=1e6), env_kwargs)
    assert abs(final_position) < cloning_final_position / 2


def test_mixture_rex_learns_to_avoid_termination(monkeypatch):
    """The demonstrations are too short to reach the limit, which their clone crosses."""
    data = make_line_data([0.15] * 40, max_length=5, **TERMINATING)
    params = {"actor_learning_rate": 3e-3, "cloning_weight": 1.0, "warm_up": 1280}
    train_mixture_rex = partial(train_policy, "mixture-rex", data, TERMINATING, 2560, **params)
    assert run_episodes(train_mixture_rex(), TERMINATING)[0] > 36
    monkeypatch.setattr(
        TREX, "predict_rewards", lambda self, run_index, data, steps: np.zeros(steps.stop - steps.start)
    )
    assert run_episodes(train_mixture_rex(), TERMINATING)[0] < 30


def test_gail_has_no_survival_bias(monkeypatch):
    data = make_line_data([0.8] * 100, **TERMINATING)
    assert run_episodes(train_policy("gail", data, TERMINATING), TERMINATING)[0] < 10
    monkeypatch.setattr(GAIL, "compute_absorbing_reward", lambda *args: 0.0)
    assert run_episodes(train_policy("gail", data, TERMINATING), TERMINATING)[0] > 25


def test_reward_offset_does_not_change_the_policy(monkeypatch):
    data = make_line_data([-0.3, 0.1, 0.5] * 5, **TERMINATING)
    expected, predict_chunk = learn_mean_action("t-rex", data, TERMINATING, 960), TREX.predict_chunk
    monkeypatch.setattr(TREX, "predict_chunk", lambda *args: predict_chunk(*args) + 8)
    assert learn_mean_action("t-rex", data, TERMINATING, 960) == pytest.approx(expected, abs=1e-3)


def test_input_gradient_matches_autograd():
    network = StackedMLP((3, 8, 8, 1), "relu", [np.random.default_rng(seed) for seed in (0, 1)], torch.device("cpu"))
    inputs = torch.randn(2, 3, 5, requires_grad=True)
    [expected] = torch.autograd.grad(network(inputs).sum(), inputs)
    torch.testing.assert_close(compute_input_gradient(network, inputs), expected)


def test_truncated_episode_continues_from_its_last_state():
    buffer = EpisodeBuffer(LineEnv([0, 1], speed=1.0), 1, 100, None)
    for _ in range(2):
        buffer.collect(lambda _, actions: actions, np.full((3, 1, 2, 1), 0.25))
        buffer.truncate_episodes()
    data = buffer.get_completed_steps(0)
    assert np.flatnonzero(data.truncations).tolist() == [2, 5, 8, 11]
    np.testing.assert_allclose(data.next_observations[:], data.observations + 0.25, atol=1e-6)
    np.testing.assert_array_equal(data.observations[6], data.next_observations[2])


@pytest.mark.parametrize(
    ("name", "labels", "message"),
    [
        ("t-rex", {"ranks": np.zeros(4, int)}, "all episodes have the same rank"),
        ("isw-bc", {"confidence": np.resize([0, np.nan], 160)}, "needs steps with confidence=1"),
        ("oracle-gail", {"is_good": np.zeros(160, bool)}, "nothing to imitate"),
    ],
)
def test_uninformative_labels_are_rejected(name, labels, message):
    vars(data := make_line_data([0.0, 0.1, 0.2, 0.3])).update(labels)
    with pytest.raises(BenchbagsError, match=message):
        train_policy(name, data)


@pytest.mark.parametrize("name", INTERACTIVE_GRAPH_COUNTS)
def test_run_is_independent_of_its_batch(name):
    batched, single = train_smoke_run(name, "cpu", (0, 1)), train_smoke_run(name, "cpu", (1,))
    np.testing.assert_allclose(batched[1], single[0], atol=2e-3)
