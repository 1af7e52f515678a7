"""The subcommands."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from evojax_es.cli import arguments, catalog, errors, folder, output
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.problem import Problem
from evojax_es.evaluation import precision
from evojax_es.loop.budget import Budget
from evojax_es.loop.result import Result
from evojax_es.running.checkpoints import file as checkpoint
from evojax_es.running.defaults import default_algorithm
from evojax_es.running.run import run
from evojax_es.study.grid import with_fields
from evojax_es.study.sweep import Sweep, load, sweep

app = typer.Typer(help="Evolutionary optimization in JAX.", add_completion=False, rich_markup_mode=None)

ProblemName = Annotated[
    str, typer.Argument(metavar="PROBLEM", help="A built-in name such as rastrigin, file.py:name, or file.cnf.")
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
_FIELDS = (
    "`evojax-es list` names the algorithms and problems, and `evojax-es list NAME` explains an algorithm's fields."
)


def _algorithms(problem: Problem, names: list[str], given: dict[str, Any]) -> list[Algorithm] | None:
    """`None` leaves the choice to `run` or `sweep`."""
    settings, chosen = arguments.settings(given["settings"] or []), list(map(arguments.algorithm_from, names))
    if settings and not chosen:
        saved = given["out"] and Path(given["out"], folder.SAVED)
        stored = checkpoint.read(saved) if saved and saved.exists() else {}
        budget = stored.get("default_budget", Budget(evaluations=given["evaluations"]).evaluations)
        chosen = [default_algorithm(precision.prepare(problem).task, budget)]
    return [with_fields(algorithm, settings) for algorithm in chosen] or None


def _report(context: typer.Context, names: list[str], work: Callable[..., Any], **options: Any) -> None:
    """Do the work that the command's options describe, and print and save what comes of it."""
    given = context.params
    options |= {field.name: given[field.name] for field in dataclasses.fields(Budget)}
    options |= {"devices": given["devices"], "progress": given["progress"]}
    out, problem = given["out"] and Path(given["out"]), None
    try:
        # What the user's own code prints must not mix with the answer.
        with contextlib.redirect_stdout(sys.stderr):
            problem = arguments.problem_from(given["name"], given["size"])
            chosen = _algorithms(problem, names, given)
            algorithm = chosen[0] if chosen and work is run else chosen
            done = work(problem, algorithm, checkpoint=folder.checkpoint_in(out), **options)
    except (Exception, KeyboardInterrupt) as error:
        if isinstance(so_far := getattr(error, "result", None), Result | Sweep):
            print(output.of(so_far, given["as_json"]))
        going_on = errors.how_to_go_on(out and out / folder.SAVED)
        if isinstance(error, KeyboardInterrupt):
            print("evojax-es: interrupted.", going_on, file=sys.stderr)
            raise typer.Exit(130) from None
        if not errors.is_users(error):
            raise
        advice = f"your code raised an exception. {going_on} For a design that cannot be evaluated, return NaN."
        summary = f"{given['name']} could not be loaded." if problem is None else advice
        print(f"{errors.users_traceback(error)}evojax-es: {summary}", file=sys.stderr)
        raise typer.Exit(1) from None
    print(output.of(done, given["as_json"]))
    if out and not jax.process_index():
        folder.write(out, done)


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
    progress: Progress = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Optimize a problem once."""
    _report(context, [algorithm] if algorithm else [], run, seed=seed)


@app.command("sweep", epilog=_FIELDS)
def sweep_command(
    context: typer.Context,
    name: ProblemName,
    size: Size = None,
    algorithm: Annotated[list[str] | None, typer.Option(help="Repeatable. By default, one that suits.")] = None,
    settings: Settings = None,
    grid: Annotated[list[str] | None, typer.Option(metavar="FIELD=V1,V2", help="Sweep a field; repeatable.")] = None,
    seeds: Annotated[int, typer.Option(help="The runs of each configuration.")] = 1,
    generations: Generations = None,
    evaluations: Evaluations = None,
    target: Target = None,
    patience: Patience = None,
    seconds: Seconds = None,
    devices: Devices = None,
    progress: Progress = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Compare algorithms and their settings over many seeds."""
    _report(context, algorithm or [], sweep, grid=arguments.assignments("--grid", grid or []), seeds=seeds)


@app.command("show")
def show_command(
    path: Annotated[Path, typer.Argument(metavar="DIR", help="A folder from --out, or a saved file.")],
    as_json: Json = False,
) -> None:
    """Print a saved run or sweep, finished or not."""
    print(output.of(load(path / folder.SAVED if path.is_dir() else path), as_json))


@app.command("list")
def list_command(name: Annotated[str | None, typer.Argument(help="An algorithm.")] = None) -> None:
    """List the algorithms and problems, or one algorithm's fields."""
    print(catalog.everything() if name is None else catalog.fields_of(name))
