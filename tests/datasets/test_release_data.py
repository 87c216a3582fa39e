import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import benchbags
from benchbags.datasets.catalog import list_catalog_ids
from tests.datasets.servers import StaticHandler, run_server

REPOSITORY = Path(__file__).parents[2]
DATASET_ID = "benchbags/hopper/uniform30-jitter0p1-5x5k-v1"
release_data = runpy.run_path(str(REPOSITORY / "scripts" / "release_data.py"))


def test_current_suites_are_newest_versions_with_catalog_datasets():
    suites = release_data["list_current_suites"]()
    assert {"credit-v2", "credit-dev-v2", "imitation-v1"} <= set(suites) and "credit-v1" not in suites
    assert {DATASET_ID} < set(release_data["list_dataset_ids"](suites)) <= set(list_catalog_ids())


def test_build_with_other_fingerprint_is_not_released(small, monkeypatch):
    monkeypatch.setattr(benchbags, "make_dataset", lambda dataset_id: small)
    with pytest.raises(SystemExit, match="does not reproduce"):
        release_data["main"](["release", "imitation-quick-v1"])
    assert not Path("release").exists()


@pytest.mark.slow
def test_minari_alone_reads_release_from_static_server(workspace):
    release_data["release_datasets"]([DATASET_ID], "release")
    # An entry of None makes any import of benchbags fail.
    program = "import runpy, sys; sys.modules['benchbags'] = None; runpy.run_path(sys.argv.pop(1))"
    state = {"directory": workspace / "release", "login": None, "missing_status": 404, "ranges": [], "faults": []}
    with run_server(StaticHandler, **state) as server:
        command = [sys.executable, "-c", program, REPOSITORY / "examples/download_minari.py", server.url, DATASET_ID]
        variables = os.environ | {"MINARI_DATASETS_PATH": str(workspace / "minari")}
        process = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert process.stdout == "25000 steps in 5 draws, of which the first has 5000.\n", process.stderr
