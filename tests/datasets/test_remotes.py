"""Publishing and pulling, against real servers on the loopback address."""

import json
import os
import resource
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import fsspec
import minari
import pytest
from werkzeug.serving import make_server

import benchbags
from benchbags import BenchbagsError, make_dataset, publish, pull
from benchbags.datasets import store
from benchbags.datasets.remotes.index import FileInfo
from benchbags.datasets.remotes.remote import Remote
from benchbags.datasets.remotes.upload import upload_datasets
from tests.datasets.servers import FakeS3, HubHandler, StaticHandler, run_server

CATALOG_ID = "benchbags/hopper/uniform10-10k-v0"


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch, tmp_path):
    monkeypatch.setattr("benchbags.datasets.remotes.remote._RETRY_DELAYS", (0, 0.01, 0.02, 0.04))
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith(("AWS_", "HF_"))]:
        monkeypatch.delenv(name)
    # No test may find the developer's own credentials, or ask a cloud's metadata service for some.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG", "HF_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))


@pytest.fixture
def switch_store(monkeypatch, tmp_path):
    """A function that switches to another dataset store, which simulates another machine."""
    return lambda name="other": monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / name))


@pytest.fixture
def http_server(small, tmp_path, switch_store):
    publish(small, to=tmp_path / "site")
    switch_store()
    with run_server(
        StaticHandler, directory=tmp_path / "site", faults=[], ranges=[], login=None, missing_status=404
    ) as server:
        yield server


