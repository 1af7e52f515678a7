"""The statistics against SciPy, and the plots against the numbers."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evojax_es as es
from evojax_es.analysis import statistics, tables

pytestmark = pytest.mark.xdist_group("summary")

SPHERE = es.problems.sphere(3)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_the_test_is_scipys_with_holms_correction_over_all_pairs():
    losses = np.random.default_rng(0).integers(0, 9, (4, 25)) + np.array([[2.0], [0], [1], [5]])
    losses[0, :3] = np.inf
    best, adjusted = statistics.against_the_best(statistics.mean_ranks(losses))
    raw = np.array([stats.mannwhitneyu(row, losses[1], method="asymptotic").pvalue for row in losses[[3, 2, 0]]])
    assert (best, adjusted[1]) == (1, 1)
    np.testing.assert_allclose(adjusted[[3, 2, 0]], np.minimum(raw * [6, 5, 4], 1))


@pytest.mark.parametrize(("configurations", "seeds"), [(2, 5), (2, 30), (20, 12)])
def test_equal_configurations_are_told_apart_no_more_often_than_the_level(configurations, seeds):
    samples = np.random.default_rng(0).exponential(size=(500, configurations, seeds))
    alarms = sum(statistics.against_the_best(statistics.mean_ranks(sample))[1].min() < 0.05 for sample in samples)
    assert stats.binomtest(int(alarms), 500, 0.05, "greater").pvalue > 0.01


@pytest.mark.parametrize("count", [20, 41])
def test_the_interval_is_scipys_bootstrap(count):
    values = np.random.default_rng(count).normal(size=count)
    interval = stats.bootstrap((values,), np.median, method="percentile", rng=0).confidence_interval
    np.testing.assert_allclose(statistics.median_interval(values[None], 0.05)[:, 0], interval, atol=0.04)


def test_verdicts():
    def verdicts(*steps):
        return (
            es.sweep(SPHERE, es.DES(), grid={"step_size": steps}, seeds=12, generations=10).summary().verdict.tolist()
        )

    assert verdicts(1e-9, 0.2) == ["worse", "best"]
    assert verdicts(0.2, 0.2) == ["contender", "contender"]


def test_configurations_are_compared_at_equal_evaluations():
    sweep = es.sweep(SPHERE, es.DES(), grid={"offspring": [6, 12]}, seeds=24, generations=20)
    summary = sweep.summary()
    assert summary.evaluations.tolist() == [121, 121]
    assert summary["median"][1] == pytest.approx(np.median([sweep[1, seed].history.best[10] for seed in range(24)]))
    assert sweep.summary(evaluations=241)["median"][1] == pytest.approx(np.median(sweep.f[1]))


def test_success_and_expected_evaluations():
    stopped, whole = (es.sweep(SPHERE, es.DES(), seeds=24, evaluations=360, target=target) for target in (1e-4, None))
    hits = np.sum(stopped.f <= 1e-4)
    assert 0 < hits < 24
    for summary in (stopped.summary(), whole.summary(target=1e-4)):
        assert (summary.success[0], summary.expected_evaluations[0]) == (hits / 24, stopped.evaluations.sum() / hits)


def test_failed_runs_are_shown():
    problem = es.Problem(lambda x: jnp.where(x > 0, x, jnp.nan), es.Real(-1, 1))
    sweep = es.sweep(problem, es.OnePlusOneES(), seeds=24, generations=0)
    row = sweep.summary().iloc[0]
    assert (row.failed, row.feasible, row.q75) == (np.isinf(sweep.f).sum(), np.isfinite(sweep.f).sum(), np.inf)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    tables.write_csv({"=head": ["=1+1", "-2", "1/2", "GA", None], "f": [-1.5] * 5}, tmp_path / "table.csv")
    table = pd.read_csv(tmp_path / "table.csv", keep_default_na=False)
    assert table.to_dict("list") == {"'=head": ["'=1+1", "'-2", "'1/2", "GA", ""], "f": [-1.5] * 5}


def test_fifty_configurations_as_curves_and_as_a_heat_map():
    grid = {"parents": [2], "step_size": np.geomspace(1e-3, 1, 10), "adaptation_speed": [1, 1.1, 1.2, 1.3, 2]}
    sweep = es.sweep(SPHERE, es.MMES(), grid=grid, seeds=3, generations=10)
    medians = np.median(sweep.f, axis=1)
    ax = sweep.plot()
    assert [text.get_text() for text in ax.get_legend().texts][5:] == ["the other 45"]
    np.testing.assert_allclose([line.get_ydata()[-1] for line in ax.lines], np.sort(medians))
    np.testing.assert_allclose(es.plots.heatmap(sweep).images[0].get_array(), medians.reshape(10, 5).T)
    with pytest.raises(ValueError, match="x must be one of 'step_size', 'adaptation_speed'"):
        es.plots.heatmap(sweep, "parents")


@pytest.mark.parametrize("objectives", [3, 5])
def test_fronts_in_many_objectives(objectives):
    result = es.run(es.problems.dtlz2(6, objectives), es.NSGA2(8), generations=1)
    ax = es.plots.fronts(result)
    drawn = np.array(ax.collections[0]._offsets3d) if objectives == 3 else ax.lines[0].get_ydata()
    assert np.isfinite(drawn).sum() == objectives * result.on_front.sum()


def test_gasoms_visits_also_from_a_file(tmp_path):
    algorithm = es.GASOM(10, map_rows=2, map_columns=3, lattice="hexagonal", training_samples=30)
    result = es.run(es.problems.onemax(8), algorithm, generations=5)
    result.save(tmp_path / "map.npz")
    for shown in (result, es.load(tmp_path / "map.npz")):
        np.testing.assert_array_equal(es.plots.visits(shown).collections[0].get_array(), result.state.search.visits)
    with pytest.raises(ValueError, match="grows them"):
        es.plots.populations(result)


def test_the_progress_bar(capsys):
    quiet = es.run(SPHERE, es.DES(), generations=20)
    assert not capsys.readouterr().err
    assert es.run(SPHERE, es.DES(), generations=20, progress=True).f == quiet.f
    last = capsys.readouterr().err.split("\r")[-1]
    assert all(part in last for part in ("100%", "left", f"best {quiet.f:.7g}"))


def test_reprs_are_short():
    assert repr(es.GPS(es.ELOOMS(rounds=5), max_population=64)) == "GPS(inner=ELOOMS(rounds=5), max_population=64)"
    problem = es.Problem(max, es.Real(np.zeros(99), 1), args=(np.ones((50, 50)),))
    assert (
        repr(problem)
        == "Problem(objective=max, space=Real(low=float64[99], high=1, shape=(99,)), args=(float64[50, 50],))"
    )
