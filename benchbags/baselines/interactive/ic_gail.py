"""IC-GAIL: Wu et al., "Imitation Learning from Imperfect Demonstration", 2019.

A mixture of the learner's steps and the steps labeled bad must match the unlabeled demonstrations, so the learner
converges to the remaining component: the good steps.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from pydantic import Field

from benchbags.baselines.interactive.discriminators import get_confidences
from benchbags.baselines.interactive.gail import GAIL, GAILSettings, SamplingWeights


class ICGAILSettings(GAILSettings):
    least_share: float = Field(default=0.7, gt=0, le=1, description="tau, the learner's minimum mixture weight")


class ICGAIL(GAIL[ICGAILSettings]):
    settings_type = ICGAILSettings
    uses: ClassVar[set[str]] = {"env", "confidence"}

    def compute_sampling_weights(self) -> Sequence[SamplingWeights]:
        weights = []
        for confidence in get_confidences(self.pairs).astype(float):
            is_unlabeled, is_bad = np.isnan(confidence), np.nan_to_num(1 - confidence)
            learner_weight = max(float(np.nanmean(confidence)), self.settings.least_share)
            negative = (1 - learner_weight) * is_bad / (is_bad.sum() or 1)
            weights.append(SamplingWeights(is_unlabeled / is_unlabeled.sum(), negative))
        return weights


AGENT = ICGAIL.make_agent()
