"""The record of evaluations, `known=`, and the store beside a checkpoint, against what the objective itself saw."""

import collections
import itertools
import sqlite3
from contextlib import closing

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import evojax_es as es
from evojax_es.running import setup

SPACE = {"wood": es.Categorical(["ash", "=oak", "elm"]), "depth": es.Real(0.5, 4, log=True), "ribs": es.Integer(1, 6)}
ALGORITHM = es.NSGA2(population=8)
Readings = collections.namedtuple("Readings", ["zero", "area"])


class Beam:
    """It notes each call, and raises at the n-th."""

    def __init__(self, raises_at=None, stiffness=9):
        self.calls, self.raises_at, self.stiffness = [], raises_at, stiffness
        self.problem = es.Problem(self, SPACE, host=True, objectives=("mass", "sag"), catch=ZeroDivisionError)

    def __call__(self, x):
        if len(self.calls) + 1 == self.raises_at:
            raise KeyError("power cut")
        self.calls.append(row := dict(x))
        area = float(x["depth"] * x["ribs"])
        sag = self.stiffness / (area * len(x["wood"])) + 0 / int(x["ribs"] - 2)
        row |= {"mass": area + len(x["wood"]), "sag": sag, "stress": 2 - area, "area": area, "zero": 0}
        return es.Evaluation([row["mass"], sag], {"stress": row["stress"]}, aux=Readings(0, area))


@pytest.fixture(scope="module")
def unbroken():
    beam = Beam()
    return beam, es.run(beam.problem, ALGORITHM, evaluations=80)


def test_the_table_is_what_the_objective_saw(unbroken):
    beam, result = unbroken
    table, seen = result.table(), pd.DataFrame(beam.calls)
    assert list(table) == [*sorted(SPACE), "mass", "sag", "stress", "area", "zero", "feasible", "failed", "generation"]
    pd.testing.assert_frame_equal(table[list(seen)], seen, check_dtype=False)
    assert table.failed.tolist() == (seen.ribs == 2).tolist()
    assert table.feasible.tolist() == (seen.stress <= 0).tolist()
    assert (result.evaluations, result.failures) == (len(seen), table.failed.sum())
    assert result.failures
    assert not table.duplicated(list(SPACE)).any()
    assert isinstance(result.aux, Readings)


def test_the_front_covers_all_that_was_evaluated(unbroken):
    beam, result = unbroken
    points = {(row["mass"], row["sag"]) for row in beam.calls if row.get("stress", 1) <= 0}
    front = sorted(p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points))
    x, f = result.front()
    assert len(front) > ALGORITHM.population
    np.testing.assert_array_equal(f, front)
    np.testing.assert_array_equal(x["depth"] * x["ribs"] + [len(wood) for wood in x["wood"]], f[:, 0])


def test_a_saved_result_has_its_record(unbroken, tmp_path):
    unbroken[1].save(tmp_path / "beam.npz")
    opened = es.load(tmp_path / "beam.npz")
    pd.testing.assert_frame_equal(opened.table(), unbroken[1].table())
    np.testing.assert_equal(opened.front(), unbroken[1].front())
    assert opened.x["wood"].tolist() == unbroken[1].x["wood"].tolist()


def test_a_named_tuple_keeps_its_columns_in_a_file(tmp_path):
    space = collections.namedtuple("Design", SPACE)(**SPACE)
    problem = es.Problem(lambda x: x.depth * x.ribs + len(x.wood), space, host=True)
    result = es.run(problem, es.TPE(offspring=4), generations=0)
    result.save(tmp_path / "beam.npz")
    es.load(tmp_path / "beam.npz").save(tmp_path / "again.npz")
    for like, name in itertools.product((None, problem, es.load(tmp_path / "beam.npz")), ("beam.npz", "again.npz")):
        opened = es.load(tmp_path / name, like)
        pd.testing.assert_frame_equal(opened.table(), result.table(), check_like=True)
        assert (opened.x.wood if like is problem else opened.x[".wood"]) == result.x.wood


