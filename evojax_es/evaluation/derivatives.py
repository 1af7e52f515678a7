"""Differentiating a program that holds the user's traced functions."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from evojax_es.evaluation import jaxprs
from evojax_es.evaluation.tracing import Traced


def with_derivative_of[T, R](differentiable: Callable[[T], R], function: Callable[[T], R], inputs: T) -> R:
    """`function(inputs)`. Only if JAX differentiates it is the other traced, which must compute the same."""

    def rule(primals: tuple[T], tangents: tuple[T]) -> tuple[R, R]:
        leaves, structure = jax.tree.flatten(_unshared(primals[0]))
        # The rest stay constants, since a tangent of 0 times an infinite bound would be NaN.
        moving = {place: one for place, one in enumerate(jax.tree.leaves(tangents)) if type(one) is not SymbolicZero}

        def of_the_moving(values: dict[int, Any]) -> R:
            return differentiable(jax.tree.unflatten(structure, [values.get(*pair) for pair in enumerate(leaves)]))

        return jax.jvp(of_the_moving, ({place: leaves[place] for place in moving},), (moving,))

    call = jax.custom_jvp(function)
    call.defjvp(rule, symbolic_zeros=True)
    return call(inputs)


def _unshared(tree: Any) -> Any:
    """Equal programs may differ in their custom derivatives, so a cache must not take one of those for another."""

    def unshared(node: Any) -> Any:
        equations = jaxprs.equations(node.program.jaxpr) if isinstance(node, Traced) else ()
        if not any(equation.primitive.name.startswith(("custom_jvp", "custom_vjp")) for equation in equations):
            return node
        # A partial is equal only to itself.
        return node.replace(program=functools.update_wrapper(functools.partial(node.program), node.program))

    return jax.tree.map(unshared, tree, is_leaf=lambda node: isinstance(node, Traced))
