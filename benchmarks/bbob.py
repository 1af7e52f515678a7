"""`Auto` beside pycma and SciPy on COCO's bbob suite: the share of 51 targets that each reaches.

Runs are kept in the folder `BBOB_CACHE`, if that is set, so that an interrupted benchmark goes on.
"""

import contextlib
import functools
import json
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np

import evojax_es as es
from benchmarks.report import markdown

TARGETS = np.logspace(2, -8, 51)
BUDGETS = (10, 100, 1000)  # evaluations for each variable
INSTANCES = {2: 3, 5: 2, 10: 2, 20: 1, 40: 1}  # by size
LONGEST_FOR_LQ = {2: 100, 5: 100, 10: 100, 20: 10, 40: 10}  # it refits its model after almost every evaluation


class Done(Exception):
    """The budget is spent, or the last target reached."""


class Recorder:
    """A peer's objective, which keeps the error of each evaluation: as in COCO, with any violation added."""

    def __init__(self, problem, optimum, budget):
        self.problem, self.optimum, self.budget, self.errors = problem, optimum, budget, []

    def __call__(self, x):
        value = self.problem(x)
        violation = np.maximum(self.problem.constraint(x), 0).sum() if hasattr(self.problem, "constraint") else 0
        self.errors.append(max(value - self.optimum, 0) + violation)
        if len(self.errors) >= self.budget or self.errors[-1] <= TARGETS[-1]:
            raise Done
        return value


def starts(size, seed):
    """The centre, as for ours, and then random points."""
    generator = np.random.default_rng(seed)
    yield np.zeros(size)
    while True:
        yield generator.uniform(-4, 4, size)


def ipop(objective, size, seed, minimize="fmin2"):
    """As in COCO's own example: a first step of 2, and no bounds."""
    import cma

    points = starts(size, seed)
    getattr(cma, minimize)(objective, lambda: next(points), 2, {"verbose": -9, "seed": seed}, restarts=9)


def slsqp(objective, size, seed):
    from scipy import optimize

    for x0 in starts(size, seed):
        optimize.minimize(objective, x0, method="SLSQP", bounds=[(-5, 5)] * size, tol=1e-11, options={"maxiter": 1000})


def differential_evolution(objective, size, seed):
    from scipy import optimize

    generator = np.random.default_rng(seed)
    for x0 in starts(size, seed):
        optimize.differential_evolution(objective, [(-5, 5)] * size, x0=x0, tol=0, atol=1e-11, rng=generator)


PEERS = {
    "pycma IPOP": ipop,
    "pycma lq-CMA-ES": functools.partial(ipop, minimize="fmin_lq_surr2"),
    "SciPy SLSQP": slsqp,
    "SciPy DE": differential_evolution,
}


def kept(function):
    """The function, with its results on disk."""

    def call(*arguments):
        if not (folder := os.environ.get("BBOB_CACHE")):
            return function(*arguments)
        if not (path := Path(folder, "-".join(map(str, [function.__name__, *arguments])))).exists():
            path.write_text(json.dumps(function(*arguments)))
        return json.loads(path.read_text())

    return call


@contextlib.contextmanager
def quietly():
    with (
        tempfile.TemporaryDirectory() as logs,
        contextlib.chdir(logs),
        warnings.catch_warnings(action="ignore"),
        contextlib.suppress(Done),
    ):
        yield


@kept
def peer(name, size, function, instance, longest):
    """Its error at each budget. One run serves for all, since no peer plans for its budget."""
    import cocoex

    problem = cocoex.BareProblem("bbob", function, size, instance)
    recorder = Recorder(problem, problem.best_value(), longest * size)
    with quietly():
        PEERS[name](recorder, size, 100 * function + instance)
    return [min(recorder.errors[: budget * size]) for budget in BUDGETS if budget <= longest]


@kept
def ours(size, function, instance, budget):
    import cocoex

    problem = cocoex.BareProblem("bbob", function, size, instance)
    wrapped, optimum = es.Problem(problem, es.Real(-5, 5, size), host=True), problem.best_value()
    options = {"seed": 100 * function + instance, "evaluations": budget * size, "target": optimum + TARGETS[-1]}
    return float(es.run(wrapped, **options).f - optimum)


def reached(errors):
    """In percent, over the first axis."""
    return 100 * (np.array(errors)[..., None] <= TARGETS).mean(axis=(0, -1))


def runs_of(size):
    return [(size, function, instance) for function in range(1, 25) for instance in range(1, INSTANCES[size] + 1)]


def peers_at(size):
    longest = dict.fromkeys(PEERS, BUDGETS[-1]) | {"pycma lq-CMA-ES": LONGEST_FOR_LQ[size]}
    return [reached([peer(name, *run, longest[name]) for run in runs_of(size)]) for name in PEERS]


def cells(shares):
    best = max(round(share, 1) for share in shares if share is not None)
    return ["–" if one is None else f"**{one:.1f}**" if round(one, 1) == best else f"{one:.1f}" for one in shares]


def table():
    rows = []
    for size, instances in INSTANCES.items():
        theirs = peers_at(size)
        for index, budget in enumerate(BUDGETS):
            shares = [reached([ours(*run, budget) for run in runs_of(size)])]
            shares += [one[index] if index < len(one) else None for one in theirs]
            rows.append([str(size), str(instances), f"{budget:,}", *cells(shares)])
    return markdown(["Variables", "Instances", "Evaluations a variable", "`Auto`", *PEERS], rows)
