"""Runs the code blocks of docs/logs-to-leaderboard.md."""

import csv
import re
import runpy
import shlex
import sys
from pathlib import Path

import gymnasium
import pytest
from typer.testing import CliRunner

from benchbags.cli import app

PAGE = Path(__file__).parents[2] / "docs" / "logs-to-leaderboard.md"


@pytest.fixture(autouse=True)
def unload_lab_module(monkeypatch):
    """Remove `lab` from `sys.modules`, since other tests import a module with the same name."""
    monkeypatch.delitem(sys.modules, "lab", raising=False)
    yield
    sys.modules.pop("lab", None)


@pytest.mark.slow
def test_tutorial_produces_ranked_leaderboard(workspace):
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text().partition("## Real human")[0], re.DOTALL):
        if language != "sh":
            Path(block.split()[1]).write_text(block)
            continue
        for program, *arguments in map(shlex.split, block.splitlines()):
            if program == "python":
                gymnasium.registry.pop("Puck-v0", None)
                runpy.run_path(arguments[0], run_name="__main__")
                del gymnasium.registry["Puck-v0"]
            else:
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert result.exit_code == 0, result.output
    with next(workspace.glob("leaderboards/puck*.csv")).open(newline="") as file:
        rows = [{key.lower(): value for key, value in row.items()} for row in csv.DictReader(file)]
    assert {row["agent"] for row in rows} == {"bc-large", "mixture-bc", "my_agent"}
    assert rows[0]["rank"] == "1" and all(row["rank"] for row in rows) and float(rows[0]["score"]) > 100
