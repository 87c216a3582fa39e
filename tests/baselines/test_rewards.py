"""The reward models, on toy data whose step rewards are known."""

import itertools

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from benchbags import BenchbagsError
from benchbags._util.progress import ignore_progress
from benchbags.baselines.learners.reward_cache import RewardCache
from benchbags.baselines.rewards import bagfit, linear, rbt, rrd
from benchbags.baselines.rewards.bagfit import Bagfit
from benchbags.baselines.rewards.diaster import Diaster, StackedGRU
from benchbags.baselines.rewards.nonparametric import IRCR, EvenSplit
from benchbags.baselines.rewards.rbt import SmallRBT
from benchbags.baselines.rewards.rrd import RRD
from benchbags.datasets.data import Data
from benchbags.datasets.segments import BagTable, find_episode_stops
from benchbags.supervision.bags import BagConfig
from benchbags.tracks.credit import CreditScorer
from benchbags.tracks.run import Run
from tests.baselines.cuda_fakes import check_cuda_path
from tests.supervision.test_bags import bag_layouts

BOX = gymnasium.spaces.Box(-1, 1, (1,))
QUICK_RRD = {"model_updates": 600, "sampled_fraction": 1.0, "model_width": 32, "model_learning_rate": 0.01}
QUICK_RBT = {"model_updates": 300, "window": 20, "windows_a_sample": 1, "batch_steps": 200}
TINY = {
    RRD: {"model_width": 8, "model_batch_steps": 32, "sampled_steps": 16, "unbiased": True},
    Bagfit: {"model_width": 8, "model_batch_steps": 32, "members": 2},
    Diaster: {"model_width": 8, "gru_width": 4, "batch_bags": 3},
    SmallRBT: {
        "model_width": 8,
        "layers": 2,
        "heads": 2,
        "dropout": 0.2,
        "window": 8,
        "windows_a_sample": 2,
        "batch_steps": 80,
    },
}
episode_lengths = st.lists(st.integers(1, 60), min_size=1, max_size=5)


def make_toy_data(lengths, **layout):
    """Return data and its rewards 10 + s[0] + 2a. The state drifts, and its other two features are irrelevant."""
    rng, steps = np.random.default_rng(0), sum(lengths)
    states = 3 + lfilter([0.3], [1, -0.95], rng.normal(size=(steps + 1, 3)), axis=0).astype("f")
    actions = rng.uniform(-1, 1, (steps, 1)).astype("f")
    true_rewards, stops = 10 + states[:-1, 0] + 2 * actions[:, 0], np.cumsum(lengths)
    bagged = [
        BagConfig.parse(**layout).aggregate_episode(episode, rng) for episode in np.split(true_rewards, stops[:-1])
    ]
    bag_rewards, bag_length = map(np.concatenate, zip(*bagged, strict=True))
    ends = np.isin(np.arange(1, steps + 1), stops)
    return Data(states[:-1], actions, states[1:], ends, ends & False, BOX, BOX, bag_rewards, bag_length), true_rewards


def take_first_steps(data, steps):
    return Data(**{key: value[:steps] if isinstance(value, np.ndarray) else value for key, value in vars(data).items()})


def create_model(model_type, seeds=(0,), device="cpu", **changes):
    return model_type(model_type.settings_type(**changes), [Run(seed, device) for seed in seeds], 3, 1)


def compute_credit_score(model, data, true_rewards):
    rewards = model.assign_credit(data, ignore_progress)[0]
    return CreditScorer(BagTable.from_data(data), true_rewards, "toy")(rewards)["credit_score"]


def flatten_optimizer_state(model, run_index=0):
    """Return one run's parameters and Adam moments as one vector."""
    tensors = [tensor for name, tensor in model.optimizer.state.items() if name != "steps"]
    return torch.cat([tensor.detach().chunk(len(model.runs))[run_index].flatten() for tensor in tensors]).cpu().numpy()


