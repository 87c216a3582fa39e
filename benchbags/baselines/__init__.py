"""The registry of baselines. Each is an ordinary agent, with an entry point for each track that it supports."""

import importlib
from types import ModuleType
from typing import Any, NamedTuple

from benchbags._util.system_info import set_openmp_spin_count
from benchbags.errors import require_module
from benchbags.tracks.curation import Curation, FixedCloner


class BaselineSpec(NamedTuple):
    """A baseline or a component of one. Tables and the site show its `title`, `description` and `citation`.

    Attributes:
        import_path: `module` or `module:object` in this package. It is imported on demand, because torch loads slowly.
        is_original: Whether the method was designed for this benchmark, and is not from a paper.
        is_privileged: Whether it receives ground truth that other agents do not. Its results are shown but not ranked.
        version: Incremented whenever the outputs change for the same settings and seed.
    """

    import_path: str
    title: str
    description: str
    citation: str = ""
    is_original: bool = False
    is_privileged: bool = False
    requires_torch: bool = True
    version: int = 1


_BCND = 'Sasaki and Yamashina, "Behavioral Cloning from Noisy Demonstrations", 2021'
_COUNTER_BC = 'Sagheb and Losey, "Counterfactual Behavior Cloning", 2025'
_DRIL = 'Brantley et al., "Disagreement-Regularized Imitation Learning", 2020'
_DWBC = 'Xu et al., "Discriminator-Weighted Offline Imitation Learning from Suboptimal Demonstrations", 2022'
_FLOW = 'Lipman et al., "Flow Matching for Generative Modeling", 2023; Chi et al., "Diffusion Policy", 2023'
_GAIL = 'Ho and Ermon, "Generative Adversarial Imitation Learning", 2016'
_IQL = 'Kostrikov et al., "Offline Reinforcement Learning with Implicit Q-Learning", 2022'
_ISW_BC = 'Li et al., "Imitation Learning from Imperfection: Theoretical Justifications and Algorithms", 2023'
_RBC = 'Liu et al., "Robust Imitation Learning from Corrupted Demonstrations", 2022'
_RBT = 'Tang et al., "Reinforcement Learning from Bagged Reward", 2025'
_SAC = 'Haarnoja et al., "Soft Actor-Critic", 2018'
_WU = 'Wu et al., "Imitation Learning from Imperfect Demonstration", 2019'

