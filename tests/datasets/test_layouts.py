"""Round trips through the layout of each supported library."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchbags import BenchbagsError, load, make_dataset
from benchbags.datasets.importers.layouts import LAYOUTS
from tests.datasets import producers
from tests.datasets.producers import create_episodes, get_padded_rows, join_episodes, save_npz

# The writer, the layout's name, and what the library does not record.
CASES = [
    (producers.write_d4rl, "d4rl", ()),
    (producers.write_d3rlpy_0, "d3rlpy-0", ()),
    (producers.write_d3rlpy_1, "d3rlpy-1", ("last observation",)),
    (producers.write_d3rlpy_2, "d3rlpy-2", ("last observation",)),
    (producers.write_stable_baselines, "stable-baselines", ("last observation", "terminations")),
    (producers.write_imitation, "imitation", ("terminations",)),
    (producers.write_imitation_arrow, "imitation", ("terminations",)),
    (producers.write_dreamer_v2, "dreamer-v2", ()),
    (producers.write_dreamer_v3, "dreamer-v3", ()),
    (producers.write_rlds, "rlds", ()),
    (producers.write_exorl, "exorl", ("terminations",)),
    (producers.write_ogbench, "ogbench", ("rewards", "terminations")),
    (producers.write_maniskill, "maniskill", ()),
    (producers.write_diffusion_policy, "diffusion-policy", ("last observation", "terminations")),
    (producers.write_libero, "libero", ()),
    (producers.write_robomimic, "robomimic", ("terminations",)),
    (producers.write_gymnasium_vector, "gymnasium-vector", ()),
]


def test_every_layout_has_a_case():
    assert {name for _, name, _ in CASES} | {"table"} == set(LAYOUTS)


@pytest.mark.parametrize(("write", "name", "missing"), CASES, ids=[write.__name__ for write, *_ in CASES])
@settings(max_examples=3, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(lengths=st.lists(st.integers(2, 5), min_size=3, max_size=11))
def test_round_trip(write, name, missing, lengths, small_batches, workspace):
    episodes = create_episodes(lengths)
    dataset = make_dataset(from_=write(Path(tempfile.mkdtemp(dir=workspace)), episodes), progress=False)

    def get_expected(episode):
        last_row = -2 if "last observation" in missing else -1
        return {
            "observations": episode.observations[:-1],
            "next_observations": np.vstack([episode.observations[1:-1], episode.observations[last_row]]),
            "actions": episode.actions,
            "rewards": episode.rewards * ("rewards" not in missing),
            "terminations": producers.flag_last(episode.actions, episode.terminated and "terminations" not in missing),
        }

    data = load(dataset)
    for key, expected in join_episodes(episodes, get_expected).items():
        np.testing.assert_array_equal(getattr(data, key), expected, key)
    assert dataset.episodes == len(lengths) and f"Layout: {name}." in dataset.metadata["description"]


def test_ambiguous_padding_needs_a_layout():
    episode = create_episodes([4])[0]._replace(rewards=np.float32([0, 0, 1, 0]))
    save_npz("log.npz", get_padded_rows(episode, (0, 1), (0, 1)) | {"obs": episode.observations})
    with pytest.raises(BenchbagsError, match=r"dreamer-v3 and rlds.*--layout"):
        make_dataset(from_="log.npz")
    dataset = make_dataset(from_="log.npz", layout="RLDS")
    assert load(dataset).rewards.tolist() == [0, 0, 1, 0]
    assert "--layout=rlds" in dataset.card.recipe.to_flags() and dataset.card.format_version == 4
    assert load(make_dataset(from_="log.npz", layout="dreamer-v3")).rewards.tolist() == [0, 1, 0, 0]


def test_dense_rewards_distinguish_dreamer_from_rlds():
    (episode,) = create_episodes([4])
    save_npz("log.npz", get_padded_rows(episode, (1, 0), (1, 0)) | {"observation": episode.observations})
    np.testing.assert_array_equal(load(make_dataset(from_="log.npz")).actions, episode.actions)


def test_rlds_keeps_last_row_reward():
    (episode,) = create_episodes([3])
    rows = get_padded_rows(episode, (0, 1), (0, 1)) | {"observation": episode.observations, "discount": np.ones(4)}
    assert load(make_dataset(from_=save_npz("log.npz", rows | {"reward": [0, 0, 0, 1]}))).rewards.tolist() == [0, 0, 1]


def test_sparse_autoreset_needs_a_layout(workspace):
    episodes = [episode._replace(rewards=np.float32([0, 0, 1])) for episode in create_episodes([3] * 4)]
    path = producers.write_gymnasium_vector(workspace, episodes)
    with pytest.raises(BenchbagsError, match="autoreset"):
        make_dataset(from_=path)
    assert load(make_dataset(from_=path, layout="gymnasium-vector")).rewards.tolist() == [0, 0, 1] * 4


def test_ogbench_layout_drops_padding_reward():
    (episode,) = create_episodes([3])
    rows = get_padded_rows(episode, (0, 1), (0, 1))
    save_npz("log.npz", {"obs": episode.observations, "action": rows["action"], "reward": rows["reward"]})
    np.testing.assert_array_equal(load(make_dataset(from_="log.npz", layout="ogbench")).rewards, episode.rewards)


def test_d4rl_one_step_episode():
    arrays = join_episodes(create_episodes([3, 1, 2]), producers.get_step_rows)
    save_npz("log.npz", arrays | {"terminals": np.zeros(6), "timeouts": [0, 0, 1, 1, 0, 1]})
    assert np.flatnonzero(load(make_dataset(from_="log.npz")).truncations).tolist() == [2, 3, 5]


def test_shuffled_transitions_are_refused():
    arrays = join_episodes(create_episodes([9]), producers.get_transitions)
    with pytest.raises(BenchbagsError, match="not in order"):
        make_dataset(from_=save_npz("log.npz", {name: array[::-1] for name, array in arrays.items()}))


def test_layout_must_fit_the_file(workspace):
    with pytest.raises(BenchbagsError, match="--layout robomimic expects"):
        make_dataset(from_=producers.write_d4rl(workspace, create_episodes([2])), layout="robomimic")
