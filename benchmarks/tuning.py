"""`es.tune` beside a full sweep of five times the runs, and beside Optuna's TPE at equal runs."""

import importlib
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import jax
import numpy as np

import evojax_es as es
from benchmarks.report import figure, markdown, with_interval

TUNER_SEEDS, FRESH_SEEDS = range(6), range(10**6, 10**6 + 200)
SEEDS_OF_A_SWEEP, RUNS_OF_A_TRIAL = 10, 12


class Tuning(NamedTuple):
    problems: dict
    algorithm: es.Algorithm
    space: dict
    evaluations: int
    runs: int


def jobs():
    """None of them had a part in choosing the race's constants, or Optuna's set-up."""
    problems, rate = es.problems, es.Real(1e-3, 1, log=True)
    bits = {"onemax": problems.onemax(200), "hiff": problems.hiff(64)}
    reals = {"griewank": problems.griewank(20), "ellipsoid": problems.ellipsoid(20)}
    of_ga = {"crossover_rate": es.Real(0, 1), "mutation_rate": es.Real(1e-4, 0.3, log=True)}
    of_pgpe = {"step_size": rate, "learning_rate": rate, "step_learning_rate": es.Real(0, 2)}
    of_mmes = {"step_size": rate, "lifespan": es.Real(1, 20), "offspring": es.Categorical([21, 49, 98])}
    return {
        "`GA`, 2 fields, onemax and hiff": Tuning(bits, es.GA(population=40), of_ga, 4000, 1000),
        "`PGPE`, 3 fields, griewank and ellipsoid": Tuning(reals, es.PGPE(offspring=20), of_pgpe, 4000, 1000),
        "`MMES`, 3 fields, pressure vessel": Tuning(
            {"vessel": problems.pressure_vessel()}, es.MMES(), of_mmes, 4000, 1000
        ),
    }


def errors(job, study):
    """`[problem, configuration, seed]`: the logarithm of the distance from the optimum, which suits every scale."""
    optima = np.array([problem.optimum for problem in job.problems.values()], float).reshape(-1, 1, 1)
    return np.log10(np.where(study.feasible, abs(study.f - optima), 1e12) + 1e-12)


def ours(job, seed):
    return es.tune(
        job.problems, job.algorithm, job.space, runs=job.runs, evaluations=job.evaluations, seed=seed
    ).settings


def full_sweep(job, seed):
    """The best of quasi-random settings, each with the same seeds."""
    samples = 5 * job.runs // (SEEDS_OF_A_SWEEP * len(job.problems))
    seeds = range(SEEDS_OF_A_SWEEP * seed, SEEDS_OF_A_SWEEP * (seed + 1))
    study = es.sweep(
        job.problems, job.algorithm, grid=job.space, samples=samples, seeds=seeds, evaluations=job.evaluations
    )
    return study.configurations[errors(job, study).mean(axis=(0, 2)).argmin()]


def run_by_run(problems, algorithm, seeds, evaluations):
    """In place of a sweep, a loop over `run`."""
    results = [
        es.run(one, algorithm, seed=seed, evaluations=evaluations) for one in problems.values() for seed in seeds
    ]
    arrays = np.array([(result.f, result.feasible) for result in results], float).T
    f, feasible = arrays.reshape(2, len(problems), 1, len(seeds))
    return SimpleNamespace(f=f, feasible=feasible)


def tpe(job, seed, sweep=es.sweep):
    """A trial is a small sweep."""
    import optuna

    count = max(1, RUNS_OF_A_TRIAL // len(job.problems))

    def objective(trial):
        settings = {
            name: trial.suggest_categorical(name, space.levels)
            if isinstance(space, es.Categorical)
            else trial.suggest_float(name, float(space.low), float(space.high), log=space.log)
            for name, space in job.space.items()
        }
        first = seed * job.runs + count * trial.number
        algorithm, seeds = job.algorithm.replace(**settings), range(first, first + count)
        return errors(job, sweep(job.problems, algorithm, seeds=seeds, evaluations=job.evaluations)).mean()

    optuna.logging.set_verbosity("ERROR")
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, multivariate=True))
    study.optimize(objective, n_trials=job.runs // (count * len(job.problems)))
    return study.best_params


def on_fresh_seeds(job, settings):
    """`[problem, setting, seed]`: values to minimize."""
    algorithms = [job.algorithm.replace(**one) for one in settings]
    return errors(job, es.sweep(job.problems, algorithms, seeds=FRESH_SEEDS, evaluations=job.evaluations))


def wins(mine, theirs):
    """For each pair of settings, the percentage of all pairs of their runs that mine wins. A tie is half."""
    return 50 + 50 * np.sign(theirs[:, :, None, :] - mine[..., None]).mean(axis=(0, 2, 3))


def timed(tuner, name, seeds):
    """The winner and the seconds for each seed. The first include compiling, but no import."""
    importlib.import_module("optuna")
    jax.jit(abs)(0).block_until_ready()
    job, winners, seconds = jobs()[name], [], []
    for seed in seeds:
        start = time.perf_counter()
        winners.append(tuner(job, seed))
        seconds.append(time.perf_counter() - start)
    return winners, seconds


def in_a_fresh_process(tuner, name, seeds):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(timed, tuner, name, seeds).result()


def compared(ours, theirs):
    return f"{figure(ours)} / {figure(theirs)}, {theirs / ours:.1f}×"


def table():
    rows = []
    for name, job in jobs().items():
        (mine, my_times), (theirs, their_times) = (in_a_fresh_process(one, name, TUNER_SEEDS) for one in (ours, tpe))
        _, (in_a_loop,) = in_a_fresh_process(partial(tpe, sweep=run_by_run), name, TUNER_SEEDS[:1])
        swept = [full_sweep(job, seed) for seed in TUNER_SEEDS]
        values, *rivals = np.split(on_fresh_seeds(job, mine + swept + theirs), 3, axis=1)
        times = [compared(my_times[0], their_times[0]), compared(np.median(my_times[1:]), np.median(their_times[1:]))]
        shares = [with_interval(wins(values, rival), digits=0) for rival in rivals]
        rows.append([name, *shares, *times, compared(my_times[0], in_a_loop)])
    header = ["Job", "Wins against the sweep, %", "Against TPE, %", "First call, ours / TPE, s", "Warm, s"]
    return markdown([*header, "First call, TPE over `run`, s"], rows)
