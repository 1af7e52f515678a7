"""A sweep: configurations times seeds, and its results."""

__lazy_modules__ = ["matplotlib.axes", "pandas"]

import collections
import contextlib
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from evojax_es.core import uint64
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.arrays import map_arrays
from evojax_es.core.fields import refusal
from evojax_es.core.node import describe
from evojax_es.core.problem import Problem
from evojax_es.evaluation.processes import executor_for
from evojax_es.loop.opening import result_from
from evojax_es.running import sharing
from evojax_es.running.block import Outcome
from evojax_es.running.checkpoints import file as checkpoint
from evojax_es.running.checkpoints import naming
from evojax_es.running.plan import Plan, narrowest
from evojax_es.running.scheduler import Scheduler
from evojax_es.running.seeds import words_of_seeds
from evojax_es.running.setup import Configurations, Setup
from evojax_es.storage import archive
from evojax_es.study import metrics, plots, problems, summary, tables
from evojax_es.study.entries import Entry
from evojax_es.study.grid import Grid, expand
from evojax_es.study.problems import checked_problems
from evojax_es.study.runs import Runs
from evojax_es.study.study import Study
from evojax_es_kernels.platform import is_tracing


def sweep(
    problem: Problem | Mapping[str, Problem],
    algorithm: Algorithm | Sequence[Algorithm] | None = None,
    *,
    grid: Grid | Sequence[Grid] | None = None,
    samples: int | None = None,
    seeds: int | Iterable[Any] = 1,
    progress: bool | None = None,
    **options: Any,
) -> Any:
    """Run every configuration with every seed, in lockstep.

    Args:
        problem: What to optimize. A dict of problems by name gives a `Study`, and a single one a `Sweep`.
        algorithm: One or a list. By default, the one that `run` picks.
        grid: A dict from field names to lists of values, or a list of such dicts. Dotted names reach nested fields.
            A `Real`, an `Integer` or a `Categorical` in place of a list is sampled.
        samples: How many points to draw from the grid's spaces together. Each goes with every listed value.
        seeds: A count, for the seeds from 0 up, or a list.
        progress: Whether to show a bar. By default, at a terminal or in a notebook once the sweep is long.
        **options: The other options of `run`, but for `seed`. `seconds` is for the whole sweep, in equal shares.
            `devices` share out the runs, and are by default all there are.
    """
    return sweep_of_series(None, problem, algorithm, grid, samples, seeds, progress, options)


class Series(NamedTuple):
    """What sweeps that follow each other share, so that the later ones trace and compile nothing."""

    runs_per_program: int  # all blocks are sized as for so many
    setups: dict[str, Setup]  # the latest of each problem


