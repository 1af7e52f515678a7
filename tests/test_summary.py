"""The statistics against SciPy, and the plots against the numbers."""

import itertools

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evojax_es as es
from evojax_es.storage.sheets import write_csv
from evojax_es.study import statistics

pytestmark = pytest.mark.xdist_group("summary")

SPHERE = es.problems.sphere(3)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(("seeds", "method"), [(4, "exact"), (25, "exact"), (26, "asymptotic"), (300, "asymptotic")])
def test_the_rank_sum_test_is_scipys(seeds, method):
    losses, rival = np.random.default_rng(seeds).normal([[0.7], [0]], size=(2, seeds))
    expected = stats.mannwhitneyu(losses, rival, alternative="greater", method=method).pvalue
    assert statistics.rank_sum_test(losses, rival) == pytest.approx(expected, rel=1e-9)


def test_ties_and_infinities_are_counted_exactly():
    losses, rival = np.array([[1, 2, 2, np.inf, np.inf, 0, 3], [0, 0, 1, 2, -np.inf, np.inf, 0]])
    ranks = stats.rankdata([*losses, *rival])
    sums = np.sum(list(itertools.combinations(ranks, 7)), axis=1)
    assert statistics.rank_sum_test(losses, rival) == pytest.approx(np.mean(sums >= ranks[:7].sum()))


@pytest.mark.parametrize("seeds", [20, 60])
def test_two_values_give_about_fishers_test(seeds):
    losses, rival = np.arange(seeds) < [[9], [3]]
    expected = stats.fisher_exact([[9, seeds - 9], [3, seeds - 3]], "greater").pvalue
    assert statistics.rank_sum_test(losses, rival) == pytest.approx(expected, rel=1e-9 if seeds == 20 else 0.05)


def test_the_paired_test_is_a_t_test_of_placements():
    losses, rival = np.random.default_rng(1).normal([[1], [0]], [[3], [1]], (2, 30))
    lost = losses[:, None] > rival
    expected = stats.ttest_1samp(lost.mean(1) + lost.mean(0) - lost.mean(), 0.5, alternative="greater").pvalue
    assert statistics.paired_test(losses, rival) == pytest.approx(expected, rel=0.01)


def test_the_correction_counts_the_rivals_and_then_is_holms():
    losses = np.random.default_rng(0).normal([[1.5], [0], [1], [5]], size=(4, 9))
    raw = stats.mannwhitneyu(losses[[3, 0, 2]], losses[1], alternative="greater", axis=-1, method="exact").pvalue
    adjusted = statistics.against_the_best(losses)
    assert adjusted[1] == 1
    assert adjusted[3] == pytest.approx(raw[0] * 3 * 4)
    assert np.all(adjusted[[0, 2]] >= np.minimum(raw[1:] * 3 * [3, 2], 1) * (1 - 1e-9))


EQUALS = {
    "independent": lambda draw, shape: draw.exponential(size=shape),
    "sharing their seeds": lambda draw, shape: draw.normal(size=shape) + draw.normal(size=shape[1]),
    "with ties and infinities": lambda draw, shape: draw.choice([0, 1, np.inf], shape, p=[0.6, 0.2, 0.2]),
    "of unequal spreads": lambda draw, shape: draw.normal(size=shape) * np.geomspace(0.01, 1, shape[0])[:, None],
}


@pytest.mark.parametrize("kind", EQUALS)
@pytest.mark.parametrize(("equal", "bad", "seeds"), [(2, 0, 10), (2, 0, 40), (10, 0, 8), (3, 5, 12)])
def test_any_of_the_best_is_called_worse_no_more_often_than_the_level(kind, equal, bad, seeds):
    draw, alarms = np.random.default_rng(seeds), 0
    for _ in range(300):
        losses = np.vstack([EQUALS[kind](draw, (equal, seeds)), np.full((bad, seeds), np.inf)])
        alarms += int(statistics.against_the_best(losses)[:equal].min() < 0.05)
    assert stats.binomtest(alarms, 300, 0.05, "greater").pvalue > 0.05


@pytest.mark.parametrize(("configurations", "seeds"), [(12, 7), (40, 9), (200, 12)])
def test_clear_losers_are_called_worse(configurations, seeds):
    losses = np.random.default_rng(0).normal(np.linspace(0, 10, configurations)[:, None], size=(configurations, seeds))
    assert np.all(statistics.against_the_best(losses)[configurations // 2 :] < 0.05)


@pytest.mark.parametrize(("configurations", "needed"), [(2, 4), (4, 5), (7, 6), (13, 7), (25, 8), (49, 9), (96, 10)])
def test_the_seeds_needed_are_those_at_which_losing_on_all_is_enough(configurations, needed):
    assert statistics.seeds_needed(configurations, 0.05) == needed
    for seeds in (needed - 1, needed):
        losses = np.arange(configurations * seeds).reshape(configurations, seeds)
        assert (statistics.against_the_best(losses).min() < 0.05) == (seeds == needed)


@pytest.mark.parametrize("level", [0.01, 0.05, 0.3])
@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 6, 9, 20, 41, 5000])
def test_the_interval_is_scipys_from_order_statistics(count, level):
    values = np.random.default_rng(count).normal(size=count)
    expected = stats.quantile_test(values).confidence_interval(1 - level)
    np.testing.assert_array_equal(statistics.median_interval(values[None], level)[:, 0], expected)


