"""The reward models without trainable parameters."""

import numpy as np

from benchbags._util.arrays import Array
from benchbags.baselines.rewards.base import Labeler, RewardModel
from benchbags.baselines.settings import Settings
from benchbags.datasets.data import Data
from benchbags.datasets.segments import BagTable
from benchbags.tracks.run import PrivilegedRun


class DelayedReward(RewardModel[Settings]):
    """The bag's reward on its last step, and 0 elsewhere."""

    def predict_rewards(self, run_index: int, data: Data, steps: slice) -> Array:
        return data.rewards[steps]

    def create_labeler(self, run_index: int, data: Data) -> Labeler:
        return lambda steps: steps.rewards


class Oracle(RewardModel[Settings]):
    def predict_rewards(self, run_index: int, data: Data, steps: slice) -> Array:
        run = self.runs[run_index]
        assert isinstance(run, PrivilegedRun) and run.get_true_rewards
        return run.get_true_rewards()[steps]


class EvenSplit(RewardModel[Settings]):
    """The bag's mean reward on each of its steps, and the mean over all bags on a step in a gap."""

    def predict_rewards(self, run_index: int, data: Data, steps: slice) -> Array:
        return BagTable.from_data(data).split_rewards_evenly()[steps]

    def create_labeler(self, run_index: int, data: Data) -> Labeler:
        gap_reward = BagTable.from_data(data).mean_reward

        def label_steps(steps: Data) -> Array:
            bags = BagTable.from_data(steps)
            return bags.distribute_to_steps(bags.rewards, gap_reward)

        return label_steps


class IRCR(EvenSplit):
    """IRCR (Gangwani et al., 2020). On the credit track, its labels are the even split."""

    def to_learner_rewards(self, data: Data, rewards: Array) -> Array:
        return self.create_labeler(0, data)(data)

    def create_labeler(self, run_index: int, data: Data) -> Labeler:
        """Give each step its bag's sum, scaled to [0, 1] by the lowest and the highest sum in `data`."""
        fitted_bags = BagTable.from_data(data)
        min_reward, reward_range = fitted_bags.rewards.min(), max(np.ptp(fitted_bags.rewards), 1e-6)
        gap_reward = np.average((fitted_bags.rewards - min_reward) / reward_range, weights=fitted_bags.lengths)

        def label_steps(steps: Data) -> Array:
            bags = BagTable.from_data(steps)
            scaled_rewards = (bags.rewards - min_reward) / reward_range
            return bags.distribute_to_steps(scaled_rewards * bags.lengths, gap_reward).astype(np.float32)

        return label_steps
