import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time

import h5py
import minari
import pytest

import benchbags
from benchbags import BenchbagsError, make_dataset
from benchbags.datasets import hdf5, store
from benchbags.datasets.read import read_truth

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def start_build(steps):
    arguments = ["make-dataset", "--task", "hopper", "--epsilon", "0.5", "--steps", steps, "--json"]
    return subprocess.Popen(
        [sys.executable, "-m", "benchbags", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run started in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def list_staged_files():
    return list(store.get_root_directory().glob(".*/*/data/*.hdf5"))


def test_same_recipe_is_reused_and_changed_recipe_is_versioned():
    first = make_dataset(task="hopper", steps=50, name="mine")
    modified_ns = (first.path / hdf5.DATA_FILE).stat().st_mtime_ns
    second = make_dataset(task="hopper", steps=60, name="Mine")
    assert (first.id, second.id) == ("local/hopper/mine-v0", "local/hopper/mine-v1")
    assert make_dataset(task="Hopper-v5", steps="50", name="mine") == first
    assert (first.path / hdf5.DATA_FILE).stat().st_mtime_ns == modified_ns
    assert minari.namespace.list_local_namespaces() == ["local", "local/hopper"]


def test_foreign_dataset_is_not_overwritten():
    (foreign := store.get_root_directory() / "local/hopper/mine-v0/data").mkdir(parents=True)
    (foreign / "metadata.json").write_text("{}")
    assert make_dataset(task="hopper", steps=50, name="mine").id == "local/hopper/mine-v1"
    assert (foreign / "metadata.json").read_text() == "{}"


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
@pytest.mark.slow
def test_interrupted_build_leaves_no_dataset(name):
    build, deadline = start_build("2m"), time.monotonic() + 60
    while not any(path.stat().st_size > 100_000 for path in list_staged_files()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert minari.list_local_datasets() == {}
    build.send_signal(getattr(signal, name))
    out, errors = build.communicate(timeout=60)
    assert build.returncode != 0 and out == "" and "Traceback" not in errors
    assert minari.list_local_datasets() == {}
    assert bool(list_staged_files()) == (name == "SIGKILL")
    make_dataset(task="walker2d", steps=10)
    assert not list_staged_files()


@posix_only
@pytest.mark.slow
def test_concurrent_builds_create_one_dataset():
    builds = [start_build("10k"), start_build("10k")]
    first, second = (json.loads(build.communicate(timeout=120)[0]) for build in builds)
    assert first == second
    assert list(minari.list_local_datasets()) == [first["id"]]
    assert len(benchbags.load(first["id"])) == 10_000


@posix_only
@pytest.mark.parametrize("limit", [3_000, 100_000, 500_000])
@pytest.mark.slow
def test_full_disk_leaves_no_dataset(cli, limit):
    import resource

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    process = cli("make-dataset", "--task", "hopper", "--epsilon", "0.5", ok=False, preexec_fn=limit_files)
    assert process.returncode == 1 and "Traceback" not in process.stderr
    assert process.stderr.splitlines()[-1].startswith("Error: Cannot write")
    assert minari.list_local_datasets() == {} and not list_staged_files()


@pytest.mark.parametrize(("free", "epsilon"), [(10**7, 0), (10**8, 1)], ids=["steps", "short episodes"])
def test_build_without_free_space_is_rejected(monkeypatch, free, epsilon):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=free))
    with pytest.raises(BenchbagsError, match=r"1,000,000 steps of hopper needs about .* MB free"):
        make_dataset(task="hopper", epsilon=epsilon, steps="1m")
    assert not list_staged_files()


def test_modified_or_truncated_files_are_rejected(small):
    with h5py.File(small.path / hdf5.DATA_FILE, "a") as data, h5py.File(small.path / "truth.h5", "a") as truth:
        data["episode_1/actions"][0, 0] += 0.25
        truth["rewards"][5] = 9
    with pytest.raises(BenchbagsError, match="do not match its fingerprint"):
        benchbags.load(small.id)
    with pytest.raises(BenchbagsError, match=r"truth\.h5 does not match"):
        read_truth(small)
    (small.path / hdf5.DATA_FILE).write_bytes((small.path / hdf5.DATA_FILE).read_bytes()[:5000])
    with pytest.raises(BenchbagsError, match=r"damaged.*Delete"):
        benchbags.load(small.id)


def test_corruption_error_survives_pickling():
    error = store.CorruptDatasetError("local/hopper/mine-v0", KeyError("rewards"))
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_newer_format_is_rejected(small):
    metadata = store.read_metadata(small.id)
    metadata["benchbags"]["format_version"] = 99
    (small.path / store.METADATA_FILE).write_text(json.dumps(metadata))
    with pytest.raises(BenchbagsError, match="newer benchbags"):
        benchbags.load(small.id)


def test_short_episodes_are_stored_compactly():
    dataset = make_dataset(task="hopper", epsilon=1, steps=5000)
    assert (dataset.path / hdf5.DATA_FILE).stat().st_size / dataset.episodes < 5000


def test_damaged_dataset_is_not_reused():
    for dataset in (make_dataset(task="hopper", steps=50), make_dataset("benchbags/hopper/expert-5k-v0")):
        os.truncate(dataset.path / hdf5.DATA_FILE, 500)
    assert make_dataset(task="hopper", steps=50).id == "local/hopper/expert-50-v1"
    with pytest.raises(BenchbagsError, match=r"damaged.*Delete"):
        make_dataset(dataset.id)


def test_wrong_bounds_are_detected_without_checksum(small):
    metadata = small.metadata | {"action_space": small.metadata["action_space"].replace("[1.0", "[3.0")}
    del metadata[store.CHECKSUM_KEY]
    (small.path / store.METADATA_FILE).write_text(json.dumps(metadata))
    with pytest.raises(BenchbagsError, match="action bounds are not those of hopper"):
        benchbags.load(small.id)