LEARNERS = {
    "sac": BaselineSpec("learners.sac:PAPER", "SAC", "Soft actor-critic, with the settings of RBT's paper.", _SAC),
    "lean-sac": BaselineSpec("learners.sac:LEAN", "Lean SAC", "Soft actor-critic, tuned for low compute.", _SAC),
    "norm-sac": BaselineSpec(
        "learners.norm_sac:PRESET", "Norm SAC", "Soft actor-critic with normalized inputs and rewards.", _SAC, version=2
    ),
    "iql": BaselineSpec("learners.iql:PRESET", "IQL", "Implicit Q-learning, with advantage-weighted cloning.", _IQL),
}
REWARD_MODELS = {
    "even-split": BaselineSpec(
        "rewards.nonparametric:EvenSplit", "Even split", "Splits each bag's reward evenly among its steps."
    ),
    "linear": BaselineSpec(
        "rewards.linear:Linear", "Linear", "Ridge regression of the bags' rewards on next states and squared actions."
    ),
    "ircr": BaselineSpec(
        "rewards.nonparametric:IRCR",
        "IRCR",
        "Gives all steps of a bag the same reward: an even split, or for a learner the scaled sum.",
        'Gangwani et al., "Learning Guidance Rewards with Trajectory-space Smoothing", 2020',
        version=2,
    ),
    "rrd": BaselineSpec(
        "rewards.rrd:RRD",
        "RRD",
        "Fits a network so that its mean over a sample of a bag's steps matches the bag's mean.",
        'Ren et al., "Learning Long-Term Reward Redistribution via Randomized Return Decomposition", 2022',
        version=2,
    ),
    "diaster": BaselineSpec(
        "rewards.diaster:Diaster",
        "Diaster",
        "Fits a GRU to the returns of parts of a bag, and a network to the GRU's first differences.",
        'Lin et al., "Episodic Return Decomposition by Difference of Implicitly Assigned Sub-Trajectory Reward", 2024',
    ),
    "rbt": BaselineSpec(
        "rewards.rbt:RBT", "RBT", "Fits a transformer whose step rewards sum to the bag rewards.", _RBT, version=3
    ),
    "rbt-small": BaselineSpec("rewards.rbt:SmallRBT", "Small RBT", "RBT, sized to train on a CPU.", _RBT, version=3),
    "bagfit": BaselineSpec(
        "rewards.bagfit:Bagfit", "Bagfit", "Fits a small, sparse network to complete bags.", is_original=True, version=2
    ),
    "oracle": BaselineSpec(
        "rewards.nonparametric:Oracle", "Oracle", "Receives the true reward of every step.", is_privileged=True
    ),
}
STANDALONE_BASELINES = {
    "random": BaselineSpec("random_policy", "Random", "Takes uniformly random actions.", requires_torch=False),
    "expert": BaselineSpec(
        "expert", "Expert", "The demonstrator whose return scores 100.", is_privileged=True, requires_torch=False
    ),
    "bc": BaselineSpec("cloning.bcnd:BC_AGENT", "BC", "Clones every step, with the network of BCND's paper."),
    "bc-large": BaselineSpec("cloning.bcnd:BC_LARGE_AGENT", "Large BC", "Clones every step, with a larger network."),
    "bcnd": BaselineSpec(
        "cloning.bcnd:BCND_AGENT", "BCND", "Weights each step by its density under the last round's ensemble.", _BCND
    ),
    "bcnd-large": BaselineSpec("cloning.bcnd:BCND_LARGE_AGENT", "Large BCND", "BCND with Large BC's network.", _BCND),
    "rbc": BaselineSpec("cloning.rbc", "RBC", "Clones by a median-of-means tournament against an adversary.", _RBC),
    "counter-bc": BaselineSpec(
        "cloning.counter_bc", "Counter-BC", "Clones the most likely actions near each demonstrated one.", _COUNTER_BC
    ),
    "mixture-bc": BaselineSpec(
        "cloning.mixture",
        "Mixture BC",
        "Discards other demonstrators' episodes, and weights each step by its probability of being clean.",
        is_original=True,
    ),
    "flow-bc": BaselineSpec("cloning.flow", "Flow BC", "Clones chunks of actions by flow matching.", _FLOW),
    "median-flow-bc": BaselineSpec(
        "repair.median_filter:AGENT",
        "Median + Flow BC",
        "Flow BC, after a median filter has replaced outliers.",
    ),
    "idm-flow-bc": BaselineSpec(
        "repair.inverse_dynamics:AGENT",
        "IDM + Flow BC",
        "Flow BC, after a linear inverse dynamics model has replaced outlying actions.",
    ),
    "robust-flow-bc": BaselineSpec(
        "repair.posterior:AGENT",
        "Robust Flow BC",
        "Flow BC, on actions corrected by a cross-fitted inverse dynamics model where they are probably corrupted.",
        is_original=True,
    ),
    "oracle-bc": BaselineSpec(
        "cloning.oracle_bc", "Oracle BC", "Clones only the best demonstrator's uncorrupted steps.", is_privileged=True
    ),
    "gail": BaselineSpec(
        "interactive.gail:AGENT", "GAIL", "Rewards steps that a discriminator classifies as demonstrations.", _GAIL
    ),
    "dril": BaselineSpec(
        "interactive.dril:AGENT", "DRIL", "Clones, and rewards steps where an ensemble of clones agrees.", _DRIL
    ),
    "2iwil": BaselineSpec(
        "interactive.two_iwil:AGENT", "2IWIL", "GAIL, with each step weighted by its predicted confidence.", _WU
    ),
    "ic-gail": BaselineSpec(
        "interactive.ic_gail:AGENT", "IC-GAIL", "GAIL, with the steps labeled bad mixed into the learner's own.", _WU
    ),
    "t-rex": BaselineSpec(
        "interactive.t_rex:AGENT",
        "T-REX",
        "Learns a reward that explains the episodes' ranks.",
        'Brown et al., "Extrapolating Beyond Suboptimal Demonstrations via Inverse Reinforcement Learning from '
        'Observations", 2019',
    ),
    "dwbc": BaselineSpec(
        "interactive.dwbc:AGENT", "DWBC", "Weights cloning by a discriminator that sees the policy's density.", _DWBC
    ),
    "isw-bc": BaselineSpec(
        "interactive.isw_bc:AGENT", "ISW-BC", "Weights cloning by the density ratio of the steps labeled good.", _ISW_BC
    ),
    "mixture-rex": BaselineSpec(
        "interactive.mixture_rex:AGENT",
        "Mixture REX",
        "Fine-tunes Mixture BC's policy on a reward that it learns by adding noise to that policy.",
        is_original=True,
    ),
    "oracle-gail": BaselineSpec(
        "interactive.gail:ORACLE_AGENT", "Oracle GAIL", "GAIL on the steps of Oracle BC.", _GAIL, is_privileged=True
    ),
    "random-scores": BaselineSpec(
        "curation.random_scores", "Random scores", "Keeps a random half of the steps.", requires_torch=False
    ),
    "episode-length": BaselineSpec(
        "curation.episode_length", "Episode length", "Scores each step by its episode's length.", requires_torch=False
    ),
    "bc-loss": BaselineSpec(
        "curation.bc_loss", "BC loss", "Scores each step by its density under a cloned policy.", version=2
    ),
    "knn-agreement": BaselineSpec(
        "curation.knn_agreement",
        "k-NN agreement",
        "Compares each action with the median action of the nearest states in other episodes.",
        requires_torch=False,
        version=2,
    ),
    "deminf": BaselineSpec(
        "curation.deminf",
        "DemInf",
        "Scores each step by its contribution to the mutual information between states and actions.",
        'Hejna et al., "Robot Data Curation with Mutual Information Estimators", 2025',
        version=2,
    ),
    "bcnd-weights": BaselineSpec(
        "curation.bcnd_weights",
        "BCND weights",
        "Scores each step by its weight after BCND's last round.",
        _BCND,
        version=2,
    ),
    "mixture-posterior": BaselineSpec(
        "curation.mixture_posterior",
        "Mixture posterior",
        "Scores each step by its probability of being clean, under a policy that was not trained on it.",
        is_original=True,
        version=2,
    ),
    "oracle-scores": BaselineSpec(
        "curation.oracle_scores",
        "Oracle scores",
        "Scores the best demonstrator's uncorrupted steps above all others.",
        is_privileged=True,
        requires_torch=False,
    ),
}
_COMPOSED_BASELINES = {
    "-".join(filter(None, (model, learner))): (model, learner)
    for model in (None, *REWARD_MODELS)
    for learner in (None, *LEARNERS)
    if model or learner
}
BASELINES = (*STANDALONE_BASELINES, *_COMPOSED_BASELINES)


