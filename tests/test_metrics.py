"""Names and metrics in tables, summaries, plots and the command, against each run's own result."""

import collections
import json

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import evojax_es as es
from evojax_es.cli import folder, output
from evojax_es.running.block import Outcome

pytestmark = pytest.mark.xdist_group("metrics")

BOX, PRICE = es.Real(-2, 2, 3), r"$\x$ per $y$"
Detail = collections.namedtuple("Detail", "point positive")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def design(x):
    aux = {"self": x[2], "offspring": x[1], "detail": Detail(x, (x > 0).sum())}
    return es.Evaluation((x**2).sum(), {"seed": x[0] - 3, "=cap": x[:2] - 4}, aux=aux)


def track(state):
    return {"_a": state.mean[0], "made": state.generations, "gappy": jnp.where(state.x[0] > 0, 1, jnp.nan)}


NAMED = es.Problem(design, BOX, objectives=(PRICE,))
GRID = {"offspring": [4, 8], "step_size": [0.1, 0.3]}


@pytest.fixture(scope="module")
def sweep():
    return es.sweep(NAMED, es.SNES(), grid=GRID, seeds=8, generations=10, track=track)


@pytest.fixture(scope="module")
def front():
    def objective(x):
        return es.Evaluation(jnp.array([x[0] ** 2, (x[0] - 1) ** 2]), {"cap": x[1] - 1}, aux=x[2])

    problem = es.Problem(objective, BOX, objectives=("f", PRICE))
    return es.sweep(problem, es.NSGA2(8), seeds=3, generations=4)


def each(sweep, read):
    return np.array([[read(sweep[i, j]) for j in range(sweep.shape[1])] for i in range(sweep.shape[0])])


def changed(sweep, change, blocks=None):
    """The sweep with other results in its first block."""
    (places, results), *others = sweep.outcomes[:blocks]
    outcomes = [Outcome(places, change(results)), *others]
    return es.Sweep(outcomes, sweep.configurations, sweep.seeds, sweep.target, sweep.budget)


def test_the_table_has_every_name_and_none_hides_another(sweep, tmp_path):
    table, x = sweep.table(), each(sweep, lambda result: result.x).reshape(-1, 3)
    expected = {
        PRICE: (x**2).sum(axis=1),
        "=cap[0]": x[:, 0] - 4,
        "=cap[1]": x[:, 1] - 4,
        "constraint.seed": x[:, 0] - 3,
        "detail.positive": (x > 0).sum(axis=1),
        "aux.offspring": x[:, 1],
        "self": x[:, 2],
    }
    assert list(table) == [*GRID, "seed", "f", "feasible", "evaluations", "status", *expected]
    np.testing.assert_allclose(table[list(expected)].T, list(expected.values()), rtol=1e-6)
    assert (table.seed.tolist(), table["detail.positive"].dtype.kind) == ([*range(8)] * 4, "i")
    sweep.save(tmp_path / "sweep.npz")
    assert es.load(tmp_path / "sweep.npz").table().equals(table)


def test_the_table_of_fronts(front):
    table, result = front.table(), front[0, 1]
    expected = [*result.front()[1].min(axis=0), *(result.x[result.on_front].mean(axis=0)[1:] - [1, 0])]
    np.testing.assert_allclose(table[["objective.f", PRICE, "cap", "aux"]].iloc[1], expected, atol=1e-6)


def test_host_runs_that_all_failed_have_nan():
    problem = es.Problem(lambda x: es.Evaluation(x, {"cap": -x}, aux=7) if x > 0 else np.nan, es.Real(-1, 1), host=True)
    sweep = es.sweep(problem, es.OnePlusOneES(), seeds=8, generations=0)
    failed, table = np.isinf(sweep.f[0]), sweep.table()
    assert 0 < failed.sum() < 8
    np.testing.assert_array_equal(table[["cap", "aux"]].T, np.where(failed, np.nan, [-sweep.f[0], [7] * 8]))
    assert sweep.summary(metric="aux").missing[0] == failed.sum()


