"""The genetic algorithms beside genoxide, plain JAX and NumPy. The answer is the mean of the runs' best values."""

from functools import partial

import numpy as np

from benchmarks import native, numpy_gas
from benchmarks.job import Job, Trial

GENERATIONS = 200


def mean(values):
    return float(np.mean(values))


def our_sweep(make_problem, make_algorithm, runs, **budget):
    import evojax_es as es

    def run(turn):
        return es.sweep(make_problem(es), make_algorithm(es), seeds=range(turn * runs, (turn + 1) * runs), **budget).f

    return Trial(run, mean)


def our_ga(packed, runs, population, length):
    return our_sweep(
        lambda es: es.problems.onemax(length, packed), lambda es: es.GA(population), runs, generations=GENERATIONS
    )


def genoxide_ga(packed, runs, population, length):
    """Its built-in problem counts packed words, as ours does; NumPy gets booleans."""
    return native.trial(partial(native.ga, packed, population, length, GENERATIONS), runs, mean)


def plain_jax_ga(runs, population, length):
    """The same algorithm on arrays of booleans: tournaments of two, one-point crossover, bit flips and one elite."""
    import jax
    import jax.numpy as jnp

    def generation(carry, key):
        x, f = carry
        keys = jax.random.split(key, 4)
        one, other = jax.random.randint(keys[0], (2, 2, population // 2), 0, population)
        parents = x[jnp.where(f[one] >= f[other], one, other)]
        cut = jax.random.randint(keys[1], (population // 2, 1), 1, length)
        swap = (jnp.arange(length) >= cut) & jax.random.bernoulli(keys[2], 0.7, cut.shape)
        children = jnp.where(swap, parents[::-1], parents).reshape(population, length)
        children ^= jax.random.bernoulli(keys[3], 1 / length, children.shape)
        values = children.sum(axis=1)
        return (children.at[values.argmin()].set(x[f.argmax()]), values.at[values.argmin()].set(f.max())), None

    def one_run(key):
        start_key, key = jax.random.split(key)
        x = jax.random.bernoulli(start_key, 0.5, (population, length))
        return jax.lax.scan(generation, (x, x.sum(axis=1)), jax.random.split(key, GENERATIONS))[0][1].max()

    # With JAX's default generator it would be seven times slower on a CPU.
    every = jax.jit(lambda turn: jax.lax.map(one_run, jax.random.split(jax.random.key(turn, impl="rbg"), runs)))
    return Trial(lambda turn: np.asarray(every(turn)), mean)


def in_numpy(name, runs, length, evaluations):
    def run(turn):
        generators = map(np.random.default_rng, range(turn * runs, (turn + 1) * runs))
        return [getattr(numpy_gas, name.lower())(generator, length, evaluations) for generator in generators]

    return Trial(run, mean)


def on_the_trap(name, runs, length, evaluations):
    return our_sweep(lambda es: es.problems.trap(length), lambda es: getattr(es, name)(), runs, evaluations=evaluations)


def jobs():
    for shape in [(1, 300, 900), (16, 256, 1024), (37, 90, 333)]:
        for packed in (False, True):
            name = "`GA`, " + " × ".join(f"{size:,}" for size in shape) + (", packed" if packed else ", booleans")
            contenders = {
                "evojax-es": partial(our_ga, packed, *shape),
                "genoxide": partial(genoxide_ga, packed, *shape),
            }
            yield Job("genetic", name, contenders, rounds=5)
    others = [(name, 100, 20_000) for name in ("GASOM", "ELOOMS", "SASADIPS")]
    for name, length, evaluations in [("GASOM", 32, 10_000), *others, ("GPS", 100, 50_000)]:
        shape = name, 64, length, evaluations
        contenders = {"evojax-es": partial(on_the_trap, *shape), "NumPy": partial(in_numpy, *shape)}
        yield Job("unique", f"`{name}`, {length} bits, {evaluations:,} evaluations", contenders, rounds=2)
