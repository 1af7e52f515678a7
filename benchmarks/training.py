"""Jobs with `aux`, a carry and tracking, beside evosax doing the same by hand. The answer is the last test score."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import evojax_es as es
from benchmarks.job import Job, Trial

STEP_SIZE, LEARNING_RATE = 0.05, 0.02


class Training(NamedTuple):
    """`make` gives the first parameters, the first carry, and `score(params, key, carry)` with its `aux`."""

    make: Any
    offspring: int
    generations: int
    runs: int = 1


def cheap(size):
    def score(params, key, carry):
        x = params + 0.01 * jax.random.normal(key, params.shape)
        return -jnp.sum((x - 1) ** 2 / (1 + carry**2)), {"seen": x, "length": jnp.sum(x > 0)}

    return jnp.zeros(size), jnp.zeros(size), score


def policy():
    """A network of two hidden layers drives a chain of five pendulums, integrated by Runge and Kutta."""
    import flax.linen as nn

    network = nn.Sequential([nn.Dense(32), nn.tanh, nn.Dense(32), nn.tanh, nn.Dense(5), nn.tanh])

    def slope(state, torque):
        angles, spins = state[:5], state[5:]
        pulls = [sum(jnp.sin(angles[j] - angles[i]) for j in (i - 1, i + 1) if 0 <= j < 5) for i in range(5)]
        return jnp.concatenate([spins, 3 * jnp.sin(angles) + jnp.stack(pulls) + 4 * torque - 0.2 * spins])

    def score(params, key, carry):
        def step(state, key):
            torque, slopes = network.apply(params, state - carry) + 0.05 * jax.random.normal(key, (5,)), [0.0]
            for share in (0, 0.025, 0.025, 0.05):
                slopes.append(slope(state + share * slopes[-1], torque))
            state += 0.05 / 6 * (slopes[1] + 2 * slopes[2] + 2 * slopes[3] + slopes[4])
            return state, state

        keys = jax.random.split(key, 101)
        states = jax.lax.scan(step, 0.2 * jax.random.normal(keys[0], (10,)), keys[1:])[1]
        upright = jnp.cos(states[:, :5]).mean(axis=1)
        return upright.mean(), {"seen": states.mean(axis=0), "length": jnp.sum(upright > 0.9)}

    return network.init(jax.random.key(0), jnp.zeros(10)), jnp.zeros(10), score


def update(carry, aux):
    return 0.99 * carry + 0.01 * aux["seen"].mean(axis=0)


def ours(work, plain=False):
    params, first, score = work.make()
    test_key = jax.random.key(1)

    def objective(params, key, carry=first):
        value, aux = score(params, key, carry)
        return value if plain else es.Evaluation(value, aux=aux)

    carrying = {} if plain else {"carry": first, "update": update}
    problem = es.Problem(objective, es.like(params), maximize=True, stochastic=True, **carrying)
    algorithm = es.OpenES(work.offspring, STEP_SIZE, learning_rate=LEARNING_RATE)
    options = {"generations": work.generations}
    if not plain:
        options["track"] = lambda state: {"test": score(state.mean, test_key, state.carry)[0]}

    def run(turn):
        if work.runs == 1:
            return [jax.device_get(es.run(problem, algorithm, seed=turn, **options))]
        sweep = es.sweep(problem, algorithm, seeds=range(turn * work.runs, (turn + 1) * work.runs), **options)
        return (sweep[0, seed] for seed in range(work.runs))

    def judge(results):
        return float(np.median([score(r.mean, test_key, first)[0] if plain else r.history.test[-1] for r in results]))

    return Trial(run, judge)


def evosax(work, plain=False):
    """One compiled `scan`, which shares a generation's key as we do, and tests as many generations as we do."""
    import optax
    from evosax.algorithms import Open_ES

    params, first, score = work.make()
    algorithm = Open_ES(work.offspring, params, optimizer=optax.adam(LEARNING_RATE), std_schedule=lambda _: STEP_SIZE)
    settings, test_key = algorithm.default_params, jax.random.key(1)
    tests = min(work.generations, 250 + int(125 * np.log2(max(work.generations / 250, 1))))
    stride = work.generations // tests

    def generation(now, key):
        (state, carry), (ask_key, key, tell_key) = now, jax.random.split(key, 3)
        x, state = algorithm.ask(ask_key, state, settings)
        values, aux = jax.vmap(score, (0, None, None))(x, key, carry)
        state = algorithm.tell(tell_key, x, -values, state, settings)[0]
        if plain:
            return (state, carry), None
        return (state, update(carry, aux)), (values.mean(), jax.tree.map(lambda a: a.mean(axis=0), aux))

    def tested(now, keys):
        (state, carry), logs = jax.lax.scan(generation, now, keys)
        return (state, carry), (logs, None if plain else score(algorithm.get_mean(state), test_key, carry)[0])

    def one(key):
        keys = jax.random.split(key, (work.generations // stride, stride))
        (state, _), logs = jax.lax.scan(tested, (algorithm.init(key, params, settings), first), keys)
        return algorithm.get_mean(state), logs

    @jax.jit
    def every(turn):
        return (
            one(jax.random.key(turn))
            if work.runs == 1
            else jax.vmap(one)(jax.random.split(jax.random.key(turn), work.runs))
        )

    def judge(outputs):
        return float(score(outputs[0], test_key, first)[0] if plain else np.median(outputs[1][1][..., -1]))

    return Trial(lambda turn: jax.device_get(every(turn)), judge)


def jobs():
    for name, work, plain in [
        ("A cheap objective, 1 × 64 × 20, 2,000 generations", Training(partial(cheap, 20), 64, 2000), False),
        ("A cheap objective, 1 × 256 × 100, 250 generations", Training(partial(cheap, 100), 256, 250), False),
        ("A cheap objective, 64 × 32 × 30, 200 generations", Training(partial(cheap, 30), 32, 200, 64), False),
        ("A policy, 64 offspring, 50 generations", Training(policy, 64, 50), False),
        ("The same, without `aux`, carry and tracking", Training(policy, 64, 50), True),
    ]:
        contenders = {"evojax-es": partial(ours, work, plain), "evosax Open_ES": partial(evosax, work, plain)}
        yield Job("training", name, contenders, fresh_processes=3 if work.make is policy else 0, rounds=5)
