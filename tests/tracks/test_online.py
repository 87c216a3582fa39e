"""The online track's environment and harness."""

import re
import resource

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import RecordEpisodeStatistics
from hypothesis import given, settings
from hypothesis import strategies as st

from benchbags import BaggedReward, BenchbagsError, evaluate
from benchbags.supervision.bags import BagConfig
from benchbags.tasks.seeds import TRAINING_SEED_COUNT, get_online_seed, get_scoring_seeds
from benchbags.tracks.online import Online
from benchbags.tracks.run import Run
from benchbags.tracks.track import Cell
from tests.supervision.test_bags import bag_layouts


def make_env_and_runs(task="hopper", seeds=(0,), budget=1000, **layout):
    """Return the agent's environment (a vector environment for several seeds) and the runs."""
    runs = [Run(seed, steps=budget) for seed in seeds]
    track = Online(Cell.from_task(task, BagConfig.parse(**layout or {"bag": 5})), None, False, 1, 1)
    return *track.prepare_inputs(runs, len(runs) > 1), runs


def zero_policy(observations):
    return np.zeros((len(observations), 3))


def evaluate_online(agent, **options):
    cell = {"task": "hopper", "bag": 5, "steps": 100, "seeds": 1, "episodes": 2, "progress": False, "track": "online"}
    return evaluate(agent, **cell | options)


@pytest.mark.filterwarnings("ignore:.*(infinity|not having a spec)")
@pytest.mark.parametrize("task", ["hopper", "reacher-hard"])
def test_env_passes_check_env(task):
    env = make_env_and_runs(task)[0]
    check_env(env)
    assert env.unwrapped is env and env.spec is None


@settings(max_examples=15)
@given(bag_layouts(), st.integers(0, 999))
def test_env_matches_bagged_reward_wrapper(layout, seed):
    actual_env, gymnasium_env = (
        make_env_and_runs(seeds=[seed], **layout)[0],
        BaggedReward(gymnasium.make("Hopper-v5"), **layout),
    )
    for episode in range(2):
        start, ended = gymnasium_env.reset(seed=get_online_seed(seed, False, 0, episode))[0], False
        np.testing.assert_array_equal(actual_env.reset()[0], start.astype(np.float32))
        while not ended:
            action = actual_env.action_space.sample()
            (observation, *signals), expected = actual_env.step(action), gymnasium_env.step(action)
            np.testing.assert_array_equal(observation, expected[0].astype(np.float32))
            assert signals == list(expected[1:])
            ended = signals[1] or signals[2]


def test_episode_statistics_exclude_gap_rewards():
    env, total_reward, ended = RecordEpisodeStatistics(make_env_and_runs(bag=2, bag_gap=3)[0]), 0, False
    env.reset()
    while not ended:
        _, reward, ended, _, info = env.step(np.zeros(3))
        total_reward += reward
    assert info["episode"]["r"] == total_reward < 0.5 * info["episode"]["l"]  # standing still earns about 1 a step


def test_batched_env_matches_single_env():
    envs, env = make_env_and_runs(seeds=[4, 7], bag="3-9")[0], make_env_and_runs(seeds=[7], bag="3-9")[0]
    np.testing.assert_array_equal(envs.reset()[0][1], env.reset()[0])
    for actions in np.random.default_rng(0).uniform(-1, 1, (200, 2, 3)):
        (observations, rewards, terminated, _, info), single = envs.step(actions), env.step(actions[1])
        np.testing.assert_array_equal(observations[1], single[0])
        assert (rewards[1], terminated[1], info["bag_length"][1]) == (single[1], single[2], single[4]["bag_length"])
        envs.reset(options={"reset_mask": terminated})
        if terminated[1]:
            env.reset()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_env_matches_sync_vector_env(mode):
    class SeededEnv(gymnasium.Wrapper):
        resets = 0

        def reset(self, seed=None, options=None):
            self.resets += 1
            return self.env.reset(seed=get_online_seed(3, False, 0, self.resets - 1, self.env_number))

    def make_env(env_number):
        env = SeededEnv(BaggedReward(gymnasium.make("Hopper-v5"), "3-9", "-2..2"))
        env.env_number = env_number
        return env

    actual_env = make_env_and_runs(seeds=[3], bag="3-9", bag_gap="-2..2")[1][0].vector_env(3, mode)
    gymnasium_env = gymnasium.vector.SyncVectorEnv(
        [lambda env_number=env_number: make_env(env_number) for env_number in (1, 2, 3)], autoreset_mode=mode
    )
    np.testing.assert_array_equal(actual_env.reset()[0], gymnasium_env.reset()[0].astype("f"))
    for _ in range(100):
        actions = actual_env.action_space.sample()
        (*signals, info), (*expected, expected_info) = actual_env.step(actions), gymnasium_env.step(actions)
        for actual_value, expected_value in zip(signals, expected, strict=True):
            np.testing.assert_array_equal(actual_value, expected_value.astype(actual_value.dtype))
        ended = signals[2] | signals[3]
        if mode == AutoresetMode.SAME_STEP and ended.any():
            np.testing.assert_allclose(*(np.stack(item["final_obs"][ended]) for item in (info, expected_info)), 1e-6)
            lengths = np.where(ended, expected_info["final_info"]["bag_length"], expected_info["bag_length"])
            np.testing.assert_array_equal(info["bag_length"], lengths)
        else:
            np.testing.assert_array_equal(info["bag_length"], expected_info["bag_length"])
            assert set(info) == {"bag_length", "_bag_length"}
        if mode == AutoresetMode.DISABLED and ended.any():
            actual_env.reset(options={"reset_mask": ended}), gymnasium_env.reset(options={"reset_mask": ended})
    assert min(env.resets for env in gymnasium_env.envs) > 1


