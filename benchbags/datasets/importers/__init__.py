"""Selects the reader for a `--from` argument. Readers that need an optional package are imported on demand."""

import glob
from collections import Counter
from pathlib import Path

from benchbags.datasets import hdf5, store
from benchbags.datasets.importers.array_files import Hdf5Table, NpzTable, ZarrTable
from benchbags.datasets.importers.columns import get_natural_sort_key
from benchbags.datasets.importers.files import OpenTable, ReadOptions, open_files
from benchbags.datasets.importers.minari_datasets import open_minari
from benchbags.datasets.recordings import Recording
from benchbags.errors import BenchbagsError, make_unknown_name_error, require_module

_FORMAT_BY_SUFFIX = {"npz": "npz", "csv": "CSV", "tsv": "CSV", "parquet": "Parquet", "h5": "HDF5", "hdf5": "HDF5"}


def open_recording(source: str, options: ReadOptions) -> Recording:
    """Open `source`, which is a Minari id, a path or a glob."""
    minari_ids, path = store.list_minari_ids(), Path(source).expanduser()
    if dataset_id := minari_ids.get(source.strip().lower().rstrip("/")):
        return open_minari(dataset_id, store.get_root_directory() / dataset_id, options)
    directory = path.parent.parent if path.parts[-2:] == hdf5.DATA_FILE.parts else path
    if (directory / store.METADATA_FILE).is_file() and not (directory / "meta").is_dir():
        return open_minari(directory.resolve().name, directory, options)._replace(from_path=True)
    if (path / "meta" / "info.json").is_file():
        require_module("pyarrow", "tables", "A LeRobot dataset")
        from benchbags.datasets.importers.lerobot import open_lerobot

        return open_lerobot(path, options)
    if path.exists():
        return open_files(path.resolve().name, *_find_files(path, source), options, is_single_file=path.is_file())
    if glob.has_magic(source):
        directory = next(parent for parent in path.parents if not glob.has_magic(str(parent)))
        files = _glob_log_files(directory, str(path.relative_to(directory)))
        return open_files(directory.resolve().name, files, _select_table_class(files, source), options)
    hint = "No file or directory has that name either. For a remote Minari dataset, run `minari download` first."
    raise make_unknown_name_error("Minari dataset", source, minari_ids.values(), hint)


def _find_files(path: Path, source: str) -> tuple[list[str], OpenTable]:
    """Return the log files at an existing `path`, and their table class."""
    if path.name.endswith(".zarr.zip") or any((path / name).is_file() for name in (".zgroup", "zarr.json")):
        require_module("zarr", "tables", "Reading Zarr")
        return [str(path)], ZarrTable
    if (path / "dataset_info.json").is_file() and (shards := sorted(map(str, path.glob("data-*.arrow")))):
        require_module("pyarrow", "tables", "Reading Arrow")
        from benchbags.datasets.importers.arrow_trajectories import ArrowTrajectories

        return shards, ArrowTrajectories
    files = [str(path)] if path.is_file() else _glob_log_files(path, "**/*")
    return files, _select_table_class(files, source)


def _glob_log_files(directory: Path, pattern: str) -> list[str]:
    """Return the matching log files in natural order. Hidden files, such as macOS's `._*`, are skipped."""
    # Strings need much less time and memory than `Path` objects, which matters with one file per short episode.
    matches = glob.iglob(pattern, root_dir=directory, recursive=True)  # noqa: PTH207
    names = [name for name in matches if "." in name and name.rpartition(".")[2].lower() in _FORMAT_BY_SUFFIX]
    return [f"{directory}/{name}" for name in sorted(names, key=get_natural_sort_key)]


def _select_table_class(files: list[str], source: str) -> OpenTable:
    suffixes = Counter(name.rpartition(".")[2].lower() for name in files)
    formats = {_FORMAT_BY_SUFFIX.get(suffix) for suffix in suffixes}
    if not formats or None in formats:
        raise BenchbagsError(
            f"{source} contains no log in a supported format. --from takes .npz, .csv, .parquet or HDF5 files or "
            "their directory, a Zarr store, a LeRobot or imitation directory, or a Minari dataset."
        )
    if len(formats) > 1:
        counts = " and ".join(f"{count:,} .{suffix}" for suffix, count in suffixes.most_common())
        example = Path(source, f"*.{suffixes.most_common(1)[0][0]}")
        raise BenchbagsError(f"{source} has {counts} files. Select one format with a glob, as in --from '{example}'.")
    if (file_format := formats.pop()) in ("npz", "HDF5"):
        return NpzTable if file_format == "npz" else Hdf5Table
    require_module("pyarrow", "tables", f"Reading {file_format}")
    if file_format == "CSV":
        from benchbags.datasets.importers.csv_files import CsvTable

        return CsvTable
    from benchbags.datasets.importers.parquet_files import ParquetTable

    return ParquetTable
