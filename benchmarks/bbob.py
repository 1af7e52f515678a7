"""Restarts(CMAES()) beside pycma's IPOP on COCO's bbob suite: 10 variables, 5 instances, 50,000 evaluations."""

import contextlib
import tempfile

import numpy as np

import evojax_es as es
from benchmarks.report import markdown

BUDGET, TARGETS = 50_000, np.logspace(2, -8, 51)
GROUPS = {
    "Separable": (1, 5),
    "Moderate": (6, 9),
    "Ill-conditioned": (10, 14),
    "Multimodal": (15, 19),
    "Weak structure": (20, 24),
}


def ours(problem, seed):
    wrapped = es.Problem(problem, es.Real(-5, 5, 10), host=True)
    return es.run(wrapped, es.Restarts(es.CMAES()), seed=seed, evaluations=BUDGET, target=problem.best_value() + 1e-8).f


def pycma(problem, seed):
    """As in COCO's own example: starts in [-4, 4], a first step of 2, and no bounds."""
    import cma

    values, generator = [], np.random.default_rng(seed)

    def objective(x):
        values.append(problem(x))
        return values[-1]

    options = {"verbose": -9, "maxfevals": BUDGET, "ftarget": problem.best_value() + 1e-8, "seed": seed}
    with tempfile.TemporaryDirectory() as logs, contextlib.chdir(logs):
        cma.fmin2(objective, lambda: generator.uniform(-4, 4, 10), 2, options, restarts=9)
    return min(values[:BUDGET])


def table():
    import cocoex

    reached = np.zeros((25, 2), int)
    for function in range(1, 25):
        for instance in range(1, 6):
            problem = cocoex.BareProblem("bbob", function, 10, instance)
            errors = [solve(problem, 10 * function + instance) - problem.best_value() for solve in (ours, pycma)]
            reached[function] += [np.sum(error <= TARGETS) for error in errors]
    rows = []
    for name, (first, last) in (GROUPS | {"**All**": (1, 24)}).items():
        mine, theirs = reached[first : last + 1].sum(axis=0)
        rows.append(
            [
                f"{name}, f{first}–f{last}",
                f"{255 * (last - first + 1):,}",
                f"{mine:,}",
                f"{theirs:,}",
                f"{mine / theirs:.1%}",
            ]
        )
    return markdown(["Functions", "Targets", "Ours", "pycma", "Ratio"], rows)
