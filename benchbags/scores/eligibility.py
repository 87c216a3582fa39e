"""The reasons why a result cannot be ranked."""

from enum import Enum

from benchbags.scores.records import ResultRecord
from benchbags.tracks.suites import list_all_suite_names


class UnrankedReason(Enum):
    """A reason that does not depend on other results. Its value is the template of the note that tables show."""

    PRIVILEGED = "reference"
    MISSING_CELLS = "part of the suite: {cell_count} of {total_count} cells"
    NOT_A_SUITE = "not a suite"
    OTHER_COUNTS = "not the suite's seeds, episodes or steps"
    NOT_SUMS = "bags that are not sums"
    DEV_SPLIT = "tuning data"
    REBUILT = "rebuilt data"
    OTHER_REFERENCES = "other reference returns"


def find_unranked_reasons(result: ResultRecord) -> dict[UnrankedReason, str]:
    """Return each reason that applies to `result`, with its note."""
    suite, cells = result.suite, result.cells
    has_other_counts = (result.seeds, result.episodes, result.steps) != (suite.seeds, suite.episodes, suite.steps)
    references = {cell.name: cell.get_reference_returns() for cell in suite.cells}
    credit_datasets = [cell.dataset for cell in cells if cell.ranked_metric == "credit_score" and cell.dataset]
    applies = {
        UnrankedReason.PRIVILEGED: result.agent.reference,
        UnrankedReason.MISSING_CELLS: len(cells) < len(suite.cells),
        UnrankedReason.NOT_A_SUITE: not result.official,
        UnrankedReason.OTHER_COUNTS: result.official and has_other_counts,
        UnrankedReason.NOT_SUMS: any(dataset.recipe.get("aggregate") != "sum" for dataset in credit_datasets),
        UnrankedReason.DEV_SPLIT: suite.dev,
        UnrankedReason.REBUILT: result.rebuilt and suite.name in list_all_suite_names(),
        UnrankedReason.OTHER_REFERENCES: any(c.returns and c.references != references[c.name] for c in cells),
    }
    counts = {"cell_count": len(cells), "total_count": len(suite.cells)}
    return {reason: reason.value.format(**counts) for reason in UnrankedReason if applies[reason]}
