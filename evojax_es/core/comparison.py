"""The one comparison rule.

Feasible beats infeasible. Two feasible candidates compare by objective, two infeasible ones by total violation.
A failed evaluation loses to everything.
"""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.layout import Variables
from evojax_es.core.lazy import Lazy
from evojax_es.core.node import Node
from evojax_es_kernels import ordering

EQUALITY_TOLERANCE = 1e-4


class Evaluation(Node):
    """What an objective returns if it has more than its values.

    Args:
        objectives: A scalar, a vector, or a dict by the names in `Problem(objectives=)`.
        constraints: Feasible if all are ≤ 0. A dict gives them names.
        equalities: Feasible if all are within 1e-4 of 0. A dict gives them names.
        aux: Any pytree of arrays. `result.aux` is the answer's, and `result.history.aux` each generation's mean.
    """

    objectives: Any
    constraints: Any = None
    equalities: Any = None
    aux: Any = None

    @property
    def is_constrained(self) -> bool:
        """Whether it has constraints or equalities."""
        return bool(jax.tree.leaves((self.constraints, self.equalities)))

    def violation(self) -> Array | None:
        """For a batch: each row's total violation, or `None` without constraints."""
        excesses = [jnp.asarray(part, float) for part in jax.tree.leaves(self.constraints)]
        excesses += [abs(jnp.asarray(part, float)) - EQUALITY_TOLERANCE for part in jax.tree.leaves(self.equalities)]
        # Not `maximum`, which XLA may fuse with a large sum into a kernel that turns NaN into 0.
        totals = [jnp.where(excess <= 0, 0, excess).sum(axis=range(1, excess.ndim)) for excess in excesses]
        return sum(totals[1:], totals[0]) if totals else None


def keys_of(objective: Array, violation: Array | None) -> list[Array]:
    """Ordering keys for one objective to minimize, by the rule."""
    if violation is None:
        return ordering.keys_of(objective)
    infeasible = violation > 0
    return [infeasible, *ordering.keys_of(jnp.where(infeasible, violation, objective))]


