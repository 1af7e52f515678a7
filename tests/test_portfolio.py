"""Portfolio and its members, and Auto, which chooses it."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es.algorithms.portfolio.sqp.model import bfgs
from evojax_es.algorithms.portfolio.sqp.quadratic import project

pytestmark = pytest.mark.xdist_group("portfolio")

SIZE = 6
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(SIZE, SIZE)))[0]
CENTRE = np.array([1.3, -2.1, 0.7, 3.2, -1.6, 2.4])


def landscape(x, centre, matrix, ripple):
    y = matrix @ (x - centre)
    return jnp.sum(y**2 + ripple * (1 - jnp.cos(2 * np.pi * y)))


def problem_of(matrix=ROTATION, ripple=0.0, centre=CENTRE):
    """All share one program."""
    return es.Problem(landscape, es.Real(-5, 5, SIZE), args=(centre, matrix, np.float64(ripple)))


def nearest_by_trying_every_active_set(point, normals, limits):
    found = []
    for rows in (list(rows) for count in range(4) for rows in itertools.combinations(range(len(limits)), count)):
        candidate = point - np.linalg.pinv(normals[rows]) @ (normals[rows] @ point - limits[rows])
        found += [candidate] * bool(np.all(normals @ candidate <= limits + 1e-9))
    return min(found, key=lambda candidate: np.sum((candidate - point) ** 2))


def test_the_projection_is_the_nearest_feasible_point():
    random = np.random.default_rng(0)
    points, normals = 5 * random.normal(size=(60, 3)), random.normal(size=(60, 8, 3))
    limits = normals @ random.normal(size=3) + random.uniform(size=(60, 8))
    normals[0, 0], limits[0, 0] = 0, 1
    # The two sides of an equality.
    normals[1, 1], limits[1, :2] = -normals[1, 0], np.array([1, -1]) * (limits[1, 0] - 0.3) + 1e-4
    limits[1, 2:] += 10
    with jax.enable_x64():
        nearest, multipliers = jax.device_get(jax.jit(jax.vmap(project))(points, normals, limits))
    np.testing.assert_allclose(
        nearest, list(map(nearest_by_trying_every_active_set, points, normals, limits)), atol=1e-9
    )
    np.testing.assert_allclose(points - nearest, np.einsum("kij,ki->kj", normals, multipliers), atol=1e-9)


@pytest.mark.parametrize(("curvature", "sizing"), [(3.0, 1), (0.25, 4)])
def test_the_update_of_the_factor_is_bfgs(curvature, sizing):
    random = np.random.default_rng(1)
    factor, s, other = np.tril(random.normal(size=(4, 4)), -1) + np.eye(4), *random.normal(size=(2, 4))
    y = curvature * np.linalg.solve(factor @ factor.T, s) + other - s * (other @ s) / (s @ s)
    left = np.eye(4) - np.outer(s, y) / (s @ y)
    with jax.enable_x64():
        updated = np.asarray(jax.jit(bfgs)(factor, s, y))
    np.testing.assert_allclose(
        updated @ updated.T, sizing * left @ factor @ factor.T @ left.T + np.outer(s, s) / (s @ y)
    )
    assert not np.triu(updated, 1).any()


def test_an_ill_conditioned_bowl_takes_few_evaluations():
    problem = problem_of(np.geomspace(1, 1000, SIZE)[:, None] * ROTATION)
    result = es.run(problem, evaluations=50 * SIZE, target=1e-10)
    assert (result.status, type(result.algorithm)) == (es.Status.TARGET, es.Portfolio)
    np.testing.assert_allclose([result.x, result.mean], [CENTRE] * 2, atol=1e-5)


def test_so_does_one_of_many_variables():
    size = 24
    rotation = np.linalg.qr(np.random.default_rng(2).normal(size=(size, size)))[0]
    matrix = np.geomspace(1, 1000, size)[:, None] * rotation
    problem = es.Problem(landscape, es.Real(-5, 5, size), args=(np.linspace(-3, 3, size), matrix, np.float64(0)))
    assert es.run(problem, evaluations=100 * size, target=1e-8).status == es.Status.TARGET


def test_an_optimum_beyond_the_box_is_met_on_its_faces():
    result = es.run(problem_of(centre=3 * CENTRE), evaluations=30 * SIZE)
    np.testing.assert_allclose(result.x, np.clip(3 * CENTRE, -5, 5), atol=1e-6)


def test_only_a_separable_objective_is_searched_variable_by_variable():
    def run(matrix, seed):
        return es.run(problem_of(matrix, ripple=10), evaluations=200 * SIZE, seed=seed)

    for seed in range(3):
        assert run(np.eye(SIZE), seed).f < 1e-8
        assert run(ROTATION, seed).state.search.spent[2] == SIZE + 1


def test_restarts_double_the_population_and_compile_nothing(compiles_nothing):
    problem, algorithm = problem_of(ripple=10), es.Auto(budget=200_000)
    es.run(problem, algorithm, evaluations=200)
    with compiles_nothing():
        results = [es.run(problem, algorithm, evaluations=200_000, seed=seed, target=1e-8) for seed in range(5)]
    assert {result.status for result in results} == {es.Status.TARGET}
    history = max(results, key=lambda result: result.evaluations).history
    assert history.restarts[-1] >= 2
    np.testing.assert_allclose(history.population, 72 * 2**history.restarts)


def test_a_state_goes_on_with_what_was_chosen_for_a_small_budget():
    first = es.run(problem_of(), evaluations=40)
    longer = es.run(problem_of(centre=-CENTRE), evaluations=2000, state=first.state)
    assert longer.algorithm.batch_size == first.algorithm.batch_size == 5
    np.testing.assert_allclose(longer.x, -CENTRE, atol=1e-6)


def hock_schittkowski_71(x):
    value = x[0] * x[3] * x[:3].sum() + x[2]
    return es.Evaluation(value, constraints=25 - x.prod(), equalities=(x**2).sum() - 40)


@pytest.mark.parametrize("host", [False, True])
def test_a_published_problem_with_an_equality_takes_few_evaluations(host):
    result = es.run(es.Problem(hock_schittkowski_71, es.Real(1, 5, 4), host=host), x0=[1, 5, 5, 1], evaluations=160)
    assert result.feasible
    # The equality's tolerance is worth 1.6e-5.
    assert result.f == pytest.approx(17.0140173 - 1.6e-5, abs=1e-6)
    np.testing.assert_allclose(result.x, [1, 4.7429994, 3.8211503, 1.3794082], atol=1e-3)


def test_constraints_beyond_the_slots_share_them():
    task = es.Problem(None, es.Real()).task().replace(constraint_slots=(2, 4))
    values = es.Evaluation(jnp.zeros(1), {"a": jnp.array([[-3.0, 1, -2]]), "b": jnp.array([-5.0])}, jnp.array([0.5]))
    constraints = task.score(values, 1).constraints[0]
    np.testing.assert_allclose(constraints[:4], [-2, 1, 0.4999, -0.5001], rtol=1e-6)
    assert constraints[4:].max() < -1e30


def test_what_portfolio_cannot_do_is_refused():
    with pytest.raises(ValueError, match=r"Portfolio\.inner must be CMAES"):
        es.Portfolio(es.DE())
    with pytest.raises(ValueError, match=r"derivative through run .* Portfolio is not: name one, such as CMAES"):
        jax.grad(lambda centre: es.run(problem_of(centre=centre), generations=3).f)(CENTRE)


def test_auto_follows_the_size_the_budget_and_the_workers():
    def inner(size=10, **fields):
        chosen = es.Auto(**fields).resolve(es.Problem(None, es.Real(0, 1, size)).task())
        return type(chosen.inner), chosen.batch_size

    assert [inner(), inner(budget=48), inner(budget=10**5)] == [(es.CMAES, size) for size in (10, 6, 40)]
    assert [inner(workers=4), inner(workers=64), inner(workers=64, budget=400)] == [(es.CMAES, k) for k in (12, 64, 20)]
    assert inner(workers=64, budget=640) == (es.CMAES, 64)
    assert [inner(size=2, budget=budget) for budget in (999, 1000)] == [(es.CMAES, 6), (es.CMAES, 12)]
    assert inner(size=200) == (es.SepCMAES, 19)


def test_a_budget_that_is_too_small_for_a_gradient_still_gains():
    problem = es.Problem(lambda x: float(np.sum(x**2)), es.Real(-1, 1, 60), host=True)
    # The probes of a gradient would gain less than a thousandth.
    assert es.run(problem, x0=np.full(60, 0.9), evaluations=60).f < 0.8 * 60 * 0.9**2


def test_auto_learns_the_workers_from_the_executor():
    with ThreadPoolExecutor(16) as executor:
        result = es.run(es.Problem(np.square, es.Real(-1, 2), host=True), es.Auto(), generations=0, executor=executor)
    assert (result.algorithm.batch_size, result.algorithm.workers) == (16, 16)


def test_auto_in_a_sweep_and_in_ask_and_tell():
    problem, auto = es.problems.zdt1(3), es.Auto(budget=200)
    sweep = es.sweep(problem, [auto, es.NSGA2(10)], generations=1)
    assert sweep.table().algorithm.tolist() == ["Auto", "NSGA2"]
    np.testing.assert_array_equal(sweep[0, 0].f, sweep[1, 0].f)
    state = auto.init(jax.random.key(0), problem)
    for _ in range(2):
        x, state = auto.ask(state)
        state = auto.tell(state, problem.evaluate(x))
    np.testing.assert_allclose(state.f, sweep[0, 0].f, rtol=1e-5)
