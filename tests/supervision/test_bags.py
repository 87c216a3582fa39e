import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchbags import BaggedReward, BenchbagsError
from benchbags.supervision.bags import AGGREGATES, BagConfig
from benchbags.tasks.seeds import make_rng


class ScriptedEnv(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, rewards, terminates=False):
        self.rewards, self.terminates = rewards, terminates

    def reset(self, *, seed=None, options=None):
        self.timestep = 0
        return np.zeros(1, np.float32), {"x_position": 0}

    def step(self, action):
        self.timestep += 1
        reward, is_last = self.rewards[self.timestep - 1], self.timestep == len(self.rewards)
        return (
            np.zeros(1, np.float32),
            reward,
            is_last and self.terminates,
            is_last and not self.terminates,
            {"reward_run": reward},
        )


@st.composite
def bag_layouts(draw):
    if draw(st.integers(0, 9)) == 0:
        return {"bag": "episode", "bag_gap": None}
    min_length = draw(st.integers(1, 12))
    min_gap = draw(st.integers(1 - min_length, 5))
    return {
        "bag": f"{min_length}-{min_length + draw(st.integers(0, 20))}",
        "bag_gap": f"{min_gap}..{min_gap + draw(st.integers(0, 10))}",
    }


episode_rewards = st.lists(st.floats(-10, 10), min_size=1, max_size=120)


def aggregate_rewards(rewards, *layout):
    bag_rewards, lengths = BagConfig.parse(*layout).aggregate_episode(np.array(rewards, float), make_rng(0, "bags"))
    return bag_rewards.tolist(), lengths.tolist()


def test_episode_end_truncates_last_bag():
    assert aggregate_rewards(range(1, 11), 4) == ([0, 0, 0, 10, 0, 0, 0, 26, 0, 19], [0, 0, 0, 4, 0, 0, 0, 4, 0, 2])


@pytest.mark.parametrize("bag", ["episode", "Episode", 5000])
def test_long_bag_covers_whole_episode(bag):
    assert aggregate_rewards([1, 2, 3], bag) == ([0, 0, 6], [0, 0, 3])


def test_gap_steps_are_excluded():
    assert aggregate_rewards([1, 2, 4, 8, 16, 32, 64], 2, 2) == ([0, 3, 0, 0, 0, 48, 0], [0, 2, 0, 0, 0, 2, 0])


def test_episode_end_closes_only_oldest_bag():
    assert aggregate_rewards([1, 2, 4, 8, 16], 4, -2) == ([0, 0, 0, 15, 28], [0, 0, 0, 4, 3])
    assert aggregate_rewards([1, 2, 4, 8], 4, -2) == ([0, 0, 0, 15], [0, 0, 0, 4])


@pytest.mark.parametrize(("aggregate", "expected"), [("sum", -3), ("max", 6), ("sum-square", -31), ("square-sum", -3)])
def test_aggregates(aggregate, expected):
    assert aggregate_rewards([1, 2, -6], 3, None, aggregate)[0] == [0, 0, expected]


def test_random_lengths_include_both_ends():
    assert set(aggregate_rewards([0] * 500, "2-4")[1][:-1]) == {0, 2, 3, 4}


@given(episode_rewards, bag_layouts())
def test_bags_match_layout_and_step_rewards(rewards, layout):
    bags = BagConfig.parse(**layout)
    bag_rewards, lengths = bags.aggregate_episode(np.array(rewards), make_rng(1, "bags"))
    assert not bag_rewards[lengths == 0].any()
    ends = np.flatnonzero(lengths) + 1
    starts = ends - lengths[ends - 1]
    assert starts[0] == 0
    assert all(bags.gaps[0] <= gap <= bags.gaps[1] for gap in starts[1:] - ends[:-1])
    for start, end in zip(starts, ends, strict=True):
        assert bag_rewards[end - 1] == pytest.approx(sum(rewards[start:end]), abs=1e-9)
        assert end == len(rewards) or bags.lengths[0] <= end - start <= bags.lengths[1]


@given(episode_rewards, bag_layouts(), st.sampled_from(list(AGGREGATES)), st.integers(0, 2**31), st.booleans())
def test_wrapper_matches_dataset_bags(rewards, layout, aggregate, seed, terminates):
    env = BaggedReward(ScriptedEnv(rewards, terminates), **layout, aggregate=aggregate)
    bag_rewards, lengths = BagConfig.parse(**layout, aggregate=aggregate).aggregate_episode(
        np.array(rewards), make_rng(seed, "bags")
    )
    env.reset()
    env.step(None)  # an unfinished episode must not affect the next
    assert env.reset(seed=seed)[1] == {"bag_length": 0}
    steps = [env.step(None) for _ in rewards]
    assert [step[1] for step in steps] == bag_rewards.tolist()
    assert [step[4] for step in steps] == [{"bag_length": length} for length in lengths]


def test_wrapper_is_recreated_from_spec():
    env = gymnasium.make(BaggedReward(gymnasium.make("Pendulum-v1"), bag=2).spec)
    env.reset(seed=0)
    assert [env.step(np.zeros(1, np.float32))[4]["bag_length"] for _ in range(4)] == [0, 2, 0, 2]


def test_wrapper_rejects_invalid_layout():
    with pytest.raises(BenchbagsError, match="bag must be at least 1"):
        BaggedReward(ScriptedEnv([0]), 0)
