"""`verify`, `publish` and `pull`."""

from typing import Annotated

import typer

from benchbags.cli.options import JsonOutput, TrustedTask, make_option
from benchbags.cli.output import print_json

Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="Dataset ids, globs or suites.")]


def verify(
    dataset_id: Annotated[str, typer.Argument(metavar="ID")],
    replay: Annotated[bool, typer.Option("--replay", help="Also replay each episode in the real environment.")] = False,
    task: TrustedTask = None,
    as_json: JsonOutput = False,
) -> None:
    """Check a dataset's fingerprints and the format's rules."""
    from benchbags.api import remotes

    dataset = remotes.verify(dataset_id, replay=replay, task=task)
    if as_json:
        print_json({"id": dataset.id, "fingerprint": dataset.fingerprint, "replayed": replay})
    else:
        status = "is intact, and every episode replays" if replay else "is intact"
        print(f"{dataset.id} {status}. Fingerprint: {dataset.fingerprint}")


def publish(
    ids: Ids,
    to: Annotated[str, make_option("URL", "A directory, s3://BUCKET/PATH or hf://OWNER.")],
    without_truth: Annotated[bool, typer.Option("--without-truth", help="Leave out the answer keys.")] = False,
    as_json: JsonOutput = False,
) -> None:
    """Copy datasets, with their answer keys, to a remote.

    An answer key (truth.h5) holds each step's true reward, its demonstrator and whether it is corrupted. Anyone who can
    read the remote gets it, unless you give --without-truth.
    """
    from benchbags.api import remotes

    for dataset_id, uploaded in remotes.publish(*ids, to=to, without_truth=without_truth).items():
        if as_json:
            print_json({"id": dataset_id, "new": uploaded})
        else:
            print(f"{dataset_id}: {'published' if uploaded else 'already published'}")


def pull(
    ids: Ids,
    source: Annotated[
        str | None, typer.Option("--from", metavar="URL", help="A remote; by default those in BENCHBAGS_REMOTES.")
    ] = None,
    as_json: JsonOutput = False,
) -> None:
    """Download datasets from a directory, an HTTP server, s3:// or hf://."""
    from benchbags.api import remotes
    from benchbags.cli.datasets import print_dataset

    for dataset in remotes.pull(*ids, source=source):
        print_dataset(dataset, as_json)
