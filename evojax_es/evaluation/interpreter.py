"""Running a traced program equation by equation, for those who change some equations on the way."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax import lax
from jax.extend.core import JaxprEqn, Literal

from evojax_es.evaluation import jaxprs


def run(
    program: Any,
    inputs: Sequence[Any],
    apply: Callable[[JaxprEqn, list[Any]], list[Any]],
    read_literal: Callable[[Any, int, Literal], Any] = lambda _owner, _position, literal: literal.val,
) -> list[Any]:
    """The program's outputs, where `apply` gives those of each equation from its operands."""
    jaxpr, arrays = jaxprs.parts(program)
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*arrays, *inputs], strict=True))

    def read(owner: Any, position: int, atom: Any) -> Any:
        return read_literal(owner, position, atom) if isinstance(atom, Literal) else known[atom]

    for equation in jaxpr.eqns:
        operands = [read(equation, *pair) for pair in enumerate(equation.invars)]
        with equation.ctx.manager:
            known.update(zip(equation.outvars, apply(equation, operands), strict=True))
    return [read(jaxpr, *pair) for pair in enumerate(jaxpr.outvars)]


def bind(equation: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """The outputs of the equation as it stands."""
    primitive = equation.primitive
    outputs = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]


def can_call(equation: JaxprEqn) -> bool:
    """Whether `call` takes this equation."""
    if equation.primitive.name == "while" and equation.params["cond_jaxpr"].out_avals[0].shape:
        return False  # under vmap it has a condition for each row, which `while_loop` does not take
    return equation.primitive.name in _CALLS and not equation.params.get("branches_platforms")


def call(evaluate: Callable[..., list[Any]], equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    """The outputs of a call, a branch or a loop, whose programs are run by `evaluate(program, *inputs)`."""
    return _CALLS[equation.primitive.name](evaluate, equation, operands)


def _jit(evaluate: Any, equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    return evaluate(equation.params["jaxpr"], *operands)


def _remat(evaluate: Any, equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    return jax.checkpoint(partial(evaluate, equation.params["jaxpr"]), policy=equation.params["policy"])(*operands)


def _cond(evaluate: Any, equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    return lax.switch(operands[0], [partial(evaluate, one) for one in equation.params["branches"]], *operands[1:])


def _while(evaluate: Any, equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    params = equation.params
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    return lax.while_loop(
        lambda carry: evaluate(params["cond_jaxpr"], *operands[:first], *carry)[0],
        lambda carry: evaluate(params["body_jaxpr"], *operands[first:second], *carry),
        operands[second:],
    )


def _scan(evaluate: Any, equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    fixed, carried = jaxprs.scan_operands(equation)

    def step(carry: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        outputs = evaluate(equation.params["jaxpr"], *operands[:fixed], *carry, *rows)
        return outputs[:carried], outputs[carried:]

    options = {name: equation.params[name] for name in ("length", "reverse", "unroll")}
    carry, stacked = lax.scan(step, operands[fixed : fixed + carried], operands[fixed + carried :], **options)
    return [*carry, *stacked]


_CALLS = {"jit": _jit, "remat2": _remat, "cond": _cond, "while": _while, "scan": _scan}