@pytest.fixture
def bucket(monkeypatch):
    bucket = FakeS3()
    server = make_server("127.0.0.1", 0, bucket, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
    bucket.root = f"b{os.urandom(4).hex()}/data"
    bucket.url = f"s3://key:sec/ret@{bucket.root}"
    bucket.files = fsspec.filesystem("s3", key="key", secret="secret", skip_instance_cache=True)
    bucket.files.mkdir(bucket.root)
    yield bucket
    server.shutdown()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with run_server(HubHandler, repos={}, commits=[], before_commit=[]) as server:
        # huggingface_hub reads its settings once, when it is imported.
        settings = {"ENDPOINT": server.url, "HF_TOKEN_PATH": str(tmp_path / "token"), "HF_HUB_DISABLE_XET": True}
        settings["HUGGINGFACE_CO_URL_TEMPLATE"] = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in (settings | {"HF_HUB_DISABLE_TELEMETRY": True}).items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        yield server


@pytest.fixture
def conflicting(switch_store):
    """Two datasets with one id, in two stores. The second store is the current one."""
    first = make_dataset(task="hopper", steps=20, name="same")
    switch_store("other_publisher")
    return first, make_dataset(task="hopper", steps=21, name="same")


def rewrite_metadata(directory, change):
    """Change a published dataset's metadata, and update its index to match."""
    path = directory / "data/metadata.json"
    change(metadata := json.loads(path.read_text()))
    path.write_text(json.dumps(metadata))
    index = json.loads((directory / "index.json").read_text())
    index["files"]["data/metadata.json"] = FileInfo.from_path(path).model_dump()
    (directory / "index.json").write_text(json.dumps(index))


@pytest.mark.slow
def test_pulled_dataset_verifies_and_scores_the_same(small, http_server, cli, switch_store):
    def evaluate_bc():
        result = benchbags.evaluate("bc", dataset=small.id, seeds=1, episodes=2, params={"epochs": 5}, out=None)
        return result.cells[0].returns

    record = json.loads(cli("pull", "local/HOPPER/*", "--from", http_server.url, "--json").stdout)
    assert record["fingerprint"] == small.fingerprint
    assert "every episode replays" in cli("verify", small.id, "--replay").stdout
    assert list(minari.list_local_datasets()) == [small.id]
    pulled_returns = evaluate_bc()
    switch_store("store")
    assert pulled_returns == evaluate_bc()


def test_dataset_without_truth_is_usable(cli, tmp_path, switch_store):
    dataset = make_dataset(task="hopper", epsilon=0.3, bag=10, steps=60)
    rewards = benchbags.load(dataset).rewards
    cli("publish", dataset.id, "--to", tmp_path / "remote", "--without-truth")
    assert not list(tmp_path.glob("remote/**/truth.h5"))
    switch_store()
    (pulled,) = pull(dataset.id, source=tmp_path / "remote")
    assert (benchbags.load(benchbags.verify(pulled)).rewards == rewards).all()
    assert benchbags.evaluate("bc", dataset=pulled, seeds=1, episodes=1, params={"epochs": 1}, out=None).cells
    for agent in ("ircr", "oracle-bc", "t-rex"):
        with pytest.raises(BenchbagsError, match="published without its answer key"):
            benchbags.evaluate(agent, dataset=pulled, out=None)
    with pytest.raises(BenchbagsError, match="published without its answer key"):
        benchbags.load_truth(pulled)
    assert publish(pulled, to=tmp_path / "mirror") == {pulled.id: True}
    (pulled.path / "data/main_data.hdf5").write_bytes(bytes(100_000))
    with pytest.raises(BenchbagsError, match="damaged"):
        benchbags.verify(pulled)


@pytest.mark.parametrize("without_truth", [True, False])
def test_republishing_cannot_add_or_remove_truth(small, tmp_path, without_truth):
    publish(small, to=tmp_path / "remote", without_truth=without_truth)
    assert publish(small, to=tmp_path / "remote", without_truth=without_truth) == {small.id: False}
    with pytest.raises(BenchbagsError, match=f"{'without' if without_truth else 'with'} its answer key"):
        publish(small, to=tmp_path / "remote", without_truth=not without_truth)
    assert (tmp_path / "remote" / small.id / "truth.h5").exists() != without_truth


@pytest.mark.slow
def test_catalog_dataset_gets_truth_from_another_remote(tmp_path, switch_store, monkeypatch):
    expected = benchbags.load_truth(CATALOG_ID).corrupted
    publish(CATALOG_ID, to=tmp_path / "public", without_truth=True)
    publish(CATALOG_ID, to=tmp_path / "private")
    switch_store("pulled")
    for name in ("public", "private"):
        pull(CATALOG_ID, source=tmp_path / name)
    assert (benchbags.load_truth(CATALOG_ID).corrupted == expected).all()
    switch_store("loaded")
    monkeypatch.setenv("BENCHBAGS_REMOTES", f"{tmp_path / 'public'},{tmp_path / 'private'}")
    assert (benchbags.load_truth(CATALOG_ID).corrupted == expected).all()


def test_git_lfs_pointer_is_reported(small, tmp_path, switch_store):
    publish(small, to=tmp_path / "clone")
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9000\n"
    (tmp_path / "clone" / small.id / "truth.h5").write_text(pointer)
    switch_store()
    with pytest.raises(BenchbagsError, match="git lfs pull"):
        pull(small.id, source=tmp_path / "clone")


@pytest.mark.parametrize("kind", ["directory", pytest.param("bucket", marks=pytest.mark.slow)])
def test_concurrent_publishers_lose_no_dataset(kind, request, tmp_path, switch_store):
    url = request.getfixturevalue("bucket").url if kind == "bucket" else tmp_path / "remote"
    datasets = [make_dataset(task="hopper", steps=20, seed=seed, name=f"n{seed}") for seed in range(4)]
    with ThreadPoolExecutor(5) as pool:
        assert all(pool.map(lambda dataset: publish(dataset, to=url, progress=False), [*datasets, datasets[0]]))
    assert publish("local/*/n1-v0", to=url) == {datasets[1].id: False}
    switch_store("other_publisher")
    with pytest.raises(BenchbagsError, match="already has other data under the id"):
        publish(other_publisher := make_dataset(task="hopper", steps=21, name="n0"), to=url)
    with pytest.raises(BenchbagsError, match="the local copy, which is unchanged"):
        pull(other_publisher.id, source=url)
    switch_store()
    assert [dataset.fingerprint for dataset in pull("*", source=url)] == [dataset.fingerprint for dataset in datasets]


@pytest.mark.parametrize(
    "kind",
    ["directory", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("aws", "plain 412", "ignored", "refused"))],
)
def test_interrupted_publisher_keeps_its_claim(kind, conflicting, bucket, tmp_path, switch_store):
    bucket.create_only = kind
    remote = Remote(url := tmp_path / "remote" if kind == "directory" else bucket.url)
    uploaded = publish(conflicting[1], to=url)
    remote.filesystem.rm(remote.get_path(f"{conflicting[1].id}/index.json"))
    switch_store("store")
    with pytest.raises(BenchbagsError, match="does not have it"):
        pull(conflicting[0].id, source=url)
    with pytest.raises(BenchbagsError, match=r"already has other data.*unfinished"):
        publish(conflicting[0], to=url)
    switch_store("other_publisher")
    assert publish(conflicting[1], to=url) == uploaded == {conflicting[1].id: True}


