"""Tuning: a race of settings whose rounds are sweeps, and its results."""

__lazy_modules__ = ["pandas"]

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evojax_es.core.algorithm import Algorithm
from evojax_es.core.fields import check_count, refusal
from evojax_es.core.problem import Problem
from evojax_es.loop.status import Status
from evojax_es.running import interrupts
from evojax_es.running.checkpoints import identity
from evojax_es.running.seeds import MOST_RUNS, seed_words
from evojax_es.storage.archive import FilePath
from evojax_es.study import grid, sampling, tables
from evojax_es.study.problems import checked_problems
from evojax_es.study.race import Race, schedule
from evojax_es.study.sweep import Series, Sweep, sweep_of_series

_OPTIONS = ("target", "patience", "x0", "track", "devices", "workers", "executor", "record", "progress")
# With static fields a round is split among programs, so its blocks are smaller, or most of them would be padding.
_MOST_SPLITS = 4
_CALL = "tuning.sha256"


@interrupts.handled(put_off=None)
def tune(
    problems: Problem | Mapping[str, Problem],
    algorithm: Algorithm,
    space: grid.Grid,
    *,
    runs: int,
    evaluations: int,
    seed: int = 0,
    checkpoint: FilePath | None = None,
    **options: Any,
) -> "Tuned":
    """Find good values for an algorithm's fields, by racing settings over seeds and problems.

    Settings are ranked on each problem and seed, so the problems may differ in scale and direction.

    Args:
        problems: One, or a dict of them by name.
        algorithm: The fields that are not in `space` keep their values.
        space: A dict from field names to a `Real`, an `Integer`, a `Categorical`, or a list to choose from.
        runs: The most runs in all. About a ninth of them judge the winner on fresh seeds.
        evaluations: The budget of each run.
        seed: The same seed repeats the tuning.
        checkpoint: A folder that keeps the work done. The same call goes on from it.
        **options: `target`, `patience`, `x0`, `track`, `devices`, `workers`, `executor`, `record` and `progress`,
            as in `sweep`.
            Of runs that reach the target, the one with fewer evaluations is better.

    Example:
        >>> space = {"weight": es.Real(0.1, 1), "crossover_rate": es.Real(0, 1)}
        >>> es.tune(es.problems.rastrigin(10), es.DE(), space, runs=600, evaluations=5000).algorithm
    """
    if unknown := options.keys() - set(_OPTIONS):
        raise TypeError(f"tune takes no {min(unknown)!r}: its other options are {', '.join(_OPTIONS)}")
    if check_count("runs", runs) > MOST_RUNS:
        raise refusal("runs", runs, f"at most {MOST_RUNS:,}")
    options["evaluations"] = check_count("evaluations", evaluations)
    named = checked_problems(problems) if isinstance(problems, Mapping) else None
    axes = _axes(algorithm, space)
    rounds, fresh_seeds = schedule(int(runs), len(named or [problems]))
    generator = np.random.RandomState(np.asarray(seed_words(check_count("seed", seed, at_least=0), is_shared=False)))
    # Far from the seeds 0, 1, 2, …, so that a user's later sweep is on fresh ones too.
    next_seed = int(generator.randint(2**20, 2**30))
    order = generator.permutation(len(named or [problems]))
    splits = min(_count_programs(algorithm, axes), _MOST_SPLITS)
    series = Series(max(1, max(one.settings * one.seeds for one in rounds) // splits), {})
    progress = options.pop("progress", None)
    call = [algorithm, [(name, *axis) for name, axis in axes.items()], list(named or ()), runs, evaluations, seed]
    folder, race = _folder(checkpoint, [*call, options.get("target"), options.get("patience")]), Race(axes, generator)
    tuned = Tuned(algorithm, axes, race)

    def swept(name: str, chosen: Any, field: np.ndarray, seeds: int) -> Any:
        nonlocal next_seed
        points = sampling.settings_at(axes, race.points[field])
        listed = [{name: [value] for name, value in point.items()} for point in points]
        next_seed += seeds
        own = options | {"checkpoint": folder and folder / f"{name}.npz"}
        new_seeds = range(next_seed - seeds, next_seed)
        return sweep_of_series(series, chosen, algorithm, listed, None, new_seeds, progress, own)

    def so_far(error: BaseException) -> Tuned | None:
        if (unfinished := getattr(error, "result", None)) is not None:
            tuned.rounds.append(unfinished)
        return tuned if tuned.rounds else None

    with interrupts.with_result(so_far):
        for index, (width, taken, seeds) in enumerate(rounds):
            field = race.ask(width, rounds_left=len(rounds) - index)
            chosen = _some(named, np.roll(order, -index * taken)[:taken]) if named else problems
            # A small space cannot fill the field, and its settings get more seeds.
            done = swept(f"round-{index}", chosen, field, width * seeds // len(field))
            tuned.rounds.append(done)
            race.tell(np.concatenate([_losses(one) for one in sweeps_of(done)], axis=2))
        tuned.fresh = swept("fresh", problems, race.field[:1], fresh_seeds)
    return tuned


def _axes(algorithm: Any, space: Any) -> dict[str, sampling.Axis]:
    if not isinstance(algorithm, Algorithm):
        raise TypeError(f"algorithm must be one instance such as DE(), got {algorithm!r}")
    if not isinstance(space, Mapping) or not space:
        raise refusal("space", space, "a dict from at least one field's name to a space or a list")
    space = {name: grid.listed_or_space(f"space[{name!r}]", values) for name, values in space.items()}
    listed = {name: sampling.Choices(values, is_ordered=False) for name, values in grid.lists_in(space).items()}
    unsorted = grid.sampled_axes(space, [algorithm]) | listed
    axes = {name: unsorted[name] for name in space}
    # A value that its field does not allow is refused now, and not by some late draw.
    for column, axis in enumerate(axes.values()):
        count = len(axis.values) if isinstance(axis, sampling.Choices) and not axis.is_ordered else 0
        points = np.full((count + 2, len(axes)), 0.5)
        points[:, column] = [1e-9, 1 - 1e-9, *((index + 0.5) / count for index in range(count))]
        for settings in sampling.settings_at(axes, points):
            grid.with_fields(algorithm, settings)
    return axes


def _count_programs(algorithm: Algorithm, axes: Mapping[str, sampling.Axis]) -> int:
    """For one problem."""
    return math.prod(
        len(axis.values)
        for name, axis in axes.items()
        if isinstance(axis, sampling.Choices) and (name == "inner" or sampling.role_of(name, [algorithm]).is_static)
    )


def _folder(checkpoint: Any, call: Any) -> Path | None:
    """Each round's file knows its problems, but would take another call's settings for more of the same sweep."""
    if checkpoint is None:
        return None
    if not isinstance(checkpoint, str | os.PathLike) or Path(checkpoint).is_file():
        raise refusal("checkpoint", checkpoint, "the path of a folder, which gets a file for each round")
    folder, digest = Path(checkpoint), identity.digest(call)
    folder.mkdir(parents=True, exist_ok=True)
    if not has_rounds(folder):
        (folder / _CALL).write_text(digest, encoding="ascii")
    elif not (folder / _CALL).exists() or (folder / _CALL).read_text(encoding="ascii") != digest:
        raise ValueError(f"{folder} is a checkpoint of another tuning, so it is left as it is: use another path")
    return folder


def has_rounds(folder: Path) -> bool:
    """Whether a tuning has saved any work in this folder."""
    return any(folder.glob("round-*.npz"))


def _some(problems: Mapping[str, Problem], places: np.ndarray) -> dict[str, Problem]:
    names = list(problems)
    return {names[place]: problems[names[place]] for place in sorted(places)}


def sweeps_of(done: Any) -> list[Sweep]:
    """A sweep alone, or those that a study has started."""
    if isinstance(done, Sweep):
        return [done]
    return [entry.sweep for entry in done.entries.values() if entry.sweep is not None]


def _losses(runs: Sweep) -> np.ndarray:
    """`[key, setting, seed]`, by the comparison rule. Runs that reached the target come first, the soonest best."""
    value = -runs.hypervolume if runs.several_objectives else runs.signs[0] * runs.f
    reached = runs.status == Status.TARGET
    return np.array([runs.violation, ~reached, np.where(reached, runs.evaluations, np.where(runs.feasible, value, 0))])


class Tuned:
    """The results of `tune`.

    `rounds` has the `Sweep` or `Study` of each round, and `fresh` the winner's on seeds that had no part in choosing
    it. If the tuning was cut short, `fresh` is None, and the winner is the leader so far.
    """

    def __init__(self, untuned: Algorithm, axes: Mapping[str, sampling.Axis], race: Race) -> None:
        self._untuned, self._axes, self._race = untuned, axes, race
        self.rounds: list[Any] = []
        self.fresh: Any = None

    def __repr__(self) -> str:
        return f"Tuned({self.algorithm!r}, {self.runs:,} runs{', unfinished' * (self.fresh is None)})"

    @property
    def settings(self) -> dict[str, Any]:
        """The winner's value of each field in the space. Empty until a round has ended."""
        leader = self._race.points[self._race.field[:1]]
        return sampling.settings_at(self._axes, leader)[0] if self._race.rounds else {}

    @property
    def algorithm(self) -> Algorithm:
        """The algorithm with those values."""
        return grid.with_fields(self._untuned, self.settings)

    @property
    def runs(self) -> int:
        """How many runs were made, the fresh ones included."""
        done = self.rounds if self.fresh is None else [*self.rounds, self.fresh]
        return sum(int(np.count_nonzero(one.evaluations)) for one in done)

    def table(self) -> pd.DataFrame:
        """A row for each setting that raced: the winner, and then the others by how long they lasted.

        `mean_rank` is the share of its rivals that did better in a run. Rivals get stronger from round to round.
        """
        race = self._race
        raced = np.flatnonzero(race.runs)
        ranks = race.rank_sums[raced] / race.runs[raced]
        order = np.lexsort([ranks, -race.last_round[raced], ~np.isin(raced, race.field[:1])])
        columns = {name: getattr(race, name)[raced[order]] for name in ("runs", "first_round", "last_round")}
        settings = grid.shown(sampling.settings_at(self._axes, race.points[raced[order]]))
        return tables.frame(settings, 1, columns | {"mean_rank": ranks[order]})
