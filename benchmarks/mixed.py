"""The default on mixed variables, beside pycma, CatCMA with margin and Optuna: tables of docs/choosing.md."""

import numpy as np

import evojax_es as es
from benchmarks import designs, report
from benchmarks import mixed_peers as peers

TARGETS = np.logspace(2, -8, 51)


def default(design, budget, seed):
    """The distance from the optimum at its end, and the evaluations that it made."""

    def objective(x):
        value = design.function(x[0], x[1], np.array(x[2], int))
        return es.Evaluation(value[0], np.array(value[1:])) if isinstance(value, tuple) else value

    numbers = es.Real(*np.array(design.reals, float).T), es.Integer(*np.array(design.integers).T)
    problem = es.Problem(objective, [*numbers, [es.Categorical(count) for count in design.levels]], host=True)
    result = es.run(problem, evaluations=budget, seed=seed, target=peers.SOLVED)
    return float(result.f) if result.feasible else np.inf, int(result.evaluations)


def pair(values, form, best=min):
    """Ours and the peer's, the better one in bold."""
    texts = [format(value, form) for value in values]
    return [f"**{text}**" if text == format(best(values), form) else text for text in texts]


def reached(gaps):
    return 100 * np.mean(np.asarray(gaps)[..., None] <= TARGETS)


def mixint():
    rows = []
    for size, instances, budgets in [
        (5, (1, 2), (100, 500, 5000)),
        (10, (1, 2), (100, 1000, 10_000)),
        (10, (1,), (100_000,)),
        (20, (1,), (2000, 10_000)),
    ]:
        suite = {name: one for instance in instances for name, one in designs.mixint(size, instance).items()}
        theirs = np.array([peers.best_so_far(peers.pycma, *item, budgets[-1], 0) for item in suite.items()])
        for budget in budgets:
            ours = [default(design, budget, seed)[0] for seed, design in enumerate(suite.values())]
            shares = pair([reached(ours), reached(theirs[:, budget - 1])], ".1f", max)
            rows.append([str(size), f"{budget:,}", str(len(suite)), *shares])
            print(*rows[-1], flush=True)
    return report.markdown(["Variables", "Evaluations", "Runs", "The default", "pycma"], rows)


def categories(budget=10_000, seeds=range(9)):
    rows, gaps = [], []
    for name, design in designs.synthetic().items():
        traces = [peers.best_so_far(peers.catcma, name, design, budget, seed) for seed in seeds]
        theirs = [(trace[-1], np.sum(trace > peers.SOLVED) + 1) for trace in traces]
        both = np.array([[default(design, budget, seed) for seed in seeds], theirs])
        gaps.append(both[..., 0])
        solved, medians = np.sum(gaps[-1] <= peers.SOLVED, axis=1), np.median(both, axis=1)
        ends = [f"in {made:,.0f}" if gap <= peers.SOLVED else f"{gap:.2g} short" for gap, made in medians]
        best = min((max(gap, peers.SOLVED), made, end) for (gap, made), end in zip(medians, ends, strict=True))[2]
        rows.append([name, *(f"**{end}**" if end == best else end for end in ends), *pair(solved, "d", max)])
    rows.append(["Targets reached, %", *pair([reached(one) for one in np.stack(gaps, axis=1)], ".1f", max), "", ""])
    return report.markdown(["Problem", "The default", "CatCMA with margin", "Solved by ours", "By theirs"], rows)


def tuning_jobs(budgets=(100, 300), seeds=range(9)):
    rows = []
    for name, design in designs.tuning_jobs().items():
        theirs = np.median([peers.best_so_far(peers.tpe, name, design, budgets[-1], seed) for seed in seeds], axis=0)
        ours = [np.median([default(design, budget, seed)[0] for seed in seeds]) for budget in budgets]
        rows.append(
            [name, *(c for b, own in zip(budgets, ours, strict=True) for c in pair([own, theirs[b - 1]], ".2g"))]
        )
    return report.markdown(["Job", *(f"{who}, {b}" for b in budgets for who in ("The default", "Optuna"))], rows)


