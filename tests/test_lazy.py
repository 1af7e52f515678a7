"""Populations that are never whole in memory."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import evojax_es as es
from evojax_es.algorithms.distributions import draws
from evojax_es.core import lazy

SIZE = 37
ALGORITHMS = [es.OpenES(23), es.PGPE(24), es.SNES(23), es.SepCMAES(23)]
each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda one: type(one).__name__)


@pytest.fixture
def small_is_huge(monkeypatch):
    """No other test has a space of this size, so none gets these programs."""
    monkeypatch.setattr(draws, "MOST_KEPT", 100)
    monkeypatch.setattr(lazy, "_VALUES_ON_A_CPU", 5 * SIZE)


def ellipsoid(x):
    return (x - 1) ** 2 @ np.linspace(1, 5, SIZE, dtype=np.float32)


PROBLEM = es.Problem(ellipsoid, es.Real(shape=SIZE, scale=1.0), precision=32)
START = np.zeros(SIZE, np.float32)


def first_generation(algorithm):
    _, state = algorithm.ask(algorithm.init(jax.random.key(3), PROBLEM, START))
    x, state = algorithm.ask(algorithm.tell(state, np.zeros(len(state.live), np.float32)))
    return np.asarray(x, float), algorithm.tell(state, ellipsoid(x))


def test_the_gradient_is_that_of_the_candidates_handed_out(small_is_huge):
    x, state = first_generation(es.OpenES(23, 0.5, optimizer=optax.sgd, learning_rate=1.0))
    losses = (stats.rankdata(ellipsoid(x)) - 1) / 22 - 0.5
    np.testing.assert_allclose(state.mean, -losses @ (x / 0.5) / (23 * 0.5), atol=1e-5)
    np.testing.assert_array_equal(x[:-1:2], -x[1::2])
    assert stats.kstest(x[::2].ravel() / 0.5, "norm").pvalue > 0.001
    assert len(np.unique(abs(x))) == 12 * SIZE


@pytest.mark.parametrize("size", [1, 3, 4, 23])
def test_chunks_of_any_size_hold_the_same_rows(size):
    rows = draws.normal(jax.random.key(0), 12, SIZE, is_lazy=True).mirrored_candidates(es.Variables, 23)
    pieces = [rows.chunk(index, size).real for index in range(-(-23 // size))]
    np.testing.assert_allclose(np.concatenate(pieces)[:23], lazy.written_out(rows).real, atol=1e-6)


@pytest.mark.parametrize("algorithm", [es.SNES(23), es.SepCMAES(23), es.PGPE(24)], ids=["SNES", "SepCMAES", "PGPE"])
def test_the_update_equals_that_of_kept_draws(small_is_huge, algorithm):
    state = algorithm.init(jax.random.key(0), PROBLEM, START)
    task, resolved = state.task, algorithm.resolve(state.task)

    @jax.jit
    def both(search):
        batch = resolved.propose(jax.random.key(1), task, search)
        x, z = lazy.written_out(batch.variables), lazy.written_out(batch.notes.candidates(es.Variables)).real
        score = es.Score(ellipsoid(x.real)[:, None])
        # Kept, the first of each mirrored pair come first.
        order = np.arange(24).reshape(-1, 2).T.ravel() if isinstance(algorithm, es.PGPE) else np.arange(23)
        kept = jax.tree.map(lambda array: array[order], es.Population(x, score))
        return (
            resolved.update(task, search, es.Population(batch.variables, score), batch.notes),
            resolved.update(task, search, kept, draws.KeptDraws(z)),
        )

    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6), *both(state.search))


@pytest.mark.parametrize("algorithm", [es.OpenES(23), es.Restarts(es.SepCMAES(23), max_population=46)], ids=repr)
def test_run_scores_the_rows_that_a_host_objective_gets(small_is_huge, algorithm):
    compiled = es.run(PROBLEM.replace(chunk=3), algorithm, generations=8, x0=START)
    on_host = es.run(PROBLEM.replace(host=True), algorithm, generations=8, x0=START)
    np.testing.assert_allclose(compiled.history.mean, on_host.history.mean, rtol=1e-4)
    np.testing.assert_allclose(ellipsoid(compiled.x), compiled.f, rtol=1e-5)
    assert compiled.f < ellipsoid(START)
    assert compiled.evaluations == 1 + 8 * 23


def test_a_restart_begins_from_one_point(small_is_huge):
    flat = es.Problem(lambda x: jnp.sum(0 * x), es.Real(-1, 1, SIZE))
    result = es.run(flat, es.Restarts(es.SNES(23), growth=1, patience=2), generations=3)
    assert list(np.diff(result.history.evaluations)) == [23, 23, 1]


@each_algorithm
def test_memory_does_not_grow_with_the_population(algorithm):
    problem = es.Problem(lambda x: jnp.sum(jnp.tanh(x - 1) ** 2), es.like(jnp.zeros(200_000)))
    run = jax.jit(lambda seed: es.run(problem, algorithm.replace(offspring=2048), generations=2, seed=seed).f)
    assert run.lower(jax.random.key(0)).compile().memory_analysis().temp_size_in_bytes < 40 * 4 * 200_000
