"""The plot and the video of `benchbags show`."""

from pathlib import Path

from benchbags._util.parsing import parse_count
from benchbags._util.system_info import get_thread_count
from benchbags.api.output_paths import find_unused_path
from benchbags.datasets import store
from benchbags.datasets.remotes.resolution import get_or_build_dataset
from benchbags.errors import BenchbagsError, require_module
from benchbags.scores.storage import to_file_name
from benchbags.tasks import find_task

_SUFFIXES = {"plot": (".png", ".svg", ".pdf"), "video": (".mp4", ".gif")}


def write_previews(
    dataset_id: str, plot: bool, video: bool, episode: int, out: Path | None, task: str | None
) -> dict[str, Path]:
    """Write the plot, the video or both, and return their paths. Without `out`, no existing file is overwritten."""
    require_module("matplotlib", "reports", "show --plot or --video")
    from benchbags.reports.previews import write_plot, write_video

    writers = ({"plot": write_plot} if plot else {}) | ({"video": write_video} if video else {})
    if out is not None and [out.suffix.lower() in _SUFFIXES[kind] for kind in writers] != [True]:
        raise BenchbagsError(f"--out {out}: expected .png, .svg or .pdf with --plot, or .mp4 or .gif with --video.")
    if task is not None:
        store.mark_env_trusted(find_task(task, any_env=True))
    dataset, paths = get_or_build_dataset(dataset_id, get_thread_count(), progress=True), {}
    parse_count("episode", episode, 0, dataset.episodes - 1)
    for kind, write in writers.items():
        paths[kind] = out.expanduser() if out else find_unused_path(to_file_name(dataset.id), _SUFFIXES[kind][0])
        write(dataset, episode, paths[kind])
    return paths
