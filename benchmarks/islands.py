"""Islands beside one population and beside pygmo's archipelago. Writes the tables of docs/islands.md."""

import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jax
import numpy as np

import evojax_es as es
from benchmarks import report
from evojax_es.running import programs

PAGE = report.PAGE.with_name("islands.md")
SEEDS, ISLANDS, SIZE, GENERATIONS, VARIABLES = 20, 8, 20, 1200, 20
EVALUATIONS = ISLANDS * SIZE * (GENERATIONS + 1)
EVERY = (25, 100)
RASTRIGIN = es.problems.rastrigin(VARIABLES)
# rand/1/bin with F = 0.5 and CR = 0.9, which pygmo has too.
PLAIN_DE = es.DE(SIZE, dither=0.0)
CASES = {
    "`DE`, Rastrigin, 20": (RASTRIGIN, PLAIN_DE),
    "`MMES`, Rastrigin, 20": (RASTRIGIN, es.MMES(offspring=SIZE)),
    "`PSO`, Rastrigin, 20": (RASTRIGIN, es.PSO(SIZE)),
    "`DE`, Rosenbrock, 20": (es.problems.rosenbrock(VARIABLES), PLAIN_DE),
    "`GA`, trap, 100 bits (200 is best)": (es.problems.trap(100), es.GA(SIZE)),
}


def pygmo_run(islands, size, every, seed):
    """The best value on Rastrigin's function. Its ring goes one way, as ours does."""
    import pygmo

    ring = pygmo.free_form()
    for _ in range(islands):
        ring.add_vertex()
    for island in range(islands if islands > 1 else 0):
        ring.add_edge(island, (island + 1) % islands)
    archipelago = pygmo.archipelago()
    for number in range(seed * islands, (seed + 1) * islands):
        archipelago.push_back(
            udi=pygmo.thread_island(),
            algo=pygmo.de(gen=every, F=0.5, CR=0.9, variant=7, ftol=0, xtol=0, seed=2 * number),
            pop=pygmo.population(pygmo.rastrigin(VARIABLES), size, seed=2 * number + 1),
            s_pol=pygmo.select_best(1),
            r_pol=pygmo.fair_replace(1),
        )
    archipelago.set_topology(ring)
    # One round at a time, or an island could make all of its rounds before its neighbour's first.
    for _ in range(GENERATIONS // every):
        archipelago.evolve()
        archipelago.wait_check()
    return np.min(archipelago.get_champions_f())


def quartiles(values):
    low, median, high = (report.figure(value) for value in np.quantile(values, [0.25, 0.5, 0.75]))
    return f"{median} ({low}–{high})"


def quality():
    rows = []
    for name, (problem, inner) in CASES.items():
        large = inner.resolve(problem.task()).resized(ISLANDS * SIZE)
        islands = [es.Islands(inner, ISLANDS, every) for every in (np.inf, *EVERY)]
        sweep = es.sweep(problem, [large, *islands], seeds=SEEDS, evaluations=EVALUATIONS)
        rows.append([name, *map(quartiles, sweep.f)])
    settings = [(1, ISLANDS * SIZE, GENERATIONS), *((ISLANDS, SIZE, every) for every in (GENERATIONS, *EVERY))]
    theirs = [quartiles([pygmo_run(*setting, seed) for seed in range(SEEDS)]) for setting in settings]
    rows.insert(1, ["pygmo's DE, Rastrigin, 20", *theirs])
    header = ["", f"One of {ISLANDS * SIZE}", "No migration", *(f"`every={every}`" for every in EVERY)]
    return report.markdown(header, rows)


def speed():
    def ours(algorithm, seed):
        return float(es.run(RASTRIGIN, algorithm, seed=seed, generations=GENERATIONS).f)

    def swept(algorithm, seed):
        return es.sweep(RASTRIGIN, algorithm, seeds=range(seed, seed + SEEDS), generations=GENERATIONS)

    islands, large = es.Islands(PLAIN_DE, ISLANDS, 100), PLAIN_DE.resized(ISLANDS * SIZE)
    contenders = {
        "`Islands(DE)`": partial(ours, islands),
        f"`DE` of {ISLANDS * SIZE}": partial(ours, large),
        "pygmo's archipelago, in threads, in 64 bits": partial(pygmo_run, ISLANDS, SIZE, 100),
        f"`Islands(DE)`, a sweep of {SEEDS} seeds": partial(swept, islands),
        f"`DE` of {ISLANDS * SIZE}, a sweep of {SEEDS} seeds": partial(swept, large),
    }
    rows = []
    for name, run in contenders.items():
        seconds = []
        for seed in range(6):
            start = time.perf_counter()
            run(seed)
            seconds.append(time.perf_counter() - start)
        rows.append([name, report.figure(1e3 * seconds[0]), report.figure(1e3 * statistics.median(seconds[1:]))])
    return report.markdown(["", "First call, ms", "Later calls, ms"], rows)


def memory():
    """By XLA's analysis of the compiled loop, on simulated devices, in a process that has not used JAX yet."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(memory_on_four_devices).result()


def memory_on_four_devices():
    jax.config.update("jax_num_cpu_devices", 4)
    compile_it, needs, rows = programs._compile, {}, []

    def watched(lowered):
        needs[lowered.as_text().split()[1]] = need = compile_it(lowered)
        return need

    programs._compile = watched
    cases = {"DE": es.problems.sphere(10_000), "NSGA2": es.problems.zdt1(10_000)}
    for name, problem in cases.items():
        rows.append([f"`{name}`, 8 islands × 100 × 10,000 variables"])
        for devices in (1, 2, 4):
            result = es.run(problem, es.Islands(getattr(es, name)(100), 8), generations=1, devices=devices)
            kept = sum(array.addressable_shards[0].data.nbytes for array in jax.tree.leaves(result.state.search))
            rows[-1].append(f"{kept / 1e6:.0f} / {sum(needs['@jit_advance']) / 1e6:.0f}")
    return report.markdown(["MB on each device: the islands / the whole loop", "1 device", "2", "4"], rows)


if __name__ == "__main__":
    for table in (quality, speed, memory):
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            report.write(table.__name__, f"{table()}\n\n{report.machine([] if table is memory else ['pygmo'])}", PAGE)
