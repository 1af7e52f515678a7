"""An objective over a space."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core import resolution
from evojax_es.core.comparison import Evaluation
from evojax_es.core.extras import Extras
from evojax_es.core.fields import check_choice, check_count, check_number, refusal
from evojax_es.core.layout import Layout
from evojax_es.core.node import Node, static
from evojax_es.core.spaces import FixedArray
from evojax_es.core.task import Task
from evojax_es.core.values import as_evaluation
from evojax_es_kernels import random

_UNTRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)
_SAMPLE_ROWS = 6  # of the batch on which a batched objective first shows its form; even, as mirrored pairs need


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
        objectives: Their names, or their number where tracing cannot find it: with `host`, or with no objective.
        optimum: The best value, if known.
        carry: State that evaluation carries forward, a pytree of arrays. The objective takes it as `carry=`.
        update: After each generation, `carry = update(carry, aux)`, where `aux` has a row for each candidate.
        batched: The objective takes a batch of candidates, and returns a row for each.
        chunk: The most candidates to evaluate at once. By default, as many as the memory has room for.
        precision: 32 or 64 bits for `run` and `sweep`. By default they take 64 where 32 cannot be trusted.
        catch: On the host, the exceptions that stand for a failed design, and do not end the run.
        timeout: On the host, the seconds after which an evaluation is killed, as a failed design.
        version: A text that stands for the objective in a checkpoint. By default the objective is known by its values.
    """

    objective: Callable[..., Any] | None = static()
    space: Any  # type: ignore[misc]  # mypy takes static() for a default
    _: KW_ONLY
    args: tuple[Any, ...] = ()
    maximize: Any = static(False)
    stochastic: bool = static(False)
    host: bool = static(False)
    objectives: Any = static(None)
    optimum: Any = None
    carry: Any = None
    update: Callable[[Any, Any], Any] | None = static(None)
    batched: bool = static(False)
    chunk: int | None = static(None)
    precision: int | None = static(None)
    catch: Any = static(())
    timeout: float | None = static(None)
    version: str | None = static(None)

    def __post_init__(self) -> None:
        for name in ("objective", "update"):
            if (function := getattr(self, name)) is not None and not callable(function):
                raise TypeError(f"{name} must be a function or None, got {function!r}")
        if not isinstance(self.args, tuple | list):
            raise TypeError(f"args must be a tuple, such as (data,), got a {type(self.args).__name__}")
        if not isinstance(self.version, str | None):
            raise refusal("version", self.version, 'a text, such as "2"')
        if self.update is not None and self.carry is None:
            raise ValueError("update needs a carry to start from: pass carry= too")
        catch = tuple(self.catch) if isinstance(self.catch, tuple | list) else (self.catch,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in catch):
            raise refusal("catch", self.catch, "an exception class such as ValueError, or a tuple of them")
        if self.timeout is not None and np.ndim(check_number("timeout", self.timeout, above=0)):
            raise refusal("timeout", self.timeout, "one number of seconds")
        if (catch or self.timeout) and not self.host:
            raise ValueError("catch and timeout are for host=True: a JAX objective returns NaN for a failed design")
        Layout.of(self.space)
        flag = functools.partial(check_choice, options=(False, True))
        many = np.ndim(self.maximize) > 0
        self._set(
            args=tuple(self.args),
            catch=catch,
            timeout=self.timeout and float(self.timeout),
            maximize=tuple(flag("maximize", one) for one in self.maximize) if many else flag("maximize", self.maximize),
            **{name: flag(name, getattr(self, name)) for name in ("stochastic", "host", "batched")},
            objectives=_count_or_names(self.objectives),
            chunk=None if self.chunk is None else check_count("chunk", self.chunk),
            precision=check_choice("precision", self.precision, options=(None, 32, 64)),
        )

    @property
    def names(self) -> tuple[str, ...] | None:
        """Those of the objectives, if they have any."""
        return self.objectives if isinstance(self.objectives, tuple) else None

    @property
    def declared_count(self) -> int:
        """The number of objectives, as far as it is known without tracing."""
        return len(self.names) if self.names else self.objectives or int(np.size(self.maximize))

    def evaluate(self, x: Any, key: Array | None = None, executor: Executor | None = None, *, carry: Any = None) -> Any:
        """Score a batch, in 64 bits if the problem needs them.

        `executor` takes a host objective's candidates, and `carry` the place of the problem's own.
        """
        # Late, since evaluation builds on this module.
        from evojax_es.evaluation.batch import evaluate

        return evaluate(self if carry is None else self.replace(carry=carry), x, key, executor)

    def first_carry(self) -> Any:
        """The carry as arrays of the precision in use."""

        def as_array(leaf: Any) -> Any:
            array = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
            if (kind := getattr(array.dtype, "kind", None)) in ("O", "S", "U"):
                raise TypeError(f"carry must hold numbers and arrays, got {leaf!r}")
            is_plain = kind in ("f", "i") and array.itemsize >= 4
            return array.astype(jnp.result_type(float if kind == "f" else int)) if is_plain else array

        return jax.tree.map(as_array, self.carry)

    def keywords(self, key: Array | None, carry: Any) -> dict[str, Any]:
        """Those that the objective takes."""
        return ({"key": key} if self.stochastic else {}) | ({} if self.carry is None else {"carry": carry})

    def inputs(self, layout: Layout, rows: int | None = None) -> tuple[Any, ...]:
        """The shapes that `call` takes: of a candidate, or so many if batched; of a key's words; and of the carry."""
        batch = (rows or _SAMPLE_ROWS,) if self.batched else ()
        arrays = jax.tree.map(lambda one: jax.ShapeDtypeStruct(batch + one.shape, one.dtype), received(layout))
        return arrays, jax.ShapeDtypeStruct((2,), jnp.uint32) if self.stochastic else None, self.first_carry()

    def call(self, layout: Layout, arrays: Sequence[Any], words: Array | None, carry: Any, *args: Any) -> Evaluation:
        """Call a JAX objective, while tracing."""
        assert self.objective is not None
        batch = jax.tree.leaves(arrays)[0].shape[:1] if self.batched else ()
        arrays = [
            _for_each(space.value, batch) if isinstance(space, FixedArray) else array
            for space, array in zip(layout.spaces, arrays, strict=True)
        ]
        keywords = self.keywords(None if words is None else random.key_of(words), carry)
        # A GPU would round the factors of a product to 10 bits. A network gains by that, and an equation does not.
        is_settled = layout.is_a_model or jax.config.jax_default_matmul_precision
        try:
            with contextlib.nullcontext() if is_settled else jax.default_matmul_precision("highest"):
                values = as_evaluation(self.objective(layout.assemble(arrays), *args, **keywords), self.names)
        except _UNTRACEABLE as error:
            raise TypeError(
                "JAX cannot trace the objective: write it with jax.numpy and without Python branches on x, "
                "or pass host=True to Problem to run any Python function"
            ) from error
        if batch:
            check_rows(values, *batch)
        return values

    def task(self) -> Task:
        """What ask and tell need to know. The user has the extras in hand."""
        layout, values = Layout.of(self.space), None
        if self.objective is not None and not self.host:
            values = jax.eval_shape(lambda *inputs: self.call(layout, *inputs, *self.args), *self.inputs(layout))
        # Values from elsewhere are likely float64, and room made for them later would change the state's structure.
        has_remainders = values is None and not jax.config.jax_enable_x64
        return self.task_of(layout, values).replace(extras=None, has_remainders=has_remainders)

    def task_of(self, layout: Layout, values: Evaluation | None) -> Task:
        """The task, given the shapes that `call` returns if the objective can be traced."""
        resolution.check_bounds(layout)
        count = self.declared_count
        if values:
            shape = values.objectives.shape[self.batched :]
            if len(shape) > 1 or 0 in shape:
                raise ValueError(f"the objective must return a scalar or a vector, got shape {shape}")
            count = shape[0] if shape else 1
            if self.objectives and count != self.declared_count:
                raise refusal("objectives", self.objectives, f"{count}, as many as the objective returns")
        maximize = self.maximize if isinstance(self.maximize, tuple) else (self.maximize,) * count
        if len(maximize) != count:
            raise refusal("maximize", self.maximize, f"one flag, or one for each of the {count} objectives")
        extras = Extras.found_in(values, int(self.batched)) if values else None
        is_stochastic = self.stochastic or self.update is not None
        task = Task(layout, maximize, not values or values.is_constrained, is_stochastic, self.names, extras)
        if not values:
            return task
        kinds = map(jax.tree.leaves, (values.constraints, values.equalities))
        counts = (sum(math.prod(part.shape[self.batched :]) for part in parts) for parts in kinds)
        return task.replace(constraint_counts=tuple(counts))


