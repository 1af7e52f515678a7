"""Stepped and labelled variables, and designs from tables as people save them."""

from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import evojax_es as es
from evojax_es.core.algorithm import catalogue
from evojax_es.core.comparison import Evaluation
from evojax_es.core.layout import Layout, Variables
from evojax_es.running import designs
from evojax_es.storage.sheets import write_csv

SPACE = {"Wood": es.Categorical(["ash", "1/2", "Öl"]), "size": es.Real(0, 2000), "w": es.Integer(0, 9, 2)}
CLEAN = "Wood,size,w[0],w[1]\nash,1.25,1,2\n1/2,1.125,3,4\nÖl,1500,5,6\n"
EXPECTED = [[0, 1, 2], [1.25, 1.125, 1500], [[1, 2], [3, 4], [5, 6]]]


def read(table):
    return [array.tolist() for array in designs.starts(SPACE, Layout.of(SPACE), table)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("Ö", "O\N{COMBINING DIAERESIS}"),
        CLEAN.replace("1.25", '"1,25"').replace("1.125", '"1,125"'),
        "Trials by size, May,,,\n,,,\n" + CLEAN.replace("\n", "\n\n,,,\n"),
        "sep=;\n" + CLEAN.replace(",", ";").upper(),
        CLEAN.replace(",", " , ").replace("\n", ",\n"),
    ],
)
def test_a_csv_as_spreadsheets_save_it(text, tmp_path):
    (tmp_path / "x0.csv").write_bytes(text.encode())
    assert read(tmp_path / "x0.csv") == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("1500", '"1,500"').encode(), "line 4: size must be a number"),
        (CLEAN.replace("1.25", "1,25").encode(), "line 2: it has 5 cells"),
        (CLEAN.replace("1.25", "").encode(), "line 2: size must be in Real"),
        (CLEAN.replace(",6", ",6.5").encode(), r"line 4: w\[1\] must be in Integer"),
        (CLEAN.replace("ash", "elm").encode(), "line 2: Wood must be one of 'ash'"),
        (CLEAN.replace("size", "width").encode(), "no column 'size'"),
        (CLEAN.replace("w[1]", "size").encode(), "several columns 'size'"),
        (CLEAN[:20].encode(), "no rows"),
        (b"", "no header"),
    ],
)
def test_a_bad_csv_is_refused_with_its_cause(content, message, tmp_path):
    (tmp_path / "x0.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "x0.csv")


def test_frames_records_and_our_own_files(tmp_path):
    (tmp_path / "x0.csv").write_text(CLEAN, encoding="utf-8")
    frame = pd.read_csv(tmp_path / "x0.csv")
    write_csv(frame, tmp_path / "ours.csv")
    nested = [{"Wood": row[0], "size": row[1], "w": row[2:]} for row in frame.to_numpy().tolist()]
    for table in (frame, frame.to_dict("records"), nested, str(tmp_path / "ours.csv")):
        assert read(table) == EXPECTED
    assert read(frame.iloc[1]) == [column[1:2] for column in EXPECTED]


def test_a_column_serves_one_name(x64):
    space = {"F": es.Real(0, 9), "D": es.Real(0, 9), "d": es.Real(0, 9)}
    layout, table = Layout.of(space), pd.DataFrame({"F": [1], "D": [2], "d": [3], "f": [4], "Share": [0.5], "n": [6]})
    known = designs.Known.of(space, layout, table, None, 1)
    aux = {name: np.zeros(1, int) for name in ("N", "Share", "share")}
    values = known.values(layout, None, Evaluation(np.zeros(1), aux=aux))
    np.testing.assert_equal((known.arrays, values.objectives), ([[2], [1], [3]], [4]))
    np.testing.assert_equal(values.aux, {"N": [6], "Share": [0.5], "share": [np.nan]})
    for lacking in "df":
        with pytest.raises(ValueError, match=f"for '{lacking.upper()}' and one for '{lacking}'"):
            designs.Known.of(space, layout, table.drop(columns=lacking), None, 1)


def test_levels_have_names_that_tell_them_apart():
    space = es.Categorical([*np.array(["ash", "oak"]), lambda: 0, lambda: 1, object(), np.zeros(9), np.ones(9)])
    names = ["ash", "oak", "<lambda> #3", "<lambda> #4", "<object object>", "float64[9] #6", "float64[9] #7"]
    assert space.levels.plain() == names
    assert designs.starts(space, Layout.of(space), pd.DataFrame({"x": names}))[0].tolist() == list(range(7))
    with pytest.raises(ValueError, match="must be one of"):
        designs.starts(space, Layout.of(space), "elm")


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (es.Real(-0.3, 0.75, step=0.1), [float(Decimal(i) / 10) for i in range(-3, 8)]),
        (es.Real(0, 1, step=1 / 3), [0, 1 / 3, 2 / 3, 1]),
        (es.Integer(-5, 12, step=4), [-5, -1, 3, 7, 11]),
        (es.Integer(3, 700, log=True), list(range(3, 701))),
    ],
    ids=str,
)
def test_every_value_is_reached_exactly(space, values, x64):
    layout = Layout.of(space)
    indices = jnp.arange(layout.integer_bounds[1][0] + 1, dtype=jnp.int32)[:, None]
    (decoded,) = jax.jit(Layout.decode)(layout, Variables(integer=indices))
    assert np.unique(decoded).tolist() == values
    assert layout.designs == len(values)
    there_and_back = jax.jit(lambda one, x: one.decode(one.encode([x]))[0])
    for one in (layout, layout.relaxed()):
        assert there_and_back(one, np.array(values)).tolist() == values
    assert layout.spaces[0].contains(np.array([values[1], values[1] + 0.05, 701])).tolist() == [True, False, False]
    if space.log:
        assert abs(np.median(decoded) - (3 * 700) ** 0.5) < 1


