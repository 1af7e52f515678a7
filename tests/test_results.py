"""What objectives may return, and what a result says."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import evojax_es as es

DES, LINE = es.DES(5), es.Real(-4, 4)


@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("values", [lambda x: {"equalities": x == 1}, lambda x: {"constraints": [x - 3, x < 1]}])
def test_a_boolean_constraint_is_refused(values, host):
    with pytest.raises(TypeError, match=r"(constraints|equalities) must be numbers.*got a boolean"):
        es.run(es.Problem(lambda x: es.Evaluation(x, **values(x)), LINE, host=host), DES)


@pytest.mark.parametrize("failure", [np.nan, np.inf, [np.nan], es.Evaluation(np.nan)])
def test_a_failed_design_needs_no_form(failure):
    def simulate(x):
        return failure if x < 3 else es.Evaluation([x, -x, x**2], [3.5 - x, x - 9], equalities=0 * x)

    result = es.run(es.Problem(simulate, LINE, host=True, objectives=3), es.NSGA2(4), x0=[0.0] * 4, generations=150)
    assert result.history.violation[0] == np.inf
    assert np.all(result.x[result.feasible] >= 3.5)
    algorithm = es.NSGA2(4)
    _, state = algorithm.ask(algorithm.init(jax.random.key(0), es.Problem(None, LINE, objectives=3), x0=[1, 2, 3.2, 4]))
    state = algorithm.tell(state, [simulate(x) for x in (1, 2, 3.2, 4)])
    assert (state.failures, state.x[0]) == (2, 4)


def test_values_of_different_forms_are_refused():
    with pytest.raises(ValueError, match="one form"):
        es.run(es.Problem(lambda x: es.Evaluation(x, x) if x > 0 else x, LINE, host=True), es.DE())


def test_several_values_from_a_host_objective_name_the_option():
    with pytest.raises(ValueError, match="pass objectives=3"):
        es.run(es.Problem(lambda x: (x, x, -x), LINE, host=True), DES)


def test_failures_are_told():
    result = es.run(es.Problem(lambda x: jnp.where(x < -3.5, x, jnp.nan), LINE), DES, x0=-3.6, generations=9)
    assert 0 < result.failures < 46
    assert f"{result.failures} of 46 evaluations failed" in result.message
    assert f"failures={result.failures}" in repr(result)


@pytest.mark.parametrize(("call", "options"), [(es.run, {}), (es.sweep, {"seeds": 3})])
def test_an_exception_carries_the_work_so_far(call, options):
    seen = []

    def simulate(x):
        if len(seen) == 16:
            raise KeyError("no such mesh")
        seen.append(abs(x))
        return seen[-1]

    with pytest.raises(KeyError) as caught:
        call(es.Problem(simulate, LINE, host=True), DES, generations=9, **options)
    result = getattr(caught.value.result, "best", caught.value.result)
    assert (result.f, result.evaluations, result.status) == (min(seen), 16, es.Status.INTERRUPTED)


class Careless(es.Algorithm):
    """It takes names that the library uses too, and ignores the space."""

    kinds = ("real", "integer", "categorical", "bits")
    batch_size = 4

    class Search(es.Batch):
        centre: float = 0.0

    def start(self, task, population):
        return self.Search(population.variables)

    def propose(self, key, task, search):
        wild = jnp.array([[-99], [99], [0], [1]])
        reals = wild.astype(float).at[2].set(jnp.nan)
        return es.Batch(es.Variables(reals, wild, wild, jnp.full((4, 1), 2**32 - 1, jnp.uint32)))

    def update(self, task, search, offspring, notes):
        return search

    def readings(self, search):
        return {name: jnp.asarray(77.0) for name in ("best", "length", "own")}


def test_a_users_algorithm_meets_no_hidden_name_and_stays_inside():
    seen, space = [], (es.Real(1, 2), es.Integer(-3, 3), es.Categorical(3), es.Bits(4, packed=True))
    result = es.run(es.Problem(lambda x: seen.append(x) or x[0], space, host=True), Careless(), generations=2)
    real, integer, level, bits = map(np.array, zip(*seen[1:], strict=True))
    assert (set(real), set(integer), set(level), set(bits[:, 0])) == ({1, 2}, {-3, 0, 1, 3}, {0, 1, 2}, {15})
    assert result.history.best[-1] == result.f == 1
    assert getattr(result.history, "algorithm.best")[-1] == result.history.own[-1] == 77
    assert not hasattr(result, "mean")


def test_a_noisy_history_has_no_lag():
    problem = es.Problem(lambda x, key: x**2 + 1e-3 * jax.random.normal(key), LINE, stochastic=True)
    result = es.run(problem, es.CMAES(), x0=4.0, generations=25)
    history = result.history
    assert abs(history.best[-1] - result.f) < 0.01 < history.running_mean[-1] - result.f
    np.testing.assert_allclose(history.running_mean[:20], np.cumsum(history.mean[:20]) / np.arange(1, 21), rtol=1e-4)


@pytest.mark.parametrize("kind", [es.PGPE, lambda **fields: es.Polish(es.DES(), steps=60, **fields)])
def test_optax_sees_the_users_tree(kind):
    def only_the_head(rate):
        return optax.partition(
            {"on": optax.adam(rate), "off": optax.set_to_zero()}, {"head": "on", "body": "off", "n": None}
        )

    params = {"head": jnp.zeros((2, 2)), "body": jnp.zeros(3), "n": 5}
    problem = es.Problem(lambda p: jnp.sum((p["head"] - 1) ** 2) + jnp.sum((p["body"] - 1) ** 2), es.like(params))
    algorithm = kind(optimizer=only_the_head, learning_rate=0.05)
    result = es.run(problem, algorithm, generations=60 * (kind is es.PGPE))
    moved = result.mean if kind is es.PGPE else result.x
    assert np.all(moved["body"] == 0)
    np.testing.assert_allclose(moved["head"], 1, atol=0.3)


@pytest.mark.parametrize(
    ("seeds", "message"),
    [
        (10**13, "at most 10,000,000 runs"),
        (range(10**30), "at most 10,000,000 runs"),
        ([4, 7, jax.random.key(7)], "7 repeats"),
    ],
)
def test_bad_seeds_are_refused(seeds, message):
    with pytest.raises(ValueError, match=message):
        es.sweep(es.problems.sphere(2), DES, seeds=seeds)
