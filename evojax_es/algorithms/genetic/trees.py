"""Mate-selection functions as expression trees, in which every node yields a set of candidates.

A tree is 15 codes in heap order: node i has the children 2i + 1 and 2i + 2, and a unary node only the first.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.core.comparison import take
from evojax_es_kernels import random, sets
from evojax_es_kernels.platform import materialize

METHODS = ("best", "random", "tournament", "proportional", "nearest", "farthest")
COMBINATIONS = ("union", "intersection", "difference")
DIVISORS = (2, 4, 10)
DEPTH = 4
NODES = 2**DEPTH - 1

# The codes. A method's is _METHOD + 4 · its index + its divisor's.
ABSENT, EVERYONE, _UNION, _INTERSECTION, _DIFFERENCE, _METHOD = 0, 1, 2, 3, 4, 8

_DEPTHS = np.log2(np.arange(NODES) + 1).astype(np.int32)
_CHANCE_OF_A_LEAF = np.array([0, 0.3, 0.5, 1])[_DEPTHS]
_CHANCE_OF_A_COMBINATION = 0.25


def code_of(primitive: str, divisor: int = 2) -> int:
    """The code of a combination, or of a method that keeps one in `divisor`."""
    if primitive in COMBINATIONS:
        return _UNION + COMBINATIONS.index(primitive)
    return _METHOD + 4 * METHODS.index(primitive) + DIVISORS.index(divisor)


def expression(tree: Sequence[int] | np.ndarray, node: int = 0) -> str:
    """A tree as text, such as `best(1/4, farthest(1/2, everyone))`."""
    code = int(tree[node])
    if code <= EVERYONE:
        return "everyone"
    first = expression(tree, 2 * node + 1)
    if code < _METHOD:
        return f"{COMBINATIONS[code - _UNION]}({first}, {expression(tree, 2 * node + 2)})"
    method, divisor = divmod(code - _METHOD, 4)
    return f"{METHODS[method]}(1/{DIVISORS[divisor]}, {first})"


def primitive_shares(trees: Any) -> dict[str, float]:
    """Each primitive's share of all the inner nodes of these trees, the commonest first."""
    codes = np.ravel(trees)
    counts = {name: np.sum(codes == code_of(name)) for name in COMBINATIONS}
    counts |= {name: np.sum(codes // 4 == code_of(name) // 4) for name in METHODS}
    total = max(sum(counts.values()), 1)
    return {name: float(counts[name] / total) for name in sorted(counts, key=lambda name: -counts[name])}


def grow(key: Array, count: int) -> Array:
    """`[count, NODES]`: random trees, whose root is never a leaf."""
    drawn = random.words(key, (count, NODES))
    leaf, combines = ((drawn >> shift & 255).astype(jnp.float32) / 256 for shift in (0, 8))
    method, variant = ((drawn >> 16) * options >> 16 for options in (len(METHODS), 3 * len(METHODS)))
    variant -= 3 * method
    codes = jnp.where(combines < _CHANCE_OF_A_COMBINATION, _UNION + variant, _METHOD + 4 * method + variant)
    codes = jnp.where(leaf < _CHANCE_OF_A_LEAF[None].astype(np.float32), EVERYONE, codes).astype(jnp.int32)
    levels = [codes[:, :1]]
    for depth in range(1, DEPTH):
        above = levels[-1]
        wanted = jnp.stack([above > EVERYONE, (above > EVERYONE) & (above < _METHOD)], axis=2).reshape(count, -1)
        levels.append(jnp.where(wanted, codes[:, 2**depth - 1 : 2 ** (depth + 1) - 1], ABSENT))
    return jnp.concatenate(levels, axis=1)


def crossover(key: Array, own: Array, other: Array) -> Array:
    """Each tree of `own`, with a random subtree replaced by a random one of `other` that fits there."""
    draws, donor = random.words(key, (2, len(own))), _nodes_of(other)
    target = sets.pick(_nodes_of(own), draws[0])
    room = DEPTH - _depth(target)
    # A subtree is too tall if it has a node `room` levels below its root.
    too_tall = jnp.where(room == 1, _parents(donor), jnp.where(room == 2, _parents(_parents(donor)), 0))
    too_tall |= jnp.where(room == 3, _parents(_parents(_parents(donor))), 0)
    target, source = materialize((target[:, None], sets.pick(donor & ~too_tall, draws[1])[:, None]))

    # Counted from 1, a node's number is its ancestor's followed by a bit for each level between them.
    number, below = np.arange(1, NODES + 1, dtype=np.int32)[None], jnp.maximum(_DEPTHS[None] - _depth(target), 0)
    origin = ((source + 1) << below) + number - ((target + 1) << below) - 1
    grafted = jax.vmap(take)(other, jnp.clip(origin, 0, NODES - 1))
    return jnp.where(number >> below == target + 1, jnp.where(origin < NODES, grafted, ABSENT), own)


def _depth(node: Array) -> Array:
    return 31 - lax.clz(node + 1)


def _nodes_of(trees: Array) -> Array:
    return sum((trees[:, node] != ABSENT).astype(jnp.uint32) << node for node in range(NODES))  # type: ignore[return-value]


def _parents(nodes: Array) -> Array:
    either = nodes >> 1 | nodes >> 2
    return sum((either >> 2 * node & 1) << node for node in range(NODES // 2))  # type: ignore[return-value]


def interpret(trees: Array, priorities: Array, width: int) -> Array:
    """The set of slots that each tree yields. A method keeps the least of `priorities[slots, methods, trees]`.

    Priorities have `width` bits. Shares are rounded up, and a combination that leaves nobody yields its first operand.
    """
    planes, codes = sets.planes_of(priorities, width), materialize(trees.T.astype(jnp.uint32))
    everyone = np.uint32(2 ** len(priorities) - 1)
    below = jnp.full((2 ** (DEPTH - 1), len(trees)), everyone)
    for depth in reversed(range(DEPTH - 1)):
        code, first, second = codes[2**depth - 1 : 2 ** (depth + 1) - 1], below[::2], below[1::2]
        method, share = (code - _METHOD) >> 2, code & 3
        chosen = jnp.zeros((width, *code.shape), jnp.uint32)
        for index in range(len(METHODS)):
            chosen = jnp.where(method[None] == index, planes[:, index, None], chosen)
        counts = [lax.div(sets.size(first) + (divisor - 1), np.uint32(divisor)) for divisor in DIVISORS]
        count = jnp.where(share == 0, counts[0], jnp.where(share == 1, counts[1], counts[2]))
        kept = sets.keep_least(first, materialize(chosen), count)
        combined = jnp.where(code == _UNION, first | second, first & jnp.where(code == _INTERSECTION, second, ~second))
        combined = jnp.where(combined == 0, first, combined)
        below = materialize(jnp.where(code >= _METHOD, kept, jnp.where(code > EVERYONE, combined, everyone)))
    return below[0]
