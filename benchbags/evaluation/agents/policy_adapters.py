"""Adapts torch modules, exported programs and Stable-Baselines3 models to batches of NumPy observations."""

import copy
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from benchbags._util.arrays import Array
from benchbags.errors import BenchbagsError
from benchbags.tasks.scoring import Policy


def adapt_policy(policy: Any) -> Any:
    """Return a `Policy` for a library's model, and any other object unchanged."""
    if is_sb3_model(policy):
        get_normalizer = getattr(policy, "get_vec_normalize_env", lambda: None)
        return Sb3Policy(policy, get_normalizer())
    if (torch := sys.modules.get("torch")) and isinstance(policy, torch.export.ExportedProgram):
        return _adapt_exported_program(policy)
    if torch and isinstance(policy, torch.nn.Module):
        return _adapt_module(policy)
    return policy


def is_sb3_model(model: Any) -> bool:
    """Return whether `model` is a Stable-Baselines3 algorithm or policy, without importing that library."""
    return all(hasattr(model, name) for name in ("predict", "observation_space", "action_space"))


class Sb3Policy:
    """The deterministic actions of a Stable-Baselines3 model. `normalizer` is its `VecNormalize`, or None."""

    def __init__(self, model: Any, normalizer: Any) -> None:
        self._model, self._normalizer = model, normalizer
        self.reset()

    def reset(self) -> None:
        self._recurrent_state = None

    def __call__(self, observations: Array) -> Array:
        _check_observation_shape(self._model.observation_space.shape, observations)
        inputs = observations if self._normalizer is None else self._normalizer.normalize_obs(observations)
        actions, self._recurrent_state = self._model.predict(inputs, self._recurrent_state, deterministic=True)
        return actions


def _adapt_module(module: Any) -> Policy:
    """Run a copy in evaluation mode. In training mode, batch normalization would mix the episodes of a batch."""
    import torch

    module = copy.deepcopy(module).eval()
    policy = _wrap_tensor_function(module, next(module.parameters(), torch.empty(0)))
    vars(policy).update({"reset": module.reset} if hasattr(module, "reset") else {})
    return policy


def _adapt_exported_program(program: Any) -> Policy:
    """Adapt a program whose input is one observation, a batch of a fixed size, or a batch of a dynamic size."""
    import torch

    inputs, outputs = program.graph_signature.user_inputs, program.graph_signature.user_outputs
    if len(inputs) != 1 or len(outputs) != 1:
        raise BenchbagsError(
            f"The exported program has {len(inputs)} inputs and {len(outputs)} outputs. Export a module that takes "
            "only the observations and returns only the actions."
        )
    example = next(node for node in program.graph.nodes if node.name == inputs[0]).meta["val"]
    module, batch_shape = program.module(), example.shape[:-1]

    def run_program(observations: Any) -> Any:
        _check_observation_shape(example.shape[-1:], observations)
        if not all(isinstance(size, int) for size in batch_shape):
            return module(observations)
        # Repeat rows to fill a whole number of batches of the exported size.
        count, batch_size = len(observations), math.prod(batch_shape)
        rows = observations[torch.arange(math.ceil(count / batch_size) * batch_size) % count]
        actions = torch.vmap(module, randomness="different")(rows.view(-1, *example.shape))
        return actions.flatten(0, len(batch_shape))[:count]

    return _wrap_tensor_function(run_program, example)


def _wrap_tensor_function(function: Callable[[Any], Any], example: Any) -> Policy:
    """Return a policy that calls `function` with tensors of the dtype and on the device of `example`."""
    import torch

    def select_actions(observations: Array) -> Any:
        with torch.no_grad():
            return function(torch.as_tensor(observations, dtype=example.dtype, device=example.device))

    return select_actions


def _check_observation_shape(expected: tuple[int, ...] | None, observations: Any) -> None:
    if expected != (actual := tuple(np.shape(observations)[1:])):
        kind = "dict observations" if expected is None else f"observations of shape {tuple(expected)}"
        raise BenchbagsError(f"The policy takes {kind}, and the task's have the shape {actual}. Check --task.")
