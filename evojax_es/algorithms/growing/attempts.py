"""One start of a search that is restarted: how it is steered, and when it is given up."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from evojax_es.core import plateaus
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Population, Score, take, where
from evojax_es.core.node import Node
from evojax_es.core.task import Task

_FLAT_GENERATIONS = 10
_CREEP = 1e-3
_MOST_RANGE_OVER_GUESS = 100


class Attempt(Node):
    """The present start."""

    record: Score
    to_beat: Score  # the record of the starts before
    latest: Score  # the best of the last generation
    stale: Array  # generations since the record
    flat: Array  # generations in a row whose best value was that of the one before
    restarts: Array
    best: Population | None  # what the inner algorithm will refine, if it does

    @classmethod
    def first(cls, task: Task) -> Self:
        """Before any generation."""
        worst, zero = take(task.unknown(1), 0), jnp.int32(0)
        return cls(worst, worst, worst, stale=zero, flat=zero, restarts=zero, best=None)

    def after(self, best: Score, is_tied: Array, was_first: Array) -> Self:
        """After a generation with this best score, whose members may all have been equal."""
        improved = was_first | (best.beats(self.record) & ~alike(best, self.record))
        # A start that creeps along far behind an earlier one need not be followed to the last digit.
        is_behind = self.to_beat.beats(best) & (self.to_beat.feasible == best.feasible) & ~best.failed
        slack = jnp.where(is_behind, _CREEP * (best.cost - self.to_beat.cost), 0)
        # One that has lost the best candidate of all on a plateau is on its way back there.
        is_lost = self.record.beats(self.to_beat) & self.record.beats(best) & is_tied
        is_flat = alike(best, self.latest, slack) & ~was_first
        return self.replace(
            record=where(improved, best, self.record),
            latest=best,
            stale=jnp.where(improved, 0, self.stale + 1),
            flat=jnp.where(is_flat, self.flat + (~is_lost | alike(best, self.record)).astype(jnp.int32), 0),
        )

    def stagnates(self, task: Task, population: Any, patience: int | None = None) -> Array:
        """Whether to give up, with a population of this size."""
        n = task.layout.count()
        patience = patience or 100 + min(int(100 * n**1.5), 2**30) // population
        return (self.flat >= _FLAT_GENERATIONS + 30 * n // population) | (self.stale >= patience)

    def ended(self, ends: Array) -> Self:
        """The next start, if this one ends."""
        to_beat = where(ends & self.record.beats(self.to_beat), self.record, self.to_beat)
        return self.replace(to_beat=to_beat, restarts=self.restarts + ends.astype(jnp.int32))

    def first_steps(self, task: Task) -> Array | None:
        """Factors for the first steps, if they are not all 1: every second start doubts a tiny guess."""
        return None if task.layout.guess is None else jnp.where(self.restarts % 2 == 1, task.layout.widening, 1)

    def steer(
        self, task: Task, inner: Algorithm, search: Any, offspring: Population, best: Population, origin: Array | None
    ) -> Any:
        """`inner.steer`, but only the start that found the best candidate goes back to it. `origin` is that of `x0`."""
        found_it = self.record.no_worse_than(best.score) | alike(self.record, best.score)
        steered = where(found_it, inner.steer(task, search, offspring, best), search)
        if task.layout.guess is None:
            return steered
        # Until something beats `x0`, the steps are too long for it. The later starts search widely.
        is_unbeaten = jnp.all(best.variables.real[None] == origin) & (self.restarts == 0)
        is_too_wide = is_unbeaten & best.score.beats(self.latest)
        # If every range dwarfs its guess, the ranges say nothing, and the steps go down to the guesses' size at once.
        layout = task.layout
        shares = jnp.where(
            (layout.guess > 0) & layout.has_range, _MOST_RANGE_OVER_GUESS * layout.guess / layout.real_scale, 0
        )
        factors = jnp.where((shares.max() < 1) & (shares > 0) & (self.stale == 1), shares, 1) * plateaus.SHRINK
        return where(is_too_wide, inner.refocus(task, search, best, factors), steered)


def alike(one: Score, other: Score, slack: Array | float = 0.0) -> Array:
    """Equal, but for rounding and the slack."""
    first, second = one.cost, other.cost
    resolution = max(4 * float(jnp.finfo(first.dtype).eps), 1e-13)
    if one.remainder is not None and other.remainder is not None:
        apart = abs(one.remainder[0].astype(float) - other.remainder[0].astype(float)) * 2.0**-52
        close = ((first == second) & (apart <= 1e-13)) | (abs(first - second) < slack)
        return close & (one.feasible == other.feasible)
    close = (first == second) | (abs(first - second) <= slack + resolution * jnp.minimum(abs(first), abs(second)))
    return close & (one.feasible == other.feasible)