def to_single_window(model, data):
    states = model.normalizers[0](data.observations)
    return states[None, None], torch.from_numpy(data.actions)[None, None]


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        (SmallRBT, QUICK_RBT),
        pytest.param(SmallRBT, QUICK_RBT | {"window": 5, "windows_a_sample": 8}, marks=pytest.mark.slow),
        pytest.param(SmallRBT, QUICK_RBT | {"bidirectional": False}, marks=pytest.mark.slow),
        (RRD, QUICK_RRD),
        (Diaster, {"model_updates": 200, "gru_width": 8, "model_width": 16, "model_learning_rate": 0.02}),
        (Bagfit, {"model_updates": 300, "model_batch_steps": 500}),
    ],
)
def test_step_rewards_are_recovered(model_type, changes):
    data, true_rewards = make_toy_data([100] * 60, bag="5-15", bag_gap="-2..2")
    assert compute_credit_score(create_model(model_type, **changes), data, true_rewards) > 75


@given(st.integers(0, 1_000), st.integers(2, 12), st.sampled_from([0.01, 1, 10]))
def test_ridge_penalty_minimizes_the_leave_one_out_error(seed, example_count, noise):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(example_count + 4, 4))
    targets = features.sum(1) + noise * rng.normal(size=len(features))

    def solve(rows, penalty):
        return np.linalg.solve(features[rows].T @ features[rows] + penalty * np.eye(4), targets[rows] @ features[rows])

    def compute_error(penalty):
        held_out = np.eye(len(features), dtype=bool)
        return sum((features[row] @ solve(~row, penalty) - targets[row]).item() ** 2 for row in held_out)

    best = min(np.linalg.norm(features, 2) ** 2 * linear._RELATIVE_PENALTIES, key=compute_error)
    np.testing.assert_allclose(linear.fit_ridge(features, targets), solve(slice(None), best), atol=1e-5)


@pytest.mark.parametrize(("model_type", "changes"), [(linear.Linear, {}), (Bagfit, {"model_updates": 5})])
def test_linear_reward_is_recovered(model_type, changes):
    data = make_toy_data([100] * 20, bag=10)[0]
    true_rewards = 10 + data.next_observations[:, 0] - 2 * data.actions[:, 0] ** 2
    data.rewards[data.bag_length > 0] = BagTable.from_data(data).sum_per_bag(true_rewards)
    assert compute_credit_score(create_model(model_type, **changes), data, true_rewards) > 99


def test_bagfit_suppresses_bag_noise():
    data, true_rewards = make_toy_data([100] * 60, bag=10)
    noise = np.random.default_rng(1).normal(0, 5, 600)
    data.rewards[data.bag_length > 0] += noise
    model = create_model(Bagfit, model_updates=200, model_batch_steps=250, model_width=16)
    [rewards] = model.assign_credit(data, ignore_progress)
    assert BagTable.from_data(data).sum_per_bag(rewards - true_rewards).std() < noise.std() / 2


def test_ridge_with_limited_leverage_does_not_interpolate():
    features = np.random.default_rng(0).normal(size=(20, 18))
    targets = features.sum(1)
    unlimited, limited = (features @ linear.fit_ridge(features, targets, limit) - targets for limit in (1, 0.5))
    assert unlimited.std() < 1e-3 < 0.1 * targets.std() < limited.std()


def test_linear_incremental_fit_equals_single_fit():
    data = make_toy_data([50] * 8, bag="5-15", bag_gap="-2..2")[0]
    incremental, direct = create_model(linear.Linear), create_model(linear.Linear)
    for model, sizes in (incremental, (50, 50, 250, 400)), (direct, (400,)):
        for size in sizes:
            model.fit([take_first_steps(data, size)], 0)
    np.testing.assert_array_equal(incremental.weights, direct.weights)


