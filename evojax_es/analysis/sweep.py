"""A sweep: configurations times seeds, and its results."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from evojax_es import pareto
from evojax_es.analysis import plots, tables
from evojax_es.core import wide
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.fields import check_count, refusal
from evojax_es.core.problem import Problem
from evojax_es.running.blocks import Outcome, run_all
from evojax_es.running.grid import Grid, expand
from evojax_es.running.preparation import Setup, seed_words
from evojax_es.running.result import Result
from evojax_es.running.status import Status
from evojax_es_kernels.platform import is_tracing

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


def sweep(
    problem: Problem,
    algorithm: Algorithm | Sequence[Algorithm] | None = None,
    *,
    grid: Grid | Sequence[Grid] | None = None,
    seeds: int | Iterable[Any] = 1,
    **options: Any,
) -> "Sweep":
    """Run every configuration with every seed, in lockstep.

    Args:
        problem: What to optimize.
        algorithm: One or a list. By default, the one that `run` picks.
        grid: A dict from field names to lists of values, or a list of such dicts. Dotted names reach nested fields.
        seeds: A count, for the seeds from 0 up, or a list.
        **options: The options of `run`, but for `seed`. `seconds` is for the whole sweep, in equal shares.
    """
    if is_tracing():
        raise ValueError("sweep needs the host: under jit or vmap, use jax.vmap over run")
    setup = Setup(problem, **options)
    algorithms = algorithm if isinstance(algorithm, Sequence) and not isinstance(algorithm, str) else [algorithm]
    if not algorithms:
        raise refusal("algorithm", algorithm, "an algorithm, or a list of at least one")
    configurations = expand([setup.choose(one) for one in algorithms], grid)
    listed = isinstance(seeds, Iterable) and getattr(seeds, "ndim", 1) > 0
    words = np.array([seed_words(seed) for seed in (seeds if listed else range(check_count("seeds", seeds)))])  # type: ignore[union-attr]
    if not len(words):
        raise refusal("seeds", seeds, "a count, or a list of at least one seed")
    outcomes = run_all(setup, [setup.resolve(one.algorithm) for one in configurations], words)
    return Sweep([one.settings for one in configurations], wide.read(words), setup.task.maximize, outcomes)


class Sweep:
    """The results of `sweep`, on the host. Its arrays are indexed by `[configuration, seed]`, and so is the sweep."""

    def __init__(
        self, configurations: list[dict[str, Any]], seeds: np.ndarray, maximize: Sequence[bool], outcomes: list[Outcome]
    ) -> None:
        self.configurations = configurations
        self.seeds = seeds
        self.shape = (len(configurations), len(seeds))
        self._signs = np.where(maximize, -1.0, 1.0)
        self._outcomes = outcomes
        self._block, self._row = np.empty((2, *self.shape), int)
        for block, (places, _) in enumerate(outcomes):
            self._block[*places.T], self._row[*places.T] = block, np.arange(len(places))

    def __getitem__(self, place: tuple[int, int]) -> Result:
        if not isinstance(place, tuple) or np.ndim(self._row[place]):
            raise IndexError(f"a sweep is indexed by [configuration, seed], two integers, got {place!r}")
        row = self._row[place]
        return jax.tree.map(lambda array: array[row], self._outcomes[self._block[place]].results)

    def __repr__(self) -> str:
        return f"Sweep({self.shape[0]} configurations × {self.shape[1]} seeds)"

    def _gather(self, field: Callable[[Result], np.ndarray]) -> np.ndarray:
        """A field of every run. Populations of different sizes are filled up with NaN."""
        parts = [field(results) for _, results in self._outcomes]
        gathered = np.empty(self.shape + max(part.shape[1:] for part in parts), parts[0].dtype)
        if gathered.dtype.kind == "f":
            gathered[...] = np.nan
        for (places, _), part in zip(self._outcomes, parts, strict=True):
            gathered[*places.T, *map(slice, part.shape[1:])] = part
        return gathered

    @property
    def _several(self) -> bool:
        return len(self._signs) > 1

    @functools.cached_property
    def f(self) -> np.ndarray:
        """Each run's `f`. With several objectives, `[configuration, seed, individual, objective]`."""
        return self._gather(lambda results: np.asarray(results.f))

    @functools.cached_property
    def violation(self) -> np.ndarray:
        """Each run's least violation: 0 if it is feasible, and infinite if it failed."""
        return self._gather(lambda results: np.min(np.reshape(results.violation, (len(results.f), -1)), axis=1))

    @property
    def feasible(self) -> np.ndarray:
        """Whether each run found a feasible point."""
        return self.violation == 0

    @functools.cached_property
    def evaluations(self) -> np.ndarray:
        """The evaluations that each run made."""
        return self._gather(lambda results: results.evaluations)

    @functools.cached_property
    def _fronts(self) -> np.ndarray:
        """The minimized values of each run's front, and NaN for the other individuals."""
        if not self._several:
            raise ValueError("hypervolume needs several objectives")
        return self._gather(lambda r: np.where(np.asarray(r.on_front)[..., None], r.f * self._signs, np.nan))

    @functools.cached_property
    def reference(self) -> np.ndarray:
        """The reference point of `hypervolume`: a tenth of the fronts' joint extent beyond their worst values."""
        points = self._fronts[np.isfinite(self._fronts).all(axis=-1)]
        if not len(points):
            return np.full(len(self._signs), np.nan)
        extent = np.ptp(points, axis=0)
        return (points.max(axis=0) + np.where(extent > 0, extent / 10, 1)) * self._signs

    @functools.cached_property
    def hypervolume(self) -> np.ndarray:
        """The hypervolume of each run's front."""
        reference = self.reference * self._signs
        return np.array([[pareto.hypervolume(front, reference) for front in fronts] for fronts in self._fronts])

    @property
    def best(self) -> Result:
        """The best run, by the comparison rule or by hypervolume. Its `algorithm` has its settings."""
        loss = -self.hypervolume if self._several else self.f * self._signs[0]
        configuration, seed = divmod(np.lexsort([loss.ravel(), self.violation.ravel()])[0], self.shape[1])
        return self[configuration, seed]

    def table(self) -> "pd.DataFrame":
        """A row for each run. With several objectives, `f` holds the front's best value of each."""
        names = np.array([str(status) for status in Status])
        columns = {
            "seed": np.broadcast_to(self.seeds, self.shape),
            "f": np.fmin.reduce(self._fronts, axis=2) * self._signs if self._several else self.f,
            "feasible": self.feasible,
            "evaluations": self.evaluations,
            "status": names[self._gather(lambda results: np.asarray(results.status_code))],
        }
        return tables.runs(self.configurations, columns | ({"hypervolume": self.hypervolume} if self._several else {}))

    def summary(self) -> "pd.DataFrame":
        """A row for each configuration: the median, quartiles and best of `f` or of the hypervolume, over all seeds.

        A run that found nothing feasible counts as infinitely bad, or as no hypervolume.
        """
        sign = -1.0 if self._several else self._signs[0]
        values = self.hypervolume if self._several else np.where(self.feasible, self.f, sign * np.inf)
        return tables.summary(self.configurations, values, sign, self.feasible, self.evaluations)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each configuration's convergence, as median and quartiles. With several objectives, its median front."""
        labels = [tables.label(settings) for settings in self.configurations]
        if self._several:
            medians = np.argsort(self.hypervolume, axis=1)[:, self.shape[1] // 2]
            return plots.fronts(ax, labels, [self[index, seed].front()[1] for index, seed in enumerate(medians)])
        sign = self._signs[0]
        best = self._gather(lambda r: np.where(r.history.violation == 0, r.history.best, sign * np.inf))
        return plots.convergence(ax, labels, self._gather(lambda results: results.history.evaluations), best, sign)
