"""The jobs whose checkpoints lie here. `python jobs.py N` writes them, with a release whose format is N."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp

import evojax_es as es

WEIGHTS = {"a": jnp.ones((2, 2)), "b": jnp.ones(3)}


def network(p, shift=1.0):
    return jnp.sum((p["a"] + shift) ** 2) + jnp.sum(p["b"] ** 2)


def noisy(x, key):
    return jnp.sum(x**2) + jax.random.normal(key)


JOBS = {
    "default": (es.run, es.problems.rastrigin(2), None, {"x0": [1.0, 2.0]}),
    "network": (es.sweep, es.Problem(network, es.like(WEIGHTS)), es.OpenES(6), {"seeds": 2}),
    "noisy": (es.run, es.Problem(noisy, es.Real(-3, 3, 2), stochastic=True), es.SNES(), {}),
    "vessel": (es.run, es.problems.pressure_vessel(), es.DE(5), {}),
}


def work(name, generations, checkpoint=None, **changes):
    call, problem, algorithm, options = JOBS[name]
    return call(problem.replace(**changes), algorithm, generations=generations, checkpoint=checkpoint, **options)


if __name__ == "__main__":
    for name in JOBS:
        work(name, 4, Path(__file__).with_name(f"{sys.argv[1]}-{name}.npz"))
