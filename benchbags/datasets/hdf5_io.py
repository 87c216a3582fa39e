"""Workarounds for two events that HDF5 does not handle: a failed write and Ctrl-C."""

import io
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class DeferredErrorFile(io.FileIO):
    """A new file that hides write errors from HDF5, in which they would crash the process.

    After the first error, writes are buffered in memory so that the file can still be closed.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "x+")
        self._error: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def raise_deferred_error(self) -> None:
        if self._error:
            raise self._error

    def write(self, buffer: Any) -> int:
        remaining = memoryview(buffer)
        size = remaining.nbytes
        while remaining and not self._error:
            try:
                remaining = remaining[super().write(remaining) :]
            except OSError as error:
                self._error = error
        if remaining:
            self._unwritten.append((self.tell(), bytes(remaining)))
            self.seek(len(remaining), io.SEEK_CUR)
        return size

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer), self.tell()
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        for offset, data in self._unwritten:
            first, last = max(start, offset), min(start + len(view), offset + len(data))
            if first < last:
                view[first - start : last - start] = data[first - offset : last - offset]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or error
            return size or 0


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Defer SIGINT until the block ends. In h5py's cleanup callbacks, KeyboardInterrupt is printed and ignored."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, frame: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            signal.raise_signal(signal.SIGINT)
