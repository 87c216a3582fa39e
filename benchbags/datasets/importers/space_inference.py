"""Infers a recording's task and its observation and action spaces."""

import inspect
import json
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from benchbags.datasets.recordings import Recording, ValidatedRecording
from benchbags.errors import BenchbagsError
from benchbags.supervision.recipes import UNKNOWN_TASK
from benchbags.tasks import TASKS, Task, get_task
from benchbags.tasks.actions import ActionSpace, Choices, get_action_dim
from benchbags.tasks.simulator import Simulator
from benchbags.tasks.validation import MAX_ACTION, get_agent_spaces

_MAX_INFERRED_ACTION_COUNT = 32


def get_declared_spaces(recording: Recording, simulator: Simulator | None) -> tuple[Box, ActionSpace | None]:
    """Return the flat observation space, and the action space if the recording or the environment declares one."""
    is_unbounded = isinstance(recording.action_space, Box) and not recording.action_space.is_bounded()
    bounded_space = Box(-1, 1, recording.action_space.shape) if is_unbounded else recording.action_space
    observation_space, action_space = get_agent_spaces(recording.observation_space, bounded_space, recording.name)
    if not simulator:
        return observation_space, None if is_unbounded else action_space
    _check_env_spec(recording, simulator)
    mismatch = f"The observations or actions of {recording.name} are not those of {simulator.task.env_id}"
    dims = observation_space.shape[0], get_action_dim(action_space)
    if dims != (expected_dims := (simulator.observation_dim, simulator.action_dim)):
        message = f"{mismatch}: their dimensions are {dims}, not {expected_dims}. {recording.format_notes()}"
        raise BenchbagsError(message.strip())
    # A dataset that was imported without an environment has the range of its actions as its bounds.
    if is_unbounded or (recording.benchbags_dataset and not recording.env_spec):
        return observation_space, simulator.action_space
    if not simulator.matches_spaces(observation_space, action_space, wider_actions=bool(recording.benchbags_dataset)):
        raise BenchbagsError(f"{mismatch}: its action space is {action_space}, not {simulator.action_space}.")
    return observation_space, action_space


def infer_action_space(
    recording: Recording, validated: ValidatedRecording, declared: ActionSpace | None
) -> ActionSpace:
    """Return `declared`, widened where the actions exceed it by more than one ULP, or else a space that fits them."""
    low, high = validated.min_action, validated.max_action
    extent = f"range from {low.min():.4g} to {high.max():.4g}"
    if max(-low.min(), high.max()) > MAX_ACTION:
        raise BenchbagsError(f"The actions of {recording.name} {extent}, past the limit of ±{MAX_ACTION:.0e}.")
    if isinstance(declared, Discrete):
        choices = Choices.from_space(declared)
        if not (validated.has_integer_actions and choices.contains(np.append(low, high)).all()):
            raise BenchbagsError(f"The actions of {recording.name} must be {choices}, but {extent}.")
        return declared
    if declared is None and validated.has_integer_actions and 0 <= low[0] <= high[0] < _MAX_INFERRED_ACTION_COUNT:
        choices = Choices(0, int(high[0]) + 1)
        recording.add_note(f"No environment is named, and its actions are treated as discrete: {choices}.")
        return Discrete(choices.n)
    if declared is None:
        recording.add_note("No environment is named, so the range of its actions is used as their bounds.")
        return Box(low, high)
    is_below, is_above = low < np.nextafter(declared.low, -np.inf), high > np.nextafter(declared.high, np.inf)
    if is_below.any() or is_above.any():
        recording.add_note(
            f"Its actions {extent}, outside its declared bounds. They are stored unchanged, in a wider action space; "
            "a policy is scored within the environment's bounds."
        )
    return Box(np.where(is_below, low, declared.low), np.where(is_above, high, declared.high))


def infer_task(recording: Recording) -> Task:
    """Return the recorded task. A built-in task matches only with its default arguments and time limit."""
    if recording.benchbags_dataset:
        return get_task(recording.benchbags_dataset.card.recipe.task)
    if not (recorded := recording.env_spec):
        return get_task(UNKNOWN_TASK)
    for task in TASKS.values():
        spec = gymnasium.spec(task.env_id)
        if recorded.get("max_episode_steps") == spec.max_episode_steps and not _compare_specs(recorded, spec, {}):
            return task
    return get_task(UNKNOWN_TASK if recorded["id"] in TASKS else recorded["id"])


def _check_env_spec(recording: Recording, simulator: Simulator) -> None:
    env = simulator.env if simulator.task.is_builtin else simulator.env.inner
    spec = gymnasium.spec(simulator.task.env_id) if simulator.task.is_builtin else env.spec
    defaults = {name: param.default for name, param in inspect.signature(type(env.unwrapped)).parameters.items()}
    if recording.env_spec and (difference := _compare_specs(recording.env_spec, spec, defaults)):
        raise BenchbagsError(
            f"{recording.name} was recorded in another environment than {spec.id}: {difference}. Register an id for "
            "the recorded environment, with its arguments and wrappers, and pass that id as --task."
        )


def _compare_specs(recorded: dict[str, Any], spec: Any, defaults: dict[str, Any]) -> str | None:
    """Describe the first argument or wrapper in which `recorded` differs from `spec`, or return None."""
    if recorded["id"] != spec.id and recorded.get("entry_point") != spec.entry_point:
        return f"its id is {recorded['id']}"

    def serialize_settings(kwargs: dict[str, Any] | None, wrappers: Any) -> dict[str, str]:
        # Gymnasium's wrappers RecordVideo and RecordEpisodeStatistics do not change the steps.
        wrappers = [[item["name"], item["kwargs"]] for item in wrappers if not item["name"].startswith("Record")]
        merged = defaults | (kwargs or {}) | {"render_mode": None, "list of wrappers": wrappers}
        return {key: json.dumps(value, default=str, sort_keys=True) for key, value in merged.items()}

    actual = serialize_settings(recorded.get("kwargs"), recorded.get("additional_wrappers") or ())
    expected = serialize_settings(spec.kwargs, map(vars, spec.additional_wrappers))
    keys = (key for key in actual | expected if actual.get(key) != expected.get(key))
    return next((f"its {key} is {actual.get(key, 'unset')}, not {expected.get(key, 'unset')}" for key in keys), None)
