"""Jobs on Rosenbrock's function, beside evosax and genoxide. The answer is the median of the runs' best values."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import evojax_es as es
from benchmarks import native
from benchmarks.job import Job, Trial

RIVALS = {
    "MMES": ("SimpleES", "Sep_CMA_ES", "SimpleGA"),
    "DES": ("SimpleES", "Sep_CMA_ES"),
    "OnePlusOneES": ("HillClimbing",),
    "CMAES": ("CMA_ES",),
    "SepCMAES": ("Sep_CMA_ES",),
    "SNES": ("SNES",),
    "OpenES": ("Open_ES",),
    "PGPE": ("PGPE",),
    "DE": ("DifferentialEvolution",),
    "PSO": ("PSO",),
}
NATIVE_RIVALS = {
    "MMES": {
        "Es": native.es,
        "Es with one step": partial(native.es, step_sizes="one"),
        "Cmaes, diagonal": partial(native.cmaes, covariance="diagonal"),
    },
    "CMAES": {"Cmaes": native.cmaes},
    "SepCMAES": {"Cmaes, diagonal": partial(native.cmaes, covariance="diagonal")},
    "OpenES": {"OpenEs": native.open_es},
    "DE": {"De": native.de},
    "PSO": {"Pso": native.pso},
}


class Work(NamedTuple):
    """What is asked of every library. Ours also keeps the bounds and a history."""

    algorithm: Any
    size: int
    generations: int
    runs: int = 1
    variation: str = ""  # "x64", or "awkward": a pytree of spaces, a constraint and many ties

    def problem(self):
        jax.config.update("jax_enable_x64", self.variation == "x64")
        plain = es.problems.rosenbrock(self.size) if self.size > 1 else es.problems.sphere(1)
        if self.variation != "awkward":
            return plain

        def objective(parts):
            x = jnp.concatenate([parts["few"], parts["many"].ravel()])
            return es.Evaluation(jnp.round(plain.objective(x)), x[0] - 0.5)

        space = plain.space
        return es.Problem(
            objective, {"few": space.replace(shape=3), "many": space.replace(shape=(2, self.size // 2 - 1))}
        )

    @staticmethod
    def in_numpy(x):
        return np.sum(100 * (x[..., 1:] - x[..., :-1] ** 2) ** 2 + (1 - x[..., :-1]) ** 2, axis=-1)

    def resolved(self):
        return self.algorithm.resolve(self.problem().task())


def median(values):
    return float(np.median(values))


def our_sweep(work):
    problem = work.problem()

    def run(turn):
        seeds = range(turn * work.runs, (turn + 1) * work.runs)
        return es.sweep(problem, work.algorithm, seeds=seeds, generations=work.generations).f

    return Trial(run, median)


def our_run(work, host=False, batched=False):
    problem = work.problem().replace(objective=work.in_numpy, host=True, batched=batched) if host else work.problem()
    return Trial(
        lambda turn: np.asarray(es.run(problem, work.algorithm, seed=turn, generations=work.generations).f), median
    )


def our_steps(work):
    """How a run starts, makes a generation and ends, through ask and tell."""
    problem = work.problem()
    evaluate = jax.jit(jax.vmap(problem.objective))

    def generation(state):
        x, state = work.algorithm.ask(state)
        return work.algorithm.tell(state, evaluate(x))

    return lambda key: work.algorithm.init(key, problem), generation, lambda state: state.f


def evosax_steps(name, work, host=False):
    """The same for an evosax algorithm, from the same kind of start, with the same first step and learning rate."""
    import optax
    from evosax import algorithms

    problem, ours = work.problem(), work.resolved()
    space = jax.tree.leaves(problem.space, lambda node: isinstance(node, es.Real))[0]
    low, high, offspring = float(space.low), float(space.high), ours.batch_size
    objective = problem.objective
    if work.variation == "awkward":

        def objective(x):
            values = problem.objective({"few": x[:3], "many": x[3:]})
            return values.objectives + 1e6 * jnp.maximum(values.constraints, 0)

    on_host = lambda x: np.array([work.in_numpy(row) for row in np.asarray(x, float)], np.float32)  # noqa: E731
    evaluate = on_host if host else jax.jit(jax.vmap(objective))
    step, options = getattr(ours, "step_size", 0) * (high - low), {}
    if name in ("SimpleGA", "HillClimbing", "Open_ES"):
        options["std_schedule"] = optax.constant_schedule(step)
    if name in ("Open_ES", "PGPE"):
        options["optimizer"] = optax.adam(ours.learning_rate * (high - low))
    algorithm = getattr(algorithms, name)(offspring, jnp.zeros(work.size), **options)
    params = algorithm.default_params
    params = params.replace(std_init=step) if hasattr(params, "std_init") else params
    params = params.replace(elitism=False) if name == "DifferentialEvolution" else params
    populated = name in ("SimpleGA", "DifferentialEvolution", "PSO")

    def start(key):
        key, point_key, init_key = jax.random.split(key, 3)
        x = jax.random.uniform(point_key, (offspring, work.size)[not populated :], minval=low, maxval=high)
        return key, algorithm.init(init_key, x, *([evaluate(x)] if populated else []), params)

    split = jax.jit(lambda key: tuple(jax.random.split(key, 3)))

    def generation(carry):
        key, ask_key, tell_key = split(carry[0])
        x, state = algorithm.ask(ask_key, carry[1], params)
        return key, algorithm.tell(tell_key, x, evaluate(x), state, params)[0]

    return start, generation, lambda carry: carry[1].best_fitness


def scanned(steps, work):
    start, generation, answer = steps(work)

    def one(key):
        return answer(jax.lax.scan(lambda state, _: (generation(state), None), start(key), length=work.generations)[0])

    @jax.jit
    def every(turn):
        key = jax.random.key(turn)
        return one(key) if work.runs == 1 else jax.vmap(one)(jax.random.split(key, work.runs))

    return Trial(lambda turn: np.asarray(every(turn)), median)


def looped(steps, work, **options):
    start, generation, answer = steps(work, **options)

    def run(turn):
        state = start(jax.random.key(turn))
        for _ in range(work.generations):
            state = generation(state)
        return np.asarray(answer(state))

    return Trial(run, median)


def rivals(work, drive=scanned):
    names = RIVALS.get(type(work.algorithm).__name__, ())
    return {f"evosax {name}": partial(drive, partial(evosax_steps, name), work) for name in names}


def in_genoxide(make, work, **options):
    ours = work.resolved()
    # It stops at the end of a generation, so counting a lone first point would cost it one more than we make.
    start = ours.initial_size if ours.initial_size > 1 else 0
    one_run = native.like(ours, make, work.problem(), start + work.generations * ours.batch_size, **options)
    return native.trial(one_run, work.runs, median)


def native_rivals(work):
    contenders = {}
    for name, make in NATIVE_RIVALS.get(type(work.algorithm).__name__, {}).items():
        if name.startswith("Cmaes") and work.algorithm.population_size > 100:
            continue  # its time grows faster than the population, and is several times evosax's by here
        alone = work.runs == 1  # then the cores share the run
        make = partial(make, parallel_breeding=True) if alone else make
        contenders[f"genoxide {name}"] = partial(in_genoxide, make, work, parallel=alone)
    return contenders


def job(table, name, work, ours=our_sweep, **options):
    contenders = {"evojax-es": partial(ours, work)} | rivals(work)
    if table != "sizes":  # whose pytrees and constraints have no built-in problem
        contenders |= native_rivals(work)
    return Job(table, f"`{type(work.algorithm).__name__}`, {name}", contenders, **options)


def shaped(table, algorithm, runs, size, generations, variation=""):
    name = f"{runs:,} × {algorithm.population_size:,} × {size:,}" + (variation and f", {variation}")
    return job(table, name, Work(algorithm, size, generations, runs, variation), rounds=3)


def jobs():
    usual = [(512, 16, 10, 200), (128, 128, 32, 100), (1, 16_384, 128, 30), (77, 45, 23, 150)]
    for runs, offspring, *rest in usual:
        yield shaped("sweep", es.MMES(offspring=offspring), runs, *rest)
    for runs, offspring, *rest in [(256, 10, 10, 300), *usual[:2]]:
        yield shaped("cmaes", es.CMAES(offspring), runs, *rest)
    for kind in (es.SepCMAES, es.SNES, es.OpenES, es.PGPE, es.DE, es.PSO):
        for runs, offspring, *rest in usual[:2]:
            yield shaped("baselines", kind(offspring), runs, *rest)

    for algorithm, *shape in [
        (es.SNES(4), 10_000, 1, 100),
        (es.SepCMAES(31), 1, 10_000, 100),
        (es.OpenES(256), 1, 10_000, 20),
        (es.DE(4099), 1, 7, 3),  # evosax's memory is quadratic in the population
        (es.PSO(2**20), 1, 7, 3),
        (es.SNES(2**20), 1, 7, 3),
        (es.PSO(1001), 7, 333, 20),
        (es.CMAES(4), 10_000, 2, 50),
        (es.CMAES(21), 3, 300, 30),
        (es.CMAES(13), 99, 21, 200, "x64"),
        (es.DE(53), 99, 21, 200, "x64"),
        (es.MMES(offspring=53), 99, 21, 200, "awkward"),
        (es.CMAES(13), 99, 21, 200, "awkward"),
    ]:
        yield shaped("sizes", algorithm, *shape)
    yield job("sizes", "a `run` of one generation", Work(es.DES(), 5, 1), our_run, rounds=25)
