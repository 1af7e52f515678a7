"""The claims about mate selection and population sizing."""

import functools

import jax
import numpy as np
from scipy import stats

import evojax_es as es
from benchmarks import report

SEEDS, EVALUATIONS = 60, 50_000
PROBLEMS = {
    "OneMax, 500": es.problems.onemax(500),
    "OneMax, 1,000": es.problems.onemax(1000),
    "Trap, 100": es.problems.trap(100),
    "Trap, 500": es.problems.trap(500),
    "Trap, 1,000": es.problems.trap(1000),
    "3-SAT, 100": es.problems.random_sat(100),
}
# All cross every couple uniformly and keep the best of parents and offspring, so that only the claim's subject differs.
COMMON = {"crossover": "uniform", "crossover_rate": 1.0}
TGA = es.GA(survival="plus", **COMMON)
FIXED_SIZES = (50, 200, 400, 800, 1600)
ALGORITHMS = {
    "Tournament GA": TGA,
    "Random pairing": TGA.replace(selection="random"),
    "ELOOMS": es.ELOOMS(),
    "SASADIPS": es.SASADIPS(**COMMON),
    "SASAPAS": es.SASAPAS(**COMMON),
    "GPS": es.GPS(TGA),
    "GPS, literal": es.GPS(TGA, stall_test=False),
    "GPS(ELOOMS)": es.GPS(es.ELOOMS(), stall_test=False),
    "Parameter-less": es.ParameterlessGA(TGA),
} | {size: TGA.replace(population=size) for size in FIXED_SIZES}


@functools.cache
def measured(problem_name):
    """By algorithm, `[without and with mutation, seed]`: the percentage of the optimum, and whether stuck."""
    problem, results = PROBLEMS[problem_name], {}
    for name, algorithm in ALGORITHMS.items():
        grid = {"mutation_rate": [0.0, 1 / problem.space.size]}
        sweep = es.sweep(problem, algorithm, grid=grid, seeds=SEEDS, evaluations=EVALUATIONS)
        results[name] = {"final": 100 * sweep.f.astype(float) / problem.optimum}
        if isinstance(algorithm, es.GPS):
            results[name]["stuck"] = np.array(
                [[is_stuck(sweep[i, j], problem) for j in range(SEEDS)] for i in range(2)]
            )
    fixed = np.array([results[name]["final"] for name in ("Tournament GA", *FIXED_SIZES)])
    results["Best fixed size"] = {"final": fixed[fixed.mean(axis=2).argmax(axis=0), range(2)]}
    jax.clear_caches()
    return results


def is_stuck(result, problem):
    """A limiting case: short of the optimum, with no improvement and no new population in the second half."""
    history = result.history
    half = np.searchsorted(history.evaluations, EVALUATIONS / 2)
    return (
        history.best[half] == result.f < problem.optimum
        and history.population[half:].max() == history.population[:half].max()
    )


def verdict(one, other):
    """Two one-sided Mann–Whitney tests, each at 2.5%."""
    above, below = (stats.mannwhitneyu(one, other, alternative=side).pvalue < 0.025 for side in ("greater", "less"))
    return "better" if above else "worse" if below else "no different"


def comparison(names, claims):
    """`claims` maps a pair of names to what the source says of the first, by the start of a problem's name."""
    rows = []
    for problem in PROBLEMS:
        for mutation in range(2):
            values = {name: measured(problem)[name]["final"][mutation] for name in names}
            cells = [report.with_interval(values[name], 1) for name in names]
            for (one, other), said in claims.items():
                found, claimed = verdict(values[one], values[other]), said.get(problem.split(",")[0])
                cells.append(
                    found + ("" if claimed is None else ": reproduced" if found == claimed else ": **not reproduced**")
                )
            rows.append([problem, ("no", "yes")[mutation], *cells])
    return report.markdown(["Problem", "Mutation", *names, *(f"{one} against {other}" for one, other in claims)], rows)


def elooms_table():
    claims = {("ELOOMS", "Tournament GA"): {"OneMax": "worse", "Trap": "better"}, ("ELOOMS", "Random pairing"): {}}
    return comparison(["ELOOMS", "Tournament GA", "Random pairing"], claims)


def trees_table():
    hoped = dict.fromkeys(["OneMax", "Trap", "3-SAT"], "better")
    return comparison(
        ["SASADIPS", "SASAPAS", "Tournament GA"], {(name, "Tournament GA"): hoped for name in ("SASADIPS", "SASAPAS")}
    )


def gps_table():
    said = {"Parameter-less": "better", "Tournament GA": "better", "Best fixed size": "worse"}
    return comparison(["GPS", *said], {("GPS", other): {"Trap": claim} for other, claim in said.items()})


def hybrid_table():
    others = ["Parameter-less", "Tournament GA"]
    return comparison(
        ["GPS(ELOOMS)", *others], {("GPS(ELOOMS)", other): {"OneMax": "worse", "Trap": "better"} for other in others}
    )


def limiting_table():
    names, rows = ["GPS, literal", "GPS", "GPS(ELOOMS)"], []
    for problem in PROBLEMS:
        for mutation in range(2):
            counts = [stats.binomtest(int(measured(problem)[name]["stuck"][mutation].sum()), SEEDS) for name in names]
            intervals = [count.proportion_ci(method="wilson") for count in counts]
            cells = [
                f"{c.statistic:.0%} ({low:.0%}–{high:.0%})" for c, (low, high) in zip(counts, intervals, strict=True)
            ]
            holds = [intervals[0].low <= 0.3 <= intervals[0].high, counts[2].k == 0]
            marks = [
                ("reproduced" if one else "**not reproduced**") if problem.startswith("Trap") else "" for one in holds
            ]
            rows.append([problem, ("no", "yes")[mutation], *cells, *marks])
    header = ["Problem", "Mutation", "Literal rule", "Stall test", "Hybrid", "About 30%", "None in the hybrid"]
    return report.markdown(header, rows)


TABLES = {
    "elooms": elooms_table,
    "trees": trees_table,
    "gps": gps_table,
    "hybrid": hybrid_table,
    "limiting": limiting_table,
}
