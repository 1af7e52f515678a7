"""A member's weights, as those that the population shares plus a sum of outer products."""

import contextlib
import functools
import operator
from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from evojax_es.core.node import Node

Factors = tuple[Array, ...]

_MOST_TERMS_UNROLLED = 8


class Perturbed(Node):
    """The array `base + Σ_r Π_k factors[k][r]`.

    A factor has the rank as its first axis, and then broadcasts against the base. No two span the same axis.
    Under `vmap` only the factors get a row for each member.
    """

    base: Array
    factors: Factors

    @property
    def rank(self) -> int:
        return len(self.factors[0])

    def formed(self) -> Array:
        """The array itself."""
        # The equation that takes an array onto a mesh with explicit axes is already in that mesh's context.
        mesh = jax.typeof(self.base).sharding.mesh
        with contextlib.nullcontext() if mesh.empty else jax.sharding.use_abstract_mesh(mesh):
            return add_terms(self.base, self.factors)

    def split(self, axes: Collection[int]) -> tuple[Array, Factors]:
        """The product of the factors that span any of these axes, as one that spans them all; and the others."""
        touching = [factor for factor in self.factors if spanned(factor).intersection(axes)]
        others = tuple(factor for factor in self.factors if spanned(factor).isdisjoint(axes))
        ones = jnp.ones((self.rank,) + (1,) * self.base.ndim, self.factors[0].dtype)
        return self.stretched(product(touching or [ones]), axes), others

    def stretched(self, factor: Array, axes: Collection[int]) -> Array:
        """The factor, repeated so that it spans these axes too."""
        sizes = [self.base.shape[axis] if axis in axes else size for axis, size in enumerate(factor.shape[1:])]
        return jnp.broadcast_to(factor, (self.rank, *sizes))


def perturb(base: Array, factors: Factors) -> Any:
    """`Perturbed`, or the array itself where a factor is as large, so that nothing would be saved."""
    is_dense = any(factor.size // len(factor) >= base.size for factor in factors)
    return add_terms(base, factors) if is_dense else Perturbed(base, factors)


def formed(value: Any) -> Any:
    """An array, from one that may be perturbed."""
    return value.formed() if isinstance(value, Perturbed) else value


def spanned(factor: Array) -> set[int]:
    """The base's axes along which a factor varies."""
    return {axis for axis, size in enumerate(factor.shape[1:]) if size != 1}


def product(factors: Sequence[Array]) -> Array:
    """Small ones first, so that few products are large."""
    return functools.reduce(operator.mul, sorted(factors, key=lambda factor: factor.size))


def add_terms(base: Array, factors: Sequence[Array]) -> Array:
    """`base + Σ_r Π_k factors[k][r]`, summed in the factors' precision and rounded once."""
    dtype = max(base.dtype, factors[0].dtype, key=lambda dtype: dtype.itemsize)
    *smaller, largest = sorted((factor.astype(dtype) for factor in factors), key=lambda factor: factor.size)
    if len(largest) <= _MOST_TERMS_UNROLLED or not smaller:
        # Term by term, XLA fuses the sum into the loop that reads it.
        terms = zip(*(jnp.unstack(factor) for factor in (*smaller, largest)), strict=True)
        noise = functools.reduce(operator.add, map(product, terms))
    else:
        noise = jnp.einsum("r...,r...->...", product(smaller), largest, precision="highest")
    return (base.astype(dtype) + noise).astype(base.dtype)
