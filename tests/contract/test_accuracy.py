"""What holds for the algorithms that adapt their steps."""

import jax.numpy as jnp
import numpy as np
from subjects import assert_finite, bowl, precise_algorithms

import evojax_es as es

pytestmark = precise_algorithms


def test_an_optimum_in_a_corner(algorithm):
    assert es.run(bowl(centre=(0.0, 0.0, 0.0), low=1.0, high=3.0), algorithm, evaluations=20_000).f < 3 + 1e-4


def test_converging_until_the_steps_underflow(algorithm):
    result = es.run(bowl(centre=(0.0, 0.0, 0.0)), algorithm, generations=10_000)
    assert (result.f, result.status) == (0, es.Status.CONVERGED)
    assert_finite(result)


def test_wide_bounds_cost_no_precision(algorithm):
    result = es.run(bowl(centre=(0.001,) * 3, low=-1e6, high=1e6), algorithm, evaluations=30_000)
    np.testing.assert_allclose(result.x, 0.001, rtol=1e-6)


def test_scaling_and_shifting_the_box_changes_nothing(algorithm):
    small = es.run(bowl(centre=(0.25, 0.5, 0.75), low=0.0), algorithm, generations=10)
    large = es.run(bowl(centre=(0.0, 256.0, 512.0), low=-256.0, high=768.0), algorithm, generations=10)
    np.testing.assert_allclose(large.x, 1024 * small.x - 256, atol=0.01)


def test_an_objective_without_a_minimum(algorithm):
    result = es.run(es.Problem(lambda x: x[0], es.Real(shape=2)), algorithm, generations=5000)
    assert result.status == es.Status.DIVERGED
    assert np.isfinite(result.f)
    assert_finite(result)


def test_variables_with_two_bounds_one_and_none(algorithm):
    space = es.Real([0, 5, -np.inf, -np.inf], [1, np.inf, -2, np.inf])
    result = es.run(
        es.Problem(lambda x: jnp.sum((x - jnp.array([0.5, 5.02, -9, 30])) ** 2), space), algorithm, evaluations=30_000
    )
    np.testing.assert_allclose(result.x, [0.5, 5.02, -9, 30], atol=0.01)
    outward = es.Problem(lambda x: x[1] - x[2], space)
    assert 7 <= es.run(outward, algorithm, evaluations=30_000).f < 7.01


def test_an_active_constraint(algorithm):
    problem = es.Problem(lambda x: es.Evaluation(jnp.sum(x**2), 1 - x[0]), es.Real(-5, 5, 2))
    result = es.run(problem, algorithm, evaluations=10_000)
    assert result.feasible
    assert 1 <= result.f < 1.1
