"""Kernel fusion of loss functions with `torch.compile`, inside the updates that run on CUDA."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

import torch

Parameters = ParamSpec("Parameters")
Output = TypeVar("Output")

_BACKEND = "inductor"
# Each task and each count of stacked runs has its own shapes. torch's default allows 8 variants of a function.
_MAX_VARIANTS = 1_024
_enabled = ContextVar("fusion_enabled", default=False)


def fused(function: Callable[Parameters, Output]) -> Callable[Parameters, Output]:
    """Decorate a function of tensors so that it runs compiled within `enable_fusion`, and unchanged elsewhere.

    The function must compile as one graph. It may call other fused functions.
    """
    get_compiled = functools.cache(lambda: torch.compile(function, fullgraph=True, dynamic=False, backend=_BACKEND))

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Output:
        if torch.compiler.is_compiling() or not _enabled.get():
            return function(*args, **kwargs)
        with torch._dynamo.config.patch(recompile_limit=_MAX_VARIANTS, accumulated_recompile_limit=_MAX_VARIANTS):
            return get_compiled()(*args, **kwargs)

    return call


@contextmanager
def enable_fusion() -> Iterator[None]:
    """Compile the fused functions that the block calls, and compute float32 matrix products in TF32."""
    precision, token = torch.backends.cuda.matmul.fp32_precision, _enabled.set(True)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = precision
        _enabled.reset(token)
