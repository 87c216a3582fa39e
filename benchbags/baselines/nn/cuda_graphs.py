"""CUDA graph capture for update functions, whose small kernels take longer to launch than to run."""

import gc
import os
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor, cuda

from benchbags.baselines.nn.fusion import enable_fusion
from benchbags.errors import BenchbagsError

Output = TypeVar("Output")

_CAPTURING_DEVICES = ("cuda",)
_FUSING_DEVICES = ("cuda",)
_WARM_UP_CALLS = 3


def capture_cuda_graph(update: Callable[..., Output], device: torch.device) -> Callable[..., Output]:
    """Wrap `update` so that it runs as one CUDA graph. Capturing is slow, so wrap each update function only once.

    Args:
        update: A function of tensors with fixed shapes. It must change all other state in place and on the device,
            draw no random numbers and never synchronize with the host.
        device: The device of those tensors.

    Returns:
        On a CPU, `update` itself. On CUDA, an equivalent function whose output is overwritten by its next call.
    """
    if _read_env_flag("BENCHBAGS_CUDA_FUSION", default="0") and device.type in _FUSING_DEVICES:
        update = enable_fusion()(update)
    if _read_env_flag("BENCHBAGS_CUDA_GRAPHS", default="1") and device.type in _CAPTURING_DEVICES:
        return CudaGraphRunner(update, device)
    return update


def capture_method(method: Callable[..., Output], device: torch.device) -> Callable[..., Output]:
    """Capture a bound `method` through a weak reference, so that its object can store the result.

    A strong reference would create a cycle, which would keep the object's tensors on the device after the run.
    """
    reference = weakref.WeakMethod(method)
    return capture_cuda_graph(lambda *inputs: reference()(*inputs), device)  # type: ignore[misc]


def _read_env_flag(variable: str, default: str) -> bool:
    value = os.environ.get(variable) or default
    if value not in ("0", "1"):
        raise BenchbagsError(f"{variable}={value} is invalid. Set it to 0 (off) or 1 (on).")
    return value == "1"


class CudaGraphRunner(Generic[Output]):
    def __init__(self, update: Callable[..., Output], device: torch.device) -> None:
        self._update = update
        self._device = device
        self._call_count = 0
        self._stream = cuda.Stream(device)
        self._graph = cuda.CUDAGraph()

    def __call__(self, *inputs: Tensor) -> Output:
        self._call_count += 1
        with cuda.device(self._device):
            if self._call_count <= _WARM_UP_CALLS:
                return self._warm_up(inputs)
            if self._call_count == _WARM_UP_CALLS + 1:
                self._capture(inputs)
            return self._replay(inputs)

    def _warm_up(self, inputs: tuple[Tensor, ...]) -> Output:
        """Run the update eagerly on the capture stream, so that libraries allocate their workspaces for it."""
        self._stream.wait_stream(cuda.current_stream())
        with cuda.stream(self._stream):
            output = self._update(*inputs)
        cuda.current_stream().wait_stream(self._stream)
        return output

    def _capture(self, inputs: tuple[Tensor, ...]) -> None:
        """Record the update's kernels without running them."""
        self._static_inputs = [tensor.clone() for tensor in inputs]
        # A capture fails if the garbage collector destroys the graph of an earlier run during it.
        gc.collect()
        with cuda.graph(self._graph, stream=self._stream):
            self._static_output = self._update(*self._static_inputs)

    def _replay(self, inputs: tuple[Tensor, ...]) -> Output:
        for static, tensor in zip(self._static_inputs, inputs, strict=True):
            # `copy_` would silently broadcast or convert an input whose shape or dtype has changed.
            if (tensor.shape, tensor.dtype) != (static.shape, static.dtype):
                raise ValueError(
                    f"The update was captured for an input of {static.shape} and {static.dtype}, "
                    f"but received one of {tensor.shape} and {tensor.dtype}."
                )
            static.copy_(tensor)
        self._graph.replay()
        return self._static_output
