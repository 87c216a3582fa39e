"""Prints the steps a core-second of a library's SAC, with its defaults, on halfcheetah: `sac_rate.py sbx`."""

import importlib
import sys
import time

STEPS = 1_000

model = importlib.import_module(sys.argv[1]).SAC("MlpPolicy", "HalfCheetah-v5", seed=0, device="cpu")
model.learn(200)  # past the random steps, and past JAX's compiling
started = time.process_time()
model.learn(STEPS, reset_num_timesteps=False)
print(STEPS / (time.process_time() - started))
