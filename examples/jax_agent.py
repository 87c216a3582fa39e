"""Cloning in JAX, with an absolute error: `benchbags eval examples/jax_agent.py`."""

import itertools

import jax
import jax.numpy as jnp

DEFAULTS = {"updates": 2_000, "learning_rate": 0.05}


def imitate(data, run):
    mean, scale = data.observations.mean(0), data.observations.std(0) + 1e-3
    states, actions = jnp.asarray(data.observations), jnp.asarray(data.actions)
    first_key, batch_key = jax.random.split(jax.random.key(run.seed))
    shapes = zip(jax.random.split(first_key, 3), itertools.pairwise((len(mean), 64, 64, actions.shape[1])), strict=True)
    layers = [(jax.random.normal(key, shape) / shape[0] ** 0.5, jnp.zeros(shape[1])) for key, shape in shapes]

    def act(layers, observations):
        values = (observations - mean) / scale
        for weight, bias in layers:
            values = jnp.tanh(values @ weight + bias)
        return values

    def update(layers, key):
        rows = jax.random.randint(key, (256,), 0, len(data))
        slopes = jax.grad(lambda layers: abs(act(layers, states[rows]) - actions[rows]).sum(1).mean())(layers)
        return jax.tree.map(lambda value, slope: value - run.params["learning_rate"] * slope, layers, slopes), None

    layers, _ = jax.lax.scan(update, layers, jax.random.split(batch_key, run.params["updates"]))
    return jax.jit(lambda observations: act(layers, observations))
