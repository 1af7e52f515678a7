import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import evojax_es as es
from evojax_es.algorithms.genetic.coding import Coding
from evojax_es.core.layout import Layout

MIXED = {
    "bits": es.Bits(27),
    "real": es.Real([-1, 5, 2], [3, 9, 2]),
    "rate": es.Real(1e-3, 10, log=True),
    "whole": es.Integer([-3, 7, -(2**31) + 1], [9, 7, 2**31 - 1]),
    "level": es.Categorical(5),
}


def generations(algorithm, problem, count, x0=None):
    """The search before, what was asked and is live, its values, and the search after, for each generation."""
    state = algorithm.init(jax.random.key(2), problem, x0)
    for _ in range(count + 1):
        before = state.search
        x, state = algorithm.ask(state)
        f = np.asarray(problem.evaluate(x))
        state = algorithm.tell(state, f)
        yield before, np.asarray(x), np.asarray(state.live), f, state.search


def strings(search, length):
    return np.asarray(es.bits.unpack(search.members.chromosomes, length))


@pytest.mark.parametrize("use_gray", [False, True])
def test_codes_are_spread_evenly(use_gray):
    codes = jnp.array([0, 1, 3, 2, 6, 7, 5, 4] if use_gray else range(8), jnp.uint32)[:, None]

    def values(space):
        layout = Layout.of(space)
        return np.asarray(layout.decode(Coding(layout, 3, use_gray).decode(codes))[0])

    np.testing.assert_allclose(values(es.Real(-1, 0.3)), np.linspace(-1, 0.3, 8), atol=1e-6)
    assert values(es.Real(-1, 0.3))[-1] == np.float32(0.3)
    assert values(es.Integer(10, 17)).tolist() == list(range(10, 18))
    assert values(es.Categorical(5)).tolist() == [0, 0, 1, 1, 2, 3, 3, 4]


@pytest.mark.parametrize("use_gray", [False, True])
def test_a_mixed_space_survives_coding(use_gray):
    layout = Layout.of(MIXED)
    coding, before = Coding(layout, 13, use_gray), layout.sample(jax.random.key(0), 500)
    assert coding.length == 27 + 3 * 13 + 4 + 32 + 3
    after = jax.jit(lambda variables: coding.decode(coding.encode(variables)))(before)
    jax.tree.map(np.testing.assert_array_equal, after.replace(real=None), before.replace(real=None))
    assert np.all(abs(np.asarray(after.real - before.real)) <= np.asarray(layout.real_scale) * 0.501 / (2**13 - 1))


@pytest.mark.parametrize("algorithm", [es.ClassicGA(), es.GA(), es.GASOM()], ids=lambda a: type(a).__name__)
def test_every_bounded_space_is_searched(algorithm):
    def objective(x):
        return jnp.sum(~x["bits"][:4]) + (x["real"][0] - 1) ** 2 + abs(x["whole"][0] - 4) + (x["level"] != 3)

    result = es.run(es.Problem(objective, MIXED), algorithm, evaluations=10_000)
    assert float(result.f) == pytest.approx(float(objective(result.x)), abs=1e-6)
    assert result.f < 0.01
    with pytest.raises(ValueError, match="cannot handle reals without bounds; these can: Auto, CMAES, CatCMA, DES"):
        es.run(es.Problem(jnp.sin, es.Real(0)), algorithm)


@pytest.mark.parametrize(("crossover_rate", "mutation_rate"), [(0.0, 0.0), (0.7, 0.03)])
def test_the_schema_theorem(crossover_rate, mutation_rate):
    x0 = np.random.default_rng(1).random((21, 9)) < 0.6
    algorithm = es.ClassicGA(21, crossover_rate, mutation_rate)

    def next_population(seed):
        return es.run(
            es.problems.onemax(9), algorithm, seed=seed, x0=x0, generations=1
        ).state.search.members.chromosomes

    populations = jax.jit(jax.vmap(next_population))(jnp.arange(8000))
    for schema in ("***11****", "1*******1", "*0*0*****", "******1**"):
        counts = np.asarray(es.schema.count(schema, populations))
        bound = es.schema.expected_count(schema, x0, x0.sum(axis=1), crossover_rate, mutation_rate)
        errors = (counts.mean() - bound) / stats.sem(counts)
        assert errors > -3.5
        assert crossover_rate > 0 or errors < 3.5


@pytest.mark.parametrize("elites", [0, 1, 3])
def test_generational_survival(elites):
    for before, x, _, f, after in list(generations(es.GA(11, elites=elites), es.problems.trap(36), 5))[1:]:
        old, expected = strings(before, 36), x.copy()
        expected[np.argsort(f, kind="stable")[:elites]] = old[
            np.argsort(before.members.score.objectives[:, 0], stable=True)[:elites]
        ]
        np.testing.assert_array_equal(strings(after, 36), expected)


def test_plus_survival():
    for before, x, _, f, after in list(generations(es.GA(11, survival="plus"), es.problems.trap(36), 5))[1:]:
        kept = np.argsort(np.append(-f, before.members.score.objectives), kind="stable")[:11]
        np.testing.assert_array_equal(strings(after, 36), np.vstack([x, strings(before, 36)])[kept])


