"""Tune DE's hyperparameters: the objective is itself a batch of runs."""

import jax
import jax.numpy as jnp

import evojax_es as es

inner = es.problems.rastrigin(10)


def mean_result(settings):
    algorithm = es.DE(population=20, **settings)
    return jax.vmap(lambda seed: es.run(inner, algorithm, seed=seed, generations=100).f)(jnp.arange(8)).mean()


space = {"weight": es.Real(0.1, 1), "crossover_rate": es.Real(0, 1)}
usual = {"weight": 0.5, "crossover_rate": 0.9}
result = es.run(es.Problem(mean_result, space), es.CMAES(), x0=usual, generations=15)
print(
    f"from {result.history.best[0]:.1f} to {result.f:.1f} with",
    {name: round(float(x), 2) for name, x in result.x.items()},
)
assert result.f < result.history.best[0] / 2
