"""Solve many instances of a problem at once, by vmap over run: a rate of decay for each of 100 curves."""

import jax
import jax.numpy as jnp

import evojax_es as es

times = jnp.linspace(0, 5, 20)


def fit(curve):
    problem = es.Problem(
        lambda rate, curve: jnp.sum((jnp.exp(-rate * times) - curve) ** 2), es.Real(0, 5), args=(curve,)
    )
    return es.run(problem, es.DES(), generations=100).x


rates = jnp.linspace(0.1, 3, 100)
error = abs(jax.vmap(fit)(jnp.exp(-jnp.outer(rates, times))) - rates).max()
print(f"the largest error is {error:.1g}")
assert error < 1e-3
