"""The CUDA fakes accept a valid update, and detect each type of fault that is injected into it."""

import numpy as np
import pytest
import torch

from benchbags import BenchbagsError
from benchbags.baselines.nn import cuda_graphs
from tests.baselines.cuda_fakes import CudaFault, ReplayedGraph, check_cuda_path, patch_cuda


class GradientDescent:
    """Gradient descent on a weight toward ten targets in turn. Each subclass injects one fault."""

    def __init__(self, device):
        self.device = torch.device(device)
        self.weight = torch.zeros(4, device=device, requires_grad=True)
        self.scale = torch.ones(4, device=device)
        self.host_tensor = torch.ones(4)
        self.call_count = 0

    def make_target(self, index):
        return torch.arange(4.0, device=self.device) + index

    def compute_errors(self, target):
        return self.scale * (self.weight - target)

    def update(self, target):
        self.call_count += 1
        loss = self.compute_errors(target).square().sum()
        self.weight.detach().sub_(0.1 * torch.autograd.grad(loss, self.weight)[0])
        return loss.detach()

    @classmethod
    def train(cls, device):
        torch.manual_seed(0)
        descent = cls(device)
        update = cuda_graphs.capture_cuda_graph(descent.update, descent.device)
        return np.array([update(descent.make_target(index)).item() for index in range(10)])


class PythonCounter(GradientDescent):
    def compute_errors(self, target):
        return super().compute_errors(target) / self.call_count


class ItemCall(GradientDescent):
    def compute_errors(self, target):
        return super().compute_errors(target) / target.sum().item()


class BooleanMask(GradientDescent):
    def compute_errors(self, target):
        return super().compute_errors(target)[target > 1]


class RandomDraw(GradientDescent):
    def compute_errors(self, target):
        return super().compute_errors(target + torch.randn_like(target))


class RandomDrawInNumPy(GradientDescent):
    def compute_errors(self, target):
        self.rng = getattr(self, "rng", None) or np.random.default_rng(0)
        return super().compute_errors(target + self.rng.normal())


class ChangedShape(GradientDescent):
    def make_target(self, index):
        return super().make_target(index)[: 4 if index < 9 else 1]


class ReboundInside(GradientDescent):
    def compute_errors(self, target):
        self.scale = self.scale * 0.9
        return super().compute_errors(target)


class ReboundOutside(GradientDescent):
    def make_target(self, index):
        self.scale.data = self.scale * 0.9
        return super().make_target(index)


class NewTensorFromHost(GradientDescent):
    def compute_errors(self, target):
        return super().compute_errors(target) * torch.tensor(0.5, device=self.device)


class HostTensor(GradientDescent):
    def compute_errors(self, target):
        return super().compute_errors(target) * self.host_tensor


class HostTensorOutsideTheUpdate(GradientDescent):
    def make_target(self, index):
        return super().make_target(index).gather(0, torch.arange(4))


class TransferInside(GradientDescent):
    def compute_errors(self, target):
        return super().compute_errors(target) * self.host_tensor.to(self.device)


class CopyToHost(GradientDescent):
    def compute_errors(self, target):
        self.last_target = target.tolist()
        return super().compute_errors(target)


class HostCounter(GradientDescent):
    def make_target(self, index):
        self.count = self.host_tensor[0].add_(0.01)
        return super().make_target(index)

    def compute_errors(self, target):
        return super().compute_errors(target) / self.count


def test_valid_update_is_one_graph():
    assert check_cuda_path(GradientDescent.train) == 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (PythonCounter, "differs from eager execution"),
        (ItemCall, "synchronizes with the host"),
        (BooleanMask, "synchronizes with the host"),
        (RandomDraw, "draws random numbers"),
        (RandomDrawInNumPy, "differs from eager execution"),
        (ReboundInside, "differs from eager execution"),
        (ReboundOutside, "differs from eager execution"),
        (NewTensorFromHost, "created from host values"),
        (HostTensor, "with one on the host"),
        (HostTensorOutsideTheUpdate, "with one on the host"),
        (TransferInside, "on the host inside a captured update"),
        (CopyToHost, "on the host inside a captured update"),
        (HostCounter, "scalar on the host has changed"),
    ],
)
def test_injected_fault_is_detected(fault, message):
    with pytest.raises(CudaFault, match=message):
        check_cuda_path(fault.train)


def test_runner_rejects_changed_input_shape():
    with pytest.raises(ValueError, match=r"captured for an input of torch.Size\(\[4\]\)"):
        check_cuda_path(ChangedShape.train)


@pytest.mark.parametrize("method_name", ["_warm_up", "_replay"])
def test_runner_that_updates_twice_is_detected(method_name, monkeypatch):
    method = getattr(cuda_graphs.CudaGraphRunner, method_name)
    monkeypatch.setattr(cuda_graphs.CudaGraphRunner, method_name, lambda *args: [method(*args), method(*args)][0])
    with pytest.raises(CudaFault, match="differs from eager execution"):
        check_cuda_path(GradientDescent.train)


def test_environment_variable_disables_capture(monkeypatch):
    eager = PythonCounter.train("cpu")
    with patch_cuda(ReplayedGraph) as captures, monkeypatch.context() as environment:
        environment.setenv("BENCHBAGS_CUDA_GRAPHS", "0")
        np.testing.assert_array_equal(PythonCounter.train("cpu"), eager)
        assert not captures
        environment.setenv("BENCHBAGS_CUDA_GRAPHS", "off")
        with pytest.raises(BenchbagsError, match="BENCHBAGS_CUDA_GRAPHS=off is invalid"):
            GradientDescent.train("cpu")
