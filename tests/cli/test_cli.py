import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from benchbags.cli import app

PRINTING_AGENT = """
import atexit, os, subprocess, sys
import numpy as np

print("importing")
atexit.register(print, "leaving")

def imitate(data, run):
    print("training")
    print("around Python's stdout", file=sys.__stdout__)
    os.write(1, b"from C\\n")
    subprocess.run([sys.executable, "-c", "print('from a child')"])
    return lambda observations: np.zeros((len(observations), 3))
"""


@pytest.mark.slow
def test_new_agent_reaches_the_leaderboard(cli, workspace):
    assert "benchbags eval my_agent" in cli("new-agent", "my_agent").stdout
    (workspace / "my_agent.py").write_text(edited := (workspace / "my_agent.py").read_text() + "# mine\n")
    assert "already exists" in cli("new-agent", "my_agent", ok=False).stderr
    assert (workspace / "my_agent.py").read_text() == edited
    record = json.loads(cli("eval", "my_agent", "--set", "ridge=0.01", "--json").stdout)
    assert record["ranked"] and len(record["cells"]) == 3
    assert record["interval"][0] <= record["score"] <= record["interval"][1]
    table = cli("leaderboard", "imitation-quick-v1").stdout
    assert "my_agent (ridge=0.01)" in table and "bcnd" in table and f"{record['score']:.1f}" in table


@pytest.mark.slow
def test_control_suite_build_is_quiet_without_display(cli, workspace):
    environment = {key: value for key, value in os.environ.items() if key not in ("DISPLAY", "MUJOCO_GL")}
    flags = "--task cheetah-run --bag 25-50 --bag-gap=-10..10 --noise sticky --epsilon 0.2 --steps 1.2k --json"
    process = cli("make-dataset", *flags.split(), env=environment)
    record = json.loads(process.stdout)
    assert (record["steps"], record["episodes"]) == (1200, 2)
    assert process.stderr == "Building local/cheetah-run/sticky20-bag25to50-gapped-1200\n"
    assert not list(workspace.iterdir())
    assert record["id"] in cli("list").stdout
    assert json.loads(cli("list", "--json").stdout) == json.loads(cli("show", record["id"], "--json").stdout) == record
    output = cli("show", record["id"]).stdout
    assert all(part in output for part in ("--bag-gap=-10..10", f"{record['corrupted_share']:.1%}", "Bag lengths"))


@pytest.mark.slow
def test_globs_build_every_match(cli):
    lines = cli("make-dataset", "benchbags/hopper/uniform10-10k*", "--json").stdout.splitlines()
    assert [json.loads(line)["steps"] for line in lines] == [10_000, 10_000]


def test_agent_output_does_not_reach_stdout(cli, small, workspace):
    (workspace / "printing.py").write_text(PRINTING_AGENT)
    process = cli("eval", "printing.py", "--dataset", small.id, "--seeds", 1, "--json")
    assert json.loads(process.stdout)["interval"] is None
    assert all(text in process.stderr for text in ("importing", "training", "around", "from C", "a child", "leaving"))


@pytest.mark.parametrize(
    "arguments",
    [
        "make-dataset",
        "make-dataset missing.toml",
        "make-dataset --task hopper --epsilon nan",
        "show nothing-v0",
        "new-agent ../up",
        "new-agent bc",
        "eval bc --set epochs",
        "leaderboard nothing",
    ],
)
def test_invalid_argument_prints_one_line(arguments):
    result = CliRunner().invoke(app, arguments.split())
    assert result.exit_code == 1
    assert result.stdout == "" and result.stderr.startswith("Error: ") and result.stderr.count("\n") == 1


@pytest.mark.parametrize("source", ["def imitate(data, run):\n    1 / 0\n", "\nimport not_installed\n", "\ndef (:\n"])
def test_crash_shows_only_the_agents_traceback(small, workspace, source):
    (workspace / "broken.py").write_text(source)
    result = CliRunner().invoke(app, ["eval", "broken", "--dataset", small.id])
    assert result.exit_code == 1
    assert result.stderr.count('File "') == 1 and 'broken.py", line 2' in result.stderr
    assert not list(workspace.glob("leaderboards/results/*"))


def test_import_loads_neither_torch_nor_a_simulator(small):
    program = (
        f"import sys, benchbags, benchbags.cli; benchbags.load({small.id!r});"
        "print(sorted({'torch', 'mujoco', 'dm_control', 'scipy'} & set(sys.modules)));"
        "from benchbags import Data, Dataset, Demonstrations, Result, Run;"
        "print(sorted({'torch', 'mujoco', 'dm_control'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n[]\n"


@pytest.mark.slow
def test_minari_recovers_environment_without_importing_benchbags(cli):
    record = json.loads(cli("make-dataset", "--task", "reacher-hard", "--steps", 5, "--json").stdout)
    program = (
        f"import minari; print(minari.load_dataset({record['id']!r}).recover_environment().reset(seed=1)[0].shape)"
    )
    assert subprocess.check_output([sys.executable, "-W", "error", "-c", program], text=True) == "(6,)\n"
