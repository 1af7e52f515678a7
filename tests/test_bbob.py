import json
import pickle

import cocoex
import jax
import numpy as np
import pytest

import evojax_es as es
from evojax_es.cli import main
from evojax_es.problems import bbob

FUNCTIONS = range(1, 25)


def points_around(best):
    """Inside the box, outside it, and ever nearer to the optimum, which comes last."""
    generator, shape = np.random.default_rng(0), (20, len(best))
    near = best + np.logspace(0, -10, 20)[:, None] * generator.normal(size=shape)
    return np.vstack([generator.uniform(-5, 5, shape), generator.uniform(-8, 8, shape), near, best])


def stacked(problems):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *problems)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("size", [2, 5, 40])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_batch_of_instances_equals_cocoex(function, size):
    instances = [1, 2, 15, 113, 200_000]
    theirs = [cocoex.BareProblem("bbob", function, size, instance) for instance in instances]
    ours = stacked(bbob(function, size, instance) for instance in instances)
    np.testing.assert_allclose(ours.optimum, [one.best_value() for one in theirs], rtol=0, atol=1e-12)

    x = np.stack([points_around(one.best_parameter()) for one in theirs])
    expected = np.array([[one(point) for point in points] for one, points in zip(theirs, x, strict=True)])
    values = np.asarray(jax.jit(jax.vmap(es.Problem.evaluate))(ours, x))
    optimum = ours.optimum[:, None]
    tolerance = 1e-8 if function in (16, 19, 23) else 1e-10  # their fine ripples magnify rounding
    np.testing.assert_allclose(values - optimum, expected - optimum, rtol=tolerance, atol=1e-11)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("function", FUNCTIONS)
def test_gradients_are_finite_and_the_slopes_of_cocoex(function):
    problem, theirs = bbob(function, 3), cocoex.BareProblem("bbob", function, 3, 1)
    x = np.vstack([points_around(theirs.best_parameter()), np.zeros(3)])
    gradients = jax.jit(jax.vmap(jax.grad(lambda point: problem.objective(point, *problem.args))))(x)
    assert np.isfinite(gradients).all()
    if function != 23:  # Katsuura's teeth are finer than any step that rounding allows
        step = 1e-9 if function == 16 else 1e-7
        slopes = np.array([theirs(x[0] + move) - theirs(x[0] - move) for move in step * np.eye(3)]) / (2 * step)
        np.testing.assert_allclose(gradients[0], slopes, atol=1e-4 * np.linalg.norm(slopes))


@pytest.mark.usefixtures("x64")
def test_rosenbrock_is_scaled_above_64_variables():
    theirs = cocoex.BareProblem("bbob", 8, 100, 1)
    x = points_around(theirs.best_parameter())
    np.testing.assert_allclose(jax.jit(bbob(8, 100).evaluate)(x), [theirs(point) for point in x], rtol=1e-12)


@pytest.mark.usefixtures("x64")
def test_katsuura_does_not_overflow_with_many_variables():
    problem = bbob(23, 250)
    values = jax.jit(problem.evaluate)(points_around(problem.args[1]["x_opt"]))
    assert np.isfinite(values).all()
    assert values.min() == values[-1] == problem.optimum


@pytest.mark.parametrize("function", [5, 21])
def test_nan_is_a_failure_in_a_large_batch(function, x64):
    assert np.isnan(jax.jit(bbob(function, 10).evaluate)(np.full((2000, 10), np.nan))).all()


def test_sweeps_reach_the_last_target_and_instances_share_a_program(compiles_nothing):
    def errors(instance):
        problem = bbob(10, 2, instance)
        return (
            es.sweep(problem, es.CMAES(), seeds=2, evaluations=2000, target=problem.optimum + 1e-8).f - problem.optimum
        )

    first = errors(1)
    with compiles_nothing():
        second = errors(2)
    assert first.dtype == np.float64
    assert 0 < np.min([first, second]) <= np.max([first, second]) <= 1e-8


def test_under_jit_in_32_bits():
    problem, x = bbob(21, 4), np.random.default_rng(0).uniform(-5, 5, (9, 4))
    with pytest.raises(ValueError, match="precision=64 cannot be had under jit"):
        jax.jit(lambda: es.run(problem, es.DE(), generations=1).f)()
    with pytest.raises(ValueError, match="precision=64 cannot be had under jit"):
        jax.jit(problem.evaluate)(x)
    rounded = jax.jit(problem.replace(precision=32).evaluate)(x)
    assert rounded.dtype == np.float32
    np.testing.assert_allclose(rounded, problem.evaluate(x), rtol=1e-4)


def test_a_problem_can_be_sent_to_another_process():
    problem, x = bbob(1, 2), np.ones((1, 2))
    assert pickle.loads(pickle.dumps(problem)).evaluate(x) == problem.evaluate(x)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 5), "function must be a whole number from 1 to 24, got 0"),
        ((25, 5), "function must be a whole number from 1 to 24, got 25"),
        ((1.5, 5), "function must be .* got 1.5"),
        (("f1", 5), "function must be .* got 'f1'"),
        ((1, 1), "size must be a whole number of at least 2, got 1"),
        ((1, 2.5), "size must be .* got 2.5"),
        ((1, 5, 0), "instance must be a whole number from 1 to 200,000, got 0"),
        ((1, 5, 1.5), "instance must be .* got 1.5"),
        ((1, 5, 200_001), "instance must be .* got 200001"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        bbob(*arguments)


@pytest.mark.parametrize(("name", "instance"), [("bbob_f8", 1), ("BBOB_f8_i3 --size 10", 3), ("bbob_f008_i02_d10", 2)])
def test_the_command_runs_the_named_instance(name, instance, capsys):
    assert main(f"run {name} --algorithm DE --generations 2 --json".split()) == 0
    answer = json.loads(capsys.readouterr().out)
    assert answer["f"] == pytest.approx(cocoex.BareProblem("bbob", 8, 10, instance)(answer["x"]), rel=1e-12)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bbob --size 8", "bbob_f8 is function 8"),
        ("bbob_f25", "from 1 to 24"),
        ("bbob_f1 --size 1", "size must be"),
        ("bbob_f1_i1_d5 --size 3", "takes no --size"),
    ],
)
def test_the_command_explains_a_bad_name(name, message, capsys):
    assert main(f"run {name}".split()) == 2
    assert message in capsys.readouterr().err
