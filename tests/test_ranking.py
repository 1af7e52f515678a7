"""Comparison across problems: ranks and their tests, the ECDF over targets, and the export."""

import json

import numpy as np
import pytest
from scipy import stats

import evojax_es as es
from evojax_es.study import ranking, statistics

pytestmark = pytest.mark.xdist_group("ranking")

BUDGET, STEPS = 600, [1e-4, 0.05, 0.2]  # more generations than a history keeps
# Each has its optimum, and a sign that makes losses of its values.
FUNCTIONS = {"f8/1": (3.0, 1), "f8/2": (-1.0, 1), "../$hill$": (5.0, -1)}


@pytest.fixture(scope="module")
def observed():
    """A study, and the true distance from the optimum of the best after each evaluation."""
    seen = {name: [] for name in FUNCTIONS}

    def problem(name, optimum, sign):
        def objective(x):
            seen[name].append(float(np.sum((x - optimum / 2) ** 2)))
            return optimum + sign * seen[name][-1]

        return es.Problem(objective, es.Real(-5, 5, 2), host=True, maximize=sign < 0, optimum=optimum)

    problems = {name: problem(name, *facts) for name, facts in FUNCTIONS.items()}
    study = es.sweep(problems, es.OnePlusOneES(), grid={"step_size": STEPS}, seeds=2, evaluations=BUDGET)
    return study, np.minimum.accumulate(np.reshape(list(seen.values()), (3, 3, 2, BUDGET)), axis=3)


@pytest.mark.parametrize(("problems", "count"), [(5, 3), (24, 4), (360, 3), (12, 41)])
def test_the_tests_agree_with_scipy(problems, count):
    values = np.round(np.random.default_rng(count).normal(np.linspace(0, 1.5, count), 1, (problems, count)))
    ranks = np.array([statistics.mean_ranks(row) for row in values])
    np.testing.assert_array_equal(ranks, stats.rankdata(values, axis=1))
    assert statistics.friedman_test(ranks) == pytest.approx(stats.friedmanchisquare(*values.T).pvalue, rel=1e-9)
    columns = ranking.columns(ranks, 0.05)
    pairs = [(wins, losses) for wins, losses in zip(columns["wins"], columns["losses"], strict=True) if wins + losses]
    theirs = [stats.binomtest(wins, wins + losses, alternative="less").pvalue for wins, losses in pairs]
    assert [statistics.sign_test(int(w), int(n)) for w, n in pairs] == pytest.approx(theirs, rel=1e-9)
    least = max(min(1, min(theirs) * count * (count - 1)), columns["friedman_p_value"])
    assert columns["p_value"].min() == pytest.approx(least, rel=1e-9)


@pytest.mark.parametrize(("problems", "equals", "others"), [(17, 2, 0), (24, 3, 0), (50, 2, 4), (60, 6, 2)])
def test_false_winners_stay_within_the_level(problems, equals, others):
    generator, trials, errors, found = np.random.default_rng(0), 2000, 0, 0
    for _ in range(trials):
        # The equals differ in spread, which misleads a test on mean ranks once others lie near them.
        values = generator.normal(size=(problems, equals + others)) * np.geomspace(3, 0.3, equals + others)
        values[:, equals:] += 2
        verdicts = np.array(ranking.columns(stats.rankdata(values, axis=1), 0.05)["verdict"])
        errors, found = errors + np.any(verdicts[:equals] == "worse"), found + np.sum(verdicts[equals:] == "worse")
    assert errors <= stats.binom.ppf(0.99, trials, 0.05)
    assert found >= 0.9 * trials * others


def test_the_ranking_follows_the_medians_in_each_direction(observed):
    study, truth = observed
    for evaluations, tolerance in ((41, 1e-8), (BUDGET, 1e-8), (BUDGET, 100)):
        table = study.ranking(evaluations=evaluations, tolerance=tolerance)
        medians = np.median(np.maximum(truth[..., evaluations - 1], tolerance), axis=2)
        np.testing.assert_allclose(table.sort_index().mean_rank, stats.rankdata(medians, axis=1).mean(axis=0))
        assert table.mean_rank.is_monotonic_increasing
        assert table.step_size.tolist() == [STEPS[index] for index in table.index]
        assert set(table.verdict) == {"too few problems"}


