"""Batched simulators of the six Control Suite tasks. Observations concatenate dm_control's keys in sorted order."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from benchbags._util.arrays import Array
from benchbags.tasks.mujoco_simulator import MujocoSimulator
from benchbags.tasks.simulator import Selector

_XZ, _ZZ = 2, 8  # entries of a flattened rotation matrix


class ControlSuiteSimulator(MujocoSimulator):
    """A task with rewards in [0, 1], whose episodes end only at the time limit."""

    def _get_physics(self) -> tuple[Any, Any]:
        return self.env.physics.model.ptr, self.env.physics.data.ptr

    @cached_property
    def _substeps(self) -> int:
        return round(self.env.dt / self.model.opt.timestep)

    @cached_property
    def _tolerance(self) -> Any:
        # Imported lazily, because `benchbags.envs` must import dm_control first, with OpenGL disabled.
        from dm_control.utils.rewards import tolerance

        return tolerance

    def _step_physics(self, env_indices: Array, selector: Selector, actions: Array) -> tuple[Array, Array]:
        self.ctrl[selector] = self.env.to_controls(actions)
        # dm_control ends a step with mj_step1, so positions and velocities are current but accelerations are not.
        self._integrate(env_indices, self._substeps, mujoco.mjtStage.mjSTAGE_VEL.value)
        return self._compute_rewards()[selector], np.zeros(self.num_envs, bool)[selector]

    @abstractmethod
    def _compute_rewards(self) -> Array: ...


class CheetahRun(ControlSuiteSimulator):
    bound_fields = ("sensordata",)

    def _get_observations(self) -> Array:
        return np.concatenate((self.qpos[:, 1:], self.qvel), axis=1)

    def _compute_rewards(self) -> Array:
        speed = self.batch.sensordata[:, 0]
        return (1 - (10 - speed) / 10).clip(0, 1)


class QuadrupedWalk(ControlSuiteSimulator):
    bound_fields = ("sensordata", "xmat")

    @cached_property
    def _sensor_columns(self) -> tuple[Array, Array, Array]:
        """The columns of `sensordata` that hold the toes' forces and torques, the IMU and the velocimeter."""
        sensor_types, sensor = np.repeat(self.model.sensor_type, self.model.sensor_dim), mujoco.mjtSensor
        return (
            np.flatnonzero(np.isin(sensor_types, (sensor.mjSENS_FORCE, sensor.mjSENS_TORQUE))),
            np.flatnonzero(np.isin(sensor_types, (sensor.mjSENS_GYRO, sensor.mjSENS_ACCELEROMETER))),
            np.flatnonzero(np.isin(sensor_types, (sensor.mjSENS_VELOCIMETER,))),
        )

    def _get_observations(self) -> Array:
        forces, imu, velocity = (self.batch.sensordata[:, columns] for columns in self._sensor_columns)
        joints = self.qpos[:, 7:], self.qvel[:, 6:], self.batch.act
        return np.column_stack((*joints, np.arcsinh(forces), imu, self.batch.xmat[:, 1, _ZZ], velocity))

    def _compute_rewards(self) -> Array:
        upright, speed = self.batch.xmat[:, 1, _ZZ], self.batch.sensordata[:, self._sensor_columns[2][0]]
        standing = self._tolerance(upright, (1, np.inf), margin=2, sigmoid="linear", value_at_margin=0)
        return standing * self._tolerance(speed, (0.5, np.inf), margin=0.5, sigmoid="linear", value_at_margin=0.5)


class FishUpright(ControlSuiteSimulator):
    bound_fields = ("xmat",)

    def _get_observations(self) -> Array:
        return np.column_stack((self.qpos[:, 7:], self.batch.xmat[:, 1, _ZZ], self.qvel))

    def _compute_rewards(self) -> Array:
        return self._tolerance(self.batch.xmat[:, 1, _ZZ], (1, 1), margin=1)


class CartpoleSwingup(ControlSuiteSimulator):
    bound_fields = ("xmat",)

    def _get_observations(self) -> Array:
        pole = self.batch.xmat[:, 2]
        return np.column_stack((self.qpos[:, 0], pole[:, _ZZ], pole[:, _XZ], self.qvel))

    def _compute_rewards(self) -> Array:
        upright = (self.batch.xmat[:, 2, _ZZ] + 1) / 2
        small_control = (4 + (1 - self.ctrl[:, 0] ** 2)) / 5
        small_velocity = (1 + self._tolerance(self.qvel[:, 1], margin=5)) / 2
        centered = (1 + self._tolerance(self.qpos[:, 0], margin=2)) / 2
        return upright * small_control * small_velocity * centered


class BallInCupCatch(ControlSuiteSimulator):
    bound_fields = ("site_xpos", "xpos")

    @cached_property
    def _target_geometry(self) -> tuple[Array, Array, Array]:
        """Live views of the target's and the ball's x and z, and the ball's clearance inside the target."""
        target = self.model.site("target")
        clearance = target.size[::2] - self.model.geom("ball").size[0]
        return self.batch.site_xpos[:, target.id, ::2], self.batch.xpos[:, self.model.body("ball").id, ::2], clearance

    def _get_observations(self) -> Array:
        return np.concatenate((self.qpos, self.qvel), axis=1)

    def _compute_rewards(self) -> Array:
        target, ball, clearance = self._target_geometry
        return np.where((abs(target - ball) < clearance).all(axis=1), 1.0, 0.0)


class ReacherHard(ControlSuiteSimulator):
    bound_fields = ("geom_xpos",)

    @cached_property
    def _target_geometry(self) -> tuple[Array, Array, float]:
        """Live views of the target's and the finger's x and y, and the distance at which they touch."""
        target, finger = self.model.geom("target"), self.model.geom("finger")
        positions = self.batch.geom_xpos
        return positions[:, target.id, :2], positions[:, finger.id, :2], target.size[0] + finger.size[0]

    def _copy_initial_state(self, env_index: int) -> None:
        super()._copy_initial_state(env_index)
        # The target's position is stored in the model, not in the state.
        self.batch.expand("geom_pos")[env_index] = self.model.geom_pos

    def _get_observations(self) -> Array:
        target, finger, _ = self._target_geometry
        return np.concatenate((self.qpos, target - finger, self.qvel), axis=1)

    def _compute_rewards(self) -> Array:
        target, finger, contact_distance = self._target_geometry
        return (np.hypot(*(target - finger).T) <= contact_distance).astype(np.float64)