def test_runs_that_never_started_have_nan_and_no_verdict(sweep):
    part = changed(sweep, lambda results: results, blocks=1)
    assert part.table()["detail.positive"].isna().tolist() == (part.evaluations.ravel() == 0).tolist()
    assert set(part.summary(metric="_a").verdict) == {"unequal evaluations"}


@pytest.mark.parametrize(("metric", "read"), [("_a", lambda h: h._a), ("self", lambda h: h.aux["self"])])
def test_a_metric_is_read_at_equal_evaluations(sweep, metric, read):
    values = each(sweep, lambda result: read(result.history)[list(result.history.evaluations).index(41)])
    summary = sweep.summary(metric=metric)
    expected = np.quantile(values, [0.25, 0.5, 0.75, 0], axis=1)
    np.testing.assert_allclose(summary[["q25", "median", "q75", "best"]].T, expected, atol=1e-6)
    assert (set(summary.measure), set(summary.evaluations)) == ({metric}, {41})
    heat = es.plots.heatmap(sweep, metric=metric).images[0].get_array()
    np.testing.assert_allclose(heat, expected[1].reshape(2, 2).T, atol=1e-6)
    ends = np.median(each(sweep, lambda result: read(result.history)[-1]), axis=1)
    np.testing.assert_allclose([line.get_ydata()[-1] for line in sweep.plot(metric=metric).lines], ends, atol=1e-6)


def test_a_metrics_direction(sweep):
    assert sweep.summary(metric="made", evaluations=17)["median"].tolist() == [4, 4, 2, 2]
    assert sweep.summary(metric="made").verdict.tolist() == ["worse"] * 2 + ["contender"] * 2
    assert sweep.summary(metric="made", maximize=True).verdict.tolist() == ["contender"] * 2 + ["worse"] * 2
    maximized = changed(sweep, lambda results: results.replace(maximize=(True,)))
    assert maximized.summary(metric="made").equals(sweep.summary(metric="made", maximize=True))


def test_nan_is_counted_and_infinitely_bad(sweep):
    nans = each(sweep, lambda result: np.isnan(result.history.gappy[0])).sum(axis=1)
    assert nans.all()
    summary = sweep.summary(metric="gappy", maximize=True, evaluations=1)
    assert (summary.missing.tolist(), set(summary.ci_low), set(summary.feasible)) == (nans.tolist(), {-np.inf}, {8})


def test_a_generation_that_was_interrupted_before_its_tracking_does_not_count(sweep):
    def interrupt(results):
        values = results.history.values
        history = results.history.replace(values=values | {"made": np.where(values["made"] == 10, np.nan, 1)})
        return results.replace(history=history, status_code=np.full_like(results.status_code, es.Status.INTERRUPTED))

    assert not changed(sweep, interrupt).summary(metric="made", evaluations=81).missing.any()


def test_a_configuration_without_the_reading_is_left_out():
    algorithms = [es.DES(3), *(es.Restarts(es.DES(size), growth=1) for size in (6, 12))]
    sweep = es.sweep(es.problems.sphere(2), algorithms, seeds=4, generations=4)
    summary = sweep.summary(metric="population")
    np.testing.assert_array_equal(summary["median"], [np.nan, 6, 12])
    assert summary.verdict.tolist() == ["not measured", "best", "worse"]
    assert summary.evaluations[1] == sweep.evaluations[1, 0]
    assert sweep.plot(metric="population").get_legend().texts[0].get_text().endswith("(not measured)")


def test_a_metric_with_several_objectives(front):
    expected = np.median(each(front, lambda result: result.history.aux[1]))
    assert front.summary(metric="aux", evaluations=16)["median"][0] == pytest.approx(expected)
    assert es.plots.convergence(front[0, 0], metric="aux").get_ylabel() == "aux"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "a"}, "one of '_a', 'detail.positive', 'gappy', 'made', 'offspring', 'self', got 'a'"),
        ({"maximize": True}, "needs metric="),
        ({"metric": "_a", "maximize": "yes"}, "maximize must be"),
        ({"metric": "_a", "target": 1}, "does not go with metric="),
    ],
)
def test_bad_input_names_its_cause(sweep, options, message):
    with pytest.raises(ValueError, match=message):
        sweep.summary(**options)


