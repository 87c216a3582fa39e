"""Checks that a run directory holds the run that a `train` command requests."""

from pathlib import Path
from typing import Any

from benchbags.errors import BenchbagsError
from benchbags.evaluation.checkpointing.environments import check_episodes_unchanged, is_same_scale
from benchbags.evaluation.checkpointing.run_directory import RunRecord
from benchbags.evaluation.evaluation import Evaluation
from benchbags.evaluation.identity import describe_difference
from benchbags.tasks import get_task


def check_same_run(stored_record: RunRecord, record: RunRecord, directory: Path) -> None:
    """Compare the identities, apart from a baseline's version: a newer version may finish an older one's run."""
    stored, requested = stored_record.identity, record.identity
    if bool(stored.agent.version) != bool(requested.agent.version):
        kinds = ["a baseline" if identity.agent.version else "a user's" for identity in (stored, requested)]
        _check_no_difference(directory, f"the agent {stored.agent.name} is {kinds[0]}, not {kinds[1]}")
    # The name of a user's agent gains ".py" when a later baseline takes that name.
    name = requested.agent.name if requested.agent.name == f"{stored.agent.name}.py" else stored.agent.name
    stored = stored._replace(agent=stored.agent.model_copy(update={"name": name, "version": requested.agent.version}))
    # On a built-in task, a run keeps the reference returns of the generation that it began with.
    is_builtin_task = get_task(record.suite.cells[0].task).is_builtin
    if is_builtin_task or is_same_scale(stored.reference_returns, requested.reference_returns):
        stored = stored._replace(reference_returns=requested.reference_returns)
    _check_no_difference(directory, requested.find_difference(stored))


def check_checkpoint_tag(tag: dict[str, Any], record: RunRecord, path: Path) -> None:
    """Reject a checkpoint of another run. The extra keys that format 1 has in `tag` are ignored."""
    _check_no_difference(path, describe_difference(tag, tag | record.identity.to_checkpoint_tag()))


def check_dependencies(notes: dict[str, Any], evaluation: Evaluation, directory: Path) -> None:
    """Compare the user's files with those in the `notes` of a checkpoint or policy."""
    dependencies = evaluation.create_dependencies()
    if change := dependencies.find_change(notes.get("dependencies", {}), evaluation.agent.source_hash):
        raise BenchbagsError(
            f"{directory} is from a run that differs in {change}, and was left unchanged. Restore what that run "
            "used, or choose another --out."
        )


def check_finished_run(stored: RunRecord, notes: dict[str, Any], evaluation: Evaluation, directory: Path) -> None:
    """Raise unless training again would give the finished run in `directory`."""
    if stored.agent.version != evaluation.agent.version:
        cause = f"It is of version {stored.agent.version}, and this command would train {evaluation.agent.version}"
    elif not evaluation.is_identifiable:
        cause = "The agent or a value in params is a Python object, which may have changed since"
    else:
        check_dependencies(notes, evaluation, directory)
        check_episodes_unchanged(stored.suite.cells[0], notes.get("episodes", []))
        return
    raise BenchbagsError(
        f"{directory} holds a finished run of {stored.agent.name}, and was left unchanged. {cause}. Score it with "
        "`benchbags eval`, or choose another --out."
    )


def append_version(stored: RunRecord, version: str | None) -> RunRecord:
    """Return the record of a continued run. It lists each version that has trained the run, as in "1.1+2.1"."""
    if stored.agent.version is None or stored.agent.version.split("+")[-1] == version:
        return stored
    agent = stored.agent.model_copy(update={"version": f"{stored.agent.version}+{version}"})
    return stored.model_copy(update={"agent": agent})


def _check_no_difference(path: Path, difference: str | None) -> None:
    if difference:
        raise BenchbagsError(
            f"{path} is from a run with other settings ({difference}), and was left unchanged. Pass the same "
            "settings to continue it, or choose another --out."
        )
