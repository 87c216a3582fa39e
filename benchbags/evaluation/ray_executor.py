"""`--ray`: executes batches on a Ray cluster, whose machines share no disk with this one."""

import contextlib
import functools
import logging
import socket
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray

from benchbags._util.files import write_atomically
from benchbags.datasets import catalog, store
from benchbags.datasets.remotes.index import DATASET_FILES
from benchbags.datasets.remotes.resolution import get_or_build_dataset
from benchbags.datasets.store import Dataset
from benchbags.errors import BenchbagsError, require_module
from benchbags.evaluation.agents.module_loader import AgentModule
from benchbags.evaluation.evaluation import RunBatch
from benchbags.evaluation.process_executor import (
    deserialize_evaluation,
    make_crash_error,
    make_worker_error,
    serialize_evaluations,
)
from benchbags.evaluation.runner import BatchOutcome, BatchRunner, Outcomes, WorkItem
from benchbags.tracks.track import Cell

_MAX_RETRIES = 3
_CONNECT_TIMEOUT_SECONDS = 3


@contextlib.contextmanager
def connect_to_cluster(address: str) -> Iterator[None]:
    """Connect to the cluster at `address`, unless the calling program is already connected."""
    if ray.is_initialized():
        yield
        return
    try:
        # Ray would retry an unreachable address for many minutes.
        if address not in ("auto", "local"):
            address = _validate_address(address)
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError) as error:
        raise BenchbagsError(f"Cannot reach a Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


def _validate_address(address: str) -> str:
    """Check that this machine can use `address`, and return it with its port."""
    import psutil  # type: ignore[import-untyped]  # Ray bundles a copy

    is_ray_client = address.startswith("ray://")
    url = urlsplit(address if "://" in address else f"//{address}")
    port = url.port or (10001 if is_ray_client else 6379)
    socket.create_connection((url.hostname, port), _CONNECT_TIMEOUT_SECONDS).close()
    if is_ray_client:
        require_module("grpc", "ray", "A ray:// address")
    elif not any("raylet" in process.info["name"] for process in psutil.process_iter(["name"], ad_value="")):
        raise BenchbagsError(
            f"{address} works only on a machine of the cluster. From this one, give --ray ray://{url.hostname}:10001."
        )
    return address if url.port else f"{address.rstrip('/')}:{port}"


def execute_on_ray(threads: int, items: Sequence[WorkItem]) -> Outcomes:
    """Execute each batch as a Ray task with `threads` CPUs, and one GPU if the device is CUDA."""
    gpu_count = int(any(item.evaluation.device != "cpu" for item in items))
    resources = [node["Resources"] for node in ray.nodes()]
    if not any(node.get("CPU", 0) >= threads and node.get("GPU", 0) >= gpu_count for node in resources):
        message = "No machine of the cluster has %d CPUs and %d GPUs yet. The runs wait for one."
        logging.getLogger(__name__).warning(message, threads, gpu_count)
    task: Any = ray.remote(num_cpus=threads, num_gpus=gpu_count, max_retries=_MAX_RETRIES)(_execute_in_worker)
    put_once = functools.cache(ray.put)
    # Workers build or download catalog datasets themselves. Other datasets may not be reproducible, so they are sent.
    datasets = {dataset.id: dataset for item in items for dataset in item.datasets.values() if dataset}
    local_ids = datasets.keys() - catalog.list_catalog_ids()
    files = {dataset_id: ray.put(_read_dataset_files(datasets[dataset_id])) for dataset_id in local_ids}
    running: dict[Any, int] = {}
    try:
        for index, (item, payload) in enumerate(zip(items, serialize_evaluations(items), strict=True)):
            if isinstance(payload, BenchbagsError):
                yield index, payload
                continue
            sources = {cell: (dataset.id, files.get(dataset.id)) for cell, dataset in item.datasets.items() if dataset}
            device = item.evaluation.device.partition(":")[0]
            running[task.remote(put_once(payload), threads, device, item.batch, sources, item.checkpoint_path)] = index
        while running:
            (ready,), _ = ray.wait(list(running))
            index = running.pop(ready)
            try:
                yield index, ray.get(ready)
            except ray.exceptions.RayTaskError as error:
                yield index, make_worker_error(items[index].batch, error.cause)
            except ray.exceptions.RayError:
                yield index, make_crash_error(items[index].batch)
    finally:
        for unfinished in running:
            ray.cancel(unfinished, force=True)


def _read_dataset_files(dataset: Dataset) -> dict[str, bytes]:
    return {name: (dataset.path / name).read_bytes() for name in DATASET_FILES if (dataset.path / name).exists()}


def _execute_in_worker(
    payload: bytes,
    threads: int,
    device: str,
    batch: RunBatch,
    sources: Mapping[Cell, tuple[str, Any]],
    checkpoint_path: Path | None,
) -> BatchOutcome:
    """Execute `batch`. `sources` has each dataset's id and, outside the catalog, a Ray reference to its files."""
    evaluation = deserialize_evaluation(payload, threads, device)
    # The directory `pieces` exists on this machine if it shares a disk with the one that runs the command.
    if checkpoint_path and not checkpoint_path.parents[2].is_dir():
        checkpoint_path = None
    with (
        tempfile.TemporaryDirectory() as code_path,
        tempfile.TemporaryDirectory() as store_path,
        contextlib.chdir(code_path),
    ):
        if isinstance(source := evaluation.loader.source, AgentModule):
            evaluation.loader.source = source.copy_to(Path(code_path))
        datasets: dict[Cell, Dataset | None] = dict.fromkeys(batch.seeds_by_cell)
        try:
            for index, (cell, (dataset_id, files)) in enumerate(sources.items()):
                directory = Path(store_path, str(index))
                for name, content in (ray.get(files) if files else {}).items():
                    write_atomically(directory / name, content)
                datasets[cell] = (
                    store.open_dataset(dataset_id, directory) if files else _load_catalog_dataset(dataset_id)
                )
        except BenchbagsError as error:
            return error
        return BatchRunner(evaluation).execute_batch(batch, datasets, checkpoint_path)


def _load_catalog_dataset(dataset_id: str) -> Dataset:
    dataset = get_or_build_dataset(dataset_id, 1, progress=False)
    if dataset.id != dataset_id:
        raise BenchbagsError(
            f"The worker {socket.gethostname()} does not reproduce {dataset_id}. Publish it, and set "
            "BENCHBAGS_REMOTES on the cluster's machines."
        )
    return dataset
