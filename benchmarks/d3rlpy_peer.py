"""Prints the seconds that d3rlpy's IQL takes for some updates, with its own settings and halfcheetah's sizes."""

import sys
import time

import d3rlpy
import numpy as np

rng, steps, updates = np.random.default_rng(0), 20_000, int(sys.argv[1])
arrays = rng.normal(size=(steps, 17)), rng.uniform(-1, 1, (steps, 6)), rng.normal(size=steps), np.zeros(steps)
dataset = d3rlpy.dataset.MDPDataset(*(array.astype("f") for array in arrays), timeouts=np.arange(steps) % 1000 == 999)
iql = d3rlpy.algos.IQLConfig(observation_scaler=d3rlpy.preprocessing.StandardObservationScaler()).create("cpu")
quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
iql.fit(dataset, 10, 10, **quiet)
started = time.perf_counter()
iql.fit(dataset, updates, updates, **quiet)
print(time.perf_counter() - started)
