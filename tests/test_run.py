import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es.core import uint64
from evojax_es.running import compiled, host

SPHERE = es.problems.sphere(4)
DES = es.DES(offspring=10)


def same(one, other):
    jax.tree.map(np.testing.assert_array_equal, one, other)


def test_each_stopping_rule():
    assert es.run(SPHERE, DES, generations=0).evaluations == 1
    by_evaluations = es.run(SPHERE, DES, evaluations=1e2 + 1)
    assert (by_evaluations.evaluations, by_evaluations.status) == (101, es.Status.EVALUATIONS)
    by_target = es.run(SPHERE, DES, target=1e-3)
    assert by_target.history.best[-1] <= 1e-3 < by_target.history.best[-2]
    by_patience = es.run(SPHERE, DES, patience=3)
    improved = np.flatnonzero(np.diff(by_patience.history.best) < 0) + 1
    assert (by_patience.status, by_patience.generations) == (es.Status.PATIENCE, improved[-1] + 3)
    assert np.diff(improved).max() <= 3
    assert es.run(SPHERE, DES).evaluations == 9991


def test_seconds_stop_an_endless_run():
    noise = es.Problem(lambda x, key: jax.random.normal(key), es.Real(0, 1), stochastic=True)
    assert es.run(noise, es.OnePlusOneES(), seconds=0.05).status == es.Status.SECONDS


def test_a_target_is_in_the_users_sign_and_must_be_feasible():
    problem = es.Problem(lambda x: es.Evaluation(x, equalities=jnp.maximum(x - 2, 0)), es.Real(0, 10), maximize=True)
    result = es.run(problem, DES, target=1.99, x0=9.0)
    assert result.status == es.Status.TARGET
    assert 1.99 <= result.f <= 2.0001
    assert (result.history.best[0], result.history.violation[0]) == (9, pytest.approx(7 - 1e-4))


@pytest.mark.parametrize(
    ("loop", "problem"), [(compiled, SPHERE), (host, es.Problem(np.sin, es.Real(0, 1), host=True))]
)
def test_returning_to_the_host_never_changes_the_result(monkeypatch, loop, problem):
    usual = es.run(problem, DES, generations=300)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_RETURNS", 0)
    same(es.run(problem, DES, generations=300), usual)


@pytest.mark.parametrize("generations", [0, 7, 254, 255, 509, 510, 1021, 4321])
def test_history_is_a_thinned_copy_of_the_truth(generations):
    problem, algorithm, values = es.Problem(lambda x: np.sin(x * 1e3), es.Real(0, 1), host=True), es.OnePlusOneES(), []
    recorded = problem.replace(objective=lambda x: values.append(problem.objective(x)) or values[-1])
    history = es.run(recorded, algorithm, generations=generations, record=False).history
    kept = history.generations
    assert (kept[0], kept[-1]) == (0, generations)
    assert min(generations + 1, 128) <= len(kept) <= 256
    assert len(set(np.diff(kept[:-1]))) <= 1
    np.testing.assert_array_equal(history.evaluations, kept + 1)
    np.testing.assert_array_equal(history.mean, np.array(values)[kept])
    np.testing.assert_array_equal(history.best, np.minimum.accumulate(values)[kept])


def test_seeds():
    fresh = es.run(SPHERE, DES, seed=None, generations=3)
    same(es.run(SPHERE, DES, seed=fresh.seed, generations=3), fresh)
    five = es.run(SPHERE, DES, seed=5, generations=3)
    for key in (jax.random.key(5), jax.random.PRNGKey(5)):
        same(es.run(SPHERE, DES, seed=key, generations=3), five)
    large = es.run(SPHERE, DES, seed=2**63 + 5, generations=3)
    assert large.seed == 2**63 + 5
    assert large.f != five.f


def test_counts_stay_exact_past_32_bits():
    state = es.run(SPHERE, DES, generations=1).state
    state = state.replace(counts=jnp.stack([uint64.of(2**32 - 3), uint64.of(2**31 - 1), uint64.of(0)]))
    x, state = DES.ask(state)
    state = DES.tell(state, SPHERE.evaluate(x))
    assert (state.evaluations, state.generations) == (2**32 + 7, 2**31)


def test_under_jit_and_vmap_over_seeds_data_bounds_and_settings():
    def solve(seed, centre, high, step_size):
        problem = es.Problem(lambda x, c: jnp.sum((x - c) ** 2), es.Real(-5, high, 2), args=(centre,))
        return es.run(problem, es.DES(step_size=step_size), seed=seed, generations=200, target=1e-8)

    results = jax.jit(jax.vmap(solve))(jnp.arange(3), jnp.array([1.0, -2, 4]), jnp.array([5.0, 5, 3]), jnp.full(3, 0.2))
    np.testing.assert_allclose(results.x, [[1, 1], [-2, -2], [3, 3]], atol=1e-3)
    np.testing.assert_array_equal(results.state.x, results.x)
    assert results.seed.tolist() == [0, 1, 2]
    assert results.generations[0] < results.generations[2] == 200


def test_closed_over_arrays_are_arguments_and_never_stale(compiles_nothing):
    def problem_around(centre):
        return es.Problem(lambda x: jnp.sum(jax.nn.relu(abs(x - centre))), es.Real(-5, 5, 2))

    es.run(problem_around(np.zeros(2)), DES)
    with compiles_nothing():
        result = es.run(problem_around(np.array([1.0, 2.0])), DES)
    np.testing.assert_allclose(result.x, [1, 2], atol=1e-4)


