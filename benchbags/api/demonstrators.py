"""The public function that trains demonstrators for a task."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchbags._util.files import check_writable
from benchbags._util.parsing import parse_count
from benchbags._util.progress import show_progress
from benchbags._util.system_info import get_thread_count, limit_threads, set_openmp_spin_count
from benchbags.baselines.demonstrators.checkpoint_selection import select_checkpoints
from benchbags.datasets import store
from benchbags.errors import BenchbagsError, require_module
from benchbags.evaluation.agents.params import resolve_overrides
from benchbags.supervision.recipes import MAX_STEPS
from benchbags.tasks import find_task
from benchbags.tasks.demonstrators import LEVELS, write_policy_file


def train_demonstrator(
    task: str,
    *,
    out: str | Path,
    steps: int | str | None = None,
    discount: float = 0.99,
    seed: int | str = 0,
    params: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> dict[Path, float]:
    """Train lean SAC on true rewards, and save a weak, a medium and an expert policy.

    Args:
        task: A built-in task's name, or a Gymnasium id.
        out: The directory for `weak.safetensors`, `medium.safetensors` and `expert.safetensors`, which must not exist.
        steps: Environment steps, such as `"200k"`. The default is 1M for built-in tasks, and 100k for others.
        discount: The discount factor, strictly between 0 and 1.
        seed: The training seed.
        params: Overrides of lean SAC's settings.
        threads: The number of CPU threads.
        progress: Whether to show a progress bar.

    Returns:
        The mean episode return of each policy, by its file's path.
    """
    resolved_task, output_directory = find_task(task, any_env=True), Path(out).expanduser()
    thread_count = get_thread_count(threads)
    paths = {level: output_directory / f"{level}.safetensors" for level in LEVELS}
    if existing_paths := [path for path in paths.values() if path.exists()]:
        raise BenchbagsError(f"{existing_paths[0]} already exists, and was not overwritten. Choose another --out.")
    if not 0 < discount < 1:
        raise BenchbagsError(f"discount must be between 0 and 1, not {discount}.")
    require_module("torch", "train", "train-demonstrator")
    check_writable(output_directory)
    set_openmp_spin_count()
    from benchbags.baselines.demonstrators.training import DEFAULTS, train_snapshots

    default_steps = "1M" if resolved_task.is_builtin else "100k"
    step_count = parse_count("steps", default_steps if steps is None else steps, 10_000, MAX_STEPS)
    seed = parse_count("seed", seed, 0, 2**63 - 1)
    settings = DEFAULTS | {"discount": discount}
    settings |= resolve_overrides(settings, params or {})
    store.mark_env_trusted(resolved_task)
    label = f"Training demonstrators for {resolved_task.key}"
    with limit_threads(thread_count), show_progress(label, progress) as progress_callback:
        snapshots = train_snapshots(resolved_task, step_count, seed, settings, thread_count, progress_callback)
    checkpoints = select_checkpoints(resolved_task, snapshots, thread_count)
    for level, path in paths.items():
        write_policy_file(path, checkpoints[level].tensors, resolved_task.key)
    return {path: checkpoints[level].mean_return for level, path in paths.items()}
