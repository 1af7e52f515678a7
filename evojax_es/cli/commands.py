"""The subcommands."""

import contextlib
import dataclasses
import sys
from typing import Annotated, Any

import typer

from evojax_es.analysis.sweep import sweep
from evojax_es.cli import arguments, output
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.problem import Problem
from evojax_es.running.budget import Budget
from evojax_es.running.grid import with_fields
from evojax_es.running.preparation import default_algorithm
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
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]


def _budget(context: typer.Context) -> dict[str, Any]:
    return {field.name: context.params[field.name] for field in dataclasses.fields(Budget)}


def _algorithms(problem: Problem, names: list[str], settings: list[str] | None) -> list[Algorithm]:
    chosen = [arguments.algorithm_from(name) for name in names] or [default_algorithm(problem.prepare()[0])]
    return [with_fields(algorithm, arguments.settings(settings or [])) for algorithm in chosen]


@app.command("run")
def run_command(
    context: typer.Context,
    name: ProblemName,
    size: Size = None,
    algorithm: Annotated[str | None, typer.Option(help="By default, one that suits the problem.")] = None,
    settings: Settings = None,
    seed: Annotated[int, typer.Option(help="The same seed repeats a run.")] = 0,
    generations: Generations = None,
    evaluations: Evaluations = None,
    target: Target = None,
    patience: Patience = None,
    seconds: Seconds = None,
    as_json: Json = False,
) -> None:
    """Optimize a problem once."""
    # What the user's own code prints must not mix with the answer.
    with contextlib.redirect_stdout(sys.stderr):
        problem = arguments.problem_from(name, size)
        (chosen,) = _algorithms(problem, [algorithm] if algorithm else [], settings)
        text = output.of_run(run(problem, chosen, seed=seed, **_budget(context)), as_json)
    print(text)


@app.command("sweep")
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
    as_json: Json = False,
) -> None:
    """Compare algorithms and their settings over many seeds."""
    with contextlib.redirect_stdout(sys.stderr):
        problem = arguments.problem_from(name, size)
        chosen = _algorithms(problem, algorithm or [], settings)
        results = sweep(
            problem, chosen, grid=arguments.assignments("--grid", grid or []), seeds=seeds, **_budget(context)
        )
    print(output.of_sweep(results, as_json))
