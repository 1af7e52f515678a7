"""Reading JAX's traced programs. What differs between its versions is here."""

import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal


def is_program(value: Any) -> bool:
    """Whether an equation's parameter is a program."""
    return isinstance(value, Jaxpr | ClosedJaxpr)


def parts(program: Any) -> tuple[Jaxpr, list[Any]]:
    """A program's equations, and the arrays that it closes over."""
    return getattr(program, "jaxpr", program), getattr(program, "consts", [])


def nested(equation: JaxprEqn) -> list[Any]:
    """The programs that an equation calls."""
    values = (value if isinstance(value, tuple | list) else [value] for value in equation.params.values())
    return [one for value in values for one in value if is_program(one)]


def equations(program: Any) -> Iterator[JaxprEqn]:
    """Every equation, at any depth."""
    for equation in parts(program)[0].eqns:
        yield equation
        for inner in nested(equation):
            yield from equations(inner)


def constants(program: Any) -> Iterator[Any]:
    """Every number and array that is written into a program, at any depth."""
    jaxpr, arrays = parts(program)
    yield from arrays
    for equation in jaxpr.eqns:
        yield from (atom.val for atom in equation.invars if isinstance(atom, Literal))
        for inner in nested(equation):
            yield from constants(inner)
    yield from (atom.val for atom in jaxpr.outvars if isinstance(atom, Literal))


def is_from_a_library(program: Any) -> bool:
    """Whether the program was traced from a function of JAX or of this package."""
    source = (parts(program)[0].debug_info.func_src_info or "").replace("\\", "/")
    return any(folder in source for folder in ("/jax/_src/", "/evojax_es_kernels/", "/evojax_es/loop/"))


def scan_operands(equation: JaxprEqn) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "num_consts" in equation.params:
        return equation.params["num_consts"], equation.params["num_carry"]
    fixed, carried, _ = equation.params["ft_in"].unpack()
    return len(fixed), len(carried)


def forget_conversion(constant: Any) -> None:
    """JAX remembers its copy of a NumPy array while any program holds that copy, and serves it in either precision.

    A trace in 64 bits would get the wrapped integers of one in 32, and the user's next call would get our float64.
    The cache has no interface, but it drops an entry when told that the copy is gone.
    """
    for reference in weakref.getweakrefs(constant) if isinstance(constant, np.ndarray) else ():
        if type(callback := reference.__callback__).__module__ == "nanobind":
            callback(reference)
