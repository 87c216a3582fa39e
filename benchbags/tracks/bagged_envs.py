"""The Gymnasium environments that agents receive. They return bag rewards (or 0) and enforce the step budget."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from benchbags._util.arrays import Array
from benchbags.tracks.bagged_simulator import BaggedSimulator


class BaggedEnv(gymnasium.Env[Array, Array]):
    """A single environment with float32 observations of shape (observation_dim,).

    The reward is a bag's reward at its last step, and otherwise 0. `info["bag_length"]` is the length in steps of the
    bag that ends there, or 0. On the interactive track every reward is 0 and `info` is empty. `unwrapped` is `self`.
    """

    def __init__(self, simulator: BaggedSimulator, seed: int) -> None:
        self.__simulator = simulator
        self.observation_space = simulator.observation_space
        self.action_space = simulator.action_space
        self.action_space.seed(seed)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        return self.__simulator.reset(np.arange(1), [seed])[0], {"bag_length": 0} if self.__simulator.bagged else {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        return self.__simulator.step_single(action)


class BaggedVectorEnv(VectorEnv[Array, Array, Array]):
    """The vector form of `BaggedEnv`, whose arrays have a leading axis of length `num_envs`.

    With `AutoresetMode.DISABLED`, reset finished episodes with `reset(options={"reset_mask": ended})`. In a `*_seeds`
    function, `repeat(n)` returns a new vector environment with `n` consecutive environments per run.
    """

    def __init__(
        self,
        simulator: BaggedSimulator,
        seed: int,
        autoreset_mode: AutoresetMode = AutoresetMode.DISABLED,
        repeat: Callable[[int], "BaggedVectorEnv"] | None = None,
    ) -> None:
        self.__simulator = simulator
        self.repeat = repeat
        self.num_envs = simulator.num_envs
        self.metadata = {"autoreset_mode": autoreset_mode, "max_episode_steps": simulator.horizon}
        self.metadata["reward_free"] = not simulator.bagged
        self.single_observation_space = simulator.observation_space
        self.single_action_space = simulator.action_space
        self.single_action_space.seed(seed)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._ended = np.zeros(self.num_envs, bool)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, bool)), bool)
        seeds = seed if isinstance(seed, Sequence | np.ndarray) else [seed] * self.num_envs
        self._ended = self._ended & ~mask
        observations = self.__simulator.reset(np.flatnonzero(mask), seeds)
        info = {"bag_length": np.zeros(self.num_envs, np.int32), "_bag_length": mask}
        return observations, info if self.__simulator.bagged else {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        mode = self.metadata["autoreset_mode"]
        autoreset_mask = self._ended if mode == AutoresetMode.NEXT_STEP and self._ended.any() else None
        observations, rewards, terminations, truncations, info = self.__simulator.step(actions, autoreset_mask)
        # Gymnasium pairs each info entry with a mask of the environments that have it.
        info |= {f"_{key}": np.ones(self.num_envs, bool) for key in info}
        if autoreset_mask is not None:
            observations, _ = self.reset(options={"reset_mask": autoreset_mask})
        self._ended = ended = terminations | truncations
        if mode == AutoresetMode.SAME_STEP and ended.any():
            final_observations = np.full(self.num_envs, None)
            for index in np.flatnonzero(ended):
                final_observations[index] = observations[index]
            info |= {
                "final_obs": final_observations,
                "_final_obs": ended,
                "final_info": dict(info),
                "_final_info": ended,
            }
            observations, _ = self.reset(options={"reset_mask": ended})
        return observations, rewards, terminations, truncations, info