@pytest.mark.parametrize(
    ("options", "share"),
    [({"selection": "random"}, 1 / 2), ({"selection": "proportional"}, 3 / 4), ({"tournament_size": 3}, 7 / 8)],
)
def test_selection_pressure(options, share):
    problem = es.Problem(lambda x: 1 + 2 * x[0], es.Bits(1), maximize=True)
    algorithm = es.GA(20_000, mutation_rate=0, **options)
    _, (_, x, *_) = generations(algorithm, problem, 1, x0=np.arange(20_000)[:, None] % 2)
    assert x.mean() == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize(("crossover", "changes"), [("one_point", 1), ("two_point", 2), ("uniform", 19.5)])
def test_children_are_complementary_crosses(crossover, changes):
    algorithm = es.GA(4000, 1.0, 0.0, selection="random", crossover=crossover)
    _, (_, x, *_) = generations(algorithm, es.problems.onemax(40), 1, x0=np.tile(np.arange(4000)[:, None] % 2, 40))
    differ = x[:2000] != x[2000:]
    assert np.all(differ.all(axis=1) | ~differ.any(axis=1))
    assert np.diff(x[:2000][differ[:, 0]]).sum(axis=1).mean() == pytest.approx(changes, rel=0.03)


def test_a_schedule_multiplies_the_mutation_rate():
    algorithm = es.GA(
        2000, mutation_rate=0.2, schedule=optax.piecewise_constant_schedule(1.0, {1: 0.0}), selection="random", elites=0
    )
    shares = [x.mean() for _, x, *_ in generations(algorithm, es.problems.onemax(50), 2, x0=np.zeros((2000, 50)))]
    np.testing.assert_allclose(shares, [0, 0.2, 0.2], atol=0.01)


@pytest.mark.parametrize("population", [20, 300])
def test_gasom_follows_its_description(population):
    algorithm = es.GASOM(population, map_rows=4, map_columns=7, training_samples=500, horizon=30.0 * population)
    visits, sums, reseeded = np.zeros(28, int), np.zeros(28), 0
    for index, (before, x, live, f, after) in enumerate(generations(algorithm, es.problems.trap(36), 12)):
        codebook = np.asarray(after.map.codebook, float)

        def neurons(x, codebook=codebook):
            return ((x[:, None] - codebook) ** 2).sum(axis=2).argmin(axis=1)

        old = strings(before, 36)[: population if index else 0]
        if index:
            pool = neurons(np.asarray(es.bits.unpack(after.atlas.pool, 36)))
            missing = round(min(28, population) * (1 - visits.sum() / algorithm.horizon)) - len(set(neurons(old)))
            least = [neuron for neuron in np.argsort(visits, kind="stable") if neuron in pool]
            assert neurons(x[population:][live[population:]]).tolist() == least[: np.clip(missing, 0, population // 5)]
            reseeded += live[population:].sum()
        x, f = x[live], f[live]
        np.add.at(visits, neurons(x), 1)
        np.add.at(sums, neurons(x), f)
        x, f = np.vstack([x, old]), np.append(f, -before.members.score.objectives[: len(old)])
        fitness = stats.rankdata(-f) + stats.rankdata(-1 / visits[neurons(x)])
        fitness[f.argmax()] = 0
        survivors = x[np.argsort(fitness, kind="stable")[:population]]
        np.testing.assert_array_equal(strings(after, 36), survivors)
        np.testing.assert_array_equal(after.population_table.ravel(), np.bincount(neurons(survivors), minlength=28))
        np.testing.assert_array_equal(after.history_table, visits.reshape(4, 7))
    # The large population keeps every neuron active by itself.
    assert (reseeded > 0) == (population == 20)
    np.testing.assert_allclose(after.neuron_fitness.ravel(), sums / np.where(visits, visits, np.nan), rtol=1e-5)


def test_gasom_fades_over_the_budget_or_by_a_schedule():
    result = es.run(es.problems.hiff(), es.GASOM(), evaluations=5000)
    batches = np.diff(result.history.evaluations)
    assert (result.algorithm.horizon, batches[0], batches[-1]) == (5000, 120, 100)
    assert result.state.search.history_table.sum() == result.evaluations
    assert es.run(es.problems.hiff(), es.GASOM(balance=optax.constant_schedule(0.0)), generations=5).evaluations == 600


def test_gasom_finds_the_optimum_of_hiff_more_often():
    # On the trap its gain is too small to show in a few hundred runs.
    problem = es.problems.hiff(32)
    hits = (es.sweep(problem, [es.GASOM(), es.GA()], seeds=100, evaluations=10_000).f == problem.optimum).sum(axis=1)
    assert stats.fisher_exact([hits, 100 - hits], "greater").pvalue < 0.01


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: es.GA(mutation_rate=1.5),
            "GA.mutation_rate must be a finite number of at least 0 and at most 1, got 1.5",
        ),
        (lambda: es.GA(1), "GA.population must be a whole number of at least 2"),
        (lambda: es.GA(5, elites=5), "below the population of 5"),
        (lambda: es.ClassicGA(bits_per_variable=31), "at most 30, got 31"),
        (lambda: es.GASOM(reseeds=101), "at most the 100 neurons"),
        (lambda: es.GASOM(balance=0.5), "must be a function"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()
