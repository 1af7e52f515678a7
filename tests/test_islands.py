"""Islands, against separate populations and against a migration written in NumPy."""

import json

import jax
import jax.numpy as jnp
import moocore
import numpy as np
import optax
import pytest

import evojax_es as es
from evojax_es.cli import main
from evojax_es.core.arrays import by_path

pytestmark = pytest.mark.xdist_group("islands")

SIZE = 7  # of an island; no other axis has this length


def fenced(x):
    """Partly infeasible, and partly failing."""
    return es.Evaluation(jnp.where(x[1] > 0.8, jnp.nan, jnp.sum(x**2)), x[0] - 0.2)


FENCED = es.Problem(fenced, es.Real(-1, 1, 4), precision=32)
TWO_WELLS = es.Problem(
    lambda x: es.Evaluation(jnp.stack([jnp.sum(x**2), jnp.sum((x - 0.5) ** 2)]), aux=2 * x), es.Real(-1, 1, 4)
)


class Climbers(es.Algorithm):
    """A user's own: each member climbs by itself, with a step size of its own."""

    batch_size = initial_size = SIZE

    def start(self, task, population):
        return population, jnp.full((SIZE, 1), 3.0)

    def propose(self, key, task, search):
        x = search[0].variables.real
        return es.Batch(es.Variables(real=x + search[1] * jax.random.normal(key, x.shape)))

    def update(self, task, search, offspring, notes):
        wins = offspring.score.beats(search[0].score)
        members = jax.tree.map(
            lambda new, old: jnp.where(wins[:, *[None] * (new.ndim - 1)], new, old), offspring, search[0]
        )
        return members, search[1] * jnp.where(wins[:, None], 1.5, 0.8)

    def migrate(self, task, search, exchange):
        return exchange(search)


def with_and_without_migration(algorithm, problem):
    """The islands' states after as many generations as `every`, and the same with no migration at their end."""
    algorithm, task = algorithm.resolve(problem.task()).for_budget(1000), problem.task()

    def scored(variables):
        return es.Population(variables, task.score(jax.vmap(problem.objective)(variables.real), len(variables)))

    @jax.jit
    def run(every):
        def generation(search, key):
            batch = algorithm.propose(key, task, search)
            return algorithm.replace(every=every).update(task, search, scored(batch.variables), batch.notes), None

        key = jax.random.key(3)
        first = scored(task.layout.sample(key, algorithm.initial_size))
        search = algorithm.begin(task, first, algorithm.prepare(key, task))
        return jax.lax.scan(generation, search, jax.random.split(key, 3))[0].islands.search

    return jax.device_get((run(3.0), run(np.inf)))


def migrated(members, migrants):
    """Arrays `[island, member, ...]` by path. The k-th best of the island before replaces the k-th worst, if better."""
    (f,), (violation,) = (
        [a for path, a in members.items() if path.endswith(end)] for end in ("objectives", "violation")
    )
    merit = [
        [(v, 0 if v else one) for one, v in zip(*island, strict=True)]
        for island in zip(f[..., 0], violation, strict=True)
    ]
    ranked = [sorted(range(len(island)), key=island.__getitem__) for island in merit]
    new, moves = {path: array.copy() for path, array in members.items()}, 0
    for here in range(len(f)):
        for best, worst in zip(ranked[here - 1][:migrants], ranked[here][::-1], strict=False):
            if merit[here - 1][best] < merit[here][worst]:
                moves += 1
                for path, array in members.items():
                    new[path][here, worst] = array[here - 1, best]
    assert moves
    return new


def as_sets(members):
    """For each island, its members with all that they carry, in whatever order."""
    table = np.concatenate([np.reshape(a, (*a.shape[:2], -1)).astype(float) for a in members.values()], axis=2)
    return [sorted(map(tuple, island)) for island in table]


@pytest.mark.parametrize(
    "inner",
    [es.DE(SIZE), es.PSO(SIZE), es.MMES(SIZE, 9), es.NSGA2(SIZE), es.ELOOMS(SIZE, rounds=2), Climbers()],
    ids=lambda inner: type(inner).__name__,
)
def test_the_best_replace_the_next_islands_worst_with_all_that_they_carry(inner):
    after, before = map(by_path, with_and_without_migration(es.Islands(inner, 3, migrants=3), FENCED))
    members = {path: array for path, array in before.items() if array.shape[:2] == (3, SIZE)}
    assert as_sets({path: after[path] for path in members}) == as_sets(migrated(members, 3))
    for path in before.keys() - members.keys():
        np.testing.assert_array_equal(after[path], before[path])


@pytest.mark.parametrize("inner", [es.DES(), es.OnePlusOneES()], ids=repr)
def test_a_lone_parent_moves_with_its_steps_where_it_is_better(inner):
    after, before = map(by_path, with_and_without_migration(es.Islands(inner, 5), FENCED))
    has_rows = isinstance(inner, es.OnePlusOneES)
    after, before = (
        {p: a if has_rows and a.ndim > 1 else a[:, None] for p, a in one.items()} for one in (after, before)
    )
    assert as_sets(after) == as_sets(migrated(before, 1))


def test_gasom_finds_its_immigrants_on_its_own_map():
    inner = es.GASOM(SIZE, bits_per_variable=8, map_rows=2, map_columns=3, training_samples=40, epochs=1)
    after, before = with_and_without_migration(es.Islands(inner, 3, migrants=2), FENCED)
    assert as_sets(by_path(after.members)) == as_sets(migrated(by_path(before.members), 2))
    strings = np.asarray(es.bits.unpack(after.members.chromosomes, 32))
    distances = np.sum((strings[:, :, None] - after.map.codebook[:, None]) ** 2, axis=-1)
    np.testing.assert_allclose(
        np.take_along_axis(distances, after.neurons[..., None], 2)[..., 0], distances.min(2), 1e-5
    )


