"""A function of perturbed weights has the value that it has at those weights, formed here by NumPy."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from evojax_es.evaluation import jaxprs
from evojax_es.evaluation.low_rank import rewriting
from evojax_es.evaluation.low_rank.perturbed import Perturbed

MEMBERS = 7  # no other axis is as long
MATRIX, STACK, KERNEL = (24, 30), (3, 24, 24), (3, 3, 12, 16)
TOKENS = np.array([[3, 23], [0, 3]])


def data(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def convolve(x, kernel, layout=("NHWC", "HWIO", "NHWC"), strides=(1, 1), padding="SAME", **options):
    return lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=layout, **options)


@jax.custom_vjp
def with_custom_vjp(x, w):
    return x @ w


with_custom_vjp.defvjp(lambda x, w: (x @ w, None), lambda *_: (None, None))
with_custom_jvp = jax.custom_jvp(lambda w: w.T)
with_custom_jvp.defjvp(lambda primals, tangents: (primals[0].T, 0 * tangents[0].T))


def layer(x, w):
    return jnp.tanh(x @ w / 5)


def until_small(w):
    """Members make different numbers of trips."""
    return lax.while_loop(lambda x: abs(x).max() > 0.1, lambda x: layer(x, w[:, :24]) / 2, data(24))


def by_members(w):
    return lax.cond((data(24) @ w)[0] > (data(24) @ data(*MATRIX))[0], lambda: data(2, 24) @ w, lambda: w[:2])


REWRITTEN = {
    "right": (MATRIX, lambda w: data(2, 3, 24) @ w),
    "left": (MATRIX, lambda w: w @ data(30, 2)),
    "vector": (MATRIX, lambda w: w @ data(30)),
    "all summed": (MATRIX, lambda w: jnp.einsum("ij,ij", w[:4], data(4, 30))),
    "batch axes": (STACK, lambda w: jnp.einsum("lji,bil->jbl", w, data(2, 24, 3))),
    "heads in": ((24, 4, 6), lambda w: jnp.einsum("td,dhk->thk", data(2, 24), w)),
    "heads out": ((4, 6, 24), lambda w: jnp.einsum("hkd,thk->dt", w, data(2, 4, 6))),
    "transposed and reversed": (MATRIX, lambda w: data(2, 30) @ w.T[::-1]),
    "scaled": (MATRIX, lambda w: data(2, 24) @ (data(1)[0] * jnp.array(lax.stop_gradient(w)) * 2 / 3)),
    "merged axes": ((4, 6, 30), lambda w: data(2, 24) @ w.reshape(24, 30)),
    "split axes": (MATRIX, lambda w: jnp.einsum("ij,ijkl->lk", data(4, 6), w.reshape(4, 6, 1, 5, 6)[:, :, 0])),
    "broadcast": (MATRIX, lambda w: jnp.einsum("bki,bij->kj", data(2, 3, 24), jnp.broadcast_to(w, (2, *MATRIX)))),
    "slices": (MATRIX, lambda w: [data(2, 10) @ part for part in jnp.split(w[1:21:2], [1, 12], axis=1)]),
    "unstacked": (STACK, lambda w: [data(24) @ one for one in jnp.unstack(w)]),
    "joined": (STACK, lambda w: data(2, 24) @ jnp.concatenate([w[2], w[0, :, :5], w[1, :, :1]], axis=1)),
    "a slice from beyond": (MATRIX, lambda w: data(20) @ lax.dynamic_slice(w, (jnp.int32(9), 0), (20, 30))),
    "rows": (MATRIX, lambda w: (w[TOKENS], jax.vmap(lambda token: w[token])(TOKENS[0]))),
    "columns and entries": (MATRIX, lambda w: (w[:, TOKENS], w[TOKENS, TOKENS.T])),
    "rows from beyond": (
        MATRIX,
        lambda w: [jnp.take(w, TOKENS + 1, 0, mode=m, fill_value=5) for m in ("fill", "clip")],
    ),
    "along an axis": (MATRIX, lambda w: jnp.take_along_axis(w, np.arange(24)[:, None], 1)),
    "rows that members choose": (MATRIX, lambda w: w[jnp.argmax(w @ data(30))]),
    "HWIO": (KERNEL, lambda w: convolve(data(1, 5, 4, 12), w, strides=(2, 1), rhs_dilation=(1, 2))),
    "OIHW": ((16, 12, 3, 2), lambda w: convolve(data(2, 12, 4, 4), w, ("NCHW", "OIHW", "CHNW"), padding="VALID")),
    "feature groups": (KERNEL, lambda w: convolve(data(1, 3, 3, 24), w, feature_group_count=2)),
    "transposed convolution": (KERNEL, lambda w: lax.conv_transpose(data(1, 2, 2, 12), w, (2, 2), "SAME")),
    "calls": (MATRIX, lambda w: jax.checkpoint(with_custom_vjp)(data(2, 30), jax.jit(with_custom_jvp)(w))),
    "recurrence": (STACK, lambda w: lax.scan(lambda h, x: (layer(h + x, w[1]),) * 2, data(24), data(4, 24))),
    "layers": (STACK, lambda w: lax.scan(lambda x, w: (layer(x, w), x), data(2, 24), w, reverse=True)),
    "layers by index": (STACK, lambda w: lax.fori_loop(0, 3, lambda index, x: layer(x, w[index]), data(24))),
    "while": (MATRIX, until_small),
    "a common branch": (MATRIX, lambda w: lax.cond(data(1)[0] > 0, lambda: w[0], lambda: data(24) @ w)),
    "branches that members choose": (MATRIX, by_members),
    "a gradient": (MATRIX, lambda w: jax.grad(lambda x: layer(x, w).sum())(data(24))),
}
FORMED = {
    "decay": (MATRIX, lambda w: (data(24) @ w).sum() + jnp.sum(w**2)),
    "returned": (MATRIX, lambda w: w.T),
    "squared": (MATRIX, lambda w: w.T @ w),
    "masked": (MATRIX, lambda w: data(24) @ (w * data(*MATRIX))),
    "a divisor": (MATRIX, lambda w: 1 / (1 + abs(w)) + jnp.clip(0.01 / w, -1, 1)),
    "quantized": (MATRIX, lambda w: data(24) @ w.astype(jnp.int8).astype(float)),
    "flattened": (MATRIX, lambda w: (w.reshape(-1) @ data(720), w.reshape(30, 24) @ data(24), w.ravel("F"))),
    "carried": (MATRIX, lambda w: lax.scan(lambda w, x: (w / 2, x @ w), w, data(3, 24))),
    "depthwise": ((3, 3, 1, 16), lambda w: convolve(data(1, 4, 4, 16), w, feature_group_count=16)),
    "an image": ((1, 4, 4, 12), lambda w: convolve(w, data(*KERNEL))),
    "complex": (MATRIX, lambda w: jnp.fft.fft(data(2, 24)) @ w),
    "empty": (MATRIX, lambda w: data(2, 0) @ w[:0]),
}


def population_of(function, shape, rank):
    """The function of all members' factors, those factors, and the members' weights."""
    base, rng = data(*shape), np.random.default_rng(rank)
    vectors = [0.5 * rng.normal(size=(MEMBERS, rank, size)).astype(np.float32) for size in shape]
    axes = "ijkl"[: len(shape)]
    members = base + np.einsum(",".join(f"mr{axis}" for axis in axes) + f"->m{axes}", *vectors)
    factors = [
        np.expand_dims(vector, [2 + other for other in range(len(shape)) if other != axis])
        for axis, vector in enumerate(vectors)
    ]
    return (
        jax.vmap(lambda factors: rewriting.call(function, Perturbed(jnp.asarray(base), factors))),
        tuple(factors),
        members,
    )


def largest_for_a_member(program):
    shapes = [one.aval.shape for equation in jaxprs.equations(program) for one in equation.outvars]
    return max(math.prod(shape) // MEMBERS for shape in shapes if MEMBERS in shape)


def check_values(function, shape, rank):
    rewritten, factors, members = population_of(function, shape, rank)
    plain = jax.jit(function)
    expected = jax.tree.map(lambda *rows: np.stack(rows), *map(plain, members))
    traced = jax.jit(rewritten).trace(factors)
    found = traced.lower().compile()(factors)
    jax.tree.map(lambda one, other: np.testing.assert_allclose(one, other, 1e-4, 1e-4), found, expected)
    return traced.jaxpr


@pytest.mark.parametrize("name", REWRITTEN)
def test_these_never_form_the_weights(name):
    shape, function = REWRITTEN[name]
    assert largest_for_a_member(check_values(function, shape, rank=2)) < math.prod(shape) / 2


@pytest.mark.parametrize("name", FORMED)
def test_other_uses_are_exact_too(name):
    shape, function = FORMED[name]
    check_values(function, shape, rank=2)


@pytest.mark.parametrize("rank", [1, 9])
@pytest.mark.parametrize("name", ["heads in", "rows", "feature groups", "joined"])
def test_other_ranks(name, rank):
    shape, function = REWRITTEN[name]
    check_values(function, shape, rank)
