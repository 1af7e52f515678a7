"""A distribution over categoricals or bits: for each variable on its own, the chance of each level."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.layout import Layout
from evojax_es_kernels import bits, random
from evojax_es_kernels.elementwise import weighted_sum
from evojax_es_kernels.platform import materialize


class Categoricals:
    """The chances are `[variable, level]`, and 0 beyond a variable's last level."""

    def __init__(self, layout: Layout) -> None:
        self._counts = layout.levels[:, None]
        self._levels = np.arange(self._counts.max(), dtype=np.int32)[None]
        self._exists = self._levels < self._counts

    def uniform(self) -> Array:
        return jnp.asarray(self._exists / self._counts, float)

    def sample(self, key: Array, chances: Array, rows: int) -> Array:
        drawn = random.uniform(key, (rows, len(chances), 1), stream=2)
        drawn, ends = materialize((drawn, jnp.cumsum(chances, axis=1)))
        passed = (ends[None] <= drawn) & (self._levels < self._counts - 1)[None]
        return passed.sum(axis=2, dtype=jnp.int32)

    def counts(self, weights: Array, values: Array) -> Array:
        return weighted_sum(
            weights, (values[..., None] == self._levels[None]).reshape(len(values), -1).astype(float)
        ).reshape(self._exists.shape)

    def within_margin(self, chances: Array, margin: float) -> Array:
        """The other levels keep the chance `margin` among them, however sure one of them is."""
        least = jnp.where(self._exists, margin / np.maximum(self._counts - 1, 1).astype(chances.dtype), 0)
        above = jnp.maximum(chances - least, 0)
        return least + above * (1 - least.sum(axis=1, keepdims=True)) / above.sum(axis=1, keepdims=True)

    def likeliest(self, chances: Array) -> Array:
        return jnp.argmax(chances, axis=1).astype(jnp.int32)


class Bits:
    """The same for two levels, at less cost: the chances are those of a 1, and the values are packed."""

    def __init__(self, layout: Layout) -> None:
        self._length = layout.count("bits")

    def uniform(self) -> Array:
        return jnp.full(self._length, 0.5, float)

    def sample(self, key: Array, chances: Array, rows: int) -> Array:
        return bits.pack(random.bernoulli(key, (rows, self._length), chances[None], stream=3))

    def counts(self, weights: Array, values: Array) -> Array:
        return weighted_sum(weights, bits.unpack(values, self._length).astype(float))

    def within_margin(self, chances: Array, margin: float) -> Array:
        return jnp.clip(chances, margin, 1 - margin)

    def likeliest(self, chances: Array) -> Array:
        return bits.pack(chances > 0.5)


def frequencies_of(layout: Layout) -> dict[str, Categoricals | Bits]:
    """By kind of variable."""
    return {kind: way(layout) for kind, way in (("categorical", Categoricals), ("bits", Bits)) if kind in layout.kinds}
