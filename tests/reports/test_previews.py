"""Plots and videos of datasets."""

import ctypes.util
import json
import os
from pathlib import Path

import imageio.v3 as imageio
import pytest

import benchbags


def test_plot_does_not_overwrite_a_file(cli):
    dataset = benchbags.make_dataset(task="hopper", epsilon=0.2, bag=10, steps=300)
    Path("local--hopper--uniform20-bag10-300-v0.png").write_text("mine")
    path = json.loads(cli("show", dataset.id, "--plot", "--json").stdout)["plot"]
    assert path.endswith("-v0-2.png") and imageio.imread(path).std() > 5


@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs OSMesa")
@pytest.mark.parametrize(
    ("task", "file_name"), [("hopper", "a.mp4"), pytest.param("cartpole-swingup", "a.GIF", marks=pytest.mark.slow)]
)
def test_video_shows_motion(cli, task, file_name):
    cli("show", benchbags.make_dataset(task=task, steps=20).id, "--video", "--out", file_name)
    frames = imageio.imread(file_name, index=None)
    assert len(frames) >= 5 and (frames[0] != frames[-1]).any()


@pytest.mark.slow
def test_video_without_opengl_names_the_package(cli, small, workspace):
    assert "libosmesa6" in cli("show", small.id, "--video", ok=False, env=os.environ | {"MUJOCO_GL": "disable"}).stderr
    assert not list(workspace.iterdir())
