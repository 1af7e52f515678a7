"""What an algorithm knows of a problem: the space and the form of its values, but not the objective."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.core.comparison import EQUALITY_TOLERANCE, Evaluation, Population, Score, take, where
from evojax_es.core.extras import Extras
from evojax_es.core.layout import Layout, Variables
from evojax_es.core.node import Node, static

_LEAST_SLOTS, _SLOTS_FOR_EACH_VARIABLE = 16, 5


class Task(Node):
    """A problem without its objective."""

    layout: Layout
    maximize: tuple[bool, ...] = static()
    constrained: bool = static()
    stochastic: bool = static()  # old scores do not hold: by noise, or since the carry changes
    names: tuple[str, ...] | None = static(None)  # of the objectives
    extras: Extras | None = static(None)
    has_remainders: bool = static(False)  # it works in float32, and has been told float64 values
    mesh: Any = static(None)  # the devices that share each generation, along the axis "rows"
    planned_for: Any = None  # if `Auto` chose the algorithm: the evaluations (0 for any) and workers, for `state=`
    constraint_counts: tuple[int, int] | None = static(None)  # of inequalities and equalities, if they are known
    constraint_slots: tuple[int, int] = static((0, 0))  # the columns of `Score.constraints` for each of these

    @property
    def objectives(self) -> int:
        """The number of objectives."""
        return len(self.maximize)

    @property
    def has_front(self) -> bool:
        """Whether the answer is a population, and not one candidate."""
        return self.objectives > 1

    @property
    def keeps_best(self) -> bool:
        """Whether the answer is the best candidate ever evaluated."""
        return not self.has_front and not self.stochastic

    def with_constraint_slots(self) -> "Task":
        """For an algorithm that reads each constraint. If their number is not known, there is room for many."""
        n = self.layout.count()
        inequalities, equalities = self.constraint_counts or (_LEAST_SLOTS + _SLOTS_FOR_EACH_VARIABLE * n, n)
        return self.replace(constraint_slots=(inequalities, 2 * equalities))

    def for_algorithm(self, population: Population) -> Population:
        """Extras stay with an algorithm's members only where those are the answer."""
        return population if self.has_front or not self.extras else population.with_extras(None)

    def best_of(self, population: Population) -> Population:
        """`population.best()`. If the candidates are divided among the devices, only that one travels."""
        if self.mesh is None or len(population) % self.mesh.size or not isinstance(population.variables, Variables):
            return population.best()
        best, each = population.score.argbest(), len(population) // self.mesh.size

        def pick(array: Array) -> Array:
            # For an index into the divided axis, XLA would send every device all rows.
            rows = lax.dynamic_index_in_dim(array.reshape(self.mesh.size, each, -1), best % each, 1, keepdims=False)
            return where(np.arange(len(rows)) == best // each, rows, jnp.zeros_like(rows)).sum(0, rows.dtype)

        return Population(jax.tree.map(pick, population.variables), take(population.score, best))

    def flip(self, objectives: Any) -> Any:
        """`[..., objectives]` between the user's sign and the one that is minimized."""
        if not any(self.maximize):
            return objectives
        return jnp.where(np.broadcast_to(self.maximize, objectives.shape), -objectives, objectives)

    def shown(self, objectives: Any) -> Any:
        """Minimized values as the user sees them: in their sign, and a scalar for one objective."""
        values = self.flip(objectives)
        return values[..., 0] if self.objectives == 1 else values

    def unknown(self, rows: int) -> Score:
        """The score of candidates not yet evaluated, which lose to everything."""
        violation = jnp.full(rows, jnp.inf, float) if self.constrained else None
        remainder = jnp.zeros((rows, self.objectives), jnp.int32) if self.has_remainders else None
        extras = self.blank_extras(rows) if self.has_front else None
        constraints = jnp.full((rows, slots), jnp.inf, float) if (slots := sum(self.constraint_slots)) else None
        return Score(jnp.full((rows, self.objectives), jnp.inf, float), violation, remainder, extras, constraints)

    def blank_extras(self, rows: int) -> list[Array] | None:
        """The extras of candidates not yet evaluated."""
        return self.extras.arrays(None, rows, self.stochastic) if self.extras else None

    def score(self, values: Evaluation, rows: int, remainder: Array | None = None) -> Score:
        """Check a batch of values, and bring them into the form that the comparison rule takes."""
        expected = (rows, self.objectives)
        shape = values.objectives.shape
        if shape != expected and (*shape, 1) != expected:
            wanted = expected if self.objectives > 1 else (rows,)
            hint = f": for so many objectives, pass objectives={shape[-1]} to Problem" * (shape[:-1] == (rows,))
            raise ValueError(f"values must have shape {wanted}, a row for each candidate, got shape {shape}{hint}")
        for name in ("constraints", "equalities"):
            for array in jax.tree.leaves(getattr(values, name)):
                if array.shape[:1] != (rows,):
                    raise ValueError(f"{name} must have {rows} rows, one for each candidate, got shape {array.shape}")
        violation = values.violation()
        if violation is not None and not self.constrained:
            raise ValueError("values have constraints, but the problem's objective has none: use Problem(None, space)")
        if violation is None and self.constrained:
            violation = jnp.zeros(rows)
        if self.has_remainders:
            remainder = jnp.zeros(expected, jnp.int32) if remainder is None else self.flip(remainder.reshape(expected))
        constraints = _in_slots(values, self.constraint_slots) if any(self.constraint_slots) else None
        score = Score.of(
            self.flip(values.objectives.astype(float).reshape(expected)), violation, remainder, constraints
        )
        return score.replace(extras=self.extras.arrays(values, rows, self.stochastic)) if self.extras else score


def _in_slots(values: Evaluation, slots: tuple[int, int]) -> Array:
    """The inequalities, then the two sides of the equalities. Those that must share a slot give their maximum."""
    rows, lowest = len(values.objectives), jnp.finfo(jnp.result_type(float)).min

    def columns(parts: Any) -> Array:
        flat = [jnp.asarray(part, float).reshape(rows, -1) for part in jax.tree.leaves(parts)]
        return jnp.concatenate([jnp.zeros((rows, 0)), *flat], axis=1)

    def folded(array: Array, count: int) -> Array:
        padded = jnp.pad(array, ((0, 0), (0, -array.shape[1] % count)), constant_values=lowest)
        return padded.reshape(rows, padded.shape[1] // count, count).max(axis=1, initial=lowest)

    equalities = columns(values.equalities)
    arrays = columns(values.constraints), jnp.hstack([equalities, -equalities]) - EQUALITY_TOLERANCE
    return jnp.hstack([folded(array, count) for array, count in zip(arrays, slots, strict=True) if count])
