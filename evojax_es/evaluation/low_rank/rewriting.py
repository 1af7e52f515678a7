"""Calling a function on perturbed weights. Where no rule applies they are formed, so the value is always its own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from evojax_es.evaluation import interpreter, jaxprs
from evojax_es.evaluation.derivatives import with_derivative_of
from evojax_es.evaluation.low_rank import products, rearranging
from evojax_es.evaluation.low_rank.perturbed import Perturbed, add_terms, formed, perturb
from evojax_es_kernels.platform import materialize

# Only derivatives tell these from the program that they call.
_PLAIN_CALLS = ("jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call")


def call_on_rows(function: Callable[..., Any], rows: list[Any], *others: Any) -> Any:
    """`function(row, *others)` for each row, where the bases have no rows. The function must be a pytree."""
    axes = [one.replace(base=None, factors=0) if _is_perturbed(one) else 0 for one in rows]

    def each(way: Callable[..., Any]) -> Callable[[Any], Any]:
        return lambda inputs: jax.vmap(way, (None, axes, *[None] * len(others)))(*inputs)

    # Rewriting drops custom derivatives, so a derivative is taken at the formed weights.
    return with_derivative_of(each(_call_on_formed), each(call), (function, rows, *others))


def _call_on_formed(function: Callable[..., Any], *inputs: Any) -> Any:
    return function(*jax.tree.map(formed, inputs, is_leaf=_is_perturbed))


def call(function: Callable[..., Any], *inputs: Any) -> Any:
    """`function(*inputs)`, where any array may be `Perturbed`."""
    leaves, structure = jax.tree.flatten(inputs, is_leaf=_is_perturbed)
    trace = jax.make_jaxpr(lambda leaves: function(*jax.tree.unflatten(structure, leaves)), return_shape=True)
    program, outputs = trace([_base_of(leaf) for leaf in leaves])
    return jax.tree.unflatten(jax.tree.structure(outputs), _evaluate(program, *leaves))


def _is_perturbed(value: Any) -> bool:
    return isinstance(value, Perturbed)


def _base_of(value: Any) -> Any:
    return value.base if _is_perturbed(value) else value


def _evaluate(program: Any, *inputs: Any) -> list[Array]:
    return [formed(output) for output in interpreter.run(program, inputs, _apply)]


def _apply(equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    if not any(map(_is_perturbed, operands)):
        return interpreter.bind(equation, operands)
    if equation.primitive.name in _PLAIN_CALLS:
        return interpreter.run(jaxprs.nested(equation)[0], operands, _apply)
    if equation.primitive.name == "cond" and interpreter.can_call(equation):
        return _branch(equation, operands)
    if interpreter.can_call(equation):
        return interpreter.call(_evaluate, equation, _for_a_loop(equation, operands))
    return _rewritten(equation, operands) or interpreter.bind(equation, [formed(operand) for operand in operands])


def _rewritten(equation: JaxprEqn, operands: list[Any]) -> list[Any] | None:
    """The outputs by a rule, if one applies."""
    name, params = equation.primitive.name, equation.params
    if name == "concatenate" and all(map(_is_perturbed, operands)):
        joined = rearranging.concatenate(params, operands)
        return [perturb(_on_bases(equation, operands)[0], joined)] if joined else None
    if name not in products.RULES and name not in rearranging.RULES:
        return None
    if any(jnp.iscomplexobj(_base_of(operand)) for operand in operands):
        return None
    # A rule takes one perturbed operand, and the largest saves the most.
    kept = max((place for place, one in enumerate(operands) if _is_perturbed(one)), key=lambda p: operands[p].base.size)
    operands = [operand if place == kept else formed(operand) for place, operand in enumerate(operands)]
    if name in products.RULES:
        # Or XLA would compute the other operand twice, for the base and for the noise.
        operands = [operand if place == kept else materialize(operand) for place, operand in enumerate(operands)]
        added = products.RULES[name](params, *operands)
        return [add_terms(_on_bases(equation, operands)[0], added)] if added else None
    if kept and name != "mul":
        return None
    factors = rearranging.RULES[name](params, operands[kept], *operands[:kept], *operands[kept + 1 :])
    return [perturb(*pair) for pair in zip(_on_bases(equation, operands), factors, strict=True)] if factors else None


def _on_bases(equation: JaxprEqn, operands: list[Any]) -> list[Array]:
    return interpreter.bind(equation, [_base_of(operand) for operand in operands])


def _for_a_loop(equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    """What a loop carries is formed, since it changes. What a scan slices gets factors that it can slice too."""
    if equation.primitive.name == "scan":
        fixed, carried = jaxprs.scan_operands(equation)
    else:
        fixed, carried = equation.params["cond_nconsts"] + equation.params["body_nconsts"], len(equation.outvars)

    def by_layers(stack: Any) -> Any:
        if not _is_perturbed(stack):
            return stack
        return stack.replace(factors=tuple(jnp.moveaxis(stack.stretched(one, [0]), 1, 0) for one in stack.factors))

    carry, stacks = operands[fixed : fixed + carried], operands[fixed + carried :]
    return [*operands[:fixed], *map(formed, carry), *map(by_layers, stacks)]


def _branch(equation: JaxprEqn, operands: list[Any]) -> list[Array]:
    """Where members take different branches, JAX runs all, and would give each member a copy of the shared weights."""

    def chosen(*operands: Any) -> list[Array]:
        return interpreter.call(_evaluate, equation, list(operands))

    def selected(index: Array, *inputs: Any) -> list[Array]:
        outputs = [_evaluate(branch, *inputs) for branch in equation.params["branches"]]
        return [lax.select_n(index, *options) for options in zip(*outputs, strict=True)]

    def batched(_size: int, is_batched: list[Any], *operands: Any) -> tuple[list[Array], list[bool]]:
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(is_batched))
        outputs = jax.vmap(selected if is_batched[0] else chosen, axes)(*operands)
        return outputs, [True] * len(outputs)

    if equation.effects:
        return chosen(*operands)
    function = jax.custom_batching.custom_vmap(selected)
    function.def_vmap(batched)
    return function(*operands)