def check_rows(values: Evaluation, rows: int) -> None:
    """Refuse what a batched objective returned, unless it has a row for each candidate."""
    for path, array in jax.tree.leaves_with_path(values):
        if array.shape[:1] != (rows,):
            name = jax.tree_util.keystr(path).removeprefix(".")
            raise ValueError(
                f"with batched=True, {name} must have a row for each of the {rows} candidates, got shape {array.shape}"
            )


def received(layout: Layout) -> list[Any]:
    """For each space, the shape and dtype that the objective receives, or `None` if `like` passes it through."""
    return layout.without_fixed(_one_point.eval_shape(layout))


@jax.jit
def _one_point(layout: Layout) -> list[Array | None]:
    return layout.decode(layout.blank())


def _for_each(value: Any, batch: tuple[int, ...]) -> Any:
    return jnp.broadcast_to(value, batch + value.shape) if batch else value


def _count_or_names(objectives: Any) -> int | tuple[str, ...] | None:
    if not isinstance(objectives, str | tuple | list):
        return None if objectives is None else check_count("objectives", objectives)
    names = (objectives,) if isinstance(objectives, str) else tuple(objectives)
    if not all(isinstance(name, str) and name for name in names) or len(set(names)) < max(len(names), 1):
        raise refusal("objectives", objectives, "a count, or a different name for each")
    return names
