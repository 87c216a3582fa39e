"""Whether a result meets the rules for a submission."""

from collections.abc import Iterator

from benchbags.baselines import BASELINES, is_privileged
from benchbags.datasets import catalog
from benchbags.scores.eligibility import UnrankedReason
from benchbags.scores.result import Result
from benchbags.tracks.suites import list_suite_names, load_suite


def find_rule_violations(result: Result, shipped: bool) -> Iterator[str]:
    """Yield a description of each violation. A shipped result may lack cells that are too costly to run."""
    if result.suite.name not in list_suite_names():
        yield f"{result.suite.name} is not a suite of the benchmark"
        return
    suite, agent = load_suite(result.suite.name), result.agent
    if result.suite != suite or not result.official:
        yield f"its protocol is not that of {suite.name}"
        return
    if agent.reference != (agent.name in BASELINES and is_privileged(agent.name)):
        yield f"agent.reference is {agent.reference}, but must be {not agent.reference} for {agent.name}"
    for reason, note in result.unranked_reasons.items():
        if not (reason is UnrankedReason.PRIVILEGED or (shipped and reason is UnrankedReason.MISSING_CELLS)):
            yield f"it is not ranked ({note})"
    if agent.source_hash is None:
        yield "it has no hash of the agent's source"
    for cell in result.cells:
        fingerprint = cell.dataset and cell.dataset.fingerprint
        if cell.name in catalog.list_catalog_ids() and fingerprint != catalog.get_catalog_entry(cell.name).fingerprint:
            yield f"the fingerprint of {cell.name} is not the catalog's"
