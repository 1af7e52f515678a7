"""A user's function as a traced program, so that caches see what it computes and not which function it is.

A function may read a global that has changed since the last call, and two fresh lambdas may compute the same thing.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal

from evojax_es.core.arrays import as_numpy
from evojax_es.core.node import Node, static
from evojax_es.evaluation import jaxprs
from evojax_es.evaluation.literals import Floats
from evojax_es_kernels import meshes

# Derivative rules are new closures on every trace, and no part of the value that is computed.
_DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}


class Program:
    """A hashable function of `(floats, data, *inputs)`. Equal programs compute the same."""

    def __init__(self, jaxpr: Jaxpr, outputs: Any) -> None:
        self._types = [one.aval for one in jaxpr.invars]
        self._mesh = meshes.explicit_mesh(self._types)
        # Under explicit axes an input's type names the mesh, so it cannot stand in for a float everywhere.
        self.jaxpr, self.outputs, self.floats = jaxpr, outputs, Floats(jaxpr, left_in=self._mesh is not None)
        self._identity = (_describe_program(jaxpr, self.floats), jax.tree.structure(outputs))
        self._hash = hash(self._identity)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._identity == other._identity

    def __call__(self, floats: dict[str, Any], data: Sequence[Any], *inputs: Any) -> Any:
        evaluate = functools.partial(self.floats.evaluate, floats, self.jaxpr)
        flat = meshes.call_with_explicit_axes(evaluate, self._mesh, self._types, jax.tree.leaves((data, inputs)))
        return jax.tree.unflatten(jax.tree.structure(self.outputs), flat)


class Traced(Node):
    """A function as it computes right now: a program to cache on, and the arrays and Python floats that it reads."""

    data: list[Any]
    floats: dict[str, Any]
    program: Program = static()

    @classmethod
    def of(cls, function: Callable[..., Any], *inputs: Any, arguments: Any = ()) -> Self:
        """Trace `function(*inputs, *arguments)`. The arrays and numbers among the arguments become data."""
        leaves, structure = jax.tree.flatten(tuple(arguments))
        data = {place: leaf for place, leaf in enumerate(leaves) if _is_data(leaf)}

        # A fresh function, because JAX would answer for one that it has seen from its own cache.
        def call(data: dict[int, Any], *inputs: Any) -> Any:
            return function(*inputs, *jax.tree.unflatten(structure, [data.get(*pair) for pair in enumerate(leaves)]))

        closed, outputs = jax.make_jaxpr(call, return_shape=True)(data, *meshes.as_whole(inputs))
        for constant in jaxprs.constants(closed):
            jaxprs.forget_conversion(constant)
        jaxpr = closed.jaxpr
        program = Program(jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars]), outputs)
        return cls([*closed.consts, *unconverted(list(data.values()))], program.floats.values, program)

    def __call__(self, *inputs: Any) -> Any:
        return self.program(self.floats, self.data, *inputs)


def _is_data(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.number) or type(leaf) in (int, float)


def shapes_of(tree: Any, leading: tuple[int, ...] = (), dropped: int = 0) -> Any:
    """A pytree's arrays as inputs to trace with: without their first axes, and with these others."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leading + leaf.shape[dropped:], leaf.dtype), tree)


def unconverted(tree: Any) -> Any:
    """New views of the NumPy arrays, of which JAX remembers no copy in another precision."""
    return jax.tree.map(lambda leaf: leaf.view() if type(leaf) is np.ndarray else leaf, tree)


def _describe_program(program: Any, floats: Floats | None) -> Hashable:
    """All that decides what a program computes, but for the values of `floats`."""
    (jaxpr, arrays), numbers = jaxprs.parts(program), dict[Any, int]()

    def describe(owner: Any, position: int, atom: Any) -> Hashable:
        if not isinstance(atom, Literal):
            return atom.aval, numbers.setdefault(atom, len(numbers))
        return atom.aval, (floats and floats.slots.get((id(owner), position))) or _describe_array(atom.val)

    def describe_all(owner: Any, atoms: Sequence[Any]) -> Hashable:
        return tuple(describe(owner, *pair) for pair in enumerate(atoms))

    inputs = describe_all(None, [*jaxpr.constvars, *jaxpr.invars])
    equations = tuple(
        (
            equation.primitive,
            describe_all(equation, equation.invars),
            describe_all(None, equation.outvars),
            tuple(
                (name, _describe(value, floats if floats and id(equation) in floats.opened else None))
                for name, value in equation.params.items()
                if name not in _DERIVATIVE_RULES
            ),
        )
        for equation in jaxpr.eqns
    )
    return inputs, equations, describe_all(jaxpr, jaxpr.outvars), tuple(map(_describe_array, arrays))


def _describe(parameter: Any, floats: Floats | None) -> Hashable:
    if jaxprs.is_program(parameter):
        return _describe_program(parameter, floats)
    if isinstance(parameter, tuple | list):
        return tuple(_describe(one, floats) for one in parameter)
    return parameter


def _describe_array(value: Any) -> Hashable:
    array = as_numpy(value)
    return array.dtype, array.shape, array.tobytes()
