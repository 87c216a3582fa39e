"""Simulators of Gymnasium's four -v5 tasks. Sums keep the original order and dtype, so rewards match exactly."""

from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from benchbags._util.arrays import Array
from benchbags.tasks.mujoco_simulator import MujocoSimulator
from benchbags.tasks.simulator import Selector


class LocomotionSimulator(MujocoSimulator):
    """A task with reward = forward speed + healthy reward - costs, which terminates in an unhealthy state."""

    ctrl_cost_weight: float
    healthy_reward = np.float64(1)

    def _get_physics(self) -> tuple[Any, Any]:
        return self.env.model, self.env.data

    @cached_property
    def _step_seconds(self) -> float:
        return self.env.dt

    @cached_property
    def _x_positions(self) -> Array:
        """A live view of the position whose change is rewarded."""
        return self.qpos[:, 0]

    def _step_physics(self, env_indices: Array, selector: Selector, actions: Array) -> tuple[Array, Array]:
        previous_x = self._x_positions.copy()[selector]
        self.ctrl[selector] = actions
        self._integrate(env_indices, self.env.frame_skip)
        speed = (self._x_positions[selector] - previous_x) / self._step_seconds
        healthy = self._is_healthy(selector)
        return speed + self.healthy_reward * healthy - self._compute_costs(env_indices, selector, actions), ~healthy

    def _is_healthy(self, selector: Selector) -> Array:
        return np.ones(self.num_envs, bool)[selector]

    def _compute_costs(self, env_indices: Array, selector: Selector, actions: Array) -> Array:
        return self.ctrl_cost_weight * np.add.reduce(np.square(actions), -1)


class HalfCheetah(LocomotionSimulator):
    ctrl_cost_weight = 0.1
    healthy_reward = np.float64(0)

    def _get_observations(self) -> Array:
        return np.concatenate((self.qpos[:, 1:], self.qvel), axis=1)


class Walker2d(LocomotionSimulator):
    ctrl_cost_weight = 1e-3

    def _get_observations(self) -> Array:
        return np.concatenate((self.qpos[:, 1:], self.qvel.clip(-10, 10)), axis=1)

    def _is_healthy(self, selector: Selector) -> Array:
        height, angle = self.qpos[selector, 1], self.qpos[selector, 2]
        return (height > 0.8) & (height < 2) & (abs(angle) < 1)


class Hopper(Walker2d):
    def _is_healthy(self, selector: Selector) -> Array:
        height, angle = self.qpos[selector, 1], self.qpos[selector, 2]
        state = np.concatenate((self.qpos[selector, 2:], self.qvel[selector]), axis=-1)
        return (height > 0.7) & (abs(angle) < 0.2) & (np.maximum.reduce(abs(state), -1) < 100)


class Ant(LocomotionSimulator):
    ctrl_cost_weight = 0.5
    bound_fields = ("xpos",)

    @cached_property
    def _contact_forces(self) -> Array:
        return np.zeros((self.num_envs, self.model.nbody, 6))

    @cached_property
    def _scratch_data(self) -> Any:
        return mujoco.MjData(self.model)

    @cached_property
    def _x_positions(self) -> Array:
        return self.batch.xpos[:, 1, 0]

    def _is_healthy(self, selector: Selector) -> Array:
        height = self.qpos[selector, 2]
        return (height >= 0.2) & (height <= 1)

    def _compute_costs(self, env_indices: Array, selector: Selector, actions: Array) -> Array:
        # mj_step does not compute cfrc_ext. Gymnasium's environment makes the same additional call.
        forces, scratch, external_forces = self._contact_forces, self._scratch_data, self._scratch_data.cfrc_ext
        for env_index in env_indices.tolist():
            self.batch.get_data(env_index, scratch)
            mujoco.mj_rnePostConstraint(self.model, scratch)
            forces[env_index] = external_forces
        forces.clip(-1, 1, out=forces)
        contact_costs = 5e-4 * np.add.reduce(np.square(forces.reshape(self.num_envs, -1)[selector]), -1)
        return super()._compute_costs(env_indices, selector, actions) + contact_costs

    def _get_observations(self) -> Array:
        return np.concatenate(
            (self.qpos[:, 2:], self.qvel, self._contact_forces[:, 1:].reshape(self.num_envs, -1)), axis=1
        )
