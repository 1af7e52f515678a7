"""The default under noise, beside LRA-CMA: a table of docs/choosing.md."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import evojax_es as es
from benchmarks import report
from benchmarks.mixed import pair
from benchmarks.mixed_peers import kept

SIZE, SEEDS, BUDGETS = 10, 9, (2000, 20_000)
_GENERATOR = np.random.default_rng(0)
OPTIMUM, ROTATION = _GENERATOR.uniform(-2, 2, SIZE), np.linalg.qr(_GENERATOR.normal(size=(SIZE, SIZE)))[0]

# Of the offset y from the optimum and of standard normal noise z. With z = 0 each gives the true value.
TUNED_ON = {
    "Sphere, additive": lambda y, z, xp: xp.sum(y**2) + z[0],
    "Ellipsoid, additive": lambda y, z, xp: xp.sum((np.logspace(0, 2, SIZE) * y) ** 2) + z[0],
    "Rastrigin, additive": lambda y, z, xp: xp.sum(y**2 + 10 - 10 * xp.cos(2 * np.pi * y)) + z[0],
    "Sphere, multiplicative": lambda y, z, xp: xp.sum(y**2) * xp.exp(0.5 * z[0]),
    "Rosenbrock, additive": lambda y, z, xp: xp.sum(100 * (y[1:] + 1 - (y[:-1] + 1) ** 2) ** 2 + y[:-1] ** 2) + z[0],
    "A lopsided bowl, additive": lambda y, z, xp: xp.sum(xp.exp(y / 2) - y / 2 - 1) + 0.1 * z[0],
    "A cone, Cauchy outliers": lambda y, z, xp: xp.sum(abs(y)) + z[0] / (abs(z[1]) + 1e-9),
    "Sphere, noisy inputs": lambda y, z, xp: xp.sum((y + 0.3 * z) ** 2),
    "Rotated cigar, multiplicative": lambda y, z, xp: (y[0] ** 2 + 1e4 * xp.sum(y[1:] ** 2)) * xp.exp(z[0]),
    "Sphere, heavy noise": lambda y, z, xp: xp.sum(y**2) + 30 * z[0],
}
HELD_OUT = {
    "Different powers, additive": lambda y, z, xp: xp.sum(abs(y) ** np.linspace(2, 6, SIZE)) + 0.1 * z[0],
    "Terraces, additive": lambda y, z, xp: xp.sum(xp.floor(4 * abs(y))) + xp.sum(y**2) + 2 * z[0],
    "Schwefel 1.2, both kinds": lambda y, z, xp: xp.sum(xp.cumsum(y) ** 2) * (1 + 0.4 * abs(z[0])) + 0.1 * z[1],
}
FUNCTIONS = TUNED_ON | HELD_OUT


def true_value(name, x):
    return FUNCTIONS[name](ROTATION @ (x - OPTIMUM), np.zeros(SIZE), np)


def objective(x, index, key):
    """A generation shares its key, which would cancel additive noise. So each candidate gets a key of its own."""
    own = jax.random.fold_in(key, jax.lax.bitcast_convert_type(x, jnp.uint32).sum(dtype=jnp.uint32))
    y, z = jnp.matmul(ROTATION, x - OPTIMUM), jax.random.normal(own, (SIZE,))
    return jnp.stack([function(y, z, jnp) for function in FUNCTIONS.values()])[index]


def default(name, budget):
    problem = es.Problem(objective, es.Real(-5, 5, SIZE), args=(list(FUNCTIONS).index(name),), stochastic=True)
    sweep = es.sweep(problem, seeds=SEEDS, evaluations=budget)
    return np.median([true_value(name, np.asarray(sweep[0, seed].x)) for seed in range(SEEDS)])


def lra_cma(name, seed):
    """The true value at its mean after each budget, from a random start with our first step."""
    from cmaes import CMA

    generator, values = np.random.default_rng(seed), []
    search = CMA(generator.uniform(-5, 5, SIZE), 2.5, np.tile([-5.0, 5.0], (SIZE, 1)), seed=seed, lr_adapt=True)
    for budget in BUDGETS:
        while search.generation * search.population_size < budget:
            asked = [search.ask() for _ in range(search.population_size)]
            noise = generator.normal(size=(len(asked), SIZE))
            pairs = zip(asked, noise, strict=True)
            search.tell([(x, FUNCTIONS[name](ROTATION @ (x - OPTIMUM), z, np)) for x, z in pairs])
        values.append(true_value(name, search.mean))
    return values


def noise():
    rows = []
    for name in FUNCTIONS:
        theirs = np.median([kept(f"lra_cma {name} {seed}", partial(lra_cma, name, seed)) for seed in range(SEEDS)], 0)
        pairs = [pair([default(name, budget), peer], ".2g") for budget, peer in zip(BUDGETS, theirs, strict=True)]
        rows.append([name + " †" * (name in TUNED_ON), *pairs[0], *pairs[1]])
    return report.markdown(["Problem", *(f"{who}, {b:,}" for b in BUDGETS for who in ("The default", "LRA-CMA"))], rows)
