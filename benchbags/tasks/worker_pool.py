"""Worker processes that step a user's environments and exchange their arrays through shared memory."""

import multiprocessing
import signal
import weakref
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.shared_memory import SharedMemory
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from threadpoolctl import threadpool_limits

from benchbags._util.arrays import Array
from benchbags.errors import BenchbagsError
from benchbags.tasks import Task
from benchbags.tasks.env_kwargs import split_env_kwargs
from benchbags.tasks.gymnasium_simulator import GymnasiumSimulator
from benchbags.tasks.simulator import Simulator, StepResult

_EXIT_TIMEOUT_SECONDS = 1  # A worker whose environment ignores SIGTERM exits later, when its connection closes.


class WorkerPool:
    """New instances of the environments of `simulator`, of which number i is in process `i % worker_count`.

    A shared table has one row of inputs and outputs per environment. A pipe to each worker carries only the name of the
    method to call, and in reply an error message or nothing. The processes end when the pool is garbage collected.
    """

    def __init__(self, simulator: Simulator, worker_count: int) -> None:
        import loky  # noqa: F401 - registers the start method that does not execute the user's script again

        self._env_id, context = simulator.task.env_id, multiprocessing.get_context("loky")
        base_id, row_type = split_env_kwargs(self._env_id)[0], _create_row_type(simulator)
        specs = cloudpickle.dumps({key: spec for key, spec in gymnasium.registry.items() if key == base_id})
        self._memory = SharedMemory(create=True, size=simulator.num_envs * row_type.itemsize)
        self._table = np.ndarray(simulator.num_envs, row_type, self._memory.buf)
        self._connections: list[Connection] = []
        self.processes: list[Any] = []
        self.close = weakref.finalize(self, _release_resources, self.processes, self._memory)
        for worker_index in range(worker_count):
            connection, worker_connection = context.Pipe()
            rows = slice(worker_index, simulator.num_envs, worker_count)
            arguments = worker_connection, self._memory, row_type, rows, simulator.task, specs
            process = context.Process(target=_serve_requests, args=arguments, daemon=True)  # type: ignore[attr-defined]
            with worker_connection:
                process.start()
            self._connections.append(connection)
            self.processes.append(process)

    def reset(self, env_indices: Array, seeds: Sequence[int]) -> Array:
        self._table["seeds"][env_indices] = seeds
        self._call_workers(b"reset", env_indices)
        return self._table["observations"][env_indices]

    def step(self, env_indices: Array, actions: Array) -> StepResult:
        self._table["actions"][env_indices] = actions
        self._call_workers(b"step", env_indices)
        return StepResult(*(self._table[field][env_indices] for field in StepResult._fields))

    def _call_workers(self, method: bytes, env_indices: Array) -> None:
        self._table["is_selected"] = False
        self._table["is_selected"][env_indices] = True
        connections = [self._connections[index] for index in np.unique(env_indices % len(self._connections))]
        try:
            for connection in connections:
                connection.send_bytes(method)
            messages = [connection.recv_bytes() for connection in connections]
        except BaseException as error:
            self.close()  # A later call would read the replies to this one.
            if isinstance(error, EOFError | OSError):
                raise BenchbagsError(f"A process that steps {self._env_id} died. Debug it with --threads 1.") from error
            raise
        for message in filter(None, messages):
            raise BenchbagsError(message.decode())


def _create_row_type(simulator: Simulator) -> np.dtype[Any]:
    space = simulator.action_space
    inputs = [("is_selected", bool), ("seeds", np.uint64), ("actions", space.dtype, space.shape)]
    outputs = [("observations", np.float32, (simulator.observation_dim,)), ("rewards", np.float64)]
    return np.dtype([*inputs, *outputs, ("terminations", bool), ("truncations", bool)], align=True)


def _release_resources(processes: Sequence[Any], memory: SharedMemory) -> None:
    for process in processes:
        process.terminate()
    for process in processes:
        process.join(_EXIT_TIMEOUT_SECONDS)
    memory.unlink()


def _serve_requests(
    connection: Connection, memory: SharedMemory, row_type: Any, rows: slice, task: Task, specs: bytes
) -> None:
    """Run one worker, which owns `rows` of the shared table, until its connection closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process handles Ctrl-C.
    table, simulator = np.ndarray(rows.stop, row_type, memory.buf)[rows], None
    with suppress(EOFError, OSError):
        while method := connection.recv_bytes():
            message = ""
            try:
                simulator = simulator or _create_simulator(task, specs)
                _call_simulator(simulator, method, table)
            except BenchbagsError as error:
                message = str(error)
            except Exception as error:
                message = f"Cannot step {task.env_id} in another process: {error!r}"
            connection.send_bytes(message.encode(errors="backslashreplace"))


def _create_simulator(task: Task, specs: bytes) -> Simulator:
    gymnasium.registry.update(cloudpickle.loads(specs))
    simulator = GymnasiumSimulator(task, 1, 1)  # It creates further environments when they are reset.
    threadpool_limits(1)  # after the environment has loaded its libraries
    return simulator


def _call_simulator(simulator: Simulator, method: bytes, table: Array) -> None:
    indices = np.flatnonzero(table["is_selected"])
    if method == b"reset":
        table["observations"][indices] = simulator.reset(indices, table["seeds"][indices].tolist())
        return
    for field, values in simulator.step(indices, table["actions"][indices])._asdict().items():
        table[field][indices] = values
