"""How much memory a traced objective needs for each candidate."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Literal

from evojax_es.evaluation import jaxprs
from evojax_es.evaluation.low_rank import rewriting
from evojax_es.evaluation.low_rank.perturbed import Perturbed
from evojax_es.evaluation.tracing import Program, Traced
from evojax_es_kernels import platform

# A CPU gains nothing from larger batches, and its memory is shared with all else.
_MOST_ON_A_CPU = 2**30
_SHARE_OF_THE_DEVICE = 1 / 4


def for_evaluation(device: Any) -> int:
    """The bytes that the candidates under evaluation may take."""
    share = platform.memory(device) * _SHARE_OF_THE_DEVICE
    return int(min(share, _MOST_ON_A_CPU) if device.platform == "cpu" else share)


@functools.lru_cache(maxsize=32)
def peak(program: Program, first: int, count: int) -> int:
    """The most bytes that depend on so many inputs from this one on, at any time. Fusion may need fewer."""
    return _peak(program.jaxpr, [first <= place < first + count for place in range(len(program.jaxpr.invars))])


def peak_of_factored(objective: Traced, row: list[Any], *others: Any) -> int:
    """The same for a candidate with perturbed weights, of which those that all share do not count."""
    leaves, structure = jax.tree.flatten((objective, row, *others))
    types = (one if isinstance(one, jax.ShapeDtypeStruct) else jax.typeof(one) for one in leaves)
    return _peak_of_factored(structure, tuple(types))


@functools.lru_cache(maxsize=32)
def _peak_of_factored(structure: Any, types: tuple[Any, ...]) -> int:
    inputs, (objective, row, *others) = (jax.tree.unflatten(structure, one) for one in (types, [False] * len(types)))
    own = [
        one.replace(factors=(True,) * len(one.factors)) if isinstance(one, Perturbed) else True
        for one in row
        if one is not None
    ]
    return _peak(jax.make_jaxpr(rewriting.call)(*inputs), jax.tree.leaves((objective, own, *others)))


def _peak(program: Any, varies: Sequence[bool]) -> int:
    jaxpr = jaxprs.parts(program)[0]
    uses = [*(equation.invars for equation in jaxpr.eqns), jaxpr.outvars]
    last_use = {atom: step for step, atoms in enumerate(uses) for atom in atoms if not isinstance(atom, Literal)}
    live = {atom: _bytes(atom) for atom, flag in zip(jaxpr.invars, varies, strict=True) if flag}
    most = total = sum(live.values())
    for step, equation in enumerate(jaxpr.eqns):
        flags = [not isinstance(atom, Literal) and atom in live for atom in equation.invars]
        if not any(flags):
            continue
        inside = (_peak(inner, _passed_to(inner, equation, flags)) for inner in jaxprs.nested(equation))
        made = {atom: _bytes(atom) for atom in equation.outvars}
        live |= made
        total += sum(made.values())
        most = max(most, total + max(inside, default=0))
        touched = (atom for atom in (*equation.invars, *made) if not isinstance(atom, Literal))
        total -= sum(live.pop(atom, 0) for atom in touched if last_use.get(atom, step) <= step)
    return most


def _passed_to(inner: Any, equation: Any, flags: list[bool]) -> list[bool]:
    """What a loop carries may come to depend on the candidate, and so may all that cannot be matched."""
    count, name = len(jaxprs.parts(inner)[0].invars), equation.primitive.name
    if name == "while":
        first, second = equation.params["cond_nconsts"], equation.params["body_nconsts"]
        constants = flags[:first] if inner is equation.params["cond_jaxpr"] else flags[first : first + second]
        return constants + [True] * (count - len(constants))
    if name == "cond" and not flags[0]:
        return flags[1:]
    if count != len(flags):
        return [True] * count
    fixed, carried = jaxprs.scan_operands(equation) if name == "scan" else (0, 0)
    return [flag or fixed <= place < fixed + carried for place, flag in enumerate(flags)]


def _bytes(atom: Any) -> int:
    return math.prod(atom.aval.shape) * atom.aval.dtype.itemsize if hasattr(atom.aval, "shape") else 0
