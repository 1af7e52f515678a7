"""Selection by the comparison rule. Objectives are minimized, and the results are indices."""

import chex
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from evojax_es import pareto
from evojax_es.core.comparison import Score, take, where
from evojax_es.core.fields import check_count, refusal
from evojax_es_kernels import ordering, random, sampling
from evojax_es_kernels.platform import compiled, materialize


@compiled("size", "count")
def pairs(key: Array, size: int, count: int) -> tuple[Array, Array]:
    """`count` uniformly random pairs of different individuals among `size`. A lone individual pairs with itself."""
    bounds = jnp.array([[check_count("size", size)], [size - 1]])
    first, offset = random.below(key, (2, count), bounds)
    second = first + 1 + offset
    return first, jnp.where(second < size, second, second - size)


@compiled("size", "count")
def others(key: Array, size: int, count: int) -> Array:
    """`[count, size]`: for each individual, `count` uniformly random others, all different."""
    if check_count("count", count) >= check_count("size", size):
        raise refusal("count", count, f"below the size of {size}")
    chosen, taken = [], [lax.iota("int32", size)]
    for drawn in random.below(key, (count, size), size - 1 - lax.iota("int32", count)[:, None]):
        # Step over those already taken, in rising order, and sort the new one in among them.
        for earlier in taken:
            drawn += (drawn >= earlier).astype(jnp.int32)
        chosen.append(drawn)
        for place, earlier in enumerate(taken):
            taken[place], drawn = jnp.minimum(earlier, drawn), jnp.maximum(earlier, drawn)
        taken.append(drawn)
    return jnp.stack(chosen)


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
    return pareto.select(score.objectives, k, score.violation) if objectives > 1 else ordering.least(score.keys, k)


def _single_score(f: Array, violation: Array | None) -> Score:
    score = _score(f, violation)
    if score.objectives.shape[1] != 1:
        raise ValueError(
            f"f must have one objective, got shape {score.objectives.shape}: pass pareto.rank(f) for several"
        )
    return score


@compiled("count", "size")
def tournament(key: Array, f: Array, count: int, size: int = 2, violation: Array | None = None) -> Array:
    """`count` winners, each the best of `size` individuals drawn with replacement. Ties go to a random one."""
    keys = materialize(_single_score(f, violation).keys)
    winners, *rounds = random.below(key, (check_count("size", size), check_count("count", count)), len(f))
    best = take(keys, winners)
    for rivals in rounds:
        theirs = take(keys, rivals)
        winners, best = where(ordering.precedes(theirs, best, False), (rivals, theirs), (winners, best))
    return winners


@compiled("count", "maximize")
def proportional(key: Array, f: Array, count: int, violation: Array | None = None, *, maximize: bool = False) -> Array:
    """`count` individuals drawn with replacement, in proportion to their distance from the worst; uniformly if equal.

    With `maximize` and no negative value, in proportion to `f` itself. Only the feasible are drawn; if there are none,
    violations stand in for `f`.
    """
    return sampling.weighted(key, fitness(f, violation, maximize=maximize), (check_count("count", count),))


@compiled("maximize")
def fitness(f: Array, violation: Array | None = None, *, maximize: bool = False) -> Array:
    """The weights by which `proportional` draws, the largest being 1."""
    f = jnp.asarray(f, float)
    score = _single_score(-f if maximize else f, violation)
    any_feasible = score.feasible.any()
    eligible = jnp.where(any_feasible, score.feasible, ~score.failed | score.failed.all())
    # Halved, so that no distance overflows.
    cost = jnp.where(any_feasible, score.objectives[:, 0], score.total_violation) / 2
    worst = jnp.max(jnp.where(eligible, cost, -jnp.inf))
    baseline = jnp.where(any_feasible & maximize, jnp.maximum(worst, 0), worst)
    weights = jnp.where(eligible & (cost < baseline), baseline - cost, 0)
    largest = weights.max()
    # XLA takes the reciprocal of the largest, which must not underflow.
    weights = jnp.where(largest > 1, weights * 2.0**-16, weights)
    weights = jnp.where(
        largest == jnp.inf, jnp.isinf(weights).astype(float), jnp.where(largest > 0, weights, eligible.astype(float))
    )
    return weights / weights.max()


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
