"""The transfers between the host and the device in the online loops, checked with the CUDA fakes."""

import itertools

import numpy as np
import pytest
import torch

from benchbags import BenchbagsError
from benchbags._util.progress import ignore_progress
from benchbags.baselines import load_baseline
from benchbags.baselines.learners.base import Trainer
from benchbags.baselines.learners.device_tables import ObservationTable
from benchbags.baselines.learners.rollout_buffer import RolloutBuffer
from benchbags.baselines.learners.streaming import StreamingLoop
from benchbags.baselines.rewards.bagfit import Bagfit
from benchbags.baselines.rewards.diaster import Diaster
from benchbags.baselines.rewards.rbt import SmallRBT
from benchbags.baselines.rewards.rrd import RRD
from benchbags.tracks.run import Run
from tests.baselines.cuda_fakes import MetaGraph, ReplayedGraph, TransferLog, patch_cuda
from tests.baselines.smoke_training import make_bagged_data
from tests.baselines.test_learners import MatchingEnv
from tests.baselines.test_mixed_stacks import LAYOUTS, create_model, train_online
from tests.baselines.test_norm_sac import get_tiny_params


def train_stack(name, run_count, device, reward_scale=1.0, **callbacks):
    """Train for a warm-up and three rounds, each with one update."""
    agent, seeds = load_baseline(name)[0], range(run_count)
    params = agent.DEFAULTS | get_tiny_params(name, warm_up=60, round_steps=20, first_round_updates=1, round_updates=1)
    runs = [Run(seed, device, params, 120, **callbacks) for seed in seeds]
    agent.learn_online_seeds(MatchingEnv(seeds, 5, reward_scale), runs)


def record_last_round(name, run_count):
    """Return the transfers from the second-to-last "collect" to the last, between markers for the loop's phases."""

    def mark_calls(owner, method_name, marker):
        method = getattr(owner, method_name)
        patch.setattr(owner, method_name, lambda *arguments: log.events.append(marker) or method(*arguments))

    with pytest.MonkeyPatch.context() as patch, patch_cuda(MetaGraph), TransferLog() as log:
        mark_calls(RolloutBuffer, "collect", "collect")
        mark_calls(Trainer, "start_updates", "update")
        patch.setattr("benchbags.baselines.learners.streaming._REPORTS_PER_RUN", 1)
        train_stack(name, run_count, "meta")
    *_, start, stop = (index for index, event in enumerate(log.events) if event == "collect")
    return log.events[start : stop + 1]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["bagfit", "ircr", "rrd", "diaster", "rbt-small"])
def test_collection_overlaps_updates_with_a_fixed_number_of_transfers(model):
    events = record_last_round(f"{model}-norm-sac", 1)
    assert "wait" in events
    assert [event for event, _ in itertools.groupby(events[events.index("update") :])] == ["update", "queue", "collect"]
    assert record_last_round(f"{model}-norm-sac", 3) == events


def test_nan_loss_is_reported_before_a_checkpoint(monkeypatch):
    monkeypatch.setattr(StreamingLoop, "report_round", lambda *_: None)
    states = []
    for callbacks in ({}, {"checkpoint": lambda get_state: states.append(get_state())}):
        with pytest.raises(BenchbagsError, match="NaN or infinite at step 60, in update 1"):
            train_stack("norm-sac", 1, "cpu", np.nan, **callbacks)
    assert not states


@pytest.mark.parametrize("model_type", [RRD, Bagfit, Diaster, SmallRBT])
def test_stacked_prediction_equals_that_of_each_run(model_type):
    all_steps, model = make_bagged_data(), create_model(model_type, [Run(0), Run(1)], observation_dim=1)
    datasets = [all_steps.select_steps(slice(start, start + 90)) for start in (0, 90)]
    model.assign_credit(datasets, ignore_progress)
    expected = [model.predict_normalized_rewards(index, data, slice(0, 90)) for index, data in enumerate(datasets)]
    np.testing.assert_allclose(model.predict_stack(datasets), expected, atol=1e-5)


def test_device_holds_each_observation_once():
    table = ObservationTable(np.zeros((2, 64_000, 5), np.float32), 32_000, torch.device("meta"))
    assert table.tensor.shape == (2, 34_000, 5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ircr-lean-sac", "ircr-norm-sac"])
def test_short_episodes_grow_the_table_and_capture_again(name, monkeypatch):
    monkeypatch.setattr("benchbags.baselines.learners.device_tables._MIN_FINAL_ROWS", 0)
    expected, checkpoints = train_online(name, LAYOUTS, environments=1)
    with patch_cuda(ReplayedGraph) as captures:
        np.testing.assert_array_equal(train_online(name, LAYOUTS, environments=1)[0], expected)
        assert len(captures) == 2
        np.testing.assert_array_equal(train_online(name, LAYOUTS, checkpoints[1], environments=1)[0], expected)