def test_gru_reset_starts_from_a_zero_state():
    gru = StackedGRU(2, 4, [np.random.default_rng(0)], torch.device("cpu"))
    inputs = torch.arange(36.0).sin().view(1, 2, 6, 3)
    torch.nn.init.constant_(gru.parameters["output.weight.0"], 0.1)
    resets = (torch.arange(6) == 4)[None, :, None].expand(1, 6, 3)
    expected = gru(inputs[:, :, 4:], resets[:, :2])
    torch.testing.assert_close(gru(inputs, resets)[:, 4:], expected)
    assert not torch.allclose(gru(inputs, resets & False)[:, 4:], expected)


def test_even_split_keeps_the_task_units_for_a_learner():
    data, model = make_toy_data([20], bag=5)[0], create_model(EvenSplit)
    expected = data.rewards[4::5].repeat(5) / 5
    np.testing.assert_allclose(model.to_learner_rewards(data, model.predict_rewards(0, data, slice(0, 20))), expected)
    np.testing.assert_allclose(model.create_labeler(0, take_first_steps(data, 5))(data), expected)


def test_rbt_next_state_loss_trains_state_head():
    data, errors = make_toy_data([100] * 30, bag=10)[0], {}
    for is_enabled in (True, False):
        model = create_model(SmallRBT, **QUICK_RBT, next_state_loss=is_enabled, model_warm_up=10)
        model.fit([data], 100)
        windows = (part.view(1, -1, 20, part.shape[3]) for part in to_single_window(model, data))
        predicted = model.network(slice(None), *windows)[1].flatten(0, 2)
        errors[is_enabled] = (predicted - model.normalizers[0](data.next_observations)).square().mean().item()
    assert errors[True] < 0.3 < errors[False]


@pytest.mark.parametrize("bidirectional", [False, True])
def test_rbt_is_causal_except_for_bidirectional_read_out(bidirectional):
    data = make_toy_data([20], bag=5)[0]
    model = create_model(SmallRBT, layers=2, bidirectional=bidirectional, model_warm_up=1)
    model.fit([data], 3)
    before = model.network(slice(None), *to_single_window(model, data))
    data.observations[10:] += 3
    data.actions[10:] *= -1
    after = model.network(slice(None), *to_single_window(model, data))
    rewards, next_states = ((late - early)[0, 0].abs() for late, early in zip(after, before, strict=True))
    assert next_states[:10].max() < 1e-6 and next_states[10].max() > 1e-2
    assert (rewards[:10].max() > 1e-5) == bidirectional


def test_rbt_heads_see_the_current_state_without_attention():
    data, model = make_toy_data([20], bag=5)[0], create_model(SmallRBT)
    model.fit([data], 1)
    model.network.parameters["attention_out0.weight"].detach().zero_()
    before = model.network(slice(None), *to_single_window(model, data))[1]
    data.observations[10] += 3
    changes = (model.network(slice(None), *to_single_window(model, data))[1] - before)[0, 0].abs().amax(1)
    assert (changes > 1e-3).nonzero().flatten().tolist() == [10]


def test_rbt_dropout_masks_are_independent():
    network = create_model(SmallRBT, dropout=0.25).network
    keys = torch.tensor([[1234567890, -987654320]], dtype=torch.int32)
    inputs = torch.ones(1, 2_000, 32)
    outputs = torch.cat([network._apply_dropout(keys, inputs, mask_index).view(2, -1) for mask_index in range(3)])
    np.testing.assert_allclose((outputs == 0).float().mean(1), 0.25, atol=0.02)
    np.testing.assert_allclose(outputs.mean(1), 1, atol=0.03)
    np.testing.assert_allclose(outputs.corrcoef(), np.eye(6), atol=0.04)


def test_bagfit_penalty_removes_irrelevant_inputs():
    model = create_model(Bagfit, model_batch_steps=200, model_width=16, penalty=0.02)
    model.fit([make_toy_data([100] * 20, bag=10)[0]], 400)
    columns = model.network.weights[0][0].norm(dim=0)  # three states, the action, its square and three next states
    assert columns[[1, 2, 6, 7]].max() < 0.05 * columns[3]


