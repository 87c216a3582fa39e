import pytest


@pytest.fixture
def small_batches(monkeypatch):
    for module in ("array_files", "parquet_files", "episode_files"):
        monkeypatch.setattr(f"benchbags.datasets.importers.{module}.BATCH_ROWS", 7)
    monkeypatch.setattr("benchbags.datasets.importers.csv_files._BLOCK_BYTES", 1_000)
