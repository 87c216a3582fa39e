"""What each of lean SAC's changes earns: `python benchmarks/ablations.py TASK STEPS` takes them back one at a time."""

import sys

import numpy as np

import benchbags

TAKEN_BACK = [
    {},
    {"learning_rate": 3e-4, "target_rate": 0.005},
    {"policy_delay": 1},
    {"n_step": 1},
    {"recent_share": 0},
    {"decay_share": 0},
    {"first_entropy": -0.5, "last_entropy": -0.5, "initial_temperature": 1},
    {"clipped_q": "always"},
    {"standardise": False},
]

if __name__ == "__main__":
    task, steps = sys.argv[1:]
    flags = {"task": task, "bag": "episode", "steps": steps, "dev": True, "threads": 1, "out": None, "progress": False}
    for params in TAKEN_BACK:
        returns = np.mean(benchbags.evaluate("oracle-lean-sac", params=params, **flags).cells[0].returns, 1)
        print(f"{params}: {returns.round()}, mean {returns.mean():,.0f}", flush=True)