def is_privileged(name: str) -> bool:
    return name in BASELINES and get_baseline_spec(name).is_privileged


def get_version(name: str) -> str:
    """Return a baseline's version. A reward model with a learner has both of theirs, as in "2.1"."""
    return ".".join(str(spec.version) for spec in _get_component_specs(name))


def _get_component_specs(name: str) -> list[BaselineSpec]:
    if name in STANDALONE_BASELINES:
        return [STANDALONE_BASELINES[name]]
    return [table[key] for table, key in zip((REWARD_MODELS, LEARNERS), _COMPOSED_BASELINES[name], strict=True) if key]


def get_baseline_spec(name: str) -> BaselineSpec:
    """Return a baseline's spec. A composed baseline has the text of both components, and the first one's flags."""
    if name in STANDALONE_BASELINES:
        return STANDALONE_BASELINES[name]
    specs = _get_component_specs(name)
    suffix = " It receives each bag's reward on the bag's last step." if name in LEARNERS else ""
    return specs[0]._replace(
        import_path="composition",
        title=" + ".join(spec.title for spec in specs),
        description=" ".join(spec.description for spec in specs) + suffix,
        citation="; ".join(spec.citation for spec in specs if spec.citation),
    )


def load_baseline(name: str) -> tuple[Any, ModuleType]:
    """Return a baseline's agent, and the module that defines it."""
    spec = get_baseline_spec(name)
    if spec.requires_torch:
        require_module("torch", "train", f"The baseline {name}")
        set_openmp_spin_count()
    module_name, _, attribute = spec.import_path.partition(":")
    module = importlib.import_module(f"{__name__}.{module_name}")
    if name in _COMPOSED_BASELINES:
        return module.compose_baseline(*_COMPOSED_BASELINES[name]), module
    return getattr(module, attribute) if attribute else module, module


def _load_fixed_cloner() -> FixedCloner:
    require_module("torch", "train", "The curation track")
    set_openmp_spin_count()
    from benchbags.baselines.curation.cloners import train_fixed_cloner

    return train_fixed_cloner


Curation.load_cloner = _load_fixed_cloner
