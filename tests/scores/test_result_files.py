"""Reading result files: damage, renaming, and the migration of older formats."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchbags import BenchbagsError
from benchbags.scores.leaderboards import REFERENCE_RESULTS
from benchbags.scores.migrations import FORMAT_VERSION
from benchbags.scores.result import read_result
from tests.scores.factories import OUT, SUITE, read_json_rows, save_result

RELEASED = Path(__file__).parents[1] / "released"
RELEASED_RESULTS = sorted(RELEASED.glob("*/leaderboards/results/*/*.json"))
(FORMAT_1,) = RELEASED.glob("v1/leaderboards/results/*/*.json")
(FORMAT_2,) = RELEASED.glob("v2/leaderboards/results/*/*.json")
(FORMAT_2_CREDIT,) = RELEASED.glob("v2-extra/leaderboards/results/*credit/*.json")


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"(?s)(?<=.{200}).*", "", "cannot be read"),
        (r"(?s).+", "[]", "no valid format_version"),
        (r'"format_version": \d+,', "", "no valid format_version"),
        (r'"format_version": \d+', '"format_version": 99', "newer benchbags"),
        (r'"format_version": \d+', '"format_version": 2', "checksum"),
        (r"\[[-\d.]+, ", "[", "an entry for each seed and episode"),
        (r"\[[-\d.]+, ", "[NaN, ", "finite number"),
        (r"\[[-\d.]+, ", "[1e200, ", "too large"),
        (r"\[[-\d.]+, ", "[7.0, ", "checksum"),
    ],
)
def test_invalid_file_is_reported_and_skipped(pattern, replacement, message, ship_only, caplog):
    ship_only()
    save_result("good", 5)
    path = save_result("bad", 5)
    path.write_text(corrupted := re.sub(pattern, replacement, path.read_text(), count=1))
    assert set(read_json_rows(SUITE)) == {"good"}
    assert path.name in caplog.text and message in caplog.text and path.read_text() == corrupted


@pytest.mark.parametrize("original", [FORMAT_1, FORMAT_2_CREDIT, None], ids=["format 1", "format 2", "newest"])
def test_flipped_bit_is_reported_or_harmless(original):
    original = original or save_result("mine", 5)
    expected = read_result(original).model_dump()
    # Format 1 can be verified only while the file has its name.
    path = Path(original.name if original == FORMAT_1 else "renamed.json")

    @settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
    @given(position=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
    def check_flipped_bit(position, bit):
        content = bytearray(original.read_bytes())
        content[int(position * len(content))] ^= 1 << bit
        path.write_bytes(content)
        try:
            assert read_result(path).model_dump() == expected
        except BenchbagsError as error:
            assert path.name in str(error)

    check_flipped_bit()


@pytest.mark.parametrize("key", ["agent", "cells"])
@pytest.mark.parametrize("value", [None, 5, [5], {}, [{"credit": [{"squared_error": 1, "even_split_error": 0}]}]])
def test_malformed_old_file_is_reported(key, value):
    Path("old.json").write_text(json.dumps(json.loads(FORMAT_1.read_text()) | {key: value}))
    with pytest.raises(BenchbagsError, match=r"old\.json"):
        read_result(Path("old.json"))


@pytest.mark.parametrize("name", ["best.json", "bc-20270102.json", "copy of {}"])
def test_renamed_file_with_crlf_keeps_contents_and_id(name):
    for original in (FORMAT_1, FORMAT_2, save_result("mine", 5)):
        path = Path(name.format(original.name))
        path.write_text(original.read_text(), encoding="utf-8-sig", newline="\r\n")
        assert read_result(path).to_json() == read_result(original).to_json()
        assert read_result(path).id == original.stem[-8:]


def test_reindented_old_file_keeps_id():
    Path(FORMAT_2.name).write_text(json.dumps(json.loads(FORMAT_2.read_text())))
    assert read_result(Path(FORMAT_2.name)).id == FORMAT_2.stem[-8:]


def test_id_is_hash_in_file_name():
    for path in (*RELEASED_RESULTS, *REFERENCE_RESULTS.rglob("*.json")):
        assert read_result(path).id == path.stem[-8:]


@pytest.mark.parametrize(("path", "expected_version"), [(FORMAT_1, "0"), (FORMAT_2, "1")])
def test_migration_keeps_released_scores(path, expected_version):
    (leaderboard_path,) = path.parents[2].glob("*.json")
    (expected,) = json.loads(leaderboard_path.read_text())["rows"]
    result = read_result(path)
    assert result.agent.version == expected_version
    assert result.score == pytest.approx(expected["score"], abs=1e-4)
    np.testing.assert_allclose(result.scores, [cell["scores"] for cell in expected["cells"]], atol=1e-4)


def test_migration_converts_credit_errors_to_metrics():
    for path in (FORMAT_2_CREDIT, *REFERENCE_RESULTS.glob("credit-quick-v0/*.json")):
        for cell, stored in zip(read_result(path).cells, json.loads(path.read_text())["cells"], strict=True):
            for score, metrics, errors in zip(cell.scores, cell.metrics, stored["credit"], strict=True):
                assert score == 100 * (1 - errors["squared_error"] / errors["even_split_error"])
                assert metrics.items() >= errors.items()


@pytest.mark.parametrize("path", RELEASED_RESULTS, ids=lambda path: path.stem)
def test_migrated_result_is_written_in_newest_format(path):
    copy = Path(shutil.copy(path, "."))
    result = read_result(copy)
    result.save(OUT)
    stored = json.loads(result.get_path(OUT).read_text())
    assert stored["format_version"] == FORMAT_VERSION and not any("credit" in cell for cell in stored["cells"])
    assert read_result(result.get_path(OUT)).summarize() == result.summarize()
    assert copy.read_bytes() == path.read_bytes()


def test_selected_cells_get_new_id():
    result = read_result(FORMAT_2)
    assert result.select_cells(list(result.cell_scores)).id != result.id
