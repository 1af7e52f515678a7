"""Choosing between 32 and 64 bits: 64 by themselves where 32 cannot be trusted."""

import functools
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import numpy as np

from evojax_es.core.arrays import as_numpy, is_key, is_readable
from evojax_es.core.layout import Layout
from evojax_es.core.problem import Problem
from evojax_es.core.resolution import Doubt, doubt_about_the_box
from evojax_es.core.task import Task
from evojax_es.evaluation import constants, jaxprs
from evojax_es.evaluation.compiled import trace_objective
from evojax_es.evaluation.tracing import Traced, unconverted
from evojax_es_kernels import platform

_MOST_VALUES_REMEMBERED = 4096


class Prepared(NamedTuple):
    """A problem as it computes right now, in so many bits."""

    bits: int
    task: Task
    objective: Any  # a `Traced`, or `None` for a host objective


def current() -> int:
    """JAX's own precision, here and now."""
    return 64 if jax.config.jax_enable_x64 else 32


def scope(bits: int) -> AbstractContextManager[Any]:
    """A context in which JAX works in so many bits."""
    return jax.enable_x64(bits == 64)


def prepare(problem: Problem, is_asked: Callable[[Task], bool] = lambda _: False, device: Any = None) -> Prepared:
    """Trace the problem in the precision that suits it. `is_asked` says whether the algorithm would like 64 bits."""
    if problem.host:
        return _traced(problem, problem.precision or 64)
    obstacle = _obstacle(device)
    if problem.precision or current() == 64:
        bits = problem.precision or 64
        check_can_be_had(bits, device)
        prepared = _traced(problem, bits)
        _examine(problem, prepared)
        return prepared

    if doubt := doubt_about_the_box(Layout.of(problem.space)):
        return _in_64_bits_or_refused(problem, doubt, obstacle)
    try:
        narrow = _traced(problem, 32)
    except OverflowError as error:
        return _in_64_bits_or_refused(
            problem, Doubt(f"the objective overflows in 32 ({error})", is_decisive=True), obstacle
        )
    doubt, task = _examine(problem, narrow), narrow.task
    if doubt and doubt.is_decisive:
        return _in_64_bits_or_refused(problem, doubt, obstacle)
    is_wanted = doubt or task.constrained or "integer" in task.layout.kinds or is_asked(task)
    if obstacle or task.layout.is_a_model or not is_wanted:
        return narrow
    wide = _in_64_bits(problem)
    return wide if isinstance(wide, Prepared) else narrow


def check_can_be_had(bits: int, device: Any = None) -> None:
    """Refuse a precision that the user has pinned, and that cannot be entered here."""
    if bits != current() and (obstacle := _obstacle(device)) and (bits == 64 or platform.is_tracing()):
        raise ValueError(f"precision={bits} cannot be had {obstacle}: set jax_enable_x64, or change Problem.precision")


def _in_64_bits_or_refused(problem: Problem, doubt: Doubt, obstacle: str | None) -> Prepared:
    wide = obstacle or _in_64_bits(problem)
    if not isinstance(wide, Prepared):
        raise doubt.refusal(wide)
    _examine(problem, wide)
    return wide


def _obstacle(device: Any) -> str | None:
    if platform.is_tracing():
        return "under jit or vmap"
    return "on a TPU" if (device or platform.current_device()).platform == "tpu" else None


def _traced(problem: Problem, bits: int) -> Prepared:
    with scope(bits):
        layout = unconverted(Layout.of(problem.space))
        objective = None if problem.host else trace_objective(problem, layout)
        return Prepared(bits, problem.task_of(layout, objective.program.outputs if objective else None), objective)


def _try_64_bits(problem: Problem) -> Prepared | Exception:
    try:
        # What JAX says of mixed precisions is not the user's doing.
        with warnings.catch_warnings(action="ignore"):
            return _traced(problem, 64)
    except Exception as error:
        return error


def _in_64_bits(problem: Problem) -> Prepared | str:
    """The problem in 64 bits, or why it would not be the same problem there."""
    if isinstance(wide := _try_64_bits(problem), Exception):
        return f"for an objective that does not trace in them ({type(wide).__name__}: {wide})"
    if wide.task.layout.is_a_model:
        return "for a space from like()"
    equations = list(jaxprs.equations(wide.objective.program.jaxpr))
    names = [equation.primitive.name for equation in equations]
    if {"pure_callback", "io_callback", "ffi_call"}.intersection(names):
        return "for an objective with a callback, whose dtypes are fixed"
    keys = names.count("random_seed") + names.count("random_wrap") + sum(map(is_key, _read_by(wide.objective)))
    if keys > problem.stochastic and any(equation.params.get("bit_width") == 64 for equation in equations):
        return "for an objective that draws from a fixed key, which gives other numbers there"
    return wide


def _read_by(objective: Traced) -> Iterator[Any]:
    yield from objective.data
    yield from jaxprs.constants(objective.program.jaxpr)


def _examine(problem: Problem, prepared: Prepared) -> Doubt | None:
    """Refuse an objective that differs from one trace to the next, and see whether its data fit the precision.

    That takes two more traces, which would outlast a short run. So the outcome is remembered if the data are small.
    """
    objective = prepared.objective
    is_small = sum(map(np.size, objective.data)) <= _MOST_VALUES_REMEMBERED
    outcomes = {}
    if is_small and all(map(is_readable, objective.data)):
        values = [*objective.data, *objective.floats.values()]
        outcomes = _outcomes_for(objective.program, *(as_numpy(value).tobytes() for value in values))
    question = current(), problem.precision, prepared.task.layout.kinds, prepared.task.layout.is_a_model
    if question not in outcomes:
        _check_repeatable(problem, prepared)
        outcomes[question] = None if prepared.bits == 64 or problem.precision else _doubt_about_data(problem, prepared)
    return outcomes[question]


@functools.lru_cache(maxsize=32)
def _outcomes_for(*_objective: Hashable) -> dict[Hashable, Doubt | None]:
    return {}


def _check_repeatable(problem: Problem, prepared: Prepared) -> None:
    traces = [prepared.objective]
    # Twice, since the first trace may have met JAX's old copy of an array that was changed in place.
    for _ in range(2):
        with warnings.catch_warnings(action="ignore"):
            traces.append(_traced(problem, prepared.bits).objective)
        if constants.are_equal(*(list(_read_by(one)) for one in traces[-2:])):
            prepared.objective.data[:] = traces[-1].data
            return
    raise ValueError(
        "the objective computes something else each time that JAX traces it, as with NumPy's or Python's random "
        "numbers, and a compiled run would freeze one draw: pass stochastic=True to Problem and draw from its key= "
        "with jax.random, or pass host=True"
    )


def _doubt_about_data(problem: Problem, narrow: Prepared) -> Doubt | None:
    layout = narrow.task.layout
    if layout.is_a_model:
        return constants.doubt_about_wrapping(narrow.objective.data)
    # Only a trace in 64 bits shows the arrays of a closure as they really are.
    wide = _try_64_bits(problem)
    objective = (wide if isinstance(wide, Prepared) else narrow).objective
    return constants.doubt(objective, layout)