def make_data_with_reward(reward, episodes, bag):
    """Return episodes of 100 steps whose rewards are `reward` of the centered first state feature."""
    data = make_toy_data([100] * episodes, bag=bag)[0]
    true_rewards = reward(data.observations[:, 0] - 3)
    data.rewards[data.bag_length > 0] = BagTable.from_data(data).sum_per_bag(true_rewards)
    return data, true_rewards


def test_bagfit_fits_mean_rather_than_median():
    is_rewarded = np.random.default_rng(1).random(4_000) < 0.3
    data = make_data_with_reward(lambda state: (state > 0) * is_rewarded * 1.0, 40, 1)[0]
    model = create_model(Bagfit, model_updates=800, model_batch_steps=1, model_width=16, bounded_members=0)
    model.fit([data], 800)
    rewards = model.predict_chunk(0, data, slice(0, len(data))).detach().numpy() * BagTable.from_data(data).reward_scale
    is_positive = data.observations[:, 0] > 3
    assert rewards[is_positive].mean() - rewards[~is_positive].mean() > 0.05


def test_bagfit_learns_reward_bounds():
    data, true_rewards = make_data_with_reward(lambda state: (2 * state).clip(0, 1), 60, 25)
    model = create_model(Bagfit, model_updates=400, model_batch_steps=250, model_width=16)
    bags = BagTable.from_data(data)
    assert compute_credit_score(model, data, true_rewards) > 70
    bounds = bagfit.clip_softly(torch.tensor([-100.0, 100.0]), model.log_bounds[0, 0].detach())
    np.testing.assert_allclose(bounds * bags.reward_scale + bags.mean_reward, [0, 1], atol=0.15)


@given(st.integers(1, 300), st.integers(1, 300))
def test_stratified_sample_covers_bag_evenly(length, max_count):
    count, rng = min(length, max_count), np.random.default_rng(0)
    starts, lengths, counts = (np.full(200, value) for value in (7, length, count))
    steps = bagfit.sample_stratified_steps(starts, lengths, counts, rng).reshape(200, count) - 7
    assert steps.min() >= 0 and steps.max() < length
    assert (abs(steps - (np.arange(count) + 0.5) * length / count) <= length / count / 2 + 1).all()
    assert count < length or (steps == np.arange(length)).all()


@pytest.mark.slow
def test_unbiased_rrd_recovers_rewards_from_two_steps_per_bag():
    data, true_rewards = make_toy_data([100] * 60, bag=10)
    biased, unbiased = (
        create_model(RRD, **QUICK_RRD, sampled_steps=2, unbiased=is_enabled) for is_enabled in (False, True)
    )
    assert (
        compute_credit_score(unbiased, data, true_rewards) > 80 > 55 > compute_credit_score(biased, data, true_rewards)
    )


@given(st.lists(st.floats(-5, 5), min_size=2, max_size=6), st.integers(2, 6))
def test_rrd_corrected_loss_is_unbiased(rewards, k):
    k = min(k, len(rewards))
    samples = torch.tensor(list(itertools.combinations(rewards, k)), dtype=torch.float64)
    last = torch.arange(k) == k - 1
    losses = rrd.compute_randomized_loss(samples, k * last, 2.0 * last)
    losses -= rrd.estimate_sampling_variance(samples, k * last, len(rewards) * last)
    assert losses.sum(1).mean().item() == pytest.approx((np.mean(rewards) - 2) ** 2, abs=1e-5)


