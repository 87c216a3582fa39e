"""Writes the stored formats that `write.py` omits into a new directory; see README.md."""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

import benchbags
from tests.released.write import (
    LEAN,
    LEARNER,
    MODEL,
    OBSERVATIONS,
    ONLINE,
    SAC,
    TASK,
    describe_dataset,
    run_writer,
    write_unfinished,
)

DATASET = f"local/{TASK}/bagged-v0"
USER_DATASET = "local/puck-v0/own-v0"
USER_TASK = {"task": "released_lab:Puck-v0", "demonstrator": "released_lab:compute_expert_actions"}

SOURCES = {
    "released_lab.py": """\
import gymnasium
import numpy as np


class Puck(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2)
        return self.position, {}

    def step(self, action):
        self.position = self.position + 0.1 * action
        return self.position, -np.linalg.norm(self.position), False, False, {}


def compute_expert_actions(observations):
    return np.clip(-5 * observations, -1, 1)


def compute_noise_actions(observations):
    return np.sign(observations)


gymnasium.register("Puck-v0", Puck, max_episode_steps=10)
""",
    "released_helper.py": """\
class LinearPolicy:
    def __init__(self, gain):
        self.gain = gain

    def __call__(self, observations):
        return self.gain * observations
""",
    "released_agent.py": """\
import os

from released_helper import LinearPolicy

DEFAULTS = {"limit": 0.9}


def imitate(data, run):
    assert os.environ.get("FAILING_SEED") != str(run.seed)
    run.log({"step": 0, "loss": float("nan")})
    policy = LinearPolicy(-1.0 - run.seed)
    if "UNPICKLABLE" in os.environ:
        policy.generator = (index for index in range(3))
    return policy


def learn_online(env, run):
    state = run.resumed or {"gain": 0.0, "episodes": 0}
    policy = LinearPolicy(float(state["gain"]))
    for episode in range(int(state["episodes"]), run.steps // 10):
        observation = env.reset(seed=episode)[0]
        for _ in range(10):
            observation, reward, *_ = env.step(policy(observation).clip(-1, 1))
            policy.gain += 0.1 * reward
        run.log({"step": 10 * (episode + 1), "gain": policy.gain})
        run.report_policy(policy)
        run.checkpoint(lambda episodes=episode + 1: {"gain": policy.gain, "episodes": episodes})
    return lambda observations: policy(observations).clip(env.action_space.low[0], run.params["limit"])
""",
}

USER_ONLINE = USER_TASK | {"bag": 5, "steps": 30}
INTERACTIVE = {"environments": 1, "warm_up": 1000, "model_width": 8, "first_round_updates": 20, "round_updates": 1}
UNFINISHED = {
    "released_agent": USER_ONLINE,
    "ircr-sac": ONLINE | {"params": SAC},
    "rrd-lean-sac": LEAN | {"params": LEARNER | MODEL},
    "gail": {"dataset": DATASET, "steps": 1040, "params": LEARNER | INTERACTIVE},
}


def write_datasets():
    rng = np.random.default_rng(0)
    log = {"x": rng.normal(size=(20, 2)), "u": rng.uniform(-1, 1, (20, 2)), "r": rng.normal(size=20)}
    np.savez("log.npz", **log, terminals=np.arange(20) % 10 == 9)
    columns = ["observations=x", "actions=u", "rewards=r"]
    noise = {"noise": "policy", "noise_policy": "released_lab:compute_noise_actions", "epsilon": 0.3}
    datasets = [
        benchbags.make_dataset(task=TASK, name="bagged", demonstrator="expert-v0", epsilon=0.3, bag=5, steps=50),
        benchbags.make_dataset(name="own", steps=30, **USER_TASK, **noise),
        benchbags.make_dataset(name="imported", from_="log.npz", columns=columns),
    ]
    shutil.copytree("store", "datasets", ignore=shutil.ignore_patterns(".*"))
    benchbags.publish(USER_DATASET, to="remote")
    return [describe_dataset(dataset) for dataset in datasets]


def write_results():
    benchbags.evaluate("ircr", dataset=DATASET, seeds=2)
    benchbags.evaluate("released_agent", seeds=2, episodes=2, **USER_ONLINE)
    benchbags.evaluate("dwbc", dataset=DATASET, seeds=1, episodes=1, params={"width": 8, "epochs": 1})
    benchbags.evaluate("pickled", episodes=2)


def write_unfinished_evaluation():
    """Leave two of three runs in `pieces/`, and return what the complete evaluation gives."""
    flags = {"dataset": USER_DATASET, "seeds": 3, "episodes": 2}
    os.environ["FAILING_SEED"] = "2"
    with suppress(benchbags.AgentError):
        benchbags.evaluate("released_agent", **flags)
    del os.environ["FAILING_SEED"]
    return {"flags": flags, "returns": benchbags.evaluate("released_agent", out=None, **flags).cells[0].returns}


def write_finished_runs():
    benchbags.train("released_agent", out="pickled", seed=3, **USER_ONLINE)
    os.environ["UNPICKLABLE"] = "1"
    benchbags.train("released_agent", out="unpicklable", seed=3, dataset=USER_DATASET)
    del os.environ["UNPICKLABLE"]
    returns = {name: benchbags.evaluate(name, out=None).cells[0].returns[0] for name in ("pickled", "unpicklable")}
    actions = benchbags.load_policy("pickled")(OBSERVATIONS[:, :2]).ravel().tolist()
    return {"returns": returns, "actions": actions, "python": list(sys.version_info[:2])}


def write_demonstrator():
    benchbags.train_demonstrator(TASK, out="trained", steps="10k", params={"width": 8})
    shutil.copy("trained/expert.safetensors", "demonstrator.safetensors")
    dataset = benchbags.make_dataset(task=TASK, demonstrator="demonstrator.safetensors", steps=10)
    return benchbags.load(dataset).actions.ravel().tolist()


def write_files(output_directory):
    for name, text in SOURCES.items():
        Path(name).write_text(text)
    manifest = {"datasets": write_datasets(), "finished": write_finished_runs()}
    write_results()
    manifest["evaluation"] = write_unfinished_evaluation()
    manifest["unfinished"] = {agent: write_unfinished(agent, flags) for agent, flags in UNFINISHED.items()}
    manifest["demonstrator"] = write_demonstrator()
    names = "datasets", "remote", "leaderboards/results", "leaderboards/pieces", "pickled", "unpicklable", "unfinished"
    for name in names:
        shutil.copytree(name, output_directory / name, ignore=shutil.ignore_patterns(".*"))
    shutil.copy("demonstrator.safetensors", output_directory)
    # The sources go in the manifest, where no formatter can change their hash.
    (output_directory / "manifest.json").write_text(json.dumps(manifest | {"sources": SOURCES}, indent=1) + "\n")


if __name__ == "__main__":
    run_writer(write_files)
