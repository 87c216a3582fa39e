import h5py
import numpy as np
import pytest

import benchbags
from benchbags import BenchbagsError

RECIPE = {"task": "cartpole-swingup", "epsilon": 0.5, "bag": "2-4", "bag_gap": "-1..1", "steps": 2_000, "draws": 2}


@pytest.mark.slow
def test_noise_scales_with_std_of_each_draw():
    exact, noisy = (benchbags.make_dataset(**RECIPE, bag_noise=sigma) for sigma in (0, 0.3))
    exact_data, noisy_data = benchbags.load(exact), benchbags.load(noisy)
    for name in ("observations", "actions", "bag_length"):
        np.testing.assert_array_equal(getattr(noisy_data, name), getattr(exact_data, name))
    np.testing.assert_array_equal(benchbags.load_truth(noisy).rewards, benchbags.load_truth(exact).rewards)
    noise = noisy_data.rewards - exact_data.rewards
    assert not noise[exact_data.bag_length == 0].any()
    for bag_ends in np.split(np.flatnonzero(exact_data.bag_length), [np.count_nonzero(exact_data.bag_length[:2_000])]):
        assert noise[bag_ends].std() / exact_data.rewards[bag_ends].std() == pytest.approx(0.3, abs=0.03)
    with h5py.File(noisy.path / "truth.h5") as file:
        np.testing.assert_allclose(file["bag_noise"], noise, atol=1e-6)
    assert noisy.id.endswith("gapped-noise0p3-2x2k-v0")
    benchbags.verify(noisy, replay=True)


def test_verify_checks_stored_noise():
    dataset = benchbags.make_dataset(task="hopper", bag=5, bag_noise=1, steps=50)
    with h5py.File(dataset.path / "truth.h5", "r+") as file:
        file["bag_noise"][4] += 1
    with pytest.raises(BenchbagsError, match="does not match its fingerprint"):
        benchbags.verify(dataset)


def test_noise_applies_to_recorded_steps(small):
    exact, noisy = (benchbags.make_dataset(from_=small.id, bag=5, bag_noise=sigma) for sigma in (0, 1))
    assert (benchbags.load(noisy).rewards != benchbags.load(exact).rewards).sum() == exact.card.bag_lengths.count
    benchbags.verify(noisy)


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"bag_noise": 0.3}, "bag-noise needs bags")]
    + [({"bag": 5, "bag_noise": value}, "bag-noise must be") for value in (-1, "nan", "inf", "some")],
)
def test_invalid_noise_is_rejected(flags, message):
    with pytest.raises(BenchbagsError, match=message):
        benchbags.make_dataset(task="hopper", **flags)
