"""A whole study beside pycma and modcma on cocoex: three variants of CMA-ES on bbob's 24 functions × 15 instances.

Each library gets a fresh process and all cores. Ours is timed with its import, compiling, ranking and ECDF. The peers'
runs are dealt to a pool of processes, and stop at the last target or where they converge, which ours do not.
"""

import itertools
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

SIZE, BUDGET, FUNCTIONS, INSTANCES = 10, 10_000, range(1, 25), range(1, 16)
SAMPLE = INSTANCES[:5]  # that pycma is timed on, and all are scored on
TARGETS = np.logspace(2, -8, 51)
ALGORITHMS = ("CMA-ES", "sep-CMA-ES", "IPOP-CMA-ES")


def ours(instances):
    import evojax_es as es

    problems = {f"f{f}/{i}": es.problems.bbob(f, SIZE, i) for f in FUNCTIONS for i in instances}
    study = es.sweep(problems, [es.CMAES(), es.SepCMAES(), es.Restarts(es.CMAES())], evaluations=BUDGET)
    study.ranking(), study.ecdf()
    errors = study.f[..., 0] - np.array([[problem.optimum] for problem in problems.values()])
    return np.stack([errors, study.evaluations[..., 0]], axis=-1)


def pycma(problem, algorithm, seed):
    """As in COCO's own example: starts in [-4, 4], a first step of 2, and no bounds."""
    import cma

    generator, restarts, bests = np.random.default_rng(seed), 9 * (algorithm == "IPOP-CMA-ES"), []
    options = {"maxfevals": BUDGET, "ftarget": problem.best_value() + TARGETS[-1], "seed": seed}
    options |= {"CMA_diagonal": algorithm == "sep-CMA-ES", "verbose": -9, "verb_log": 0}
    # Its own answer is the last restart's alone.
    options["termination_callback"] = lambda search: bests.append(search.best.f)
    _, search = cma.fmin2(problem, lambda: generator.uniform(-4, 4, SIZE), 2, options, restarts=restarts)
    return min(*bests, search.best.f), search.countevals


def modcma(problem, algorithm, seed):
    """Its C++ version, started alike, with the active update that the others have."""
    from modcma import c_maes

    c_maes.utils.set_seed(seed)
    modules, options = c_maes.parameters.Modules(), c_maes.options
    modules.active = True
    modules.restart_strategy = getattr(options.RestartStrategy, "IPOP" if algorithm == "IPOP-CMA-ES" else "STOP")
    if algorithm == "sep-CMA-ES":
        modules.matrix_adaptation = options.MatrixAdaptationType.SEPARABLE
    x0, target = np.random.default_rng(seed).uniform(-4, 4, SIZE), problem.best_value() + TARGETS[-1]
    settings = c_maes.parameters.Settings(SIZE, modules, target=target, budget=BUDGET, sigma0=2.0, x0=x0)
    search = c_maes.ModularCMAES(c_maes.Parameters(settings))
    search.run(problem)
    return search.p.stats.global_best.y, search.p.stats.evaluations


def one_run(library, function, instance, algorithm):
    import cocoex

    problem = cocoex.BareProblem("bbob", function, SIZE, instance)
    best, evaluations = globals()[library](problem, algorithm, 100 * function + instance)
    return best - problem.best_value(), evaluations


def peer(library, instances):
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = itertools.product([library], FUNCTIONS, instances, ALGORITHMS)
        return list(pool.map(one_run, *zip(*jobs, strict=True), chunksize=3))


def measure(library):
    """The seconds for all instances, and each run's error and evaluations by function, instance and algorithm."""
    instances, start = SAMPLE if library == "pycma" else INSTANCES, time.perf_counter()
    runs = ours(instances) if library == "evojax-es" else peer(library, instances)
    seconds = (time.perf_counter() - start) * len(INSTANCES) / len(instances)
    return seconds, np.reshape(runs, (len(FUNCTIONS), len(instances), len(ALGORITHMS), 2)).tolist()


def in_a_fresh_process(library):
    # A pool's processes would compete with their own threads.
    threads = {} if library == "evojax-es" else {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    environment = os.environ | threads | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, "-m", "benchmarks.studies", library]
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def row(library, seconds, runs):
    errors, evaluations = np.moveaxis(np.array(runs)[:, : len(SAMPLE)], -1, 0)
    shares = np.mean(errors[..., None] <= TARGETS, axis=(0, 1, 3))
    return [library, f"{seconds:.1f} s", f"{evaluations.mean():,.0f}", *(f"{share:.1%}" for share in shares)]


def table():
    from benchmarks.report import markdown

    rows = [row(library, *in_a_fresh_process(library)) for library in ("evojax-es", "pycma", "modcma")]
    return markdown(["Library", "Time", "Evaluations a run", *(f"Targets: {name}" for name in ALGORITHMS)], rows)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
