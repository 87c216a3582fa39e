"""The bookkeeping files of a remote: a dataset's index of sizes and checksums, and a namespace's list of ids."""

from pathlib import Path
from typing import Annotated, Literal

from minari.namespace import NAMESPACE_METADATA_FILENAME
from pydantic import BaseModel, Field

from benchbags._util.files import compute_sha256
from benchbags.datasets import hdf5, store

INDEX_FILE = "index.json"
CLAIM_FILE = "claim.json"
LISTING_FILE = NAMESPACE_METADATA_FILENAME
# Only these names are ever read or written, whatever an index lists.
DATASET_FILES = tuple(path.as_posix() for path in (store.METADATA_FILE, hdf5.TRUTH_FILE, hdf5.DATA_FILE))
_METADATA_FILE, _TRUTH_FILE, _DATA_FILE = DATASET_FILES
_MAX_METADATA_BYTES = 16 * 2**20


class FileInfo(BaseModel):
    size: Annotated[int, Field(ge=0)]
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]

    @classmethod
    def from_path(cls, path: Path) -> "FileInfo":
        return cls(size=path.stat().st_size, sha256=compute_sha256(path))


class Index(BaseModel):
    format_version: Literal[1, 2] = 2  # In version 1, `truth.h5` was mandatory.
    id: str
    fingerprint: str
    files: dict[str, FileInfo]

    @classmethod
    def from_dataset(cls, dataset: store.Dataset, with_truth: bool) -> "Index":
        names = [name for name in DATASET_FILES if with_truth or name != _TRUTH_FILE]
        files = {name: FileInfo.from_path(dataset.path / name) for name in names}
        return cls(id=dataset.id, fingerprint=dataset.fingerprint, files=files)

    @property
    def has_truth(self) -> bool:
        return _TRUTH_FILE in self.files

    def is_valid_for(self, dataset_id: str) -> bool:
        has_known_files = self.files.keys() - {_TRUTH_FILE} == {_METADATA_FILE, _DATA_FILE}
        return self.id == dataset_id and has_known_files and self.files[_METADATA_FILE].size <= _MAX_METADATA_BYTES


class Listing(BaseModel, extra="allow"):
    """Minari's namespace metadata."""

    datasets: list[str] = []
    namespaces: list[str] = []
