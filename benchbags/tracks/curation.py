"""The curation track: score each step of noisy demonstrations, so that a fixed cloner trains on the best half."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from benchbags._util.agent_boundary import validate_step_values
from benchbags._util.arrays import Array
from benchbags.datasets.data import Demonstrations
from benchbags.datasets.read import is_truth_withheld
from benchbags.datasets.segments import find_episode_lengths, sum_per_episode
from benchbags.tasks.scoring import Policy
from benchbags.tracks.imitation import Imitation
from benchbags.tracks.run import Run

KEPT_PERCENT = 50
PRECISION_METRICS = {percent: f"precision_at_{percent}" for percent in range(10, 101, 10)}
"""The metric that holds the fraction of good steps, for each percentage of the highest-scored steps."""
AUROC_TITLES = {"step_auroc": "Step AUROC", "episode_auroc": "Episode AUROC"}

FixedCloner = Callable[[Demonstrations, Array, Run], Policy]
"""Trains a policy on the steps with the given indices."""

_TIE_BREAKING_SALT = 0xC0DE  # Every score depends on it.

_STARTER_SOURCE = '''\
"""An agent for the curation track: a step is good if a smooth regression on the observation predicts its action."""

import numpy as np

DEFAULTS = {"features": 200}  # change one with --set features=500


def score_steps(data, run):
    """Return one finite score per step. The harness clones the half with the highest scores."""
    states = (data.observations - data.observations.mean(0)) / (data.observations.std(0) + 1e-3)
    projection = np.random.default_rng(run.seed).normal(size=(states.shape[1], run.params["features"]))
    features = np.tanh(states @ projection / np.sqrt(states.shape[1]) + np.linspace(-1, 1, projection.shape[1]))
    actions = data.one_hot().actions
    predictions = features @ np.linalg.lstsq(features, actions)[0]
    return -np.square(predictions - actions).sum(1)
'''


class Curation(Imitation):
    """The agent receives the same inputs as on the imitation track, and the policy of the fixed cloner is ranked.

    Attributes:
        load_cloner: Returns the fixed cloner. `benchbags.baselines` sets it, since this layer cannot import that one.
    """

    description = "a score for each step of noisy demonstrations. A fixed cloner trains on the best half."
    entry_point = "score_steps"
    outputs_policy = False
    episodes = 10
    starter_source = _STARTER_SOURCE
    load_cloner: ClassVar[Callable[[], FixedCloner]]

    def prepare_inputs(self, runs: Sequence[Run], together: bool) -> tuple[Any, ...]:
        # Load the cloner first, so that a missing torch is reported before the agent trains.
        self._train_cloner, self._device = Curation.load_cloner(), runs[0].device
        return super().prepare_inputs(runs, together)

    def measure_output(self, output: Any, seed: int) -> dict[str, Any]:
        data = self.get_draw(seed).to_demonstrations()
        scores = validate_scores(output, len(data), self.format_run_name(seed))
        order = sort_steps(scores, seed)
        metrics = self._compute_metrics(data, scores, order, seed)
        # Sorted indices make the policy depend only on which steps are kept.
        policy = self._train_cloner(data, np.sort(select_top(order, KEPT_PERCENT)), Run(seed, self._device))
        return super().measure_output(policy, seed) | {"metrics": metrics}

    def _compute_metrics(self, data: Demonstrations, scores: Array, order: Array, seed: int) -> dict[str, float | None]:
        """Compare the scores with the answer key. A dataset without one has no metrics."""
        assert self.dataset
        if is_truth_withheld(self.dataset) or not self.dataset.card.has_true_rewards:
            return {}
        is_good = self.get_good_steps(seed)
        is_mixed = np.ptp(self.load_truth().demonstrator[self.get_draw_slice(seed)]) > 0
        return {
            "step_auroc": compute_auroc(scores, is_good),
            "episode_auroc": compute_episode_auroc(data, scores, is_good) if is_mixed else None,
            **{name: float(is_good[select_top(order, percent)].mean()) for percent, name in PRECISION_METRICS.items()},
        }


def validate_scores(output: Any, step_count: int, context: str) -> Array:
    return validate_step_values(output, step_count, f"On {context}, score_steps", "score")


def sort_steps(scores: Array, seed: int) -> Array:
    """Return the step indices from the highest score to the lowest, with ties in a random order."""
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_TIE_BREAKING_SALT,)))
    return np.lexsort((rng.permutation(len(scores)), -scores))


def select_top(order: Array, percent: int) -> Array:
    """Return the first `percent` percent of `order`, rounded up."""
    return order[: -(-len(order) * percent // 100)]


def compute_auroc(scores: Array, is_good: Array) -> float | None:
    """Return the probability that a good item outscores a bad one, where a tie counts half. None lacks either kind."""
    if is_good.all() or not is_good.any():
        return None
    return float(_count_lower(scores[~is_good], scores[is_good]).mean() / np.count_nonzero(~is_good))


def compute_episode_auroc(data: Demonstrations, scores: Array, is_good: Array) -> float | None:
    """Return the AUROC of the mean rank of each episode's steps. An episode is good if it has a good step."""
    lengths = find_episode_lengths(data)
    mean_ranks = sum_per_episode(data, _count_lower(scores, scores)) / lengths
    return compute_auroc(mean_ranks, sum_per_episode(data, is_good) > 0)


def _count_lower(values: Array, thresholds: Array) -> Array:
    """Return the number of `values` below each threshold, plus half of the number equal to it."""
    values = np.sort(values)
    return (values.searchsorted(thresholds, "left") + values.searchsorted(thresholds, "right")) / 2
