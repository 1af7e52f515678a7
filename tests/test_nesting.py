"""Wrappers around wrappers."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import evojax_es as es

pytestmark = pytest.mark.xdist_group("nesting")


def wells(x):
    """Smooth, with a local minimum near each whole point."""
    return es.Evaluation(jnp.sum(x**2 / 4 + 1 - jnp.cos(2 * jnp.pi * x)), aux=x)


PROBLEM = es.Problem(wells, es.Real(-3, 3, 2))
POLISHED = es.Restarts(es.Polish(es.DES(2), optax.lbfgs, steps=70), max_population=4, patience=1)


def test_each_start_is_polished(tmp_path):
    def track(state):
        return {"slope": abs(jax.grad(lambda x: wells(x).objectives)(state.x)).max()}

    result = es.run(PROBLEM, POLISHED, generations=250, track=track)
    history = result.history
    # The generation before each new start is its polish, after which the answer is at the bottom of a well.
    polishes = np.flatnonzero(np.diff(history.restarts))
    assert len(polishes) > 20
    assert history.slope[polishes].max() < 0.02 < history.slope[0]
    assert set(history.population) == {2, 4}
    assert result.f < 1e-6
    np.testing.assert_array_equal(result.aux, result.x)

    for generations in (7, 250):
        resumed = es.run(PROBLEM, POLISHED, generations=generations, track=track, checkpoint=tmp_path / "run.npz")
    jax.tree.map(np.testing.assert_array_equal, resumed.history, history)


def test_its_budget_holds_in_a_sweep_and_under_jit():
    algorithm = POLISHED.replace(growth=1)
    sweep = es.sweep(PROBLEM, algorithm, seeds=4, evaluations=3000)
    traced = jax.jit(lambda: es.run(PROBLEM, algorithm, evaluations=3000))()
    assert np.all((sweep.evaluations > 2850) & (sweep.evaluations <= 3000))
    assert max(sweep.f.max(), traced.f) < 1e-6


@pytest.mark.parametrize(
    "inner", [es.GPS(es.GA(), 4, 8), es.Restarts(es.GA(4), max_population=8, patience=2)], ids=repr
)
def test_restarts_around_growing_populations_count_every_call(inner):
    calls = []
    problem = es.Problem(lambda x: calls.append(x) or x.sum(), es.Bits(12), host=True)
    result = es.run(problem, es.Restarts(inner, patience=12), evaluations=900, record=False)
    assert (result.evaluations, result.f) == (len(calls), min(x.sum() for x in calls))
    # Each outer start begins again with the smallest population.
    starts = 1 + np.flatnonzero(np.diff(result.history.restarts))
    assert len(starts) > 2
    assert set(result.history.population[starts]) == {4} < set(result.history.population)


def test_one_polish_follows_another():
    algorithm = es.Polish(es.Polish(es.DES(), learning_rate=0.01, steps=20), optax.lbfgs, steps=60)
    result = es.run(es.problems.ellipsoid(3, 10), algorithm, generations=0)
    assert result.f < 1e-8
    assert 21 < result.evaluations <= 81
    with pytest.raises(ValueError, match="not with ask and tell"):
        POLISHED.init(jax.random.key(0), PROBLEM)
