"""`--jobs`: local processes, each with an equal part of the threads and one GPU."""

import functools
import multiprocessing
import os
import queue
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import replace
from typing import Any

import cloudpickle
import gymnasium
from loky import ProcessPoolExecutor

from benchbags._util.devices import count_gpus
from benchbags.errors import BenchbagsError
from benchbags.evaluation.agents.object_loader import AgentObject
from benchbags.evaluation.evaluation import Evaluation, RunBatch
from benchbags.evaluation.runner import BatchOutcome, BatchRunner, Outcomes, WorkItem
from benchbags.tasks.env_kwargs import split_env_kwargs

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def execute_in_processes(jobs: int, items: Sequence[WorkItem]) -> Outcomes:
    jobs = min(jobs, len(items))
    threads = max(1, items[0].evaluation.threads // jobs)
    gpu_count = count_gpus() if any(item.evaluation.device == "cuda" for item in items) else 0
    payloads = serialize_evaluations(items)
    pending_indices = iter(range(len(items)))
    outcomes: queue.SimpleQueue[tuple[int, BatchOutcome]] = queue.SimpleQueue()
    # Only this process holds the write end, so the pipe closes when it ends, even by `kill -9`.
    read_end, write_end = multiprocessing.Pipe(duplex=False)
    create_pool = functools.partial(
        ProcessPoolExecutor,
        max_workers=1,
        initializer=_start_worker,
        initargs=(read_end, multiprocessing.get_start_method(allow_none=True)),
        env=dict.fromkeys(_THREAD_VARIABLES, str(threads)),
    )
    # Each job has its own single-worker pool, so that a crashed process loses only its current batch.
    pools = [create_pool() for _ in range(jobs)]

    def execute_item(job: int, item: WorkItem, payload: bytes) -> BatchOutcome:
        device = f"cuda:{job % gpu_count}" if item.evaluation.device == "cuda" else item.evaluation.device
        arguments = payload, threads, device, item.batch, item.datasets, item.checkpoint_path
        try:
            return pools[job].submit(_execute_in_worker, *arguments).result()
        except BrokenExecutor:
            pools[job] = create_pool()
            return make_crash_error(item.batch)
        except BaseException as error:
            return make_worker_error(item.batch, error)

    def feed_worker(job: int) -> None:
        for index in pending_indices:
            if write_end.closed:
                return
            payload = payloads[index]
            outcomes.put((index, execute_item(job, items[index], payload) if isinstance(payload, bytes) else payload))

    try:
        for job in range(jobs):
            threading.Thread(target=feed_worker, args=(job,), daemon=True).start()
        for _ in items:
            yield outcomes.get()
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=True)
        write_end.close()


def serialize_evaluations(items: Sequence[WorkItem]) -> list[bytes | BenchbagsError]:
    """Return each item's pickled evaluation, or the error that is its outcome. Each evaluation is pickled once."""
    evaluations = {id(item.evaluation): item.evaluation for item in items}
    payloads = {key: _serialize_evaluation(evaluation) for key, evaluation in evaluations.items()}
    return [payloads[id(item.evaluation)] for item in items]


def _serialize_evaluation(evaluation: Evaluation) -> bytes | BenchbagsError:
    """Pickle `evaluation` with the user's environments that are registered in this process, as in a notebook."""
    env_ids = {split_env_kwargs(cell.task)[0] for cell in evaluation.cells}
    environments = {env_id: gymnasium.registry[env_id] for env_id in env_ids if env_id in gymnasium.registry}
    source = evaluation.loader.source
    with ExitStack() as stack:
        # A worker that imported these modules for itself would miss what the caller has changed in them.
        for module in source.modules if isinstance(source, AgentObject) else ():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps((evaluation, environments))
        except (TypeError, cloudpickle.pickle.PicklingError) as error:
            return BenchbagsError(
                f"The agent or its environment cannot be sent to another process ({error}). Give the agent by its "
                "file, and the environment as module:Env-v0."
            )


def deserialize_evaluation(payload: bytes, threads: int, device: str) -> Evaluation:
    with redirect_stdout(sys.stderr):
        evaluation, environments = cloudpickle.loads(payload)
    gymnasium.registry.update(environments)
    return replace(evaluation, threads=threads, device=device)


def make_crash_error(batch: RunBatch) -> BenchbagsError:
    return BenchbagsError(f"The process that ran {batch} died. It may have run out of memory.")


def make_worker_error(batch: RunBatch, error: BaseException) -> BenchbagsError:
    return BenchbagsError(f"A worker failed on {batch}: {error!r}")


def _start_worker(read_end: Any, start_method: str | None) -> None:
    def exit_with_parent() -> None:
        with suppress(EOFError, OSError):
            read_end.recv()
        for child in multiprocessing.active_children():
            child.kill()
        os._exit(1)

    # loky makes its own start method the default, under which an agent's data loader cannot start its processes.
    multiprocessing.set_start_method(start_method, force=True)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _execute_in_worker(payload: bytes, threads: int, device: str, *batch_arguments: Any) -> BatchOutcome:
    return _get_runner(payload, threads, device).execute_batch(*batch_arguments)


@functools.lru_cache(1)
def _get_runner(payload: bytes, threads: int, device: str) -> BatchRunner:
    return BatchRunner(deserialize_evaluation(payload, threads, device))
