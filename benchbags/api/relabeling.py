"""The public function that replaces a dataset's bag rewards by estimated step rewards."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchbags._util.arrays import Array
from benchbags._util.files import check_writable
from benchbags._util.parsing import parse_count
from benchbags._util.progress import ProgressCallback, scale_progress, show_progress
from benchbags.api.loading import get_dataset
from benchbags.datasets.derivation import make_derived_slug, store_with_rewards
from benchbags.datasets.read import read_data
from benchbags.datasets.segments import BagTable, find_episode_stops
from benchbags.datasets.store import Dataset
from benchbags.errors import BenchbagsError, require_module
from benchbags.evaluation.standalone import StandaloneAgent
from benchbags.tracks.credit import validate_rewards

_HOLDOUT_FRACTION = 0.2


class HoldoutCheck(NamedTuple):
    """The errors on the bags that a second fit did not see. Both are in the units of a bag's reward.

    Attributes:
        episodes: The indices of the episodes whose bags were hidden.
        bag_count: The number of hidden bags.
        error: The root mean square difference between a hidden bag's reward and the sum of its estimated rewards.
        mean_reward_error: The same error if every step gets the visible bags' mean reward per step.
    """

    episodes: list[int]
    bag_count: int
    error: float
    mean_reward_error: float


@dataclass(frozen=True, eq=False)
class RelabelingResult:
    """The result of `relabel_dataset`.

    Attributes:
        dataset: The new dataset. It has no bags and no answer key.
        rewards: Its reward at each step, shape (steps,), float32.
        check: The held-out check, or None if it was disabled or fewer than two episodes have bags.
    """

    dataset: Dataset
    rewards: Array = field(repr=False)
    check: HoldoutCheck | None


def relabel_dataset(
    agent: Any,
    dataset: str | Dataset,
    *,
    name: str | None = None,
    check: bool = True,
    plot: str | Path | None = None,
    episode: int | str = 0,
    seed: int | str = 0,
    params: Mapping[str, Any] | None = None,
    device: str | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> RelabelingResult:
    """Store a copy of a bagged dataset with an agent's estimated step rewards. This is `benchbags relabel`.

    Args:
        agent: A reward model such as `"bagfit"`, or an agent with `assign_credit` in any form that `evaluate` accepts.
        dataset: An id, or a `Dataset`. It needs bags, and no answer key.
        name: The name in the new id, `local/<task>/<name>-v<N>`. By default it is the dataset's and the agent's.
        check: Whether to fit a second time with the bags of a fifth of the episodes hidden, and predict those.
        plot: A `.png`, `.svg` or `.pdf` file for the plot of one episode's rewards.
        episode: The index of the plotted episode.
        seed: The seed of the agent, and of the choice of hidden episodes.
        params: Overrides of the agent's `DEFAULTS`, as `--set` gives them.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. The default is CUDA if it is available.
        threads: The maximum number of CPU threads.
        progress: Whether to show progress on stderr.

    Returns:
        The new dataset, its rewards, and the errors of the held-out check.
    """
    plot_path = None if plot is None else _validate_plot_path(Path(plot).expanduser())
    model = StandaloneAgent(agent, "credit", seed, params, device, threads)
    parent = get_dataset(dataset, allow_rebuilt=True, progress=progress)
    if parent.card.recipe.bag is None:
        raise BenchbagsError(
            f"{parent.id} has no bags. If each reward in its log is the sum since the previous one, import the log "
            "again with `benchbags make-dataset --from PATH --bagged`."
        )
    episode, slug = parse_count("episode", episode, 0, parent.episodes - 1), make_derived_slug(parent, name, model.name)

    with show_progress(f"Fitting {model.name} to {parent.id}", progress) as callback:
        data = read_data(parent)
        bags, stops, share = BagTable.from_data(data), find_episode_stops(data), 0.5 if check else 1
        output = model.run_entry_point(data, parent.id, scale_progress(callback, 0, share))
        rewards = validate_rewards(output, parent.steps, parent.id).astype(np.float32)
        del data, output  # The check reads its own copy, since the agent may have modified this one.
        holdout = _check_holdout(model, parent, bags, stops, scale_progress(callback, share, share)) if check else None

    relabeled = store_with_rewards(parent, rewards, slug, model.format_command("relabel", parent.id), progress)
    if plot_path:
        from benchbags.reports.dataset_plots import write_reward_plot

        steps = slice(stops[episode - 1] if episode else 0, stops[episode])
        write_reward_plot(
            plot_path, f"{relabeled.id}, episode {episode}", rewards[steps], bags.select_overlapping(steps)[0]
        )
    return RelabelingResult(relabeled, rewards, holdout)


def _validate_plot_path(path: Path) -> Path:
    require_module("matplotlib", "reports", "A plot")
    from benchbags.reports.canvas import FIGURE_FORMATS

    if path.suffix.lower() not in FIGURE_FORMATS or path.is_dir():
        raise BenchbagsError(f"plot must be a file that ends in one of {', '.join(FIGURE_FORMATS)}, not {path}.")
    check_writable(path.parent)
    return path


def _check_holdout(
    model: StandaloneAgent, dataset: Dataset, bags: BagTable, episode_stops: Array, progress: ProgressCallback
) -> HoldoutCheck | None:
    """Fit with the bags of some episodes removed, so that their steps are gaps, and predict those bags' rewards."""
    bag_episodes = episode_stops.searchsorted(bags.stops)
    if len(candidates := np.unique(bag_episodes)) < 2:
        return None
    rng = np.random.default_rng([model.seed, *b"holdout"])
    episodes = np.sort(rng.choice(candidates, max(1, round(_HOLDOUT_FRACTION * len(candidates))), replace=False))
    is_hidden, data = np.isin(bag_episodes, episodes), read_data(dataset)
    assert data.bag_length is not None
    data.rewards[bags.stops[is_hidden] - 1] = data.bag_length[bags.stops[is_hidden] - 1] = 0
    mean_reward, context = BagTable.from_data(data).mean_reward, f"{dataset.id} with the held-out bags hidden"
    estimates = validate_rewards(model.run_entry_point(data, context, progress), dataset.steps, context)
    error, mean_reward_error = (
        float(np.sqrt(np.square(sums - bags.rewards)[is_hidden].mean()))
        for sums in (bags.sum_per_bag(estimates), mean_reward * bags.lengths)
    )
    return HoldoutCheck(episodes.tolist(), int(is_hidden.sum()), error, mean_reward_error)
