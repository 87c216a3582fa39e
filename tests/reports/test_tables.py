"""Tables for a paper, and the shipped rows in the table of a user's suite."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import scipy.stats

from benchbags import BenchbagsError, compare, leaderboard, table
from benchbags.evaluation.suite_resolution import load_named_suite
from benchbags.scores.groupings import find_breakdowns
from benchbags.scores.leaderboards import collect_leaderboards
from tests.reports.utilities import SPECIAL_NAMES
from tests.scores.factories import OUT, SUITE, get_shipped_result, read_json_rows, read_paper_table, save_result


@pytest.fixture(autouse=True)
def _ship_four_suites(ship_only):
    ship_only(SUITE, "imitation-v0", "imitation-grid-v0", "offline-v0")


def replace_fingerprint(stored):
    stored["cells"][0]["dataset"]["fingerprint"] = "0"


def write_user_suite(*names, settings=""):
    Path("own.toml").write_text(f"datasets = {json.dumps([f'benchbags/{name}-10k-v0' for name in names])}\n{settings}")
    return load_named_suite("own.toml")


def test_rows_are_selected_ordered_and_renamed():
    save_result("mine", [200, 1, 1], overrides={"rate": 2})
    entries = read_paper_table(rows=["oracle-bc", "mine (rate=2)=Ours (k=1)", "BC", "Mixture BC"])
    assert list(entries) == ["Oracle BC (a)", "Ours (k=1)", "BC (b)", "Mixture BC (b)"]
    assert list(read_paper_table(rows={"bcnd": "Theirs", "mine (rate=2)": "a=b"})) == ["Theirs (a)", "a=b"]


def test_best_non_reference_score_is_bold():
    save_result("mine", [200, 1, 1])
    entries = read_paper_table(rows=["oracle-bc", "mine", "bc", "mixture-bc"])
    bold = {column: [name for name in entries if "**" in entries[name][column]] for column in ("Score", "hopper")}
    assert bold == {"Score": ["Mixture BC (b)"], "hopper": ["mine"]}


def test_error_is_half_the_student_interval():
    scores = get_shipped_result("bc").scores[0]
    error = scipy.stats.t.ppf(0.975, 2) * scipy.stats.sem(scores)
    assert read_paper_table(rows=["bc"])["BC"]["hopper"] == f"{scores.mean():.1f} ± {error:.1f}"


def test_score_on_other_data_is_never_bold():
    save_result("other", 500, change=replace_fingerprint)
    row = read_paper_table(rows=["other", "bc", "bcnd"])["other (a)"]
    assert (row["Score"], row["hopper"], row["walker2d"]) == (r"500.0\*", r"500.0\*", "**500.0**")


def test_columns_by_epsilon_bag_length_and_cell(cli):
    grid = get_shipped_result("bc", "imitation-grid-v0").cell_scores
    mean = sum(grid[f"benchbags/halfcheetah/uniform20-{size}-v0"] for size in ("5k", "10k")) / 2
    assert read_paper_table("imitation-grid-v0", by="epsilon")["BC"]["0.2"].startswith(f"{mean:.1f} ± ")
    assert list(read_paper_table("offline-v0", by="Bag length", task="ant")["Random"]) == ["200", "episode"]
    row = read_paper_table("imitation-v0", by="cell", task="cheetah-run")["BC (b)"]
    assert list(row) == ["cheetah-run/uniform10-10k", "cheetah-run/mixed-10k"]
    assert "\nOurs & $" in cli("table", "imitation-quick-v1", "--row", "bc=Ours", "--by", "suite").stdout


def test_breakdown_excludes_confounded_cells():
    grid = get_shipped_result("bc", "imitation-grid-v0")
    grid = grid.select_cells([name for name in grid.cell_scores if re.search(r"/(expert|uniform\d+)-(5|10)k", name)])
    groups = {breakdown.facet: breakdown.groups for breakdown in find_breakdowns(grid.suite, grid.cells)}
    assert list(groups["epsilon"]) == ["0.0", "0.1", "0.2", "0.3", "0.4", "0.5"]
    assert groups["epsilon"]["0.0"] == [f"benchbags/halfcheetah/expert-{size}-v0" for size in ("5k", "10k")]
    assert {size: len(cells) for size, cells in groups["data size"].items()} == {"5000": 6, "10000": 6}
    confounded = grid.select_cells([f"benchbags/halfcheetah/{name}-v0" for name in ("uniform10-5k", "uniform50-10k")])
    assert not list(find_breakdowns(grid.suite, confounded.cells))
    for breakdown in collect_leaderboards(OUT)["imitation-v0"].find_breakdowns():
        assert breakdown.facet == "noise"
        assert len({tuple(name.split("/")[1] for name in cells) for cells in breakdown.groups.values()}) == 1


def test_small_breakdown_is_not_shown_by_default(ship_only):
    ship_only("imitation-v1", "credit-v1")
    credit, imitation = collect_leaderboards(OUT).values()
    assert "ant/gaussian30-5x5k, ant/zero20-span5-5x5k" in [
        breakdown.scope for breakdown in imitation.find_breakdowns()
    ]
    assert not imitation.find_default_breakdowns()
    assert [breakdown.facet for breakdown in credit.find_default_breakdowns()] == ["bag length"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": "bcnnd=Theirs"}, "'bcnnd'. Did you mean 'bcnd'"),
        ({"rows": ["bc=X", "bcnd=X"]}, "Two rows .* 'X'"),
        ({"rows": "partial", "task": "walker2d"}, "partial was not run on walker2d"),
        ({"task": "ant"}, "Unknown task"),
        ({"by": "epsilon"}, "It has tables by task, cell"),
        ({"by": "suite", "task": "hopper"}, "covers every task"),
        ({"save": "table.docx"}, "takes a .tex or .md file"),
    ],
)
def test_invalid_table_option_is_named(options, message):
    save_result("partial", 5, cell_count=1)
    with pytest.raises(BenchbagsError, match=message):
        table(SUITE, **options)


def test_uses_column_is_in_every_format():
    save_result("mine", 50, change=lambda stored: stored["agent"].update(uses=["env", "ranks"]))
    leaderboard(SUITE, latex=True)
    assert read_paper_table()["mine"]["Uses"] == "env, ranks"
    assert read_json_rows()["mine"]["uses"] == ["env", "ranks"]
    for suffix in ("md", "csv", "tex"):
        assert re.search("mine.*env,? ranks", (OUT / f"{SUITE}.{suffix}").read_text())


def test_names_are_escaped_in_latex():
    for name in SPECIAL_NAMES:
        save_result(name, 50)
    latex = table(SUITE)
    for expected in (r"50\%\_x &", r"a\textbar{}b &", r"\textless{}script", r"\_\$\textbackslash{}x\$ &"):
        assert expected in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_latex_compiles_and_fits_the_page():
    for name in SPECIAL_NAMES:
        save_result(name, [50, -1e12, 5])
    save_result("partial", 5, cell_count=1, seed_count=1, change=lambda stored: stored["agent"].update(uses=["env"]))
    tables = [table(name) for name in (SUITE, "imitation-v0", "offline-v0")]
    save_result("floored", -500, change=lambda stored: stored["suite"].update(name="floored-0", floor=-100))
    tables += [table("floored-0"), table("imitation-v0", by="cell")]
    tables.append(table("imitation-grid-v0", by="epsilon", rows={"bc": "Ours (λ=1)"}))
    body = "\n\n".join(rf"\noindent{text}" for text in tables)
    preamble = r"\documentclass{article}\usepackage{booktabs}\textwidth=5.5in\begin{document}"
    Path("paper.tex").write_text(rf"{preamble}{body}\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0 and r"Overfull \hbox" not in process.stdout, process.stdout


def test_user_suite_reuses_shipped_runs():
    suite = write_user_suite("ant/zero30", "hopper/uniform10", settings="seeds = 2\nepisodes = 7")
    row = next(row for row in leaderboard("own.toml")[0].rows if row.name == "bcnd")
    for cell, listed, source in zip(row.result.cells, suite.cells, ("imitation-v0", SUITE), strict=True):
        (shipped,) = get_shipped_result("bcnd", source).select_cells([listed.name]).cells
        assert cell.returns == [returns[:7] for returns in shipped.returns[:2]]
    assert row.rank and row.notes == f"outdated version 0; shipped with {SUITE}, imitation-v0"
    assert row.result.command.startswith("benchbags eval bcnd --suite own.toml  #")
    assert compare("bcnd", "bc", "own.toml")[0].cells == 2


def test_shipped_row_does_not_displace_user_data():
    suite = write_user_suite("hopper/uniform10", "walker2d/zero10", settings="seeds = 4")
    save_result("bc", 30, suite, version="0", change=replace_fingerprint)
    rows = read_json_rows(suite.name)
    assert (rows["bc"]["rank"], rows["bc"]["notes"], rows["rbc"]["rank"]) == (1, "outdated version 0", None)
    assert "1 of 2 cells; not the suite's seeds" in rows["rbc"]["notes"]


@pytest.mark.parametrize("settings", ['track = "imitation"', 'track = "offline"\nsteps = 5'])
def test_runs_on_another_track_or_budget_are_not_reused(settings):
    cell_name = get_shipped_result("random", "offline-v0").cells[0].name
    Path("own.toml").write_text(f"{settings}\ndatasets = {json.dumps([cell_name])}")
    with pytest.raises(BenchbagsError, match="no results"):
        leaderboard("own.toml")