def test_a_model_goes_on_from_its_table_and_keeps_its_fixed_arrays():
    space = es.like({"sizes": np.arange(2), "squash": np.tanh, "w": np.ones(1)})
    problem = es.Problem(lambda x: [x["w"][0] ** 2, (x["w"][0] - 2) ** 2], space, host=True, objectives=2)
    algorithm = es.MMES(parents=2, offspring=2)
    result = es.run(problem, algorithm, generations=1, known=[{"w[0]": 1, "f[0]": 1, "f[1]": 1}] * 2)
    x, f = result.front()
    assert (x["sizes"].tolist(), x["squash"]) == ([[0, 1]] * len(f), np.tanh)
    np.testing.assert_array_equal(x["w"][:, 0] ** 2, f[:, 0])
    assert len(f) > 2


def test_a_design_that_failed_by_chance_does_not_disown_the_checkpoint(tmp_path):
    calls, problem = [], es.Problem(lambda x: simulate(x), es.Real(0, 1), host=True, catch=OSError)

    def simulate(x):
        calls.append(x)
        if len(calls) == 2:
            raise OSError("no licence")
        return x

    es.run(problem, es.OnePlusOneES(), generations=1, checkpoint=tmp_path / "run.npz")
    result = es.run(problem, es.OnePlusOneES(), generations=2, checkpoint=tmp_path / "run.npz")
    assert result.table().failed.tolist() == [False, True, False]


@pytest.mark.parametrize("raises_at", [7, 30])
def test_an_exception_loses_nothing(unbroken, tmp_path, raises_at):
    whole, path = unbroken[1].table(), tmp_path / "beam.npz"
    with pytest.raises(KeyError, match="power cut") as caught:
        es.run(Beam(raises_at).problem, ALGORITHM, evaluations=80, checkpoint=path)
    pd.testing.assert_frame_equal(caught.value.result.table(), whole[: raises_at - 1], check_dtype=False)
    with closing(sqlite3.connect(tmp_path / "beam.npz.sqlite")) as store:
        assert store.execute("SELECT count(*) FROM evaluations").fetchone() == (raises_at - 1,)
    with pytest.raises(ValueError, match="another objective"):
        es.run(Beam(stiffness=10).problem, ALGORITHM, evaluations=80, checkpoint=path)
    beam = Beam()
    result = es.run(beam.problem, ALGORITHM, evaluations=80, checkpoint=path)
    pd.testing.assert_frame_equal(result.table(), whole)
    assert result.evaluations == len(whole)
    assert 1 <= len(beam.calls) - (len(whole) - (raises_at - 1)) <= 2
    np.testing.assert_array_equal(result.aux.area, unbroken[1].aux.area)


def test_a_run_that_the_store_answers_whole_has_the_objectives_aux(tmp_path):
    beam, x0 = Beam(), pd.DataFrame({"wood": "ash", "depth": np.linspace(1, 4, 8), "ribs": 3})
    runs = es.sweep(beam.problem, ALGORITHM, seeds=2, generations=0, x0=x0, checkpoint=tmp_path / "beam.npz")
    assert (len(beam.calls), runs.evaluations.tolist()) == (8, [[8, 8]])
    np.testing.assert_array_equal(runs[0, 1].aux.area, runs[0, 0].aux.area)


def test_a_deleted_checkpoint_starts_afresh(tmp_path):
    es.run(Beam().problem, ALGORITHM, generations=1, checkpoint=tmp_path / "beam.npz")
    (tmp_path / "beam.npz").unlink()
    beam = Beam(stiffness=10)
    assert es.run(beam.problem, ALGORITHM, generations=1, checkpoint=tmp_path / "beam.npz").evaluations == len(
        beam.calls
    )
    assert (tmp_path / "beam.npz.sqlite.old").exists()


def test_known_designs_seed_the_search_and_cost_nothing(unbroken, tmp_path):
    earlier, beam = unbroken[1].table(), Beam()
    result = es.run(beam.problem, ALGORITHM, evaluations=30, known=earlier)
    table = result.table()
    pd.testing.assert_frame_equal(table[: len(earlier)], earlier.assign(generation=-1), check_dtype=False)
    assert result.evaluations == len(beam.calls) == len(table) - len(earlier) <= 30
    assert not table.round(12).duplicated(list(SPACE)).any()
    np.testing.assert_allclose(result.history.best[0], earlier[earlier.feasible][["mass", "sag"]].min())
    with pytest.raises(KeyError):
        es.run(Beam(12).problem, ALGORITHM, evaluations=30, known=earlier, checkpoint=tmp_path / "beam.npz")
    resumed = es.run(Beam().problem, ALGORITHM, evaluations=30, known=earlier, checkpoint=tmp_path / "beam.npz")
    pd.testing.assert_frame_equal(resumed.table(), table)
    with pytest.raises(ValueError, match="another x0 or known"):
        es.run(Beam().problem, ALGORITHM, known=earlier.assign(sag=1), checkpoint=tmp_path / "beam.npz")