def test_too_few_seeds_are_said_to_be_so():
    sweep = es.sweep(SPHERE, es.DES(), grid={"step_size": [1e-9, 0.2]}, seeds=3, generations=10)
    summary = sweep.summary()
    assert summary.verdict.tolist() == ["too few seeds"] * 2
    assert summary[["ci_low", "ci_high"]].isna().all(axis=None)
    assert sweep.summary(level=0.3).verdict.tolist() == ["worse", "best"]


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
    assert "measure" not in summary
    beyond = sweep.summary(evaluations=241)
    assert beyond["median"][1] == pytest.approx(np.median(sweep.f[1]))
    assert beyond.verdict.tolist() == ["unequal evaluations"] * 2


class Countdown(es.Algorithm):
    """Its n-th candidate is 1 − `pace` × n / 10,000 at any population size. `width` is added to all but the last."""

    offspring: int = es.static(2)
    pace: float = 1.0
    width: float = 0.0

    @property
    def batch_size(self):
        return self.offspring

    def start(self, task, population):
        return jnp.zeros(())

    def propose(self, key, task, search):
        steps = jnp.arange(1, self.offspring + 1)
        x = 1 - self.pace * (search + steps) / 10_000 + self.width * (steps < self.offspring)
        return es.Batch(es.Variables(real=x[:, None]))

    def update(self, task, search, offspring, notes):
        return search + self.offspring


def slope(x, key=None):
    return jnp.minimum(x, 2) + (0 if key is None else 1e-3 * jax.random.normal(key))


SLOPE, NOISY_SLOPE = (es.Problem(slope, es.Real(-10, 1e6), stochastic=noise) for noise in (False, True))


def test_a_coarser_history_makes_no_configuration_worse():
    algorithms = [Countdown(2), Countdown(100), Countdown(100, pace=0.5)]
    sweep = es.sweep(SLOPE, algorithms, seeds=8, generations=700)
    summary = sweep.summary()
    assert summary.evaluations.tolist() == [1401, 1201, 1201]
    assert summary.verdict.tolist() == ["contender", "contender", "worse"]
    summary = sweep.summary(target=0.91001)
    assert summary.expected_evaluations[0] < summary.expected_evaluations[1]
    assert summary.verdict.tolist() == ["contender", "contender", "worse"]


def test_an_initial_population_beyond_the_comparison_gets_no_verdict():
    sweep = es.sweep(SPHERE, es.DE(), grid={"population": [5, 200]}, seeds=8, generations=10)
    assert sweep.summary().verdict.tolist() == ["contender", "unequal evaluations"]


@pytest.fixture(scope="module")
def noisy():
    settings = [(10, 1.0, 0.0), (20, 0.2, 0.0), (20, 1.0, 0.5), (10, 0.3, 0.0)]
    grid = [{"offspring": [offspring], "pace": [pace], "width": [width]} for offspring, pace, width in settings]
    return es.sweep(NOISY_SLOPE, Countdown(), grid=grid, seeds=8, generations=200)


def test_noisy_runs_of_unequal_length_are_all_read_from_their_histories(noisy):
    summary = noisy.summary()
    assert summary.measure.tolist() == ["population mean"] * 4
    assert summary.evaluations.tolist() == [2001] * 4
    # The line's height in the middle of the last tenth.
    np.testing.assert_allclose(summary["median"], 1 - 0.19 * np.array([1, 0.2, 1, 0.3]) + [0, 0, 0.475, 0], atol=2e-3)
    assert noisy.plot().get_ylabel().startswith("population mean")
    assert es.plots.heatmap(noisy).figure.axes[1].get_ylabel().startswith("median population mean")


def test_a_wide_population_with_a_fine_answer_is_not_worse(noisy):
    assert noisy.summary().verdict.tolist() == ["contender", "worse", "contender", "worse"]


def test_noisy_runs_of_equal_length_are_compared_by_their_answers():
    sweep = es.sweep(NOISY_SLOPE, [Countdown(10), Countdown(10, 2.0, width=0.5)], seeds=8, generations=200)
    summary = sweep.summary()
    assert (summary.measure.tolist(), summary.verdict.tolist()) == (["f", "f"], ["worse", "best"])
    np.testing.assert_allclose(summary["median"], np.median(sweep.f, axis=1))


@pytest.mark.parametrize("target", [0.9, 1000])
def test_a_noisy_run_reaches_a_target_when_it_would_have_stopped(target):
    stopped, whole = (es.sweep(NOISY_SLOPE, Countdown(10), seeds=8, generations=200, target=t) for t in (target, None))
    expected = np.mean([stopped[0, seed].history.evaluations[-1] for seed in range(8)])
    for summary in (stopped.summary(), whole.summary(target=target)):
        assert (summary.success[0], summary.expected_evaluations[0]) == (1, expected)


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
    write_csv({"=head": ["=1+1", "-2", "1/2", "GA", None], "f": [-1.5] * 5}, tmp_path / "table.csv")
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
