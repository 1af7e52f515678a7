"""Candidates of any kinds as two arrays: numbers, which have an order, and levels, which have none."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.algorithms.box import Box
from evojax_es.core.layout import Layout, Variables
from evojax_es.core.node import Node
from evojax_es_kernels import bits

NUMBERS = ("real", "integer")


def numbers_of(layout: Layout) -> Layout:
    """The layout of the reals and integers alone."""
    return layout.replace(spaces=tuple(space for space in layout.spaces if space.kind in NUMBERS))


class Points(Node):
    """Either array may have no columns."""

    numbers: Array  # the reals, then the integers, as in a `Box`
    levels: Array  # the categoricals, then the bits


class MixedBox:
    """Between candidates and points."""

    def __init__(self, layout: Layout) -> None:
        self._categoricals, self._bits = layout.count("categorical"), layout.count("bits")
        self._box = Box(numbers_of(layout)) if layout.count(*NUMBERS) else None
        self.is_integer = np.arange(layout.count(*NUMBERS)) >= layout.count("real")
        self.scale = self._box.scale if self._box else jnp.zeros(0)
        self.counts = np.array([*(layout.levels if self._categoricals else []), *[2] * self._bits], np.int32)

    def encode(self, variables: Variables) -> Points:
        levels = [jnp.zeros((len(variables), 0), jnp.int32)]
        levels += [variables.categorical] if self._categoricals else []
        levels += [bits.unpack(variables.bits, self._bits).astype(jnp.int32)] if self._bits else []
        numbers = self._box.encode(variables) if self._box else jnp.zeros((len(variables), 0))
        return Points(numbers, jnp.concatenate(levels, axis=1))

    def decode(self, points: Points) -> Variables:
        """The numbers are folded into the box, and the integers rounded."""
        variables = self._box.decode(self._box.reflect(points.numbers)) if self._box else Variables()
        return variables.replace(
            categorical=points.levels[:, : self._categoricals] if self._categoricals else None,
            bits=bits.pack(points.levels[:, self._categoricals :] == 1) if self._bits else None,
        )
