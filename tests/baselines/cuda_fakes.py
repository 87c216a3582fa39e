"""Two fakes of CUDA that run on a CPU. `check_cuda_path` runs a training function with both.

They replace `torch.cuda` inside `nn/cuda_graphs.py`, so every captured update reaches them through `CudaGraphRunner`.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from benchbags.baselines.learners import device_tables
from benchbags.baselines.nn import cuda_graphs

aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
TRANSFERS = {aten._to_copy, aten.copy_}


class CudaFault(AssertionError):
    """An operation that would fail on a GPU, or silently give a different result."""


def check_cuda_path(train):
    """Return the number of graphs that `train(device)` captures. It must train from scratch and return an array."""
    eager = train("cpu")
    assert np.isfinite(eager).all()
    with patch_cuda(ReplayedGraph) as captures:
        replayed = train("cpu")
    if not np.array_equal(replayed, eager):
        raise CudaFault(f"Replay differs from eager execution by {np.abs(replayed - eager).max()}.")
    with patch_cuda(MetaGraph), MetaDevice():
        train("meta")
    return len(captures)


@contextmanager
def patch_cuda(graph_type):
    """Make `capture_cuda_graph` use `graph_type` on any device. Yield the list of captured graphs."""
    captures = []
    stream = SimpleNamespace(wait_stream=lambda other: None)

    def begin_capture(graph, stream):
        captures.append(graph)
        return graph.capture()

    cuda = SimpleNamespace(
        CUDAGraph=graph_type,
        graph=begin_capture,
        Stream=lambda device: stream,
        current_stream=lambda: stream,
        stream=nullcontext,
        device=nullcontext,
    )
    fake_gc = SimpleNamespace(collect=lambda: None)  # gc.collect would take most of a test's time
    with (
        patch.multiple(cuda_graphs, cuda=cuda, gc=fake_gc, _CAPTURING_DEVICES=("cpu", "meta")),
        patch.object(device_tables, "_SHARING_DEVICES", ()),  # so that an observation is wrong unless it is copied
        patch.dict("os.environ", BENCHBAGS_CUDA_GRAPHS="1"),
    ):
        yield captures


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # torch would spend seconds on importing its compiler


class ReplayedGraph(DispatchMode):
    """A graph that records one call's operations, including autograd's, and replays them on the same memory."""

    def __init__(self):
        super().__init__()
        self._operations = []
        self._created = set()
        self._overwritten = {}

    @contextmanager
    def capture(self):
        with self:
            yield
        # A real capture runs nothing, so its writes are undone.
        for storage, original in self._overwritten.values():
            storage.copy_(original)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if is_synchronizing(operation, args, kwargs):
            raise CudaFault(f"{operation} synchronizes with the host, which a capture forbids.")
        if operation is aten.lift_fresh.default:
            raise CudaFault("A tensor is created from host values, which a capture forbids.")
        if operation.is_view or torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)

        for tensor in get_mutated_tensors(operation, args, kwargs):
            if (address := get_address(tensor)) not in self._created and address not in self._overwritten:
                self._overwritten[address] = tensor.untyped_storage(), tensor.untyped_storage().clone()
        generator_before = torch.get_rng_state()
        result = operation(*args, **kwargs)
        if kwargs.get("generator") or not torch.equal(torch.get_rng_state(), generator_before):
            raise CudaFault(f"{operation} draws random numbers. Pass them to the update as an input.")

        # A graph stores addresses, so it does not follow a tensor whose `data` is later replaced.
        args, kwargs, outputs = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs, result))
        input_addresses = {get_address(tensor) for tensor in find_tensors(args, kwargs)}
        new_outputs = {
            index: tensor
            for index, tensor in enumerate(find_tensors(outputs))
            if get_address(tensor) not in input_addresses
        }
        self._created.update(get_address(tensor) for tensor in new_outputs.values())
        self._operations.append((operation, args, kwargs, new_outputs))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, args, kwargs, outputs in self._operations:
            result = operation(*args, **kwargs)
            results = [result] if isinstance(result, torch.Tensor) else find_tensors(result)
            for index, output in outputs.items():
                output.data.copy_(results[index])


class MetaDevice(DispatchMode):
    """CUDA's rules on mixing devices, applied to `meta`. It has no values, so the host reads 1.0, or 0 for integers."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = find_tensors(args, kwargs)
        if not any(tensor.is_meta for tensor in tensors):
            return operation(*args, **kwargs)
        if operation is aten._local_scalar_dense.default:
            return make_placeholder(args[0]).item()
        if operation is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
            return operation(make_placeholder(args[0]), **kwargs)
        if operation is aten.copy_.default:
            return args[0] if args[0].is_meta else args[0].copy_(make_placeholder(args[1]))

        # CUDA accepts scalars from the host, and the indices in `tensor[indices]`.
        operands = find_tensors(args[0], args[2:]) if operation.overloadpacket in INDEXING else tensors
        host_tensors = [tensor for tensor in operands if not tensor.is_meta and tensor.dim()]
        if host_tensors or not all(tensor.is_meta for tensor in get_mutated_tensors(operation, args, kwargs)):
            raise CudaFault(f"{operation} mixes tensors on the device with one on the host.")
        if operation.overloadpacket is aten._fused_adamw_:  # torch has no meta kernel for a tensor learning rate
            return None
        args = tree_map_only(torch.Tensor, lambda tensor: tensor if tensor.dim() else tensor.to("meta"), args)
        return operation(*args, **kwargs)