def test_running_and_stopped_runs_are_cut_off_under_a_budget_of_evaluations():
    seen = []
    call = {"grid": GRID, "seeds": 8, "evaluations": 801, "track": track, "every": 4}
    stopped = es.sweep(NAMED, es.SNES(), **call, callback=lambda so_far: seen.append(so_far.summary()) or True)
    expected = each(stopped, lambda result: result.history.best[list(result.history.evaluations).index(17)])
    for summary in (*seen, stopped.summary()):
        assert summary.evaluations.tolist() == [17] * 4
        np.testing.assert_allclose(summary["median"], np.median(expected, axis=1), rtol=1e-6)
    assert (seen[0].unfinished.tolist(), "unfinished" in stopped.summary()) == ([8] * 4, False)


def test_axes_show_names_as_typed(sweep, front):
    curves, heat, scatter = sweep.plot(), es.plots.heatmap(sweep).figure.axes[1], front.plot()
    for ax in (curves, heat, scatter):
        ax.figure.canvas.draw()  # which fails on this name as a formula
        assert PRICE in ax.get_ylabel()


@pytest.mark.parametrize("count", [3, 5])
def test_fronts_in_many_named_objectives(count):
    names = (PRICE, "objective a", "_b", "=c", "d")[:count]
    result = es.run(es.problems.dtlz2(6, count).replace(objectives=names), es.NSGA2(8), generations=0)
    ax = es.plots.fronts(result)
    ax.figure.canvas.draw()
    labels = [ax.xaxis.label, ax.yaxis.label, ax.zaxis.label] if count == 3 else ax.get_xticklabels()
    assert tuple(label.get_text().replace("\n", " ") for label in labels) == names


def test_the_command_shows_an_answers_names(sweep, tmp_path):
    result = sweep[0, 0]
    document, text, x = json.loads(output.of(result, True)), output.of(result, False), result.x
    assert (document["names"], document["aux"]["detail.point"]) == ([PRICE], document["x"])
    assert document["constraints"]["seed"] == pytest.approx(x[0] - 3)
    assert all(part in text for part in (f"{PRICE}: {result.f:.7g}", f"seed: {x[0] - 3:.7g}", f"self: {x[2]:.7g}"))
    assert json.loads(output.of(sweep, True))["runs"][0]["self"] == x[2]
    folder.write(tmp_path, result)
    answer, history = (pd.read_csv(tmp_path / name) for name in ("answer.csv", "history.csv"))
    np.testing.assert_allclose(answer[[f"'{PRICE}", "'=cap[1]", "self"]].iloc[0], [result.f, x[1] - 4, x[2]], rtol=1e-6)
    expected = [result.history.best, result.history._a, result.history.aux["self"]]
    np.testing.assert_allclose(history[[f"best[{PRICE}]", "'_a", "self"]].T, expected, rtol=1e-6)


def test_the_command_keeps_each_point_of_a_front_with_its_own_values(front, tmp_path):
    document = json.loads(output.of(front[0, 0], True))
    np.testing.assert_allclose(np.array(document["x"])[:, 1] - 1, document["constraints"]["cap"], atol=1e-6)
    assert "lowest f     {f: " in output.of(front[0, 0], False)
    folder.write(tmp_path, front[0, 0])
    answer = pd.read_csv(tmp_path / "answer.csv")
    np.testing.assert_allclose(answer[["f", "aux"]].T, [answer["x[0]"] ** 2, answer["x[2]"]], rtol=1e-5)
    assert "mean[f]" in pd.read_csv(tmp_path / "history.csv")
