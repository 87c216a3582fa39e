"""Lock-free publishing: an id is claimed before its files are written, and listings are derived from the files."""

import errno
import posixpath
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from benchbags._util.files import atomic_write_path, write_atomically
from benchbags.datasets.read import is_truth_withheld
from benchbags.datasets.remotes.index import CLAIM_FILE, INDEX_FILE, LISTING_FILE, Index, Listing
from benchbags.datasets.remotes.remote import Remote
from benchbags.datasets.store import Dataset, is_valid_id
from benchbags.datasets.verify import verify_dataset
from benchbags.errors import BenchbagsError


class _Upload:
    def __init__(self, remote: Remote, dataset: Dataset, without_truth: bool) -> None:
        verify_dataset(dataset)
        self.remote, self.id, self.directory = remote, dataset.id, remote.get_path(dataset.id)
        self.index = Index.from_dataset(dataset, with_truth=not (without_truth or is_truth_withheld(dataset)))
        self.claim = self.index.model_dump_json().encode()
        # The index is written last, because a dataset counts as published once its index exists.
        self.files: dict[str, Path | bytes] = {f"{self.id}/{name}": dataset.path / name for name in self.index.files}
        self.files[f"{self.id}/{INDEX_FILE}"] = self.claim

    def is_needed(self, remote_files: set[str]) -> bool:
        """Return whether the dataset is unpublished or has lost a file. Raise if its id belongs to other data."""
        index_key = f"{self.id}/{INDEX_FILE}"
        if index_key in remote_files and (published := self.remote.read_json(index_key, Index)):
            if published.fingerprint != self.index.fingerprint:
                raise self._make_conflict_error("Ids are immutable, so make yours again with another --name.")
            if published.has_truth != self.index.has_truth:
                raise BenchbagsError(
                    f"{self.remote.name} already has {self.id} {'with' if published.has_truth else 'without'} its "
                    "answer key, and is unchanged. To replace it, delete its directory there and publish again."
                )
            return published.files == self.index.files and not remote_files.issuperset(self.files)
        if any(key.startswith(f"{self.id}/") for key in remote_files):
            self._check_no_conflict()
        return True

    def reserve_id(self) -> None:
        """Write the claim. This succeeds for the first publisher of an id, and for any other with identical files."""
        if not self.remote.filesystem.exists(self.directory):
            _create_claim(self.remote, self.directory, self.claim)
        self._check_no_conflict()
        _write_file(self.remote, f"{self.id}/{CLAIM_FILE}", self.claim)

    def _check_no_conflict(self) -> None:
        filesystem, claim_path = self.remote.filesystem, f"{self.directory}/{CLAIM_FILE}"
        claim = filesystem.cat_file(claim_path) if filesystem.exists(claim_path) else b""
        # An interrupted write leaves a prefix of the claim, which an earlier release wrote in version 1.
        is_same_claim = self.claim.startswith(claim.replace(b'"format_version":1', b'"format_version":2', 1))
        # Data without a claim was written by another tool, and must not be overwritten.
        if not is_same_claim or (not claim and filesystem.exists(f"{self.directory}/data")):
            advice = "It is unfinished or not from benchbags. Delete it there, or use another --name."
            raise self._make_conflict_error(advice)

    def _make_conflict_error(self, advice: str) -> BenchbagsError:
        return BenchbagsError(f"{self.remote.name} already has other data under the id {self.id}. {advice}")


def upload_datasets(remote: Remote, namespace: str, datasets: Sequence[Dataset], without_truth: bool) -> list[str]:
    """Publish datasets of one namespace, and return the ids that were uploaded."""
    if remote.is_http:
        raise BenchbagsError(f"{remote.name} is read-only. Publish to the directory it serves, or to s3:// or hf://.")
    uploads = [_Upload(remote, dataset, without_truth) for dataset in datasets]
    if remote.scheme == "hf":
        return remote.call_with_retries(f"commit to {namespace}", _commit_to_hub, remote, namespace, uploads)
    uploads = remote.call_with_retries(f"list {namespace}", _select_needed_uploads, remote, namespace, uploads)
    for upload in uploads:
        remote.call_with_retries(f"claim {upload.id}", upload.reserve_id)
        for key, content in upload.files.items():
            remote.call_with_retries(f"write {key}", _write_file, remote, key, content)
    # Repeat until the listing is complete, so that the last of several concurrent publishers lists all datasets.
    while listings := remote.call_with_retries(f"list {namespace}", _make_listing_updates, remote, namespace, []):
        for key, content in listings.items():
            remote.call_with_retries(f"write {key}", _write_file, remote, key, content)
    return [upload.id for upload in uploads]


