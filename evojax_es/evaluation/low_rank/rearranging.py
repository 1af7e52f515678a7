"""The operations after which perturbed weights keep their form.

A rule gets the equation's parameters and its operands, of which the first is perturbed. It gives the factors of each
output, or `None` if it does not apply. The base goes through the equation itself.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.evaluation.low_rank.perturbed import Factors, Perturbed, product, spanned

Parameters = dict[str, Any]


def _unchanged(_: Parameters, weights: Perturbed) -> list[Factors]:
    return [weights.factors]


def _cast(params: Parameters, weights: Perturbed) -> list[Factors] | None:
    """A cast to fewer than 16 bits quantizes, and that is meant to act on the noise too."""
    dtype = params["new_dtype"]
    return [weights.factors] if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize >= 2 else None


def _scaling(scale: Callable[[Array, Array], Array]) -> Callable[..., list[Factors] | None]:
    def rule(_: Parameters, weights: Perturbed, number: Any) -> list[Factors] | None:
        first, *others = weights.factors
        return None if np.ndim(number) else [(scale(first, jnp.asarray(number).astype(first.dtype)), *others)]

    return rule


def _transpose(params: Parameters, weights: Perturbed) -> list[Factors]:
    return [tuple(factor.transpose(0, *(axis + 1 for axis in params["permutation"])) for factor in weights.factors)]


def _reverse(params: Parameters, weights: Perturbed) -> list[Factors]:
    return [tuple(lax.rev(factor, [axis + 1 for axis in params["dimensions"]]) for factor in weights.factors)]


def _broadcast(params: Parameters, weights: Perturbed) -> list[Factors]:
    def placed(factor: Array) -> Array:
        sizes = dict(zip(params["broadcast_dimensions"], factor.shape[1:], strict=True))
        shape = (len(factor), *(sizes.get(axis, 1) for axis in range(len(params["shape"]))))
        return lax.broadcast_in_dim(factor, shape, (0, *(axis + 1 for axis in sizes)))

    return [tuple(map(placed, weights.factors))]


def _reshape(params: Parameters, weights: Perturbed) -> list[Factors] | None:
    if params["dimensions"] is not None:
        return None
    old, new = (list(itertools.accumulate(shape, operator.mul)) for shape in (weights.base.shape, params["new_sizes"]))
    # Both shapes fall into runs of axes with equally many elements. A run is known by the count at its end.
    ends = sorted(set(old) & set(new))
    old_runs, new_runs = (np.searchsorted(ends, counts) for counts in (old, new))
    for run in range(len(ends)):
        merged, others = weights.split(np.flatnonzero(old_runs == run).tolist())
        weights = weights.replace(factors=(merged, *others))

    def reshaped(factor: Array) -> Array:
        runs = {old_runs[axis] for axis in spanned(factor)}
        sizes = (size if run in runs else 1 for size, run in zip(params["new_sizes"], new_runs, strict=True))
        return factor.reshape(len(factor), *sizes)

    return [tuple(map(reshaped, weights.factors))]


def _squeezed(factors: Factors, axes: Sequence[int]) -> Factors:
    return tuple(lax.squeeze(factor, [axis + 1 for axis in axes]) for factor in factors)


def _squeeze(params: Parameters, weights: Perturbed) -> list[Factors]:
    return [_squeezed(weights.factors, params["dimensions"])]


def _sliced(factors: Factors, cut: Callable[[Array, int], Array], axes: Sequence[int]) -> Factors:
    """Each factor after `cut(factor, axis)` for those of the base's axes that it spans."""
    for axis in axes:
        factors = tuple(cut(factor, axis) if axis in spanned(factor) else factor for factor in factors)
    return factors


def _slice(params: Parameters, weights: Perturbed) -> list[Factors]:
    starts, limits = params["start_indices"], params["limit_indices"]
    strides = params["strides"] or [1] * len(starts)

    def cut(factor: Array, axis: int) -> Array:
        return lax.slice_in_dim(factor, starts[axis], limits[axis], strides[axis], axis + 1)

    return [_sliced(weights.factors, cut, range(len(starts)))]


def _dynamic_slice(params: Parameters, weights: Perturbed, *starts: Array) -> list[Factors]:
    sizes = params["slice_sizes"]

    def cut(factor: Array, axis: int) -> Array:
        return lax.dynamic_slice_in_dim(factor, starts[axis], sizes[axis], axis + 1, allow_negative_indices=False)

    return [_sliced(weights.factors, cut, [axis for axis, size in enumerate(weights.base.shape) if sizes[axis] < size])]


def _split(params: Parameters, weights: Perturbed) -> list[Factors]:
    def piece(start: int, limit: int) -> Factors:
        return _sliced(
            weights.factors, lambda f, axis: lax.slice_in_dim(f, start, limit, 1, axis + 1), [params["axis"]]
        )

    return list(itertools.starmap(piece, itertools.pairwise([0, *itertools.accumulate(params["sizes"])])))


def _unstack(params: Parameters, weights: Perturbed) -> list[Factors]:
    axis = params["axis"]
    pieces = _split({"axis": axis, "sizes": [1] * weights.base.shape[axis]}, weights)
    return [_squeezed(factors, [axis]) for factors in pieces]


def concatenate(params: Parameters, parts: Sequence[Perturbed]) -> Factors | None:
    """The factors of joined weights, as an LSTM joins its gates'. Each part's terms are zero beside that part."""
    if any(len(spanned(factor)) > 1 for part in parts for factor in part.factors):
        return None
    along, ends = params["dimension"], np.cumsum([part.base.shape[params["dimension"]] for part in parts])

    def factor_of(part: Perturbed, end: int, axis: int) -> Array:
        factor = part.split([axis])[0]
        if axis != along:
            return factor
        widths = [(0, 0)] * factor.ndim
        widths[axis + 1] = end - part.base.shape[axis], ends[-1] - end
        return jnp.pad(product([factor, *(one for one in part.factors if not spanned(one))]), widths)

    return tuple(
        jnp.concatenate([factor_of(part, end, axis) for part, end in zip(parts, ends, strict=True)])
        for axis in range(parts[0].base.ndim)
    )


RULES: dict[str, Callable[..., list[Factors] | None]] = {
    "copy": _unchanged,
    "name": _unchanged,
    "stop_gradient": _unchanged,
    "convert_element_type": _cast,
    "mul": _scaling(operator.mul),
    "div": _scaling(operator.truediv),
    "transpose": _transpose,
    "rev": _reverse,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _squeeze,
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "split": _split,
    "unstack": _unstack,
}
