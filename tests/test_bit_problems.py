import itertools
import json

import numpy as np
import pytest

import evojax_es as es
from evojax_es.cli import main
from evojax_es.problems import dimacs

CLEAN = "p cnf 5 4\n1 -2 3 0\n-1 0\n2 4 -5 1 -3 0\n5 -4 0\n"
CLAUSES = [[1, -2, 3], [-1], [2, 4, -5, 1, -3], [5, -4]]


def every_string(length):
    return np.array(list(itertools.product([False, True], repeat=length)))


def hiff(x):
    whole = len(x) * (len(set(x)) == 1)
    return whole if len(x) == 1 else whole + hiff(x[: len(x) // 2]) + hiff(x[len(x) // 2 :])


@pytest.mark.parametrize(
    ("name", "definition"),
    [("onemax", sum), ("hiff", hiff), ("trap", lambda x: sum([3, 2, 1, 0, 8][sum(four)] for four in x.reshape(-1, 4)))],
)
def test_equal_to_the_definition(name, definition):
    problem, x = getattr(es.problems, name)(8), every_string(8)
    expected = [definition(row) for row in x]
    np.testing.assert_array_equal(problem.evaluate(x), expected)
    assert (problem.optimum, problem.maximize) == (max(expected), True)


def test_packed_onemax():
    x = np.random.default_rng(0).random((9, 70)) < 0.5
    np.testing.assert_array_equal(es.problems.onemax(70, packed=True).evaluate(es.bits.pack(x)), x.sum(axis=1))


@pytest.mark.parametrize("seed", range(3))
def test_random_sat_is_satisfiable(seed):
    problem = es.problems.random_sat(12, 90, seed)
    assert problem.evaluate(every_string(12)).max() == problem.optimum == 90


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "formula.cnf"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def test_a_formula_counts_its_satisfied_clauses(saved):
    x = every_string(5)
    expected = [sum(any(row[abs(one) - 1] == (one > 0) for one in clause) for clause in CLAUSES) for row in x]
    with_an_empty_clause = CLEAN.replace("5 4", "5 5") + "0\n"
    for text in (CLEAN, with_an_empty_clause):
        np.testing.assert_array_equal(es.problems.read_cnf(saved(text)).evaluate(x), expected)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "c made by hand\nc\n\n" + CLEAN.replace("-1 0\n", "-1 0\nc between\n") + "%\n0\n\n",
        CLEAN.replace("\n", "\r\n").replace(" ", " \t"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN.rstrip(),
        CLEAN + "0\n",
        "  p  cnf 5  4 \n +1 -2\n3 0 -1 0 2 4\n-5 1 -3\n0 5 -4 0",
        ("c Stützle\n" + CLEAN).encode("latin-1"),
    ],
)
def test_files_as_people_save_them(content, saved):
    assert dimacs.read(saved(content)) == (5, CLAUSES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("-1 0", "-6 0"), "line 3: expected a literal from -5 to 5, got '-6'"),
        (CLEAN.replace("-1 0", "1.5 0"), "line 3: expected a literal"),
        (CLEAN.replace("5 4\n", "5 3\n"), "line 5: more clauses than the 3"),
        (CLEAN.replace("5 4\n", "5 6\n"), "line 1: the header gives 6 clauses, but there are 4"),
        (CLEAN[:-3], "line 5: the last clause does not end with 0"),
        ("c\n1 2 0\n", "line 2: expected the header"),
        ("", "line 1: the file ends without the header"),
        (CLEAN.encode("utf-16"), "line 1: expected the header"),
        ("p cnf 99999999999999 1\n1 0\n", "line 1: the header must give 1 to 10,000,000 variables"),
        ("p cnf 3 99999999999999\n1 0\n", "line 1: .*more than the file has bytes"),
    ],
)
def test_an_error_names_its_line(content, message, saved):
    with pytest.raises(ValueError, match=message):
        es.problems.read_cnf(saved(content))


def test_the_command_line_solves_a_formula(saved, capsys):
    assert main(["sweep", str(saved(CLEAN)), "--seeds", "2", "--target", "4", "--json"]) == 0
    assert [run["f"] for run in json.loads(capsys.readouterr().out)["runs"]] == [4, 4]


@pytest.mark.parametrize(("name", "message"), [("trap", "a multiple of 4, got 6"), ("hiff", "a power of 2, got 6")])
def test_a_bad_size(name, message):
    with pytest.raises(ValueError, match=message):
        getattr(es.problems, name)(6)
