"""A plain table keeps its rewards, episodes and roles, or is refused with the cause."""

import re
from pathlib import Path

import numpy as np
import pytest

from benchbags import BenchbagsError, load, make_dataset
from benchbags.datasets.importers.columns import Column
from tests.datasets.producers import save_hdf5, save_npz


def write_episode_file(**columns):
    """Return a directory with one CSV file of six rows. Each value is a column's comma-separated cells."""
    columns = {"obs": "1,2,3,4,5,6", "action": ".1,.2,.3,.4,.5,.6"} | columns
    rows = [columns, *zip(*(cells.split(",") for cells in columns.values()), strict=True)]
    Path("logs").mkdir(exist_ok=True)
    Path("logs/log.csv").write_text("".join(",".join(row) + "\n" for row in rows), encoding="utf-8")
    return "logs"


NO_LAST_ACTION = ".1,.2,.3,.4,.5,"


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"reward": "0,0,0,0,0,1", "done": "0,0,0,0,0,1"}, [0, 0, 0, 0, 0, 1]),
        ({"reward": "0,0,0,0,0,9", "action": NO_LAST_ACTION}, [0, 0, 0, 0, 9]),
        ({"reward": ",1,2,3,4,5", "action": NO_LAST_ACTION}, [1, 2, 3, 4, 5]),
        ({"reward": "1,2,3,4,5,", "action": NO_LAST_ACTION}, [1, 2, 3, 4, 5]),
    ],
)
def test_last_row_reward_is_kept(columns, expected):
    assert load(make_dataset(from_=write_episode_file(**columns))).rewards.tolist() == expected


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"reward": "0,1,2,3,4,5", "action": NO_LAST_ACTION}, "its last row has no action, but the reward 5"),
        ({"reward": "7,1,2,3,4,5", "action": ",.2,.3,.4,.5,.6"}, "the reward 7, which no action precedes"),
        ({"obs": "1,2,nan,4,5,6", "action": ".1,.2,NA,.4,.5,.6"}, "the observations must be finite"),
        ({"obs": "1,2,,4,5,6", "action": ".1,.2,,.4,.5,.6", "note": "a,b,c,d,e,f"}, "the observations must be finite"),
        ({"trial": "1,1,1,1,1,1", "subject": "ann,ann,ann,bo,bo,bo"}, "the unused column subject changes"),
        ({"game_over": "False,False,True,False,False,True"}, "the unused column game_over is set"),
        ({"not_done": "1,1,0,1,1,0"}, "the unused column not_done is 0"),
        ({"time": "0,.1,.2,0,.1,.2"}, "the unused column time restarts"),
        ({"trial": "1,1,2,2,1,1", "t": "0,1,2,3,4,5"}, "t jumps from 1 to 4"),
        ({"episode": "1,1,1,1,1,1", "is_first": "1,0,0,1,0,0"}, "a row after its first is flagged as a start"),
        ({"operator": "ann,ann,ann,bo,bo,bo"}, "the demonstrator changes from ann to bo"),
        ({"reset_seed": "1,1,1,2,2,2"}, "the seed changes from 1 to 2"),
        ({"t": "5,4,3,2,1,0"}, "t is named like a step counter"),
        ({"frame": ".3,.1,.9,.25,.6,.72"}, "frame is named like a step counter"),
        ({"trial": ".5,.5,.5,.7,.7,.7"}, "trial is named like the episode's label, but holds .5"),
        ({"demo": "1,2,3,4,5,6"}, "differs in every row"),
        ({"timeout": "30,30,30,30,30,30"}, "pass --columns truncations=none"),
    ],
)
def test_contradiction_is_refused(columns, message):
    with pytest.raises(BenchbagsError, match=re.escape(message)):
        make_dataset(from_=write_episode_file(**columns))


@pytest.mark.parametrize(
    ("columns", "user_columns", "episode_count"),
    [
        ({"is_first": "1,0,1,0,1,0"}, {}, 3),
        ({"time": "0,.1,.2,.3,.4,.5", "subject": "a,a,a,a,a,a", "finished": "0,0,0,1,1,1"}, {}, 1),
        ({"subject": "zo\u00eb,zoe\u0308,Zo\u00eb,zo\u00eb,,"}, {}, 1),
        ({"t": "0,.031,.068,.1,.15,.17"}, {}, 1),
        ({"run": "1,1,1,2,2,2"}, {"ignore": "run"}, 1),
        ({"done": "0,1,0,1,1,1"}, {"done": "none"}, 1),
        ({"trial": "1,1,1,1,1,1", "operator": "a,a,a,b,b,b"}, {"episode": "operator,trial"}, 2),
    ],
)
def test_episode_count(columns, user_columns, episode_count):
    dataset = make_dataset(from_=write_episode_file(**columns), columns=user_columns)
    assert (dataset.episodes, dataset.steps) == (episode_count, 6)


def test_label_may_be_in_any_row():
    dataset = make_dataset(from_=write_episode_file(operator=",,,,,ann"))
    assert "Demonstrators: ann (3)" in dataset.metadata["description"]


def test_unused_boundary_array_is_refused():
    Path("logs").mkdir()
    arrays = {"obs": np.ones((6, 2)), "action": np.ones((6, 2))}
    with pytest.raises(BenchbagsError, match="episode_lengths has 2 entries for 6 steps"):
        make_dataset(from_=save_npz(Path("logs/log.npz"), arrays | {"episode_lengths": [3, 3]}).parent)
    with pytest.raises(BenchbagsError, match="the unused column subject changes"):
        make_dataset(from_=save_hdf5("log.h5", arrays | {"subject": list("aaabbb"), "trial": [1] * 6}))


@pytest.mark.parametrize(
    ("user_columns", "message"),
    [
        ({"observations": "q*", "actions": "q_cmd"}, "q_cmd has two roles, actions and observations"),
        ({"observations": "r*"}, "reward has two roles, rewards and observations"),
    ],
)
def test_column_with_two_roles(user_columns, message):
    directory = write_episode_file(**dict.fromkeys(("q0", "q_cmd", "roll", "reward"), "1,2,3,4,5,6"))
    with pytest.raises(BenchbagsError, match=message):
        make_dataset(from_=directory, columns=user_columns)


@pytest.mark.parametrize(
    ("name", "row_shape", "dtype", "kind"),
    [
        ("observations/images/top", (900,), "uint8", "other"),
        ("obs/front", (9_000,), "uint8", "other"),
        ("obs/front", (48, 64), "uint16", "other"),
        ("obs/wrist_depth", (48, 64), "float32", "other"),
        ("obs/ram", (128,), "uint8", "vector"),
        ("obs/depth", (1,), "float32", "vector"),
        ("obs/keypoints", (9, 2), "float32", "vector"),
    ],
)
def test_image_columns_are_excluded(name, row_shape, dtype, kind):
    assert Column.from_array(name, (5, *row_shape), np.dtype(dtype)).kind == kind
