"""No run affects another, for every form of agent and with or without worker processes."""

import importlib
import multiprocessing
import os
import sys
import textwrap
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from benchbags import AgentError, BenchbagsError, evaluate, make_dataset

ENV_SOURCE = """
import gymnasium, numpy as np
with open("executed", "a") as file:
    file.write("x")

class Line(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.x, {}

    def step(self, action):
        if action[0] == 0.3125:
            raise RuntimeError("the solver failed")
        return self.x, -float(abs(action - self.x)[0]), False, False, {}

def act(observations):
    return observations

gymnasium.register("Line-v0", Line, max_episode_steps=5)
"""


@pytest.fixture(autouse=True)
def unload_user_modules(workspace):
    registry = dict(gymnasium.registry)
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(workspace)):
            del sys.modules[name]
    for env_id in gymnasium.registry.keys() - registry.keys():
        del gymnasium.registry[env_id]


@pytest.fixture(autouse=True)
def skip_shipped_results(workspace, monkeypatch):
    """Skip reading the shipped results, which would take most of the time."""
    monkeypatch.setattr("benchbags.evaluation.merging.REFERENCE_RESULTS", workspace / "none")
    monkeypatch.setattr("benchbags.scores.leaderboards.REFERENCE_RESULTS", workspace / "none")


@pytest.fixture
def bagged_dataset():
    return make_dataset(task="hopper", bag=10, steps=60, progress=False)


def write_file(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text))


def evaluate_errors(agent, dataset, **options):
    """Return a credit agent's squared error for each of two seeds, which identifies its output."""
    result = evaluate(agent, dataset=dataset, **{"seeds": 2, "progress": False} | options)
    return [metrics["squared_error"] for metrics in result.cells[0].metrics]


def make_constant_agent(value):
    def assign_credit(data, run):
        return np.full(len(data), value)

    return assign_credit


@pytest.mark.parametrize("spec", ["agents/mine.py", "agents.mine"])
def test_agent_and_helpers_are_reexecuted_for_each_run(bagged_dataset, spec):
    for name in ("agents/beside.py", "at_root.py", "lib/inserted.py", "space/late.py"):
        write_file(name, "CALLS = []")
    beside = "import beside" if spec.endswith(".py") else "from . import beside"
    write_file(
        "agents/mine.py",
        f"""
        import sys
        sys.path.insert(0, "lib")
        import at_root, inserted
        {beside}
        CALLS = []
        def assign_credit(data, run):
            from space import late
            lists = [CALLS, at_root.CALLS, beside.CALLS, inserted.CALLS, late.CALLS]
            for calls in lists:
                calls.append(1)
            return [sum(map(len, lists))] * len(data)
        """,
    )
    sys.path.append(str(Path.cwd()))
    caller_module = importlib.import_module("at_root")
    caller_module.CALLS.append("the caller's")
    assert evaluate_errors(spec, bagged_dataset) == evaluate_errors(make_constant_agent(5), bagged_dataset)
    assert sys.modules["at_root"] is caller_module and "inserted" not in sys.modules


def test_helpers_with_same_name_are_isolated(bagged_dataset):
    write_file("helper.py", "VALUE = 3")
    sys.path.insert(0, str(Path.cwd()))
    importlib.import_module("helper")
    for value in (1, 2):
        write_file(f"v{value}/helper.py", f"VALUE = {value}")
        write_file(
            f"v{value}/agent.py", "def assign_credit(d, run):\n    import helper\n    return [helper.VALUE] * len(d)"
        )
        assert evaluate_errors(f"v{value}/agent.py", bagged_dataset) == evaluate_errors(
            make_constant_agent(value), bagged_dataset
        )


def test_edit_affects_only_next_evaluation(bagged_dataset):
    write_file("helper.py", "VALUE = 1")
    write_file(
        "agent.py",
        """
        import pathlib, helper
        def assign_credit(data, run):
            pathlib.Path("helper.py").write_text("VALUE = 2")
            return [helper.VALUE] * len(data)
        """,
    )
    assert [evaluate_errors("agent", bagged_dataset) for _ in "12"] == [
        evaluate_errors(make_constant_agent(value), bagged_dataset) for value in (1, 2)
    ]


def test_process_state_is_restored(bagged_dataset):
    def get_state():
        torch_state = torch.get_default_dtype(), torch.is_grad_enabled(), torch.get_float32_matmul_precision()
        python_state = Path.cwd(), dict(os.environ), "added" in sys.path, multiprocessing.get_start_method(True)
        return python_state, np.geterr(), torch.get_num_threads(), torch_state

    def assign_credit(data, run):
        states.append(get_state())
        multiprocessing.set_start_method("spawn", force=True)
        os.chdir("..")
        os.environ["ADDED"] = "1"
        del os.environ["MINARI_DATASETS_PATH"]
        sys.path.append("added")
        np.seterr(under="warn")
        torch.set_num_threads(3)
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)
        torch.set_float32_matmul_precision("medium")
        return data.rewards

    states, initial_state = [], get_state()
    evaluate_errors(assign_credit, bagged_dataset)
    assert states[0] == states[1] and get_state() == initial_state