def test_envs_share_budget_but_not_reset_seeds():
    env, (run,) = make_env_and_runs("cartpole-swingup", budget=25)
    first, second = run.vector_env(4), run.vector_env(6)
    starts = np.vstack([item.reset(seed=0)[0] for item in (env, first, second)])
    assert len(np.unique(starts, axis=0)) == 11
    for item in (env, first, second, second, first):
        item.step(item.action_space.sample())
    with pytest.raises(BenchbagsError, match=r"run\.steps=25, steps_taken=21, steps_requested=6"):
        second.step(second.action_space.sample())
    first.step(first.action_space.sample())
    with pytest.raises(BenchbagsError, match=r"run\.steps=25, steps_taken=25, steps_requested=1"):
        env.step(env.action_space.sample())
    with pytest.raises(BenchbagsError, match="over the limit of 256"):
        run.vector_env(257)


def test_repeat_matches_vector_env_of_each_run():
    batched, single = make_env_and_runs(seeds=[4, 7])[0].repeat(2), make_env_and_runs(seeds=[7])[1][0].vector_env(2)
    np.testing.assert_array_equal(batched.reset()[0][2:], single.reset()[0])


@pytest.mark.slow
def test_run_exceeding_memory_is_rejected(cli):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (16 * 2**30, 16 * 2**30))

    flags = "--task=ant", "--bag=5", "--steps=20M", "--seeds=10", "--threads=1", "--device=cpu"
    assert (
        "10 seeds of 20,000,000 steps do not fit in memory"
        in cli("eval", "sac", *flags, ok=False, preexec_fn=limit_memory).stderr
    )


@given(st.integers(0, 999), st.booleans(), st.integers(0, 2**64), st.integers(0, 10**6), st.integers(0, 999))
def test_online_seed_is_never_scoring_seed(seed, dev, requested_seed, resets, env_number):
    assert (
        get_online_seed(seed, dev, requested_seed, resets, env_number)
        < TRAINING_SEED_COUNT
        <= get_scoring_seeds("test", 0, 1)[0]
    )


def test_requested_scoring_seed_is_remapped():
    (seed,) = get_scoring_seeds("test", 0, 1)
    assert not np.allclose(make_env_and_runs()[0].reset(seed=seed)[0], gymnasium.make("Hopper-v5").reset(seed=seed)[0])


@pytest.mark.parametrize(
    ("action", "resets", "message"),
    [
        (np.zeros(3), True, "exceeded the step budget: run.steps=300, steps_taken=300"),
        (np.zeros(3), False, "Call env.reset first"),
        (np.zeros(2), True, "At step 0, env.step was given shape (2,). Expected finite actions of shape (3,)"),
        (np.full(3, np.nan), True, "env.step was given NaN"),
    ],
)
def test_invalid_step_writes_no_result(workspace, action, resets, message):
    def learn_online(env, run):
        env.reset()
        for _ in range(run.steps + 1):
            if env.step(action)[2] and resets:
                env.reset()

    with pytest.raises(BenchbagsError, match=re.escape(message)):
        evaluate_online(learn_online, steps=300)
    assert not list(workspace.iterdir())


def test_report_policy_affects_only_curve():
    def make_agent(reports):
        def learn_online(env, run):
            trajectories.append([env.reset()[0]])
            for _ in range(run.steps):
                observation, _, terminated, _, _ = env.step(np.zeros(3))
                trajectories[-1].append(env.reset()[0] if terminated else observation)
                assert not reports or run.report_policy(zero_policy) is None
            return lambda observations: np.ones((len(observations), 3))

        return learn_online

    trajectories = []
    quiet, reporting = (evaluate_online(make_agent(reports), out=None).cells[0] for reports in (False, True))
    np.testing.assert_array_equal(*trajectories)
    assert quiet.returns == reporting.returns
    assert [steps for steps, _ in reporting.curves[0]] == [1, *range(10, 101, 10)]
    assert reporting.curves[0][-1][1] > 2 * np.mean(reporting.returns)


def test_partial_suite_is_unranked(workspace):
    result = evaluate("random", "online-v0", task="Hopper", seeds=1, episodes=2, progress=False)
    assert [cell.name for cell in result.cells] == [f"hopper/bag{b}" for b in (5, 25, 50, 100, 200, 500, "episode")]
    assert not result.ranked and "part of the suite" in (workspace / "leaderboards/online-v0.md").read_text()


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        ("sac", {"steps": "5k"}, "A budget of 5,000 steps is below the warm-up of 10,000"),
        ("rbt-sac", {"device": "cuda:9"}, "Cannot use device cuda:9"),
        ("rbt-sac", {"steps": "10k", "params": {"heads": 3}}, "must be a multiple of heads=3"),
        ("lean-sac", {"steps": "5k", "params": {"environments": 8}}, "warm_up must be at least 8,000"),
        ("bcnd", {}, "Define learn_online(env, run)"),
        ("sac", {"task": None}, "--bag needs a task"),
    ],
)
def test_invalid_options_raise(agent, options, message):
    with pytest.raises(BenchbagsError, match=re.escape(message)):
        evaluate_online(agent, **options)
