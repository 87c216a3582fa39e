import copy

import gymnasium
import numpy as np
import pytest
import torch

from benchbags import BenchbagsError
from benchbags.baselines.cloning.bcnd import BC_AGENT, BCND_AGENT, compute_relative_density
from benchbags.datasets.data import Demonstrations
from benchbags.tracks.run import Run

QUICK_SETTINGS = {"epochs": 40, "learning_rate": 1e-2, "width": 16}
ENSEMBLE_SETTINGS = {"members": 5, "rounds": 5, "eta": 1.0}
PROBES = np.linspace(-0.9, 0.9, 19, dtype=np.float32)[:, None]


def make_bimodal_data(step_count=3000):
    """Return data in which 70% of the actions follow 0.5 + 0.3 s, and the rest lie around -0.7."""
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, (step_count, 1))
    actions = np.where(rng.random((step_count, 1)) < 0.7, 0.5 + 0.3 * states, -0.7) + rng.normal(
        0, 0.03, (step_count, 1)
    )
    states, flags, space = states.astype(np.float32), np.zeros(step_count, bool), gymnasium.spaces.Box(-1, 1, (1,))
    return Demonstrations(states, actions.astype(np.float32), states, flags, flags, space, space)


def train_and_act(agent, seeds, data=None, **params):
    runs = [Run(seed, "cpu", agent.DEFAULTS | QUICK_SETTINGS | ENSEMBLE_SETTINGS | params) for seed in seeds]
    return np.array([policy(PROBES) for policy in agent.imitate_seeds(data or make_bimodal_data(), runs)])


def test_bcnd_finds_the_main_mode_and_bc_the_mean():
    main_mode = 0.5 + 0.3 * PROBES
    assert abs(train_and_act(BCND_AGENT, [0, 1]) - main_mode).mean() < 0.03
    for actions in (train_and_act(BC_AGENT, [0]), train_and_act(BCND_AGENT, [0], rounds=1)):
        assert abs(actions - (0.7 * main_mode - 0.3 * 0.7)).mean() < 0.06


def test_run_is_deterministic_and_independent_of_its_batch():
    batched, single = train_and_act(BCND_AGENT, [0, 1, 2], rounds=2), train_and_act(BCND_AGENT, [1], rounds=2)
    np.testing.assert_allclose(batched[1], single[0], atol=1e-4)
    np.testing.assert_array_equal(single, train_and_act(BCND_AGENT, [1], rounds=2))
    assert abs(batched[0] - batched[1]).max() > 1e-3


def test_eta_multiplies_the_learning_rate():
    scaled = train_and_act(BCND_AGENT, [0], rounds=1, epochs=5, eta=4.0, learning_rate=2.5e-3)
    np.testing.assert_allclose(scaled, train_and_act(BCND_AGENT, [0], rounds=1, epochs=5), atol=1e-6)


def test_weights_stay_finite_when_densities_overflow():
    weights = compute_relative_density(torch.tensor([[500.0, 500.0, -900.0], [500.0, -900.0, -900.0]]))
    torch.testing.assert_close(weights, torch.tensor([2.0, 1.0, 0.0]), atol=1e-3, rtol=0)


def test_invalid_settings_are_rejected():
    with pytest.raises(BenchbagsError, match="Cannot set rounds=0"):
        train_and_act(BCND_AGENT, [0], rounds=0)
    with pytest.raises(BenchbagsError, match="3 steps cannot be split among members=5"):
        train_and_act(BCND_AGENT, [0], data=make_bimodal_data(3))


@pytest.mark.parametrize("keys", [("weights", "rounds_done"), ("tensor.0", "tensor.1")], ids=["named", "format 1"])
def test_resumed_run_matches_uninterrupted_run(keys):
    settings = BCND_AGENT.DEFAULTS | QUICK_SETTINGS | ENSEMBLE_SETTINGS | {"rounds": 3, "epochs": 3}
    checkpoints, log = [], []
    run = Run(params=settings, checkpoint=lambda state: checkpoints.append(copy.deepcopy(state())))
    [uninterrupted] = BCND_AGENT.imitate_seeds(make_bimodal_data(), [run])
    assert list(checkpoints[2]) == ["weights", "rounds_done"]
    saved = dict(zip(keys, checkpoints[2].values(), strict=True))
    [resumed] = BCND_AGENT.imitate_seeds(make_bimodal_data(), [Run(params=settings, resumed=saved, log=log.append)])
    assert [record["round"] for record in log] == [3]
    np.testing.assert_array_equal(resumed(PROBES), uninterrupted(PROBES))
