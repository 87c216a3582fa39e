"""The docs' Python examples run, their commands parse, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from benchbags.cli import app
from benchbags.scores.leaderboards import collect_leaderboards

REPOSITORY = Path(__file__).parents[1]
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_commands_and_links_are_valid(page):
    text, commands = page.read_text().replace("\\\n", ""), typer.main.get_command(app).commands
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, {"__name__": "example"})
    for line in re.findall(r"^benchbags ([a-z-]+ .*)", "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)), re.M):
        name, *words = shlex.split(line, comments=True)
        known = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert set(re.findall(r"--[a-z-]+", " ".join(words))) <= known
    for link in re.findall(r"\]\((?!https://)([^)#]+)", text):
        assert (page.parent / link).exists()


def test_readme_scores_match_shipped_results(workspace):
    boards, lines = (
        collect_leaderboards(workspace),
        re.findall(r"^\| \[`([a-z-]+\d)`\](.*)", PAGES[0].read_text(), re.MULTILINE),
    )
    assert len(lines) >= 4
    for suite, line in lines:
        scores = {row.name: (row.rank, f"{row.result.score:z.0f}") for row in boards[suite].rows}
        shown = dict(re.findall(r"`([^`]+)` \*\*(.*?)\*\*", line))
        assert shown.keys() >= {name for name, (rank, _) in scores.items() if rank and name != "random"}
        assert shown == {name: scores[name][1] for name in shown}