def test_with_several_objectives_the_front_migrates_and_the_last_fronts_leave():
    after, before = with_and_without_migration(es.Islands(es.NSGA2(SIZE), 3, migrants=2), TWO_WELLS)
    f, old = after.members.score.objectives, before.members.score.objectives
    assert not np.array_equal(f, old)
    for here in range(3):
        # Crowding prefers the ends of a front.
        first = old[here - 1][moocore.pareto_rank(old[here - 1]) == 0]
        assert len(first) > 1
        pool = np.concatenate([old[here], first[first.argmin(axis=0)]])
        fronts = dict(zip(map(tuple, pool), moocore.pareto_rank(pool), strict=True))
        assert sorted(fronts[tuple(row)] for row in f[here]) == sorted(moocore.pareto_rank(pool))[:SIZE]
        # NSGA2's tournaments rely on the order.
        assert np.all(np.diff(moocore.pareto_rank(f[here])) >= 0)


def test_without_migration_the_islands_are_separate_populations():
    """On terraces, where `MMES` goes back to its best: its own, not another island's."""
    problem = es.Problem(lambda x: jnp.floor(3 * abs(x).max()), es.Real(-1, 1, 4))
    algorithm, x0 = es.Islands(es.MMES(2, 3, lifespan=1), 3, every=np.inf), np.linspace(-0.9, 0.9, 24).reshape(6, 4)
    result = es.run(problem, algorithm, generations=12, x0=x0)
    inner, task, (high, low) = result.algorithm.inner, result.state.task, np.asarray(result.state.key)

    def scored(x):
        return es.Population(es.Variables(real=x), es.Score(jax.vmap(problem.objective)(x)[:, None]))

    @jax.jit
    def generation(key, search, best):
        batch = inner.propose(key, task, search)
        offspring = scored(batch.variables.real)
        search = inner.update(task, search, offspring, batch.notes)
        best = inner.report(task, search, offspring, best)
        return inner.steer(task, search, offspring, best), best

    bests = []
    for island in range(3):
        first = scored(jnp.asarray(x0[2 * island : 2 * island + 2]))
        search, best = inner.start(task, first), first.best()
        for left in np.arange(12, dtype=np.uint32)[::-1]:
            search, best = generation(jax.random.split(np.array([high, low - left]), 3)[island], search, best)
        for path, array in by_path(result.state.search.islands.search).items():
            np.testing.assert_allclose(array[island], by_path(search)[path], rtol=1e-4, atol=1e-6)
        bests.append(best.score.objectives[0])
    assert result.f == min(bests) < max(bests)


def test_a_sweep_of_every_migrates_on_time():
    def track(state):
        """Different islands hold the same point only after a migration."""
        x = state.search.islands.search.points
        return {"shared": (x[0][:, None] == x[1][None]).all(axis=2).sum()}

    options = {"grid": {"every": [1, 4, 9, np.inf]}, "generations": 12, "track": track}
    sweep = es.sweep(es.problems.sphere(5), es.Islands(es.DE(SIZE), 2), **options)
    assert [np.argmax(sweep[index, 0].history.shared > 0) for index in range(4)] == [1, 4, 9, 0]
    assert not sweep[3, 0].history.shared.any()


def test_the_front_is_that_of_all_islands_and_a_surplus_of_x0_loses_its_worst():
    x0 = np.r_[np.full((1, 4), -1.0), np.linspace(0, 0.5, 8)[:, None] * np.ones(4)]
    result = es.run(TWO_WELLS, es.Islands(es.MMES(4), 2), generations=0, x0=x0)
    assert result.evaluations == 9
    np.testing.assert_allclose(result.x, x0[1:])
    assert result.on_front.all()
    # Extra outputs travel with the migrants.
    result = es.run(TWO_WELLS, es.Islands(es.MMES(4), 2, every=1), generations=9, x0=x0)
    np.testing.assert_array_equal(result.aux, 2 * result.x)


def test_restarts_and_polish_go_around_it():
    algorithm = es.Polish(es.Restarts(es.Islands(es.DE(4), 3, every=2), max_population=8, patience=2), optax.lbfgs)
    result = es.run(es.problems.ellipsoid(3, 10), algorithm, generations=40)
    spent = np.diff(result.history.evaluations)[:-1]
    np.testing.assert_array_equal(spent, 3 * result.history.population[1:-1])
    assert set(spent) == {12, 24}
    assert result.f < 1e-8


def test_the_command_line(capsys):
    words = "run sphere --size 3 --algorithm Islands(PSO) --set islands=3 --set population=5 --generations 4 --json"
    assert main(words.split()) == 0
    assert json.loads(capsys.readouterr().out)["evaluations"] == 3 * 5 * 5


def test_what_does_not_fit_is_refused():
    with pytest.raises(ValueError, match=r"which CMAES does not; these do: ClassicGA, DE, DES, .*PSO.*migrate$"):
        es.Islands(es.CMAES())
    for wrapper in (es.Restarts(es.DE()), es.Polish(es.DE()), es.GPS(), es.Islands()):
        with pytest.raises(ValueError, match=r"as in Restarts\(Islands\(DE"):
            es.Islands(wrapper)
    with pytest.raises(ValueError, match="migrants must be at most an island's population, 1, got 2"):
        es.run(FENCED, es.Islands(es.DES(), migrants=2))
    with pytest.raises(ValueError, match="DE cannot handle several objectives"):
        es.run(TWO_WELLS, es.Islands())

    class Careless(Climbers):
        def migrate(self, task, search, exchange):
            return search[0], exchange(search[1])

    with pytest.raises(ValueError, match="a pytree with one Score"):
        es.run(FENCED, es.Islands(Careless()))
