"""The run cache, shards, worker processes and Ray."""

import contextlib
import functools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import benchbags
from benchbags import AgentError, BenchbagsError, Result, evaluate
from benchbags.api.evaluation import evaluate_all, list_all_batches
from benchbags.datasets import store
from benchbags.evaluation.agents.params import expand_sweeps
from benchbags.evaluation.options import EvaluationOptions
from benchbags.evaluation.planning import plan_evaluations

AGENT = """
import os, time
from pathlib import Path
import numpy as np
from gain import GAIN

DEFAULTS = {"offset": 0.0}

def imitate(data, run):
    with open(os.environ["CALLS"], "a") as calls:
        print(len(data), run.seed, os.environ["MINARI_DATASETS_PATH"], file=calls)
    marker = Path(os.environ["CALLS"]).with_name(f"fault-{len(data)}-{run.seed}")
    if marker.is_dir():
        marker.rmdir()
        exec(os.environ["FAULT"])
    extra = float(Path("extra.txt").read_text()) if Path("extra.txt").exists() else 0
    noise = np.random.normal(size=3) + run.params["offset"] + extra + data.actions.mean()
    return lambda observations: GAIN * observations[:, :3] + noise
"""


@pytest.fixture(autouse=True)
def skip_leaderboard_update(monkeypatch):
    """Writing the leaderboard after each evaluation would take most of the time."""
    monkeypatch.setattr("benchbags.api.evaluation.leaderboard", lambda *arguments, **options: None)


@pytest.fixture
def project(workspace, tmp_path, monkeypatch):
    """An agent of two files that logs its calls, and a suite of two cells and two seeds.

    The value is a function that returns the calls since it was last called.
    """
    ids = [benchbags.make_dataset(task="hopper", steps=steps, progress=False).id for steps in (50, 60)]
    suite = f"Seeds = 2\r\nepisodes = 2\r\ndatasets = {json.dumps(ids)}\r\n"
    for name, text in {"agent.py": AGENT, "gain.py": "GAIN = 1\n", "mine.toml": "\ufeff" + suite}.items():
        (workspace / name).write_text(text)
    monkeypatch.setenv("CALLS", str(log := tmp_path / "calls"))

    def pop_calls():
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return [line.split() for line in lines]

    return pop_calls


def inject_fault(monkeypatch, code, steps=60, seed=0):
    """Make one run execute `code`, once."""
    monkeypatch.setenv("FAULT", code)
    Path(os.environ["CALLS"]).with_name(f"fault-{steps}-{seed}").mkdir()


def evaluate_returns(agent="agent", **options):
    return [cell.returns for cell in evaluate(agent, "mine.toml", progress=False, **options).cells]


def pop_executed_runs(project):
    return sorted((int(steps), int(seed)) for steps, seed, _ in project())


def leave_unfinished(project, monkeypatch, **options):
    """Leave three of the four runs stored."""
    inject_fault(monkeypatch, "1 / 0", seed=1)
    with pytest.raises(AgentError):
        evaluate_returns(**options)
    project()


def test_finished_evaluation_of_user_agent_is_repeated(project, workspace):
    first = evaluate_returns()
    assert not list(workspace.glob("leaderboards/pieces/[!.]*"))
    (workspace / "extra.txt").write_text("1")
    assert evaluate_returns() != first
    assert len(project()) == 8


def test_unfinished_evaluation_needs_resume_or_fresh(project, monkeypatch):
    leave_unfinished(project, monkeypatch)
    with pytest.raises(BenchbagsError, match=r"3 runs stored.*--resume.*--fresh"):
        evaluate_returns()
    assert not project()
    resumed = evaluate_returns(resume=True)
    assert pop_executed_runs(project) == [(60, 1)]
    leave_unfinished(project, monkeypatch)
    assert evaluate_returns(fresh=True) == resumed
    assert len(project()) == 4


def test_baseline_reuses_stored_runs_unless_damaged(project, workspace, caplog):
    first = evaluate("random", "mine.toml")
    assert evaluate("random", "mine.toml").created == first.created
    stored = sorted(workspace.glob("leaderboards/pieces/*.json"))[0]
    digit = re.search(r'"returns": ?\[\s*\[\s*-?(\d)', text := stored.read_text())
    stored.write_text(text[: digit.start(1)] + str(int(digit[1]) % 9 + 1) + text[digit.end(1) :])
    assert evaluate_returns("random") == [cell.returns for cell in first.cells]
    assert stored.name in caplog.text


