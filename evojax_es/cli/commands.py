"""The subcommands."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

from evojax_es.algorithms.auto.resources import Resources
from evojax_es.cli import arguments, catalog, errors, folder, output
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.problem import Problem
from evojax_es.evaluation import precision
from evojax_es.loop.budget import Budget
from evojax_es.loop.result import Result
from evojax_es.loop.status import Status
from evojax_es.running.checkpoints import file as checkpoint
from evojax_es.running.checkpoints import store
from evojax_es.running.run import run
from evojax_es.running.setup import default_algorithm, resources_in
from evojax_es.storage.sheets import write_csv
from evojax_es.study import ioh
from evojax_es.study.grid import with_fields
from evojax_es.study.study import Study
from evojax_es.study.sweep import load, sweep
from evojax_es.study.tune import tune

app = typer.Typer(help="Evolutionary optimization in JAX.", add_completion=False, rich_markup_mode=None)

ProblemName = Annotated[
    str, typer.Argument(metavar="PROBLEM", help="A built-in name such as rastrigin, file.py:name, or file.cnf.")
]
ProblemNames = Annotated[
    list[str],
    typer.Argument(
        metavar="PROBLEM...", help="One or more: rastrigin, file.py:name, file.cnf, or a range such as bbob_f1-5_i1-3."
    ),
]
Size = Annotated[int | None, typer.Option(help="The number of variables, for a problem that scales.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="FIELD=VALUE", help="Set a field; repeatable.")]
Generations = Annotated[int | None, typer.Option(help="The most generations after the initial population.")]
Evaluations = Annotated[float | None, typer.Option(metavar="COUNT", help="The most evaluations in a run.")]
Target = Annotated[float | None, typer.Option(help="Stop at a feasible value at least this good.")]
Patience = Annotated[int | None, typer.Option(help="Stop after this many generations without improvement.")]
Seconds = Annotated[float | None, typer.Option(help="Stop after this much time, not counting compilation.")]
Devices = Annotated[int | None, typer.Option(help="How many devices. By default one for a run, and all for a sweep.")]
Progress = Annotated[bool | None, typer.Option(help="The progress bar. By default, at a terminal.", show_default=False)]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Save the result, tables and plots. The same command resumes it.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]
Export = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Write the histories in IOHprofiler's format, into a new folder.")
]
Workers = Annotated[int | None, typer.Option(help="So many processes evaluate a host objective.")]
Known = Annotated[Path | None, typer.Option(metavar="CSV", help="Earlier designs and their results, at no cost.")]
Starts = Annotated[Path | None, typer.Option("--x0", metavar="CSV", help="Designs to evaluate first.")]
_ON_FAILURES = "For a design that cannot be evaluated, return NaN, or name the exception in Problem(catch=)."
_FIELDS = (
    "`evojax-es list` names the algorithms and problems, and `evojax-es list NAME` explains an algorithm's fields."
)


def _algorithms(
    problem: Problem | dict[str, Problem], names: list[str], given: dict[str, Any]
) -> list[Algorithm] | None:
    """`None` leaves the choice to `run` or `sweep`."""
    settings, chosen = arguments.settings(given["settings"] or []), list(map(arguments.algorithm_from, names))
    if settings and not chosen:
        if not isinstance(problem, Problem):
            raise ValueError("each problem of a study has a default algorithm of its own, so --set needs --algorithm")
        saved = given["out"] and Path(given["out"], folder.SAVED)
        headers = checkpoint.headers_of(checkpoint.read(saved) if saved and saved.exists() else None)
        stored = headers.get(checkpoint.UNNAMED, {})
        resources = (
            resources_in(stored)
            if stored
            else Resources(Budget(evaluations=given["evaluations"]).evaluations, given["workers"] or 1)
        )
        chosen = [default_algorithm(precision.prepare(problem).task, resources)]
    return [with_fields(algorithm, settings) for algorithm in chosen] or None


def _problem(given: dict[str, Any]) -> Problem | dict[str, Problem]:
    """Several make a study, and so does one that is to be exported."""
    if "name" in given:
        return arguments.problem_from(given["name"], given["size"])
    named = arguments.problems_from(given["problems"], given["size"])
    return named if len(named) > 1 or given.get("export") else named.popitem()[1]


def _check_exportable(problems: dict[str, Problem]) -> None:
    """Before any work. Of the instances of one function, one is traced."""
    for name, problem in {id(one.objective): (name, one) for name, one in problems.items()}.values():
        if precision.prepare(problem).task.has_front:
            raise ValueError(f"{name} has several objectives, and --export needs one")


def _report(context: typer.Context, names: list[str], work: Callable[..., Any], **options: Any) -> Any:
    """Do the work that the command's options describe, and print and save what comes of it."""
    given = context.params
    options |= {field.name: given[field.name] for field in dataclasses.fields(Budget) if field.name in given}
    options |= {name: given[name] for name in ("devices", "progress", "workers", "known", "x0") if name in given}
    out, problem = given["out"] and Path(given["out"]), None
    saved = out and out / (folder.ROUNDS if work is tune else folder.SAVED)
    try:
        # What the user's own code prints must not mix with the answer.
        with contextlib.redirect_stdout(sys.stderr):
            problem = _problem(given)
            if isinstance(problem, dict) and given.get("export"):
                _check_exportable(problem)
            chosen = _algorithms(problem, names, given)
            algorithm = chosen[0] if chosen and work is not sweep else chosen
            done = work(problem, algorithm, checkpoint=saved and folder.claim(saved), **options)
    except (Exception, KeyboardInterrupt) as error:
        if isinstance(so_far := getattr(error, "result", None), output.Work):
            print(output.of(so_far, given["as_json"]))
            if out and getattr(so_far, "record", None):
                write_csv(so_far.table(), out / folder.EVALUATIONS)
        going_on = errors.how_to_go_on(saved)
        if isinstance(error, KeyboardInterrupt):
            print("evojax-es: interrupted.", going_on, file=sys.stderr)
            raise typer.Exit(130) from None
        if not errors.is_users(error):
            raise
        advice = f"your code raised an exception. {going_on} {_ON_FAILURES}"
        summary = (
            f"{given.get('name') or ' or '.join(given['problems'])} could not be loaded." if problem is None else advice
        )
        print(f"{errors.users_traceback(error)}evojax-es: {summary}", file=sys.stderr)
        raise typer.Exit(1) from None
    print(output.of(done, given["as_json"]))
    if out and not jax.process_index():
        folder.write(out, done)
    return done


