"""Properties shared by all tracks and suites."""

import re
import subprocess
import sys

import numpy as np
import pytest

from benchbags import evaluate, load
from benchbags.tracks import TRACKS
from benchbags.tracks.suites import list_suite_names, load_suite, read_user_suite, resolve_run_counts
from benchbags.tracks.track import Track


class FirstSteps(Track):
    """A toy track whose agent receives two arguments: ten observations and their actions."""

    entry_point = "learn_from_ten"
    argument_names = "observations, actions"
    episodes = 2

    def prepare_inputs(self, runs, together):
        return self.data.observations[:10].copy(), self.data.actions[:10].copy()


def test_a_new_track_is_one_class_and_one_line(small, workspace, monkeypatch):
    monkeypatch.setitem(TRACKS, "first-steps", FirstSteps)

    def learn_from_ten(observations, actions, run):
        return lambda batch: np.tile(actions.mean(0), (len(batch), 1))

    def imitate(data, run):
        return learn_from_ten(None, load(small).actions[:10], run)

    result = evaluate(learn_from_ten, dataset=small, out=None)
    assert result.suite.track == "first-steps"
    assert result.cells[0].returns == evaluate(imitate, dataset=small, episodes=2, out=None).cells[0].returns
    (workspace / "toy.toml").write_text(f'track = "first-steps"\nseeds = 2\ndatasets = ["{small.id}"]')
    assert evaluate(learn_from_ten, "toy.toml", progress=False).ranked


def test_track_defaults_match_first_quick_suite():
    """The defaults are part of users' suite ids, so they must not follow later suite versions."""
    for name, track in TRACKS.items():
        first = min(suite for suite in list_suite_names() if suite.startswith(f"{name}-quick"))
        assert resolve_run_counts(name, {}, track) == resolve_run_counts(name, {}, load_suite(first))


@pytest.mark.parametrize(
    ("text", "expected_id"),
    [
        ('seeds = 2\ntasks = ["hopper"]\nlayouts = [25, {bag = "25-200", bag_gap = "-10..10"}]', "lab-590743be"),
        ('tasks = ["Pendulum-v1"]\nlayouts = [5]\nranked_by = "mean"\nfloor = -100', "lab-546e1e58"),
    ],
)
def test_user_suite_id_is_stable(workspace, text, expected_id):
    """The id hashes `repr(suite)`, so renaming `Suite`, `Cell` or a field would rename users' leaderboards."""
    (path := workspace / "lab.toml").write_text(f'track = "online"\n{text}')
    assert read_user_suite(path, make_cell=None).name == expected_id


def test_bag_length_suite_matches_paper_and_online_v1():
    sweep, paper, main = map(load_suite, ("online-bag-length-v1", "online-full-v1", "online-v1"))
    assert list(sweep.cells) == [cell for cell in paper.cells if cell.task == "halfcheetah"]
    assert resolve_run_counts("online", {}, sweep) == resolve_run_counts("online", {}, main)


def test_import_loads_no_torch_or_simulator():
    code = "import sys, benchbags.tracks.suites; assert not {'torch', 'mujoco', 'dm_control'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_repr_does_not_leak_true_return():
    printed = []

    def learn_online(env, run):
        def policy(observations):
            return np.zeros((len(observations), 3))

        env.reset()
        env.step(np.zeros(3))
        run.report_policy(policy)
        printed.append(f"{run} {run!r} {vars(run)} {env} {env!r} {vars(env)}")
        return policy

    result = evaluate(learn_online, task="hopper", bag=25, steps=100, seeds=1, episodes=2, out=None)
    ((_, true_return),) = result.cells[0].curves[0]
    assert true_return > 10
    assert not re.search(r"\d\.\d{3}", printed[0])
