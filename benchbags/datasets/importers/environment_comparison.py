"""Checks a log's column order and reward scale against its environment, without needing reset seeds.

The environment replays the first actions of the log's episodes from its own resets. A regression on those steps
predicts the log's first steps. Its error on held-out replays is the error to expect for a matching log.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from benchbags._util.arrays import Array
from benchbags.datasets.importers.columns import format_names
from benchbags.datasets.recordings import Recording, ValidatedEpisode, ValidatedRecording
from benchbags.datasets.replay import MAX_FIRST_STEP_ERROR, ROUNDING_TOLERANCE, compute_relative_error
from benchbags.errors import BenchbagsError
from benchbags.tasks.rollouts import run_episodes
from benchbags.tasks.simulator import Simulator

_STEPS_PER_EPISODE = 4
_LOG_EPISODES, _TRAINING_EPISODES, _HELD_OUT_EPISODES = 50, 200, 50
_RIDGE = 1e-4
_QUANTILES = 0.1, 0.5, 0.9
_MAX_SWAPPED_COLUMNS = 10
# Another order is reported if it removes this much of the mismatch: in absolute terms, and as a fraction.
_MIN_GAIN, _MIN_GAIN_FRACTION = 3.0, 0.7
_REWARD_TOLERANCE = 0.03


class _Steps(NamedTuple):
    observations: Array
    actions: Array
    deltas: Array  # The next observation minus the observation.
    rewards: Array

    @classmethod
    def from_parts(cls, parts: Iterable["_Steps"]) -> "_Steps":
        return cls(*(np.concatenate(column, dtype=float) for column in zip(*parts, strict=True)))


class _KernelRegression:
    """Kernel ridge regression with the sum of a quadratic and a Gaussian kernel."""

    def __init__(self, inputs: Array, targets: Array) -> None:
        self._mean, self._scale = inputs.mean(0), _get_scale(inputs) * np.sqrt(inputs.shape[1])
        self._inputs, self._offset = (inputs - self._mean) / self._scale, targets.mean(0)
        gram = self._compute_kernel(self._inputs) + _RIDGE * np.eye(len(inputs))
        self._weights = np.linalg.solve(gram, targets - self._offset)

    def predict(self, inputs: Array) -> Array:
        return self._compute_kernel((inputs - self._mean) / self._scale) @ self._weights + self._offset

    def _compute_kernel(self, inputs: Array) -> Array:
        products = inputs @ self._inputs.T
        distances = np.square(inputs).sum(1)[:, None] + np.square(self._inputs).sum(1) - 2 * products
        return 10 * products + 0.1 * np.square(products) + 0.1 * np.exp(-distances)


def compare_with_environment(
    recording: Recording, validated: ValidatedRecording, simulator: Simulator, expert_return: float | None
) -> None:
    """Raise if the column order is not the environment's, or if `expert_return` is measured in other reward units."""
    episodes, env_id = list(itertools.islice(validated, _LOG_EPISODES)), simulator.task.env_id
    if not validated.has_bags and _is_decided_by_replay(simulator, episodes[0]):
        return
    logged = _Steps.from_parts(map(_get_first_steps, episodes))
    seeds = range(_TRAINING_EPISODES + _HELD_OUT_EPISODES)
    replays = [_replay_actions(simulator, episodes[seed % len(episodes)], seed) for seed in seeds]
    training, held_out = map(_Steps.from_parts, (replays[:_TRAINING_EPISODES], replays[_TRAINING_EPISODES:]))
    if orders := _OrderSearch(training, held_out, logged).find_better_orders():
        fixes = [_describe_order(recording.columns.get(role, ()), role, order) for role, order in orders.items()]
        raise BenchbagsError(
            f"The columns of {recording.name} are not in the order of {env_id}, so policies would be scored wrongly. "
            f"Its first steps match the environment with {' and '.join(fixes)}."
        )
    if expert_return is None:
        return
    if reason := "they are bag rewards" if validated.has_bags else _compare_rewards(training, held_out, logged):
        raise BenchbagsError(
            f"The rewards of {recording.name} are not confirmed as those of {env_id}: {reason}. Pass --expert-return, "
            f"the return that scores 100 in the environment's units. In the log's units it is {expert_return:.6g}."
        )


def _is_decided_by_replay(simulator: Simulator, episode: ValidatedEpisode) -> bool:
    """Return whether `replay.find_env_mismatch` will compare the episode's rewards, or refuse its first step."""
    if episode.seed is None:
        return False
    replayed = _replay_actions(simulator, episode, episode.seed)
    start = replayed.observations[0]
    reset_error, step_error = map(compute_relative_error, (start, start + replayed.deltas[0]), episode.observations)
    return reset_error <= ROUNDING_TOLERANCE and not ROUNDING_TOLERANCE < step_error <= MAX_FIRST_STEP_ERROR


def _get_first_steps(episode: ValidatedEpisode) -> _Steps:
    length = min(_STEPS_PER_EPISODE, max(1, len(episode.actions) - 1))  # The last observation may be a copy.
    observations, rewards = episode.observations[: length + 1], episode.truth.rewards[:length]
    return _Steps(observations[:-1], episode.actions[:length], np.diff(observations, axis=0), rewards)


def _replay_actions(simulator: Simulator, episode: ValidatedEpisode, seed: int) -> _Steps:
    """Return the steps that the episode's first actions give after a reset with `seed`."""
    space, recorded = simulator.action_space, episode.actions[:_STEPS_PER_EPISODE]
    actions = recorded.clip(space.low, space.high) if space.shape else recorded[:, 0].astype(np.int64)
    steps = itertools.islice(run_episodes(simulator, [seed], lambda step, *_: actions[step : step + 1]), len(actions))
    return _Steps.from_parts(
        _Steps(observations, recorded[step : step + 1], result.observations - observations, result.rewards)
        for step, _, observations, _, result in steps
    )


