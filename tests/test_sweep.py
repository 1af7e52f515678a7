import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es.study import statistics
from evojax_es_kernels import platform

GRID = {"offspring": [14, 21], "min_integer_step": [0.1, 1.0]}
# Integers throughout, so that no rounding depends on the batch.
LATTICE = es.Problem(lambda x: -jnp.sum((x - 3) ** 2), es.Integer(-30, 30, 6), maximize=True)


@pytest.fixture(scope="module")
def swept():
    return es.sweep(LATTICE, es.MMES(), grid=GRID, seeds=[4, 9, 2, 7, 5], evaluations=400, target=-5)


def test_each_run_is_the_run_alone(swept):
    assert swept.f.shape == (4, 5)
    for index, settings in enumerate(swept.configurations):
        for column, seed in enumerate(swept.seeds):
            alone, ours = (
                es.run(LATTICE, es.MMES(**settings), seed=seed, evaluations=400, target=-5),
                swept[index, column],
            )
            assert (ours.f, ours.evaluations, ours.status, ours.seed) == (
                alone.f,
                alone.evaluations,
                alone.status,
                seed,
            )
            np.testing.assert_array_equal(ours.x, alone.x)
            np.testing.assert_array_equal(ours.history.best, alone.history.best)


def test_the_block_size_changes_nothing(swept, monkeypatch):
    monkeypatch.setattr(platform, "block_size", lambda *_: 3)
    again = es.sweep(LATTICE, es.MMES(), grid=GRID, seeds=[4, 9, 2, 7, 5], evaluations=400, target=-5)
    assert again.table().equals(swept.table())


def test_table_summary_and_best(swept):
    table = swept.table()
    assert list(table) == [*GRID, "seed", "f", "feasible", "evaluations", "status"]
    assert table.iloc[7].tolist() == [14, 1.0, 2, swept[1, 2].f, True, swept[1, 2].evaluations, str(swept[1, 2].status)]
    groups, summary = table.groupby(list(GRID)).f, swept.summary()
    np.testing.assert_allclose(
        summary[["q25", "median", "q75", "best"]], groups.quantile([0.25, 0.5, 0.75, 1]).unstack()
    )
    assert swept.best.f == table.f.max()


def test_the_plot_ends_at_the_medians(swept):
    lines = swept.plot().get_lines()
    assert lines[1].get_label() == "offspring=14, min_integer_step=1"
    np.testing.assert_allclose([line.get_ydata()[-1] for line in lines], np.median(swept.f, axis=1))


def test_infeasible_runs_count_as_the_worst():
    problem = es.Problem(lambda x: es.Evaluation(x, 0.6 - x), es.Real(0, 1))
    sweep = es.sweep(problem, es.OnePlusOneES(), seeds=40, generations=0)
    row = sweep.summary().iloc[0]
    assert 10 < row["feasible"] == np.sum(sweep.f >= 0.6) < 20
    assert row["median"] == np.inf
    assert row["best"] == sweep.best.f == sweep.f[sweep.f >= 0.6].min()


def test_quartiles_next_to_infinities():
    np.testing.assert_array_equal(statistics.quantiles(np.array([1, 2, 3, np.inf, np.inf])), [2, 3, np.inf])
    np.testing.assert_array_equal(statistics.quantiles(np.array([-np.inf, 1, 2, 4])), [-np.inf, 1.5, 2.5])


def test_lists_of_algorithms_and_of_grids():
    algorithms = [es.DES(4), es.DES(5), es.OnePlusOneES()]
    sweep = es.sweep(es.problems.sphere(2), algorithms, grid=[{"step_size": np.array([0.1, 0.2])}, {}], generations=2)
    table = sweep.table()
    assert table.algorithm.tolist() == ["DES(offspring=4)"] * 3 + ["DES(offspring=5)"] * 3 + ["OnePlusOneES"] * 3
    assert table.evaluations.tolist() == [9] * 3 + [11] * 3 + [3] * 3
    assert sweep[4, 0].algorithm.step_size == pytest.approx(0.2)


def test_dotted_names_reach_nested_fields():
    class Wrapper(es.OnePlusOneES):
        inner: es.Algorithm = es.DES()

    sweep = es.sweep(es.problems.sphere(2), Wrapper(), grid={"inner.step_size": [0.5, 0.25]}, generations=0)
    assert [sweep[index, 0].algorithm.inner.step_size for index in range(2)] == [0.5, 0.25]


def test_several_objectives_share_a_reference_point():
    zdt = es.problems.zdt1(3)
    problem = es.Problem(lambda x: zdt.objective(x) * jnp.array([1.0, -1.0]), zdt.space, maximize=(False, True))
    sweep = es.sweep(problem, es.MMES(), grid={"offspring": [6, 20]}, seeds=3, generations=20)
    assert sweep.f.shape == (2, 3, 20, 2)
    assert np.isnan(sweep.f[0, :, 6:]).all()
    expected = [
        es.pareto.hypervolume(sweep[i, j].front()[1] * [1, -1], sweep.reference * [1, -1]) for i, j in np.ndindex(2, 3)
    ]
    np.testing.assert_allclose(sweep.table().hypervolume, expected)
    assert min(expected) > 0
    assert sweep.best.seed == np.argmax(expected) % 3
    assert len(sweep.plot().collections) == 2


def test_worker_threads_keep_the_callers_precision(x64):
    assert es.sweep(es.problems.sphere(2), es.DES(), seeds=4, generations=1).f.dtype == np.float64


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"step_size": 0.1}}, r"grid\['step_size'\] must be a list of at least one value, .*got 0.1"),
        ({"grid": {"recombination": "none"}}, "must be a list"),
        ({"grid": {"step_size": [0.1, -1]}}, "step_size must be a finite number above 0, got -1"),
        ({"grid": [1, 2]}, "grid must be a dict of lists"),
        ({"seeds": 0}, "seeds must be a whole number of at least 1"),
        ({"seeds": []}, "at least one seed"),
        ({"seed": 3}, "unknown option 'seed'"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        es.sweep(LATTICE, **options)


def test_sweep_is_refused_under_jit():
    with pytest.raises(ValueError, match=r"use jax\.vmap over run"):
        jax.jit(lambda: es.sweep(LATTICE))()
