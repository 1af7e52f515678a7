import dataclasses
import json
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

import evojax_es as es
from evojax_es.cli import commands, folder, main
from evojax_es.core.algorithm import catalogue


@pytest.fixture
def command(capsys):
    return lambda line, *more: (main([*line.split(), *map(str, more)]), *capsys.readouterr())


def test_run_prints_what_the_api_returns(command):
    status, out, _ = command(
        "run sphere --size 3 --algorithm des --set step_size=0.3 --seed 4 --evaluations 2e2 --json"
    )
    result = es.run(es.problems.sphere(3), es.DES(step_size=0.3), seed=4, evaluations=200)
    expected = {"x": result.x.tolist(), "f": result.f, "feasible": True, "evaluations": 199, "failures": 0}
    expected["status"] = "evaluations"
    assert (status, json.loads(out)) == (0, expected)


def test_sweep_prints_what_the_api_returns(command):
    line = "sweep sphere --size 3 --algorithm DES --algorithm OnePlusOneES --grid step_size=0.1,0.2"
    line += " --seeds 2 --generations 5"
    sweep = es.sweep(
        es.problems.sphere(3), [es.DES(), es.OnePlusOneES()], grid={"step_size": [0.1, 0.2]}, seeds=2, generations=5
    )
    assert json.loads(command(line, "--json")[1])["runs"] == sweep.table().assign(failures=0).to_dict("records")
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
        {"x": {"n": 2}, "f": None, "feasible": False, "evaluations": 1, "failures": 1, "status": "failed"},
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
        ("sweep sphere --algorithm DE --grid weight=1:0 --samples 2", "LOW ≤ HIGH"),
        ("sweep sphere --algorithm DE --grid weight=0:1", "how many settings"),
        ("run sphere --set step_size=0:1", "a range is for"),
        ("sweep bbob_f1-2 bbob_f2_i1", "f2/1 is named twice"),
        ("sweep bbob_f3-1", "from low to high"),
        ("sweep bbob_f1_i1-99999999999999999999999", "1 to 10,000 problems"),
        ("sweep sphere ackley --set step_size=1", "--set needs --algorithm"),
        ("tune sphere --algorithm DE --space weight=0:1 --runs 3 --evaluations 99", "at least 17"),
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
    written = ".written.sha256 answer.csv convergence.png heatmap.png populations.png result.npz runs.csv summary.csv"
    assert sorted(path.name for path in tmp_path.iterdir()) == written.split()
    answer, best = pd.read_csv(tmp_path / "answer.csv"), es.load(tmp_path / "result.npz").best
    assert answer[["f", "x[0]", "x[1]"]].to_numpy()[0] == pytest.approx([best.f, *best.x])


def test_several_problems_with_sampled_settings(command, tmp_path):
    line = "sweep bbob_f1_i1-6 --size 3 --algorithm DE --grid weight=0.1:1:log --samples 10 --evaluations 500"
    status, out, _ = command(line, "--out", tmp_path / "out", "--export", tmp_path / "ioh", "--json")
    problems = {f"f1/{instance}": es.problems.bbob(1, 3, instance) for instance in range(1, 7)}
    study = es.sweep(problems, es.DE(), grid={"weight": es.Real(0.1, 1, log=True)}, samples=10, evaluations=500)
    assert (status, json.loads(out)["ranking"]) == (0, study.ranking().to_dict("records"))
    assert json.loads(out)["runs"] == study.table().assign(failures=0).to_dict("records")
    written = ".written.sha256 ecdf.csv ecdf.png effects.png ranking.csv ranks.png result.npz runs.csv summary.csv"
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == written.split()
    assert "Ranking over 6 problems" in command("show", tmp_path / "out", "--export", tmp_path / "again")[1]
    assert [len(list((tmp_path / name).rglob("*.json"))) for name in ("ioh", "again")] == [10, 10]
    assert command(line, "--export", tmp_path / "ioh")[:2] == (2, "")


def test_a_study_that_cannot_be_ranked_is_shown_all_the_same(command, tmp_path):
    line = "sweep bbob_f1_d2 bbob_f1_d3 --algorithm DE --grid population=4,50 --generations 1 --export"
    status, out, _ = command(line, tmp_path)
    assert (status, "no ranking" in out, "f1_d3/1" in out) == (0, True, True)
    about = json.loads((tmp_path / "configuration_0" / "IOHprofiler_f1.json").read_text())
    assert [scenario["dimension"] for scenario in about["scenarios"]] == [2, 3]


