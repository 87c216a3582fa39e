"""The shell command that reproduces a result, provided that the agent's file is in the working directory."""

import json
import re
import shlex

from benchbags.baselines import LEARNERS
from benchbags.scores.records import ResultRecord
from benchbags.tasks import TASKS
from benchbags.tracks.suites import Suite


def format_reproduction_command(result: ResultRecord) -> str:
    agent, suite = result.agent, result.suite
    arguments = [*_get_agent_arguments(agent.name), *_get_cell_arguments(result)]
    user_references = {cell.task: cell.references for cell in suite.cells if cell.bag and cell.task not in TASKS}
    if len(user_references) == 1 and (references := next(iter(user_references.values()))):
        arguments.append(f"--expert-return={references[1]!r}")
    for key, value in agent.overrides.items():
        if key in agent.settings:
            text = value if isinstance(value, str) and "," not in value else json.dumps(value)
            arguments += ["--set", f"{key}={text}"]
    if suite.dev and not result.official:
        arguments.append("--dev")
    for name in ("seeds", "episodes", "steps") if result.checkpoint_seed is None else ("steps",):
        if getattr(result, name) != getattr(suite, name):
            arguments.append(f"--{name}={getattr(result, name)}")
    comment = "  # runs the current version, and does not reproduce this outdated result" * result.is_outdated
    if result.checkpoint_seed is None:
        return f"benchbags eval {shlex.join(arguments)}{comment}"
    train_command = f"benchbags train {shlex.join([*arguments, f'--seed={result.checkpoint_seed}'])} --out run"
    return f"{train_command} && benchbags eval run --episodes={result.episodes}{comment}"


def format_suite_command(suite: Suite, result: ResultRecord | None) -> str:
    """Return the command that adds a user's agent to the leaderboard that contains `result`."""
    if result is None or result.official:
        return f"benchbags eval my_agent --suite {shlex.quote(_get_suite_argument(suite))}"
    return f"benchbags eval my_agent {shlex.join([*_get_cell_arguments(result), *['--dev'] * suite.dev])}"


def _get_suite_argument(suite: Suite) -> str:
    """Return a built-in suite's name, which ends in a version, or the file of a user's, whose name ends in a hash."""
    return suite.name if re.search(r"-v\d+$", suite.name) else f"{suite.name.rpartition('-')[0]}.toml"


def _get_agent_arguments(name: str) -> list[str]:
    name = f"./{name}" if name.startswith("-") else name
    model, _, learner = name.rpartition("+")
    return [model, "--learner", learner] if model and learner in LEARNERS else [name]


def _get_cell_arguments(result: ResultRecord) -> list[str]:
    suite, names = result.suite, [cell.name for cell in result.cells]
    first = next(cell for cell in suite.cells if cell.name == names[0])
    if not result.official:
        if not first.bag:
            return ["--dataset", first.name, "--track", suite.track]
        layout = {"bag": first.bag, "bag-gap": first.bag_gap, "aggregate": first.aggregate}
        return ["--task", first.task, *(f"--{key}={text}" for key, text in layout.items() if text not in (None, "sum"))]
    arguments = ["--suite", _get_suite_argument(suite)]
    if len(names) == len(suite.cells):
        return arguments
    if names == [cell.name for cell in suite.cells if cell.task == first.task]:
        return [*arguments, "--task", first.task]
    return [*arguments, *(f"--cell={name}" for name in names)]