@pytest.mark.parametrize("kind", ["aws", pytest.param("plain 412", marks=pytest.mark.slow), "hub"])
def test_first_claim_wins_a_race(kind, conflicting, bucket, hub, switch_store):
    bucket.create_only = kind
    url = "hf://token@lab" if kind == "hub" else bucket.url
    (hub.before_commit if kind == "hub" else bucket.before_claim).append(
        lambda: upload_datasets(Remote(url), "local", conflicting[:1], without_truth=False)
    )
    with pytest.raises(BenchbagsError, match="already has other data"):
        publish(conflicting[1], to=url)
    switch_store()
    assert pull(conflicting[0].id, source=url)[0].fingerprint == conflicting[0].fingerprint


@pytest.mark.slow
def test_publish_resumes_after_full_disk(small, cli):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    assert "Cannot claim" in cli("publish", small.id, "--to=remote", preexec_fn=fill_disk, ok=False).stderr
    assert publish(small, to="remote") == {small.id: True}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("length", [0, 50, None])
def test_partial_publish_does_not_block_id(small, length, version, workspace):
    publish(small, to="first")
    claim = json.loads((workspace / "first" / small.id / "claim.json").read_text())
    assert claim["format_version"] == 2
    (directory := workspace / "second" / small.id).mkdir(parents=True)
    (directory / "claim.json").write_text(json.dumps(claim | {"format_version": version}, separators=",:")[:length])
    assert publish(small, to="second") == {small.id: True}


def test_republishing_restores_lost_file_but_not_foreign_data(small, workspace, switch_store):
    publish(small, to="remote")
    (workspace / "remote" / small.id / "truth.h5").unlink()
    assert publish(small, to="remote") == {small.id: True}
    shutil.copytree(small.path, workspace / "copied" / small.id)
    with pytest.raises(BenchbagsError, match="not from benchbags"):
        publish(small, to="copied")
    switch_store()
    benchbags.verify(pull(small.id, source="remote")[0])


def test_public_bucket_is_pulled_anonymously(small, bucket, switch_store):
    public = f"s3://{bucket.root}"
    publish(small, to=bucket.url)
    with pytest.raises(BenchbagsError, match="needs other credentials"):
        publish(small, to=public)
    with pytest.raises(BenchbagsError, match=r"Cannot .* at s3://absent"):
        publish(small, to="s3://key:secret@absent")
    switch_store()
    assert [dataset.fingerprint for dataset in pull("*", source=public)] == [small.fingerprint]


def test_glob_works_when_missing_files_return_403(small, http_server):
    http_server.missing_status = 403
    assert [dataset.id for dataset in pull("*", source=http_server.url)] == [small.id]
    for pattern in ("benchbags/*", CATALOG_ID):
        with pytest.raises(BenchbagsError, match=r"403.*missing, or needs other credentials"):
            pull(pattern, source=http_server.url)


