"""`compare` and `leaderboard --check`."""

import json

import pytest

from benchbags import BenchbagsError, compare, leaderboard
from benchbags.api.leaderboards import check_leaderboard
from tests.scores.factories import OUT, SUITE, make_result, save_result


def test_compare_uses_only_shared_cells(ship_only, cli):
    ship_only(SUITE)
    save_result("better", [60, 60, -900])
    path = save_result("worse", 50, cell_count=2)
    (comparison,) = compare("Better", path)
    assert (comparison.cells, comparison.probability_of_improvement.value) == (2, 1)
    assert (comparison.first.score, comparison.second.score) == pytest.approx((60, 50))
    assert comparison.probability_of_improvement.interval is None
    output = cli("compare", "worse", "better", "--suite", SUITE).stdout
    assert "over better: 0.00" in output and "2 of 3 cells" in output and "-900" not in output
    with pytest.raises(BenchbagsError, match="Did you mean 'worse'"):
        compare("better", "wors")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda stored: stored["cells"].pop(), "2 of 3 cells"),
        (lambda stored: stored["cells"][0]["returns"][0].pop(), "each seed and episode"),
        (lambda stored: stored["cells"][0]["returns"][0].__setitem__(0, 9e3), "does not match the results"),
        (lambda stored: stored["cells"][0]["dataset"].update(fingerprint="0"), "the catalog's"),
        (lambda stored: stored["cells"][0].update(expert_return=99), "reference returns"),
        (lambda stored: stored["suite"].update(seeds=1), "its protocol"),
        (lambda stored: stored["suite"].update(name="imitation-quick-v9"), "not a suite of the benchmark"),
    ],
)
def test_check_rejects_invalid_submission(ship_only, corrupt, message):
    def write_submission():
        # Format 1 has no checksum, so the edited file stays readable.
        (OUT / "results/mine.json").write_text(json.dumps(stored | {"format_version": 1}))

    ship_only()
    stored = make_result("mine", 50, noise=2).model_dump(mode="json")
    (OUT / "results").mkdir(parents=True)
    write_submission()
    leaderboard()
    check_leaderboard(None, OUT)
    corrupt(stored)
    write_submission()
    with pytest.raises(BenchbagsError, match=message):
        check_leaderboard(None, OUT)


def test_check_covers_only_the_named_suite(ship_only, cli):
    ship_only("credit-quick-v0", "offline-v0")
    assert "Unknown suite 'nonsense'" in cli("leaderboard", "nonsense", "--check", ok=False).stderr
    leaderboard("credit-quick-v0")
    check_leaderboard("credit-quick-v0", OUT)
    with pytest.raises(BenchbagsError, match=r"offline-v0\.md does not match"):
        check_leaderboard("offline-v0", OUT)
