"""Trains d3rlpy's IQL on a dataset that `relabel` made. d3rlpy pins an older Gymnasium, so install it separately.

benchbags relabel bagfit --dataset benchbags/halfcheetah/mixed-uniform10-bag200-100k-v1 --name relabeled
python -m venv d3 && d3/bin/pip install d3rlpy "minari[hdf5]" pillow
d3/bin/python examples/d3rlpy_iql.py local/halfcheetah/relabeled-v0

With the id of a dataset that has bags, it trains on the bags' rewards instead.
"""

import sys

import d3rlpy
import minari

dataset_id = sys.argv[1] if sys.argv[1:] else "benchbags/halfcheetah/mixed-uniform10-bag200-100k-v1"
episodes = [
    d3rlpy.dataset.Episode(each.observations[:-1], each.actions, each.rewards[:, None], bool(each.terminations[-1]))
    for each in minari.load_dataset(dataset_id)
]
dataset = d3rlpy.dataset.create_infinite_replay_buffer(episodes)
iql = d3rlpy.algos.IQLConfig(reward_scaler=d3rlpy.preprocessing.ReturnBasedRewardScaler(multiplier=1000)).create()
iql.fit(dataset, n_steps=500, n_steps_per_epoch=500, logger_adapter=d3rlpy.logging.NoopAdapterFactory())
print("Its first action:", iql.predict(episodes[0].observations[:1]))
