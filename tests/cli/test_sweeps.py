import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import benchbags
from benchbags import BenchbagsError
from benchbags.cli import app
from benchbags.cli.sweeps import print_sweeps
from benchbags.evaluation.options import EvaluationOptions
from benchbags.scores.result import AgentRecord, CellResult, Result, get_utc_now
from benchbags.tracks.suites import load_suite

AGENT_SOURCE = """
DEFAULTS = {"gain": 0.0, "unused": 1}
def imitate(data, run):
    return lambda observations: run.params["gain"] * observations[:, :3]
"""


def run_command(*arguments):
    result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def save_result(name, overrides, score, suite_name="imitation-quick-dev-v1"):
    """Save a result on the suite's first cell, with two seeds of one episode."""
    suite, returns = load_suite(suite_name), [[score], [score + 1]]
    cell = CellResult(
        name=suite.cells[0].name, task="hopper", random_return=0, expert_return=100, returns=returns, seconds=0
    )
    agent = AgentRecord(
        name=name, source_hash="0", settings={"gain": 0} | overrides, overrides=overrides, reference=False
    )
    provenance = {"versions": {}, "device": "cpu", "hardware": "", "threads": 1, "seconds": 0, "created": get_utc_now()}
    result = Result(agent=agent, suite=suite, official=True, seeds=2, episodes=1, cells=[cell], **provenance)
    result.save(Path("leaderboards"))
    return result


def test_sweep_table_and_command_for_whole_test_split(capsys):
    results = [save_result("mine", overrides, score) for overrides, score in [({}, 10), ({"gain": 2}, 30)]]
    print_sweeps([*results, save_result("other", {}, 50)], ["agents/mine.py", "other"], EvaluationOptions(dev=True))
    lines = capsys.readouterr().out.strip().splitlines()
    assert [line.split()[:2] for line in lines[3:5]] == [["2", "30.5"], ["0", "10.5"]] and len(lines) == 6
    assert lines[-1].endswith(": benchbags eval agents/mine.py --suite imitation-quick-v1 --set gain=2")


@pytest.mark.slow
def test_printed_command_gives_ranked_result(small):
    Path("agents").mkdir()
    Path("agents/mine.py").write_text(AGENT_SOURCE)
    Path("agents/suite.toml").write_text(f'datasets = ["{small.id}"]\nseeds = 3\nepisodes = 3')
    flags = "--suite", "agents/suite.toml", "--seeds", "1", "--episodes", "2", "--out", "results"
    text = run_command("eval", "agents/mine.py", "--set", "gain=-1,1", *flags)
    assert "Choose settings with --dev" in text and "unused" not in text
    text = run_command(*shlex.split(text.partition("best settings: benchbags")[2]))
    assert "Result: results/" in text and "not ranked" not in text and "Sweep" not in text


def test_table_is_printed_after_failed_setting(small):
    Path("mine.py").write_text(AGENT_SOURCE)
    flags = "--dataset", small.id, "--seeds", "1", "--episodes", "1", "--set", "gain=nan,1,2"
    result = CliRunner().invoke(app, ["eval", "mine", *flags], catch_exceptions=False)
    assert result.exit_code == 1 and "The full run of the best settings" in result.stdout


def test_compare_takes_agent_name_of_single_row():
    save_result("mine", {"gain": 2}, 30)
    save_result("other", {}, 10)
    save_result("other", {"gain": 1}, 20)
    (comparison,) = benchbags.compare("mine", "other", "imitation-quick-dev-v1")
    assert comparison.names == ("mine (gain=2)", "other") and comparison.difference.value == pytest.approx(20)
    save_result("mine", {"gain": 3}, 40)
    with pytest.raises(BenchbagsError, match=r"Choose from: 'mine \(gain=2\)', 'mine \(gain=3\)'"):
        benchbags.compare("mine", "other", "imitation-quick-dev-v1")
