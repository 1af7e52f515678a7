"""The peers of `benchmarks.mixed`, each with its own defaults. They are slow, so their results are kept on disk."""

import contextlib
import pathlib
import re
import warnings

import numpy as np

CACHE = pathlib.Path(__file__).with_name(".peers_cache")
SOLVED, INFEASIBLE = 1e-8, 1e9


class _Done(Exception):
    pass


def kept(name, compute):
    path = CACHE / (re.sub(r"\W+", "-", name) + ".npy")
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        np.save(path, compute())
    return np.load(path)


def best_so_far(peer, name, design, budget, seed):
    """After each evaluation. A peer sees constraints as we do: the feasible first, then the least violation."""

    def compute():
        values = []

        def function(x, z, c):
            value, *constraints = np.atleast_1d(design.function(np.asarray(x), np.asarray(z, int), np.asarray(c, int)))
            violation = sum(max(one, 0) for one in constraints)
            values.append(INFEASIBLE * (1 + violation) if violation else value)
            if len(values) == budget or values[-1] <= SOLVED:
                raise _Done
            return values[-1]

        with contextlib.suppress(_Done), warnings.catch_warnings(action="ignore"):
            peer(design._replace(function=function), seed)
        return np.minimum.accumulate(np.pad(values, (0, budget - len(values)), "edge"))

    return kept(f"{peer.__name__} {name} {budget} {seed}", compute)


def pycma(design, seed):
    """IPOP, with its handling of integers, from random starts with a step of a fifth of each range."""
    import cma

    count, generator = len(design.integers), np.random.default_rng(seed)
    low, high = np.array(design.integers + design.reals, float).T
    options = {"bounds": [low, high], "integer_variables": list(range(count)), "CMA_stds": (high - low) / 5}
    options |= {"verbose": -9, "verb_log": 0, "seed": seed + 1}

    def function(point):
        return design.function(point[count:], np.round(point[:count]), [])

    cma.fmin2(function, lambda: generator.uniform(low, high), 1, options, restarts=20)


def catcma(design, seed):
    """CatCMA with margin. It has no restarts, so it gets them: at twice the population, once it stops or stagnates."""
    from cmaes import CatCMAwM

    values, size = [range(low, high + 1) for low, high in design.integers], None
    for start in range(20):
        search = CatCMAwM(design.reals, values, design.levels, size, seed=100 * seed + start)
        size, record, stale = search.population_size, np.inf, 0
        while stale < 100 + 100 * sum(map(len, design[1:])) ** 1.5 / size and not search.should_stop():
            asked = [search.ask() for _ in range(size)]
            found = [design.function(one.x, one.z, one.c.argmax(axis=1)) for one in asked]
            search.tell(list(zip(asked, found, strict=True)))
            record, stale = (min(found), 0) if min(found) < record - 1e-12 else (record, stale + 1)
        size *= 2


def tpe(design, seed):
    """Optuna's, which sees each result before it proposes the next."""
    import optuna

    def objective(trial):
        return design.function(
            [trial.suggest_float(f"x{i}", *bounds) for i, bounds in enumerate(design.reals)],
            [trial.suggest_int(f"z{i}", *bounds) for i, bounds in enumerate(design.integers)],
            [trial.suggest_categorical(f"c{i}", range(count)) for i, count in enumerate(design.levels)],
        )

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed)).optimize(objective)
