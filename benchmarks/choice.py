"""Which algorithm suits which problem: the tables of docs/choosing.md. Run `python -m benchmarks.choice`."""

import itertools
import sys

import jax
import jax.numpy as jnp
import numpy as np

import evojax_es as es
from benchmarks import mixed as beside_peers
from benchmarks import models, noise, report
from benchmarks.quality import mixed_sphere

PAGE = report.PAGE.with_name("choosing.md")
SEEDS = 15
CONTINUOUS = [es.Restarts(), es.SepCMAES(), es.SNES(), es.DES(), es.MMES(), es.DE(), es.PSO()]


def moved(problem, rotate=False):
    """The optimum away from the centre of the box, and perhaps the axes turned."""
    generator, size = np.random.default_rng(0), problem.space.size
    rotation = np.linalg.qr(generator.normal(size=(size, size)))[0] if rotate else np.eye(size)
    shift = generator.uniform(-0.3, 0.3, size) * problem.space.high

    def objective(x):
        return problem.objective(rotation @ (x - shift) if rotate else x - shift, *problem.args)

    return problem.replace(objective=objective, args=())


def noisy_sphere(size):
    def objective(x, key):
        return jnp.sum((x - 1 + 0.3 * jax.random.normal(key, x.shape)) ** 2)

    return es.Problem(objective, es.Real(-5, 5, size), stochastic=True, optimum=0.0)


def network():
    """Fit a network of 1,281 weights to a wave."""
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(64, 8))
    weights = [generator.normal(size=shape) / 4 for shape in [(8, 128), (128,), (128,), ()]]

    def objective(w):
        return jnp.mean((jnp.tanh(inputs @ w[0] + w[1][None]) @ w[2] / 4 + w[3] - np.sin(2 * inputs[:, 0])) ** 2)

    return es.Problem(objective, es.like([np.asarray(w) for w in weights]), optimum=0.0)


