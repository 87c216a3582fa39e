"""Behavior cloning of discrete actions, with a categorical policy instead of a Gaussian one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from torch import Tensor

from benchbags.baselines.cloning.cloner import Cloner
from benchbags.baselines.nn.demonstration_tensors import DemonstrationTensors
from benchbags.baselines.nn.networks import StackedMLP
from benchbags.baselines.nn.training_loop import check_finite
from benchbags.datasets.data import Demonstrations, list_draws
from benchbags.tasks.actions import Choices
from benchbags.tasks.policies import NetworkPolicy


class OneHotDemonstrationTensors(DemonstrationTensors):
    """Demonstrations whose `actions` are one-hot vectors. `data` keeps the original integer actions."""

    def __init__(self, data: Demonstrations | Sequence[Demonstrations], run_count: int, device: str) -> None:
        draws = list_draws(data)
        unit_box = Box(-1, 1, (int(draws[0].action_space.n),))
        super().__init__([replace(draw.one_hot(), action_space=unit_box) for draw in draws], run_count, device)
        self.data = draws * (run_count // len(draws))


class StackedCategoricals:
    """Policies with an MLP for the logits. Tensors are (member, feature, example)."""

    def __init__(self, network: StackedMLP, choices: Choices) -> None:
        self.network, self.parameters, self._choices = network, network.parameters, choices

    def log_prob(self, states: Tensor, actions: Tensor) -> Tensor:
        """Return log pi(a|s) of one-hot `actions`, as (member, 1, example)."""
        return (self.network(states).log_softmax(1) * actions).sum(1, keepdim=True)

    def export_policy(self, members: slice, normalizer: Any, bounds: Any) -> NetworkPolicy:
        """Return a policy that takes the action with the highest mean probability under `members`."""
        return replace(self.network.export_policy(members, normalizer=normalizer), choices=self._choices)


class CategoricalCloner(Cloner[Any]):
    """A mixin that adapts a `Cloner` whose loss needs only `log_prob` to discrete actions."""

    pairs_type = OneHotDemonstrationTensors

    def create_policies(self, rngs: Sequence[np.random.Generator], extra_input_dim: int = 0) -> Any:
        sizes = self.get_layer_sizes(extra_input_dim, self.pairs.action_dim)
        network = StackedMLP(sizes, self.settings.activation, rngs, self.device)
        return StackedCategoricals(network, Choices.from_space(self.pairs.data[0].action_space))

    def finish_training(self) -> list[NetworkPolicy]:
        # The argmax of NaN logits is finite, so the base class's check of the actions would miss a divergence.
        biases = self.policies.network.biases[-1].detach()
        check_finite(biases[None], self.runs, "cloning", "within {:,} updates", self.update_count)
        return super().finish_training()
