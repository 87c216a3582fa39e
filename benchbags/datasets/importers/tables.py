"""The interface that the reader of a file format implements, and the handling of its errors."""

import csv
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as DecompressionError

from benchbags._util.arrays import Array
from benchbags._util.files import LFS_POINTER_PREFIX
from benchbags.datasets.importers.columns import Column, RoleColumns
from benchbags.datasets.read import READ_ERRORS
from benchbags.errors import BenchbagsError

BATCH_ROWS = 16_384


class Table(ABC):
    """An open file with named columns of equal length. A subclass takes the file's path, and sets `columns`."""

    columns: tuple[Column, ...]

    def list_names(self) -> list[str]:
        """Return the names by which the file's layout is recognized."""
        return [column.name for column in self.columns]

    def count_rows(self, roles: RoleColumns) -> int | None:
        """Return the number of rows, if that is known without reading them."""
        return None

    @abstractmethod
    def read_batches(self, roles: RoleColumns, only_role: str | None = None) -> Iterator[Mapping[str, Array]]:
        """Read the file from its start, in batches of about `BATCH_ROWS` rows.

        Args:
            roles: The column names of each role, such as `{"actions": ("u0", "u1")}`.
            only_role: If given, read only this role's columns.

        Yields:
            An array of shape `(rows,)` or `(rows, ...)` for each column name. A missing number is NaN.
        """

    @abstractmethod
    def close(self) -> None: ...


def list_columns(roles: RoleColumns, only_role: str | None = None) -> list[str]:
    """Return the distinct column names of all `roles`, or of `only_role`."""
    return list({name: None for role, names in roles.items() if only_role in (None, role) for name in names})


@contextmanager
def wrap_read_errors(location: str | Path) -> Iterator[None]:
    """Convert the errors of reading a file or an episode to a `BenchbagsError` that names its `location`."""
    try:
        yield
    except (*READ_ERRORS, EOFError, csv.Error, BadZipFile, DecompressionError) as error:
        reject_lfs_pointer(Path(location))
        raise BenchbagsError(f"Cannot import {location}: {str(error).rstrip('.')}.") from error


def reject_lfs_pointer(path: Path) -> None:
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(LFS_POINTER_PREFIX)) == LFS_POINTER_PREFIX:
            raise BenchbagsError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull` in its clone.")
