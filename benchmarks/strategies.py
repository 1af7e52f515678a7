"""Single-objective jobs beside evosax, on Rosenbrock's function. The answer is the median of the runs' best values."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import evojax_es as es
from benchmarks.job import Job, Trial

RIVALS = ("SimpleES", "Sep_CMA_ES", "SimpleGA")


def median(values):
    return float(np.median(values))


def our_sweep(algorithm, runs, size, generations):
    def run(turn):
        seeds = range(turn * runs, (turn + 1) * runs)
        return es.sweep(es.problems.rosenbrock(size), algorithm, seeds=seeds, generations=generations).f

    return Trial(run, median)


def our_run(algorithm, size, generations):
    return Trial(
        lambda turn: float(es.run(es.problems.rosenbrock(size), algorithm, seed=turn, generations=generations).f),
        median,
    )


def our_steps(algorithm, size):
    """How a run starts, makes a generation and ends, through ask and tell."""
    problem = es.problems.rosenbrock(size)
    evaluate = jax.jit(jax.vmap(problem.objective))

    def generation(state):
        x, state = algorithm.ask(state)
        return algorithm.tell(state, evaluate(x))

    return lambda key: algorithm.init(key, problem), generation, lambda state: state.f


def evosax_steps(name, offspring, size):
    """The same for an evosax algorithm, from the same kind of start and with the same first step."""
    import optax
    from evosax import algorithms

    problem = es.problems.rosenbrock(size)
    evaluate = jax.jit(jax.vmap(problem.objective))
    low, high = float(problem.space.low), float(problem.space.high)
    step = 0.1 * (high - low)
    scheduled = name in ("SimpleGA", "HillClimbing")
    options = {"std_schedule": optax.constant_schedule(step)} if scheduled else {}
    algorithm = getattr(algorithms, name)(offspring, jnp.zeros(size), **options)
    params = algorithm.default_params if scheduled else algorithm.default_params.replace(std_init=step)

    def start(key):
        key, point_key, init_key = jax.random.split(key, 3)
        shape = (offspring, size) if name == "SimpleGA" else (size,)
        x = jax.random.uniform(point_key, shape, minval=low, maxval=high)
        return key, algorithm.init(init_key, x, *([evaluate(x)] if name == "SimpleGA" else []), params)

    split = jax.jit(lambda key: tuple(jax.random.split(key, 3)))

    def generation(carry):
        key, ask_key, tell_key = split(carry[0])
        x, state = algorithm.ask(ask_key, carry[1], params)
        return key, algorithm.tell(tell_key, x, evaluate(x), state, params)[0]

    return start, generation, lambda carry: carry[1].best_fitness


def scanned(steps, runs, generations):
    start, generation, answer = steps()

    def one(key):
        return answer(jax.lax.scan(lambda state, _: (generation(state), None), start(key), length=generations)[0])

    @jax.jit
    def every(turn):
        key = jax.random.key(turn)
        return one(key) if runs == 1 else jax.vmap(one)(jax.random.split(key, runs))

    return Trial(lambda turn: np.asarray(every(turn)), median)


def looped(steps, generations):
    start, generation, answer = steps()

    def run(turn):
        state = start(jax.random.key(turn))
        for _ in range(generations):
            state = generation(state)
        return float(answer(state))

    return Trial(run, median)


def job(table, name, ours, drive, offspring, size, rivals=RIVALS, **options):
    peers = {f"evosax {rival}": partial(drive, partial(evosax_steps, rival, offspring, size)) for rival in rivals}
    return Job(table, name, {"evojax-es": ours} | peers, **options)


def jobs():
    for runs, offspring, size, generations in [
        (512, 16, 10, 200),
        (128, 128, 32, 100),
        (1, 16_384, 128, 30),
        (77, 45, 23, 150),
    ]:
        ours = partial(our_sweep, es.MMES(offspring=offspring, single_step=True), runs, size, generations)
        name = f"{runs} × {offspring:,} × {size}, {generations} generations"
        drive = partial(scanned, runs=runs, generations=generations)
        yield job("sweep", name, ours, drive, offspring, size, first_calls=3)

    for algorithm, offspring, rivals, generations in [
        (es.MMES(), 100, RIVALS, 200),
        (es.DES(), 11, RIVALS[:2], 1000),
        (es.OnePlusOneES(), 1, ["HillClimbing"], 5000),
    ]:
        name, steps = f"`{type(algorithm).__name__}()`", partial(our_steps, algorithm, 17)
        many, one = (partial(scanned, runs=runs, generations=generations) for runs in (100, 1))
        loop = partial(looped, generations=200)
        for interface, ours, drive in [
            ("`sweep` of 100", partial(our_sweep, algorithm, 100, 17, generations), many),
            ("`run`", partial(our_run, algorithm, 17, generations), one),
            ("ask and tell in `scan`", partial(one, steps), one),
            ("ask and tell from Python", partial(loop, steps), loop),
        ]:
            yield job("interfaces", f"{name}, {interface}", ours, drive, offspring, 17, rivals)
