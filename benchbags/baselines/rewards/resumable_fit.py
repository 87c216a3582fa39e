"""Checkpoints within the single long fit of a reward model to a dataset."""

import itertools
from typing import Any

import torch
from torch import Tensor

from benchbags.baselines.nn.state_dict import export_state, load_state
from benchbags.baselines.rewards.learned import LearnedRewardModel
from benchbags.tracks.run import Run


def make_fit_resumable(model: LearnedRewardModel[Any], run: Run) -> None:
    """Make the first fit of `model` offer a checkpoint after each update, and continue from `run.resumed`.

    A resumed fit samples the batches of the finished updates again and discards them, which restores its generators.
    """
    run_update, update_numbers, saved = model.run_update, itertools.count(1), run.resumed

    def run_or_skip_update(*batch: Tensor) -> Tensor:
        number = next(update_numbers)
        if saved and number <= saved["updates_done"]:
            if number == saved["updates_done"]:
                load_state(model.state, saved)
            return torch.from_numpy(saved["losses"]).to(model.device)
        losses = run_update(*batch)
        run.checkpoint(lambda: export_state(model.state | {"losses": losses, "updates_done": torch.tensor(number)}))
        return losses

    model.run_update = run_or_skip_update  # type: ignore[method-assign]
