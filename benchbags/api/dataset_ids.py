"""Expanding an id, a glob or a suite name into dataset ids."""

import fnmatch
from collections.abc import Sequence

from benchbags.datasets.dataset_ids import normalize_id
from benchbags.errors import BenchbagsError, make_unknown_name_error
from benchbags.tracks import TRACKS
from benchbags.tracks.suites import list_all_suite_names, load_suite


def match_dataset_ids(pattern: str, ids: Sequence[str], hint: str) -> list[str]:
    """Return the datasets of the suite named `pattern`, or else the `ids` that it matches as a glob."""
    suites = list_all_suite_names()
    if normalize_id(pattern) in suites:
        suite = load_suite(pattern)
        if not TRACKS[suite.track].uses_datasets:
            raise BenchbagsError(f"{suite.name} is on the {suite.track} track, which has no datasets.")
        return [cell.name for cell in suite.cells]
    if matches := [candidate for candidate in ids if fnmatch.fnmatchcase(candidate.lower(), normalize_id(pattern))]:
        return matches
    raise make_unknown_name_error("dataset", pattern, [*ids, *suites], hint)