def test_known_without_a_constraint_is_refused(unbroken):
    with pytest.raises(ValueError, match="no column 'stress'"):
        es.run(Beam().problem, ALGORITHM, known=unbroken[1].table().drop(columns="stress"))
    with pytest.raises(ValueError, match="no column 'sag'"):
        es.run(Beam(raises_at=1).problem, ALGORITHM, known=unbroken[1].table().drop(columns="sag"))


def test_a_small_space_is_used_up():
    calls, space = [], [es.Integer(0, 4, step=2), es.Categorical([None, (1, 2), abs]), es.Bits(1)]

    def objective(x):
        calls.append((int(x[0]), x[1], bool(x[2][0])))
        return (x[0] - 2) ** 2 + (x[1] is not abs) + x[2][0]

    result = es.run(es.Problem(objective, space, host=True), es.GA(population=6))
    assert collections.Counter(calls) == dict.fromkeys(itertools.product([0, 2, 4], space[1].levels, [False, True]), 1)
    assert (result.status, result.evaluations, result.x[:2]) == (es.Status.USED_UP, 18, [2, abs])
    assert set(result.table()["x[1]"]) == {None, (1, 2), "abs"}


def test_a_search_that_only_repeats_itself_ends():
    problem = es.Problem(lambda x: float((x - 7) ** 2), es.Integer(0, 10**6), host=True)
    runs = es.sweep(problem, es.DE(population=6), seeds=3, generations=10**6)
    assert (runs.status == es.Status.REPEATING).all()
    assert runs.best.evaluations == len(runs.best.table()) == runs.best.table().x.nunique()
    # The shortest of them was not cut off, so the others are not read at its end.
    assert runs.summary().evaluations.item() == np.median(runs.evaluations) > runs.evaluations.min()


def test_noisy_repeats_are_evaluated_again():
    problem = es.Problem(lambda x, key: x + key[0] % 7, es.Integer(0, 2), host=True, stochastic=True)
    result = es.run(problem, es.DE(population=6), evaluations=60)
    assert result.evaluations == len(result.table()) > 50


def test_a_jax_objective_is_recorded_on_request():
    def objective(x):
        return es.Evaluation(jnp.sum(x**2), 0.5 - x, aux={"first": x[0]})

    problem, algorithm = es.Problem(objective, es.Real(-1, 1, 2), maximize=True), es.DE(population=6)
    plain, recorded = (es.run(problem, algorithm, generations=5, record=wanted) for wanted in (None, True))
    table = recorded.table()
    np.testing.assert_allclose(recorded.x, plain.x)
    np.testing.assert_allclose(table.f, table["x[0]"] ** 2 + table["x[1]"] ** 2)
    np.testing.assert_array_equal(table["constraint[1]"], 0.5 - table["x[1]"])
    assert (len(table), table.f[table.feasible].max()) == (plain.evaluations, recorded.f)
    with pytest.raises(ValueError, match="record=True"):
        plain.table()


def test_the_record_ends_at_its_size_and_the_front_goes_on(unbroken, monkeypatch):
    monkeypatch.setattr(setup, "_MOST_NUMBERS_RECORDED", 300)
    with pytest.warns(UserWarning, match="the record is full"):
        result = es.run(Beam().problem, ALGORITHM, evaluations=80)
    assert len(result.table()) < 25
    f = result.front()[1]
    assert all((f <= member).all(axis=1).any() for member in result.f[result.on_front])


def test_plots(unbroken):
    table, ax = unbroken[1].table(), unbroken[1].plot()
    counts = [(~table.feasible & ~table.failed).sum(), table.feasible.sum(), len(unbroken[1].front()[1])]
    assert [len(points.get_offsets()) for points in ax.collections] == counts
    assert (ax.get_xlabel(), es.plots.evaluations(unbroken[1], objectives=("sag", 0)).get_xlabel()) == ("mass", "sag")
