"""Reads a dataset with Minari alone, and replays its first episode.

benchbags make-dataset benchbags/halfcheetah/mixed-uniform10-bag200-100k-v1
python examples/plain_minari.py
"""

import minari
import numpy as np

dataset = minari.load_dataset("benchbags/halfcheetah/mixed-uniform10-bag200-100k-v1")
episode, (notes,) = dataset[0], dataset.storage.get_episode_metadata([0])
last_steps = np.flatnonzero(episode.infos["bag_length"][1:])  # row 0 belongs to the reset
print(f"The first bag ends at step {last_steps[0]} and pays {episode.rewards[last_steps[0]]:.2f}.")

env = dataset.recover_environment()
env.reset(seed=int(notes["seed"]))
total = sum(env.step(action)[1] for action in episode.actions)
print(f"The bags add up to {episode.rewards.sum():.1f}, and the replay earns {total:.1f}.")
