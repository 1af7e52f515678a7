"""The genetic algorithms beside plain JAX, pymoo and NumPy. The answer is the mean of the runs' best values."""

from functools import partial

import numpy as np

from benchmarks.job import Job, Trial

RUNS, POPULATION, LENGTH, GENERATIONS = 16, 256, 1024, 200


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

    every = jax.jit(lambda turn: jax.vmap(one_run)(jax.random.split(jax.random.key(turn), runs)))
    return Trial(lambda turn: np.asarray(every(turn)), mean)


def numpy_gasom(runs, length, evaluations, size=100, side=10, reseeds=20):
    """GASOM with its defaults on the trap, vectorized within a run."""
    from scipy.stats import rankdata

    places = np.array(list(np.ndindex(side, side)), np.float32)
    squares = ((places[:, None] - places) ** 2).sum(axis=2)

    def objective(x):
        return np.array([3, 2, 1, 0, 8])[x.reshape(len(x), -1, 4).sum(axis=2)].sum(axis=1)

    def match(units, x):
        return ((units**2).sum(axis=1) / 2 - x.astype(np.float32) @ units.T).argmin(axis=1)

    def one_run(seed):
        generator = np.random.default_rng(seed)
        pool = generator.random((2000, length)) < 0.5
        data = pool.astype(np.float32)
        units = data[: side**2]
        for radius in np.geomspace(side / 2, 0.5, 20).tolist():
            weights = np.exp(-squares / (2 * radius**2))[match(units, data)]
            units = weights.T @ data / weights.sum(axis=0)[:, None]
        owners = match(units, pool)
        pool, sizes = pool[np.argsort(owners)], np.bincount(owners, minlength=side**2)
        starts, visits = np.cumsum(sizes) - sizes, np.zeros(side**2, int)
        x, f, neurons = pool[:0], np.zeros(0, int), np.zeros(0, int)
        new = generator.random((size, length)) < 0.5
        while visits.sum() + len(new) <= evaluations:
            x, f, neurons = np.vstack([new, x]), np.append(objective(new), f), np.append(match(units, new), neurons)
            visits += np.bincount(neurons[: len(new)], minlength=side**2)
            sums = rankdata(-f) + rankdata(visits[neurons])
            kept = np.argsort(np.where(np.arange(len(f)) == f.argmax(), 0, sums), kind="stable")[:size]
            x, f, neurons, sums = x[kept], f[kept], neurons[kept], sums[kept]
            one, other = generator.integers(size, size=(2, 2, size // 2))
            parents = x[np.where(sums[one] <= sums[other], one, other)]
            cut = generator.integers(1, length, (size // 2, 1))
            swap = (np.arange(length) >= cut) & (generator.random(cut.shape) < 0.7)
            children = np.where(swap, parents[::-1], parents).reshape(size, length)
            missing = round(size * (1 - visits.sum() / evaluations)) - len(np.unique(neurons))
            least = np.argsort(np.where(sizes > 0, visits, evaluations))[: np.clip(missing, 0, reseeds)]
            seeds = pool[starts[least] + generator.integers(sizes[least])]
            new = np.vstack([children ^ (generator.random(children.shape) < 1 / length), seeds])
        return f.max()

    return Trial(lambda turn: [one_run(turn * runs + run) for run in range(runs)], mean)


def our_gasom(runs, length, evaluations):
    return our_sweep(lambda es: es.problems.trap(length), lambda es: es.GASOM(), runs, evaluations=evaluations)


def jobs():
    for shape in [(RUNS, POPULATION, LENGTH), (37, 90, 333)]:
        for packed in (False, True):
            name = "`GA`, " + " × ".join(f"{size:,}" for size in shape) + (", packed" if packed else ", booleans")
            yield Job(
                "genetic",
                name,
                {"evojax-es": partial(our_ga, packed, *shape), "plain JAX": partial(plain_jax_ga, *shape)},
                rounds=3,
            )
    for shape in [(64, 32, 10_000), (64, 100, 50_000)]:
        name = f"`GASOM`, {shape[1]} bits, {shape[2]:,} evaluations"
        yield Job(
            "genetic", name, {"evojax-es": partial(our_gasom, *shape), "NumPy": partial(numpy_gasom, *shape)}, rounds=3
        )
