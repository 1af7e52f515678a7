"""`Auto` beside pycma's augmented Lagrangian and SciPy's SLSQP on the 54 functions of COCO's bbob-constrained."""

import itertools

import numpy as np

import evojax_es as es
from benchmarks.bbob import BUDGETS, TARGETS, Recorder, cells, kept, quietly, reached, starts
from benchmarks.report import markdown

LONGEST = {2: 1000, 5: 100, 10: 100}  # evaluations for each variable, by size


def problem_of(size, function):
    """Instance 1, and its optimum, which COCO only writes to a file."""
    import cocoex

    problem = cocoex.Suite("bbob-constrained", "instances:1", f"dimensions:{size}").get_problem(function - 1)
    with quietly():
        problem._best_parameter("print")
        return problem, problem(np.loadtxt("._bbob_problem_best_parameter.txt"))


def pycma(objective, constraint, x0, seed):
    import cma

    cma.fmin_con2(objective, x0, 2, constraint, options={"verbose": -9, "seed": seed, "tolstagnation": 0})


def slsqp(objective, constraint, x0, seed):
    from scipy import optimize

    options = {"bounds": [(-5, 5)] * len(x0), "constraints": {"type": "ineq", "fun": lambda x: -constraint(x)}}
    optimize.minimize(objective, x0, method="SLSQP", tol=1e-11, options={"maxiter": 1000}, **options)


PEERS = {"pycma": pycma, "SciPy SLSQP": slsqp}


@kept
def constrained_peer(name, size, function, longest):
    """From COCO's feasible point, and then from random ones."""
    problem, optimum = problem_of(size, function)
    recorder, later = Recorder(problem, optimum, longest * size), itertools.islice(starts(size, function), 1, None)
    with quietly():
        for seed, x0 in enumerate(itertools.chain([problem.initial_solution], later), 100 * function):
            PEERS[name](recorder, problem.constraint, x0, seed)
    return [min(recorder.errors[: budget * size]) for budget in BUDGETS if budget <= longest]


@kept
def constrained_ours(size, function, budget):
    """The least error by COCO's measure, and that of the answer, which is feasible."""
    problem, optimum = problem_of(size, function)
    errors = []

    def objective(x):
        value, constraints = problem(x), np.array(problem.constraint(x))
        errors.append(max(value - optimum, 0) + np.maximum(constraints, 0).sum())
        return es.Evaluation(value, constraints)

    wrapped, x0 = es.Problem(objective, es.Real(-5, 5, size), host=True), problem.initial_solution
    result = es.run(wrapped, x0=x0, seed=function, evaluations=budget * size, target=optimum + TARGETS[-1])
    return float(min(errors)), float(result.f - optimum) if result.feasible else np.inf


def peers_at(size):
    return [reached([constrained_peer(name, size, f, LONGEST[size]) for f in range(1, 55)]) for name in PEERS]


def table():
    rows = []
    for size, longest in LONGEST.items():
        theirs = peers_at(size)
        for index, budget in enumerate(budget for budget in BUDGETS if budget <= longest):
            ours, answers = reached([constrained_ours(size, function, budget) for function in range(1, 55)])
            rows.append([str(size), f"{budget:,}", *cells([ours, *(one[index] for one in theirs)]), f"{answers:.1f}"])
    return markdown(["Variables", "Evaluations a variable", "`Auto`", *PEERS, "`Auto`, feasible answers only"], rows)