def test_resume_skips_results_that_the_attempt_replaces(project, workspace, monkeypatch):
    evaluate_returns()
    (workspace / "extra.txt").write_text("1")
    leave_unfinished(project, monkeypatch)
    assert evaluate_returns(resume=True) == evaluate_returns(out=None)


def test_resume_merges_partial_results(project, workspace, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("benchbags.evaluation.evaluation.describe_hardware", lambda device: "another processor")
        evaluate("agent", "mine.toml", cell="*-50", out="elsewhere")
    shutil.copytree("elsewhere/results", "leaderboards/results")
    project()
    merged = evaluate("agent", "mine.toml", cell="*-60", resume=True)
    assert pop_executed_runs(project) == [(60, 0), (60, 1)]
    assert merged.ranked and merged.hardware.startswith("another processor | ")
    assert [len(row.result.cells) for row in benchbags.leaderboard(merged.suite.name)[0].rows] == [2]
    with monkeypatch.context() as patch:
        patch.setattr("benchbags.evaluation.merging.REFERENCE_RESULTS", workspace / "leaderboards/results")
        assert evaluate("agent", "mine.toml", resume=True, out="with-shipped").id == merged.id
    assert not project()
    assert [cell.returns for cell in merged.cells] == evaluate_returns(out=None)
    project()
    for changes in ({"params": {"offset": 1}}, {"episodes": 1}, {"seeds": 1}):
        assert len(evaluate_returns(cell="*-60", resume=True, **changes)) == 1
    (workspace / "gain.py").write_text("GAIN = 2\n")
    assert len(evaluate_returns(cell="*-60", resume=True)) == 1


def test_only_baselines_reuse_cells_of_another_suite(project, workspace, monkeypatch):
    shared = json.loads((workspace / "mine.toml").read_text().partition("datasets = ")[2])[:1]
    (workspace / "quick.toml").write_text(f"seeds = 2\nepisodes = 2\ndatasets = {json.dumps(shared)}")
    with monkeypatch.context() as patch:
        patch.setattr("benchbags.evaluation.evaluation.describe_hardware", lambda device: "another processor")
        evaluate("random", "quick.toml")
        evaluate("agent", "quick.toml")
    for changes in ({"episodes": 1}, {"seeds": 1}):
        assert "another" not in evaluate("random", "mine.toml", resume=True, **changes).hardware
    merged = evaluate("random", "mine.toml", resume=True)
    assert merged.ranked and merged.suite.name.startswith("mine") and merged.hardware.startswith("another processor | ")
    assert [cell.returns for cell in merged.cells] == evaluate_returns("random", out=None)
    project()
    evaluate_returns(resume=True)
    assert len(project()) == 4


def test_resume_skips_contradicted_result(project, workspace):
    evaluate("agent", "mine.toml")
    (workspace / "extra.txt").write_text("1")
    evaluate_returns(cell="*-50")
    project()
    evaluate_returns(resume=True)
    assert pop_executed_runs(project) == [(60, 0), (60, 1)]


def test_resume_skips_result_on_other_data(project, workspace):
    result = evaluate("agent", "mine.toml", out=None)
    cell = result.cells[0]
    other_data = cell.model_copy(update={"dataset": cell.dataset.model_copy(update={"fingerprint": "other"})})
    Result.model_validate(dict(result, cells=[other_data, result.cells[1]])).save(workspace / "leaderboards")
    project()
    evaluate_returns(resume=True)
    assert pop_executed_runs(project) == [(50, 0), (50, 1)]


def test_dry_run_marks_stored_runs(project, monkeypatch):
    leave_unfinished(project, monkeypatch)
    for fresh, expected in ((False, [True, True, True, False]), (True, [False] * 4)):
        rows = list_all_batches(["agent"], EvaluationOptions(suite="mine.toml", fresh=fresh))
        assert [row["stored"] for row in rows] == expected


def test_batch_is_stored_by_run_and_repeated_whole(project, workspace):
    batched = "def imitate_seeds(data, runs):\n    return [imitate(data, run) for run in runs]\n"
    (workspace / "agent.py").write_text(AGENT + batched)
    with pytest.raises(BenchbagsError, match="others are missing"):
        evaluate_returns(shard="1/2")
    assert pop_executed_runs(project) == [(50, 0), (50, 1)]
    _, second_seed = sorted(workspace.glob("leaderboards/pieces/*.json"))
    second_seed.unlink()
    evaluate_returns(cell="*-50", resume=True)
    assert pop_executed_runs(project) == [(50, 0), (50, 1)]


def test_stored_file_with_several_seeds_is_reused(small, workspace):
    result = evaluate("random", dataset=small, seeds=2, episodes=1)
    first_seed, second_seed = sorted(workspace.glob("leaderboards/pieces/*.json"))
    first_seed.write_text(result.to_json())  # as release 0.2.0 stored a batch
    second_seed.unlink()
    assert evaluate("random", dataset=small, seeds=2, episodes=1).id == result.id


@pytest.mark.slow
def test_online_oracle_shares_runs_between_bag_layouts(workspace):
    layouts = '[25, "episode", { bag = "25-200", bag_gap = "-10..10" }]'
    suite = f'track = "online"\ntasks = ["hopper"]\nlayouts = {layouts}\nsteps = 5000\nseeds = 1\nepisodes = 2'
    (workspace / "bags.toml").write_text(suite)
    options = {"params": {"round_steps": 500}, "out": None, "progress": False}
    full_result = evaluate("oracle-lean-sac", "bags.toml", **options)
    assert (
        full_result.suite.cells[0].name == full_result.cells[0].name
        and full_result.seconds == full_result.cells[0].seconds
    )
    for cell in full_result.cells[1:]:
        [single] = evaluate("oracle-lean-sac", "bags.toml", cell=cell.name, **options).cells
        assert single.seconds and (single.name, single.returns, single.curves) == (cell.name, cell.returns, cell.curves)


@pytest.mark.parametrize(("agent", "batch_count"), [("oracle-lean-sac", 1), ("oracle-sac", 2), ("ircr-lean-sac", 2)])
def test_cells_share_a_batch_only_if_the_agent_ignores_bags(workspace, agent, batch_count):
    (workspace / "bags.toml").write_text('track = "online"\ntasks = ["hopper"]\nlayouts = [25, "episode"]')
    (evaluation,) = plan_evaluations([agent], EvaluationOptions(suite="bags.toml"))
    assert len(evaluation.batches) == batch_count


@given(st.integers(1, 50), st.integers(0, 1), st.integers(0, 10_000))
def test_every_batch_is_in_exactly_one_shard(count, first, number):
    assert sum(EvaluationOptions(shard=f"{first + index}/{count}").is_in_shard(number) for index in range(count)) == 1


def test_shard_builds_only_its_own_datasets():
    with pytest.raises(BenchbagsError, match="others are missing"):
        evaluate("random", "imitation-quick-v0", shard="1/3", seeds=1, episodes=1)
    assert store.list_stored_ids() == ["benchbags/hopper/uniform10-10k-v0"]


@pytest.mark.parametrize("first_attempt", [{}, {"fresh": True}])
def test_fresh_discards_runs_of_previous_attempt(project, workspace, monkeypatch, first_attempt):
    with pytest.raises(BenchbagsError, match="others are missing"):
        evaluate_returns(shard="1/2", **first_attempt)
    leave_unfinished(project, monkeypatch, shard="2/2", **first_attempt)
    (workspace / "extra.txt").write_text("1")
    with pytest.raises(BenchbagsError, match="--resume"):
        evaluate_returns(shard="2/2")
    with pytest.raises(BenchbagsError, match="others are missing"):
        evaluate_returns(shard="2/2", fresh=True)
    assert evaluate_returns(shard="1/2", fresh=True) == evaluate_returns(out=None)


def test_shard_of_discarded_attempt_stores_nothing(project, workspace, monkeypatch):
    code = "import benchbags, contextlib\nwith contextlib.suppress(benchbags.BenchbagsError):\n"
    code += "    benchbags.evaluate('agent', 'mine.toml', shard='1/4', fresh=True)"
    inject_fault(monkeypatch, code, steps=50)
    with pytest.raises(BenchbagsError, match="others are missing"):
        evaluate_returns(shard="1/2")
    assert len(project()) == 3
    assert len(list(workspace.glob("leaderboards/pieces/*.json"))) == 1


def test_copies_of_an_agent_do_not_share_runs(project, workspace):
    for number in "12":
        (workspace / number).mkdir()
        for name in ("agent.py", "gain.py"):
            shutil.copy(name, number)
        with pytest.raises(BenchbagsError, match="others are missing"):
            evaluate_returns(f"{number}/agent.py", shard=f"{number}/2")
    evaluate_returns("1/agent.py", resume=True)
    project()
    evaluate_returns("2/agent.py", resume=True)
    assert pop_executed_runs(project) == [(50, 0), (60, 0)]
    list(evaluate_all(["1/agent.py", "2/agent.py"], EvaluationOptions(suite="mine.toml", resume=True)))
    assert len(project()) == 8


@pytest.mark.slow
def test_killed_evaluation_resumes_to_the_same_score(project, cli, monkeypatch):
    expected = evaluate("agent", "mine.toml", out=None).score
    inject_fault(monkeypatch, "os._exit(9)", seed=1)
    cli("eval", "agent", "--suite", "mine.toml", ok=False)
    listed = [
        json.loads(line)
        for line in cli(*["eval", "agent", "--suite", "mine.toml", "--dry-run", "--json"]).stdout.splitlines()
    ]
    assert [row["stored"] for row in listed] == [True, True, True, False] and project()
    assert json.loads(cli("eval", "agent", "--suite", "mine.toml", "--resume", "--json").stdout)["score"] == expected
    assert [call[:2] for call in project()] == [["60", "1"]]


@pytest.mark.parametrize(
    ("jobs", "code", "error", "message"),
    [
        (1, "1 / 0", AgentError, "crashed on"),
        pytest.param(2, "1 / 0", AgentError, "crashed on", marks=pytest.mark.slow),
        (2, "os._exit(1)", BenchbagsError, "died"),
    ],
)
def test_failure_keeps_the_other_runs(project, monkeypatch, workspace, jobs, code, error, message):
    inject_fault(monkeypatch, code, steps=50)
    with pytest.raises(error, match=message) as failure:
        evaluate_returns(jobs=jobs)
    assert error is BenchbagsError or "ZeroDivisionError" in failure.value.agent_traceback
    assert len(project()) == 4 and not list(workspace.glob("leaderboards/results/*/*"))
    assert evaluate_returns(resume=True) and [call[:2] for call in project()] == [["50", "0"]]


@pytest.mark.parametrize(
    ("agent", "params"), [("agent", {}), pytest.param("bcnd", {"epochs": 20, "rounds": 2}, marks=pytest.mark.slow)]
)
def test_jobs_and_shards_match_serial_execution(project, agent, params, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)  # each job gets fewer
    expected = evaluate_returns(agent, params=params, out=None)
    assert evaluate_returns(agent, params=params, jobs=2, out="jobs") == expected
    with pytest.raises(BenchbagsError, match="others are missing"):
        evaluate_returns(agent, params=params, shard="1/2")
    assert evaluate_returns(agent, params=params, shard="2/2") == expected
    assert len(project()) == 12 * (agent == "agent")


@pytest.mark.slow
def test_workers_exit_when_parent_is_killed(project, monkeypatch, tmp_path):
    inject_fault(monkeypatch, "time.sleep(60)", steps=50)
    command = [sys.executable, "-m", "benchbags", "eval", "agent", "--suite=mine.toml", "--jobs=2"]
    with subprocess.Popen(command) as process:
        while (tmp_path / "fault-50-0").exists():
            assert process.poll() is None
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    deadline = time.monotonic() + 20
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess):
            while child.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.05)