def test_a_smaller_study_removes_the_ranking_of_the_larger_and_nothing_of_the_users(command, tmp_path):
    line = "sweep bbob_f1_i1-2 --size 3 --algorithm DE --evaluations 500 --out"
    command(line, tmp_path, "--grid", "weight=0.3,0.6")
    for name in ("notes.csv", "convergence.png", "ranks.png"):
        (tmp_path / name).write_text("mine")
    before = {path.name for path in tmp_path.iterdir()}
    assert command(line, tmp_path, "--grid", "weight=0.3")[0] == 0
    assert before - {path.name for path in tmp_path.iterdir()} == {"ranking.csv"}


def test_an_export_of_several_objectives_is_refused_before_any_work(command, tmp_path):
    status, out, err = command("sweep sphere zdt1 --size 2 --export", tmp_path / "ioh", "--out", tmp_path / "out")
    assert (status, out, list(tmp_path.iterdir())) == (2, "", [])
    assert "zdt1 has several objectives" in err


def test_a_longer_sweep_keeps_the_default_that_it_began_with(command, tmp_path):
    for budget in (40, 400):
        command(f"sweep sphere --size 3 --set step_size=0.1 --evaluations {budget} --out", tmp_path)
    assert es.load(tmp_path / "result.npz")[0, 0].history.population[0] == 5


def test_tune_prints_saves_and_resumes(command, problem_file, tmp_path):
    line = "tune --algorithm DES --set offspring=3 --space step_size=0.01:1:log --runs 27 --evaluations 10 --out"
    name = problem_file(SIMULATOR.format(call=25, fault="raise KeyboardInterrupt"))
    assert command(line, tmp_path / "out", name)[:2] == (130, "No round has ended yet.\n")
    name = problem_file(SIMULATOR.format(call=120, fault="raise KeyboardInterrupt"))
    status, out, err = command(line, tmp_path / "out", name)
    assert (status, "Leader so far" in out, "goes on from the checkpoint" in err) == (130, True, True)
    assert "no winner yet" in command("show", tmp_path / "out")[2]
    status, out, _ = command(line, tmp_path / "out", problem_file(SIMULATOR.format(call=0, fault="pass")), "--json")
    problem = es.Problem(lambda x: x["width"] ** 2, {"width": es.Real(1, 4)}, host=True)
    tuned = es.tune(problem, es.DES(offspring=3), {"step_size": es.Real(0.01, 1, log=True)}, runs=27, evaluations=10)
    assert (status, json.loads(out)["settings"], json.loads(out)["runs"]) == (0, tuned.settings, tuned.runs)
    assert json.loads(command("show --json", tmp_path / "out")[1]) == json.loads(out)["fresh"]
    assert pd.read_csv(tmp_path / "out/settings.csv").runs.tolist() == tuned.table().runs.tolist()
    assert "holds a tuning" in command("run sphere --out", tmp_path / "out")[2]


def test_out_never_overwrites_anothers_work(command, tmp_path):
    line = "run zdt1 --size 2 --set population=8 --generations 3 --out"
    (tmp_path / "history.csv").write_text("mine")
    assert "history.csv is not this command's" in command(line, tmp_path)[2]
    assert command(line, tmp_path / "new")[0] == 0
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    status, _, err = command(line, tmp_path / "new", "--seed", 1)
    assert (status, "another seed" in err) == (2, True)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.fixture
def problem_file(tmp_path, monkeypatch):
    """Writes a file, and gives the command's name for its `problem`."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(text):
        (tmp_path / "plant.py").write_text(f"import jax, json, math\nimport evojax_es as es\n{text}\n")
        return f"{tmp_path / 'plant.py'}:problem"

    return write


def frames(err):
    return [line.rpartition(" in ")[2] for line in err.splitlines() if line.startswith('  File "')]


SIMULATOR = """
calls = []
def mesh(x):
    calls.append(x)
    if len(calls) == {call}:
        {fault}
def simulate(x):
    mesh(x)
    return x["width"] ** 2
