"""What a checkpoint belongs to, apart from its objective, as digests that any process and any JAX agree on."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import re
import types
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from evojax_es.core.arrays import as_numpy, is_on_other_hosts
from evojax_es.core.spaces import Integer, Real
from evojax_es.running.setup import Setup

CALL = "kind of call (run or sweep)"
_SLICE = 2**20
_DATA = int, float, str, dict, list, tuple, np.ndarray, np.generic, jax.Array


def of(setup: Setup, seeds: np.ndarray, call: str, may_grow: bool = False) -> dict[str, Any]:
    """Each thing that must not change. The budget may, and so may the algorithms and seeds of what may grow."""
    task, known = setup.task, setup.known
    algorithms = [] if may_grow else [algorithm.resolve(task) for algorithm, _ in setup.configurations]
    paths = task.layout.form.numbered()
    return {
        CALL: call,
        "problem": digest((paths, task.layout.spaces, task.maximize, task.stochastic, setup.carry)),
        "x0": digest((setup.x0, known.arrays, known.objectives) if known else setup.x0),
        "state": digest(setup.state),
        "algorithm": digest(algorithms),
        "seed": digest(None if may_grow else seeds),
        "precision": setup.bits,
    }


def of_args(args: Any) -> tuple[str, str]:
    """Digests of the shapes of the arrays and numbers among them, and of their values."""
    numbers = [leaf for leaf in jax.tree.leaves(args) if _is_numeric(leaf)]
    return digest([np.shape(leaf) for leaf in numbers]), digest(numbers)


def _is_numeric(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray | np.number) and value.dtype.kind not in "OSUMmc"
    return is_array or isinstance(value, jax.Array | int | float)


def digest(value: Any) -> str:
    """Equal for equal values."""
    total = hashlib.sha256()
    for part in _parts(value, set()):
        total.update(part if isinstance(part, bytes) else f"{part};".encode())
    return total.hexdigest()


def _parts(value: Any, functions_seen: set[int]) -> Iterator[Any]:
    if is_on_other_hosts(value):
        yield value.shape
        return
    if _is_numeric(value):
        array = as_numpy(value)
        yield array.shape
        # By slices, since the data may be large and of a narrow dtype.
        flat = array.reshape(-1)
        yield from (flat[start : start + _SLICE].astype(float).tobytes() for start in range(0, array.size, _SLICE))
        return
    if isinstance(value, Real | Integer):
        # However its bounds were written.
        bounds = [np.broadcast_to(bound, value.shape) for bound in (value.low, value.high)]
        items: Any = enumerate(
            [type(value).__name__, *bounds, *((value.log, value.scale) if isinstance(value, Real) else (None, None))]
        )
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        # Fields that were left out add nothing, so a later release may bring new ones.
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
        items = [(name, field) for name, field in fields.items() if field is not None and field is not False]
        yield type(value).__name__
    elif isinstance(value, list | tuple):
        items = enumerate(value)
    elif not jax.tree_util.all_leaves([value]):
        children = jax.tree.leaves_with_path(value, is_leaf=lambda node: node is not value)
        items = [(jax.tree_util.keystr(path), child) for path, child in children]
    elif callable(value) and id(value) not in functions_seen:
        functions_seen.add(id(value))
        items = enumerate(_code_of(value))
    else:
        yield re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
        return
    for name, item in items:
        yield name
        yield from _parts(item, functions_seen)


def _code_of(function: Any) -> Iterator[Any]:
    """A schedule or an optimizer: its code and what it reads. One of optax or JAX stands by its name."""
    is_known = _is_from_a_library(getattr(function, "__module__", None))
    if isinstance(function, functools.partial):
        yield from (function.func, function.args, function.keywords)
    elif inspect.isfunction(function):
        code = function.__code__
        read = {} if is_known else {name: function.__globals__.get(name) for name in _names_in(code)}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # an empty cell
                read[name] = cell.cell_contents
        yield _values_among(read | (function.__kwdefaults__ or {}), _names_in(code))
        yield function.__qualname__ if is_known else (function.__defaults__, _instructions(code))
    elif is_known or inspect.isclass(function) or inspect.isbuiltin(function):
        yield getattr(function, "__name__", type(function).__name__)
    elif hasattr(function, "__wrapped__"):
        yield function.__wrapped__
    else:
        method = function if inspect.ismethod(function) else function.__call__
        yield getattr(method, "__func__", type(function).__name__)
        yield _values_among(getattr(getattr(method, "__self__", None), "__dict__", {}), None)


def _is_from_a_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in ("jax", "optax", "numpy")


def _names_in(code: types.CodeType) -> list[str]:
    inner = (name for one in code.co_consts if isinstance(one, types.CodeType) for name in _names_in(one))
    return [*code.co_names, *inner]


def _values_among(read: Mapping[str, Any], attributes: Collection[str] | None, depth: int = 3) -> dict[str, Any]:
    """The data and the functions. Any other object, such as a configuration, stands by these of its attributes."""
    found = {}
    for name, value in read.items():
        if isinstance(value, _DATA) or (callable(value) and not inspect.isclass(value)):
            found[name] = value
        elif depth and not (inspect.ismodule(value) and _is_from_a_library(value.__name__)):
            own = getattr(value, "__dict__", {})
            wanted = {one: own[one] for one in own if attributes is None or one in attributes}
            if held := _values_among(wanted, attributes, depth - 1):
                found[name] = held
    return found


def _instructions(code: Any) -> Any:
    if not isinstance(code, types.CodeType):
        return code
    return code.co_code, code.co_names, [*map(_instructions, code.co_consts)]
