"""Checks the CUDA path on a GPU in at most eight minutes, and prints each goal for an H100 beside its figure.

python benchmarks/gpu_check.py [PART ...] [--small]

`--small` runs the same parts at a tiny size on the CPU, which shows only that they still work.
"""

import argparse
import importlib.util
import multiprocessing
import os
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import peers
import pytest
import torch
from learning import make_runs, make_vector_env
from timing import measure_seconds

import benchbags
from benchbags._util.devices import describe_hardware
from benchbags.baselines import load_baseline
from benchbags.baselines.rewards.rbt import RBT, RBTSettings
from benchbags.tracks.run import PrivilegedRun, Run

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY))
from tests.baselines.smoke_training import shorten_rounds  # noqa: E402

TASK = "halfcheetah"
TINY_SAC = {"warm_up": 1_000, "width": 8}
TINY_RBT = {"model_width": 8, "layers": 1, "window": 100, "batch_steps": 200, "first_round_updates": 2}


def check_cuda_tests(device):
    """Run the tests marked `cuda`. On a CPU, pytest must deselect them all."""
    arguments = [
        str(REPOSITORY / "tests/baselines"),
        "-m",
        "cuda",
        "-q",
        "-W",
        "ignore::pytest.PytestAssertRewriteWarning",
    ]
    if device == "cpu":
        sys.exit(pytest.main(arguments) != pytest.ExitCode.NO_TESTS_COLLECTED)
    sys.exit(pytest.main([*arguments, "--numprocesses", "4"]))


def time_bcnd(device):
    """Whole trainings with five members. Each update costs the same, so the slow peer's time is scaled up."""
    steps, epochs, peer_epochs = (10_000, 500, 25) if device == "cuda" else (640, 1, 1)
    data = benchbags.load(benchbags.make_dataset(task=TASK, epsilon=0.2, steps=steps, seed=77, progress=False))
    agent = load_baseline("bcnd")[0]
    one_round = agent.DEFAULTS | {"epochs": peer_epochs, "rounds": 1, "members": 5}
    peers.train_bcnd_sequentially(data, 1, one_round | {"epochs": 1}, device)  # The first calls set libraries up.
    agent.imitate_seeds(data, make_runs(agent, 1, device, None, epochs=1, rounds=1))
    peer = measure_seconds(peers.train_bcnd_sequentially, data, 1, one_round, device)
    peer *= agent.DEFAULTS["rounds"] * epochs / peer_epochs
    for seeds in (1, 6):
        measured = measure_seconds(
            agent.imitate_seeds, data, make_runs(agent, seeds, device, None, epochs=epochs, members=5)
        )
        ratio = seeds * peer / measured
        print_figure(
            f"BCND, {seeds} seed(s) in {measured:.1f} s, against the plain loop", f"{ratio:.0f}x", "100x", ratio >= 100
        )


def time_sac(device):
    for seeds, goal in (1, 2_000), (42 if device == "cuda" else 2, 30_000):
        rate = measure_step_rate("sac", seeds, device, {} if device == "cuda" else TINY_SAC)
        print_figure(f"SAC, {seeds} seed(s), steps a second", f"{rate:,.0f}", f"{goal:,}", rate >= goal)
    if not importlib.util.find_spec("stable_baselines3"):
        print("Stable-Baselines3 is not installed, so its SAC is not timed.")
        return
    import sb3_peer

    # Its first round comes right after the random steps, so the time from then on is that of whole rounds.
    ends = []
    run = Run(0, device, {"warm_up": 1_000}, 3_000, report_policy=lambda _: ends.append(time.perf_counter()))
    if device == "cpu":
        sb3_peer.ROUND, run.params, run.steps = 5, {"warm_up": 5}, 15
    sb3_peer.learn_online(peers.make_env(TASK), run)
    print(f"Stable-Baselines3's SAC, steps a second: {sb3_peer.ROUND / np.diff(ends).mean():,.0f}")