problem = es.Problem(simulate, {{"width": es.Real(1, 4)}}, host=True)
"""


@pytest.mark.parametrize(
    ("verb", "fault", "called"),
    [
        ("run", "raise RuntimeError('no mesh')", []),
        ("run", "raise EOFError", []),
        ("run", "open('no mesh.dat')", []),
        ("sweep", "json.loads('no mesh')", ["loads", "decode", "raw_decode"]),
    ],
)
def test_a_simulator_that_raises_shows_its_own_frames(command, problem_file, verb, fault, called):
    status, _, err = command(f"{verb} --algorithm DES", problem_file(SIMULATOR.format(call=30, fault=fault)))
    assert (status, frames(err)) == (1, ["simulate", "mesh", *called])
    assert all(text in err for text in (fault, "x = {'width':", "With --out", "return NaN"))


def test_the_same_command_goes_on_after_an_exception(command, problem_file, tmp_path):
    name = problem_file(SIMULATOR.format(call=60, fault="raise RuntimeError"))
    line = "run --algorithm DES --evaluations 100 --json --out"
    status, _, err = command(line, tmp_path / "out", name)
    assert (status, "goes on from the checkpoint" in err) == (1, True)
    status, out, _ = command(line, tmp_path / "out", name)
    assert (status, json.loads(out)["status"]) == (0, "evaluations")


@pytest.mark.parametrize(
    ("text", "shown", "message"),
    [
        ("limit = {}['load']", ["<module>"], "could not be loaded"),
        ("def problem():\n    return int('many')", ["problem"], "could not be loaded"),
        ("problem = (", None, "SyntaxError"),
        ("def cost(x):\n    return x.mass\nproblem = es.Problem(cost, es.Real(0, 1))", ["cost"], "mass"),
        (
            "def cost(x):\n    return x if x > 0 else 0\nproblem = es.Problem(cost, es.Real(0, 1))",
            ["cost"],
            "host=True",
        ),
        ("problem = es.Problem(math.log, es.Real(-2, -1), host=True)", [], "x = "),
        (
            "def solve(x):\n    return 1 / 0\n"
            "problem = es.Problem(lambda x: jax.pure_callback(solve, x, x, vmap_method='sequential'), es.Real(0, 1))",
            None,
            "in solve",
        ),
    ],
    ids=["import", "factory", "syntax", "traced", "untraceable", "builtin", "callback"],
)
def test_other_code_of_the_users_that_raises(command, problem_file, text, shown, message):
    status, out, err = command("run --algorithm DES", problem_file(text))
    assert (status, out, message in err, "commands.py" in err) == (1, "", True, False)
    assert shown is None or frames(err)[:1] == shown


@pytest.mark.parametrize(("error", "expected"), [(KeyboardInterrupt(), 130), (RuntimeError("no licence"), 1)])
def test_the_work_so_far_is_printed(command, monkeypatch, error, expected):
    def cut_short(problem, algorithm, **options):
        error.result = es.run(problem, algorithm, **options)
        raise error

    line = "run sphere --size 3 --algorithm DES --generations 2 --json"
    whole = command(line)[1]
    monkeypatch.setattr(commands, "run", cut_short)
    assert command(line)[:2] == (expected, whole)


def test_failed_evaluations_are_shown(command, problem_file):
    name = problem_file(
        "calls = iter(range(999))\n"
        "problem = es.Problem(lambda x: math.nan if next(calls) % 4 else x, es.Real(0, 1), host=True)"
    )
    options = "--algorithm DES --set offspring=13 --generations 3"
    assert "failures     30" in command(f"run {options}", name)[1]
    assert command(f"sweep --seeds 2 {options}", name)[1].endswith("60 of 80 evaluations failed.\n")
    document = json.loads(command(f"sweep --seeds 2 --json {options}", name)[1])
    assert [part["failures"] for part in (document, *document["summary"], *document["runs"])] == [60, 60, 30, 30]
    assert "failures" not in command(f"run sphere --size 3 {options}")[1]


@pytest.mark.parametrize("verb", ["run", "sweep"])
def test_the_library_chooses_the_default_algorithm(command, monkeypatch, verb):
    given, work = [], getattr(es, verb)

    def note(problem, algorithm, **options):
        given.append(algorithm)
        return work(problem, es.DES(), **options)

    monkeypatch.setattr(commands, verb, note)
    assert (command(f"{verb} sphere --size 3 --generations 2")[0], given) == (0, [None])


def test_only_a_gasom_gets_a_plot_of_visits(tmp_path):
    result = es.run(es.problems.sphere(3), es.DES(), generations=2)
    folder.write(tmp_path, result.replace(state=SimpleNamespace(search=SimpleNamespace(visits=3))))
    assert not (tmp_path / "visits.png").exists()
    algorithm = es.GASOM(population=6, map_rows=2, map_columns=2, training_samples=20, epochs=1)
    folder.write(tmp_path, es.run(es.Problem(lambda x: x.sum(), es.Bits(8)), algorithm, generations=1))
    assert (tmp_path / "visits.png").exists()


def test_list_is_drawn_from_the_algorithms(command):
    assert all(f"  {name} " in command("list")[1] for name in [*catalogue(), "rastrigin"])
    assert "One of: one_point, two_point, uniform." in command("list ga")[1]
    assert all(field.metadata["help"] for kind in catalogue().values() for field in dataclasses.fields(kind))
