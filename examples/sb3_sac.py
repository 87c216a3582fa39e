"""Stable-Baselines3's SAC on the online track: `benchbags eval examples/sb3_sac.py`."""

from stable_baselines3 import SAC

DEFAULTS = {"learning_starts": 10_000}


def learn_online(env, run):
    model = SAC("MlpPolicy", env, seed=run.seed, device=run.device, **run.params)
    model.learn(run.steps)
    return lambda observations: model.predict(observations, deterministic=True)[0]
