"""How good the answers are, beside published optima and pymoo. Nothing here is timed."""

import jax
import jax.numpy as jnp
import numpy as np

import evojax_es as es
from benchmarks.report import markdown

SEEDS = 31


def evaluations_to(problem, algorithm, target, budget):
    """The median over seeds, with a miss as infinity."""
    sweep = es.sweep(problem, algorithm, seeds=SEEDS, target=target, evaluations=budget)
    return np.median(np.where(sweep.f <= target, sweep.evaluations, np.inf))


def mixed_sphere():
    def objective(x):
        return jnp.sum((x["real"] - 1.5) ** 2) + jnp.sum((x["integer"] - 7) ** 2) + jnp.sum((x["level"] - 3) ** 2)

    space = {"real": es.Real(-10, 10, 5), "integer": es.Integer(-20, 20, 5), "level": es.Categorical(10, 5)}
    return es.Problem(objective, space)


def hypervolumes(name, algorithms):
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.optimize import minimize
    from pymoo.problems import get_problem

    problem = getattr(es.problems, name)()
    ours = es.sweep(problem, algorithms, seeds=SEEDS, evaluations=25_000).f
    peer = get_problem(name, n_var=problem.space.size)
    theirs = [minimize(peer, NSGA2(100), ("n_eval", 25_000), seed=seed).F for seed in range(SEEDS)]
    return [np.median([es.pareto.hypervolume(f, [1.1] * peer.n_obj) for f in runs]) for runs in (*ours, theirs)]


def rows():
    with jax.enable_x64(True):
        sizes = (10, 20, 50, 100)
        counts = [evaluations_to(es.problems.sphere(size), es.OnePlusOneES(), 1e-10, 10**5) for size in sizes]
        per_variable = ", ".join(f"{count / size:.0f}" for count, size in zip(counts, sizes, strict=True))
        yield (
            "`OnePlusOneES`, sphere of 10, 20, 50 and 100 variables, to 1e-10 (x64)",
            f"{per_variable} evaluations per variable",
        )
        count = evaluations_to(es.problems.ellipsoid(30), es.DES(), 1e-10, 10**5)
        yield "`DES`, ellipsoid of 30 variables and condition 1e6, to 1e-10 (x64)", f"{count:,.0f} evaluations"
    solved = es.sweep(mixed_sphere(), es.MMES(), seeds=1000, target=1e-8, evaluations=20_000).f <= 1e-8
    yield (
        "`MMES`, sphere of 5 reals, 5 integers and 5 categoricals, to 1e-8 in 20,000 evaluations",
        f"{solved.sum():,} of 1,000 seeds",
    )
    for name, algorithm, seeds, budget in (("`MMES`", es.MMES(), 1000, 30_000), ("The default", None, 256, 8000)):
        vessel = es.sweep(es.problems.pressure_vessel(), algorithm, seeds=seeds, evaluations=budget)
        result = f"feasible on {vessel.feasible.sum():,} of {seeds:,} seeds, within 0.1% on "
        result += f"{np.sum(vessel.f <= 1.001 * 6059.714335)}; median {np.median(vessel.f):,.0f}"
        yield f"{name}, pressure vessel (optimum 6,059.7), {budget:,} evaluations", result
    trap = es.sweep(es.problems.trap(100), es.GPS(es.ELOOMS()), seeds=64, evaluations=50_000)
    yield (
        "`GPS(ELOOMS())`, trap of 100 bits, 50,000 evaluations",
        f"{trap.f.mean() / 200:.1%} of the optimum, over 64 seeds",
    )
    for name in ("zdt1", "zdt2", "zdt3", "zdt4", "zdt6", "dtlz2"):
        nsga2, mmes, theirs = hypervolumes(name, [es.NSGA2(), es.MMES()])
        result = f"`NSGA2` {nsga2 / theirs:.1%} and `MMES` {mmes / theirs:.1%} of pymoo's NSGA-II ({theirs:.4f})"
        yield f"{name.upper()}, hypervolume up to 1.1 after 25,000 evaluations", result


def table():
    return markdown(["Job", "Result"], rows())
