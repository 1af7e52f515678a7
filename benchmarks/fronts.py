"""Jobs with several objectives: ranking beside moocore, and whole runs beside other NSGA-IIs."""

from functools import partial
from itertools import product

import moocore
import numpy as np

from benchmarks import native
from benchmarks.job import Job, Trial

GENERATIONS = {100: 250, 1024: 50, 4096: 10}  # by population


def points(kind, shape, turn):
    """New points in every round: a CPU learns the branches of sorting the same ones again."""
    generator = np.random.default_rng(turn)
    if kind == "many ties":
        return generator.integers(0, 20, shape).astype(np.float32)
    f = generator.random(shape, np.float32)
    if kind == "one front":
        return f / np.linalg.norm(f, axis=-1, keepdims=True)
    return f / 100 + f[..., :1] if kind == "many fronts" else f


def checksum(ranks):
    ranks = np.ravel(ranks).astype(np.int64)
    return float(np.sum(ranks * np.arange(1, len(ranks) + 1) % 1009) % 99_991)


def our_rank(kind, shape):
    import jax

    import evojax_es as es

    rank = es.pareto.rank if len(shape) == 2 else jax.jit(jax.vmap(es.pareto.rank))
    return Trial(lambda f: np.asarray(rank(f)), checksum, partial(points, kind, shape))


def moocore_rank(kind, shape):
    def prepare(turn):
        return points(kind, shape, turn).astype(float).reshape(-1, *shape[-2:])

    return Trial(lambda batch: [moocore.pareto_rank(f) for f in batch], checksum, prepare)


def hypervolume(f):
    return moocore.hypervolume(np.asarray(f, float), ref=[1.1] * np.shape(f)[1])


def our_nsga2(name, population, generations):
    import evojax_es as es

    problem, algorithm = getattr(es.problems, name)(), es.NSGA2(population)
    return Trial(lambda turn: np.asarray(es.run(problem, algorithm, seed=turn, generations=generations).f), hypervolume)


def genoxide_nsga2(name, population, parallel):
    return Trial(partial(native.nsga2, name, population, GENERATIONS[population], parallel), hypervolume)


def jobs():
    for name, (population, generations) in product(("zdt1", "dtlz2"), GENERATIONS.items()):
        contenders = {
            "evojax-es": partial(our_nsga2, name, population, generations),
            # Its threads pay on some of these jobs, and cost on others.
            "genoxide": partial(genoxide_nsga2, name, population, False),
            "genoxide in parallel": partial(genoxide_nsga2, name, population, True),
        }
        title = f"{name.upper()}, population {population:,}, {generations} generations"
        yield Job("objectives", title, contenders, rounds=5)

    usual = [(2048, 3), (2048, 5), (16_384, 2), (16_384, 3), (16_384, 5), (16_384, 10), (1024, 256, 3)]
    others = [("uniform", (201, 3)), ("one front", (5001, 3)), ("many fronts", (5001, 4)), ("many ties", (9999, 3))]
    others += [("uniform", (2**17, 3)), ("uniform", (2**20, 2))]
    for table, cases in (("rank", [("uniform", shape) for shape in usual]), ("rank-other", others)):
        for kind, shape in cases:
            name = " × ".join(f"{size:,}" for size in shape) + ("" if kind == "uniform" else f", {kind}")
            yield Job(
                table,
                name,
                {"evojax-es": partial(our_rank, kind, shape), "moocore": partial(moocore_rank, kind, shape)},
                rounds=15,
            )
