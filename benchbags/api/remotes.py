"""The public functions that verify, publish and pull datasets."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

from benchbags._util.progress import show_progress
from benchbags.api.dataset_ids import match_dataset_ids
from benchbags.datasets import store
from benchbags.datasets.dataset_ids import normalize_id, resolve_id
from benchbags.datasets.remotes.download import download_dataset, list_remote_ids
from benchbags.datasets.remotes.remote import Remote
from benchbags.datasets.remotes.resolution import get_remote_urls
from benchbags.datasets.remotes.upload import upload_datasets
from benchbags.datasets.store import Dataset
from benchbags.datasets.verify import verify_dataset
from benchbags.errors import BenchbagsError, make_unknown_name_error
from benchbags.tasks import find_task, get_task

_MAX_CONCURRENT_DOWNLOADS = 4
_DATASETS_PER_UPLOAD = 20  # One commit on the Hub, which recommends fewer than 100 files per commit.


def verify(dataset: str | Dataset, *, replay: bool = False, task: str | None = None, progress: bool = True) -> Dataset:
    """Raise `BenchbagsError` unless a stored dataset matches its fingerprints and the format's rules.

    Args:
        dataset: An id, or a `Dataset`.
        replay: Whether to also replay every episode in the environment, which must reproduce it.
        task: The id of a custom environment that you trust. `replay` needs it once for a downloaded dataset.
        progress: Whether to show progress on stderr.

    Returns:
        The verified dataset.
    """
    if not store.dataset_exists(dataset_id := resolve_id(dataset)):
        raise BenchbagsError(f"{dataset_id} is not on this machine. Run `benchbags make-dataset {dataset_id}` first.")
    dataset = store.open_dataset(dataset_id)
    if task is not None:
        store.mark_env_trusted(find_task(task, any_env=True))
    if replay:
        store.check_env_trusted(get_task(dataset.card.recipe.task), dataset.id)
    with show_progress(f"Verifying {dataset.id}", progress) as on_progress:
        verify_dataset(dataset, replay, on_progress)
    return dataset


def publish(
    *datasets: str | Dataset, to: str | Path, without_truth: bool = False, progress: bool = True
) -> dict[str, bool]:
    """Verify stored datasets and copy them to a remote.

    Args:
        *datasets: Ids, globs, suite names or `Dataset` objects.
        to: A directory, `s3://BUCKET/PATH` or `hf://OWNER`.
        without_truth: Whether to omit each dataset's ground truth (answer key).
        progress: Whether to show progress on stderr.

    Returns:
        For each id, True if it was uploaded and False if the remote already had it.
    """
    remote, stored_ids = Remote(to), store.list_stored_ids()
    hint = "Only datasets on this machine can be published: `benchbags list` shows them."
    patterns = [dataset.id if isinstance(dataset, Dataset) else str(dataset) for dataset in datasets]
    uploaded = {match: False for pattern in patterns for match in match_dataset_ids(pattern, stored_ids, hint)}
    if missing := [dataset_id for dataset_id in uploaded if dataset_id not in stored_ids]:
        raise make_unknown_name_error("dataset", missing[0], stored_ids, hint)
    ids = sorted(uploaded)
    with show_progress(f"Publishing to {remote.name}", progress) as on_progress:
        for start in range(0, len(ids), _DATASETS_PER_UPLOAD):
            on_progress(start / len(ids))
            batch = map(store.open_dataset, ids[start : start + _DATASETS_PER_UPLOAD])
            for namespace, group in itertools.groupby(batch, lambda dataset: dataset.id.partition("/")[0]):
                uploaded |= dict.fromkeys(upload_datasets(remote, namespace, list(group), without_truth), True)
    return uploaded


def pull(*ids: str, source: str | Path | None = None, progress: bool = True) -> list[Dataset]:
    """Download datasets into the store.

    Args:
        *ids: Ids, globs or suite names.
        source: A directory, or an `http(s)://`, `s3://` or `hf://` URL. By default, those in `BENCHBAGS_REMOTES`.
        progress: Whether to show progress on stderr.

    Returns:
        The matching datasets, including any that were already stored.
    """
    remotes = [Remote(url) for url in get_remote_urls()] if source is None else [Remote(source)]
    if not remotes:
        raise BenchbagsError("No remote is known. Give --from URL, or set BENCHBAGS_REMOTES.")
    fractions = {match: 0.0 for pattern in ids for match in _match_remote_ids(pattern, remotes)}
    canceled = threading.Event()

    def update_progress(dataset_id: str, fraction: float) -> None:
        if canceled.is_set():
            raise BenchbagsError("The download was canceled.")
        fractions[dataset_id] = fraction
        on_progress(sum(fractions.values()) / len(fractions))

    with show_progress("Downloading", progress) as on_progress, ThreadPoolExecutor(_MAX_CONCURRENT_DOWNLOADS) as pool:
        futures = [pool.submit(download_dataset, remotes, key, partial(update_progress, key)) for key in fractions]
        try:
            wait(futures)  # One failure does not cancel the other downloads.
        finally:
            canceled.set()
    return [future.result() for future in futures]


def _match_remote_ids(pattern: str, remotes: list[Remote]) -> list[str]:
    if store.is_valid_id(normalize_id(pattern)):
        return [normalize_id(pattern)]
    remote_ids, errors = list_remote_ids(remotes)
    names = ", ".join(remote.name for remote in remotes)
    return match_dataset_ids(pattern, remote_ids, f"There are {len(remote_ids)} datasets at {names}.{errors}")