@pytest.mark.slow
def test_ray_retries_the_run_of_a_lost_node(project, tmp_path, monkeypatch, workspace):
    from ray.cluster_utils import Cluster

    suite = (workspace / "mine.toml").read_text().replace('"]', '", "benchbags/hopper/uniform10-10k-v0"]')
    (workspace / "mine.toml").write_text(suite)
    expected, cluster, nodes = evaluate_returns(out=None), Cluster(), {}
    project()
    inject_fault(monkeypatch, "time.sleep(300)", steps=50)
    # Without the second variable, Ray replaces the loopback address with one on which this cluster does not listen.
    for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"):
        monkeypatch.setenv(name, "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    try:
        for name, cpus in (("head", 0), ("one", 1), ("two", 1)):
            with monkeypatch.context() as patch:
                (tmp_path / name).mkdir()
                patch.chdir(tmp_path / name)
                patch.setenv("MINARI_DATASETS_PATH", str(tmp_path / name))
                options = {"object_store_memory": 10**8, "node_ip_address": "127.0.0.1", "include_dashboard": False}
                nodes[str(tmp_path / name)] = cluster.add_node(num_cpus=cpus, **options)
        command = [sys.executable, "-m", "benchbags", "eval", "agent", "--suite=mine.toml", f"--ray={cluster.address}"]
        with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as process:
            (deadline := threading.Timer(240, process.kill)).daemon = True
            deadline.start()
            while (tmp_path / "fault-50-0").exists():
                assert process.poll() is None
                time.sleep(0.1)
            lost_node = next(call[2] for call in project() if call[:2] == ["50", "0"])
            cluster.remove_node(nodes[lost_node], allow_graceful=False)
            assert json.loads(process.communicate(timeout=200)[0])["ranked"]
    finally:
        cluster.shutdown()
    (retry,) = [call[2] for call in project() if call[:2] == ["50", "0"]]
    assert retry != lost_node and Path(retry, "benchbags/hopper").is_dir()
    assert evaluate_returns(resume=True) == expected and not project()


def test_unreachable_cluster_is_reported(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(BenchbagsError, match=f"Cannot reach a Ray cluster at {address}"):
            evaluate_returns(ray=address)


def test_machine_outside_cluster_gets_client_address(project, monkeypatch):
    monkeypatch.setattr(psutil, "process_iter", lambda *names, **options: [])
    with (
        socket.create_server(("127.0.0.1", 0)) as head,
        pytest.raises(BenchbagsError, match=r"ray://127\.0\.0\.1:10001"),
    ):
        evaluate_returns(ray=f"127.0.0.1:{head.getsockname()[1]}")


@pytest.mark.slow
def test_concurrent_sweeps_share_a_leaderboard(project, cli):
    def run_sweep(*arguments):
        return [
            json.loads(line)["agent"]
            for line in cli("eval", *arguments, "--suite=mine.toml", "--json").stdout.splitlines()
        ]

    with ThreadPoolExecutor() as pool:
        names = pool.map(
            lambda arguments: run_sweep(*arguments),
            [("agent", "random", "--set=offset=0,1"), ("agent", "--set=offset=2")],
        )
    assert list(names) == [["agent", "agent (offset=1.0)", "random"], ["agent (offset=2.0)"]]
    (table,) = Path("leaderboards").glob("mine-*.json")
    assert sorted(row["rank"] for row in json.loads(table.read_text())["rows"]) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("text", "default", "values"),
    [
        ("1, 3,5", 0, [1, 3, 5]),
        ("10,000", 0, [10_000]),
        ("100,200", 500, [100, 200]),
        ("64,128", 256, [64, 128]),
        ("2, 500", 0, [2, 500]),
        ("[1,2],[3]", [], [[1, 2], [3]]),
        ('"a,b"', "", ["a,b"]),
    ],
)
def test_sweep_splits_on_commas(text, default, values):
    assert expand_sweeps([{"key": default}], {"key": text}) == [[{"key": value} for value in values]]


@pytest.mark.parametrize("text", ["2,500", "16,384", "262,144", "1,500,250"])
def test_ambiguous_comma_is_rejected(text):
    with pytest.raises(BenchbagsError, match=f"Write key={text.replace(',', '')} for one"):
        expand_sweeps([{"key": 20_000}], {"key": text})


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("seds = 2", {}, "Did you mean 'seeds'"),
        ('track = "online"\ntasks = ["hopper"]', {}, "has no cells"),
        (None, {"shard": "3/2"}, "--shard takes I/N"),
        (None, {"resume": True, "fresh": True}, "not both"),
        (None, {"resume": True, "params": {"offset": len}}, "params that are plain"),
        (None, {"jobs": 0}, "jobs must be at least 1"),
    ],
)
def test_invalid_option_is_reported(project, workspace, text, options, message):
    if text:
        (workspace / "mine.toml").write_text(text)
    with pytest.raises(BenchbagsError, match=message):
        evaluate_returns(**options)