@jax.transfer_guard("allow")
def sweep_of_series(
    series: Series | None,
    problem: Problem | Mapping[str, Problem],
    algorithm: Algorithm | Sequence[Algorithm] | None,
    grid: Grid | Sequence[Grid] | None,
    samples: int | None,
    seeds: int | Iterable[Any],
    progress: bool | None,
    options: dict[str, Any],
) -> Any:
    """`sweep`, alone or as one of a series."""
    if is_tracing():
        raise ValueError("sweep needs the host: under jit or vmap, use jax.vmap over run")
    algorithms = algorithm if isinstance(algorithm, Sequence) and not isinstance(algorithm, str) else [algorithm]
    if not algorithms:
        raise refusal("algorithm", algorithm, "an algorithm, or a list of at least one")
    path = options.pop("checkpoint", None)
    runs_per_program, earlier = series or (None, {})
    is_a_study = isinstance(problem, Mapping)
    named = checked_problems(problem) if isinstance(problem, Mapping) else {checkpoint.UNNAMED: problem}

    expanded: list[Configurations] = []

    def configure(chosen: list[Algorithm]) -> Configurations:
        """Once for all problems, unless each has a default algorithm of its own."""
        if not expanded or any(one is None for one in algorithms):
            expanded[:] = [expand(chosen, grid=grid, samples=samples)]
        return expanded[0]

    def set_up(problem: Problem, name: str, file: checkpoint.Checkpoint | None = None) -> Setup:
        own = problems.options_for(problem, named, options)
        return Setup(
            problem, algorithms, configure, checkpoint=file, stored_as=name, traced_by=earlier.get(name), **own
        )

    def is_shared(setups: list[Setup]) -> bool:
        return sharing.is_shared(narrowest(setups), is_a_sweep=True)

    with contextlib.ExitStack() as stack:
        pool = executor_for(named.values(), options.get("workers"), options.get("executor"))
        options = options | {"executor": stack.enter_context(pool)}
        file = stack.enter_context(checkpoint.opened(path, lambda: is_shared(problems.set_up_all(named, set_up))))
        with_file = partial(set_up, file=file)
        setups = problems.set_up_all(naming.matched(named, file, with_file), with_file)
        earlier |= {setup.name: setup for setup in setups}
        words = words_of_seeds(seeds, len(setups) * len(setups[0].configurations), shared := is_shared(setups))
        resolved = [[setup.resolve(one) for one, _ in setup.configurations] for setup in setups]
        each = [_about(setup, own, words) for setup, own in zip(setups, resolved, strict=True)]
        about: dict[str, Any] = {"sweep": each[0]}
        if is_a_study:
            rows = zip(named, setups, each, strict=True)
            about = {"study": {name: problems.facts(setup) | {"sweep": one} for name, setup, one in rows}}
        plan = Plan(setups, [one for own in resolved for one in own], words, runs_per_program)
        scheduler = Scheduler(plan, progress, about)
        return scheduler.run(lambda blocks, status: _results(about, [one.outcome(status) for one in blocks], shared))


def _about(setup: Setup, resolved: list[Algorithm], words: np.ndarray) -> dict[str, Any]:
    allowed = {setup.planned(one) for one in resolved}
    is_common = len(allowed) == 1 and setup.budget.generations is None and setup.budget.seconds is None
    return {
        "configurations": [{name: _plain(value) for name, value in one.items()} for _, one in setup.configurations],
        "seeds": uint64.read(words),
        "target": None if setup.budget.target is None else float(setup.budget.target),
        "budget": allowed.pop() if is_common else None,
    }


