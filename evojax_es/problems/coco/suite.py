"""A function and an instance, put together as a problem."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from jax import Array

from evojax_es.core.fields import check_count, refusal
from evojax_es.core.problem import Problem
from evojax_es.core.spaces import Real
from evojax_es.problems.coco.functions import FUNCTIONS
from evojax_es.problems.coco.instances import LAST_INSTANCE, Instance
from evojax_es.problems.coco.transformations import BOUND


def bbob(function: int, size: int, instance: int = 1) -> Problem:
    """One of COCO's 24 noiseless functions on [−5, 5], with COCO's own instances.

    It runs in 64 bits. The instance is in `args`, so the instances of a function and size share a compiled program.

    Args:
        function: Its number in the suite, from 1 (sphere) to 24 (Lunacek's bi-Rastrigin).
        size: The number of variables, at least 2. COCO's studies take 2, 3, 5, 10, 20 and 40.
        instance: From 1 on. It decides the shift, the rotations and the `optimum`.

    Example:
        >>> problem = es.problems.bbob(8, 10, instance=3)
        >>> result = es.run(problem, es.CMAES(), target=problem.optimum + 1e-8)
    """
    function = _check_up_to("function", function, len(FUNCTIONS))
    size = check_count("size", size, at_least=2)
    drawn = Instance(function, size, _check_up_to("instance", instance, LAST_INSTANCE))
    _, *names = inspect.getfullargspec(FUNCTIONS[function]).args
    f_opt, parameters = drawn.f_opt, {name: getattr(drawn, name) for name in names}
    return Problem(
        _objective(function), Real(-BOUND, BOUND, size), args=(f_opt, parameters), optimum=f_opt, precision=64
    )


@functools.cache
def _objective(function: int) -> Callable[..., Array]:
    """One object for all instances, so that their problems are pytrees of one structure."""
    return functools.partial(_evaluate, function)


def _evaluate(function: int, x: Array, f_opt: Array, parameters: dict[str, Any]) -> Array:
    return FUNCTIONS[function](x, **parameters) + f_opt


def _check_up_to(name: str, value: Any, last: int) -> int:
    try:
        if (number := check_count(name, value)) <= last:
            return number
    except ValueError:
        pass
    raise refusal(name, value, f"a whole number from 1 to {last:,}")
