import dataclasses
import json

import pandas as pd
import pytest

import evojax_es as es
from evojax_es.cli import main
from evojax_es.core.algorithm import catalogue


@pytest.fixture
def command(capsys):
    return lambda line, *more: (main([*line.split(), *map(str, more)]), *capsys.readouterr())


def test_run_prints_what_the_api_returns(command):
    status, out, _ = command(
        "run sphere --size 3 --algorithm des --set step_size=0.3 --seed 4 --evaluations 2e2 --json"
    )
    result = es.run(es.problems.sphere(3), es.DES(step_size=0.3), seed=4, evaluations=200)
    expected = {"x": result.x.tolist(), "f": result.f, "feasible": True, "evaluations": 199, "status": "evaluations"}
    assert (status, json.loads(out)) == (0, expected)


def test_sweep_prints_what_the_api_returns(command):
    line = "sweep sphere --size 3 --algorithm DES --algorithm OnePlusOneES --grid step_size=0.1,0.2"
    line += " --seeds 2 --generations 5"
    sweep = es.sweep(
        es.problems.sphere(3), [es.DES(), es.OnePlusOneES()], grid={"step_size": [0.1, 0.2]}, seeds=2, generations=5
    )
    assert json.loads(command(line, "--json")[1])["runs"] == sweep.table().to_dict("records")
    header, *rows = command(line)[1].splitlines()
    assert (header.split()[:3], len(rows)) == (["algorithm", "step_size", "median"], 4)


def test_a_front(command):
    line = "run zdt1 --size 2 --set population=8 --generations 3"
    document = json.loads(command(line, "--json")[1])
    assert [x[0] for x in document["x"]] == [f[0] for f in document["f"]]
    assert f"{len(document['f'])} points" in command(line)[1]


def test_a_users_file_cannot_spoil_the_json(command, tmp_path):
    file = tmp_path / "my design.py"
    file.write_text(
        "import evojax_es as es\nprint('loading')\n"
        "problem = es.Problem(lambda x: print(x) or float('nan'), {'n': es.Integer(2, 2)}, host=True)\n"
    )
    status, out, err = command("run --algorithm MMES --generations 1 --json", f"{file}:problem")
    assert (status, json.loads(out)) == (
        0,
        {"x": {"n": 2}, "f": None, "feasible": False, "evaluations": 114, "status": "failed"},
    )
    assert "loading" in err
    assert "did you mean problem?" in command("run", f"{file}:problm")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run rastrign", "did you mean rastrigin?"),
        ("run sphere --algorithm MMEZ", "did you mean MMES?"),
        ("run spring --size 3", "takes no --size"),
        ("run sphere --set step_size", "FIELD=VALUE"),
        ("run sphere --set step_size=big", "step_size must be a finite number above 0, got 'big'"),
        ("run sphere --set step_size=1,2", "takes one value"),
        ("run sphere --seed x", "--seed"),
        ("run missing.py:problem", "missing.py"),
        ("run zdt1 --algorithm DES", "cannot handle several objectives"),
        ("sweep sphere --grid sigma=1,2", "no field 'sigma'"),
        ("sweep", "PROBLEM"),
        ("run sphere --set stepsize=1", "Did you mean step_size?"),
        ("run sphere --set step_size=-1", "above 0, got -1"),
        ("run sphere --algorithm OpenES --set optimizer=adm", "did you mean adam?"),
        ("run sphere --algorithm GPS(DES)", "must be a genetic algorithm"),
        ("run sphere --algorithm DES --set offspring=1e12", "needs at least"),
        ("run sphere --evaluation 5", "--evaluations"),
        ("show missing", "missing"),
        ("list CMA", "did you mean CMAES?"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(command, line, message):
    status, out, err = command(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_out_saves_resumes_and_shows(command, tmp_path):
    line = "sweep sphere --size 2 --algorithm Restarts(DES) --set growth=1"
    line += " --grid step_size=0.1,0.2 --grid patience=3,9 --seeds 2"
    assert command(line, "--generations", 3, "--out", tmp_path)[0] == 0
    status, out, _ = command(line, "--generations", 30, "--out", tmp_path)
    assert (status, out) == command(line, "--generations", 30)[:2] == command("show", tmp_path)[:2]
    written = "answer.csv convergence.png heatmap.png populations.png result.npz runs.csv summary.csv"
    assert sorted(path.name for path in tmp_path.iterdir()) == written.split()
    answer, best = pd.read_csv(tmp_path / "answer.csv"), es.load(tmp_path / "result.npz").best
    assert answer[["f", "x[0]", "x[1]"]].to_numpy()[0] == pytest.approx([best.f, *best.x])


def test_out_never_overwrites_anothers_work(command, tmp_path):
    line = "run zdt1 --size 2 --set population=8 --generations 3 --out"
    (tmp_path / "history.csv").write_text("mine")
    assert "history.csv is not this command's" in command(line, tmp_path)[2]
    assert command(line, tmp_path / "new")[0] == 0
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    status, _, err = command(line, tmp_path / "new", "--seed", 1)
    assert (status, "another seed" in err) == (2, True)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_list_is_drawn_from_the_algorithms(command):
    assert all(f"  {name} " in command("list")[1] for name in [*catalogue(), "rastrigin"])
    assert "One of: one_point, two_point, uniform." in command("list ga")[1]
    assert all(field.metadata["help"] for kind in catalogue().values() for field in dataclasses.fields(kind))
