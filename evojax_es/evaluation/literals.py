"""The Python floats in a traced program, taken out as an input, so that other values compile nothing."""

import collections
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal

from evojax_es.evaluation import interpreter, jaxprs

Place = tuple[int, int]  # the id of an equation or a program, and a position among its operands or its outputs
Slot = tuple[str, int]  # a dtype, and an index into the floats of that dtype


class Floats:
    """Where a program's floats stand, and their values."""

    def __init__(self, program: Any, left_in: bool = False) -> None:
        self.slots: dict[Place, Slot] = {}
        self.opened: set[int] = set()  # the ids of the equations that call a program with floats
        self._found: dict[str, list[float]] = collections.defaultdict(list)
        if not left_in:
            self._search(program)

    @property
    def values(self) -> dict[str, np.ndarray]:
        """One array for each dtype."""
        with np.errstate(over="ignore"):
            return {name: np.array(found).astype(jnp.dtype(name)) for name, found in self._found.items()}

    def _search(self, program: Any) -> bool:
        jaxpr, has_floats = jaxprs.parts(program)[0], False
        for equation in jaxpr.eqns:
            operands = equation.invars[:1] if _is_simple_power(equation) else equation.invars
            has_floats |= self._note(equation, operands)
            if _can_open(equation) and sum(map(self._search, jaxprs.nested(equation))):
                self.opened.add(id(equation))
                has_floats = True
        return self._note(jaxpr, jaxpr.outvars) | has_floats

    def _note(self, owner: Any, atoms: Sequence[Any]) -> bool:
        floats = [(position, atom) for position, atom in enumerate(atoms) if _is_float(atom)]
        for position, atom in floats:
            if (id(owner), position) not in self.slots:
                found = self._found[atom.aval.dtype.name]
                self.slots[id(owner), position] = atom.aval.dtype.name, len(found)
                found.append(float(atom.val))
        return bool(floats)

    def evaluate(self, values: dict[str, Any], program: Any, *inputs: Any) -> list[Any]:
        """Run the program with these values for its floats."""

        def read(owner: Any, position: int, literal: Literal) -> Any:
            slot = self.slots.get((id(owner), position))
            return literal.val if slot is None else lax.index_in_dim(values[slot[0]], slot[1], keepdims=False)

        def apply(equation: JaxprEqn, operands: list[Any]) -> list[Any]:
            if id(equation) in self.opened:
                return interpreter.call(partial(self.evaluate, values), equation, operands)
            return interpreter.bind(equation, operands)

        return interpreter.run(program, inputs, apply, read)


def _is_float(atom: Any) -> bool:
    aval: Any = atom.aval if isinstance(atom, Literal) else None
    return aval is not None and not aval.shape and jnp.issubdtype(aval.dtype, jnp.floating)


def _is_simple_power(equation: JaxprEqn) -> bool:
    """XLA turns these into products and roots, which are many times quicker."""
    exponent: Any = equation.invars[1] if equation.primitive.name == "pow" else None
    return _is_float(exponent) and exponent.val in (-1, -0.5, 0.5, 1, 2, 3)


def _can_open(equation: JaxprEqn) -> bool:
    """A library's own constants never change, and the compiler does better for knowing them."""
    if equation.primitive.name == "jit":
        return not jaxprs.is_from_a_library(equation.params["jaxpr"])
    return interpreter.can_call(equation)
