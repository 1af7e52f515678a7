"""Every algorithm with its defaults, through every interface."""

from functools import partial

import numpy as np

import evojax_es as es
from benchmarks.job import Job, Trial, with_one_seed
from benchmarks.strategies import RIVALS, Work, looped, median, our_run, our_steps, our_sweep, rivals, scanned

ON_BITS = "GA", "ClassicGA", "GASOM", "ELOOMS", "SASADIPS", "SASAPAS", "GPS", "ParameterlessGA"
NOT_IN_SCAN = "Restarts", "Polish", "GPS", "ParameterlessGA"


class OnBits(Work):
    def problem(self):
        return es.problems.onemax(self.size)

    in_numpy = staticmethod(np.count_nonzero)


class OnZDT1(Work):
    def problem(self):
        return es.problems.zdt1(self.size).replace(objectives=2)

    @staticmethod
    def in_numpy(x):
        distance = 1 + 9 * x[1:].mean()
        return np.array([x[0], distance - np.sqrt(x[0] * distance)])


def in_pymoo(work):
    """Beside any of our interfaces: its loop in Python, with a NumPy objective for the whole batch."""
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.algorithms.soo.nonconvex.ga import GA
    from pymoo.core.problem import Problem
    from pymoo.operators.crossover.pntx import SinglePointCrossover
    from pymoo.operators.mutation.bitflip import BitflipMutation
    from pymoo.operators.sampling.rnd import BinaryRandomSampling
    from pymoo.optimize import minimize
    from pymoo.problems import get_problem

    class OneMax(Problem):
        def _evaluate(self, x, out, *_, **__):
            out["F"] = -x.sum(axis=1)

    if isinstance(work, OnBits):
        operators = BinaryRandomSampling(), SinglePointCrossover(), BitflipMutation()
        options = dict(zip(("sampling", "crossover", "mutation"), operators, strict=True))
        problem, algorithm = OneMax(work.size, xl=0, xu=1, vtype=bool), GA(100, eliminate_duplicates=False, **options)
    else:
        problem, algorithm = get_problem("zdt1", n_var=work.size), NSGA2(100, eliminate_duplicates=False)
    return Trial(lambda turn: abs(minimize(problem, algorithm, ("n_gen", work.generations + 1), seed=turn).F), median)


def works():
    for name in (*RIVALS, "Restarts", "Polish"):
        yield name, Work(getattr(es, name)(), 17, 5000 if name == "OnePlusOneES" else 1000)
    yield "NSGA2", OnZDT1(es.NSGA2(), 17, 100)
    for name in ON_BITS:
        yield name, OnBits(getattr(es, name)(), 333, 100)


def jobs():
    for name, work in works():
        brief = work._replace(generations=min(work.generations, 200))
        many = brief._replace(runs=100, generations=max(brief.generations, work.generations // 5))
        pymoo = {"pymoo": partial(in_pymoo, work)} if name in ("GA", "NSGA2") else {}
        in_scan = {} if name in NOT_IN_SCAN else {"evojax-es `scan`": partial(scanned, our_steps, work)}
        our_loop, their_loops = partial(looped, our_steps, brief), rivals(brief, looped)
        if their_loops:
            yield Job("loop", f"`{name}`", {"evojax-es": our_loop} | their_loops)
        groups = [
            {"evojax-es `run`": partial(our_run, work)} | in_scan | rivals(work) | pymoo,
            {"evojax-es Python loop": our_loop} | their_loops | pymoo,
            {"evojax-es Host objective": partial(our_run, brief, True)}
            | rivals(brief, partial(looped, host=True))
            | pymoo,
            {"evojax-es `sweep` of 100": partial(our_sweep, many)} | rivals(many),
        ]
        for contenders in groups[:: 3 if name == "Polish" else 1]:
            if name in NOT_IN_SCAN:
                contenders = {label: partial(with_one_seed, one) for label, one in contenders.items()}
            yield Job("interfaces", f"`{name}`", contenders, rounds=3 if name in ON_BITS else 5)