def test_hub_batches_commits_and_keeps_concurrent_additions(hub, monkeypatch):
    monkeypatch.setattr("benchbags.api.remotes._DATASETS_PER_UPLOAD", 3)
    other, *datasets = (make_dataset(task="hopper", steps=1, seed=seed, name=f"n{seed}") for seed in range(5))
    hub.before_commit.append(lambda: publish(other, to="hf://token@lab", progress=False))
    assert all(publish(*datasets, to="hf://token@lab").values())
    assert not any(publish("*", to="hf://token@lab").values())
    assert len(hub.commits) == 3
    assert json.loads(hub.repos["lab/local"]["namespace_metadata.json"])["datasets"] == store.list_stored_ids()


def test_unfinished_hub_publish_of_older_release_resumes(conflicting, hub, switch_store):
    publish(conflicting[1], to=(url := "hf://token@lab"))
    files = hub.repos["lab/local"]
    files["hopper/same-v0/claim.json"] = files.pop("hopper/same-v0/index.json")
    switch_store("store")
    with pytest.raises(BenchbagsError, match="already has other data"):
        publish(conflicting[0], to=url)
    with pytest.raises(BenchbagsError, match="does not have it"):
        pull("local/ant/same-v0", source=url)
    switch_store("other_publisher")
    assert publish(conflicting[1], to=url) == {conflicting[1].id: True}


def test_private_repository_is_not_reported_as_empty(small, hub, switch_store):
    publish(small, to="hf://token@lab")
    switch_store()
    for pattern in ("local/*", small.id):
        with pytest.raises(BenchbagsError, match="missing, or needs other credentials"):
            pull(pattern, source="hf://lab")


@pytest.mark.slow
def test_minari_and_pull_download_from_hub(small, tmp_path):
    program = f"""
import os, benchbags, minari
benchbags.publish({small.id!r}, to="hf://lab")
os.environ["MINARI_DATASETS_PATH"] = "pulled"
print(benchbags.pull("local/*", source="hf://lab")[0].fingerprint)
os.environ["MINARI_DATASETS_PATH"] = "minari"
print(minari.load_dataset({small.id!r}, download=True).total_steps)
"""
    with run_server(HubHandler, repos={}, commits=[], before_commit=[]) as hub:
        settings = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf"), "HF_TOKEN": "x", "HF_HUB_DISABLE_XET": "1"}
        settings |= {"HF_HUB_DISABLE_TELEMETRY": "1", "MINARI_REMOTE": "hf://lab"}
        process = subprocess.run(
            [sys.executable, "-c", program], env=os.environ | settings, capture_output=True, text=True
        )
    assert process.returncode == 0, process.stderr
    assert (process.stdout.split()[0], process.stdout.split()[-1]) == (small.fingerprint, "600")
    assert {f"{small.id[6:]}/truth.h5", "hopper/namespace_metadata.json"} <= set(hub.repos["lab/local"])


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [
        (["disconnect", "disconnect"], [None, "bytes=5000-", "bytes=10000-"]),
        (["disconnect", "ignore ranges"], [None, "bytes=5000-"]),
        (["flip", "error", "too long"], [None] * 4),
    ],
)
def test_transient_fault_is_retried(small, http_server, faults, ranges):
    http_server.faults += faults
    benchbags.verify(pull(small.id, source=http_server.url)[0])
    assert http_server.ranges == ranges


@pytest.mark.parametrize(
    ("fault", "cause"), [("flip", "SHA-256 is wrong"), ("too long", "larger than"), ("disconnect", "")]
)
def test_persistent_fault_leaves_resumable_download(small, http_server, fault, cause):
    http_server.faults += [fault] * 4
    with pytest.raises(BenchbagsError, match=f"Cannot download {small.id}/data/main_data.hdf5.*{cause}"):
        pull(small.id, source=http_server.url)
    assert not store.list_stored_ids() and not minari.list_local_datasets()
    benchbags.verify(pull(small.id, source=http_server.url)[0])
    assert http_server.ranges[-1] == ("bytes=20000-" if fault == "disconnect" else None)


