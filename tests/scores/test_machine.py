import json
import subprocess
from importlib.metadata import PathDistribution

import numpy as np

from benchbags._util import system_info
from benchbags._util.devices import describe_hardware


def test_commit_is_dirty_only_after_code_edit(workspace, monkeypatch):
    def run_git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
        return subprocess.run([*command, *arguments], check=True, capture_output=True, text=True).stdout.strip()

    monkeypatch.setattr(system_info, "PACKAGE_DATA_DIRECTORY", workspace)
    code, table = workspace / "benchbags/code.py", workspace / "table.md"
    code.parent.mkdir()
    code.touch()
    table.touch()
    run_git("init")
    run_git("add", ".")
    run_git("commit", "-m", "Start")
    table.write_text("a new row")
    assert system_info.get_git_commit.__wrapped__() == run_git("rev-parse", "HEAD")
    code.write_text("edited = True")
    assert system_info.get_git_commit.__wrapped__() == run_git("rev-parse", "HEAD") + "-dirty"


def test_installed_commit_comes_from_pip_record(workspace, monkeypatch):
    monkeypatch.setattr(system_info, "PACKAGE_DATA_DIRECTORY", workspace)
    monkeypatch.setattr("importlib.metadata.distribution", lambda name: PathDistribution(workspace))
    assert system_info.get_git_commit.__wrapped__() is None
    (workspace / "direct_url.json").write_text(json.dumps({"vcs_info": {"vcs": "git", "commit_id": "abc123"}}))
    assert system_info.get_git_commit.__wrapped__() == "abc123"


def test_hardware_names_newest_instruction_set(monkeypatch):
    for extensions, expected in (({}, "X86_V2"), ({"found": ["X86_V3", "X86_V4"]}, "X86_V4")):
        config = {"SIMD Extensions": {"baseline": ["X86_V2"], **extensions}}
        monkeypatch.setattr(np, "show_config", lambda mode, config=config: config)
        assert describe_hardware("cpu").endswith(f" ({expected})")