@pytest.mark.parametrize("model_type", TINY)
@pytest.mark.parametrize("has_other_data", [False, True])
def test_stacked_runs_are_independent(model_type, has_other_data):
    data = make_toy_data([50, 7, 31], bag="3-9")[0]
    stacked, alone = (
        create_model(model_type, [0, 1], **TINY[model_type]),
        create_model(model_type, [1], **TINY[model_type]),
    )
    stacked.fit([make_toy_data([90, 60], bag=45)[0] if has_other_data else data, data], 3)
    alone.fit([data], 3)
    expected = alone.predict_rewards(0, data, slice(0, 88))
    np.testing.assert_allclose(stacked.predict_rewards(1, data, slice(0, 88)), expected, atol=1e-4)
    np.testing.assert_allclose(flatten_optimizer_state(stacked, 1), flatten_optimizer_state(alone), atol=1e-3)
    assert abs(flatten_optimizer_state(stacked, 0) - flatten_optimizer_state(alone)).max() > 0.1


@pytest.mark.parametrize("model_type", TINY)
def test_growing_data_reuses_one_cuda_graph(model_type):
    max_length = 16 if model_type is SmallRBT else 30  # A longer bag than RBT's sample changes the batch's shape.
    data = [make_toy_data(lengths, bag="episode")[0] for lengths in ([3, 5, 12, max_length], [6, 2, max_length - 5, 9])]

    def train(device):
        model = create_model(model_type, [0, 1], device, **TINY[model_type])
        for last_episode in (0, 2, 3):
            prefixes = [take_first_steps(run_data, find_episode_stops(run_data)[last_episode]) for run_data in data]
            model.fit(prefixes, 2 if last_episode else 4)
        return np.concatenate([model.predict_rewards(i, data[i], slice(0, len(data[i]))) for i in range(2)])

    assert check_cuda_path(train) == 1


def test_rbt_gradients_do_not_depend_on_chunk_size(monkeypatch):
    data, gradients = [make_toy_data([50, 7, 31, 90], bag=bag)[0] for bag in ("5-20", "10-40")], []
    for steps in (100_000, 60, 200):
        monkeypatch.setattr(rbt, "_CHUNK_SIZES", {"cpu": steps, "cuda": steps})
        model = create_model(SmallRBT, [0, 1], **TINY[SmallRBT])
        model.fit(data, 2)
        gradients.append({name: tensor for name, tensor in model.state.items() if name.startswith("exp_avg.")})
    for other in gradients[1:]:
        torch.testing.assert_close(other, gradients[0], atol=1e-5, rtol=1e-3)


@given(episode_lengths, bag_layouts(), st.integers(1, 40))
def test_rbt_truncated_bag_gets_even_split_target(lengths, layout, length):
    bags = BagTable.from_data(make_toy_data(lengths, **layout)[0])
    spans = {(start, stop): reward / (stop - start) for start, stop, reward in zip(*bags[:3], strict=True)}
    targets = rbt.get_bag_targets(bags, np.arange(bags.step_count), length)
    for start, (bag_length, bag_rewards) in enumerate(zip(*targets, strict=True)):
        expected = {}
        for (bag_start, end), mean in spans.items():
            if steps := range(max(bag_start, start), min(end, start + length)):
                expected.setdefault(steps[-1] - start, pytest.approx((len(steps), mean * len(steps)), rel=1e-5))
        assert {last: (bag_length[last], bag_rewards[last]) for last in np.flatnonzero(bag_length)} == expected


def test_rbt_samples_a_step_at_every_position():
    data, model = make_toy_data([40], bag=4)[0], create_model(SmallRBT, window=10, windows_a_sample=1)
    steps = np.concatenate([block[0][0] for block in model.sample_batches(0, data, np.random.default_rng(0), 20)])
    assert (steps == 15).any(0).all()


@given(episode_lengths, bag_layouts(), st.integers(1, 20))
def test_rbt_sample_contains_complete_bag(lengths, layout, window):
    data = make_toy_data(lengths, **layout)[0]
    model = create_model(SmallRBT, window=window, windows_a_sample=1, batch_steps=1)
    model.fit([data], 1)
    for steps, bag_length, *_ in model.sample_batches(0, data, np.random.default_rng(0), 10):
        assert ((bag_length == data.bag_length[steps]) & (bag_length > 0)).any()