def test_constants_inside_nested_programs_are_never_stale():
    def shifted(shift):
        def objective(x):
            return jax.lax.fori_loop(0, 2, lambda _, total: total + jax.jit(lambda x: x + shift)(x).sum(), 0.0)

        return es.run(es.Problem(objective, es.Real(0, 0, 2)), es.OnePlusOneES(), generations=0).f

    assert [shifted(shift) for shift in (1.0, 2.0, np.full(2, 3.0), np.full(2, 4.0))] == [4, 8, 12, 16]


def test_several_objectives_with_directions_and_constraints():
    problem = es.Problem(lambda x: es.Evaluation([x, 3 * x], x - 6), es.Integer(0, 9), maximize=(False, True))
    result = es.run(problem, es.MMES(offspring=40, step_size=0.3), generations=30)
    x, f = result.front()
    assert x.tolist() == list(range(7))
    np.testing.assert_array_equal(f, np.outer(x, [1, 3]))
    np.testing.assert_array_equal(result.on_front, result.x <= 6)
    assert result.history.best[-1].tolist() == [0, 18]


def test_a_noisy_objective_is_solved_and_judged_on_fresh_keys():
    def noisy(x, key):
        return jnp.sum((x - 1 + 0.1 * jax.random.normal(key, x.shape)) ** 2)

    result = es.run(es.Problem(noisy, es.Real(-5, 5, 3), stochastic=True), es.MMES())
    assert result.f == pytest.approx(np.sum((np.asarray(result.x) - 1) ** 2) + 0.03, rel=0.3)
    assert result.f < 0.2
    assert result.evaluations == 14 + 100 * result.generations + 100


def test_a_host_objective_runs_in_float64_outside_our_context():
    def objective(x, centre):
        assert not jax.config.jax_enable_x64
        x["real"] -= centre
        return es.Evaluation(float(np.sum(x["real"] ** 2)) + abs(int(x["whole"])), [x["whole"] - 3])

    problem = es.Problem(objective, {"real": es.Real(0, 1, 2), "whole": es.Integer(-9, 9)}, args=(1 / 3,), host=True)
    result = es.run(problem, es.MMES(offspring=35), generations=100)
    assert (type(result.x["real"]), result.f.dtype) == (np.ndarray, np.float64)
    np.testing.assert_allclose(result.x["real"], 1 / 3, atol=1e-10, rtol=0)
    with ThreadPoolExecutor(2) as executor:
        same(es.sweep(problem, es.MMES(offspring=35), seeds=2, generations=100, executor=executor)[0, 0], result)


def test_a_host_exception_names_its_candidate():
    with pytest.raises(ZeroDivisionError) as caught:
        es.run(es.Problem(lambda x: 1 / float(x), es.Real(-1, 1), host=True), DES, x0=0.0)
    assert "x = np.float64(0.0)" in caught.value.__notes__[0]


def test_an_algorithm_with_nothing_to_propose_ends_the_run():
    class Spent(es.OnePlusOneES):
        def propose(self, key, task, search):
            return super().propose(key, task, search).replace(live=jnp.zeros(1, bool))

    result = es.run(SPHERE, Spent())
    assert (result.status, result.evaluations) == (es.Status.EXHAUSTED, 1)


def test_algorithms_of_one_shape_never_run_each_others_code():
    for index in range(8):

        class Constant(es.OnePlusOneES):
            def propose(self, key, task, search, value=index):
                return es.Batch(es.Variables(real=jnp.full((1, 4), float(value))))

        assert jax.jit(lambda algorithm: algorithm.propose(None, None, None).variables.real)(Constant())[0, 0] == index


def test_importing_starts_no_backend_and_no_heavy_library():
    check = """
import sys, jax
before = dict(jax.config.values)
import evojax_es
assert all(jax.config.values[name] == value for name, value in before.items())
assert not {"pandas", "matplotlib", "moocore", "typer", "tqdm"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
"""
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: es.run(SPHERE, es.MMES), "an instance such as MMES"),
        (lambda: es.run(sum), "must be a Problem"),
        (lambda: es.run(es.Problem(None, es.Real())), "no objective"),
        (lambda: es.run(SPHERE, es.MMES(), evaluations=5), "evaluations must be at least 14 for MMES to start, got 5"),
        (lambda: es.run(SPHERE, generations=-1), "generations must be a whole number of at least 0, got -1"),
        (lambda: es.run(SPHERE, seed=-1), "seed must be"),
        (lambda: es.run(SPHERE, target=np.nan), "target must be"),
        (lambda: es.run(SPHERE, es.DES(step_size=[0.1, 0.2])), "step_size must be one number"),
        (lambda: es.run(es.problems.zdt1(), target=0), "target needs one objective"),
        (lambda: es.run(es.problems.zdt1(), DES), "DES cannot handle several objectives; these can: .*MMES"),
        (lambda: es.run(es.Problem(lambda x: np.sin(x), es.Real())), "host=True"),
        (lambda: es.run(es.Problem(lambda x: x if x > 0 else -x, es.Real())), "host=True"),
        (lambda: es.run(es.Problem(lambda x: None, es.Real())), "must be real numbers.*None"),
        (lambda: es.run(es.Problem(lambda x: x, es.Real(shape=(2, 2)))), "a scalar or a vector"),
        (lambda: es.run(SPHERE.replace(maximize=(True, False))), "maximize must be one flag"),
        (lambda: jax.jit(lambda: es.run(SPHERE, seconds=1))(), "does not work under jit"),
        (lambda: es.MMES(recombination="mean"), "one of 'intermediate', 'discrete', 'none', got 'mean'"),
        (lambda: es.MMES(offspring=2.5), "MMES.offspring must be a whole number of at least 1, got 2.5"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
