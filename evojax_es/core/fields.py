"""Checked values: the fields of algorithms and the options of a run. A bad one is named, with what is allowed."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np


def is_traced(value: Any) -> bool:
    """Whether the value is unknown until the program runs, and so cannot be checked."""
    return isinstance(value, jax.core.Tracer)


def refusal(name: str, value: Any, allowed: str) -> ValueError:
    """The error for a bad value."""
    return ValueError(f"{name} must be {allowed}, got {value!r}")


def check_number(
    name: str,
    value: Any,
    *,
    above: float = -math.inf,
    at_least: float = -math.inf,
    at_most: float = math.inf,
    infinite: bool = False,
) -> Any:
    """A float, or an array of them for `vmap`."""
    if is_traced(value):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "fiu" or not np.all(
        (array > above) & (array >= at_least) & (array <= at_most) & (infinite | np.isfinite(array))
    ):
        limit = (
            f" above {above:g}" if above > -math.inf else f" of at least {at_least:g}" if at_least > -math.inf else ""
        )
        limit += f" and at most {at_most:g}" if at_most < math.inf else ""
        raise refusal(name, value, f"a {'' if infinite else 'finite '}number{limit}")
    return array.astype(float) if array.ndim else float(array)


def check_count(name: str, value: Any, *, at_least: int = 1) -> int:
    """A whole number. Floats such as 1e6 are welcome."""
    number: Any = value.item() if hasattr(value, "item") and not is_traced(value) and not value.ndim else value
    if type(number) not in (int, float) or number % 1 != 0 or number < at_least:
        raise refusal(name, value, f"a whole number of at least {at_least}")
    return int(number)


def check_choice(name: str, value: Any, *, options: Sequence[Any]) -> Any:
    """One of the options."""
    if np.ndim(value) or value not in options:
        raise refusal(name, value, "one of " + ", ".join(map(repr, options)))
    return options[options.index(value)]


def _field(default: Any, check: Callable[[str, Any], Any], is_static: bool, help: str) -> Any:
    return dataclasses.field(default=default, metadata={"check": check, "static": is_static, "help": help})


def number(default: float | None, help: str = "", **limits: Any) -> Any:
    """A traced field, with `above`, `at_least`, `at_most` and `infinite` as limits. Sweeping it compiles nothing."""
    return _field(default, partial(check_number, **limits), False, help)


def fixed_number(default: float, help: str = "", **limits: Any) -> Any:
    """A static number, on which shapes depend."""
    return _field(default, partial(check_number, **limits), True, help)


def count(default: int | None, help: str = "", at_least: int = 1) -> Any:
    """A static whole number, such as a population size."""
    return _field(default, partial(check_count, at_least=at_least), True, help)


def choice(default: Any, options: Sequence[Any], help: str = "") -> Any:
    """A static pick among options."""
    return _field(default, partial(check_choice, options=options), True, help)


def function(help: str = "") -> Any:
    """A static optional function, such as an optax schedule."""

    def check(name: str, value: Any) -> Any:
        if not callable(value):
            raise refusal(name, value, "a function, such as optax.adam itself or an optax schedule, or None")
        return value

    return _field(None, check, True, help)
