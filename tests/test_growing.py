"""The schedules of GPS, the parameter-less GA and restarts, replayed in plain Python from the values alone."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es

pytestmark = pytest.mark.xdist_group("growing")

PLAIN = es.GA(elites=0, mutation_rate=0.0, crossover="uniform")
TRAP = es.problems.trap(32)


def generations(algorithm, count, objective=TRAP.evaluate, seed=0):
    """Each generation's values. Under `PLAIN` they are the population's."""
    state = algorithm.init(jax.random.key(seed), TRAP)
    for _ in range(count):
        x, state = algorithm.ask(state)
        f = np.asarray(objective(x), float)
        state = algorithm.tell(state, f)
        yield f


def only_small_ones_are_good(x):
    return np.arange(len(x)) % 2 - 10.0 * len(x)


def test_gps_is_plain_python():
    for seed in range(3):
        small, made, means, spent = 4, collections.Counter(), {}, set()
        for f in generations(es.GPS(PLAIN, 4, 32), 120, seed=seed):
            larger_is_due = small < 32 and made[2 * small] < made[small] and 2 * small not in spent
            assert len(f) == small * (1 + larger_is_due)
            made[len(f)] += len(f)
            means[len(f)] = f.mean()
            spent |= {len(f)} if np.ptp(f) == 0 and len(f) < 32 else set()
            if small < 32 and (small in spent or means.get(2 * small, -1) > means[small]):
                small *= 4 if 2 * small in spent else 2
        assert small == 32


def test_gps_gives_its_two_populations_equal_evaluations():
    sizes = np.array([len(f) for f in generations(es.GPS(PLAIN, 4, 32), 60, only_small_ones_are_good)])
    assert set(sizes) == {4, 8}
    assert abs(np.cumsum(np.where(sizes == 4, 4, -8))).max() <= 4


def test_only_the_stall_test_frees_a_limiting_case():
    for stall_test, expected in ((False, {4, 8}), (True, {4, 8, 16, 32})):
        algorithm = es.GPS(PLAIN, 4, 32, stall_test=stall_test)
        assert {len(f) for f in generations(algorithm, 30, lambda x: np.full(len(x), -len(x)))} == expected


def test_the_parameterless_ga_is_plain_python():
    for seed in range(3):
        living, counter, means = [4, 8, 16, 32], collections.Counter(), {}
        for f in generations(es.ParameterlessGA(PLAIN, 4, 32), 120, seed=seed):
            owed = [size for size in living if counter[living[0]] // (size // living[0]) ** 2 > counter[size]]
            assert len(f) == (owed or living)[0]
            counter[len(f)] += 1
            means[len(f)] = f.mean()
            ended = {size for size in means if any(other > size and means[other] > means[size] for other in means)}
            living = [
                size for size in living if size == 32 or not (size in ended or (size == len(f) and np.ptp(f) == 0))
            ]
        assert living[0] > 4


def test_the_parameterless_ga_gives_each_half_of_the_next_smallers_evaluations():
    counts = collections.Counter(map(len, generations(es.ParameterlessGA(PLAIN, 4, 32), 85, only_small_ones_are_good)))
    assert {size: size * count for size, count in counts.items()} == {4: 256, 8: 128, 16: 64, 32: 32}


def test_stages_change_nothing_in_a_sweep_or_under_jit_and_vmap():
    algorithm = es.GPS(PLAIN, 4, 32)
    sweep = es.sweep(TRAP, algorithm, seeds=4, generations=119)
    mapped = jax.jit(jax.vmap(lambda seed: es.run(TRAP, algorithm, seed=seed, generations=119)))(jnp.arange(4))
    for seed in range(4):
        values = list(generations(algorithm, 120, seed=seed))
        for sizes in (sweep[0, seed].history.population, mapped.history.population[seed, :120]):
            np.testing.assert_array_equal(sizes, [len(f) for f in values])
        assert sweep.f[0, seed] == mapped.f[seed] == max(f.max() for f in values)


def test_levels_that_no_run_reaches_take_no_memory():
    result = es.run(TRAP, es.GPS(es.GASOM(map_rows=3, map_columns=3, training_samples=50), 4, 2**30), generations=2)
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(result.state)) < 20_000


def test_ipop_doubles_its_population_and_solves_what_one_start_cannot():
    problem, options = es.problems.rastrigin(3), {"seeds": 16, "evaluations": 60_000, "target": 1e-4}
    sweep = es.sweep(problem, es.Restarts(es.CMAES(8), max_population=32), **options)
    assert np.all(sweep.f <= 1e-4)
    history = sweep[0, int(sweep.evaluations.argmax())].history
    assert history.restarts[-1] > 2
    np.testing.assert_array_equal(history.population, np.minimum(8 * 2**history.restarts, 32))


def test_a_restart_without_bounds_starts_at_x0():
    algorithm = es.Restarts(es.OnePlusOneES(), patience=2)
    state, seen = algorithm.init(jax.random.key(0), es.Problem(None, es.Real()), x0=1000.0), []
    for _ in range(7):
        x, state = algorithm.ask(state)
        state, seen = algorithm.tell(state, abs(x - 1000)), [*seen, float(x[0])]
    assert [value == 1000 for value in seen] == [True, False, False] * 2 + [True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: es.GPS(es.MMES()), "must be a genetic algorithm"),
        (lambda: es.GPS(es.GA), "must be an algorithm"),
        (lambda: es.GPS(max_population=8), "at least first_population"),
        (lambda: es.run(es.problems.zdt1(), es.Restarts(es.NSGA2())), "cannot handle several objectives"),
        (lambda: jax.eval_shape(lambda: es.GPS().ask(es.GPS().init(jax.random.key(0), TRAP))), "use run"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_restart_does_not_lose_a_noisy_problems_answer():
    algorithm = es.Restarts(es.SNES(4), growth=1, patience=20)
    state, errors = algorithm.init(jax.random.key(0), es.Problem(None, es.Real(-5, 5), stochastic=True)), []
    for noise in np.random.default_rng(0).normal(0, 0.01, 200):
        x, state = algorithm.ask(state)
        state = algorithm.tell(state, x**2 + noise)
        errors.append(abs(state.x))
    assert state.search.plan.restarts > 1
    assert max(errors[40:]) < 0.3