def test_rbt_refuses_a_bag_above_its_limit():
    with pytest.raises(BenchbagsError, match="at most 32,000 steps, but a bag has 32,001"):
        create_model(SmallRBT).fit([make_toy_data([32_001], bag="episode")[0]], 1)


@pytest.mark.parametrize("model_type", [SmallRBT, Bagfit])
def test_new_data_does_not_change_predictions_between_fits(model_type):
    data, model = make_toy_data([100] * 4, bag=10)[0], create_model(model_type, **TINY[model_type])
    data.rewards[200:] *= 50
    model.fit([take_first_steps(data, 200)], 20)
    expected = model.predict_rewards(0, take_first_steps(data, 200), slice(0, 160))
    model.fit([data], 0)
    np.testing.assert_allclose(model.predict_rewards(0, data, slice(0, 160)), expected, atol=1e-4)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_rbt_renormalization_preserves_predictions(bidirectional):
    data = make_toy_data([100] * 4, bag=10)[0]
    model = create_model(SmallRBT, model_warm_up=1, bidirectional=bidirectional)
    data.rewards[200:] *= 50
    data.observations[200:] = 5 * data.observations[200:] + 7

    def predict():
        normalizer = model.normalizers[0]
        next_states = model.network(slice(None), *to_single_window(model, take_first_steps(data, 50)))[1].detach()
        return model.predict_rewards(0, data, slice(0, 200)), next_states * normalizer.scale + normalizer.mean

    model.fit([take_first_steps(data, 200)], 20)
    expected = predict()
    model.optimizer.step = lambda gradients, lr_factor: None
    model.fit([data], 1)
    assert model.compute_reward_scaling(0, data)[0] > 100
    for actual, before in zip(predict(), expected, strict=True):
        np.testing.assert_allclose(actual, before, atol=1e-3)


@pytest.mark.parametrize("model_type", [SmallRBT, Bagfit, Diaster])
def test_labeler_uses_reward_scaling_of_fitted_data(model_type):
    data, model = make_toy_data([100] * 2, bag=10)[0], create_model(model_type, **TINY[model_type])
    model.fit([data], 2)
    steps = take_first_steps(data, 16)
    steps.rewards, steps.bag_length = np.zeros(16, np.float32), np.zeros(16, np.int32)
    mean, scale = BagTable.from_data(data).mean_reward, BagTable.from_data(data).reward_scale
    expected = model.predict_normalized_rewards(0, data, slice(0, 16)) * scale + mean
    np.testing.assert_allclose(model.create_labeler(0, data)(steps), expected, atol=1e-4)


def test_rbt_does_not_inflate_a_rare_input():
    data, model = make_toy_data([1_000], bag=10)[0], create_model(SmallRBT)
    data.observations[:, 1] = np.arange(1_000) == 0
    model.fit([data], 1)
    assert model.normalizers[0](data.observations)[:, 1].max() <= 10


@pytest.mark.parametrize("round_steps", [200, 1_000, 3_000, 4_000])
@pytest.mark.parametrize(("model_type", "expected"), [(rbt.RBT, 120), (SmallRBT, 300), (RRD, 750), (Bagfit, 300)])
def test_online_budget_is_per_environment_step(model_type, expected, round_steps):
    model, rounds = create_model(model_type, model_width=4), itertools.pairwise(range(0, 12_001, round_steps))
    assert sum(itertools.starmap(model.count_updates, rounds)) == expected


def test_rbt_learning_rate_rises_and_falls_once_across_fits():
    schedule = {"model_warm_up": 2, "decay_updates": 6, "lowest_rate": 0.1}
    data, model, factors = make_toy_data([40], bag=10)[0], create_model(SmallRBT, **TINY[SmallRBT], **schedule), []
    step = model.optimizer.step
    model.optimizer.step = lambda gradients, factor: (factors.append(factor.item()), step(gradients, factor))
    for _ in range(2):
        model.fit([data], 4)
    assert factors == pytest.approx([0.1, 0.55, 1, 0.868, 0.55, 0.232, 0.1, 0.1], abs=1e-3)


