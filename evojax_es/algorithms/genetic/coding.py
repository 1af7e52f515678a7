"""Any bounded space as one packed bit string, the chromosome: first the space's own bits, then a code per variable."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es import gray
from evojax_es.core.layout import Layout, Variables
from evojax_es_kernels import bits


class Coding:
    """A real takes `real_width` bits, and an integer or a categorical as many as it needs. Codes are spread evenly."""

    def __init__(self, layout: Layout, real_width: int, use_gray: bool) -> None:
        self._layout, self._use_gray = layout, use_gray
        self._whole: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # each variable's lowest value and number of values
        if "integer" in layout.kinds:
            low, high = layout.integer_bounds
            self._whole["integer"] = low, high.astype(np.int64) - low + 1
        if "categorical" in layout.kinds:
            self._whole["categorical"] = np.zeros_like(layout.levels), layout.levels
        widths = {"real": np.full(layout.count("real"), real_width)} if "real" in layout.kinds else {}
        widths |= {
            kind: np.array([max(int(n - 1).bit_length(), 1) for n in count]) for kind, (_, count) in self._whole.items()
        }
        self._fields: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self.length = layout.count("bits")
        for kind, width in widths.items():
            self._fields[kind] = self.length + np.cumsum(width) - width, width
            self.length += int(width.sum())

    def decode(self, chromosomes: Array) -> Variables:
        """The candidates that these chromosomes stand for."""
        variables = {}
        if "bits" in self._layout.kinds:
            variables["bits"] = bits.trim(chromosomes, self._layout.count("bits")) if self._fields else chromosomes
        for kind, (offsets, widths) in self._fields.items():
            codes = bits.read_fields(chromosomes, offsets, widths)
            numbers = gray.decode(codes) if self._use_gray else codes
            if kind == "real":
                low, high = (bound[None] for bound in self._layout.real_bounds)
                largest = 2 ** int(widths[0]) - 1
                between = jnp.minimum(low + numbers.astype(float) / largest * (high - low), high)
                variables[kind] = jnp.where(numbers == largest, high, between)
            else:
                lowest, count = self._whole[kind]
                fraction = numbers << (32 - widths[None]).astype(np.uint32)
                variables[kind] = lowest[None] + lax.mulhi(fraction, count[None].astype(np.uint32)).astype(jnp.int32)
        return Variables(**variables)

    def encode(self, variables: Variables) -> Array:
        """Chromosomes for these candidates. A real gets the nearest code."""
        words = jnp.zeros((len(variables), bits.word_count(self.length)), jnp.uint32)
        if variables.bits is not None:
            words = words.at[:, : variables.bits.shape[1]].set(variables.bits)
        for kind, (offsets, widths) in self._fields.items():
            numbers = self._nearest(variables.real, int(widths[0])) if kind == "real" else self._exact(variables, kind)
            words = bits.write_fields(words, offsets, widths, gray.encode(numbers) if self._use_gray else numbers)
        return words

    def _nearest(self, x: Array, width: int) -> Array:
        low, high = (bound[None] for bound in self._layout.real_bounds)
        fraction = jnp.where(high > low, (x - low) / (high - low), 0)
        return jnp.minimum(jnp.round(fraction * (2**width - 1)).astype(jnp.uint32), 2**width - 1)

    def _exact(self, variables: Variables, kind: str) -> Array:
        """The highest number that decodes to each value, found bit by bit, which needs no 64-bit division."""
        (lowest, count), (_, widths) = self._whole[kind], self._fields[kind]
        offset = (getattr(variables, kind) - lowest[None]).astype(jnp.uint32)

        def try_bit(bit: Array, fraction: Array) -> Array:
            raised = fraction | (np.uint32(2**31) >> bit)
            return jnp.where(lax.mulhi(raised, count[None].astype(np.uint32)) <= offset, raised, fraction)

        fraction = lax.fori_loop(jnp.uint32(0), jnp.uint32(widths.max()), try_bit, jnp.zeros_like(offset))
        return fraction >> (32 - widths[None]).astype(np.uint32)
