"""What an algorithm knows of a problem: the space and the form of its values, but not the objective."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.core.comparison import Evaluation, Population, Score, take, where
from evojax_es.core.extras import Extras
from evojax_es.core.layout import Layout, Variables
from evojax_es.core.node import Node, static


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
        return Score(jnp.full((rows, self.objectives), jnp.inf, float), violation, remainder, extras)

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
        score = Score.of(self.flip(values.objectives.astype(float).reshape(expected)), violation, remainder)
        return score.replace(extras=self.extras.arrays(values, rows, self.stochastic)) if self.extras else score
