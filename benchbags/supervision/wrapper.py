"""Bagged rewards for any Gymnasium environment."""

from typing import Any

import gymnasium

from benchbags.supervision.bags import BagAccumulator, BagConfig
from benchbags.tasks.seeds import make_rng


class BaggedReward(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """A wrapper that returns each bag's reward at the bag's last step, and 0 at every other step.

    `info` contains only `bag_length`: the length in steps of the bag that ends at this step, or 0. The wrapped
    environment's entries are dropped, because they may reveal the step's reward. `reset(seed=s)` produces the same
    bags as a dataset's episode with the reset seed `s`.

    Args:
        env: The environment to wrap.
        bag: A bag's length in steps (`25`), an inclusive range to sample it from (`"25-200"`), or `"episode"`.
        bag_gap: The steps between consecutive bags (`5`), or a range (`"-10..10"`). A negative gap is an overlap.
        aggregate: How step rewards are combined: `"sum"`, `"max"`, `"sum-square"` or `"square-sum"`.
    """

    def __init__(
        self, env: gymnasium.Env[Any, Any], bag: int | str, bag_gap: int | str | None = None, aggregate: str = "sum"
    ) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, bag=bag, bag_gap=bag_gap, aggregate=aggregate)
        gymnasium.Wrapper.__init__(self, env)
        self._bag_config = BagConfig.parse(bag, bag_gap, aggregate)
        self._rng = make_rng(None, "bags")
        self._start_episode()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, _ = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = make_rng(seed, "bags")
        self._start_episode()
        return observation, {"bag_length": 0}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        self._rewards.append(float(reward))
        step_count, bag_reward, bag_length = len(self._rewards), 0.0, 0
        if step_count == self._accumulator.end or terminated or truncated:
            bag_reward, bag_length = self._accumulator.close_bag(self._rewards, step_count)
        return observation, bag_reward, terminated, truncated, {"bag_length": bag_length}

    def _start_episode(self) -> None:
        self._accumulator = BagAccumulator(self._bag_config, self._rng)
        self._rewards: list[float] = []
