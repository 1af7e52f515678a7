"""An objective over a space."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import KW_ONLY
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core import tracing
from evojax_es.core.comparison import Evaluation
from evojax_es.core.fields import check_choice, check_count, refusal
from evojax_es.core.layout import Layout, Variables
from evojax_es.core.node import Node, static
from evojax_es.core.spaces import FixedArray
from evojax_es.core.task import Task, as_evaluation
from evojax_es_kernels import random

_UNTRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


class TracedObjective(Node):
    """An objective as it computes right now: a program to cache on, and the arrays that it reads."""

    data: list[Any]
    program: tracing.Program = static()
    derivative: tracing.Program | None = static(None)

    def differentiated(self, task: Task) -> Self:
        """For a caller that takes gradients: equal programs may still differ in their custom derivative rules."""

        def total(reals: Array, data: Sequence[Any], words: Array) -> Array:
            values = self.program(data, task.layout.decode(Variables(reals)), words if task.stochastic else None)
            return sum(jnp.sum(leaf).astype(float) for leaf in jax.tree.leaves(values))  # type: ignore[return-value]

        inputs = jax.ShapeDtypeStruct((task.layout.count(),), jnp.result_type(float)), np.zeros(2, np.uint32)
        _, derivative = tracing.trace(
            lambda data, reals, words: jax.grad(total)(reals, data, words), self.data, *inputs
        )
        return self.replace(derivative=derivative)

    def __call__(self, arrays: Sequence[Any], key: Array | None) -> Evaluation:
        """Score a batch from `Layout.decode`."""
        words = None if key is None else random.words_of(key)
        return jax.vmap(lambda row: self.program(self.data, row, words))(arrays)


class Problem(Node):
    """What to optimize.

    Args:
        objective: `objective(x, *args)` scores one candidate. It returns a scalar, a vector of objectives, or an
            `Evaluation`. `None` if you drive ask and tell yourself.
        space: A space, or any pytree of them.
        args: Further arguments. Arrays and numbers among them are traced, so changing them compiles nothing.
        maximize: One flag, or one for each objective.
        stochastic: The objective takes `key=`, which the candidates of a generation share.
        host: The objective is any Python function, on NumPy values.
        objectives: Their number, where it is not 1 and tracing cannot find it: with `host`, or with no objective.
        optimum: The best value, if known.
    """

    objective: Callable[..., Any] | None = static()
    space: Any  # type: ignore[misc]  # mypy takes static() for a default
    _: KW_ONLY
    args: tuple[Any, ...] = ()
    maximize: Any = static(False)
    stochastic: bool = static(False)
    host: bool = static(False)
    objectives: int | None = static(None)
    optimum: Any = None

    def __post_init__(self) -> None:
        if self.objective is not None and not callable(self.objective):
            raise TypeError(f"objective must be a function or None, got {self.objective!r}")
        if not isinstance(self.args, tuple | list):
            raise TypeError(f"args must be a tuple, such as (data,), got a {type(self.args).__name__}")
        Layout.of(self.space)
        flag = functools.partial(check_choice, options=(False, True))
        many = np.ndim(self.maximize) > 0
        self._set(
            args=tuple(self.args),
            maximize=tuple(flag("maximize", one) for one in self.maximize) if many else flag("maximize", self.maximize),
            stochastic=flag("stochastic", self.stochastic),
            host=flag("host", self.host),
            objectives=None if self.objectives is None else check_count("objectives", self.objectives),
        )

    def evaluate(self, x: Any, key: Array | None = None, executor: Executor | None = None) -> Any:
        """Score a batch. A host objective's candidates go side by side through `executor`, if there is one."""
        if self.objective is None:
            raise ValueError("this problem has no objective: score the candidates yourself, and pass that to tell")
        if self.stochastic and key is None:
            raise ValueError("a stochastic problem needs a key: problem.evaluate(x, key)")
        layout = Layout.of(self.space)
        arrays = layout.check_batch(x, "x")
        if self.host:
            values = self.evaluate_on_host(layout, jax.device_get(arrays), key, executor)
        else:
            values = jax.vmap(lambda row: self._call(layout, row, self.args, key))(arrays)
        return values.objectives if values.constraints is None and values.equalities is None else values

    def _point(self, layout: Layout, row: Sequence[Any]) -> Any:
        pairs = zip(layout.spaces, row, strict=True)
        return layout.assemble([space.value if isinstance(space, FixedArray) else array for space, array in pairs])

    def _call(self, layout: Layout, row: Sequence[Any], args: Sequence[Any], key: Array | None) -> Evaluation:
        assert self.objective is not None
        try:
            values = self.objective(self._point(layout, row), *args, **({"key": key} if self.stochastic else {}))
        except _UNTRACEABLE as error:
            raise TypeError(
                "JAX cannot trace the objective: write it with jax.numpy and without Python branches on x, "
                "or pass host=True to Problem to run any Python function"
            ) from error
        return as_evaluation(values)

    def evaluate_on_host(
        self, layout: Layout, columns: Sequence[np.ndarray | None], key: Array | None, executor: Executor | None
    ) -> Evaluation:
        """Score a batch from `Layout.decode` with a host objective."""
        rows = len(next(column for column in columns if column is not None))
        # Copies, so that an objective may write to its argument.
        leaves = [
            [space.value] * rows if space.kind == "fixed" else list(np.array(column))
            for space, column in zip(layout.spaces, columns, strict=True)
        ]
        points = [layout.structure.unflatten(row) for row in zip(*leaves, strict=True)]
        call = functools.partial(_call_on_host, self.objective, self.args, {"key": key} if self.stochastic else {})
        values = list((executor.map if executor else map)(call, points))
        return Evaluation(np.array(values)) if all(isinstance(one, float) for one in values) else as_evaluation(values)

    def prepare(self) -> tuple[Task, TracedObjective | None]:
        """Trace the objective afresh, if JAX can, and so learn the form of its values."""
        layout = Layout.of(self.space)
        layout.check_precision()
        traced, constrained, objectives = None, True, self.objectives or np.size(self.maximize)
        if self.objective is not None and not self.host:
            traced = self._trace(layout)
            values = traced.program.outputs
            if values.objectives.ndim > 1 or values.objectives.size == 0:
                raise ValueError(f"the objective must return a scalar or a vector, got shape {values.objectives.shape}")
            constrained = values.constraints is not None or values.equalities is not None
            objectives = values.objectives.size
            if self.objectives not in (None, objectives):
                raise refusal("objectives", self.objectives, f"{objectives}, as many as the objective returns")
        maximize = self.maximize if isinstance(self.maximize, tuple) else (self.maximize,) * objectives
        if len(maximize) != objectives:
            raise refusal("maximize", self.maximize, f"one flag, or one for each of the {objectives} objectives")
        return Task(layout, maximize, constrained, self.stochastic), traced

    def _trace(self, layout: Layout) -> TracedObjective:
        leaves, structure = jax.tree.flatten(self.args)
        is_data = [
            isinstance(leaf, jax.Array | np.ndarray | np.number) or type(leaf) in (int, float) for leaf in leaves
        ]

        def call(data: Sequence[Any], row: Sequence[Any], words: Array | None) -> Evaluation:
            supply = iter(data)
            args = jax.tree.unflatten(
                structure, [next(supply) if use else leaf for leaf, use in zip(leaves, is_data, strict=True)]
            )
            return self._call(layout, row, args, None if words is None else random.key_of(words))

        data = [leaf for leaf, use in zip(leaves, is_data, strict=True) if use]
        words = jax.ShapeDtypeStruct((2,), jnp.uint32) if self.stochastic else None
        return TracedObjective(*tracing.trace(call, data, _one_point.eval_shape(layout), words))


@jax.jit
def _one_point(layout: Layout) -> list[Array | None]:
    return layout.decode(layout.blank())


def _call_on_host(objective: Any, args: Sequence[Any], keywords: dict[str, Any], x: Any) -> Any:
    try:
        value = objective(x, *args, **keywords)
        # The usual values go the short way, since this runs for every candidate.
        if isinstance(value, float | int | np.integer | np.floating):
            return float(value)
        if type(value) is np.ndarray and value.dtype.kind == "f":
            return value.astype(float)
        return as_evaluation(jax.device_get(value))
    except Exception as error:
        error.add_note(f"The objective was evaluating x = {x!r}")
        raise
