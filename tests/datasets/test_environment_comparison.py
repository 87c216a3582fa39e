"""A log without reset seeds is compared with the named environment."""

import numpy as np
import pytest

from benchbags import BenchbagsError, make_dataset, verify
from benchbags.datasets.read import check_has_rewards
from tests.datasets.point_env import TASK, PointEnv, record_minari_dataset, registered  # noqa: F401
from tests.datasets.producers import join_episodes, save_npz


def write_log(scale=1.0, offset=0.0, with_seeds=False):
    def convert(episode):
        columns = {"x": episode.observations[:-1, 0], "y": episode.observations[:-1, 1], "action": episode.actions}
        labels = dict.fromkeys(("episode", "reset_seed")[: 1 + with_seeds], np.full(8, episode.id))
        return columns | labels | {"reward": scale * episode.rewards + offset}

    return save_npz("log.npz", join_episodes(record_minari_dataset(episodes=12), convert))


@pytest.mark.parametrize("with_seeds", [False, True])
def test_column_order(with_seeds):
    path = write_log(with_seeds=with_seeds)
    with pytest.raises(BenchbagsError, match="--columns 'observations=x,y'"):
        make_dataset(from_=path, task=TASK, columns="observations=y,x", expert_return=0)
    assert make_dataset(from_=path, task=TASK, columns="observations=x,y").steps == 96


@pytest.mark.parametrize("units", [{"scale": 0.5}, {"scale": 1.25}, {"offset": 0.3}])
def test_reward_units(units):
    settings = {"from_": write_log(**units), "task": TASK, "columns": "observations=x,y"}
    with pytest.raises(BenchbagsError, match=r"not confirmed .* they differ"):
        make_dataset(**settings)
    assert make_dataset(**settings, expert_return=-1).references.expert == -1


def test_sparse_rewards_need_an_expert_return(monkeypatch):
    monkeypatch.setattr(PointEnv, "make_step_result", lambda self, x, reward, action: (x, 0.0, False, False, {}))
    with pytest.raises(BenchbagsError, match=r"too sparse .* it is 8\."):
        make_dataset(from_=write_log(offset=1), task=TASK, columns="observations=x,y")


def test_log_without_rewards():
    dataset = make_dataset(from_=write_log(scale=0), columns="observations=x,y")
    with pytest.raises(BenchbagsError, match="Ranking needs rewards"):
        check_has_rewards(verify(dataset), "Ranking")


def test_recorded_spec_does_not_confirm_rewards():
    recorded = record_minari_dataset(lambda episode: {"rewards": 0.5 * episode["rewards"], "seed": None})
    with pytest.raises(BenchbagsError, match="not confirmed"):
        make_dataset(from_=recorded.id, task=TASK)
