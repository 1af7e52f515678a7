"""A user's objective as a traced program, so that caches see what it computes and not which function it is.

A function may read a global that has changed since the last call, and two fresh lambdas may compute the same thing.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

# Derivative rules are new closures on every trace, and no part of the value that is computed.
_DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}


class Program:
    """A hashable function of `(data, *inputs)`. Equal programs compute the same."""

    def __init__(self, jaxpr: Jaxpr, outputs: Any) -> None:
        self.jaxpr = jaxpr
        self.outputs = outputs
        self._identity = (_describe_program(jaxpr), jax.tree.structure(outputs))
        self._hash = hash(self._identity)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"Program({self._identity})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._identity == other._identity

    def __call__(self, data: Sequence[Any], *inputs: Any) -> Any:
        flat = jax.tree.leaves((data, inputs))
        return jax.tree.unflatten(jax.tree.structure(self.outputs), jax.core.eval_jaxpr(self.jaxpr, (), *flat))


def trace(function: Callable[..., Any], data: Sequence[Any], *inputs: Any) -> tuple[list[Any], Program]:
    """Trace `function(data, *inputs)`. Returns the arrays that it closes over followed by `data`, and the program."""
    # A fresh lambda, because JAX would answer for a function that it has seen from its own cache.
    closed, outputs = jax.make_jaxpr(lambda *arguments: function(*arguments), return_shape=True)(data, *inputs)
    jaxpr = closed.jaxpr
    opened = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
    return [*closed.consts, *data], Program(opened, outputs)


def _describe_program(jaxpr: Jaxpr) -> Hashable:
    numbers: dict[Any, int] = {}

    def describe(atoms: Sequence[Any]) -> Hashable:
        return tuple(
            (
                atom.aval,
                _describe_array(atom.val) if isinstance(atom, Literal) else numbers.setdefault(atom, len(numbers)),
            )
            for atom in atoms
        )

    inputs = describe([*jaxpr.constvars, *jaxpr.invars])
    equations = tuple(
        (
            equation.primitive,
            describe(equation.invars),
            describe(equation.outvars),
            tuple((name, _describe(value)) for name, value in equation.params.items() if name not in _DERIVATIVE_RULES),
        )
        for equation in jaxpr.eqns
    )
    return inputs, equations, describe(jaxpr.outvars)


def _describe(parameter: Any) -> Hashable:
    if isinstance(parameter, ClosedJaxpr):
        return _describe_program(parameter.jaxpr), tuple(map(_describe_array, parameter.consts))
    if isinstance(parameter, Jaxpr):
        return _describe_program(parameter)
    if isinstance(parameter, tuple | list):
        return tuple(map(_describe, parameter))
    return parameter


def _describe_array(value: Any) -> Hashable:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    return array.dtype, array.shape, array.tobytes()