class Score(Node):
    """Evaluations in the form that the rule compares: `objectives[..., count]` to minimize, and `violation[...]`.

    A failure is infinite in both. `violation` is `None` for a problem without constraints. `remainder` orders the
    float64 objectives that one float32 stands for, in a search that has been told any. `extras` only ride along, and
    so do `constraints[..., slots]`, the single inequalities, for an algorithm that asks for them.
    """

    objectives: Array
    violation: Array | None = None
    remainder: Array | None = None
    extras: list[Array] | None = None
    constraints: Array | None = None

    @classmethod
    def of(
        cls,
        objectives: Array,
        violation: Array | None = None,
        remainder: Array | None = None,
        constraints: Array | None = None,
    ) -> Self:
        """Recognize failures: NaN anywhere, or an objective of +inf."""
        valid = jnp.all(objectives < jnp.inf, axis=-1)
        if violation is not None:
            valid &= ~jnp.isnan(violation)
            violation = jnp.clip(violation, 0, jnp.finfo(violation.dtype).max)
        return cls(objectives, violation, remainder, None, constraints).only(valid)

    def only(self, rows: Array) -> Self:
        """These rows as they are, and the others as failures."""
        violation = None if self.violation is None else jnp.where(rows, self.violation, jnp.inf)
        remainder = None if self.remainder is None else jnp.where(rows[..., None], self.remainder, 0)
        constraints = None if self.constraints is None else jnp.where(rows[..., None], self.constraints, jnp.inf)
        objectives = jnp.where(rows[..., None], self.objectives, jnp.inf)
        return type(self)(objectives, violation, remainder, self.extras, constraints)

    @property
    def failed(self) -> Array:
        return self.objectives[..., 0] == jnp.inf

    @property
    def feasible(self) -> Array:
        return ~self.failed if self.violation is None else self.violation == 0

    @property
    def total_violation(self) -> Array:
        """`violation`, also for a problem without constraints."""
        if self.violation is None:
            return jnp.where(self.failed, jnp.inf, jnp.zeros_like(self.objectives[..., 0]))
        return self.violation

    @property
    def cost(self) -> Array:
        """For one objective: that if feasible, and else the violation."""
        return jnp.where(self.feasible, self.objectives[..., 0], self.total_violation)

    @property
    def keys(self) -> list[Array]:
        """Ordering keys, for one objective."""
        keys = keys_of(self.objectives[..., 0], self.violation)
        if self.remainder is None:
            return keys
        return keys + ordering.keys_of(jnp.where(self.feasible, self.remainder[..., 0], 0))

    @property
    def comparable(self) -> Array:
        """A batch's objectives for an operator on plain arrays: floats in their order, remainders included."""
        if self.remainder is None:
            return self.objectives
        if self.objectives.shape[1] == 1:
            values = ordering.doubled_mean_positions(self.keys).astype(float)[:, None]
        else:
            # Crowding needs distances, so each objective is measured from its least value.
            is_finite = jnp.isfinite(self.objectives)
            least = jnp.min(self.objectives, axis=0, keepdims=True, where=is_finite, initial=jnp.inf)
            rest = jnp.ldexp(self.remainder.astype(float), jnp.frexp(self.objectives)[1] - 53)
            values = self.objectives - least + rest
        return jnp.where(jnp.isfinite(self.objectives), values, self.objectives)

    def beats(self, other: "Score") -> Array:
        """Strictly better, for one objective."""
        return ordering.precedes(self.keys, other.keys, False)

    def no_worse_than(self, other: "Score") -> Array:
        """Better or tied, for one objective."""
        return ordering.precedes(self.keys, other.keys, True)

    def mean(self) -> "Score":
        """Over the rows that did not fail; a failure if all did."""
        valid = ~self.failed
        count = jnp.sum(valid.astype(self.objectives.dtype))
        # Summed first, so that whole values give equal means exactly.
        mean, violation, constraints = jax.tree.map(
            lambda a: where(valid, a, 0).sum(axis=0) / count, (self.objectives, self.violation, self.constraints)
        )
        remainder = None if self.remainder is None else jnp.zeros_like(self.remainder[0])
        return Score.of(mean, violation, remainder, constraints)

    def mean_extras(self) -> list[Array] | None:
        """Over the rows that did not fail; NaN if all did."""
        valid = ~self.failed
        count = jnp.sum(valid.astype(self.objectives.dtype))
        return self.extras and [where(valid, array.astype(count.dtype), 0).sum(axis=0) / count for array in self.extras]

    def is_tied(self) -> Array:
        """Whether all rows are equal, for one objective."""
        return jnp.all(functools.reduce(jnp.logical_and, [key == key[0] for key in self.keys]))

    def argbest(self) -> Array:
        """The first best row, for one objective."""
        return ordering.argmin(self.keys)


class Population(Node):
    """Candidates with their scores."""

    variables: Variables
    score: Score

    def __len__(self) -> int:
        return len(self.score.objectives)

    def best(self) -> "Population":
        """The best member, without a leading axis."""
        return take(self, self.score.argbest())

    def with_extras(self, extras: list[Array] | None) -> "Population":
        """The same members, with these extras."""
        return self.replace(score=self.score.replace(extras=extras))

    def as_batch(self) -> "Population":
        """One member as a population of one."""
        return jax.tree.map(lambda array: array[None], self)


def take(tree: Any, rows: Array | np.ndarray | int) -> Any:
    """These rows of every array in a pytree."""
    indices = jnp.asarray(rows)
    return jax.tree.map(lambda one: one.take(indices) if isinstance(one, Lazy) else ordering.take(one, indices), tree)


def join(*trees: Any) -> Any:
    """The rows of several pytrees, one after another."""
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *trees)


def where(condition: Array | np.ndarray, chosen: Any, otherwise: Any) -> Any:
    """Choose between two pytrees. The condition is a scalar, or has an entry for each row."""

    def choose(one: Array, other: Array) -> Array:
        axes = range(condition.ndim, max(jnp.ndim(one), jnp.ndim(other)))
        return one if one is other else jnp.where(jnp.expand_dims(condition, axes), one, other)

    return jax.tree.map(choose, chosen, otherwise)
