"""BCND's score after each round, on tuning data: `python benchmarks/bcnd_rounds.py ETA K STEPS`."""

import sys

import numpy as np

import benchbags
from benchbags.baselines import load_baseline
from benchbags.tasks import TASKS
from benchbags.tasks.scoring import evaluate_policy
from benchbags.tasks.seeds import get_scoring_seeds
from benchbags.tracks.run import Run

CLEAN = {"jitter": 0.1}
NOISY = {
    "hopper": [CLEAN | {"epsilon": 0.3}, {"noise": "zero", "epsilon": 0.2, "noise_span": 5}],
    "halfcheetah": [CLEAN | {"epsilon": 0.3}, CLEAN | {"noise": "sticky", "epsilon": 0.4}],
    "walker2d": [{"noise": "gaussian", "epsilon": 0.3}, CLEAN | {"noise": "policy", "epsilon": 0.3, "noise_span": 20}],
}
EPISODES = 5
ROUNDS = 3


def compute_scores(task, steps, **params):
    """Indexed by dataset and round. A task's three datasets train stacked, as if they were draws."""
    agent, simulator = load_baseline("bcnd")[0], TASKS[task].make_simulator(EPISODES, 1)
    dataset = [benchbags.make_dataset(task=task, steps=steps, seed=1, **recipe) for recipe in (CLEAN, *NOISY[task])]
    policies = [[] for _ in dataset]
    runs = [Run(seed, params=agent.DEFAULTS | params, report_policy=own.append) for seed, own in enumerate(policies)]
    agent.imitate_seeds([benchbags.load(each).to_demonstrations() for each in dataset], runs)
    starts = get_scoring_seeds("dev", 0, EPISODES)
    returns = [[evaluate_policy(simulator, policy, starts, task).mean() for policy in own] for own in policies]
    return benchbags.normalize(task, returns)


if __name__ == "__main__":
    eta, members, steps = sys.argv[1:]
    table = np.array(
        [compute_scores(task, steps, eta=float(eta), members=int(members), rounds=ROUNDS) for task in NOISY]
    )
    print(f"clean: {table[:, 0].mean(0).round()}, noisy: {table[:, 1:].mean((0, 1)).round()}")
    print({task: each.round().tolist() for task, each in zip(NOISY, table, strict=True)})
