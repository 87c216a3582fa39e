"""Stacks whose runs have equal seeds and different bags or data."""

import numpy as np
import pytest

from benchbags._util.progress import ignore_progress
from benchbags.baselines import load_baseline
from benchbags.baselines.learners.episode_buffer import EpisodeBuffer
from benchbags.baselines.learners.iql import PRESET as IQL_PRESET
from benchbags.baselines.rewards.bagfit import Bagfit
from benchbags.baselines.rewards.diaster import Diaster
from benchbags.baselines.rewards.nonparametric import IRCR
from benchbags.baselines.rewards.rbt import SmallRBT
from benchbags.baselines.rewards.rrd import RRD
from benchbags.supervision.bags import BagConfig
from benchbags.tasks import get_task
from benchbags.tracks.bagged_envs import BaggedVectorEnv
from benchbags.tracks.bagged_simulator import BaggedSimulator, EnvId, StepBudget
from benchbags.tracks.run import Run
from tests.tasks.marks import mark_slow_except

LAYOUTS = BagConfig.parse("2-6", "-1..1"), BagConfig.parse("episode")
PROBES = np.random.default_rng(0).uniform(-1, 1, (8, 2)).astype(np.float32)
STEPS = 808
SETTINGS = {"width": 8, "batch_size": 16, "warm_up": 40, "round_steps": 256, "environments": 2}
SETTINGS |= {
    "updates_per_step": 0.04,
    "learning_rate": 0.01,
    "model_width": 8,
    "model_updates": 4,
    "first_round_updates": 3,
}
SETTINGS |= {"model_warm_up": 1, "model_learning_rate": 0.03}
SETTINGS |= {"round_updates": 2, "fit_interval": 300, "window": 4, "windows_a_sample": 2, "batch_steps": 32}


class MixedEnv(BaggedVectorEnv):
    """One run with seed 0 for each of `layouts`. `simulators` collects the simulator of every instance."""

    def __init__(self, layouts, simulators, state=None, count=1):
        env_ids = [EnvId(0, env_number) for _ in layouts for env_number in range(count)]
        physics = get_task("tests.baselines.slider:Slider-v0").make_simulator(len(env_ids), 1)
        bags = layouts[0] if len(layouts) == 1 else [layout for layout in layouts for _ in range(count)]
        budget = StepBudget(STEPS, len(layouts), ignore_progress)
        simulators.append(BaggedSimulator(physics, bags, env_ids, False, budget, range(len(layouts))))
        if state and len(state["ages"]) == len(env_ids):
            simulators[-1].restore_state(state)
        super().__init__(simulators[-1], 0, repeat=lambda count: MixedEnv(layouts, simulators, state, count))


def train_online(name, layouts, checkpoint=(None, None), **settings):
    """Return each run's actions at `PROBES`, and the (learner, simulator) state after each round."""
    agent, simulators, checkpoints = load_baseline(name)[0], [], []

    def save_checkpoint(get_state):
        states = get_state(), simulators[-1].export_state()
        checkpoints.append([{key: array.copy() for key, array in state.items()} for state in states])

    params = {key: (SETTINGS | settings).get(key, default) for key, default in agent.DEFAULTS.items()}
    runs = [Run(0, "cpu", params, STEPS, checkpoint=save_checkpoint, resumed=checkpoint[0]) for _ in layouts]
    policies = agent.learn_online_seeds(MixedEnv(layouts, simulators, checkpoint[1]), runs)
    return np.array([policy(PROBES) for policy in policies]), checkpoints


ONLINE_NAMES = ["ircr-lean-sac", "ircr-norm-sac", "rrd-lean-sac", "bagfit-norm-sac", "diaster-norm-sac"]
ONLINE_NAMES += ["linear-norm-sac", "rbt-small-lean-sac"]


@pytest.mark.parametrize("name", mark_slow_except(ONLINE_NAMES, "ircr-lean-sac"))
def test_online_stack_equals_separate_runs_and_resumes(name):
    stacked, checkpoints = train_online(name, LAYOUTS)
    np.testing.assert_allclose(stacked, [train_online(name, [layout])[0][0] for layout in LAYOUTS], atol=1e-4)
    assert abs(stacked[0] - stacked[1]).max() > 1e-3
    np.testing.assert_array_equal(train_online(name, LAYOUTS, checkpoints[1])[0], stacked)


@pytest.mark.slow
def test_stack_with_one_environment_per_run_resumes():
    stacked, checkpoints = train_online("ircr-lean-sac", LAYOUTS, environments=1)
    np.testing.assert_array_equal(train_online("ircr-lean-sac", LAYOUTS, checkpoints[1], environments=1)[0], stacked)


@pytest.fixture(scope="module")
def datasets():
    buffer = EpisodeBuffer(MixedEnv(LAYOUTS, []), 2, 200, None)
    buffer.collect(lambda _, actions: actions, np.random.default_rng(0).uniform(-1, 1, (200, 2, 1, 1)))
    datasets = [buffer.get_completed_steps(run_index) for run_index in range(2)]
    for data in datasets:
        data.next_observations = np.asarray(data.next_observations)
        data.truncations[-1] = True
    assert len(datasets[0]) != len(datasets[1])
    return datasets


def create_model(model_type, runs, observation_dim=2):
    settings = {key: value for key, value in SETTINGS.items() if key in model_type.settings_type.model_fields}
    return model_type(model_type.settings_type(**settings), runs, observation_dim, 1)


@pytest.mark.parametrize("model_type", [RRD, Bagfit, Diaster, SmallRBT])
def test_reward_model_takes_one_dataset_per_run(model_type, datasets):
    stacked = create_model(model_type, [Run(), Run()]).assign_credit(datasets, ignore_progress)
    for rewards, data in zip(stacked, datasets, strict=True):
        (expected,) = create_model(model_type, [Run()]).assign_credit(data, ignore_progress)
        np.testing.assert_allclose(rewards, expected, atol=1e-3)


def test_offline_learner_takes_one_dataset_per_run(datasets):
    def train_offline(data, run_count, spec=IQL_PRESET):
        runs, settings = [Run(steps=5)] * run_count, spec.settings_type(width=8, learning_rate=0.01)
        policies = spec.loop(data, runs, settings, spec, lambda runs, *_: create_model(IRCR, runs))
        return np.array([policy(PROBES) for policy in policies])

    first, second = (train_offline(data, 1)[0] for data in datasets)
    np.testing.assert_allclose(train_offline([*datasets, datasets[0]], 3), [first, second, first], atol=1e-5)
    assert abs(first - second).max() > 1e-3
