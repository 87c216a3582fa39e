import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchbags._util.progress import ignore_progress
from benchbags.baselines.nn.adam import Adam
from benchbags.baselines.nn.cuda_graphs import capture_cuda_graph
from benchbags.baselines.nn.gaussians import StackedGaussians
from benchbags.baselines.nn.networks import StackedMLP
from benchbags.baselines.nn.sampling import gather_batch, sample_minibatches
from benchbags.baselines.nn.training_loop import run_updates

CPU = torch.device("cpu")


def test_stacked_training_matches_loop_over_members():
    torch.manual_seed(0)
    states, actions, weights = torch.randn(64, 5), torch.randn(64, 2), torch.rand(3, 64)
    batches = torch.randint(64, (40, 3, 16))
    stack = StackedGaussians((5, 8, 8, 2), "tanh", np.random.default_rng(0).spawn(3), CPU)
    initial_parameters = [parameter.detach().clone() for parameter in stack.parameters.values()]
    adam = Adam(stack.parameters, 1e-2)
    for batch in batches:
        log_prob = stack.log_prob(gather_batch(states, batch), gather_batch(actions, batch))[:, 0]
        adam.minimize(-(weights.gather(1, batch) * log_prob).mean(1))
    for member in range(3):
        parameters = w1, w2, w3, b1, b2, b3, log_std = [p[member].clone().requires_grad_() for p in initial_parameters]
        optimizer = torch.optim.Adam(parameters, 1e-2)

        def compute_log_density(indices, w1=w1, w2=w2, w3=w3, b1=b1, b2=b2, b3=b3, log_std=log_std):
            means = (w3 @ (w2 @ (w1 @ states[indices].T + b1).tanh() + b2).tanh() + b3).T
            return torch.distributions.Normal(means, log_std.exp().T).log_prob(actions[indices]).sum(1)

        for indices in batches[:, member]:
            optimizer.zero_grad()
            (-(weights[member, indices] * compute_log_density(indices)).mean()).backward()
            optimizer.step()
        for actual, expected in zip(stack.parameters.values(), parameters, strict=True):
            torch.testing.assert_close(actual[member], expected, atol=1e-4, rtol=0)
        actual = stack.log_prob(states.T.expand(len(stack.log_std), -1, -1), actions.T)[member, 0]
        torch.testing.assert_close(actual, compute_log_density(slice(None)), atol=1e-3, rtol=0)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(("output_dim", "frozen"), [(1, False), (1, True), (3, False)])
def test_mlp_passes_gradcheck(activation, output_dim, frozen):
    network = StackedMLP((4, 5, 5, output_dim), activation, np.random.default_rng(0).spawn(2), CPU)
    parameters = [parameter.detach().double().requires_grad_(not frozen) for parameter in network.parameters.values()]
    network.weights, network.biases = parameters[:3], parameters[3:]
    inputs = torch.from_numpy(np.random.default_rng(1).normal(size=(2, 4, 3))).requires_grad_()
    assert torch.autograd.gradcheck(lambda inputs, *_: network(inputs, frozen=frozen), (inputs, *parameters))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tests glibc's allocator")
def test_updates_do_not_cause_page_faults():
    # The heap may still grow during the first block, so the median is taken over ten.
    program = """
import resource, numpy as np, torch
from benchbags.baselines.nn.training_loop import run_updates

def update(_):
    sum([torch.ones(400_000) for _ in range(8)])
    return torch.tensor(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)

print(int(run_updates(update, [(np.zeros(40),)] * 10, torch.device("cpu")).diff().median()))
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 100  # the temporaries are 3,000 pages


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 300))
def test_minibatches_form_complete_epochs_of_each_subset(size, batch_size, count):
    subsets = [np.arange(size), 1000 + np.arange(size + 1)]
    blocks = sample_minibatches(subsets, np.random.default_rng(0).spawn(2), batch_size, count, ignore_progress)
    batches = run_updates(lambda batch: batch, blocks, CPU)
    assert batches.shape == (count, 2, batch_size)
    for index, subset in enumerate(subsets):
        sampled = batches[:, index].flatten().numpy()
        epochs = sampled[: len(sampled) // len(subset) * len(subset)].reshape(-1, len(subset))
        assert (np.sort(epochs) == subset).all() and np.isin(sampled, subset).all()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_captured_update_runs_once_per_call(device):
    def run_training(wrap):
        weight = torch.zeros(4, device=device)
        optimizer = Adam({"weight": weight}, 0.1)

        def update(target):
            optimizer.step([weight - target])
            return weight.sum()

        step = wrap(update)
        return [step(torch.full((4,), float(target), device=device)).item() for target in range(1, 11)]

    eager = run_training(lambda update: update)
    assert eager[0] == pytest.approx(0.4)
    assert run_training(lambda update: capture_cuda_graph(update, torch.device(device))) == pytest.approx(eager)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux builds of torch use GNU OpenMP")
@pytest.mark.parametrize(
    ("user_env", "spin_count"),
    [
        ({}, 1000),
        pytest.param({"GOMP_SPINCOUNT": "7"}, 7, marks=pytest.mark.slow),
        pytest.param({"OMP_WAIT_POLICY": "PASSIVE"}, 0, marks=pytest.mark.slow),
    ],
)
def test_openmp_spin_count_respects_user_environment(cli, user_env, spin_count):
    base_env = {key: value for key, value in os.environ.items() if key not in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")}
    stderr = cli("eval", "bc", "--dry-run", env=base_env | user_env | {"OMP_DISPLAY_ENV": "verbose"}).stderr
    assert f"GOMP_SPINCOUNT = '{spin_count}'" in stderr