def _commit_to_hub(remote: Remote, namespace: str, uploads: Sequence[_Upload]) -> list[str]:
    """Upload in one commit. It needs no claim: the Hub rejects a stale parent commit, and the retry checks again."""
    token = remote.filesystem.token  # This precedes the import, since it reports a missing extra.
    from huggingface_hub import CommitOperationAdd, HfApi

    hub = HfApi(token=token)
    repository = remote.get_path(namespace).removeprefix("datasets/")
    # A new repository is private, so that its owner can review it before making it public.
    hub.create_repo(repository, repo_type="dataset", private=True, exist_ok=True)
    parent = hub.dataset_info(repository).sha
    uploads = _select_needed_uploads(remote, namespace, uploads)
    ids = [upload.id for upload in uploads]
    files = {key: content for upload in uploads for key, content in upload.files.items()}
    if files := files | _make_listing_updates(remote, namespace, ids):
        added = [CommitOperationAdd(key.partition("/")[2], content) for key, content in files.items()]
        hub.create_commit(repository, added, commit_message="Add datasets", repo_type="dataset", parent_commit=parent)
    return ids


def _select_needed_uploads(remote: Remote, namespace: str, uploads: Sequence[_Upload]) -> list[_Upload]:
    remote_files = _list_remote_files(remote, namespace)
    return [upload for upload in uploads if upload.is_needed(remote_files)]


def _list_remote_files(remote: Remote, namespace: str) -> set[str]:
    remote.filesystem.invalidate_cache()
    return {posixpath.relpath(path, remote.root) for path in remote.filesystem.find(remote.get_path(namespace))}


def _make_listing_updates(remote: Remote, namespace: str, pending_ids: list[str]) -> dict[str, bytes]:
    """Return the files to write so that the published datasets and `pending_ids` are all listed."""
    listing = remote.read_json(f"{namespace}/{LISTING_FILE}", Listing) or Listing()
    remote_files = _list_remote_files(remote, namespace)
    ids = set(filter(is_valid_id, (key.removesuffix(f"/{INDEX_FILE}") for key in remote_files))).union(pending_ids)
    if ids.issubset(listing.datasets):
        return {}
    tasks = set(map(posixpath.dirname, ids))
    listing.datasets = sorted(ids.union(listing.datasets))
    listing.namespaces = sorted(tasks.union(listing.namespaces))
    markers = {f"{task}/{LISTING_FILE}" for task in tasks} - remote_files
    return dict.fromkeys(markers, b"{}") | {f"{namespace}/{LISTING_FILE}": listing.model_dump_json(indent=1).encode()}


def _create_claim(remote: Remote, directory: str, claim: bytes) -> None:
    """Create the claim exclusively. The error of a lost race varies by store, so the retry detects the conflict."""
    if remote.scheme == "file":
        # Rename a directory, because a full disk or a kill could leave a directly written file empty.
        Path(directory).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=Path(directory).parent) as temporary:
            write_atomically(Path(temporary, "new", CLAIM_FILE), claim)
            Path(temporary, "new").rename(directory)
        return
    try:
        remote.filesystem.pipe_file(f"{directory}/{CLAIM_FILE}", claim, mode="create")
    except OSError as error:
        if error.errno != errno.ENOSYS:  # A store without create-only writes gets the claim by an ordinary write.
            raise


def _write_file(remote: Remote, key: str, content: Path | bytes) -> None:
    """Write a file atomically. In a bucket every write is atomic, and in a directory it takes a rename."""
    path = remote.get_path(key)
    with atomic_write_path(Path(path)) if remote.scheme == "file" else nullcontext(path) as target:
        if isinstance(content, bytes):
            remote.filesystem.pipe_file(str(target), content)
        else:
            remote.filesystem.put_file(str(content), str(target))
