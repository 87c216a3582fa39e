"""The NumPy MLP used by baselines' policies and by demonstrators, and its serialization."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from benchbags._util.arrays import Array
from benchbags.tasks.actions import UNIT_RANGE, ActionRange, Choices

Activation = Literal["tanh", "relu"]
LAYERS = ("l1", "l2", "mean")


@dataclass(frozen=True, eq=False)
class NetworkPolicy:
    """An ensemble of MLPs whose action is the mean of the members' outputs.

    Weights have shape (members, inputs, outputs), and biases (members, 1, outputs).
    """

    weights: list[Array]
    biases: list[Array]
    activation: Activation
    squashed: bool = False
    """Whether tanh is applied to each member's output."""
    input_mean: Array | float = 0.0
    input_scale: Array | float = 1.0
    bounds: ActionRange = UNIT_RANGE
    choices: Choices | None = None
    """If set, the outputs are logits, and the action is the one with the highest mean probability."""

    def __call__(self, observations: Array) -> Array:
        """Return the actions for observations of shape (batch, observation_dim) or (observation_dim,)."""
        if self.choices:
            logits = self.compute_outputs(np.atleast_2d(observations))
            exp_logits = np.exp(logits - logits.max(-1, keepdims=True))
            actions = self.choices.start + (exp_logits / exp_logits.sum(-1, keepdims=True)).mean(0).argmax(-1)
        else:
            actions = self.bounds.from_unit(self.compute_unit_actions(np.atleast_2d(observations)))
        return actions if np.ndim(observations) > 1 else actions[0]

    def compute_unit_actions(self, observations: Array) -> Array:
        """Return a batch of actions before they are scaled from [-1, 1] to `bounds`."""
        outputs = self.compute_outputs(observations)
        outputs = np.tanh(outputs) if self.squashed else outputs
        return outputs[0] if len(outputs) == 1 else outputs.mean(0)

    def compute_outputs(self, observations: Array) -> Array:
        """Return raw outputs (members, batch, outputs). `observations` may have a leading member axis."""
        values = ((observations - self.input_mean) / self.input_scale).astype(self.weights[0].dtype, copy=False)
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            values = values @ weight
            values += bias
            values = np.tanh(values, out=values) if self.activation == "tanh" else np.maximum(values, 0, out=values)
        return values @ self.weights[-1] + self.biases[-1]

    def to_arrays(self) -> dict[str, Array]:
        arrays = {f"weight.{layer}": weight for layer, weight in enumerate(self.weights)}
        arrays |= {f"bias.{layer}": bias for layer, bias in enumerate(self.biases)}
        arrays |= {key: np.atleast_1d(getattr(self, key)).astype(np.float32) for key in ("input_mean", "input_scale")}
        arrays |= {"action_low": self.bounds.low, "action_high": self.bounds.high}
        arrays |= {"choices": np.array(self.choices)} if self.choices else {}
        return arrays | {"tanh_hidden": np.array([self.activation == "tanh"]), "squashed": np.array([self.squashed])}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        """Load the tensors of `to_arrays`, or those of policy-file format 1, whose layers are named `LAYERS`."""
        if "l1.weight" in arrays:
            weights = [np.ascontiguousarray(arrays[f"{name}.weight"].T)[None] for name in LAYERS]
            return cls(weights, [arrays[f"{name}.bias"][None, None] for name in LAYERS], "relu", squashed=True)
        layers = range(sum(key.startswith("weight.") for key in arrays))
        return cls(
            [arrays[f"weight.{layer}"] for layer in layers],
            [arrays[f"bias.{layer}"] for layer in layers],
            "tanh" if arrays["tanh_hidden"][0] else "relu",
            bool(arrays["squashed"][0]),
            arrays["input_mean"],
            arrays["input_scale"],
            ActionRange(arrays["action_low"], arrays["action_high"]),
            Choices(*arrays["choices"].tolist()) if "choices" in arrays else None,
        )
