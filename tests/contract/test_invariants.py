"""What holds for every algorithm."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from subjects import assert_finite, bowl, drive, every_algorithm, fits, with_ask_and_tell, with_fixed_shapes, with_sizes

import evojax_es as es


@with_ask_and_tell
def test_the_answer_is_the_best_ever_evaluated_and_counts_are_true(algorithm):
    state, x, f = drive(algorithm, bowl(bad_above=0.5), 30)
    assert state.f == np.nanmin(f)
    np.testing.assert_array_equal(state.x, x[np.nanargmin(f)])
    assert (state.evaluations, state.failures, state.generations) == (len(f), np.isnan(f).sum(), 29)


@with_ask_and_tell
def test_run_is_ask_and_tell(algorithm):
    result = es.run(bowl(), algorithm, generations=5, seed=3)
    state, _, _ = drive(result.algorithm, bowl(), 6, seed=3)
    np.testing.assert_allclose(result.x, state.x, atol=1e-5)
    np.testing.assert_allclose(result.f, np.sum((np.asarray(result.x) - [0.3, -0.2, 0.6]) ** 2), rtol=1e-4)
    assert (result.evaluations, result.generations, result.status) == (state.evaluations, 5, es.Status.GENERATIONS)


@with_ask_and_tell
def test_maximizing_is_minimizing_the_negative(algorithm):
    low, low_x, _ = drive(algorithm, bowl(), 10)
    high, high_x, _ = drive(algorithm, bowl(scale=-1.0, maximize=True), 10)
    np.testing.assert_array_equal(low_x, high_x)
    assert high.f == -low.f < 0


@with_ask_and_tell
def test_every_candidate_is_in_the_box(algorithm):
    state, x, _ = drive(algorithm, bowl(centre=(0.0, 0.0, 0.0), low=1.0, high=3.0), 300)
    assert 1 <= x.min() <= x.max() <= 3
    assert 3 <= state.f < 3.3


@with_ask_and_tell
def test_a_range_of_zero_width_is_a_constant(algorithm):
    _, x, _ = drive(algorithm, bowl(low=2.0, high=2.0), 5)
    assert np.all(x == 2)


@with_ask_and_tell
def test_integers_reach_both_ends(algorithm):
    problem = es.Problem(lambda x: jnp.zeros(()), (es.Integer(7, 7), es.Integer(0, 4)))
    if not fits(algorithm, problem):
        with pytest.raises(ValueError, match=r"cannot handle integer variables; these can: .*MMES"):
            es.run(problem, algorithm)
        return
    _, (constant, free), _ = drive(algorithm, problem, 20)
    assert set(constant) == {7}
    assert set(free) == {0, 1, 2, 3, 4}


@with_ask_and_tell
def test_x0_is_asked_first_and_counts(algorithm):
    x0 = np.array([[0.9, 0.9, -1.0], [0.3, -0.2, 0.6], [1.0, 0.0, 0.0]], np.float32)
    state, x, _ = drive(algorithm, bowl(), 6, x0=x0)
    np.testing.assert_array_equal(x[:3], x0)
    np.testing.assert_array_equal(state.x, x0[1])


@with_ask_and_tell
def test_rows_that_are_not_live_are_ignored(algorithm):
    problem, results = bowl(), []
    resolved = algorithm.resolve(problem.task())
    if resolved.batch_size == 1:
        pytest.skip("a batch of one has no row to spare")
    # The initial population must end in the middle of a batch. Three points share programs with the test of x0.
    points = 3 if (size := max(resolved.initial_size, 3)) % resolved.batch_size else size + 1
    x0 = np.random.default_rng(0).uniform(-1, 1, (points, 3)).astype(np.float32)
    for filler in (-1e9, np.nan):
        state, live = algorithm.init(jax.random.key(0), problem, x0), []
        while state.generations < 3:
            x, state = algorithm.ask(state)
            assert np.all(abs(x) <= 1)
            live.extend(np.asarray(state.live))
            state = algorithm.tell(state, np.where(state.live, problem.evaluate(x), filler).tolist())
        assert 0 < state.evaluations == sum(live) < len(live)
        results.append(state)
    jax.tree.map(np.testing.assert_array_equal, *results)
    assert results[0].failures == 0


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.essential
@every_algorithm
def test_failing_over_half_the_box(algorithm, bad):
    result = es.run(bowl(centre=(-0.1, 0.2, 0.6), bad_above=0.0, bad=bad), algorithm, evaluations=10_000)
    assert result.f < 1e-2
    assert 0 < result.failures < result.evaluations
    assert_finite(result)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.essential
@every_algorithm
def test_failing_everywhere(algorithm, bad):
    result = es.run(bowl(bad_above=-2.0, bad=bad), algorithm, generations=200)
    assert (result.status, result.failures, result.feasible) == (es.Status.FAILED, result.evaluations, False)
    assert "NaN" in result.message
    assert_finite(result)


@every_algorithm
def test_a_constant_objective(algorithm):
    result = es.run(bowl(scale=0.0), algorithm, generations=1000)
    assert (result.status, result.f) == (es.Status.FLAT, 0)
    assert_finite(result)


@every_algorithm
def test_far_past_convergence(algorithm):
    result = es.run(bowl(floor=1e4), algorithm, generations=3000)
    assert result.status in (es.Status.ROUNDING, es.Status.EXHAUSTED)
    assert_finite(result)


@with_ask_and_tell
def test_the_budget_is_never_exceeded(algorithm):
    calls = []

    def objective(x):
        calls.append(x)
        return np.sum(x**2)

    sized = with_sizes(algorithm, 10)
    result = es.run(es.Problem(objective, es.Real(-1, 1, 3), host=True), sized, evaluations=105)
    assert result.evaluations == len(calls) <= 105
    assert result.evaluations > 105 - max(result.algorithm.batch_size, 12) or result.status == es.Status.EXHAUSTED
    assert result.f == min(np.sum(x**2) for x in calls)


@pytest.mark.essential
@every_algorithm
def test_nor_is_it_in_the_compiled_loop(algorithm):
    assert 1005 - 120 < es.run(bowl(), algorithm, evaluations=1005).evaluations <= 1005


@pytest.mark.essential
@every_algorithm
def test_a_run_of_a_sweep_does_not_depend_on_the_others(algorithm):
    options = {"target": 1e-3, "evaluations": 200_000}
    # Portfolio opens at the centre with every seed, unless that fails.
    problem = bowl(bad_above=0.5, high=2.2 if isinstance(algorithm, es.Portfolio) else 1.0)
    first = es.sweep(problem, algorithm, seeds=[0, 1, 2, 3, 4, 5], **options)
    second = es.sweep(problem, algorithm, seeds=[9, 8, 7, 6, 2, 0], **options)
    assert len(set(first.evaluations[0])) > 1
    for here, there in ((0, 5), (2, 4)):
        jax.tree.map(np.testing.assert_array_equal, first[0, here], second[0, there])
    for seed in range(6):
        stopped = first[0, seed]
        assert stopped.status == es.Status.TARGET
        assert stopped.history.best[-1] == stopped.f <= 1e-3 < stopped.history.best[-2]
        assert stopped.history.evaluations[-1] == stopped.evaluations


@pytest.mark.parametrize(("size", "length"), [(2, 1), (3, 31), (7, 33)])
@with_ask_and_tell
def test_tiny_populations_on_odd_numbers_of_bits_or_one_real(algorithm, size, length):
    if isinstance(algorithm.innermost, es.DE) and size < 4:
        with pytest.raises(ValueError, match=f"DE.population must be a whole number of at least 4, got {size}"):
            with_sizes(algorithm, size)
        return
    algorithm, ones = with_sizes(algorithm, size), es.problems.onemax(length, packed=True)
    if fits(algorithm, ones):
        state, words, f = drive(algorithm, ones, 200)
        assert np.all(words[:, -1] >> length % 32 == 0)
        assert length / 2 < state.f == f.max() <= length
        return
    with pytest.raises(ValueError, match="cannot handle bits"):
        algorithm.init(jax.random.key(0), ones)
    state, x, f = drive(algorithm, es.Problem(lambda x: (x - 0.25) ** 2, es.Real(-1, 1)), 60)
    assert x.ndim == 1
    assert state.f == f.min() < 0.05


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@with_fixed_shapes
def test_stable_dtypes_and_one_trace_across_saving(algorithm, dtype, tmp_path):
    problem, traces = bowl(), []

    @jax.jit
    def generation(state):
        traces.append(None)
        x, state = algorithm.ask(state)
        return algorithm.tell(state, problem.evaluate(x))

    with jax.enable_x64(dtype == np.float64), jax.numpy_dtype_promotion("strict"):
        state = generation(generation(algorithm.init(jax.random.key(0), problem)))
        leaves, structure = jax.tree.flatten(state)
        np.savez(tmp_path / "state.npz", *leaves)
        loaded = structure.unflatten(map(jnp.asarray, np.load(tmp_path / "state.npz").values()))
        jax.tree.map(np.testing.assert_array_equal, generation(loaded), generation(state))
        assert state.x.dtype == state.f.dtype == dtype
    assert len(traces) == 1


@every_algorithm
def test_other_seeds_values_and_data_compile_nothing(algorithm, compiles_nothing):
    other = jax.tree.map(lambda number: number * (0.95 if number == 1 else 1.05), algorithm)
    es.run(bowl(), algorithm, generations=3)
    es.sweep(bowl(), [algorithm, other], seeds=3, generations=3)
    with compiles_nothing():
        problem = bowl(centre=(0.0, 0.1, 0.2), low=-3.0, scale=2.0)
        result = es.run(problem, other, seed=7, evaluations=999, target=0.1, patience=9)
        sweep = es.sweep(problem, [other, other], seeds=[5, 9, 11], evaluations=500)
        assert len(result.history.best) == result.generations + 1
        assert sweep.table().shape[0] == 6


SHIFT = np.zeros(1)
NEVER_FEASIBLE = es.Problem(lambda x: es.Evaluation(jnp.sum(SHIFT - x), 1 + x**2), es.Real(-3, 5))


@every_algorithm
def test_a_changed_global_is_seen(algorithm, monkeypatch):
    assert es.run(NEVER_FEASIBLE, algorithm, generations=5).f <= 3
    monkeypatch.setitem(globals(), "SHIFT", np.full(1, 100.0))
    assert es.run(NEVER_FEASIBLE, algorithm, generations=5).f >= 95


@every_algorithm
def test_pure_noise_reports_its_mean_and_not_its_luck(algorithm):
    def noise(x, key):
        # Each candidate has noise of its own, so that there is luck to select.
        return jax.random.normal(jax.random.fold_in(key, jax.lax.bitcast_convert_type(x, jnp.uint32)))

    problem = es.Problem(noise, es.Real(0, 1), stochastic=True)
    if not fits(algorithm, problem):
        with pytest.raises(ValueError, match=r"cannot handle noise; these can: .*CMAES"):
            es.run(problem, algorithm)
        return
    sweep = es.sweep(problem, algorithm, seeds=16, evaluations=2000, target=-1.5)
    assert abs(sweep.f).max() < 0.4
    assert abs(sweep.f.mean()) < 0.1
    assert np.all((sweep.evaluations > 1800) & (sweep.evaluations <= 2000))


@with_ask_and_tell
def test_feasible_beats_infeasible_beats_failed(algorithm):
    problem = es.Problem(None, es.Real(0, 9))
    outcomes = {0.0: (0, np.nan), 1.0: (5, -1), 2.0: (9, 2)}
    for x0, winner in (([0.0, 1.0, 2.0], 1), ([0.0, 2.0, 0.0], 2)):
        state = algorithm.init(jax.random.key(0), problem, x0=x0)
        while state.evaluations < 3:
            x, state = algorithm.ask(state)
            f, g = np.array([outcomes.get(float(one), (np.nan, np.nan)) for one in x]).T
            state = algorithm.tell(state, es.Evaluation(f, g[:, None]))
        assert state.x == winner


@every_algorithm
def test_nothing_feasible_gives_the_least_violation(algorithm):
    result = es.run(NEVER_FEASIBLE, algorithm, evaluations=3000)
    assert abs(result.x) < 0.05
    assert not result.feasible
    assert result.violation == pytest.approx(1, abs=0.01)
    assert "No feasible point" in result.message


@with_ask_and_tell
def test_values_of_the_wrong_shape_are_refused(algorithm):
    state = algorithm.init(jax.random.key(0), bowl())
    with pytest.raises(ValueError, match="state that ask returned"):
        algorithm.tell(state, np.zeros(len(state.live)))
    x, state = algorithm.ask(state)
    with pytest.raises(ValueError, match=rf"values must have shape \({len(x)},\).*got shape \({len(x) + 1},\)"):
        algorithm.tell(state, np.zeros(len(x) + 1))


@every_algorithm
def test_bad_settings_are_refused_before_anything_compiles(algorithm, compiles_nothing):
    with compiles_nothing():
        with pytest.raises(ValueError, match=r"x0 must lie in Real\(low=.*-1.*got 1.5"):
            es.run(bowl(), algorithm, x0=[0, 1.5, 0])
        with pytest.raises(ValueError, match=f"{type(algorithm).__name__} has no field 'sigma'; it has: "):
            es.sweep(bowl(), algorithm, grid={"sigma": [1]})
        if hasattr(algorithm, "step_size"):
            with pytest.raises(ValueError, match=r"step_size must be a finite number above 0, got -0\.1"):
                algorithm.replace(step_size=-0.1)


@every_algorithm
def test_it_lowers_for_accelerators(algorithm):
    program = jax.jit(jax.vmap(lambda seed: es.run(bowl(), algorithm, seed=seed, generations=3).f))
    assert "stablehlo.while" in program.trace(jnp.arange(2)).lower(lowering_platforms=("cuda", "tpu")).as_text()
