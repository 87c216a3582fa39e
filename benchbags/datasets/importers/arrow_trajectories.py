"""The Arrow files in which `imitation` 0.4 and later save trajectories, one per row."""

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]

from benchbags.datasets.importers.array_files import ArrayTable
from benchbags.datasets.importers.parquet_files import to_numpy


class ArrowTrajectories(ArrayTable):
    """The trajectories as the arrays of `imitation`'s `.npz` files. The pickled `infos` are not read."""

    def __init__(self, file: str) -> None:
        self._file = pa.memory_map(file)
        table = pa.ipc.open_stream(self._file).read_all()
        if not {"obs", "acts", "terminal"} <= set(names := table.column_names):
            raise ValueError(f"expected imitation's columns obs, acts and terminal, not {', '.join(names)}")
        lists = {name: table[name].combine_chunks() for name in ("obs", "acts", "rews") if name in names}
        ends = np.cumsum(lists["acts"].value_lengths().to_numpy())
        arrays = {name: to_numpy(cells.flatten(), name) for name, cells in lists.items()}
        self.arrays = arrays | {"indices": ends[:-1], "terminal": table["terminal"].to_numpy()}

    def close(self) -> None:
        self._file.close()
