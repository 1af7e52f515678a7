"""A sweep: configurations times seeds, and its results."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from evojax_es.core import uint64
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.arrays import map_arrays
from evojax_es.core.fields import refusal
from evojax_es.core.layout import Layout
from evojax_es.core.node import describe
from evojax_es.core.problem import Problem
from evojax_es.loop.result import Result
from evojax_es.loop.status import Status
from evojax_es.running import sharing
from evojax_es.running.block import Block, Outcome
from evojax_es.running.checkpoints import file as checkpoint
from evojax_es.running.interrupts import Interrupted
from evojax_es.running.plan import Plan
from evojax_es.running.scheduler import Scheduler
from evojax_es.running.seeds import words_of_seeds
from evojax_es.running.setup import Setup
from evojax_es.storage import archive
from evojax_es.study import metrics, plots, summary, tables
from evojax_es.study.entries import Entry
from evojax_es.study.grid import Grid, expand
from evojax_es.study.runs import Runs
from evojax_es.study.study import Study
from evojax_es_kernels.platform import is_tracing

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@jax.transfer_guard("allow")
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
    if is_tracing():
        raise ValueError("sweep needs the host: under jit or vmap, use jax.vmap over run")
    algorithms = algorithm if isinstance(algorithm, Sequence) and not isinstance(algorithm, str) else [algorithm]
    if not algorithms:
        raise refusal("algorithm", algorithm, "an algorithm, or a list of at least one")
    path, configure = options.pop("checkpoint", None), partial(expand, grid=grid, samples=samples)
    named = checked_problems(problem) if isinstance(problem, Mapping) else {"": problem}
    first = partial(Setup, next(iter(named.values())), algorithms, configure, **options)
    seeds = list(seeds) if isinstance(seeds, Iterator) and isinstance(problem, Mapping) else seeds

    def one(problem: Problem, file: checkpoint.Checkpoint | None, **changes: Any) -> Sweep:
        setup = Setup(problem, algorithms, configure, checkpoint=file, **options | changes)
        is_shared = sharing.is_shared(setup, is_a_sweep=True)
        words = words_of_seeds(seeds, len(setup.configurations) * len(named), is_shared)
        resolved = [setup.resolve(one) for one, _ in setup.configurations]
        allowed = {setup.planned(one) for one in resolved}
        is_common = len(allowed) == 1 and setup.budget.generations is None and setup.budget.seconds is None
        about = {
            "configurations": [{name: _plain(value) for name, value in one.items()} for _, one in setup.configurations],
            "seeds": uint64.read(words),
            "target": None if setup.budget.target is None else float(setup.budget.target),
            "budget": allowed.pop() if is_common else None,
        }

        def wrap(blocks: list[Block], unfinished: Status) -> Sweep:
            return Sweep([block.outcome(unfinished) for block in blocks], is_shared=is_shared, **about)

        return Scheduler(Plan(setup, resolved, words), progress, about).run(wrap)

    with checkpoint.opened(path, lambda: sharing.is_shared(first(), is_a_sweep=True)) as file:
        if file and file.content and ("study" in file.content) != isinstance(problem, Mapping):
            raise ValueError(
                f"{path} is a checkpoint of another kind of call, so it is left as it is: use another path"
            )
        if not isinstance(problem, Mapping):
            return one(problem, file)
        about, sweeps = {name: _about(problem) for name, problem in named.items()}, dict[str, Sweep]()
        share = {"seconds": options["seconds"] / len(named)} if options.get("seconds") else {}
        for name in named:
            try:
                sweeps[name] = one(named[name], file and _Part(file, name, about), **share)
            except BaseException as error:
                if isinstance(so_far := getattr(error, "result", None), Sweep):
                    sweeps[name] = so_far
                if sweeps:
                    result = _study(about, sweeps)
                    if isinstance(error, KeyboardInterrupt):
                        raise Interrupted(result) from None
                    vars(error)["result"] = result
                raise
        return _study(about, sweeps)


def checked_problems(problems: Mapping[Any, Any]) -> dict[str, Problem]:
    """A dict of problems by name, or an error."""
    if not problems:
        raise refusal("problem", problems, "a Problem, or a dict of at least one")
    for name, problem in problems.items():
        if not isinstance(name, str) or not name:
            raise TypeError(f'the problems must be named by texts, such as "f1", got {name!r}')
        if not isinstance(problem, Problem):
            raise TypeError(f"problem {name!r} must be a Problem(objective, space), got {problem!r}")
    return dict(problems)


def _about(problem: Problem) -> dict[str, Any]:
    has_one = problem.optimum is not None and np.size(problem.optimum) == 1
    optimum = float(np.ravel(problem.optimum)[0]) if has_one else None
    return {"optimum": optimum, "size": int(Layout.of(problem.space).count())}


def _study(about: dict[str, Any], sweeps: Mapping[str, "Sweep"]) -> Study:
    return Study({name: Entry(sweeps.get(name), **facts) for name, facts in about.items()})


class _Part(checkpoint.Checkpoint):
    """One problem's part of a study's checkpoint."""

    def __init__(self, file: checkpoint.Checkpoint, name: str, about: dict[str, Any]) -> None:
        file.content = (file.content or {"identity": None, "sweeps": {}}) | {"study": about}
        super().__init__(file.path, file.content["sweeps"].get(name), is_ours=False)
        self._file, self._name, self._whole = file, name, file.content

    def is_due(self, a_block_has_ended: bool) -> bool:
        return self._file.is_due(a_block_has_ended)

    def save(self, content: Callable[[], dict[str, Any]]) -> None:
        self._whole["sweeps"][self._name] = content()
        self._file.save(lambda: self._whole)


def _plain(setting: Any) -> Any:
    """An algorithm or a function stands in tables by its name."""
    return setting if setting is None or np.isscalar(setting) else describe(setting)


def load(path: archive.FilePath, like: Any = None) -> Any:
    """Open a saved `Result`, `Sweep` or `Study`, or a checkpoint, with NumPy arrays.

    Dicts, lists and tuples come back as they were. Other pytrees, `state` among them, come back as dicts of leaves by
    path, unless `like` gives their structure: a `Result`, a `State`, the `Problem`, or anything shaped like `x`.
    """
    content = checkpoint.read(path)
    if "study" in content:
        likes = like if isinstance(like, Mapping) and like.keys() >= content["study"].keys() else {}
        sweeps = {name: _sweep_of(one, likes.get(name, like)) for name, one in content["sweeps"].items()}
        return _study(content["study"], sweeps)
    if content["sweep"] is None:
        return Result.from_plain(map_arrays(lambda array: array[0, ...], content["blocks"][0]["result"]), like)
    return _sweep_of(content, like)


def _sweep_of(content: dict[str, Any], like: Any) -> "Sweep":
    outcomes = [Outcome(block["places"], Result.from_plain(block["result"], like)) for block in content["blocks"]]
    return Sweep(outcomes, **content["sweep"])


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
        archive.write(path, self.plain(), self.is_shared)

    def plain(self) -> dict[str, Any]:
        """The sweep as files hold it."""
        about = {name: getattr(self, name) for name in ("configurations", "seeds", "target", "budget")}
        blocks = [{"places": places, "result": results.plain()} for places, results in self.outcomes]
        return {"sweep": about, "blocks": blocks}

    def table(self) -> "pd.DataFrame":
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
    ) -> "pd.DataFrame":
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

    def plot(self, ax: "Axes | None" = None, *, metric: str | None = None, maximize: bool | None = None) -> "Axes":
        """`plots.convergence`, or with several objectives and no metric `plots.fronts`."""
        if self.several_objectives and metric is None and maximize is None:
            return plots.fronts(self, ax=ax)
        return plots.convergence(self, metric=metric, maximize=maximize, ax=ax)
