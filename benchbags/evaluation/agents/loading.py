"""Loads a baseline or a user's agent for one run."""

import functools
import hashlib
import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchbags import baselines
from benchbags._util.agent_boundary import wrap_agent_errors
from benchbags.baselines import BASELINES, LEARNERS, REWARD_MODELS, get_version
from benchbags.errors import BenchbagsError, require_module, resolve_name
from benchbags.evaluation.agents.isolation import isolate_process_state
from benchbags.evaluation.agents.module_loader import AgentModule, disambiguate_agent_name, find_file
from benchbags.evaluation.agents.object_loader import AgentObject
from benchbags.evaluation.agents.policy_adapters import is_sb3_model
from benchbags.evaluation.agents.source_hash import hash_sources, read_sources
from benchbags.scores.migrations import infer_baseline_version
from benchbags.tracks import DEFAULT_TRACK, TRACKS
from benchbags.tracks.credit import Credit

_POLICY_SUFFIXES = ".zip", ".pt2", ".safetensors"


@dataclass(frozen=True)
class Agent:
    name: str
    code: Any
    """The module or object that has the agent's entry points."""
    defaults: Mapping[str, Any]
    source_hash: str | None
    reference: bool = False
    version: str | None = None
    """A baseline's version, which identifies it. For a baseline, `source_hash` is only provenance."""


class AgentLoader:
    """A picklable loader that loads an agent again for each run.

    `spec` is a baseline's name, a file or module name with an optional `:object`, or a Python object. `learner` names
    a learner to train on the rewards that the agent's `assign_credit` returns. `default_track` is the track of a
    function that is not named after an entry point.
    """

    def __init__(self, spec: Any, learner: str | None = None, default_track: str = DEFAULT_TRACK) -> None:
        self.default_track = default_track
        self.learner = learner and resolve_name("learner", learner, LEARNERS)
        self.source: str | AgentModule | AgentObject
        name = spec.lower().replace("_", "-") if isinstance(spec, str) else None
        # A baseline that is newer than release 0.2.0 must not replace a user's file of the same name.
        if name in BASELINES and (infer_baseline_version(spec, format_version=2) or not find_file(spec)):
            self.source = name
        elif isinstance(spec, str | Path):
            if Path(spec).suffix.lower() in _POLICY_SUFFIXES and Path(spec).expanduser().is_file():
                raise _make_policy_error(str(spec))
            self.source = AgentModule(str(spec.absolute()) if isinstance(spec, Path) else spec)
        elif _is_trained_policy(spec):  # Checked before hashing, which for a library's model reads the whole library.
            raise _make_policy_error(getattr(spec, "__name__", type(spec).__name__))
        else:
            self.source = AgentObject(spec)

    @property
    def is_baseline(self) -> bool:
        return isinstance(self.source, str)

    @property
    def has_source(self) -> bool:
        """Whether `spec` is a baseline, an object, or the name of a file or module that exists."""
        return not isinstance(self.source, AgentModule) or self.source.path is not None

    @contextmanager
    def load(self, seed: int, threads: int) -> Iterator[Agent]:
        """Yield the agent for one run. Its changes to the process's state are undone when the block ends."""
        with isolate_process_state(seed, threads), ExitStack() as stack:
            if isinstance(self.source, str):
                agent = _load_baseline_agent(self.source)
            elif isinstance(self.source, AgentModule):
                stack.enter_context(self.source.isolate())
                agent = _make_agent(*self.source.load(), self.source.hash, self.default_track)
            else:
                code = stack.enter_context(self.source.isolate())
                name = disambiguate_agent_name(getattr(code, "__name__", type(code).__name__))
                agent = _make_agent(name, code, self.source.hash, self.default_track)
            yield self._attach_learner(agent, self.learner) if self.learner else agent

    def _attach_learner(self, agent: Agent, learner: str) -> Agent:
        if not (agent.name in REWARD_MODELS if self.is_baseline else Credit.supports_agent(agent.code)):
            raise BenchbagsError(
                f"--learner needs a reward model, and {agent.name} is not one. Give one of "
                f"{', '.join(REWARD_MODELS)}, or an agent with {Credit.format_signature()}."
            )
        if self.is_baseline:
            return _load_baseline_agent(f"{agent.name}-{learner}")
        require_module("torch", "train", "--learner")
        from benchbags.baselines.composition import combine_with_learner

        def assign_one_seed(data: Any, run: Any) -> Any:
            return agent.code.assign_credit_seeds(data, [run])[0]

        code = combine_with_learner(learner, getattr(agent.code, Credit.entry_point, assign_one_seed), agent.defaults)
        identity = f"{agent.source_hash} {learner} {get_version(learner)}"
        source_hash = agent.source_hash and hashlib.sha256(identity.encode()).hexdigest()
        return _make_agent(f"{agent.name}+{learner}", code, source_hash)