def time_rbt(device):
    """The buffer starts with 100,000 steps, since the relabelling in a round takes longer until there are so many."""
    learner, model = ({"warm_up": 100_000}, {}) if device == "cuda" else (TINY_SAC, TINY_RBT)
    for seeds in (1, 6) if device == "cuda" else (2,):
        oracle = measure_step_rate("oracle-sac", seeds, device, learner)
        ratio = oracle / measure_step_rate("rbt-sac", seeds, device, learner | model)
        print_figure(f"rbt-sac, {seeds} seed(s), its time over oracle-sac's", f"{ratio:.2f}x", "at most 2x", ratio <= 2)


def time_rbt_update(device):
    """One seed at the paper's size, with the sampling of its batches. The first fit compiles and captures."""
    steps, update_count, changes = (20_000, 300, {}) if device == "cuda" else (1_000, 2, TINY_RBT)
    data = [benchbags.load(benchbags.make_dataset(task=TASK, bag=100, steps=steps, seed=77, progress=False))]
    model = RBT(RBTSettings(**changes), [Run(0, device, {})], data[0].observations.shape[1], data[0].actions.shape[1])
    model.fit(data, 5)
    milliseconds = 1_000 * measure_seconds(model.fit, data, update_count) / update_count
    print_figure("An update of RBT", f"{milliseconds:.1f} ms", "6 ms", milliseconds <= 6)


def measure_step_rate(name, seeds, device, changes):
    """Summed over the seeds, in the rounds after the first, which also holds the warm-up and the set-up."""
    agent = load_baseline(name)[0]
    settings = agent.DEFAULTS | changes
    timed_steps = 5_000 if device == "cuda" else 100
    budget = settings["warm_up"] + timed_steps
    runs = [PrivilegedRun(seed, device, settings, budget, task=TASK) for seed in range(seeds)]
    ends = []
    runs[-1].log = lambda metrics: ends.append(time.perf_counter())
    with nullcontext() if device == "cuda" else shorten_rounds():
        agent.learn_online_seeds(make_vector_env(TASK, seeds, budget), runs)
    return seeds * timed_steps / (ends[-1] - ends[0])


def print_figure(what, figure, goal, met):
    print(f"{what}: {figure} (goal {goal}: {'met' if met else 'missed'})", flush=True)


# The seconds after which a part is stopped. With the start-up they stay under eight minutes.
TIMEOUTS = {check_cuda_tests: 120, time_bcnd: 50, time_sac: 100, time_rbt_update: 90, time_rbt: 100}


def run_part(part, device, limit):
    """Runs a part in a process of its own, since an error in CUDA spoils all that a process does afterwards."""
    print(f"\n== {part.__name__}", flush=True)
    process = multiprocessing.get_context("forkserver").Process(target=part, args=(device,))
    process.start()
    process.join(limit)
    if process.is_alive():
        print(f"Stopped after {limit} s.", flush=True)
        process.kill()
        process.join()
    return process.exitcode == 0


def main():
    parts = {part.__name__.partition("_")[2]: part for part in TIMEOUTS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(parts):
        parser.error(f"There is no part {unknown.pop()}. Choose from {', '.join(parts)}.")
    if not arguments.small and not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} finds no CUDA GPU. Use --small to try the parts on the CPU.")
    device = "cpu" if arguments.small else "cuda"
    print(f"{describe_hardware(device)}, torch {torch.__version__}", flush=True)
    multiprocessing.set_forkserver_preload(["torch", "minari", "mujoco", "scipy.stats", "pytest"])  # none starts CUDA
    with tempfile.TemporaryDirectory() as os.environ["MINARI_DATASETS_PATH"]:
        failed = [name for name in arguments.names or parts if not run_part(parts[name], device, TIMEOUTS[parts[name]])]
    print(f"\nThese parts failed: {', '.join(failed)}." if failed else "\nNo part failed.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
