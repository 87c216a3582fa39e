"""Shuffled minibatches for stacked networks."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags._util.progress import ProgressCallback

_BATCHES_PER_BLOCK = 128


def gather_batch(table: Tensor, batch: Tensor) -> Tensor:
    """Index an (example, feature) `table` with a (network, example) `batch`. Return (network, feature, example)."""
    return torch.nn.functional.embedding(batch, table).mT


def gather_by_run(tables: Tensor, batch: Tensor) -> Tensor:
    """Gather as `gather_batch` does, from (run, example, feature) `tables` of which each run has its own."""
    run_indices = torch.arange(len(tables), device=tables.device)[:, None]
    return gather_batch(tables.flatten(0, 1), batch.add(run_indices, alpha=tables.shape[1]))


def sample_minibatches(
    subsets: Sequence[Array], rngs: list[np.random.Generator], batch_size: int, count: int, progress: ProgressCallback
) -> Iterator[tuple[Array]]:
    """Yield `count` batches of indices for `run_updates`, in blocks of (update, network, example).

    Each network makes epochs over its own entry of `subsets`, shuffled by its own generator, so its batches depend
    neither on the other networks nor on the device. A batch may span two epochs, so that all have the same shape.
    """
    queues = [subset[:0] for subset in subsets]
    for start in range(0, count, _BATCHES_PER_BLOCK):
        block_size = min(_BATCHES_PER_BLOCK, count - start) * batch_size
        for index, (subset, rng) in enumerate(zip(subsets, rngs, strict=True)):
            if (epoch_count := -((len(queues[index]) - block_size) // len(subset))) > 0:
                shuffled = rng.permuted(np.tile(subset, (epoch_count, 1)), axis=1)
                queues[index] = np.concatenate((queues[index], shuffled.ravel()))
        block = np.stack([queue[:block_size].reshape(-1, batch_size) for queue in queues], axis=1)
        queues = [queue[block_size:] for queue in queues]
        yield (block,)
        progress((start + len(block)) / count)
