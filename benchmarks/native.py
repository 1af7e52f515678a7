"""genoxide, in Rust, set up like our algorithms. No JAX is imported, so that a pool's processes start quickly."""

import multiprocessing
import os
from functools import cache, partial

import numpy as np

from benchmarks.job import Trial

try:
    import genoxide as gx
except ImportError:  # then no job asks for it
    gx = None


def wait_for_all(barrier):
    barrier.wait()


@cache
def pool(cores):
    """Processes, since threads would share the interpreter's lock over a NumPy objective."""
    context = multiprocessing.get_context("spawn")
    ready = context.Barrier(cores + 1)
    processes = context.Pool(cores, wait_for_all, (ready,))
    ready.wait()
    return processes


def trial(one_run, runs, judge):
    """`one_run` of so many seeds, shared among the cores. The pool starts here, off the clock."""
    cores = len(os.sched_getaffinity(0))
    each = pool(cores).map if runs > 1 and cores > 1 else map
    return Trial(lambda turn: list(each(one_run, range(turn * runs, (turn + 1) * runs))), judge)


def like(ours, make, problem, evaluations, **options):
    """One run of `make` with the settings of our resolved algorithm, on the box of our problem."""
    settings = {name: value for name, value in vars(ours).items() if isinstance(value, int | float)}
    box = float(problem.space.low), float(problem.space.high), problem.space.size
    return partial(minimize, make, settings, box, evaluations, **options)


def minimize(make, settings, box, evaluations, seed, objective="Rosenbrock", **options):
    """`objective` is the name of a built-in problem, or a function."""
    *bounds, size = box
    algorithm = make(settings)(gx.Real(tuple(bounds), length=size), objective="minimize", seed=seed)
    fitness = objective if callable(objective) else getattr(gx.problems, objective)(size)
    return algorithm.run(fitness, evaluations=evaluations, **options).best_fitness


def es(ours, **options):
    # Two parents to a child, as in ours. Its default is all of them, which costs μ for each child.
    sizes = {"parents": ours["parents"], "offspring": ours["offspring"], "rho": 2}
    return partial(gx.Es, **sizes, initial_step=ours["step_size"], **options)


def cmaes(ours, **options):
    return partial(gx.Cmaes, population_size=ours["offspring"], initial_step=ours["step_size"], **options)


def open_es(ours):
    optimizer = gx.Adam(ours["learning_rate"])
    return partial(gx.OpenEs, population_size=ours["offspring"], sigma=ours["step_size"], optimizer=optimizer)


def de(ours):
    control = {"min_f": ours["weight"], "max_f": ours["weight"] + ours["dither"], "cr": ours["crossover_rate"]}
    return partial(gx.De, population_size=ours["population"], strategy="rand1", control=control, restarts="never")


def pso(ours):
    return partial(gx.Pso, population_size=ours["population"])


def nsga2(name, population, generations, parallel, seed):
    problem = getattr(gx.problems, name.capitalize())()
    algorithm = gx.Nsga2(
        problem.genome,
        objectives=problem.objectives,
        population_size=population,
        crossover=gx.SimulatedBinaryCrossover(),
        mutation=gx.PolynomialMutation(rate=1 / problem.dimensions),
        eliminate_duplicates=False,  # ours keeps them too, and looking for them takes time
        seed=seed,
    )
    return algorithm.run(problem, generations=generations, parallel=parallel).front_objectives


def count_ones(rows):
    # Twice as quick in a run as `rows.sum(axis=1)`, which widens every bit to 64.
    return rows.view(np.uint8).sum(axis=1, dtype=np.uint16)


def ga(built_in, population, length, generations, seed):
    """On OneMax. A run's own threads only slow it at these sizes."""
    algorithm = gx.Ga(
        gx.Binary(length),
        population_size=population,
        select=gx.Tournament(2),
        crossover=gx.PointCrossover(),
        crossover_rate=0.7,
        mutation=gx.BitFlip(rate=1 / length),
        seed=seed,
    )
    fitness = gx.problems.binary.OneMax(length) if built_in else count_ones
    return algorithm.run(fitness, generations=generations, batch=not built_in).best_fitness
