"""Every baseline's CUDA path: with the fakes on any machine, and on a real GPU where there is one."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

from benchbags.baselines import LEARNERS, REWARD_MODELS, STANDALONE_BASELINES
from benchbags.baselines.nn import cuda_graphs, fusion
from benchbags.baselines.nn.cuda_graphs import CudaGraphRunner
from tests.baselines.cuda_fakes import check_cuda_path
from tests.baselines.smoke_training import GRAPH_COUNTS, TOLERANCE, train_smoke_run

GPU_CHECK = Path(__file__).parents[2] / "benchmarks/gpu_check.py"
QUICK_BASELINES = {"bcnd", "mixture-bc", "lean-sac", "iql", "rrd", "gail"}
FUSED_GRAPH_COUNTS = {
    **{"sac": 4, "norm-sac": 4, "iql": 3, "rbt": 1, "rrd": 1, "bagfit": 1, "diaster": 3},
    **{"bc": 1, "bcnd": 1, "rbc": 1, "counter-bc": 1, "oracle-bc": 1, "flow-bc": 1},
    **{"dwbc": 3, "isw-bc": 2, "gail": 5, "t-rex": 5, "2iwil": 6},
}


@pytest.mark.parametrize(
    "name", [name if name in QUICK_BASELINES else pytest.param(name, marks=pytest.mark.slow) for name in GRAPH_COUNTS]
)
def test_fakes_capture_each_update_once(name):
    assert check_cuda_path(partial(train_smoke_run, name)) == GRAPH_COUNTS[name]


@pytest.mark.parametrize(
    ("name", "graph_count"),
    [
        ("lean-sac", 4),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in FUSED_GRAPH_COUNTS.items()),
    ],
)
def test_fused_functions_compile_without_graph_breaks(name, graph_count, monkeypatch):
    from torch._dynamo.utils import counters  # The import takes seconds.

    expected = train_smoke_run(name, "cpu")
    torch.compiler.reset()
    counters["stats"].clear()
    monkeypatch.setenv("BENCHBAGS_CUDA_FUSION", "1")
    monkeypatch.setattr(cuda_graphs, "_FUSING_DEVICES", ("cpu",))
    monkeypatch.setattr(fusion, "_BACKEND", "aot_eager")
    np.testing.assert_allclose(train_smoke_run(name, "cpu"), expected, atol=TOLERANCE)
    assert counters["stats"]["unique_graphs"] == graph_count


def test_every_method_has_a_graph_count():
    standalone = {name for name, spec in STANDALONE_BASELINES.items() if spec.requires_torch}
    assert standalone | set(LEARNERS) <= set(GRAPH_COUNTS)
    for model in REWARD_MODELS:
        assert {model, *(f"{model}-{learner}" for learner in LEARNERS)} & set(GRAPH_COUNTS), model


@pytest.mark.cuda
@pytest.mark.parametrize("name", GRAPH_COUNTS)
def test_cuda_graphs_match_cpu_and_eager_execution(name, monkeypatch):
    with patch.object(CudaGraphRunner, "_capture", autospec=True, side_effect=CudaGraphRunner._capture) as capture:
        replayed = train_smoke_run(name, "cuda")
    assert capture.call_count == GRAPH_COUNTS[name]
    # Some CUDA kernels sum in a nondeterministic order, so the outputs need not be bitwise equal.
    # DemInf's scores count neighbors, so rounding can change one by a discrete amount.
    tolerance = 0.05 if name == "deminf" else TOLERANCE
    np.testing.assert_allclose(replayed, train_smoke_run(name, "cpu"), atol=tolerance)
    monkeypatch.setenv("BENCHBAGS_CUDA_GRAPHS", "0")
    np.testing.assert_allclose(replayed, train_smoke_run(name, "cuda"), atol=tolerance)


@pytest.mark.slow
def test_gpu_check_script_runs_on_cpu():
    process = subprocess.run([sys.executable, GPU_CHECK, "--small"], capture_output=True, text=True, timeout=460)
    assert process.returncode == 0, process.stdout + process.stderr
    for goal in ("100x", "2,000", "30,000", "6 ms", "at most 2x"):
        assert f"(goal {goal}: " in process.stdout
