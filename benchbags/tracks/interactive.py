"""The interactive track: noisy demonstrations and the auxiliary inputs that the agent declares, but no rewards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from benchbags._util.arrays import Array
from benchbags.datasets.data import Demonstrations
from benchbags.datasets.read import check_has_rewards
from benchbags.datasets.segments import sum_per_episode
from benchbags.errors import BenchbagsError, resolve_name
from benchbags.tracks.imitation import Imitation
from benchbags.tracks.online import Online
from benchbags.tracks.run import Run

AUXILIARY_INPUTS = ("env", "confidence", "ranks")
LABELED_FRACTION = 0.05

_STARTER_SOURCE = '''\
"""An agent for the interactive track: clone the steps labeled good, then search for a linear policy that stays near
their observations."""

import numpy as np

USES = {"env", "confidence"}  # the agent receives only these; "ranks" adds data.ranks
DEFAULTS = {"step_size": 0.02}  # change one with --set step_size=0.1


def imitate_online(data, env, run):
    """Take at most run.steps steps of env, whose rewards are 0, and return a policy for a batch of observations."""
    rng, good = np.random.default_rng(run.seed), data.confidence == 1
    mean, std = data.observations[good].mean(0), data.observations.std(0) + 1e-3
    best_weights, best_distance = np.linalg.lstsq(data.observations[good], data.actions[good])[0], np.inf
    weights, visited = best_weights, [env.reset()[0]]
    for _ in range(run.steps):
        observation, _, terminated, truncated, _ = env.step(visited[-1] @ weights)
        visited.append(observation)
        if terminated or truncated:
            if (distance := np.abs((np.mean(visited, 0) - mean) / std).mean()) < best_distance:
                best_weights, best_distance = weights, distance
            weights = best_weights + rng.normal(0, run.params["step_size"], weights.shape)
            visited = [env.reset()[0]]
    return lambda observations: observations @ best_weights
'''


@dataclass(repr=False, eq=False)
class Labelled(Demonstrations):
    """The `data` of `imitate_online`. Pickled policies may hold one, so the class's name must not change.

    Attributes:
        confidence: If declared in `USES`; float32, shape (steps,). On 5% of the steps it is 1 for an uncorrupted step
            of the best demonstrator and otherwise 0. On the other steps it is NaN.
        ranks: If declared in `USES`; shape (episodes,). The number of episodes with a lower true return.
    """

    def __getattr__(self, name: str) -> Array:
        advice = f" Ask for it in the agent's USES, as in USES = {{{name!r}}}." if name in AUXILIARY_INPUTS[1:] else ""
        raise AttributeError(f"data has no {name}.{advice}")

    def __getitem__(self, step_indices: int | slice | Array) -> dict[str, Array]:
        steps = {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray) and name != "ranks"}
        return {name: array[step_indices] for name, array in steps.items()}


class Interactive(Online, Imitation):
    description = "a policy from noisy demonstrations and the extra inputs that the agent declares, without rewards."
    entry_point = "imitate_online"
    argument_names = "data, env"
    uses_datasets = True
    needs_bags = False
    episodes = 20
    steps = 50_000
    full_steps = None
    starter_source = _STARTER_SOURCE

    @classmethod
    def get_entry_point(cls, agent: Any) -> str:
        return cls.entry_point if cls.has_entry_point(agent) else Imitation.entry_point

    @classmethod
    def get_auxiliary_inputs(cls, agent: Any) -> tuple[str, ...]:
        if (declared := getattr(agent, "USES", None)) is None:
            return ("env",) if cls.has_entry_point(agent) else ()
        names = [declared] if isinstance(declared, str) else declared
        if not isinstance(names, set | frozenset | list | tuple | dict):
            raise BenchbagsError(f'USES must be a set of names, as in USES = {{"env", "ranks"}}, not {declared!r}.')
        requested = {resolve_name("name in USES", str(name), AUXILIARY_INPUTS) for name in names}
        if "env" in requested and not cls.has_entry_point(agent):
            raise BenchbagsError(f"USES contains 'env', but imitate has no env. Define {cls.format_signature()}.")
        return tuple(name for name in AUXILIARY_INPUTS if name in requested)

    def train_agent(self, agent: Any, runs: Sequence[Run]) -> Iterator[Any]:
        self._read_declarations(agent)
        return super().train_agent(agent, runs)

    def train_stack(self, baseline: Any, tracks: Sequence[Self], runs: Sequence[Run]) -> Iterator[Any]:
        for track in tracks:
            track._read_declarations(baseline)
        return super().train_stack(baseline, tracks, runs)

    def prepare_inputs(self, runs: Sequence[Run], together: bool) -> tuple[Any, ...]:
        (data,) = Imitation.prepare_inputs(self, runs, together)
        return data, *self._prepare_env_argument([self] * len(runs), runs, together)

    def prepare_stacked_inputs(self, tracks: Sequence[Self], runs: Sequence[Run]) -> tuple[Any, ...]:
        data = [Imitation.prepare_inputs(track, [run], True)[0] for track, run in zip(tracks, runs, strict=True)]
        return data, *self._prepare_env_argument(tracks, runs, True)

    def _read_declarations(self, agent: Any) -> None:
        self._uses, self._takes_env = self.get_auxiliary_inputs(agent), self.has_entry_point(agent)

    def _prepare_env_argument(self, tracks: Sequence[Self], runs: Sequence[Run], together: bool) -> tuple[Any, ...]:
        if "env" in self._uses:
            return (self.prepare_envs(tracks, runs, together),)
        for run in runs:
            run.steps = None
        return (None,) if self._takes_env else ()

    def get_demonstrations(self, run: Run) -> Labelled:
        data, step_indices = Labelled(**vars(super().get_demonstrations(run))), self.get_draw_slice(run.seed)
        if "confidence" in self._uses:
            vars(data)["confidence"] = self._sample_confidence(run.seed)
        if "ranks" in self._uses:
            assert self.dataset
            check_has_rewards(self.dataset, "Ranking episodes by return")
            returns = sum_per_episode(data, self.load_truth().rewards[step_indices])
            vars(data)["ranks"] = np.sort(returns).searchsorted(returns)
        return data

    def export_state(self) -> dict[str, Array]:
        return super().export_state() if "env" in self._uses else {}

    def _sample_confidence(self, seed: int) -> Array:
        """Return the labels. The labeled steps depend only on the data, so every agent receives the same ones."""
        assert self.dataset
        good = self.get_good_steps(seed)
        rng = np.random.default_rng([int(self.dataset.fingerprint, 16), self.get_draw_slice(seed).start])
        labeled = rng.permutation(len(good)) < max(1, round(LABELED_FRACTION * len(good)))
        return np.where(labeled, good, np.nan).astype(np.float32)
