import itertools

import numpy as np
import pytest
from pymoo.problems import get_problem

import evojax_es as es

pytestmark = pytest.mark.usefixtures("x64")
DTLZ = [f"dtlz{number}" for number in range(1, 8)]


def points(problem):
    space = problem.space
    return np.random.default_rng(0).uniform(space.low, space.high, (50, space.size))


@pytest.mark.parametrize(
    ("name", "size", "objectives"),
    [
        (name, 7, None)
        for name in ("rosenbrock", "rastrigin", "ackley", "griewank", "zdt1", "zdt2", "zdt3", "zdt4", "zdt6")
    ]
    + [(name, 9, objectives) for name in DTLZ for objectives in (2, 5)],
)
def test_equal_to_pymoo(name, size, objectives):
    ours = getattr(es.problems, name)(size, *([objectives] if objectives else []))
    theirs = get_problem(name, n_var=size, **({"n_obj": objectives} if objectives else {}))
    x = points(ours)
    np.testing.assert_allclose(np.reshape(ours.evaluate(x), (50, -1)), theirs.evaluate(x), rtol=1e-9, atol=1e-12)
    if name == "rastrigin":  # pymoo rounds the usual 5.12 to 5
        return
    np.testing.assert_array_equal(
        np.broadcast_arrays(ours.space.low, ours.space.high, x[0])[:2], [theirs.xl, theirs.xu]
    )


def test_sphere_and_ellipsoid():
    assert es.problems.sphere(3).evaluate([[1.0, 2, -3]]) == 14
    assert es.problems.ellipsoid(3).evaluate([[1.0, 2, -3]])[0] == pytest.approx(1 + 4e3 + 9e6)


@pytest.mark.parametrize("name", ["sphere", "ellipsoid", "rosenbrock", "rastrigin", "ackley", "griewank"])
def test_optimum_of_real_functions(name):
    problem = getattr(es.problems, name)(4)
    assert problem.evaluate(np.full((1, 4), float(name == "rosenbrock"))) == problem.optimum


@pytest.mark.parametrize("name", ["zdt1", "zdt2", "zdt3", "zdt4", "zdt6", *DTLZ])
def test_optimum_is_each_objective_at_its_best(name):
    is_zdt = name.startswith("zdt")
    problem = getattr(es.problems, name)(*((2,) if is_zdt else (2, 2)))
    place = np.linspace(0, 1, 200_001)
    distance = np.full_like(place, 0 if is_zdt or name in ("dtlz6", "dtlz7") else 0.5)
    np.testing.assert_allclose(problem.evaluate(np.stack([place, distance], 1)).min(axis=0), problem.optimum, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "best", "active"),
    [
        ("pressure_vessel", {"shell": 13, "head": 7, "radius": 42.0984456, "length": 176.6365958}, [0, 2]),
        ("spring", {"wire": 0.0516891, "coil": 0.3567175, "turns": 11.28898}, [0, 1]),
    ],
)
def test_published_designs(name, best, active):
    problem = getattr(es.problems, name)()
    values = problem.evaluate({key: [value] for key, value in best.items()})
    assert values.objectives[0] == pytest.approx(problem.optimum, rel=1e-5)
    constraints = np.asarray(values.constraints[0])
    np.testing.assert_allclose(constraints[active], 0, atol=1e-3)
    assert np.all(np.delete(constraints, active) < -0.01)


def test_gear_train_by_brute_force():
    pairs = np.array(list(itertools.combinations_with_replacement(range(12, 61), 2)))
    teeth = np.hstack([np.repeat(pairs, len(pairs), axis=0), np.tile(pairs, (len(pairs), 1))])
    problem = es.problems.gear_train()
    f = np.asarray(problem.evaluate(teeth))
    np.testing.assert_allclose(f, (1 / 6.931 - teeth[:, :2].prod(1) / teeth[:, 2:].prod(1)) ** 2, rtol=1e-8)
    assert teeth[f.argmin()].tolist() == [16, 19, 43, 49]
    assert f.min() == pytest.approx(problem.optimum, rel=1e-7, abs=0)


def test_a_size_too_small_is_refused():
    with pytest.raises(ValueError, match="size must be a whole number of at least 3, got 2"):
        es.problems.dtlz2(2)
