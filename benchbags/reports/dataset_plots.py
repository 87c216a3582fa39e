"""The plots of `relabel` and `curate`."""

from collections.abc import Mapping
from pathlib import Path

from benchbags._util.arrays import Array
from benchbags._util.files import write_atomically
from benchbags.datasets.segments import BagTable
from benchbags.reports.canvas import create_subplots, render_figure


def write_reward_plot(path: Path, title: str, rewards: Array, bags: BagTable) -> None:
    """Plot one episode's estimated rewards, with the mean reward per step of each of its bags."""
    with create_subplots(1, columns=1, size=(7, 2.4)) as (figure, (axes,)):
        axes.plot(rewards, linewidth=1, label="estimated reward")
        means = bags.rewards / bags.lengths
        axes.hlines(means, bags.starts - 0.4, bags.stops - 0.6, "C1", linewidth=2, label="bag reward / bag length")
        axes.set(title=title, xlabel="step", ylabel="reward", xlim=(-1, len(rewards)))
        figure.legend(loc="outside lower center", ncols=2)
    write_atomically(path, render_figure(figure, path.suffix[1:].lower()))


def write_score_plot(path: Path, title: str, scores: Array, dropped_count: int, traces: Mapping[str, Array]) -> None:
    """Plot the episodes' ascending `scores`, and the percentile rank of each step of the episodes in `traces`."""
    with create_subplots(2, columns=1, size=(7, 2.2)) as (figure, (episode_axes, step_axes)):
        episode_axes.plot(scores, ".", markersize=3)
        if dropped_count:
            episode_axes.axvspan(-0.5, dropped_count - 0.5, color="C3", alpha=0.12, linewidth=0, label="dropped")
        episode_axes.set_title(title, parse_math=False)
        episode_axes.set(xlabel="episode, worst first", ylabel="episode score")
        for index, (label, percentiles) in enumerate(traces.items(), 1):
            step_axes.plot(percentiles, color=f"C{index}", linewidth=0.8, label=label)
        step_axes.set(xlabel="step", ylabel="percentile rank of the step", ylim=(0, 100))
        for text in figure.legend(loc="outside lower center", ncols=3).get_texts():
            text.set_parse_math(False)  # An episode's name may contain dollar signs.
    write_atomically(path, render_figure(figure, "png"))
