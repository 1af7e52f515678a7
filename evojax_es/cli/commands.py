"""The subcommands."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from evojax_es.analysis.sweep import load, sweep
from evojax_es.cli import arguments, catalog, folder, output
from evojax_es.running.budget import Budget
from evojax_es.running.defaults import default_algorithm
from evojax_es.running.foreman import Interrupted
from evojax_es.running.grid import with_fields
from evojax_es.running.run import run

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


def _report(context: typer.Context, names: list[str], work: Callable[..., Any], **options: Any) -> None:
    """Do the work that the command's options describe, and print and save what comes of it."""
    given = context.params
    options |= {field.name: given[field.name] for field in dataclasses.fields(Budget)}
    out = given["out"] and Path(given["out"])
    # What the user's own code prints must not mix with the answer.
    with contextlib.redirect_stdout(sys.stderr):
        problem = arguments.problem_from(given["name"], given["size"])
        chosen = [arguments.algorithm_from(name) for name in names] or [default_algorithm(problem.prepare()[0])]
        chosen = [with_fields(algorithm, arguments.settings(given["settings"] or [])) for algorithm in chosen]
        options |= {"devices": given["devices"], "progress": given["progress"], "checkpoint": folder.checkpoint_in(out)}
        try:
            done, was_interrupted = work(problem, chosen if work is sweep else chosen[0], **options), False
        except Interrupted as interruption:
            done, was_interrupted = interruption.result, True
    print(output.of(done, given["as_json"]))
    if was_interrupted:
        print("evojax-es: interrupted" + "; the same command goes on from here" * bool(out), file=sys.stderr)
        raise typer.Exit(130)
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