def integer_valley(size=10):
    problem = moved(es.problems.ellipsoid(size, condition=100), rotate=True)

    def objective(x):
        return problem.objective(jnp.concatenate([x[0], x[1] / 4]))

    return es.Problem(objective, (es.Real(-5, 5, size // 2), es.Integer(-20, 20, size // 2)), optimum=0.0)


def gaps(problem, algorithm, evaluations):
    """Each seed's distance from the optimum, infinite if infeasible. Under noise, that of the noiseless sphere."""
    sweep = es.sweep(problem, algorithm, seeds=SEEDS, evaluations=evaluations)
    if problem.stochastic:
        return np.array([np.sum((sweep[0, seed].x - 1) ** 2) for seed in range(SEEDS)])
    if sweep.f.ndim > 2:
        return -np.array([es.pareto.hypervolume(f, [1.1] * f.shape[1]) for f in sweep.f[0]])
    gap = (sweep.f[0] - problem.optimum) * (-1 if problem.maximize else 1)
    return np.where(sweep.feasible[0], np.maximum(gap, 0), np.inf)


def name_of(algorithm):
    if isinstance(algorithm, es.Auto):
        return "The default"
    inner = getattr(algorithm, "inner", None)
    return f"`{type(algorithm).__name__}" + (f"({type(inner).__name__})`" if inner else "`")


def table(algorithms, problems):
    rows = []
    for name, problem, evaluations in problems:
        task = problem.task()
        medians = [np.nan if one.misfit(task) else np.median(gaps(problem, one, evaluations)) for one in algorithms]
        digits = 3 if task.objectives > 1 else 2
        rounded = [float(f"{abs(median):.{digits}g}") for median in medians]
        texts = ["–" if np.isnan(m) else "infeasible" if np.isinf(m) else f"{m:,.7g}" for m in rounded]
        cells = [f"**{text}**" if text == texts[np.nanargmin(medians)] else text for text in texts]
        rows.append([name, f"{evaluations:,}", *cells])
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
        jax.clear_caches()
    return report.markdown(["Problem", "Evaluations", *map(name_of, algorithms)], rows)


def cec(number):
    """One of pymoo's CEC 2006 problems, as a callback that takes whole batches."""
    from pymoo.problems import get_problem

    peer = get_problem(f"g{number}")
    widths = 1, peer.n_ieq_constr, peer.n_eq_constr

    def batch(x):
        with np.errstate(all="ignore"):
            values = peer.evaluate(np.array(x).reshape(-1, peer.n_var), return_values_of=["F", "G", "H"])
        return np.concatenate(values, axis=1).reshape(*x.shape[:-1], -1)

    def objective(x):
        values = jax.pure_callback(batch, jax.ShapeDtypeStruct((sum(widths),), x.dtype), x, vmap_method="expand_dims")
        f, g, h = jnp.split(values, np.cumsum(widths)[:2])
        return es.Evaluation(f[0], g, h)

    return es.Problem(objective, es.Real(peer.xl, peer.xu), optimum=float(peer.pareto_front().min()))


def continuous():
    p = es.problems
    problems = [
        ("Ellipsoid, 10, rotated", moved(p.ellipsoid(10), rotate=True), 10_000),
        ("Rosenbrock, 20", p.rosenbrock(20), 20_000),
        ("Rastrigin, 10", moved(p.rastrigin(10)), 50_000),
        ("Rastrigin, 10, rotated", moved(p.rastrigin(10), rotate=True), 50_000),
        ("Ackley, 30", moved(p.ackley(30)), 30_000),
        ("Ellipsoid, 300", moved(p.ellipsoid(300)), 100_000),
        ("Noisy sphere, 10", noisy_sphere(10), 10_000),
        ("Spring", p.spring(), 10_000),
    ]
    return table(CONTINUOUS, problems)


def networks():
    algorithms = [es.SepCMAES(), es.SNES(), es.DES(), es.MMES(), es.OpenES(), es.PGPE()]
    return table(algorithms, [("A network of 1,281 weights", network(), 20_000)])


def large_networks():
    """The noisy ones are judged by their 100 last evaluations."""

    def fixed(model):
        return es.Problem(model.loss_on, es.like(model.init()), args=model.draw(jax.random.key(0)))

    def noisy(model):
        return es.Problem(model.loss, es.like(model.init()), stochastic=True)

    rows, algorithms = [], [es.DES(), es.PGPE(), es.OpenES(), None]
    for name, problem in {
        "MLP, one batch": fixed(models.mlp(batch=128, width=88, layers=2)),
        "Wide MLP, one batch": fixed(models.mlp(batch=64, width=280, layers=2)),
        "MLP, fresh batches": noisy(models.mlp(width=300, layers=3)),
        "LSTM, fresh batches": noisy(models.lstm(width=56)),
        "Transformer, fresh batches": noisy(models.transformer(width=28)),
    }.items():
        losses = [
            np.median([es.run(problem, one, seed=s, evaluations=10_000).f for s in range(3)]) for one in algorithms
        ]
        texts = [f"{loss:.2g}" for loss in losses]
        cells = [f"**{text}**" if text == texts[np.argmin(losses)] else text for text in texts]
        rows.append([name, f"{problem.task().layout.count():,}", *cells])
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    return report.markdown(["Network", "Weights", "`DES`", "`PGPE`", "`OpenES`", "The default"], rows)


def mixed():
    problems = [
        ("Pressure vessel", es.problems.pressure_vessel(), 8000),
        ("Gear train", es.problems.gear_train(), 10_000),
        ("Rotated valley, 5 reals and 5 integers", integer_valley(), 10_000),
        ("Sphere of reals, integers and categoricals", mixed_sphere().replace(optimum=0.0), 15_000),
    ]
    return table([es.Auto(), es.Restarts(), es.MMES(), es.DE(), es.PSO(), es.GA(), es.NSGA2()], problems)


def string_problems():
    p = es.problems
    return {
        "OneMax, 500": p.onemax(500),
        "Trap, 100": p.trap(100),
        "H-IFF, 64": p.hiff(64),
        "3-SAT, 100": p.random_sat(100),
    }


def strings():
    algorithms = [es.Auto(), es.GA(), es.MMES(), es.GASOM(), es.ELOOMS(), es.SASAPAS(), es.GPS()]
    return table(algorithms, [(name, problem, 50_000) for name, problem in string_problems().items()])


def scattered_traps(blocks=15, size=4):
    order = np.random.default_rng(0).permutation(blocks * size)

    def objective(x):
        ones = x[order].reshape(blocks, size).sum(axis=1)
        return jnp.where(ones == size, size, size - 1 - ones).sum()

    return es.Problem(objective, es.Bits(blocks * size), maximize=True, optimum=float(blocks * size))


def on_the_host(problem):
    evaluate = jax.jit(jax.vmap(lambda x: problem.objective(x, *problem.args)))
    return problem.replace(objective=lambda x: evaluate(x), args=(), host=True, batched=True)


def host_strings():
    """A host objective may turn out to have constraints, so its default is another."""
    rows = []
    for name, problem in (string_problems() | {"Scattered traps, 60": scattered_traps()}).items():
        both = [gaps(one, None, 50_000) for one in (problem, on_the_host(problem))]
        rows.append([name, *(f"{np.sum(one == 0)} of {SEEDS}, at worst {one.max():g} short" for one in both)])
    return report.markdown(["Solved in 50,000", "In JAX", "On the host"], rows)


def knapsacks():
    rows = []
    for correlation, share in itertools.product(("none", "weak", "strong"), (0.5, 0.1)):
        problem = es.problems.knapsack(200, correlation, share, seed=1)
        ours, plain = (100 * gaps(problem, one, 20_000) / problem.optimum for one in (None, es.GA()))
        rows.append(
            [correlation, f"{share:.0%}", *(f"{v:.2f}%" for v in (np.median(ours), ours.max(), np.median(plain)))]
        )
    return report.markdown(["Correlation", "Capacity", "The default", "Its worst seed", "`GA`"], rows)


def fronts():
    names = "zdt1", "zdt4", "dtlz1", "dtlz2"
    return table([es.NSGA2(), es.MMES()], [(name.upper(), getattr(es.problems, name)(), 25_000) for name in names])


def constrained():
    jax.config.update("jax_enable_x64", True)
    return table([es.Restarts(), es.MMES(), es.DE()], [(f"g{n:02}", cec(n), 20_000) for n in range(1, 14)])


# The last one turns 64 bits on for good.
SECTIONS = {
    table.__name__: table
    for table in (
        *(
            beside_peers.mixint,
            beside_peers.categories,
            beside_peers.engineering,
            beside_peers.tuning_jobs,
            noise.noise,
        ),
        *(continuous, networks, large_networks, mixed, strings, host_strings, knapsacks, fronts, constrained),
    )
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        report.write(section, SECTIONS[section](), PAGE)
