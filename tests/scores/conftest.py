import fnmatch
import functools
import shutil

import pytest

from benchbags.scores import leaderboards
from tests.scores.factories import OUT, SHIPPED_RESULTS, make_shipped_results


@functools.cache
def _serialize_shipped_results(suite_name):
    return {result.get_path(OUT).name: result.to_json() for result in make_shipped_results(suite_name)}


@pytest.fixture(autouse=True)
def ship_only(tmp_path, monkeypatch):
    """Replace the shipped results by the generated ones of the `-v0` suites in `SHIPPED_RESULTS`.

    A test calls the fixture with suites' names or patterns to ship only those.
    """
    directory = tmp_path / "shipped"

    def ship(*patterns):
        shutil.rmtree(directory, ignore_errors=True)
        for suite_name in {name for pattern in patterns for name in fnmatch.filter(SHIPPED_RESULTS, pattern)}:
            (directory / suite_name).mkdir(parents=True)
            for file_name, text in _serialize_shipped_results(suite_name).items():
                (directory / suite_name / file_name).write_text(text, encoding="utf-8")

    monkeypatch.setattr(leaderboards, "REFERENCE_RESULTS", directory)
    ship("*-v0")
    return ship