@app.command("run", epilog=_FIELDS)
def run_command(
    context: typer.Context,
    name: ProblemName,
    size: Size = None,
    algorithm: Annotated[
        str | None, typer.Option(help="Such as MMES or GPS(ELOOMS). By default, one that suits.")
    ] = None,
    settings: Settings = None,
    seed: Annotated[int, typer.Option(help="The same seed repeats a run.")] = 0,
    generations: Generations = None,
    evaluations: Evaluations = None,
    target: Target = None,
    patience: Patience = None,
    seconds: Seconds = None,
    devices: Devices = None,
    workers: Workers = None,
    known: Known = None,
    x0: Starts = None,
    progress: Progress = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Optimize a problem once."""
    _report(context, [algorithm] if algorithm else [], run, seed=seed)


@app.command("sweep", epilog=_FIELDS)
def sweep_command(
    context: typer.Context,
    problems: ProblemNames,
    size: Size = None,
    algorithm: Annotated[list[str] | None, typer.Option(help="Repeatable. By default, one that suits.")] = None,
    settings: Settings = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=V1,V2", help="Sweep a field, or sample it from LOW:HIGH or LOW:HIGH:log; repeatable."
        ),
    ] = None,
    samples: Annotated[int | None, typer.Option(help="How many settings to draw from the grid's ranges.")] = None,
    seeds: Annotated[int, typer.Option(help="The runs of each configuration.")] = 1,
    generations: Generations = None,
    evaluations: Evaluations = None,
    target: Target = None,
    patience: Patience = None,
    seconds: Seconds = None,
    devices: Devices = None,
    workers: Workers = None,
    known: Known = None,
    x0: Starts = None,
    progress: Progress = None,
    out: Out = None,
    export: Export = None,
    as_json: Json = False,
) -> None:
    """Compare algorithms and their settings over many seeds, on one problem or several."""
    if export:
        ioh.check_is_free(export)
    fields = arguments.assignments("--grid", grid or [])
    done = _report(context, algorithm or [], sweep, grid=fields, samples=samples, seeds=seeds)
    if export:
        done.export(export)


@app.command("tune", epilog=_FIELDS)
def tune_command(
    context: typer.Context,
    problems: ProblemNames,
    algorithm: Annotated[str, typer.Option(help="Such as DE or Restarts(CMAES).")],
    space: Annotated[
        list[str],
        typer.Option(metavar="FIELD=LOW:HIGH", help="Tune a field; also LOW:HIGH:log, or V1,V2; repeatable."),
    ],
    runs: Annotated[int, typer.Option(help="The most runs in all.")],
    evaluations: Annotated[float, typer.Option(metavar="COUNT", help="The evaluations of each run.")],
    size: Size = None,
    settings: Settings = None,
    seed: Annotated[int, typer.Option(help="The same seed repeats the tuning.")] = 0,
    target: Target = None,
    patience: Patience = None,
    devices: Devices = None,
    workers: Workers = None,
    x0: Starts = None,
    progress: Progress = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Find good settings for an algorithm, by racing them over seeds and problems."""
    _report(context, [algorithm], tune, space=arguments.assignments("--space", space), runs=runs, seed=seed)


@app.command("show")
def show_command(
    path: Annotated[Path, typer.Argument(metavar="DIR", help="A folder from --out, or a saved file.")],
    export: Export = None,
    as_json: Json = False,
) -> None:
    """Print a saved run, sweep or study, finished or not, or a tuning's winner."""
    saved = folder.saved_in(path) if path.is_dir() else path
    has_a_store = store.path_beside(saved).exists()
    if has_a_store and not saved.exists():
        print(output.of_store(saved, as_json))
        return
    work = load(saved)
    if isinstance(work, Result) and work.status == Status.INTERRUPTED and checkpoint.is_in_use(saved):
        work = work.replace(status_code=np.int32(Status.RUNNING))
    if export:
        if not isinstance(work, Study):
            raise ValueError(f"--export needs a study, which sweep makes of several problems, and {path} is not one")
        work.export(export)
    print(output.of(work, as_json))
    is_unfinished = work.status in (Status.RUNNING, Status.INTERRUPTED) if isinstance(work, Result) else work.unfinished
    if has_a_store and np.any(is_unfinished) and not as_json:
        print(output.of_store(saved, as_json))


@app.command("list")
def list_command(name: Annotated[str | None, typer.Argument(help="An algorithm.")] = None) -> None:
    """List the algorithms and problems, or one algorithm's fields."""
    print(catalog.everything() if name is None else catalog.fields_of(name))
