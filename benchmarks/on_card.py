"""The jobs for a GPU, beside the peers that run on one. Data is on the card before the clock starts."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import evojax_es as es
from benchmarks import fronts, genetic, maps, strategies, training
from benchmarks.job import Job, Trial
from benchmarks.strategies import Work

WIDTH, MEMBERS = 8192, 1024


def in_torch(name, *arguments):
    """Imported here, so that only their own processes load torch."""
    from benchmarks import in_torch

    return getattr(in_torch, name)(*arguments)


def of_strategy(algorithm, runs, size, generations):
    work, kind = Work(algorithm, size, generations, runs), type(algorithm).__name__
    rivals = strategies.rivals(work)
    # Under one name they share a process, which starts once.
    rivals = {"evosax": rivals.popitem()[1]} if len(rivals) == 1 else rivals
    if runs == 1 and kind in ("DE", "PSO"):
        rivals["EvoX"] = partial(in_torch, "on_rosenbrock", work)
    name = f"`{kind}`{' with one step' * getattr(algorithm, 'single_step', False)}"
    name += f", {runs:,} × {algorithm.population_size:,} × {size:,}, {generations:,} generations"
    return Job("gpu-sweeps", name, {"evojax-es": partial(strategies.our_sweep, work)} | rivals, rounds=3)


def sweeps():
    kinds = (lambda n: es.MMES(offspring=n), es.CMAES, es.SepCMAES, es.SNES, es.OpenES, es.PGPE, es.DE, es.PSO)
    yield of_strategy(es.MMES(offspring=256, single_step=True), 4096, 32, 200)
    yield from (of_strategy(kind(256), 4096, 32, 200) for kind in kinds)
    yield from (of_strategy(kind(16), 512, 10, 625) for kind in kinds)
    yield from (of_strategy(kind(16_384), 1, 128, 300) for kind in (kinds[0], es.DE, es.PSO))
    yield of_strategy(es.CMAES(21), 1, 100, 300)


def our_rank(shape):
    def prepare(turn):
        return jax.device_put(fronts.points("uniform", shape, turn)).block_until_ready()

    return Trial(lambda f: np.asarray(es.pareto.rank(f)), fronts.checksum, prepare)


def of_fronts():
    for population, generations in [(100, 250), (4096, 50), (100_000, 10)]:
        contenders = {"evojax-es": partial(fronts.our_nsga2, "dtlz2", population, generations)}
        # EvoX keeps a byte for each pair of points.
        for library in ("EvoMO", "EvoX")[: 1 + (population == 4096)]:
            contenders[library] = partial(in_torch, "nsga2", library, population, generations, fronts.hypervolume)
        yield Job("gpu-fronts", f"`NSGA2`, DTLZ2, {population:,}, {generations} generations", contenders, rounds=3)
    for shape in [(2048, 3), (16_384, 2), (16_384, 3), (16_384, 10), (2**17, 3), (2**20, 3)]:
        contenders = {"evojax-es": partial(our_rank, shape)}
        if shape[0] < 2**20:  # EvoMO keeps a bit for each pair, which would be 137 GB
            contenders["EvoMO"] = partial(in_torch, "rank", partial(fronts.points, "uniform", shape), fronts.checksum)
        yield Job("gpu-fronts", f"`pareto.rank`, {shape[0]:,} × {shape[1]}", contenders, rounds=5)


def layer(generations, evolves):
    """`LowRankES` on one bfloat16 layer, or as many forward passes with shared weights."""
    weights = jax.random.normal(jax.random.key(0), (WIDTH, WIDTH), jnp.bfloat16) / WIDTH**0.5
    inputs = jax.random.normal(jax.random.key(1), (MEMBERS, WIDTH), jnp.bfloat16)

    def loss(weights, x):
        return jnp.mean((x @ weights).astype(jnp.float32) ** 2)

    if evolves:
        problem, algorithm = es.Problem(loss, es.like(weights), args=(inputs[0],)), es.LowRankES(MEMBERS, 1e-3)
        algorithm = algorithm.replace(learning_rate=1e-5)
        return Trial(lambda turn: float(es.run(problem, algorithm, seed=turn, generations=generations).f), float)
    losses = jax.jit(jax.vmap(loss, (None, 0)))
    return Trial(lambda _: np.asarray([losses(weights, inputs) for _ in range(generations)][-1]), strategies.median)


def network(library, generations):
    from benchmarks import models, networks

    return (networks.evosax if library == "evosax" else partial(networks.ours, es.LowRankES))(models.mlp, generations)


def others():
    job = partial(Job, "gpu-others", rounds=3)
    for shape in [(16, 256, 1024), (1, 2**20, 1024)]:
        contenders = {
            "evojax-es": partial(genetic.our_ga, True, *shape),
            "plain JAX": partial(genetic.plain_jax_ga, *shape),
        }
        yield job(f"`GA`, {' × '.join(f'{size:,}' for size in shape)} bits, 200 generations", contenders)
    for name, make, samples in [("bmu", maps.lookup, 2**20), ("train", maps.training, 2**20)]:
        contenders = {one: partial(make, one, samples, 64, 32, on_card=True) for one in ("evojax-es", "fastersom")}
        yield job(f"`som.{name}`, {samples:,} × 64, 32×32 units", contenders)
    yield job(
        "`LowRankES`, an MLP of 800,000 weights, 256 offspring, 100 generations",
        {library: partial(network, library, 100) for library in ("evojax-es", "evosax")},
    )
    yield job(
        f"`LowRankES`, a bfloat16 layer of width {WIDTH:,}, {MEMBERS:,} offspring, 100 generations",
        {"evojax-es": partial(layer, 100, True), "plain forward passes": partial(layer, 100, False)},
    )
    work = training.Training(training.policy, 1024, 50)
    yield job(
        "`OpenES`, a policy with rollouts, 1,024 offspring, 50 generations",
        {"evojax-es": partial(training.ours, work), "evosax": partial(training.evosax, work)},
    )
    work = Work(es.SNES(), 17, 200)
    (theirs,) = strategies.rivals(work, strategies.looped).values()
    yield job(
        "`SNES`, ask and tell in a Python loop, 200 generations",
        {"evojax-es": partial(strategies.looped, strategies.our_steps, work), "evosax": theirs},
    )


def jobs():
    return *sweeps(), *of_fronts(), *others()
