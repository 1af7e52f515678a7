"""Training a map in batch."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.core import uint64
from evojax_es.core.arrays import is_key
from evojax_es.core.fields import check_choice, check_count, check_number, is_traced, refusal
from evojax_es.som import tables
from evojax_es.som.arrays import checked_samples, fits
from evojax_es.som.maps import LATTICES, Map, TableMap, check_shape
from evojax_es_kernels import nearest, ordering, random
from evojax_es_kernels.platform import compiled

_LAST_RADIUS = 0.5


def train(
    key: Array | int,
    data: Any,
    shape: tuple[int, int],
    *,
    epochs: int = 10,
    lattice: str = "rectangular",
    radius: tuple[Any, Any] | None = None,
    length: int | None = None,
    scale: bool | None = None,
) -> Any:
    """A `Map` of an array, or a `TableMap` of a DataFrame. `key` is a PRNG key or an integer seed.

    With `scale`, the default for a DataFrame, each column counts as if it had a standard deviation of 1. An array is
    then taken as a table with the columns 0, 1, and so on.

    Units start at random samples. In each epoch, every unit becomes the mean of the samples, weighted by a Gaussian of
    the lattice distance to their best-matching units. Its deviation falls geometrically from `radius[0]` to
    `radius[1]`: by default from half the longer side to 0.5. Each component is the mean of the samples that have it,
    and one with no weight stays as it is.

    Data that 32 bits would run together, such as timestamps, is trained in 64, and gives a NumPy codebook. An infinity,
    or an array's empty column, raises a `ValueError`; under `jit` or `vmap` the codebook is NaN.
    """
    shape, lattice = check_shape("shape", shape), check_choice("lattice", lattice, options=LATTICES)
    radius = (max(shape) / 2, _LAST_RADIUS) if radius is None else radius
    if not isinstance(radius, tuple | list) or len(radius) != 2:
        raise refusal("radius", radius, "(first, last)")
    first, last = (check_number("radius", one, above=0) for one in radius)
    key, epochs, encoding = _as_key(key), check_count("epochs", epochs), None
    if check_choice("scale", scale, options=(None, True, False)) or tables.is_table(data):
        tables.refuse_packed(length)
        encoding = tables.encoding_of(data, is_scaled=scale in (None, True))
        data = tables.encode(encoding, data)
        data = data[~np.isnan(data).all(axis=1)]
    data = checked_samples(data, length)
    gaps = _has_gaps(data)
    training = partial(
        _train, key, data, shape, lattice, epochs, first, last, length, None if is_traced(gaps) else gaps
    )
    if length is not None or fits(data, jnp.result_type(float)):
        trained, valid = training()
    else:
        with jax.enable_x64(True):
            trained, valid = jax.device_get(training())
    if not is_traced(valid) and not valid:
        raise ValueError("data must be finite or NaN, with a value in every column, and not overflow when squared")
    return trained if encoding is None else TableMap(trained, encoding)


def _as_key(key: Any) -> Any:
    if is_key(key) or random.is_raw_key(key):
        return key
    if is_traced(key):
        return jax.random.key(key)
    seed = key.item() if np.shape(key) == () and hasattr(key, "item") else key
    if type(seed) is not int or not 0 <= seed <= uint64.LARGEST:
        raise ValueError(f"train takes a PRNG key or an integer seed from 0 first, and then the data, got {key!r:.60}")
    return random.key_of(jnp.asarray(uint64.of(seed)))


def _has_gaps(data: Any) -> Any:
    if not jnp.issubdtype(data.dtype, jnp.floating):
        return False
    found = data.__array_namespace__().isnan(data).any()
    return found if is_traced(found) else bool(found)


@compiled("shape", "lattice", "epochs", "length", "known_gaps")
def _train(
    key: Array,
    data: Array,
    shape: tuple[int, int],
    lattice: str,
    epochs: int,
    first: Array,
    last: Array,
    length: int | None,
    known_gaps: bool | None,
) -> tuple[Map, Array]:
    count, gaps = math.prod(shape), _has_gaps(data) if known_gaps is None else known_gaps
    # Different samples as far as they go: one from each stretch of the data, in random order.
    stretch = max(len(data) // count, 1)
    stretches = ordering.order([random.words(key, (count,))])
    starts = (stretches * stretch + random.below(key, (count,), stretch, stream=2)) % len(data)
    drawn = nearest.as_floats(ordering.take(data, starts), length, float)
    units = nearest.only_if(
        gaps,
        lambda: jnp.where(jnp.isnan(drawn), jnp.nanmean(data, 0, drawn.dtype, keepdims=True), drawn),
        lambda: drawn,
    )
    positions = jnp.asarray(Map(units, shape, lattice).positions)
    centre = units.mean(axis=0)
    # Bits cannot lie far from the origin and close together, which is what fools a matrix product.
    is_bits = length is not None or data.dtype == bool

    def epoch(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        units, _ = carry
        radius = last * (first / last) ** ((epochs - 1 - index).astype(float) / max(epochs - 1, 1))
        # Near-ties are many while the map is still smooth, and matter only at the end.
        find = partial(nearest.nearest, units, data, length, exact=False if is_bits else index == epochs - 1)
        owners = nearest.only_if(gaps, partial(find, gaps=True), find)
        totals = nearest.totals(data, owners, count, centre, length, gaps=gaps is not False)
        weighted = _smoothed(totals, positions, radius)
        weight = nearest.only_if(
            gaps,
            lambda: _smoothed(nearest.counts_present(data, owners, count, units.dtype), positions, radius),
            lambda: jnp.broadcast_to(weighted[:, -1:], units.shape),
        )
        has_weight = weight > math.sqrt(jnp.finfo(weight.dtype).tiny)
        valid = jnp.bool(True) if is_bits else jnp.isfinite(totals).all() & (owners.min() != nearest.UNMEASURED)
        return jnp.where(has_weight, centre[None] + weighted[:, :-1] / weight, units), valid

    units, valid = lax.fori_loop(0, epochs, epoch, (units, jnp.bool(True)))
    return Map(units if is_bits else jnp.where(valid, units, jnp.nan), shape, lattice), valid


def _smoothed(rows: Array, positions: Array, radius: Array) -> Array:
    """For each unit, the sum of all units' rows, weighted by a Gaussian of their distance on the lattice."""

    def smooth(_: None, some: Array, _fresh: Array) -> tuple[None, Array]:
        squares = sum((some[:, axis, None] - positions[None, :, axis]) ** 2 for axis in range(2))
        return None, jnp.matmul(jnp.exp(-squares / (2 * radius**2)), rows, precision="highest")

    return nearest.over_tiles(smooth, None, positions, len(positions))[1]