class TransferLog(MetaDevice):
    """A `MetaDevice` that appends "queue" to `events` for each non-blocking transfer, and "wait" for any other."""

    def __init__(self):
        super().__init__()
        self.events = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = super().__torch_dispatch__(operation, types, args, kwargs)
        is_transfer = operation.overloadpacket in TRANSFERS and len({x.is_meta for x in find_tensors(args, result)}) > 1
        if is_transfer or (operation is aten._local_scalar_dense.default and args[0].is_meta):
            self.events.append("queue" if (kwargs or {}).get("non_blocking") else "wait")
        return result


class MetaGraph(DispatchMode):
    """A graph that rejects host tensors during a capture, except scalars that never change."""

    def __init__(self):
        super().__init__()
        self._constants = []

    def capture(self):
        return self

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        host_tensors = [tensor for tensor in find_tensors(args, kwargs) if not tensor.is_meta]
        stays_on_device = all(tensor.is_meta for tensor in find_tensors(result))
        if not stays_on_device or any(tensor.dim() or operation.overloadpacket in TRANSFERS for tensor in host_tensors):
            raise CudaFault(f"{operation} uses a tensor on the host inside a captured update.")
        self._constants += [(tensor, tensor.item()) for tensor in host_tensors]
        return result

    def replay(self):
        if any(tensor.item() != captured_value for tensor, captured_value in self._constants):
            raise CudaFault("A scalar on the host has changed, but the graph keeps the value that it captured.")


def is_synchronizing(operation, args, kwargs):
    """Return whether the host needs a tensor's values, as a scalar or for the shape of the output."""
    if operation.overloadpacket in INDEXING:
        return any(index.dtype == torch.bool for index in find_tensors(args[1]))
    if kwargs.get("output_size") is not None:
        return False
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags))


def get_mutated_tensors(operation, args, kwargs):
    schema = operation._schema.arguments
    values = dict(zip((argument.name for argument in schema), args, strict=False)) | kwargs
    mutated = [argument for argument in schema if argument.alias_info and argument.alias_info.is_write]
    return find_tensors([values.get(argument.name) for argument in mutated])


def find_tensors(*nested):
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


def get_address(tensor):
    return tensor.untyped_storage().data_ptr()


def make_placeholder(tensor):
    return torch.full(tensor.shape, tensor.is_floating_point(), dtype=tensor.dtype)
