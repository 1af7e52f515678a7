"""The operations that use perturbed weights up: x(W + ABᵀ) = xW + (xA)Bᵀ, and the like.

A rule gets the equation's parameters and its operands, of which one is perturbed. It gives the factors of what the
noise adds to the output, or `None` if it does not apply. The base goes through the equation itself.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.evaluation.low_rank.perturbed import Factors, Perturbed, spanned
from evojax_es.evaluation.low_rank.rearranging import Parameters


def _dot(params: Parameters, *operands: Any) -> Factors:
    side = int(isinstance(operands[1], Perturbed))
    weights, x = operands[side], operands[1 - side]
    summed, batch = (tuple(axes[side]) for axes in params["dimension_numbers"])
    inner, outer = weights.split(summed)

    def project(term: Array) -> Array:
        left, right = (x, term) if side else (term, x)
        return lax.dot_general(left, right, params["dimension_numbers"], params["precision"], inner.dtype)

    projected = jax.vmap(project)(weights.stretched(inner, batch).astype(weights.base.dtype))
    # The output has the batch axes, then the left operand's free axes, then the right one's.
    free = [axis for axis in range(weights.base.ndim) if axis not in summed + batch]
    first_of_x = 1 + len(batch) + (0 if side else len(free))
    axes_of_x = range(first_of_x, first_of_x + np.ndim(x) - len(summed + batch))

    def placed(factor: Array) -> Array:
        ordered = factor.transpose(0, *(axis + 1 for axis in (*batch, *free, *summed)))
        return lax.expand_dims(ordered.reshape(ordered.shape[: ordered.ndim - len(summed)]), tuple(axes_of_x))

    return projected, *map(placed, outer)


def _convolution(params: Parameters, x: Any, weights: Any) -> Factors | None:
    """A term mixes each group's input features into one, filters that, and spreads it over the output features."""
    if not isinstance(weights, Perturbed) or params["batch_group_count"] > 1:
        return None
    numbers, groups, rank = params["dimension_numbers"], params["feature_group_count"], weights.rank
    (outputs, inputs, *spatial), source, target = numbers.rhs_spec, numbers.lhs_spec[1], numbers.out_spec[1]
    mixture, window = weights.split([inputs])[0], weights.split(spatial)[0]
    width = weights.base.shape[outputs] // groups
    if spanned(mixture) - {inputs} or spanned(window) - {*spatial} or width <= rank:
        return None
    grouped = x.reshape(*x.shape[:source], groups, -1, *x.shape[source + 1 :])
    mixed = lax.dot_general(
        grouped,
        mixture.reshape(rank, -1).astype(x.dtype),
        (([source + 1], [1]), ([], [])),
        params["precision"],
        window.dtype,
    )
    mixed = jnp.moveaxis(mixed, -1, source + 1).reshape(*x.shape[:source], groups * rank, *x.shape[source + 1 :])
    filters = jnp.concatenate(jnp.unstack(window) * groups, outputs)
    own = params | {"feature_group_count": groups * rank, "preferred_element_type": None}
    responses = lax.conv_general_dilated_p.bind(mixed, filters, **own)
    responses = responses.reshape(*responses.shape[:target], groups, rank, *responses.shape[target + 1 :])
    responses = jnp.moveaxis(responses, target + 1, 0)
    if groups > 1:
        responses = jnp.repeat(responses, width, target + 1)
    spreads = weights.split([inputs, *spatial])[1]
    return responses, *(jnp.moveaxis(factor, outputs + 1, target + 1) for factor in spreads)


def _gather(params: Parameters, weights: Perturbed, indices: Array) -> Factors:
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]

    def rows_of(factor: Array) -> Array:
        # Along an axis that the factor does not span, clipping takes every index to 0.
        pairs = dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True))
        paired = [axis for axis in pairs if axis in spanned(factor)]
        own = numbers._replace(
            collapsed_slice_dims=tuple(sorted({*numbers.collapsed_slice_dims, *pairs}.difference(paired))),
            operand_batching_dims=tuple(paired),
            start_indices_batching_dims=tuple(pairs[axis] for axis in paired),
        )
        cut = tuple(map(min, sizes, factor.shape[1:]))
        return jax.vmap(lambda term: lax.gather(term, indices, own, cut, mode="clip"))(factor)

    factors = tuple(map(rows_of, weights.factors))
    if params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        return factors
    # A row from beyond the table is the fill value, with no noise.
    last_starts = np.array([weights.base.shape[axis] - sizes[axis] for axis in numbers.start_index_map], np.int32)
    starts = indices.astype(jnp.int32) if indices.dtype.itemsize < 4 else indices
    is_inside = ((starts >= 0) & (starts <= np.broadcast_to(last_starts, starts.shape).astype(starts.dtype))).all(-1)
    return jnp.where(lax.expand_dims(is_inside, numbers.offset_dims)[None], factors[0], 0), *factors[1:]


RULES: dict[str, Callable[..., Factors | None]] = {
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
    "gather": _gather,
}