def _results(about: dict[str, Any], outcomes: list[Outcome], is_shared: bool = False) -> "Sweep | Study":
    """In a study's blocks, the configurations are counted on from problem to problem."""
    if "study" not in about:
        return Sweep(outcomes, is_shared=is_shared, **about["sweep"])
    count, parts = _configurations_each(about), collections.defaultdict(list)
    for places, results in outcomes:
        for problem in np.unique(owners := places[:, 0] // count).tolist():
            own = map_arrays(itemgetter(owners == problem), Outcome(places - [problem * count, 0], results))
            parts[problem].append(own)
    entries = {}
    for problem, (name, facts) in enumerate(about["study"].items()):
        sweep = Sweep(parts[problem], is_shared=is_shared, **facts["sweep"]) if parts[problem] else None
        entries[name] = Entry(sweep, facts["optimum"], facts["size"])
    return Study(entries)


def _configurations_each(about: dict[str, Any]) -> int:
    return next(len(facts["sweep"]["configurations"]) for facts in about["study"].values() if facts["sweep"])


def _plain(setting: Any) -> Any:
    """An algorithm or a function stands in tables by its name."""
    return setting if setting is None or np.isscalar(setting) else describe(setting)


def load(path: archive.FilePath, like: Any = None) -> Any:
    """Open a saved `Result`, `Sweep` or `Study`, or a checkpoint, with NumPy arrays.

    Dicts, lists and tuples come back as they were. Other pytrees, `state` among them, come back as dicts of leaves by
    path, unless `like` gives their structure: a `Result`, a `State`, the `Problem`, or anything shaped like `x`.
    """
    content = checkpoint.read(path)
    if "map" in content:
        raise ValueError(f"{path} holds a self-organizing map, not runs: open it with es.som.load")
    if not (content.get("sweep") or content.get("study")):
        return result_from(map_arrays(lambda array: array[0, ...], content["blocks"][0]["result"]), like)

    def opened(places: np.ndarray, result: dict[str, Any]) -> Outcome:
        if "study" not in content or not isinstance(like, Mapping) or like.keys() < content["study"].keys():
            return Outcome(places, result_from(result, like))
        name = list(content["study"])[places[0, 0] // _configurations_each(content)]
        return Outcome(places, result_from(result, like.get(name, like)))

    return _results(content, [opened(block["places"], block["result"]) for block in content["blocks"]])


class Sweep(Runs):
    """The results of `sweep`, on the host. Its arrays are indexed by `[configuration, seed]`, and so is the sweep."""

    def __init__(
        self,
        outcomes: list[Outcome],
        configurations: list[dict[str, Any]],
        seeds: np.ndarray,
        target: float | None,
        budget: int | None,
        is_shared: bool = False,
    ) -> None:
        super().__init__((len(configurations), len(seeds)), outcomes)
        self.configurations, self.seeds, self.target = configurations, seeds, target
        self.budget = budget  # the evaluations that every run was allowed, if they were the same and the only limit
        self.is_shared = is_shared  # several hosts made it together, and each has it

    def __repr__(self) -> str:
        return f"Sweep({tables.counted(self.shape)})"

    def save(self, path: archive.FilePath) -> None:
        """Write the whole sweep to a file, which `load` opens."""
        archive.write(path, {"sweep": self.about, "blocks": self.plain_blocks()}, self.is_shared)

    @property
    def about(self) -> dict[str, Any]:
        """What a file says of it."""
        return {name: getattr(self, name) for name in ("configurations", "seeds", "target", "budget")}

    def plain_blocks(self, first: int = 0) -> list[dict[str, Any]]:
        """Its runs as files hold them, with the configurations counted from this one."""
        return [{"places": np.add(places, [first, 0]), "result": results.plain()} for places, results in self.outcomes]

    def table(self) -> pd.DataFrame:
        """A row for each run, with a column for each named objective, named constraint and scalar `aux`.

        With several objectives, those are the front's best values, and constraints and `aux` are means over the front.
        """
        return tables.of_runs(self, self.configurations, self.seeds)

    def summary(
        self,
        *,
        target: float | None = None,
        evaluations: int | None = None,
        level: float = 0.05,
        metric: str | None = None,
        maximize: bool | None = None,
    ) -> pd.DataFrame:
        """A row for each configuration: statistics of `f` or of the hypervolume over all seeds, and a verdict.

        Args:
            target: For the success rate and the expected evaluations. By default, the sweep's own.
            evaluations: Where to compare the runs. By default, at the most that all were allowed.
            level: The most chance of calling any configuration worse that is not. Intervals cover 1 − `level`.
            metric: What to compare instead: the name of a tracked scalar, an algorithm's reading or a scalar `aux`.
            maximize: Whether more of the metric is better. By default, as for the first objective.
        """
        found = metrics.find(self, metric, maximize)
        target = self.target if target is None and not found else target
        columns = summary.columns(self, self.budget, target, evaluations, level, found)
        return tables.frame(self.configurations, 1, columns)

    def plot(self, ax: Axes | None = None, *, metric: str | None = None, maximize: bool | None = None) -> Axes:
        """`plots.convergence`, or with several objectives and no metric `plots.fronts`."""
        if self.several_objectives and metric is None and maximize is None:
            return plots.fronts(self, ax=ax)
        return plots.convergence(self, metric=metric, maximize=maximize, ax=ax)
