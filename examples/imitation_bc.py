"""Trains the `imitation` library's BC on noisy demonstrations. It needs an environment of its own.

benchbags make-dataset benchbags/hopper/uniform10-jitter0p1-3x10k-v1
python -m venv im && im/bin/pip install imitation "minari[hdf5]" pillow && im/bin/python examples/imitation_bc.py
"""

import minari
import numpy as np
from imitation.algorithms.bc import BC
from imitation.data.types import Trajectory

dataset = minari.load_dataset("benchbags/hopper/uniform10-jitter0p1-3x10k-v1")
trajectories = [Trajectory(each.observations, each.actions, None, bool(each.terminations[-1])) for each in dataset]
spaces = {"observation_space": dataset.observation_space, "action_space": dataset.action_space}
cloning = BC(**spaces, demonstrations=trajectories, rng=np.random.default_rng(0))
cloning.train(n_epochs=3, progress_bar=False)
print("Its first action:", cloning.policy.predict(trajectories[0].obs[0], deterministic=True)[0])
