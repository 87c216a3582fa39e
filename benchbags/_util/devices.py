"""Selection and description of the training device."""

import importlib.metadata
import platform
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchbags.errors import BenchbagsError, make_unknown_name_error


def count_gpus() -> int:
    # Importing torch takes over a second, so detect a CPU-only build from its version string.
    try:
        if importlib.metadata.version("torch").endswith("+cpu"):
            return 0
    except importlib.metadata.PackageNotFoundError:
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def resolve_device(name: str | None, is_remote: bool) -> str:
    """Return "cpu", "cuda" or "cuda:N". With `is_remote`, other machines train, so no local GPU is required."""
    device = (name or "auto").strip().lower()
    if device == "auto":
        return "cuda" if count_gpus() else "cpu"
    match = re.fullmatch(r"cpu|cuda(?::(\d+))?", device)
    if not match:
        raise make_unknown_name_error("device", device, ("cpu", "cuda", "cuda:1"))
    if device != "cpu" and not is_remote and int(match[1] or 0) >= (gpu_count := count_gpus()):
        raise BenchbagsError(f"Cannot use device {device}: torch finds {gpu_count} CUDA GPU(s). Use --device cpu.")
    return device


def describe_hardware(device: str) -> str:
    """Return the GPU and CPU names, with the CPU's newest instruction set, which affects floating-point rounding."""
    processor = platform.processor() or platform.machine()
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text(encoding="utf-8")):
            processor = match[1]
    extensions = np.show_config("dicts").get("SIMD Extensions", {})
    instruction_sets = [platform.machine(), *extensions.get("baseline", ()), *extensions.get("found", ())]
    processor += f" ({instruction_sets[-1]})"
    if device == "cpu":
        return processor
    import torch

    return f"{torch.cuda.get_device_name(device)}; {processor}"
