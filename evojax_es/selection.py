"""Selection by the comparison rule. Objectives are minimized, and the results are indices."""

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from evojax_es import pareto
from evojax_es.core.comparison import Score
from evojax_es.core.fields import check_count, refusal
from evojax_es_kernels import ordering, random
from evojax_es_kernels.platform import compiled


@compiled("size", "count")
def pairs(key: Array, size: int, count: int) -> tuple[Array, Array]:
    """`count` uniformly random pairs of different individuals among `size`. A lone individual pairs with itself."""
    bounds = jnp.array([[check_count("size", size)], [size - 1]])
    first, offset = random.below(key, (2, count), bounds)
    second = first + 1 + offset
    return first, jnp.where(second < size, second, second - size)


def _score(f: Array, violation: Array | None) -> Score:
    f = jnp.asarray(f, float)
    chex.assert_rank(f, {1, 2}, custom_message="f must be [points] or [points, objectives]", exception_type=ValueError)
    if violation is not None:
        violation = jnp.asarray(violation, float)
        chex.assert_shape(violation, f.shape[:1], exception_type=ValueError)
    return Score.of(f.reshape(len(f), -1), violation)


def _best(score: Score, k: int) -> Array:
    size, objectives = score.objectives.shape
    if check_count("k", k) > size:
        raise refusal("k", k, f"at most the {size} points")
    return pareto.select(score.objectives, k, score.violation) if objectives > 1 else ordering.order(score.keys)[:k]


@compiled("k")
def truncation(f: Array, k: int, violation: Array | None = None) -> Array:
    """The best `k`, best first, with ties going to the lower index. Several objectives sort as in `pareto.select`."""
    return _best(_score(f, violation), k)


@compiled("k")
def survival(f: Array, k: int, age: Array, lifespan: ArrayLike, violation: Array | None = None) -> Array:
    """(μ,κ,λ) survival: `truncation`, with those who have been parents for `lifespan` generations ranked as failures.

    Offspring have `age` 0. So a lifespan of 1 is comma selection, and an infinite one plus selection.
    """
    score = _score(f, violation)
    chex.assert_shape(age, score.objectives.shape[:1], exception_type=ValueError)
    return _best(score.only(age.astype(float) < jnp.asarray(lifespan, float)), k)
