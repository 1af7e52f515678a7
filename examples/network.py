"""Evolve a flax network, and polish it with optax."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import evojax_es as es

model = nn.Sequential([nn.Dense(16), nn.tanh, nn.Dense(1)])
inputs = jnp.linspace(-3, 3, 64)[:, None]


def loss(params, inputs, targets):
    return jnp.mean((model.apply(params, inputs) - targets) ** 2)


problem = es.Problem(loss, es.like(model.init(jax.random.key(0), inputs)), args=(inputs, jnp.sin(2 * inputs)))
result = es.run(problem, es.Polish(es.PGPE(), optimizer=optax.lbfgs, steps=1000), generations=200)
print(f"evolved to {result.history.best[-2]:.2g}, polished to {result.f:.2g}")
assert loss(result.x, *problem.args) < 1e-3
