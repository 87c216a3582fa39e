"""Stored runs of a user's agent are reused only while every module and file that it reads is unchanged."""

import sys
from pathlib import Path

import numpy as np
import pytest

from benchbags import AgentError, BenchbagsError, evaluate, load_policy, train
from benchbags.evaluation.run_cache import RunCache
from tests.evaluation.test_isolation import skip_shipped_results, unload_user_modules, write_file  # noqa: F401
from tests.evaluation.test_running import evaluate_returns, project  # noqa: F401

AGENT = """
import importlib.util, os, pathlib, runpy, sys
import numpy as np

def imitate(data, run):
    assert str(run.seed) not in os.environ.get("FAILING_SEEDS", "")
    {load_gain}
    run.checkpoint(lambda: {{"gain": GAIN}})
    assert "INTERRUPT" not in os.environ
    return lambda observations: np.full((len(observations), 3), GAIN)
"""
BY_PATH = "spec = importlib.util.spec_from_file_location('x', '../other/helper.py'); "
BY_PATH += "spec.loader.exec_module(module := importlib.util.module_from_spec(spec)); GAIN = module.GAIN"

# The file that defines GAIN, and the statement that loads it.
IMPORTS = {
    "lazy": ("helper.py", "from helper import GAIN"),
    "importlib": ("agents/helper.py", "GAIN = importlib.import_module('hel' + 'per').GAIN"),
    "submodule": ("package/helper.py", "GAIN = importlib.import_module('package.helper').GAIN"),
    "sys.path": ("../other/helper.py", "sys.path.insert(0, '../other'); from helper import GAIN"),
    "PYTHONPATH": ("../site/helper.py", "GAIN = importlib.import_module('helper').GAIN; del sys.modules['helper']"),
    "spec": ("../other/helper.py", BY_PATH),
    "runpy": ("../other/helper.py", "GAIN = runpy.run_path('../other/helper.py')['GAIN']"),
    "exec": ("helper.py", "exec(pathlib.Path('helper.py').read_text(), names := {}); GAIN = names['GAIN']"),
    "data file": ("gain.txt", "GAIN = float(pathlib.Path('gain.txt').read_text().split()[-1])"),
}


@pytest.fixture(autouse=True)
def site_directory(workspace, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    sys.path.append(str(workspace.parent / "site"))


def write_agent(load_gain):
    write_file("agents/agent.py", AGENT.format(load_gain=load_gain))


def resume_evaluation(dataset, **flags):
    flags = {"seeds": 2, "episodes": 1, "resume": True, "progress": False} | flags
    return evaluate("agents/agent.py", dataset=dataset, **flags)


@pytest.mark.parametrize(("file", "load_gain"), IMPORTS.values(), ids=IMPORTS)
def test_resume_detects_edited_helper(small, monkeypatch, file, load_gain):
    write_agent(load_gain)
    write_file(file, "GAIN = 0.1")
    first = resume_evaluation(small)
    assert resume_evaluation(small).created == first.created

    write_file(file, "GAIN = 0.2")
    with monkeypatch.context() as patch, pytest.raises(AgentError):
        patch.setenv("FAILING_SEEDS", "1")
        resume_evaluation(small)
    write_file(file, "GAIN = 0.3")
    assert (
        resume_evaluation(small).cells[0].returns == resume_evaluation(small, resume=False, out=None).cells[0].returns
    )


def test_source_hash_covers_a_lazy_import(small):
    write_agent("from helper import GAIN")
    hashes = set()
    for gain in (0.1, 0.2):
        write_file("helper.py", f"GAIN = {gain}")
        hashes.add(resume_evaluation(small).agent.source_hash)
    assert len(hashes) == 2


def test_resume_detects_another_module_under_the_same_name(small, workspace):
    write_agent("GAIN = importlib.import_module('helper').GAIN")
    write_file("helper.py", "GAIN = 0.1")
    first = resume_evaluation(small)
    write_file("agents/helper.py", "GAIN = 0.2")
    assert resume_evaluation(small).cells[0].returns != first.cells[0].returns


def test_resume_detects_a_new_optional_module(small):
    write_agent("try:\n        from helper import GAIN\n    except ImportError:\n        GAIN = 0.1")
    first = resume_evaluation(small)
    write_file("helper.py", "GAIN = 0.2")
    assert resume_evaluation(small).cells[0].returns != first.cells[0].returns


def test_workers_record_dependencies(small):
    write_agent(IMPORTS["sys.path"][1])
    write_file("../other/helper.py", "GAIN = 0.1")
    first = resume_evaluation(small, jobs=2)
    assert resume_evaluation(small).created == first.created
    write_file("../other/helper.py", "GAIN = 0.2")
    assert resume_evaluation(small).cells[0].returns != first.cells[0].returns


def test_files_that_a_run_writes_are_no_dependencies(small):
    write_agent("import torch; torch.save(run.seed / 10, 'best.pt'); GAIN = torch.load('best.pt')")
    first = resume_evaluation(small)
    Path("best.pt").unlink()
    assert resume_evaluation(small).created == first.created


def test_runs_with_different_inputs_are_not_merged(small, monkeypatch):
    write_agent(IMPORTS["data file"][1])
    write_file("gain.txt", "0.1")
    store_run = RunCache.add
    monkeypatch.setattr(RunCache, "add", lambda *arguments: (store_run(*arguments), write_file("gain.txt", "0.2")))
    with pytest.raises(BenchbagsError, match=r"the file .*gain\.txt changed between them"):
        resume_evaluation(small)


def test_fresh_shard_does_not_join_an_abandoned_attempt(project):  # noqa: F811
    for extra, shard in (("1", "1/2"), ("2", "2/2")):
        write_file("extra.txt", extra)
        with pytest.raises(BenchbagsError, match="others are missing"):
            evaluate_returns(shard=shard, fresh=True)
    assert evaluate_returns(shard="1/2", fresh=True) == evaluate_returns(out=None)


@pytest.mark.parametrize("finished", [True, False])
def test_train_refuses_a_run_with_another_helper(small, monkeypatch, finished):
    write_agent("from helper import GAIN")
    write_file("helper.py", "GAIN = 0.1")
    if finished:
        train("agents/agent.py", out="run", dataset=small)
    else:
        with monkeypatch.context() as patch, pytest.raises(AgentError):
            patch.setenv("INTERRUPT", "1")
            train("agents/agent.py", out="run", dataset=small)
    write_file("helper.py", "GAIN = 0.2")
    with pytest.raises(BenchbagsError, match="differs in the module helper"):
        train("agents/agent.py", out="run", dataset=small)
    write_file("helper.py", "GAIN = 0.1")
    assert load_policy(train("agents/agent.py", out="run", dataset=small))(np.zeros((1, 11)))[0, 0] == 0.1


def test_train_refuses_a_finished_run_of_an_object(small):
    def create_agent(gain):
        return lambda data, run: lambda observations: np.full((len(observations), 3), gain)

    train(create_agent(0.1), out="run", dataset=small)
    with pytest.raises(BenchbagsError, match="holds a finished run"):
        train(create_agent(0.2), out="run", dataset=small)
