"""A mixture model that separates a policy's actions from noise of an unknown type."""

import math

import torch
from torch import Tensor

_EM_STEP_SIZE = 0.02  # The weight of each batch in the moving averages of the sufficient statistics.
_MIN_WEIGHT = 1e-3
_MIN_POLICY_WEIGHT = 0.5


class NoiseMixture:
    """One mixture for each run, fitted by online expectation maximization.

    Its components are Student's t with `dof` degrees of freedom around the policy's action, a broad and a narrow
    state-independent Gaussian, and a spike on the previous action. Tensors are (run, component, dimension, example).
    """

    def __init__(self, run_count: int, action_dim: int, dof: float, min_scale: float, device: torch.device) -> None:
        self.weights = torch.tensor([0.75, 0.1, 0.1, 0.05], device=device).view(4, 1, 1).repeat(run_count, 1, 1, 1)
        variances = torch.tensor([0.5, 0.5, 0.05, min_scale**2], device=device)
        self.variances = variances.view(4, 1, 1).repeat(run_count, 1, action_dim, 1)
        self._noise_means = torch.zeros(run_count, 2, action_dim, 1, device=device)
        self._min_variance = min_scale**2
        self._dof = dof
        self._t_exponent = (dof + action_dim) / 2
        # The log of the t's normalizing constant divided by the Gaussian's.
        self._t_constant = math.lgamma(self._t_exponent) - math.lgamma(dof / 2) - action_dim / 2 * math.log(dof / 2)

    def run_em_step(self, actions: Tensor, policy_errors: Tensor, is_repeated: Tensor) -> Tensor:
        """Update the mixture on a batch, and return the posterior probability that each action is the policy's.

        `is_repeated` has the shape (run, 1, example), and marks the actions that equal the previous one exactly.
        """
        noise_errors = actions[:, None] - self._noise_means
        repeat_errors = (~is_repeated).to(actions).expand_as(actions)
        squared_errors = torch.cat((policy_errors[:, None], noise_errors, repeat_errors[:, None]), 1).square_()

        # E step: each component's posterior probability for each action.
        distances = (squared_errors / self.variances).sum(2, keepdim=True)
        t_base = distances[:, 0] / self._dof + 1
        logits = distances * -0.5
        logits[:, 0] = self._t_constant - self._t_exponent * t_base.log()
        logits += self.weights.log() - self.variances.log().sum(2, keepdim=True) / 2
        # Smaller probabilities have no effect, but produce subnormal numbers, which are slow on a CPU.
        posterior = logits.sub_(logits.amax(1, keepdim=True)).clamp_(min=-30).softmax(1)

        # M step: the weights, variances and means. The scale of a t gives outliers less weight.
        squared_errors[:, 0] *= 2 * self._t_exponent / self._dof / t_base
        decayed_weights = self.weights * (1 - _EM_STEP_SIZE)
        torch.add(decayed_weights, posterior.mean(3, keepdim=True), alpha=_EM_STEP_SIZE, out=self.weights)
        batch_variances = (posterior * squared_errors).mean(3, keepdim=True)
        self.variances.mul_(decayed_weights).add_(batch_variances, alpha=_EM_STEP_SIZE)
        self.variances.div_(self.weights).clamp_(min=self._min_variance)
        shifts = (posterior[:, 1:3] * noise_errors).mean(3, keepdim=True)
        self._noise_means.addcdiv_(shifts, self.weights[:, 1:3], value=_EM_STEP_SIZE)
        self.weights.clamp_(min=_MIN_WEIGHT)[:, 0].clamp_(min=_MIN_POLICY_WEIGHT)
        self.weights /= self.weights.sum(1, keepdim=True)
        return posterior[:, 0]
