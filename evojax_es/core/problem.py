"""An objective over a space."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import KW_ONLY
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core import points, precision, tracing
from evojax_es.core.comparison import Evaluation
from evojax_es.core.fields import check_choice, check_count, refusal
from evojax_es.core.layout import Layout, Variables
from evojax_es.core.node import Node, static
from evojax_es.core.spaces import FixedArray
from evojax_es.core.task import Task
from evojax_es.core.values import as_evaluation, widen_failures
from evojax_es_kernels import random
from evojax_es_kernels.platform import is_tracing

_UNTRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


class TracedObjective(Node):
    """An objective as it computes right now: a program to cache on, and the arrays and Python floats that it reads."""

    data: list[Any]
    floats: dict[str, Any]
    program: tracing.Program = static()
    is_input: tuple[bool, ...] = static()  # for each space: those that `like` passes through are among the data
    derivative: Any = static(None)  # tells apart programs whose gradients differ

    def differentiated(self, task: Task) -> Self:
        """For a caller that takes gradients: equal programs may still differ in their custom derivative rules."""

        def total(reals: Array, data: Sequence[Any], words: Array) -> Array:
            arrays = self._inputs(task.layout.decode(Variables(reals)))
            values = self.program(data[0], data[1], arrays, words if task.stochastic else None)
            return sum(jnp.sum(leaf).astype(float) for leaf in jax.tree.leaves(values))  # type: ignore[return-value]

        inputs = jax.ShapeDtypeStruct((task.layout.count(),), jnp.result_type(float)), np.zeros(2, np.uint32)
        _, derivative = tracing.trace(
            lambda data, reals, words: jax.grad(total)(reals, data, words), [self.floats, self.data], *inputs
        )
        return self.replace(derivative=(derivative, *(a.tobytes() for a in derivative.floats.values.values())))

    def __call__(self, arrays: Sequence[Any], key: Array | None) -> Evaluation:
        """Score a batch from `Layout.decode`."""
        words = None if key is None else random.words_of(key)
        return jax.vmap(lambda row: self.program(self.floats, self.data, row, words))(self._inputs(arrays))

    def _inputs(self, arrays: Sequence[Any]) -> list[Any]:
        return list(itertools.compress(arrays, self.is_input))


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
        precision: 32 or 64 bits for `run` and `sweep`. By default they take 64 where 32 cannot be trusted.
        version: A text that stands for the objective in a checkpoint. By default the objective is known by its values.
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
    precision: int | None = static(None)
    version: str | None = static(None)

    def __post_init__(self) -> None:
        if self.objective is not None and not callable(self.objective):
            raise TypeError(f"objective must be a function or None, got {self.objective!r}")
        if not isinstance(self.args, tuple | list):
            raise TypeError(f"args must be a tuple, such as (data,), got a {type(self.args).__name__}")
        if not isinstance(self.version, str | None):
            raise refusal("version", self.version, 'a text, such as "2"')
        Layout.of(self.space)
        flag = functools.partial(check_choice, options=(False, True))
        many = np.ndim(self.maximize) > 0
        self._set(
            args=tuple(self.args),
            maximize=tuple(flag("maximize", one) for one in self.maximize) if many else flag("maximize", self.maximize),
            stochastic=flag("stochastic", self.stochastic),
            host=flag("host", self.host),
            objectives=None if self.objectives is None else check_count("objectives", self.objectives),
            precision=check_choice("precision", self.precision, options=(None, 32, 64)),
        )

    def evaluate(self, x: Any, key: Array | None = None, executor: Executor | None = None) -> Any:
        """Score a batch, in 64 bits if the problem needs them. `executor` takes a host objective's candidates."""
        if self.objective is None:
            raise ValueError("this problem has no objective: score the candidates yourself, and pass that to tell")
        if self.stochastic and key is None:
            raise ValueError("a stochastic problem needs a key: problem.evaluate(x, key)")
        layout = Layout.of(self.space)
        arrays = points.check_batch(layout, x, "x")
        if self.host:
            values = self.evaluate_on_host(layout, jax.device_get(arrays), key, executor)
        elif is_tracing() or (prepared := precision.prepare(self)).bits == precision.current():
            values = jax.vmap(lambda row: self._call(layout, row, self.args, key))(arrays)
        else:
            with precision.scope(prepared.bits):
                values = jax.device_get(prepared.objective(as_received(layout, arrays), key))
        return values.objectives if values.constraints is None and values.equalities is None else values

    def _point(self, layout: Layout, row: Sequence[Any]) -> Any:
        pairs = zip(layout.spaces, row, strict=True)
        return layout.assemble([space.value if isinstance(space, FixedArray) else array for space, array in pairs])

    def _call(self, layout: Layout, row: Sequence[Any], args: Sequence[Any], key: Array | None) -> Evaluation:
        assert self.objective is not None
        # A GPU would round the factors of a product to 10 bits. A network gains by that, and an equation does not.
        is_settled = layout.is_a_model or jax.config.jax_default_matmul_precision
        try:
            with contextlib.nullcontext() if is_settled else jax.default_matmul_precision("highest"):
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
        copies = [None if s.kind == "fixed" else np.array(c) for s, c in zip(layout.spaces, columns, strict=True)]
        constants = iter([space.value for space in layout.spaces if space.kind == "fixed"])
        leaves = [[next(constants)] * rows if leaf is None else list(leaf) for leaf in layout.form.leaves(copies)]
        candidates = [layout.form.structure.unflatten(row) for row in zip(*leaves, strict=True)]
        call = functools.partial(_call_on_host, self.objective, self.args, {"key": key} if self.stochastic else {})
        values = list((executor.map if executor else map)(call, candidates))
        is_plain = all(isinstance(one, float) for one in values)
        return widen_failures(Evaluation(np.array(values)) if is_plain else as_evaluation(values), self.declared_count)

    @property
    def declared_count(self) -> int:
        """The number of objectives, as far as it is known without tracing."""
        return self.objectives or int(np.size(self.maximize))

    def prepare(self) -> tuple[Task, TracedObjective | None]:
        """Trace the objective afresh, if JAX can, and so learn the form of its values."""
        layout = Layout.of(self.space)
        precision.check_bounds(layout)
        traced, constrained, objectives = None, True, self.declared_count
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
        return Task(tracing.unconverted(layout), maximize, constrained, self.stochastic), traced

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
        is_input = tuple(space.kind != "fixed" for space in layout.spaces)
        row = [array if wanted else None for array, wanted in zip(_one_point.eval_shape(layout), is_input, strict=True)]
        data, program = tracing.trace(call, data, row, words)
        return TracedObjective(data, program.floats.values, program, is_input)


def as_received(layout: Layout, arrays: Sequence[Any]) -> list[Any]:
    """A user's arrays, in the dtypes that the objective receives."""
    pairs = zip(arrays, _one_point.eval_shape(layout), strict=True)
    return [None if array is None else np.array(array, received.dtype) for array, received in pairs]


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
