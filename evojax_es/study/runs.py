"""The results of all runs of a sweep, as arrays `[configuration, seed]`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from evojax_es import pareto
from evojax_es.core.arrays import map_arrays
from evojax_es.loop.result import Result
from evojax_es.loop.status import Status
from evojax_es.running.block import Outcome


class Runs:
    """A run that an interrupted sweep never started has NaN for its values, and no evaluations."""

    def __init__(self, shape: tuple[int, int], outcomes: Sequence[Outcome]) -> None:
        self.shape, self.outcomes = shape, outcomes
        self.signs = np.where(outcomes[0].results.maximize, -1.0, 1.0)
        self._block, self._row = np.full((2, *shape), -1)
        for block, (places, _) in enumerate(outcomes):
            self._block[*places.T], self._row[*places.T] = block, np.arange(len(places))

    def __getitem__(self, place: tuple[int, int]) -> Result:
        if not isinstance(place, tuple) or np.ndim(self._row[place]):
            raise IndexError(f"a sweep is indexed by [configuration, seed], two integers, got {place!r}")
        if (row := self._row[place]) < 0:
            raise IndexError(f"the sweep was interrupted before it started the run at {place}")
        return map_arrays(lambda array: array[row], self.outcomes[self._block[place]].results)

    def gather(self, field: Callable[[Result], Any], missing: Any = np.nan) -> np.ndarray:
        """A field of every run."""
        return self.place([np.asarray(field(results)) for _, results in self.outcomes], missing)

    def place(self, parts: Sequence[np.ndarray], missing: Any) -> np.ndarray:
        """One array from a part for each of `outcomes`. Populations of different sizes are filled up."""
        gathered = np.full(self.shape + max(part.shape[1:] for part in parts), missing, np.result_type(*parts[:1]))
        for (places, _), part in zip(self.outcomes, parts, strict=True):
            gathered[*places.T, *map(slice, part.shape[1:])] = part
        return gathered

    def gather_named(self, parts: Sequence[Mapping[Any, Any]]) -> dict[Any, np.ndarray]:
        """`place`, name by name. A run that lacks a name has NaN, so only then do whole numbers become floats."""
        gathered = {}
        for name, like in {name: array for part in parts for name, array in part.items()}.items():
            blanks = [np.full((len(places), *like.shape[1:]), np.nan) for places, _ in self.outcomes]
            arrays = [part.get(name, blank) for part, blank in zip(parts, blanks, strict=True)]
            is_whole = np.all(self._row >= 0)
            dtype = np.result_type(*arrays) if is_whole else float
            gathered[name] = self.place([array.astype(dtype) for array in arrays], 0 if is_whole else np.nan)
        return gathered

    @property
    def names(self) -> tuple[str, ...] | None:
        """The objectives' names, if they have any."""
        return self.outcomes[0].results.names

    @property
    def several_objectives(self) -> bool:
        return len(self.signs) > 1

    @property
    def stochastic(self) -> bool:
        """Whether the problem is stochastic and has one objective."""
        return "running_mean" in self.outcomes[0].results.history.values

    @functools.cached_property
    def f(self) -> np.ndarray:
        """Each run's `f`. With several objectives, `[configuration, seed, individual, objective]`."""
        return self.gather(lambda results: results.f)

    @functools.cached_property
    def violation(self) -> np.ndarray:
        """Each run's least violation: 0 if it is feasible, and infinite if it failed."""
        return self.gather(lambda results: np.min(np.reshape(results.violation, (len(results.f), -1)), axis=1), np.inf)

    @property
    def feasible(self) -> np.ndarray:
        """Whether each run found a feasible point."""
        return self.violation == 0

    @functools.cached_property
    def evaluations(self) -> np.ndarray:
        """The evaluations that each run made."""
        return self.gather(lambda results: results.evaluations, 0)

    @functools.cached_property
    def status(self) -> np.ndarray:
        """The number of each run's `Status`."""
        return self.gather(lambda results: results.status_code, Status.INTERRUPTED)

    @property
    def unfinished(self) -> np.ndarray:
        """Whether each run has yet to end."""
        return np.isin(self.status, (Status.INTERRUPTED, Status.RUNNING))

    @functools.cached_property
    def fronts(self) -> np.ndarray:
        """The values of each run's front, and NaN for its other individuals."""
        if not self.several_objectives:
            raise ValueError("fronts and hypervolumes need several objectives")
        return self.gather(lambda results: np.where(np.asarray(results.on_front)[..., None], results.f, np.nan))

    @functools.cached_property
    def reference(self) -> np.ndarray:
        """The reference point of `hypervolume`: a tenth of the fronts' joint extent beyond their worst values."""
        points = self.fronts[np.isfinite(self.fronts).all(axis=-1)] * self.signs
        if not len(points):
            return np.full(len(self.signs), np.nan)
        extent = np.ptp(points, axis=0)
        return (points.max(axis=0) + np.where(extent > 0, extent / 10, 1)) * self.signs

    @functools.cached_property
    def hypervolume(self) -> np.ndarray:
        """The hypervolume of each run's front: exact for all of them, or approximated for all."""
        reference, fronts = self.reference * self.signs, self.fronts * self.signs
        return pareto.hypervolumes(fronts.reshape(-1, *fronts.shape[2:]), reference).reshape(self.shape)

    @property
    def best(self) -> Result:
        """The run with the best answer or hypervolume, whatever it cost. Its `algorithm` has its settings."""
        loss = -self.hypervolume if self.several_objectives else self.f * self.signs[0]
        configuration, seed = divmod(np.lexsort([loss.ravel(), self.violation.ravel()])[0], self.shape[1])
        return self[configuration, seed]

    @functools.cached_property
    def curves(self) -> tuple[np.ndarray, np.ndarray]:
        """The histories' evaluations and best values, which for a stochastic problem are the generations' means."""
        return self.evaluations_logged, self.logged("best")

    @functools.cached_property
    def evaluations_logged(self) -> np.ndarray:
        """The evaluations made by each entry of the histories."""
        return self.gather(lambda results: results.history.evaluations, 0)

    @functools.cached_property
    def generations_logged(self) -> np.ndarray:
        """The generation of each entry of the histories."""
        return self.gather(lambda results: results.history.generations, 0)

    def logged(self, name: str) -> np.ndarray:
        """Values of the objective from the histories: infinitely bad while nothing is feasible, or where all failed."""
        values = self.gather(lambda r: np.where(r.history.violation == 0, getattr(r.history, name), np.nan))
        values[np.isnan(values)] = self.signs[0] * np.inf
        return values