def _speed_reducer(x):
    (b, m, l1, l2, d1, d2), z = x[0], x[1].astype(float)
    weight = 0.7854 * b * m**2 * (3.3333 * z**2 + 14.9334 * z - 43.0934) - 1.508 * b * (d1**2 + d2**2)
    weight += 7.4777 * (d1**3 + d2**3) + 0.7854 * (l1 * d1**2 + l2 * d2**2)
    ratios = [27 / (b * m**2 * z), 397.5 / (b * m**2 * z**2), m * z / 40, 5 * m / b, b / (12 * m)]
    ratios += [1.93 * l1**3 / (m * z * d1**4), 1.93 * l2**3 / (m * z * d2**4), (1.5 * d1 + 1.9) / l1]
    ratios += [((745 * l1 / (m * z)) ** 2 + 16.9e6) ** 0.5 / (110 * d1**3), (1.1 * d2 + 1.9) / l2]
    ratios += [((745 * l2 / (m * z)) ** 2 + 157.5e6) ** 0.5 / (85 * d2**3)]
    return es.Evaluation(weight, [ratio - 1 for ratio in ratios])


def _coil_spring(x):
    wire, coil, turns = x[0], x[1], x[2].astype(float)
    index, stiffness = coil / wire, 11.5e6 * wire**4 / (8 * turns * coil**3)
    stress = 8 * ((4 * index - 1) / (4 * index - 4) + 0.615 / index) * 1000 * coil / (np.pi * wire**3)
    length = 1000 / stiffness + 1.05 * (turns + 2) * wire
    ratios = [stress / 189_000, length / 14, 0.2 / wire, 3 / index, 300 / stiffness / 6, 1.25 * stiffness / 700]
    return es.Evaluation(np.pi**2 * coil * wire**2 * (turns + 2) / 4, [ratio - 1 for ratio in ratios])


def engineering_problems():
    """With Golinski's speed reducer, and Sandgren's coil spring, whose catalogue of wires is a categorical."""
    reducer = es.Real([2.6, 0.7, 7.3, 7.3, 2.9, 5], [3.6, 0.8, 8.3, 8.3, 3.9, 5.5]), es.Integer(17, 28)
    wires = [90, 95, 104, 118, 128, 132, 140, 150, 162, 173, 180, 200, 230, 250, 280, 320, 350, 410, 470, 540, 630, 720]
    wires += [800, 920, 1050, 1200, 1350, 1480, 1620, 1770, 1920, 2070, 2250, 2440, 2630, 2830, 3070, 3310, 3620, 3940]
    coil = es.Categorical(np.array([*wires, 4375, 5000]) / 1e4), es.Real(0.6, 3), es.Integer(1, 70)
    return {
        "Pressure vessel": es.problems.pressure_vessel(),
        "Gear train": es.problems.gear_train(),
        "Speed reducer": es.Problem(_speed_reducer, reducer, optimum=2994.471066),
        "Coil spring": es.Problem(_coil_spring, coil, optimum=2.658559),
    }


def engineering(budgets=(10_000, 20_000, 100_000), seeds=32):
    rows = []
    for name, problem in engineering_problems().items():
        sweep = es.sweep(problem, seeds=seeds, evaluations=budgets[-1], target=1.001 * problem.optimum)
        # The choice of algorithm is the same for both budgets, so the shorter run is the start of the longer.
        solved = [(sweep.feasible & (sweep.f <= 1.001 * problem.optimum) & (sweep.evaluations <= b)) for b in budgets]
        rows.append([name, *(f"{one.sum()} of {seeds}" for one in solved)])
    return report.markdown(["Problem", *(f"Solved in {budget:,}" for budget in budgets)], rows)