def _get_scale(values: Array) -> Array:
    return np.maximum(values.std(0), 1e-4 * (1 + abs(values.mean(0))))


def _compute_rms(values: Array) -> Any:
    return np.sqrt(np.square(values).mean(0))


def _compare_rewards(training: _Steps, held_out: _Steps, logged: _Steps) -> str | None:
    """Return why the logged rewards may not be the environment's, or None if they agree."""
    model = _KernelRegression(np.hstack(training[:3]), training.rewards)
    noise = _compute_rms(model.predict(np.hstack(held_out[:3])) - held_out.rewards)
    predicted, reward_rms = model.predict(np.hstack(logged[:3])), _compute_rms(training.rewards)
    if noise >= reward_rms / 4:
        return "the environment's rewards in an episode's first steps are too sparse or irregular to compare"
    errors, tolerance = logged.rewards - predicted, _REWARD_TOLERANCE * reward_rms
    # The regression's own errors partly average out over the steps, unlike another offset or unit.
    bias = max(abs(errors.mean()), abs(_compute_rms(logged.rewards) - _compute_rms(predicted)))
    if _compute_rms(errors) <= 4 * noise + tolerance and bias <= noise * (0.3 + 3 / np.sqrt(len(errors))) + tolerance:
        return None
    return (
        f"in the episodes' first steps they differ by about {_compute_rms(errors):.3g}, with a mean of "
        f"{logged.rewards.mean():.3g} where the environment's is {predicted.mean():.3g}"
    )


class _OrderSearch:
    """A search for the order of the log's columns in which its steps are most like the environment's."""

    def __init__(self, training: _Steps, held_out: _Steps, logged: _Steps) -> None:
        self._training, self._logged = training, logged
        self._model = _KernelRegression(np.hstack(training[:2]), training.deltas)
        errors = self._model.predict(np.hstack(held_out[:2])) - held_out.deltas
        self._noise = _compute_rms(errors) + 0.05 * _get_scale(training.deltas)
        self._baseline = self._measure_columns(held_out).sum()

    def find_better_orders(self) -> dict[str, Array]:
        """Return the indices of the log's columns in the environment's order, for each role that has another."""
        identity = tuple(np.arange(part.shape[1]) for part in self._logged[:2])
        if (mismatch := self._measure_mismatch(identity)) < _MIN_GAIN:
            return {}
        best = min(identity, (self._match_distributions(), identity[1]), key=self._measure_mismatch)
        for _ in range(2 * _MAX_SWAPPED_COLUMNS):
            swapped = min(self._list_swaps(best), key=self._measure_mismatch, default=best)
            if self._measure_mismatch(swapped) > self._measure_mismatch(best) - _MIN_GAIN / 10:
                break
            best = swapped
        if mismatch - self._measure_mismatch(best) < max(_MIN_GAIN, _MIN_GAIN_FRACTION * mismatch):
            return {}
        orders = zip(("observations", "actions"), best, strict=True)
        return {role: order for role, order in orders if (np.diff(order) != 1).any()}

    def _reorder(self, orders: Sequence[Array]) -> _Steps:
        observations, actions, deltas, rewards = self._logged
        return _Steps(observations[:, orders[0]], actions[:, orders[1]], deltas[:, orders[0]], rewards)

    def _measure_columns(self, steps: _Steps) -> Array:
        """Return how unusual each observation column is: in its values, and in its deltas given the actions."""
        expected = self._training.observations
        errors = self._model.predict(np.hstack(steps[:2])) - steps.deltas
        z_scores = (steps.observations - expected.mean(0)) / _get_scale(expected), errors / self._noise
        return np.log1p(np.square(z_scores)).mean(1).sum(0)

    def _measure_mismatch(self, orders: Sequence[Array]) -> float:
        return float(self._measure_columns(self._reorder(orders)).sum() - self._baseline)

    def _match_distributions(self) -> Array:
        """Return the order that pairs the observation columns by the quantiles of their values and deltas."""
        from scipy.optimize import linear_sum_assignment

        costs = 0
        for expected, actual in zip(self._training[::2], self._logged[::2], strict=True):  # Observations and deltas.
            errors = np.quantile(actual, _QUANTILES, 0)[:, None] - np.quantile(expected, _QUANTILES, 0)[..., None]
            costs += np.log1p(np.square(errors / _get_scale(expected)[:, None])).sum(0)
        return linear_sum_assignment(costs)[1]

    def _list_swaps(self, orders: tuple[Array, ...]) -> Iterable[tuple[Array, ...]]:
        """Yield `orders` with two of the most unusual observation columns, or two action columns, exchanged."""
        candidates = np.argsort(-self._measure_columns(self._reorder(orders))), np.arange(len(orders[1]))
        for role, columns in enumerate(candidates):
            for first, second in itertools.combinations(columns[:_MAX_SWAPPED_COLUMNS], 2):
                swapped = tuple(order.copy() for order in orders)
                swapped[role][[first, second]] = swapped[role][[second, first]]
                yield swapped


def _describe_order(names: Sequence[str], role: str, order: Array) -> str:
    if len(names) == len(order):
        return f"--columns '{role}={','.join(names[index] for index in order)}'"
    columns = f" ({format_names(names)})" if names else ""
    return f"the components of its {role} in the order {', '.join(map(str, order))}{columns}"