def _load_baseline_agent(name: str) -> Agent:
    code, module = baselines.load_baseline(name)
    parts = () if name in baselines.STANDALONE_BASELINES else code.PARTS
    agent = _make_agent(name, code, _hash_baseline_source(module, *parts))
    return replace(agent, reference=baselines.is_privileged(name), version=get_version(name))


@functools.cache
def _hash_baseline_source(*parts: Any) -> str | None:
    return hash_sources({path: text for part in parts for path, text in read_sources(part).items()})


def _make_agent(name: str, code: Any, source_hash: str | None, default_track: str = DEFAULT_TRACK) -> Agent:
    with wrap_agent_errors("import"):
        code = code() if inspect.isclass(code) else code
    defaults = getattr(code, "DEFAULTS", None)
    if _is_trained_policy(code):
        raise _make_policy_error(name)
    if not _has_entry_point(code) and callable(code):
        # A bare function is the entry point that it is named after, or else that of the default track.
        module_globals = getattr(code, "__globals__", {})
        defaults = defaults or module_globals.get("DEFAULTS")
        entry_point = getattr(code, "__name__", "")
        if not _has_entry_point(SimpleNamespace(**{entry_point: code})):
            entry_point = TRACKS[default_track].entry_point
        code = SimpleNamespace(**{entry_point: code}, USES=getattr(code, "USES", module_globals.get("USES")))
    if not _has_entry_point(code):
        signatures = " or ".join(track.format_signature() for track in TRACKS.values())
        raise BenchbagsError(f"The agent {name} has no entry point. Define {signatures}, or run `benchbags new-agent`.")
    if not isinstance(defaults or {}, Mapping):
        raise BenchbagsError(f"DEFAULTS of {name} must be a dict of settings, not {type(defaults).__name__}.")
    return Agent(name, code, defaults or {}, source_hash)


def _has_entry_point(code: Any) -> bool:
    return any(track.supports_agent(code) for track in TRACKS.values())


def _is_trained_policy(code: Any) -> bool:
    """Return whether `code` is a model, or a function that takes one argument. An entry point takes at least two."""
    if inspect.isclass(code) or _has_entry_point(code):
        return False
    if is_sb3_model(code) or hasattr(code, "graph_signature"):  # the latter is a program of torch.export
        return True
    try:
        signature = inspect.signature(getattr(code, "forward", code))
    except (TypeError, ValueError):
        return False
    return _accepts_arguments(signature, 1) and not _accepts_arguments(signature, 2)


def _accepts_arguments(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True


def _make_policy_error(name: str) -> BenchbagsError:
    return BenchbagsError(
        f"{name} looks like a trained policy. An agent is code that trains one, such as "
        f"{TRACKS[DEFAULT_TRACK].format_signature()}. To score a policy, run `benchbags score POLICY --task TASK`, or "
        "in Python benchbags.score_policy(policy, task)."
    )