def add_path_traversal(directory):
    index = json.loads((directory / "index.json").read_text())
    index["files"]["../../../../evil"] = index["files"]["truth.h5"]
    (directory / "index.json").write_text(json.dumps(index))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda directory: (directory / "truth.h5").unlink(), "Cannot download .*truth.h5.*FileNotFound"),
        (lambda directory: (directory / "index.json").write_text("<html>Sign in</html>"), "is an HTML page"),
        (add_path_traversal, "names other files"),
        (lambda directory: rewrite_metadata(directory, lambda metadata: metadata.pop("action_space")), "lacks a space"),
        (
            lambda directory: rewrite_metadata(directory, lambda metadata: metadata.update(env_spec='{"id": "x"}')),
            "is not Hopper-v5",
        ),
        (
            lambda directory: rewrite_metadata(directory, lambda metadata: metadata["benchbags"].update(steps=10**12)),
            "too small",
        ),
    ],
)
def test_invalid_remote_copy_is_rejected(small, http_server, damage, message):
    damage(http_server.directory / small.id)
    with pytest.raises(BenchbagsError, match=message) as error:
        pull(small.id, source=http_server.url)
    assert "Delete" not in str(error.value) and not store.list_stored_ids()


def test_build_that_finishes_during_download_is_kept(small, http_server, monkeypatch):
    def check_after_build(dataset):
        shutil.copytree(small.path, store.get_root_directory() / small.id)

    monkeypatch.setattr("benchbags.datasets.remotes.download.check_metadata", check_after_build)
    benchbags.verify(pull(small.id, source=http_server.url)[0])


def test_load_without_progress_downloads_silently(small, http_server, monkeypatch, capsys):
    monkeypatch.setenv("BENCHBAGS_REMOTES", http_server.url)
    capsys.readouterr()
    benchbags.load(small.id, progress=False)
    assert "Downloading" not in capsys.readouterr().err


def test_download_without_free_space_is_rejected(small, http_server, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(BenchbagsError, match="MB free"):
        pull(small.id, source=http_server.url)


def test_credentials_appear_in_no_message_or_file(small, http_server, tmp_path, capsys):
    http_server.login = b"me:s3cr3t"
    with pytest.raises(BenchbagsError, match="401") as error:
        pull(small.id, source=http_server.url.replace("://", "://me:wr0ng@") + "?token=t0ken")
    pull(small.id, source=http_server.url.replace("://", "://me:s3cr3t@"))
    written = b"".join(path.read_bytes() for path in (tmp_path / "other").rglob("*") if path.is_file())
    output = f"{error.getrepr(style='native')}{capsys.readouterr()}".replace('//me:wr0ng@") + "?token=t0ken', "")
    assert not any(secret in output or secret.encode() in written for secret in ("s3cr3t", "wr0ng", "t0ken"))


def test_load_tries_each_remote_then_builds(small, http_server, monkeypatch, switch_store, caplog):
    monkeypatch.setenv("BENCHBAGS_REMOTES", f"{http_server.url}/empty, {http_server.url}")
    assert len(benchbags.load(small.id)) == 600
    assert len(benchbags.load(CATALOG_ID, allow_rebuilt=True)) == 10_000
    assert "built from its recipe instead" in caplog.text
    with pytest.raises(BenchbagsError, match=f"Did you mean '{small.id}'"):
        benchbags.load(small.id.replace("600", "60"))


def test_other_data_under_catalog_id_is_rejected(small, http_server):
    shutil.copytree(http_server.directory / small.id, directory := http_server.directory / CATALOG_ID)
    rewrite_metadata(directory, lambda metadata: metadata.update(dataset_id=CATALOG_ID))
    (directory / "index.json").write_text((directory / "index.json").read_text().replace(small.id, CATALOG_ID))
    with pytest.raises(BenchbagsError, match="not the catalog's"):
        pull(CATALOG_ID, source=http_server.url)
