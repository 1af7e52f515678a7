"""`Problem.evaluate`: scoring a batch that the user brings."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np
from jax import Array

from evojax_es.core import points
from evojax_es.core.comparison import Evaluation
from evojax_es.core.layout import Layout
from evojax_es.core.problem import Problem, received
from evojax_es.evaluation import precision
from evojax_es.evaluation.compiled import TracedProblem, trace_objective
from evojax_es.evaluation.host import HostEvaluator
from evojax_es.evaluation.processes import executor_for
from evojax_es_kernels import platform, random


@jax.transfer_guard("allow")
def evaluate(problem: Problem, x: Any, key: Array | None, executor: Executor | None) -> Any:
    """The objectives of a batch, or its `Evaluation` if there is more."""
    if problem.objective is None:
        raise ValueError("this problem has no objective: score the candidates yourself, and pass that to tell")
    if problem.stochastic and key is None:
        raise ValueError("a stochastic problem needs a key: problem.evaluate(x, key)")
    layout = Layout.of(problem.space)
    arrays = points.check_batch(layout, x, "x")
    if problem.host:
        with executor_for([problem], None, executor) as pool:
            values = HostEvaluator(problem, layout, pool)(jax.device_get(arrays), key, problem.carry)
    elif platform.is_tracing():
        if problem.precision == 64:
            precision.check_can_be_had(64)
        values = _traced(problem, layout, trace_objective(problem, layout), arrays, key)
    else:
        bits, task, objective = precision.prepare(problem)
        with precision.scope(bits):
            values = _traced(problem, task.layout, objective, arrays, key)
        values = values if bits == precision.current() else jax.device_get(values)
    return values if values.is_constrained or values.aux is not None else values.objectives


def _traced(problem: Problem, layout: Layout, objective: Any, arrays: list[Any], key: Array | None) -> Evaluation:
    traced, rows = TracedProblem(problem, layout, objective), len(jax.tree.leaves(arrays)[0])
    evaluator = traced.evaluator([rows], chunk=traced.most_at_once(platform.current_device()))
    words = random.words_of(key) if key is not None and problem.stochastic else None
    return evaluator.on_arrays(layout, as_received(layout, arrays), words, problem.first_carry())


def as_received(layout: Layout, arrays: Sequence[Any]) -> list[Any]:
    """A user's arrays, in the dtypes that the objective receives."""

    def cast(array: Any, dtype: Any) -> Any:
        return array.astype(dtype) if isinstance(array, jax.Array) else np.array(array, dtype)

    return [
        None if one is None else cast(array, one.dtype) for array, one in zip(arrays, received(layout), strict=True)
    ]
