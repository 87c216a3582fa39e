import os
import subprocess
import sys

import pytest
from hypothesis import settings

import benchbags

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(config, items):
    if cuda_items := [item for item in items if item.get_closest_marker("cuda")]:
        import torch

        if not torch.cuda.is_available():
            config.hook.pytest_deselected(items=cuda_items)
            items[:] = [item for item in items if not item.get_closest_marker("cuda")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_skip_in_ci((yield))


def fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"A test may not skip in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Give every test an empty dataset store and working directory."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("benchbags._util.files._added_directories", [])
    return tmp_path / "work"


@pytest.fixture
def cli():
    """Return a function that runs the CLI in a subprocess, and asserts that its success equals `ok`."""

    def run(*arguments, ok=True, **options):
        command = [sys.executable, "-P", "-m", "benchbags", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert (done.returncode == 0) == ok, done.stderr
        return done

    return run


@pytest.fixture
def small():
    """A small noisy dataset of a task whose episodes end early."""
    return benchbags.make_dataset(task="hopper", noise="uniform", epsilon=0.3, steps=600, progress=False)
