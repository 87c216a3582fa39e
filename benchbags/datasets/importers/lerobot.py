"""LeRobot datasets of versions 2 and 3. Both store one row per frame in Parquet files."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from benchbags.datasets.importers.columns import get_natural_sort_key
from benchbags.datasets.importers.files import ReadOptions, open_files
from benchbags.datasets.importers.layouts import LEROBOT
from benchbags.datasets.importers.parquet_files import ParquetTable
from benchbags.datasets.importers.tables import wrap_read_errors
from benchbags.datasets.recordings import RawEpisode, Recording


def open_lerobot(directory: Path, options: ReadOptions) -> Recording:
    with wrap_read_errors(directory / "meta" / "info.json"):
        info = json.loads((directory / "meta" / "info.json").read_text(encoding="utf-8"))
        if not re.match(r"v[23]\b", version := str(dict(info).get("codebase_version"))):
            raise ValueError(f"benchbags reads LeRobot's versions 2 and 3, and its codebase_version is {version}")
        pattern = re.sub(r"\{.*?\}", "*", info.get("data_path") or "data/*/*.parquet")
        if not (files := sorted(map(str, directory.glob(pattern)), key=get_natural_sort_key)):
            raise ValueError(f"no file matches its data_path, {pattern}")
    options = options._replace(layout=options.layout or LEROBOT)
    recording = open_files(directory.resolve().name, files, _SortedParquetTable, options)

    def read_episodes() -> Iterator[RawEpisode]:
        frame_count = 0
        for episode in recording.episodes:
            frame_count += len(episode.actions)
            yield episode
        if not options.step_limit and frame_count != (expected := info.get("total_frames", frame_count)):
            recording.add_note(f"Its files have {frame_count:,} frames, but meta/info.json declares {expected}.")

    return recording._replace(episodes=read_episodes())


class _SortedParquetTable(ParquetTable):
    """A table with its columns sorted by name, as the keys of an environment's `Dict` observation are."""

    def __init__(self, file: str) -> None:
        super().__init__(file)
        self.columns = tuple(sorted(self.columns))
