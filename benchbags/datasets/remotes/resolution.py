"""Getting a dataset from the store, else from a remote, else by building its recipe."""

import logging
import os

from benchbags._util.progress import show_progress
from benchbags.datasets import catalog, store
from benchbags.datasets.store import Dataset
from benchbags.errors import BenchbagsError


def get_remote_urls() -> list[str]:
    return [url for url in os.environ.get("BENCHBAGS_REMOTES", "").split(",") if url.strip()]


def get_or_build_dataset(dataset_id: str, threads: int, progress: bool) -> Dataset:
    """Return the dataset. A build that does not have the catalog's fingerprint is returned under a `local/` id."""
    in_catalog = dataset_id in catalog.list_catalog_ids()
    # The imports are deferred so that reading a stored dataset loads neither a network library nor a simulator.
    if not store.dataset_exists(dataset_id) and get_remote_urls():
        from benchbags.datasets.remotes.download import download_dataset
        from benchbags.datasets.remotes.remote import Remote

        remotes = [Remote(url) for url in get_remote_urls()]
        try:
            with show_progress(f"Downloading {dataset_id}", progress) as on_progress:
                # A catalog dataset can instead be built with its ground truth, which some tracks need.
                download_dataset(remotes, dataset_id, on_progress, require_truth=in_catalog)
        except BenchbagsError as error:
            if not in_catalog:
                raise
            logging.getLogger(__name__).warning("%s It is built from its recipe instead.", error)
    if not in_catalog:
        return store.open_dataset(dataset_id)
    entry = catalog.get_catalog_entry(dataset_id)
    if store.dataset_exists(dataset_id):
        return store.check_matches_catalog(store.open_dataset(dataset_id), entry)
    from benchbags.datasets import build

    dataset = build.build_from_catalog(entry, threads, progress)
    if dataset.id != dataset_id:
        logging.getLogger(__name__).warning(build.format_rebuild_warning(entry, dataset))
    return dataset
