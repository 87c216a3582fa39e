"""`leaderboard --check`: whether the result files are valid submissions, and whether the tables match them."""

from collections.abc import Iterator
from pathlib import Path

from benchbags.errors import BenchbagsError
from benchbags.reports.text_export import render_leaderboard_files
from benchbags.scores import leaderboards
from benchbags.scores.result import read_result
from benchbags.scores.validation import find_rule_violations


def validate_results(output_directory: Path, suite_name: str | None = None) -> Iterator[str]:
    """Yield a message for each problem of one suite, or with None of all. An unreadable file is always reported."""
    for directory, shipped in ((leaderboards.REFERENCE_RESULTS, True), (output_directory / "results", False)):
        for path in sorted(directory.rglob("*.json")):
            try:
                if suite_name in (None, (result := read_result(path)).suite.name):
                    yield from (f"{path}: {violation}." for violation in find_rule_violations(result, shipped))
            except BenchbagsError as error:
                yield str(error)
    # Result files hold only raw measurements, so this comparison recomputes every score.
    for name, leaderboard in leaderboards.collect_leaderboards(output_directory, quiet=True).items():
        for file_name, text in render_leaderboard_files(leaderboard).items() if suite_name in (None, name) else ():
            path = output_directory / file_name
            if not path.is_file() or path.read_text(encoding="utf-8") != text:
                yield f"{path} does not match the results. Run `benchbags leaderboard`."
