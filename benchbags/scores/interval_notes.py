"""Notes on the limitations of an interval, and on why a score has none."""

from collections.abc import Iterable

from benchbags.scores.intervals import Sample
from benchbags.scores.records import ResultRecord


def explain_missing_interval(*samples: Sample) -> str:
    """Return why the statistic of one sample, or the difference between two, has no interval."""
    if any(sample.scores.shape[1] == 1 for sample in samples):
        return "one seed gives no interval"
    if not all(sample.clusters.is_replicated for sample in samples):
        return "no interval, since a task's cells have different numbers of draws, which link all of its seeds"
    return "no interval, since it did not vary between seeds"


def describe_interval_scope(results: Iterable[ResultRecord]) -> list[str]:
    """Return a sentence for each way in which the runs of a cell share data."""
    counts = {(cell.draw_count, result.seeds) for result in results for cell in result.cells if cell.dataset}
    sentences = []
    if any(draw_count is None and seed_count > 1 for draw_count, seed_count in counts):
        qualifier = "" if all(draw_count is None for draw_count, _ in counts) else " without draws"
        sentences.append(f"All runs of a cell{qualifier} share one dataset, so an interval is for that dataset only.")
    reused = sorted((seed_count, draws) for draws, seed_count in counts if draws and seed_count > draws)
    if reused:
        clauses = ", and ".join(f"{seed_count} seeds share {draw_count} draws" for seed_count, draw_count in reused)
        sentences.append(f"{clauses} of the data, so the runs on one draw count as one in an interval.")
    return sentences
