"""What a checkpoint belongs to, as texts that stay the same from one process to the next."""

import functools
import hashlib
import inspect
import re
import types
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from evojax_es.core.algorithm import Algorithm
from evojax_es.running.preparation import Setup


def of(setup: Setup, algorithms: Sequence[Algorithm], seeds: np.ndarray, call: str) -> dict[str, str]:
    """A digest of each thing that must not change. The budget may."""
    problem = setup.problem
    objective = setup.objective or (list(_code_of(problem.objective)), problem.args)
    return {
        "kind of call (run or sweep)": call,
        "precision (x64)": str(problem.host or jax.config.jax_enable_x64),
        "problem": _digest((setup.task, objective)),
        "x0": _digest(setup.x0),
        "algorithm": _digest([(one, list(_functions_of(one))) for one in (a.resolve(setup.task) for a in algorithms)]),
        "seed": _digest(seeds),
    }


def _digest(tree: Any) -> str:
    leaves, structure = jax.tree.flatten(tree)
    digest = hashlib.sha256()
    for part in (structure, *leaves):
        if isinstance(part, np.ndarray | jax.Array):
            digest.update(f"{part.dtype}{part.shape}".encode() + np.asarray(part).tobytes())
        else:
            digest.update(re.sub(r" at 0x[0-9a-fA-F]+", "", repr(part)).encode())
    return digest.hexdigest()


def _functions_of(algorithm: Algorithm) -> Iterator[Any]:
    for value in vars(algorithm).values():
        if isinstance(value, Algorithm):
            yield from _functions_of(value)
        elif callable(value):
            yield from _code_of(value, (int, float, np.ndarray))


def _code_of(function: Any, data: tuple[type, ...] = (float, np.ndarray)) -> Iterator[Any]:
    """A Python function's own code, and the data that it reads. Integers are left out: they often count its calls."""
    if isinstance(function, functools.partial):
        yield from (function.args, function.keywords, *_code_of(function.func, data))
    elif inspect.isfunction(function) or inspect.ismethod(function):
        seen = inspect.getclosurevars(function)
        yield {name: value for name, value in {**seen.globals, **seen.nonlocals}.items() if isinstance(value, data)}
        yield function.__defaults__, _instructions(function.__code__)
    else:
        yield repr(function)


def _instructions(code: Any) -> Any:
    return (
        (code.co_code, code.co_names, [*map(_instructions, code.co_consts)])
        if isinstance(code, types.CodeType)
        else code
    )
