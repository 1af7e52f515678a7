"""What compiles, and what a process keeps."""

import functools
import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import evojax_es as es
from evojax_es.running import programs
from evojax_es_kernels import platform

POINT, ALGORITHM = np.array([0.3, -1.2, 2.0], np.float32), es.OnePlusOneES()


def simulation(a, b):
    """Python floats in every kind of nested program."""

    def objective(x):
        last, steps = lax.scan(lambda state, push: (a * state + push, state * b), x[0], x, reverse=True)
        grown = lax.while_loop(lambda value: value < 9 * a, lambda value: value + b, jnp.sum(steps))
        chosen = lax.cond(x[1] > -a, lambda: b, lambda: x[1] / a) + lax.switch(1, [lambda: a, lambda: 2 * b])
        called = jax.jit(lambda x: jnp.where(x > a, b, x))(x).sum() + jax.checkpoint(lambda x: abs(x) ** a)(x[2])
        roots = jax.vmap(lambda y: lax.while_loop(lambda z: z > 0.5, lambda z: z * 0.25, y))(abs(x)).sum()
        return (
            roots
            + last
            + grown
            + chosen
            + called
            + jax.nn.relu(x[2] - b)
            + (x.astype(jnp.bfloat16) * a)[0].astype(float)
        )

    return objective


def test_a_changed_python_float_compiles_nothing_and_is_seen(compiles_nothing):
    def value(objective):
        return es.run(es.Problem(objective, es.Real(-5, 5, 3)), ALGORITHM, x0=POINT, generations=0).f

    value(simulation(0.75, 0.25))
    others = [(1.5, 0.125), (0.625, 0.625), (1.75, 1.0)]
    with compiles_nothing():
        values = [value(simulation(*floats)) for floats in others]
    np.testing.assert_allclose(values, [jax.jit(simulation(*floats))(POINT) for floats in others], rtol=1e-6)


def test_polish_follows_the_changed_floats_and_the_changed_derivative():
    def polished(centre, slope):
        @jax.custom_jvp
        def bowl(x):
            return x**2

        bowl.defjvp(lambda x, dx: (x[0] ** 2, slope * x[0] * dx[0]))
        problem = es.Problem(lambda x: bowl(x - centre), es.Real(-5, 5))
        return es.run(problem, es.Polish(ALGORITHM, learning_rate=0.01, steps=200), x0=0.0, generations=0).x

    np.testing.assert_allclose([polished(1.5, 2.0), polished(2.5, 2.0), polished(2.5, -2.0)], [1.5, 2.5, 0], atol=0.02)


@pytest.fixture
def quick_collection():
    """Going through all that earlier tests have left would take seconds each time."""
    gc.freeze()
    yield
    gc.unfreeze()


def test_the_loops_of_old_jobs_are_freed(monkeypatch, quick_collection):
    monkeypatch.setattr(programs, "_kept", functools.lru_cache(2)(programs._kept.__wrapped__))
    client, live = jax.devices()[0].client, []
    for size in range(1, 7):
        es.run(es.problems.sphere(size), ALGORITHM, generations=1)
        gc.collect()
        live.append(len(client.live_executables()))
    assert live[2] == live[5]


def test_so_are_those_of_any_other_function(monkeypatch, quick_collection):
    monkeypatch.setattr(platform, "_MOST_PROGRAMS", 3)

    function, client, live = platform.compiled()(lambda x: x + 1), jax.devices()[0].client, []
    for size in range(12):
        assert np.all(np.asarray(function(np.zeros(size))) == 1)
        gc.collect()
        live.append(len(client.live_executables()))
    assert max(live[4:]) <= max(live[:4])


@pytest.mark.parametrize("stochastic", [False, True])
def test_randomness_that_tracing_would_freeze_is_refused(stochastic):
    random = np.random.default_rng(1)
    problem = es.Problem(lambda x, key=None: jnp.sum(x * random.random(3)), es.Real(0, 1, 3), stochastic=stochastic)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"stochastic=True.*host=True"):
            es.run(problem, ALGORITHM)
