"""A plot of a dataset, and a video of one of its episodes."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchbags._util.files import atomic_write_path, write_atomically
from benchbags.datasets import hdf5, store
from benchbags.datasets.read import read_data, read_episodes, read_truth
from benchbags.datasets.segments import BagTable, find_episode_stops, sum_per_episode
from benchbags.datasets.store import Dataset
from benchbags.envs import is_headless
from benchbags.errors import BenchbagsError
from benchbags.reports.canvas import create_subplots, render_figure
from benchbags.tasks import get_task
from benchbags.tasks.gymnasium_simulator import ValidatedEnv

_MAX_PLOTTED_STEPS = 500


def write_plot(dataset: Dataset, episode: int, path: Path) -> None:
    """Plot the histogram of returns, and the rewards of the first steps of `episode`."""
    data, truth = read_data(dataset), read_truth(dataset)
    edges = np.append(0, find_episode_stops(data))
    step_range = slice(edges[episode], min(edges[episode + 1], edges[episode] + _MAX_PLOTTED_STEPS))
    rewards, corrupted = truth.rewards[step_range], np.flatnonzero(truth.corrupted[step_range])
    with create_subplots(2, columns=1, size=(7, 2.2)) as (figure, (return_axes, reward_axes)):
        return_axes.hist(sum_per_episode(data, truth.rewards), bins=40)
        return_axes.set(title=dataset.id, xlabel="true return", ylabel="episodes")
        reward_axes.plot(rewards, linewidth=1, label="true reward")
        if len(corrupted):
            reward_axes.plot(corrupted, rewards[corrupted], "x", color="C3", markersize=4, label="corrupted step")
        if data.bag_length is not None:
            bags = BagTable.from_data(data).select_overlapping(step_range)[0]
            means = bags.rewards / bags.lengths
            reward_axes.hlines(means, bags.starts - 0.4, bags.stops - 0.6, "C1", linewidth=2.5, label="bag mean")
        reward_axes.set(xlabel=f"step of episode {episode}", ylabel="reward", xlim=(-1, len(rewards)))
        figure.legend(loc="outside lower center", ncols=3)
    write_atomically(path, render_figure(figure, path.suffix[1:].lower()))


def write_video(dataset: Dataset, episode: int, path: Path) -> None:
    """Try each OpenGL backend in a subprocess, because a process selects its backend once and a bad one can crash."""
    store.check_actions_executed(dataset)
    store.check_env_trusted(task := get_task(dataset.card.recipe.task), dataset.id)
    backends = ["egl", "osmesa"] if is_headless() else ["glfw"]
    with atomic_write_path(path) as temporary:
        command = [sys.executable, "-P", "-m", __name__, dataset.id, str(episode), str(temporary), path.suffix.lower()]
        for backend in [os.environ["MUJOCO_GL"]] if "MUJOCO_GL" in os.environ else backends:
            process = subprocess.run(command, env=os.environ | {"MUJOCO_GL": backend}, capture_output=True, text=True)
            if process.returncode == 0:
                return
        cause = process.stderr.strip().rpartition("\n")[2]
        advice = "Video needs OpenGL: without a display, install OSMesa (`apt install libosmesa6`) or EGL."
        raise BenchbagsError(f"Cannot render {task.key} ({cause}). {advice * task.is_builtin}".strip())


def _record_video(dataset_id: str, episode_index: str, path: str, suffix: str) -> None:
    import imageio

    dataset = store.open_dataset(dataset_id)
    episode = next(itertools.islice(read_episodes(dataset), int(episode_index), None))
    if (seed := list(hdf5.read_seeds(dataset.path, int(episode_index) + 1))[-1]) is None:
        sys.exit("the episode has no reset seed")
    env = ValidatedEnv(get_task(dataset.card.recipe.task).env_id, render_mode="rgb_array").inner
    env.reset(seed=seed)
    rate = 1 / getattr(env.unwrapped, "dt", 1 / env.metadata.get("render_fps", 30))
    stride, frames = max(1, round(rate / 25)), [env.render()]
    for step, action in enumerate(episode.actions, 1):
        env.step(action)
        frames += [env.render()] if step % stride == 0 else []
    timing = {"duration": 1000 * stride / rate, "loop": 0} if suffix == ".gif" else {"fps": rate / stride}
    Path(path).write_bytes(imageio.v3.imwrite("<bytes>", frames, extension=suffix, **timing))
    env.close()


if __name__ == "__main__":
    _record_video(*sys.argv[1:])
