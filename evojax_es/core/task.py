"""What an algorithm knows of a problem: the space and the form of its values, but not the objective."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.comparison import Evaluation, Score
from evojax_es.core.layout import Layout
from evojax_es.core.node import Node, static


class Task(Node):
    """A problem without its objective."""

    layout: Layout
    maximize: tuple[bool, ...] = static()
    constrained: bool = static()
    stochastic: bool = static()

    @property
    def objectives(self) -> int:
        """The number of objectives."""
        return len(self.maximize)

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
        return Score(jnp.full((rows, self.objectives), jnp.inf, float), violation)

    def score(self, values: Evaluation, rows: int) -> Score:
        """Check a batch of values, and bring them into the form that the comparison rule takes."""
        expected = (rows, self.objectives)
        shape = values.objectives.shape
        if shape != expected and (*shape, 1) != expected:
            wanted = expected if self.objectives > 1 else (rows,)
            raise ValueError(f"values must have shape {wanted}, a row for each candidate, got shape {shape}")
        for name in ("constraints", "equalities"):
            array = getattr(values, name)
            if array is not None and array.shape[:1] != (rows,):
                raise ValueError(f"{name} must have {rows} rows, one for each candidate, got shape {array.shape}")
        violation = values.violation()
        if violation is not None and not self.constrained:
            raise ValueError("values have constraints, but the problem's objective has none: use Problem(None, space)")
        if violation is None and self.constrained:
            violation = jnp.zeros(rows)
        return Score.of(self.flip(values.objectives.astype(float).reshape(expected)), violation)


def as_evaluation(values: Any) -> Evaluation:
    """What an objective returned, or what `tell` was given, as an `Evaluation` of arrays."""
    if isinstance(values, jax.Array) and values.dtype.kind != "c":
        return Evaluation(values)
    if isinstance(values, list | tuple) and any(isinstance(row, Evaluation) for row in values):
        rows = [as_evaluation(row) for row in values]
        if len({jax.tree.structure(row) for row in rows}) > 1:
            raise ValueError("every evaluation must have constraints and equalities, or lack them, alike")
        return jax.tree.map(lambda *arrays: _as_array("values", arrays), *rows)
    parts = vars(values) if isinstance(values, Evaluation) else {"objectives": values}
    return Evaluation(
        **{name: _as_array(name, part) for name, part in parts.items() if part is not None or name == "objectives"}
    )


def _as_array(name: str, value: Any) -> Array | np.ndarray:
    try:
        on_device = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))
        array = value if isinstance(value, jax.Array) else jnp.asarray(value) if on_device else np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be real numbers that form an array, got {value!r}") from error
    if array.dtype.kind in "OSUc":
        raise ValueError(f"{name} must be real numbers that form an array, got {value!r}")
    # JAX would wrap a 64-bit integer around to 32 bits.
    return array.astype(float) if isinstance(array, np.ndarray) else array
