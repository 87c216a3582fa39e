"""Quantization of actions after the noise, so that their low-order digits do not reveal which were corrupted."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from benchbags._util.arrays import Array
from benchbags.tasks.actions import ActionRange

Quantizer: TypeAlias = Callable[[Array], Array]

ACTION_GRID = 2**12


def to_action_grid(actions: Array) -> Array:
    """Quantize a built-in task's actions. This also removes the low-order bits that vary between BLAS builds."""
    return np.rint(actions * ACTION_GRID) / ACTION_GRID


def infer_quantization(sample: Array, bounds: ActionRange) -> Quantizer:
    """Return a function that quantizes each action component like the recorded `sample`, of shape (steps, dim)."""
    quantizers = list(map(_infer_component_quantization, sample.T, bounds.low.tolist(), bounds.high.tolist()))
    return lambda actions: np.column_stack([quantize(x) for quantize, x in zip(quantizers, actions.T, strict=True)])


def _infer_component_quantization(values: Array, low: float, high: float) -> Quantizer:
    # Exclude the bounds, because clipping produces them even if they are not on the grid.
    values = np.unique(values[(low < values) & (values < high)])
    # A grid is (step, origin): binary or decimal digits, or the evenly spaced levels of an input device.
    grids = [(2.0**-digits, 0.0) for digits in range(17)] + [(10.0**-digits, 0.0) for digits in range(1, 7)]
    grids += [((high - low) / (2**bits - unused), low) for bits in range(2, 17) for unused in (0, 1, 2) if low < high]
    grids.append((high - low or 1.0, low))

    def matches_grid(step: float, origin: float) -> bool:
        rounded = _to_grid(values, step, origin).astype(np.float32)
        return bool((abs(rounded - values) <= step / 1000).all() and np.diff(rounded).all())

    grid = next((grid for grid in sorted(grids, reverse=True) if matches_grid(*grid)), None)
    dtype = np.float16 if max(-low, high) < 2**15 and (values.astype(np.float16) == values).all() else np.float32
    return lambda actions: (_to_grid(actions, *grid) if grid else actions).astype(dtype)


def _to_grid(values: Array, step: float, origin: float) -> Array:
    return origin + step * np.rint((values.astype(float) - origin) / step)
