"""Assigns an index to each method that has no fixed color, so that it has the same color in every figure."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from benchbags.scores.ranking import LeaderboardRow


def assign_style_indices(tables: Iterable[list[LeaderboardRow]]) -> None:
    """Set `style_index` by the time of a method's first result, so that a new method changes no other's index."""
    methods, creation_times = defaultdict(list), defaultdict(list)
    for table in tables:
        rows = sorted(table, key=lambda row: row.selection_key, reverse=True)
        main_versions = dict(row.identity for row in reversed(rows))
        # The variants of a baseline are its other versions, and its shipped rows with overrides.
        variant_keys = set()
        for row in rows:
            label, version = row.identity
            if (row.shipped and row.result.agent.overrides) or (version and version != main_versions[label]):
                variant_keys.add((label, version or ""))
        repeat_counts = Counter[tuple[str, str]]()
        for row in rows:
            label, version = row.identity
            key = label, version or ""
            if key in variant_keys and not repeat_counts[key]:
                row.style_index = -1 - sorted(variant_keys).index(key)
            elif repeat_counts[key] or not row.method or row.result.agent.overrides:
                methods[label, repeat_counts[key]].append(row)
                creation_times[label].append(row.result.created)
            repeat_counts[key] += 1
    for index, method in enumerate(sorted(methods, key=lambda key: (key[1], min(creation_times[key[0]]), key[0]))):
        for row in methods[method]:
            row.style_index = index
