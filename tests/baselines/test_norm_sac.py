"""`norm-sac`: its buffers, its scaling, the timing of its labels and its actor, and complete runs."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchbags import BenchbagsError, evaluate, train
from benchbags.baselines import REWARD_MODELS, load_baseline
from benchbags.baselines.learners.bag_buffer import BagBuffer
from benchbags.baselines.learners.base import LearnerContext, LearnerSettings
from benchbags.baselines.learners.categorical_critics import CategoricalCritics
from benchbags.baselines.learners.norm_sac import PRESET, NormSAC, NormSACSettings
from benchbags.baselines.learners.rollout_buffer import RolloutBuffer
from benchbags.baselines.learners.streaming import StreamingLoop
from benchbags.baselines.learners.streaming_replay import StreamingReplayBuffer
from benchbags.baselines.nn.normalization import ReturnScaler, SparseAwareNormalizer
from benchbags.baselines.rewards.linear import Linear
from benchbags.datasets.segments import BagTable
from benchbags.supervision.bags import BagConfig
from benchbags.tracks.online import Online
from benchbags.tracks.run import PrivilegedRun, Run
from benchbags.tracks.track import Cell
from tests.baselines.test_learners import CPU, DEVICES, CountingEnv, MatchingEnv, compute_action_errors
from tests.evaluation.test_checkpointing import interrupt_after, read_metrics_and_weights
from tests.tracks.test_user_environments import QUICK_OPTIONS, register_dial_env  # noqa: F401
from tests.tracks.test_user_environments import get_tiny_params as get_dial_params

TINY = {"width": 8, "batch_size": 16, "environments": 2, "warm_up": 2_000, "updates_per_step": 0.02}
TINY_MODEL = {"first_round_updates": 5, "round_updates": 3, "fit_interval": 600, "model_width": 8}


def get_tiny_params(name, **changes):
    defaults = load_baseline(name)[0].DEFAULTS
    return {key: value for key, value in (TINY | TINY_MODEL | changes).items() if key in defaults}


def train_on_toy(name, bag_length, steps, **changes):
    """Train on `MatchingEnv`, whose episodes have 30 steps, with two environments and rounds of 20 steps."""
    agent = load_baseline(name)[0]
    params = agent.DEFAULTS | get_tiny_params(name, **{"warm_up": 60, "round_steps": 20} | changes)
    return agent.learn_online_seeds(MatchingEnv([0], bag_length), [Run(0, "cpu", params, steps)])


def record_after(monkeypatch, owner, method_name, get_value):
    """Return a list that gets `get_value(self, *arguments)` after each call of the method."""
    values, method = [], getattr(owner, method_name)

    def call(*arguments):
        result = method(*arguments)
        values.append(get_value(*arguments))
        return result

    monkeypatch.setattr(owner, method_name, call)
    return values


@given(st.integers(1, 3), st.integers(1, 4), st.integers(3, 20), st.integers(1, 20))
def test_n_step_return_stops_at_episode_end_or_unlabeled_step(num_envs, n_step, duration, added_duration):
    rollouts = RolloutBuffer(CountingEnv(2 * num_envs), 2, duration * num_envs, None)
    rollouts.collect(lambda _, actions: actions, np.zeros((duration, 2, num_envs, 1)))
    replay = StreamingReplayBuffer(rollouts, n_step, torch.tensor([0.9, 0.5]).view(2, 1, 1))
    indices = np.arange(min(duration, added_duration) * num_envs)
    for part in np.array_split(indices, 2):
        replay.set_rewards([(part, rewards[part]) for rewards in rollouts.columns["rewards"]])
    steps, episode_ends = rollouts.get_steps(1, indices), rollouts.get_episode_ends(1, indices)
    np.testing.assert_array_equal(steps.next_observations[:], steps.observations + 1)
    batch = replay.get_transitions(torch.from_numpy(indices).repeat(2, 1))
    for index, (state, _, reward, next_state, discount) in enumerate(zip(*(part[1, 0] for part in batch), strict=True)):
        span = min(n_step, 1 + np.append(episode_ends[index::num_envs][:-1], True).argmax())
        assert (state, next_state) == (steps.observations[index, 0], state + span)
        assert reward == pytest.approx(sum(0.5**offset * (state + offset) for offset in range(span)))
        assert discount == 0.5**span * (next_state % 7 != 0)


def test_set_rewards_replaces_existing_reward():
    rollouts = RolloutBuffer(CountingEnv(2), 1, 8, None)
    rollouts.collect(lambda _, actions: actions, np.zeros((4, 1, 2, 1)))
    replay = StreamingReplayBuffer(rollouts, 1, torch.ones(1, 1, 1))
    replay.set_rewards([(np.array([1, 3]), np.array([10.0, 30.0]))])
    assert replay.set_rewards([(np.array([3, 0]), np.array([31.0, 5.0]))])[0].tolist() == [0]
    assert replay.sizes == [3]
    assert replay.get_transitions(torch.arange(3)[None]).rewards.flatten().tolist() == [10, 31, 5]


@pytest.mark.parametrize(("bag", "gap"), [("1", None), ("4-9", "-3..3"), ("12", "-11"), ("episode", None)])
def test_bag_buffer_holds_every_closed_bag_once_and_contiguously(bag, gap):
    runs = [PrivilegedRun(seed, steps=600, task="hopper") for seed in range(2)]
    (envs,) = Online(Cell.from_task("hopper", BagConfig.parse(bag, gap)), None, True, 1, 1).prepare_inputs(runs, True)
    rollouts, rng = RolloutBuffer(envs.repeat(3), 2, 600, None), np.random.default_rng(0)
    bags = BagBuffer(rollouts)
    for _ in range(100):
        rollouts.collect(lambda _, actions: actions, rng.uniform(-1, 1, (2, 2, 3, 3)))
        bags.add_closed_bags(1)
    data, open_steps = bags.get_data(1), bags.get_open_steps(1)
    closed_steps, rows = bags.drop_duplicates(1, 0, np.arange(len(data)))
    assert sorted([*closed_steps, *open_steps]) == list(range(600)) and len(closed_steps) > 400
    np.testing.assert_array_equal(data.observations[rows], rollouts.observations[1, closed_steps])
    continues = ~(data.terminations | data.truncations)[:-1]
    np.testing.assert_array_equal(data.next_observations[:-1][continues], data.observations[1:][continues])

    true_rewards = dict(zip(map(bytes, rollouts.observations[1, :600]), rollouts.get_true_rewards(1), strict=True))
    table = BagTable.from_data(data)
    assert len(table.rewards) == np.count_nonzero(rollouts.columns["bag_length"][1, closed_steps])
    sums = table.sum_per_bag(np.array([true_rewards[bytes(observation)] for observation in data.observations]))
    np.testing.assert_allclose(sums, table.rewards, atol=1e-4)


def create_critics(**settings):
    rngs = [np.random.default_rng(seed) for seed in range(2)]
    return CategoricalCritics(5, LearnerSettings(width=16, **settings), rngs, CPU)


def test_categorical_critic_equals_a_plain_network_with_rms_norm():
    torch.manual_seed(0)
    critics, states = create_critics(), torch.randn(2, 3, 8)
    actions = torch.randn(2, 2, 8, requires_grad=True)
    w1, w2, w3, b1, b2, b3 = (parameter[3] for parameter in critics.network.parameters.values())
    features = w2 @ (w1 @ torch.cat((states[1], actions[1])) + b1).relu() + b2
    logits = w3 @ torch.nn.functional.rms_norm(features.T, (16,), eps=1e-6).T.relu() + b3
    expected, actual = torch.linspace(-5, 5, 51) @ logits.softmax(0), critics(states, actions, frozen=True)[1, 1, 0]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(values.sum(), actions) for values in (actual, expected)))
    torch.testing.assert_close(critics.compute_target_values(states, actions)[1, 1, 0], expected)


def test_categorical_critic_fits_clipped_targets():
    torch.manual_seed(0)
    critics, states, actions = create_critics(learning_rate=0.02), torch.randn(2, 3, 4), torch.randn(2, 2, 4)
    targets = torch.tensor([-3.33, 0.07, 1.5, 100.0]).expand(2, 1, 4)
    for _ in range(300):
        critics.train_step(states, actions, targets)
    values = critics(states, actions).detach()
    assert (values - targets)[..., :3].abs().max() < 0.03 and (values[..., 3] - 5).abs().max() < 0.15
    torch.testing.assert_close(critics.network.weights[1].norm(dim=2), torch.ones(4, 16))


def test_first_termination_switches_the_settings_of_its_run_only():
    sac = NormSAC(NormSACSettings(**PRESET.defaults), LearnerContext(1, 1, [0, 1], 10, CPU))
    rollouts = RolloutBuffer(CountingEnv(2), 2, 5, None)
    rollouts.collect(lambda _, actions: actions, np.zeros((5, 2, 1, 1)))
    for run_index, indices in enumerate((np.arange(3), np.arange(4))):  # the fourth step terminates
        sac.observe_steps(run_index, rollouts.get_steps(0, indices))
    assert sac.get_target_entropy().tolist() == [0, -0.5]
    assert sac.discounts.flatten().tolist() == pytest.approx([0.99, 0.995])
    assert sac.log_alpha.exp().flatten().tolist() == pytest.approx([0.1, 0.005])
    assert sac._combine_twins(torch.tensor([1.0, 3.0]).view(2, 1, 1, 1)).flatten().tolist() == [2, 1]


def test_sparse_inputs_are_scaled_by_their_largest_magnitude():
    dense = np.tile([-3.0, 3.0], 4)
    rows = np.column_stack((dense, dense / 1000, np.array([0, 0, 0, 1, 1, 1, 1, -2]), np.zeros(8)))
    normalizer = SparseAwareNormalizer(4, CPU, floor=0.1)
    normalizer.add(rows)
    assert normalizer.scale.tolist() == pytest.approx([3, 0.1, 8, 4])
    normalizer.add(np.ones((100, 4)))
    assert normalizer.scale[2] == 8


def test_return_scale_resets_at_episode_end():
    scaler = ReturnScaler(2, 2)
    scaler.add(1, np.array([4.0, 8.0, 4.0]), np.array([0, 1, 0]), np.array([False, True, False]), 0.5)
    scaler.add(1, np.array([-20.0, 1.0]), np.array([0, 1]), np.array([False, False]), 0.5)
    assert scaler.get_scale(1) == pytest.approx(np.std([4, 8, 6, -17, 1]))
    scaler.add(0, np.zeros(2), np.arange(2), np.ones(2, bool), 0.5)
    assert scaler.get_scale(0) == 1
    scaler.add(0, np.full(1000, 10.0), np.zeros(1000, int), np.ones(1000, bool), 0.5)
    assert scaler.get_scale(0) == 2


def test_return_scale_equals_that_of_a_sequential_recursion():
    rng, scaler, current, history = np.random.default_rng(0), ReturnScaler(1, 3), np.zeros(3), []
    for count in (1, 300, 2, 77):
        steps = rng.normal(1, 1, count), rng.integers(3, size=count), rng.random(count) < 0.03
        scaler.add(0, *steps, 0.9)
        for reward, env_index, ended in zip(*steps, strict=True):
            history.append(0.9 * current[env_index] + reward)
            current[env_index] = 0 if ended else history[-1]
        assert scaler.get_scale(0) == pytest.approx(max(np.std(history), np.abs(history).max() / 5))


def test_relabeling_resets_reward_scale(monkeypatch):
    predict = Linear.predict_rewards

    def predict_with_early_outliers(model, run_index, data, steps):
        return predict(model, run_index, data, steps) * (1e6 if len(scales) == 1 else 1)

    monkeypatch.setattr(Linear, "predict_rewards", predict_with_early_outliers)
    scales = record_after(
        monkeypatch, StreamingLoop, "relabel_steps", lambda loop, _: loop._learner._reward_scale.item()
    )
    train_on_toy("linear-norm-sac", 5, 120, relabel_interval=120)
    assert scales[1] > 1e4 * scales[0] and scales[-1] < 3 * scales[0]


@pytest.mark.parametrize(
    ("name", "expected_sizes"),
    [
        ("rrd-norm-sac", [60, 80, 100, 120, 140]),
        ("norm-sac", [60, 60, 90, 120, 120]),
        ("ircr-norm-sac", [60, 60, 90, 120, 120]),
    ],
)
def test_steps_enter_replay_as_soon_as_labeled(name, expected_sizes, monkeypatch):
    sizes = record_after(monkeypatch, StreamingLoop, "relabel_steps", lambda loop, _: loop._replay.sizes[0])
    train_on_toy(name, 15, 140)
    assert sizes == expected_sizes


@pytest.mark.parametrize("name", ["norm-sac", "ircr-norm-sac", "bagfit-norm-sac", "rbt-small-norm-sac"])
def test_rounds_between_relabelings_read_only_new_steps(name, monkeypatch):
    scanned_sizes, scan = [], BagTable.from_data
    monkeypatch.setattr(BagTable, "from_data", lambda data, *stop: scanned_sizes.append(len(data)) or scan(data, *stop))
    scan_counts = record_after(monkeypatch, StreamingLoop, "relabel_steps", lambda *_: len(scanned_sizes))
    added_counts = record_after(monkeypatch, StreamingReplayBuffer, "set_rewards", lambda _, labels: len(labels[0][0]))
    train_on_toy(name, 5, 400)
    assert max(scanned_sizes[scan_counts[2] :], default=0) <= 20
    assert set(added_counts[2:]) == {20}


@pytest.mark.parametrize("name", ["bagfit-norm-sac", "diaster-norm-sac", "rbt-small-norm-sac"])
def test_new_and_relabeled_rewards_have_same_units(name, monkeypatch):
    rewards = record_after(monkeypatch, StreamingReplayBuffer, "set_rewards", lambda _, labels: labels[0][1])
    train_on_toy(name, 5, 500, warm_up=300, round_steps=100, first_round_updates=100)
    assert rewards[-1].mean() == pytest.approx(rewards[-2].mean(), abs=0.15) and rewards[-1].mean() < -0.25


def test_collection_lags_updates_by_one_round(monkeypatch):
    trained = record_after(monkeypatch, NormSAC, "update", lambda sac, *_: sac.actor.biases[0].flatten().tolist())
    acting = record_after(monkeypatch, NormSAC, "act", lambda sac, *_: sac._host_actor.biases[0].flatten().tolist())
    train_on_toy("norm-sac", 1, 140)
    # Each round makes one update, and each round after the warm-up calls `act` 10 times.
    assert (len(trained), len(acting)) == (5, 40)
    assert acting[0] not in trained
    assert acting[10:] == [bias for bias in trained[:3] for _ in range(10)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("scale", [pytest.param(1e-3, marks=pytest.mark.slow), 1e3])
def test_norm_sac_solves_toy_problem_at_any_reward_scale(device, scale):
    errors = compute_action_errors("norm-sac", MatchingEnv([0, 1], 1, scale), [0, 1], device, steps=6000)
    assert abs(errors).mean(1).max() < 0.1


def test_norm_sac_solves_toy_problem_from_bags():
    params = {"model_width": 32, "model_learning_rate": 3e-3, "round_updates": 50, "fit_interval": 1000}
    assert abs(compute_action_errors("rrd-norm-sac", MatchingEnv([0], 10), [0], steps=6000, **params)).mean() < 0.12


@pytest.mark.parametrize(
    "model", ["bagfit", *(pytest.param(model, marks=pytest.mark.slow) for model in ("oracle", "ircr", "rbt-small"))]
)
def test_resumed_run_equals_uninterrupted_run(model, workspace, monkeypatch):
    name = f"{model}-norm-sac"
    params = get_tiny_params(name, relabel_interval=700)
    flags = {"task": "hopper", "bag": "5-20", "bag_gap": "-2..2", "steps": 3301, "seed": 3, "params": params}
    uninterrupted = train(name, out="uninterrupted", **flags)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, 3)
        train(name, out="resumed", **flags)
    assert read_metrics_and_weights(train(name, out="resumed", **flags)) == read_metrics_and_weights(uninterrupted)


def test_oracle_does_not_depend_on_the_bags(workspace):
    flags = {"task": "hopper", "steps": 2400, "params": get_tiny_params("oracle-norm-sac")}
    results = [train("oracle-norm-sac", out=f"bag-{bag}", bag=bag, **flags) for bag in (7, "episode")]
    assert read_metrics_and_weights(results[0]) == read_metrics_and_weights(results[1])


@pytest.mark.parametrize("model", [model for model in REWARD_MODELS if model != "rbt"])
def test_every_reward_model_runs_on_a_custom_environment(model):
    name = f"{model}-norm-sac"
    result = evaluate(name, task="Dial-v0", expert_return=0, steps=900, params=get_dial_params(name), **QUICK_OPTIONS)
    assert np.isfinite(result.score) and result.cells[0].curves[0][-1][0] > 750


def test_warm_up_grows_to_hold_a_long_episode():
    flags = QUICK_OPTIONS | {
        "task": "Dial-v0(max_episode_steps=2100)",
        "bag": "episode",
        "episodes": 1,
        "expert_return": 0,
    }
    result = evaluate("ircr-norm-sac", steps=4400, params=get_dial_params("norm-sac"), **flags)
    assert result.cells[0].curves[0][0][0] == 4200


def test_custom_reward_model_is_called_once_per_relabel_interval(workspace):
    (workspace / "mine.py").write_text(
        "def assign_credit(data, run):\n"
        "    with open('sizes.txt', 'a') as file:\n"
        "        print(len(data), file=file)\n"
        "    return data.rewards\n"
    )
    params = {f"learner.{key}": value for key, value in (TINY | {"relabel_interval": 1_000}).items()}
    flags = {"task": "cartpole-swingup", "bag": 40, "steps": 4_100, "seeds": 1, "episodes": 1}
    evaluate("mine", learner="norm-sac", params=params, **flags)
    assert (workspace / "sizes.txt").read_text().split() == ["2000", "2960", "4000"]


def test_round_shorter_than_the_environment_count_is_refused():
    with pytest.raises(BenchbagsError, match="round_steps=1 must be at least environments=2"):
        train_on_toy("norm-sac", 5, 200, round_steps=1)
