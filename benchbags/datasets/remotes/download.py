"""Downloading a dataset into a hidden directory, checking it, and then moving it into the store."""

import hashlib
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from benchbags._util.files import LFS_POINTER_PREFIX, flush_to_disk
from benchbags._util.progress import ProgressCallback, scale_progress
from benchbags.datasets import catalog, hdf5, store
from benchbags.datasets.read import is_truth_withheld
from benchbags.datasets.remotes.index import DATASET_FILES, INDEX_FILE, LISTING_FILE, FileInfo, Index, Listing
from benchbags.datasets.remotes.remote import AccessDeniedError, Remote
from benchbags.datasets.store import CorruptDatasetError, Dataset
from benchbags.datasets.verify import check_metadata, verify_dataset
from benchbags.errors import BenchbagsError, make_unknown_name_error

_CHUNK_BYTES = 2**20


def list_remote_ids(remotes: Sequence[Remote]) -> tuple[list[str], str]:
    """Return the listed ids, and the errors of inaccessible listings, which may be merely absent namespaces."""
    ids: set[str] = set()
    errors = ""
    for remote in remotes:
        for namespace in store.NAMESPACES:
            try:
                ids.update((remote.read_json(f"{namespace}/{LISTING_FILE}", Listing) or Listing()).datasets)
            except AccessDeniedError as error:
                errors += f" {error}"
    return sorted(filter(store.is_valid_id, ids)), errors


def download_dataset(
    remotes: Sequence[Remote], dataset_id: str, on_progress: ProgressCallback, require_truth: bool = False
) -> Dataset:
    """Download the dataset from the first remote that has a valid copy."""
    errors = []
    for remote in remotes:
        try:
            return _download_from_remote(remote, _read_index(remote, dataset_id, require_truth), on_progress)
        except BenchbagsError as error:
            errors.append(str(error))
    raise BenchbagsError(" ".join(errors))


def _read_index(remote: Remote, dataset_id: str, require_truth: bool) -> Index:
    if (index := remote.read_json(f"{dataset_id}/{INDEX_FILE}", Index)) is None:
        remote_ids, _ = list_remote_ids([remote])
        raise make_unknown_name_error("dataset", dataset_id, remote_ids, f"{remote.name} does not have it.")
    if require_truth and not index.has_truth:
        raise BenchbagsError(f"{remote.name} has {dataset_id} without its answer key.")
    if not index.is_valid_for(dataset_id):
        raise BenchbagsError(f"The index of {dataset_id} at {remote.name} names other files than that dataset's.")
    return index


def _download_from_remote(remote: Remote, index: Index, on_progress: ProgressCallback) -> Dataset:
    directory = store.get_cache_path(index.id, ".download")
    with FileLock(directory.with_suffix(".download-lock")):
        stored = _open_stored_copy(remote, index)
        if stored and not (index.has_truth and is_truth_withheld(stored)):
            return stored
        _download_files(remote, index, directory, on_progress)
        try:
            # Only a catalog id has a fingerprint that the remote did not supply itself.
            check = verify_dataset if index.id in catalog.list_catalog_ids() else check_metadata
            check(store.open_dataset(index.id, directory))
        except BenchbagsError as error:
            shutil.rmtree(directory)
            cause = error.description if isinstance(error, CorruptDatasetError) else error
            raise BenchbagsError(f"The copy at {remote.name} is refused. {cause}") from None
        if not (stored := _open_stored_copy(remote, index)):  # A build may have finished during the download.
            return store.install_dataset(directory, index.id)
        if index.has_truth and is_truth_withheld(stored):
            flush_to_disk(directory / hdf5.TRUTH_FILE)
            (directory / hdf5.TRUTH_FILE).rename(stored.path / hdf5.TRUTH_FILE)
        shutil.rmtree(directory)
        return stored


def _open_stored_copy(remote: Remote, index: Index) -> Dataset | None:
    stored = store.open_dataset(index.id) if store.dataset_exists(index.id) else None
    if stored and stored.fingerprint != index.fingerprint:
        raise BenchbagsError(
            f"{remote.name} has other data under the id {index.id} than the local copy, which is unchanged. "
            "To have both, pull with MINARI_DATASETS_PATH set to another directory."
        )
    return stored


def _download_files(remote: Remote, index: Index, directory: Path, on_progress: ProgressCallback) -> None:
    (directory / "data").mkdir(parents=True, exist_ok=True)
    remaining_bytes = sum(file.size - _get_file_size(directory / name) for name, file in index.files.items())
    store.check_free_space(remaining_bytes, f"Downloading {index.id}")
    for name in (name for name in DATASET_FILES if name in index.files):
        # The last file is by far the largest, so it alone advances the progress bar.
        callback = on_progress if name == DATASET_FILES[-1] else scale_progress(on_progress, 0, 0)
        key, expected = f"{index.id}/{name}", index.files[name]
        remote.call_with_retries(f"download {key}", _download_file, remote, key, directory / name, expected, callback)
    if not index.has_truth:
        (directory / hdf5.TRUTH_FILE).unlink(missing_ok=True)  # from an interrupted download of another copy
        (directory / hdf5.WITHHELD_FILE).touch()


def _download_file(remote: Remote, key: str, path: Path, expected: FileInfo, on_progress: ProgressCallback) -> None:
    """Download a file to `path`, resuming after any bytes that an earlier attempt left there."""
    size = _get_file_size(path)
    if path.exists() and size == expected.size and FileInfo.from_path(path) == expected:
        return
    with (
        remote.open_stream(key, size if size < expected.size else 0) as (source, size),
        path.open("a+b", buffering=0) as file,
        ThreadPoolExecutor(1) as hasher,
    ):
        file.truncate(size)
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256")
        hashed = hasher.submit(digest.update, b"")
        while (chunk := source.read(_CHUNK_BYTES)) and (size := size + len(chunk)) <= expected.size:
            # A second thread hashes each chunk while this one writes it and waits for the next.
            hashed.result()
            hashed = hasher.submit(digest.update, chunk)
            with store.report_write_errors("Pull again to resume."):
                while chunk:
                    chunk = chunk[file.write(chunk) :]
            on_progress(size / expected.size)
    if size < _CHUNK_BYTES and path.read_bytes().startswith(LFS_POINTER_PREFIX):
        path.unlink()
        raise BenchbagsError(f"{remote.name}/{key} is only a Git LFS pointer. Run `git lfs pull` in that clone.")
    if size < expected.size:
        raise EOFError(f"it ended after {size:,} of {expected.size:,} bytes")
    if size > expected.size or digest.hexdigest() != expected.sha256:
        path.unlink()
        raise ValueError("it is larger than its index says" if size > expected.size else "its SHA-256 is wrong")


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
