"""The offline loop: label a bagged dataset with a reward model, then update the learner on it."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from benchbags._util.progress import scale_progress
from benchbags.baselines.learners.base import LearnerContext, LearnerSettings, LearnerSpec, Trainer, Transitions
from benchbags.baselines.nn.sampling import gather_batch
from benchbags.baselines.nn.state_dict import export_state, load_state, prefix_keys
from benchbags.baselines.rewards.base import RewardModelFactory
from benchbags.datasets.data import Data, list_draws
from benchbags.tasks.actions import ActionRange
from benchbags.tasks.scoring import Policy
from benchbags.tracks.run import Run

_UPDATES_PER_ROUND = 1_000
_LABELING_PROGRESS_FRACTION = 0.2


def learn_offline(
    data: Data | Sequence[Data],
    runs: Sequence[Run],
    settings: LearnerSettings,
    spec: LearnerSpec,
    create_model: RewardModelFactory,
) -> list[Policy]:
    """Train each run on `data`, which is one dataset for all runs or one for each."""
    datasets, first_run, device = list_draws(data, len(runs)), runs[0], torch.device(runs[0].device)
    bounds, sizes = ActionRange.from_space(datasets[0].action_space), [len(dataset) for dataset in datasets]
    dims = datasets[0].observations.shape[1], datasets[0].actions.shape[1]
    context = LearnerContext(*dims, [run.seed for run in runs], first_run.steps or 0, device)
    learner = spec.create_learner(settings, context)
    labels, updates_done = torch.zeros(len(runs), max(sizes)), torch.tensor(0)
    state = {"labels": labels, "updates_done": updates_done} | prefix_keys(learner=learner.state)
    load_state(state, first_run.resumed)
    if not first_run.resumed:
        model = create_model(runs, *dims)
        estimates = model.assign_credit(data, scale_progress(first_run.progress, 0, _LABELING_PROGRESS_FRACTION))
        for run_labels, dataset, run_estimates in zip(labels, datasets, estimates, strict=True):
            run_labels[: len(dataset)] = torch.from_numpy(model.to_learner_rewards(dataset, run_estimates))
    for run_index, dataset in enumerate(datasets):
        learner.observe_data(run_index, dataset, labels[run_index, : len(dataset)].numpy())

    tables, offsets = _concatenate_datasets(datasets, bounds, settings.discount, device)
    rewards = labels.to(device)

    def get_transitions(steps: Tensor) -> Transitions:
        rows = steps + offsets
        states, actions, next_states, discounts = (gather_batch(table, rows) for table in tables)
        return Transitions(states, actions, rewards.gather(1, steps)[:, None], next_states, discounts)

    trainer = Trainer(learner, runs, settings, context, get_transitions)
    report_progress = scale_progress(first_run.progress, _LABELING_PROGRESS_FRACTION, 1 - _LABELING_PROGRESS_FRACTION)
    for start in range(int(updates_done), context.update_count, _UPDATES_PER_ROUND):
        stop = min(start + _UPDATES_PER_ROUND, context.update_count)
        wait_for_metrics = trainer.start_updates(start, stop - start, sizes, "in update {:,}", start + 1)
        updates_done.fill_(stop)
        for run, run_metrics in zip(runs, wait_for_metrics(), strict=True):
            run.log({"step": stop, **run_metrics})
        first_run.checkpoint(lambda: export_state(state))
        report_progress(stop / context.update_count)
    return [replace(learner.export_policy(run_index), bounds=bounds) for run_index in range(len(runs))]


def _concatenate_datasets(
    datasets: Sequence[Data], bounds: ActionRange, discount: float, device: torch.device
) -> tuple[list[Tensor], Tensor]:
    """Return the states, actions, next states and discounts of the distinct datasets, and each run's first row."""
    distinct = {id(data): data for data in datasets}
    starts = dict(zip(distinct, itertools.accumulate(map(len, distinct.values()), initial=0), strict=False))
    fields = [
        (
            data.observations,
            bounds.to_unit(data.actions),
            data.next_observations,
            discount * ~data.terminations[:, None],
        )
        for data in distinct.values()
    ]
    # A single dataset is not copied on a CPU.
    arrays = fields[0] if len(fields) == 1 else map(np.concatenate, zip(*fields, strict=True))
    tables = [torch.from_numpy(array).to(device, torch.float32) for array in arrays]
    return tables, torch.tensor([[starts[id(data)]] for data in datasets], device=device)
