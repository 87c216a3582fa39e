"""Resolving a user's input to an exact dataset id, and formatting the command that makes a dataset."""

import os
from pathlib import Path

from benchbags.datasets import catalog, hdf5, store
from benchbags.datasets.remotes.resolution import get_or_build_dataset, get_remote_urls
from benchbags.datasets.store import Dataset
from benchbags.errors import BenchbagsError, make_unknown_name_error
from benchbags.supervision.recipes import BAG_KEYS, Recipe, format_flags


def normalize_id(raw_id: str) -> str:
    return raw_id.strip().lower().replace("\\", "/").rstrip("/")


def resolve_id(raw_id: str | Dataset) -> str:
    """Return the exact id of a dataset in the catalog or in the store."""
    if isinstance(raw_id, Dataset):
        return raw_id.id
    known = {dataset_id.lower(): dataset_id for dataset_id in (*catalog.list_catalog_ids(), *store.list_stored_ids())}
    if normalize_id(raw_id) in known:
        return known[normalize_id(raw_id)]
    if foreign := store.list_minari_ids().get(normalize_id(raw_id)):
        raise BenchbagsError(
            f"{foreign} is a Minari dataset that benchbags did not make. Import it first, naming its environment if "
            f"that is not a built-in task: benchbags make-dataset {format_flags({'from': foreign})} [--task ENV_ID]"
        )
    if raw_id.strip() and os.path.exists(raw_id):  # noqa: PTH110 - `Path.exists` raises for a name that is too long
        command = f"benchbags make-dataset {format_flags({'from': raw_id})}"
        raise BenchbagsError(f"{raw_id} is a path, not a dataset id. Import it first, which prints its id: {command}")
    raise make_unknown_name_error("dataset", raw_id, known.values(), "`benchbags list --catalog` shows them all.")


def resolve_or_download_id(raw_id: str | Dataset, progress: bool = True) -> str:
    """Resolve the id as `resolve_id` does, but download a dataset that only a remote has."""
    if isinstance(raw_id, str) and store.is_valid_id(exact_id := normalize_id(raw_id)) and get_remote_urls():
        return exact_id if exact_id in catalog.list_catalog_ids() else get_or_build_dataset(exact_id, 1, progress).id
    return resolve_id(raw_id)


def format_make_command(dataset_id: str, **changes: object) -> str:
    """Return the command that makes a variant of a dataset, with `changes` such as `bag=100` or `task="ENV_ID"`."""
    recipe = get_recipe(dataset_id)
    settings = recipe.to_settings()
    # Copying the stored steps needs none of the user's code or data, which may no longer exist.
    # Reference returns, however, are best measured on the complete original log.
    from_original = "task" in changes and (recipe.is_from_files or recipe.source in store.list_minari_ids().values())
    if dataset_id not in catalog.list_catalog_ids() and store.open_dataset(dataset_id).card.command:
        from_original = False  # The source of a derived dataset has other episodes or rewards.
    if recipe.is_from_files and not Path(settings["from"]).exists():
        settings["from"] = f"DIRECTORY/{recipe.source}"  # A recipe stores the file name, not the path.
    if (store.get_root_directory() / dataset_id / hdf5.TRUTH_FILE).exists() and not from_original:
        settings = {"from": dataset_id} | {key: settings[key] for key in BAG_KEYS if key in settings}
    return f"benchbags make-dataset {format_flags(settings | changes)}"


def get_recipe(dataset_id: str) -> Recipe:
    in_catalog = dataset_id in catalog.list_catalog_ids()
    return catalog.get_catalog_entry(dataset_id).recipe if in_catalog else store.open_dataset(dataset_id).card.recipe