def test_import_is_seeded_and_torch_is_lazy(bagged_dataset, cli):
    source = """
        import os, sys
        import numpy as np
        DRAWN = np.random.rand()
        def assign_credit(data, run):
            assert DRAWN == np.random.RandomState(run.seed).rand()
            if run.seed == 1:
                assert "torch" not in sys.modules
                torch = __import__("torch")
                assert torch.initial_seed() == 1
                torch.set_default_dtype(torch.float64)
            if run.seed == 2:
                assert sys.modules["torch"].zeros(1).element_size() == 4
            return data.rewards
        """
    write_file("agent.py", source)
    assert "Score" in cli("eval", "agent", "--dataset", bagged_dataset.id, "--seeds=3", "--device=cpu").stdout


def test_object_state_is_reset_for_each_run(bagged_dataset):
    write_file(
        "notebook.py",
        """
        import functools
        import numpy as np
        WEIGHTS, LOG, COUNT = np.zeros(1), [], 0

        @functools.cache
        def get_cached_list():
            return []

        def train():
            global COUNT
            COUNT += 1
            WEIGHTS[:] += 1
            LOG.append(COUNT)
            get_cached_list().append(1)
            return COUNT + WEIGHTS[0] + len(LOG) + len(get_cached_list())

        class Agent:
            shared = np.zeros(1)

            def assign_credit(self, data, run):
                self.shared += 1
                self.values[0] += 1
                return np.full(len(data), train() + self.shared[0] + self.values[0])
        """,
    )
    sys.path.append(str(Path.cwd()))
    notebook = importlib.import_module("notebook")
    notebook.WEIGHTS[:] = 10
    agent = notebook.Agent()
    agent.values = [100]
    expected = evaluate_errors(make_constant_agent(116), bagged_dataset)
    assert evaluate_errors(agent, bagged_dataset, jobs=2) == expected
    agent.lock = threading.Lock()  # A lock cannot be copied, but the other attributes still are.
    assert evaluate_errors(agent, bagged_dataset) == expected
    assert (notebook.LOG, notebook.COUNT, notebook.WEIGHTS[0], agent.values) == ([1, 1], 0, 10, [100])
    agent.values = [0]
    notebook.LOG.clear()
    assert evaluate_errors(agent, bagged_dataset) == evaluate_errors(make_constant_agent(16), bagged_dataset)


def test_function_and_enum_settings_reach_agent(bagged_dataset):
    write_file(
        "agent.py",
        """
        import enum
        Mode = enum.Enum("Mode", "ADD IGNORE")
        def linear(start):
            return lambda: start
        DEFAULTS = {"schedule": linear(0.0), "mode": Mode.IGNORE}
        def assign_credit(data, run):
            return [run.params["schedule"]() + 10 * (run.params["mode"] is Mode.ADD)] * len(data)
        """,
    )
    sys.path.append(str(Path.cwd()))
    agent = importlib.import_module("agent")
    for start in (1.0, 2.0):
        assert evaluate_errors("agent", bagged_dataset, params={"schedule": agent.linear(start)}) == evaluate_errors(
            make_constant_agent(start), bagged_dataset
        )
    params = {"mode": agent.Mode.ADD, "schedule": agent.linear(1.0)}
    assert evaluate_errors("agent", bagged_dataset, params=params) == evaluate_errors(
        make_constant_agent(11), bagged_dataset
    )
    assert "start=1.0" in evaluate("agent", dataset=bagged_dataset, params=params).agent.label


def test_module_with_env_and_demonstrator_executes_once():
    write_file("line.py", ENV_SOURCE)
    make_dataset(task="line:Line-v0", demonstrator="line:act", steps=20, progress=False)
    make_dataset(task="line:Line-v0", demonstrator="line:act", steps=25, progress=False)
    assert Path("executed").read_text() == "x"


def test_env_error_does_not_stop_other_runs():
    write_file("line.py", ENV_SOURCE)
    write_file("agent.py", "def imitate(data, run):\n    return lambda o: 0 * o + 0.3125 * (run.seed == 0)")
    dataset = make_dataset(task="line:Line-v0", demonstrator="line:act", steps=20, progress=False)
    with pytest.raises((AgentError, BenchbagsError)) as failure:
        evaluate("agent", dataset=dataset, progress=False)
    assert "the solver failed" in f"{failure.value} {getattr(failure.value, 'agent_traceback', '')}"
    assert len(list(Path("leaderboards/pieces").glob("*.json"))) == 2


@pytest.mark.slow
def test_worker_has_registered_env_and_can_start_processes():
    write_file("line.py", ENV_SOURCE)
    write_file(
        "agent.py",
        """
        import multiprocessing, os
        os.chdir("..")
        def imitate(data, run):
            with multiprocessing.Pool(1) as pool:
                (gain,) = pool.map(abs, [-0.5])
            assert multiprocessing.get_start_method() != "loky"
            return lambda observations: gain * observations
        """,
    )
    sys.path.append(str(Path.cwd()))
    gymnasium.register("Mine-v0", importlib.import_module("line").Line, max_episode_steps=5)
    dataset = make_dataset(task="Mine-v0", demonstrator="line:act", steps=20, progress=False)
    serial, parallel = (evaluate("agent", dataset=dataset, seeds=2, jobs=jobs, progress=False) for jobs in (1, 2))
    assert serial.cells[0].returns == parallel.cells[0].returns