def test_every_algorithm_takes_stepped_variables():
    task = es.Problem(None, [es.Real(0, 1, step=0.25), es.Integer(1, 99, log=True)]).task()
    for name, kind in catalogue().items():
        if name != "Polish":
            algorithm = kind().resolve(task)
            assert algorithm.misfit(algorithm.task_from(task, None)) is None


@pytest.mark.parametrize("algorithm", [es.SNES(), es.CMAES()], ids=str)
def test_a_search_ends_on_the_best_step(algorithm):
    space = {"a": es.Real(0, 2, 3, step=0.1), "n": es.Integer(1, 1000, log=True)}
    problem = es.Problem(lambda x: jnp.sum((x["a"] - 0.33) ** 2) + jnp.log(x["n"] / 12) ** 2, space)
    x = es.run(problem, algorithm, generations=100).x
    assert (x["a"].tolist(), x["n"]) == ([0.3] * 3, 12)


def test_labels_in_ask_and_tell_and_their_refusal_in_jax():
    space = es.Categorical(["steel", "oak"], shape=2)
    state = es.GA(population=4).init(jax.random.key(0), es.Problem(None, space), x0=["oak", "steel"])
    x, _ = es.GA(population=4).ask(state)
    assert x[0].tolist() == ["oak", "steel"]
    with pytest.raises(TypeError, match=r"host=True.*Categorical\(2\)"):
        es.run(es.Problem(lambda x: (x == "oak").sum(), space))


@pytest.mark.parametrize(
    "make",
    [
        lambda: es.Real(step=0.1),
        lambda: es.Real(1, 2, step=0),
        lambda: es.Real(1, 2, step=0.1, log=True),
        lambda: es.Integer(0, 9, log=True),
        lambda: es.Integer(1, 9, step=0.5),
        lambda: es.Problem(None, es.Real(0, 1, step=1e-12)),
    ],
)
def test_impossible_steps_are_refused(make):
    with pytest.raises(ValueError, match=r"step|log"):
        make()
