"""A round of evaluations that is longer or shorter than a batch."""

import jax.numpy as jnp
from jax import Array, lax

from evojax_es.core.comparison import take, where


def filled(table: Array, first: Array, rows: Array) -> Array:
    """The table with these rows from row `first` on, as far as they fit."""
    offsets = lax.iota("int32", len(table)) - first
    return where((offsets >= 0) & (offsets < len(rows)), take(rows, jnp.clip(offsets, 0, len(rows) - 1)), table)
