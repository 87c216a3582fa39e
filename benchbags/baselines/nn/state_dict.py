"""Conversion between named tensors and the arrays of a checkpoint."""

from collections.abc import Mapping
from typing import TypeVar

import torch
from torch import Tensor

from benchbags._util.arrays import Array

Value = TypeVar("Value")


def prefix_keys(**mappings: Mapping[str, Value]) -> dict[str, Value]:
    """Merge `mappings`, with each one's keyword as the prefix of its keys, as in `critics.weight.0`."""
    return {f"{prefix}.{key}": value for prefix, mapping in mappings.items() for key, value in mapping.items()}


def export_state(state: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.numpy(force=True) for name, tensor in state.items()}


@torch.no_grad()
def load_state(state: Mapping[str, Tensor], saved: Mapping[str, Array] | None) -> None:
    """Copy `saved` into `state` in place, because optimizers and CUDA graphs hold references to its tensors."""
    if not saved:
        return
    if "tensor.0" in saved:
        # Checkpoint format 1 numbered its tensors, in the order in which `state` lists them.
        saved = {name: saved[f"tensor.{index}"] for index, name in enumerate(state)}
    for name, tensor in state.items():
        tensor.copy_(torch.from_numpy(saved[name]).view_as(tensor))