def test_rrd_draws_bags_in_proportion_to_their_lengths():
    data = make_toy_data([90, 10], bag="episode")[0]
    blocks = create_model(RRD).sample_batches(0, data, np.random.default_rng(0), 200)
    lengths = np.concatenate([block[2][block[2] > 0] for block in blocks])
    assert (lengths == 90).mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(("bag", "expected"), [(1, 1), (25, 2), (100, 7), (1_000, 64)])
def test_rrd_sample_size_follows_bag_length(bag, expected):
    data = make_toy_data([1_000], bag=bag)[0]
    [(_, sample_sizes, *_)] = create_model(RRD).sample_batches(0, data, np.random.default_rng(0), 1)
    assert set(sample_sizes.ravel()) == {0, expected} or (sample_sizes == expected).all()


@settings(max_examples=25)
@given(episode_lengths, bag_layouts(), st.sampled_from([SmallRBT, RRD, Bagfit, IRCR]), st.data())
def test_prediction_does_not_depend_on_requested_slice(lengths, layout, model_type, hypothesis_data):
    data, model = make_toy_data(lengths, **layout)[0], create_model(model_type)
    model.fit([data], 2)
    all_rewards = model.predict_rewards(0, data, slice(0, len(data)))
    start = hypothesis_data.draw(st.integers(0, len(data) - 1))
    steps = slice(start, hypothesis_data.draw(st.integers(start + 1, len(data))))
    np.testing.assert_allclose(model.predict_rewards(0, data, steps), all_rewards[steps], atol=1e-3)


def test_even_split_averages_overlaps_and_fills_gaps():
    data = make_toy_data([7], bag=1)[0]
    data.rewards, data.bag_length = np.array([0, 0, 3, 6, 0, 0, 12.0]), np.array([0, 0, 3, 2, 0, 0, 2])
    assert create_model(IRCR).assign_credit(data, ignore_progress)[0].tolist() == [1, 1, 2, 3, 3, 6, 6]


def test_ircr_scales_the_bag_sums_for_a_learner():
    data, model = make_toy_data([7], bag=1)[0], create_model(IRCR)
    data.rewards, data.bag_length = np.array([0, 0, 0, 8, 0, 4, 3.0]), np.array([0, 0, 0, 4, 0, 2, 1])
    guidance = model.to_learner_rewards(data, model.predict_rewards(0, data, slice(0, 7)))
    assert guidance.tolist() == pytest.approx([1, 1, 1, 1, 0.2, 0.2, 0])


def test_relabeling_covers_new_steps_and_oldest_labels(monkeypatch):
    monkeypatch.setattr("benchbags.baselines.rewards.learned.RELABEL_LIMIT", 30)
    data, label_times = make_toy_data([100], bag=5)[0], {}
    for relabel in ("stalest", "all"):
        cache = RewardCache(create_model(RRD, relabel=relabel), 100)
        cache.model.predict_rewards = lambda run_index, data, steps: np.full(steps.stop - steps.start, len(data))
        for step_count in (50, 60, 70):
            label_times[relabel] = cache.relabel_rewards(0, take_first_steps(data, step_count)).tolist()
    assert label_times == {"stalest": [60] * 30 + [70] * 40, "all": [70] * 70}


@pytest.mark.parametrize("model_type", TINY)
def test_nan_loss_error_names_update_and_seed(model_type):
    data = [make_toy_data([100], bag=5)[0] for _ in range(2)]
    data[1].actions[:] = np.nan
    with pytest.raises(
        BenchbagsError, match="reward model turned NaN or infinite at step 100, in update 1, with seed 7"
    ):
        create_model(model_type, [3, 7]).fit(data, 2)
