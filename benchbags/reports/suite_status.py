"""Whether a suite is current, and which leaderboard represents a track on the site's front page."""

from collections.abc import Sequence
from typing import Literal

from benchbags.scores.leaderboards import Leaderboard
from benchbags.tracks.suites import Suite, list_all_suite_names, list_suite_names

SuiteStatus = Literal["full", "quick", "superseded", "tuning", "custom"]


def classify_suite(suite: Suite, builtin_suites: Sequence[Suite]) -> SuiteStatus:
    """Return the status of `suite`. Its next version supersedes it, and a track's `-v1` all its `-v0` suites."""
    if suite.name not in list_suite_names():
        return "tuning" if suite.name in list_all_suite_names() else "custom"
    family, version = suite.name.rpartition("-v")[0], _get_version(suite)
    successor = f"{family}-v{version + 1}" if version else f"{suite.track}-v1"
    if any(other.name == successor for other in builtin_suites):
        return "superseded"
    return "quick" if is_quick(suite) else "full"


def is_quick(suite: Suite) -> bool:
    return "-quick-" in suite.name


def select_primary_leaderboards(leaderboards: list[Leaderboard]) -> tuple[Leaderboard, Leaderboard | None]:
    """Return a track's main leaderboard, and the one to display, which differs while the main one has no ranked rows.

    `leaderboards` are those of the track's built-in suites. If none has results, there is none to display.
    """

    def get_priority(leaderboard: Leaderboard) -> tuple[bool, int, bool]:
        suite, version = leaderboard.suite, _get_version(leaderboard.suite)
        return not is_quick(suite), version, suite.name == f"{suite.track}-v{version}"

    def has_ranked_method(leaderboard: Leaderboard) -> bool:
        return any(row.rank and row.result.agent.name != "random" for row in leaderboard.rows)

    ordered = sorted(leaderboards, key=get_priority, reverse=True)
    non_empty = [leaderboard for leaderboard in ordered if leaderboard.rows]
    return ordered[0], max(non_empty, key=has_ranked_method, default=None)


def _get_version(suite: Suite) -> int:
    return int(suite.name.rpartition("-v")[2])