def test_the_ecdf_credits_no_target_before_it_was_reached(observed):
    study, truth = observed
    true_shares = np.mean(truth[..., None] <= np.logspace(2, -8, 51), axis=(0, 2, 4))
    for shares, (_, rows) in zip(true_shares, study.ecdf().groupby("step_size"), strict=True):
        ours = rows.reached.to_numpy()[np.searchsorted(rows.evaluations, np.arange(1, BUDGET + 1), "right") - 1]
        assert np.all(ours <= shares)
        assert np.any(ours < shares)
        # Every fourth generation is kept.
        np.testing.assert_array_equal(ours[::4], shares[::4])
        assert ours[-1] == shares[-1] > 0.5
    halved = study.ecdf([1.0], per_variable=True)
    np.testing.assert_array_equal(halved.evaluations * 2, study.ecdf([1.0]).evaluations)


def test_targets_without_an_optimum(observed):
    study, truth = observed
    unknown = es.Study({name: entry._replace(optimum=None) for name, entry in study.entries.items()})
    with pytest.raises(ValueError, match=r"'f8/1' has none: .* optima="):
        unknown.ecdf()
    assert unknown.ecdf(optima={name: optimum for name, (optimum, _) in FUNCTIONS.items()}).equals(study.ecdf())
    ends = unknown.ecdf([1e-6], optima="best").groupby("step_size").reached.last()
    gaps = truth[..., -1] - truth.min(axis=(1, 2, 3))[:, None, None]
    np.testing.assert_allclose(ends, np.mean(gaps <= 1e-6, axis=(0, 2)))


def test_the_plots_show_the_tables(observed):
    study, _ = observed
    line = es.plots.ecdf(study).get_lines()[1]
    assert line.get_label() == "step_size=0.05"
    np.testing.assert_array_equal(line.get_xydata(), study.ecdf().query("step_size == 0.05").iloc[:, 1:])
    ax, table = es.plots.ranks(study, evaluations=41), study.ranking(evaluations=41)
    np.testing.assert_array_equal(ax.collections[1].get_offsets()[:, 0], table.mean_rank)
    assert [label.get_text() for label in ax.get_yticklabels()] == [f"step_size={one:g}" for one in table.step_size]


def test_the_export_holds_true_values(observed, tmp_path):
    study, truth = observed
    study.export(tmp_path / "ioh")
    files = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("ioh/configuration_1/*.json"))]
    assert [(one["function_id"], one["function_name"]) for one in files] == [(1, "../$hill$"), (8, "f8")]
    for file, histories in zip(files, (truth[2, 1], truth[:2, 1].reshape(4, -1)), strict=True):
        assert (file["algorithm"]["name"], file["maximization"]) == ("OnePlusOneES, step_size=0.05", False)
        (scenario,) = file["scenarios"]
        texts = (tmp_path / "ioh/configuration_1" / scenario["path"]).read_text().split("evaluations raw_y\n")[1:]
        for run, text, history in zip(scenario["runs"], texts, histories, strict=True):
            counts, values = np.loadtxt(text.splitlines()).T
            assert (counts[0], counts[-1], run["evals"], run["best"]["y"]) == (1, BUDGET, BUDGET, values[-1])
            np.testing.assert_allclose(values, history[counts.astype(int) - 1], atol=1e-14)
    assert [run["instance"] for run in scenario["runs"]] == [1, 1, 2, 2]
    with pytest.raises(ValueError, match="new or empty folder"):
        study.export(tmp_path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda study: study.ranking(level=5), "level must be"),
        (lambda study: study.ranking(metric="size"), "there is no metric"),
        (lambda study: study.ecdf([]), "at least one distance"),
        (lambda study: study.ecdf([-1]), "distance from the optimum must be"),
        (lambda study: study.ecdf(optima="worst"), "optima must be"),
        (lambda study: es.plots.ecdf(study["f8/1"]), "needs a Study"),
        (
            lambda study: es.Study(study.entries | {"late": study.entries["f8/1"]._replace(sweep=None)}).ranking(),
            "late",
        ),
    ],
)
def test_bad_input_names_its_cause(call, message, observed):
    with pytest.raises((TypeError, ValueError), match=message):
        call(observed[0])
