"""Evaluating an objective that JAX can trace."""

import functools
import threading
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from evojax_es.core import lazy
from evojax_es.core.comparison import Evaluation, where
from evojax_es.core.layout import Layout, Variables
from evojax_es.core.lazy import Lazy
from evojax_es.core.node import Node, static
from evojax_es.core.problem import Problem
from evojax_es.evaluation import carries, chunks, jaxprs, memory
from evojax_es.evaluation.instances import with_data
from evojax_es.evaluation.low_rank import rewriting
from evojax_es.evaluation.tracing import Traced, shapes_of
from evojax_es_kernels import platform

_LEAST_EQUATIONS_OF_A_LARGE_ONE = 200
# A smaller one gets chunks as large as this one does: below that, their many small steps cost more than caches save.
_SMALLEST_MODEL = 2**22


class Request(NamedTuple):
    """Candidates to evaluate, the words of the key that they share, and the carry."""

    variables: Variables
    words: Array | None
    carry: Any


def trace_objective(problem: Problem, layout: Layout, rows: int | None = None) -> Traced:
    """The objective of one candidate, or if batched of so many."""
    return Traced.of(functools.partial(problem.call, layout), *problem.inputs(layout, rows), arguments=problem.args)


class Evaluator(Node):
    """A problem's functions, traced for the batches of one program."""

    objectives: dict[int, Traced]  # by the rows that each takes; 0 for a single candidate
    updates: dict[int, Traced]  # of the carry, likewise
    takes_key: bool = static()
    chunk: int | None = static(None)
    mesh: Any = static(None)  # the devices that share a batch
    derivative: Any = static(None)  # tells apart programs whose gradients alone differ
    own_data: dict[int, Any] | None = None  # where the runs of a block have other data, with a row for each

    def for_run(self, own_data: dict[int, Any] | None) -> "Evaluator":
        """That of one run, given its row."""
        return (
            self.replace(objectives={0: with_data(self.objectives[0], own_data)}, own_data=None) if own_data else self
        )

    def __call__(self, layout: Layout, request: Request) -> Evaluation:
        """The values of the candidates, with a row for each."""
        variables, words, carry = request
        size, score = self.rows_at_once(len(variables)), Partial(Evaluator._of_variables, self, layout, words, carry)
        if not isinstance(variables, Lazy):
            return chunks.mapped(score, variables, size, self.mesh)
        chunk: Any = variables.chunk
        if variables.factored and 0 in self.objectives:
            score, chunk = Partial(Evaluator._of_factored, self, layout, words, carry), variables.factored
        of_a_chunk = Partial(lambda score, chunk, index: score(chunk(index, size)), score, chunk)
        return chunks.stacked(of_a_chunk, len(variables), size, self.mesh)

    def on_arrays(self, layout: Layout, arrays: list[Any], words: Array | None, carry: Any) -> Evaluation:
        """The same, for candidates as the objective receives them."""
        size = self.rows_at_once(len(jax.tree.leaves(arrays)[0]))
        return chunks.mapped(Partial(Evaluator._of_arrays, self, layout, words, carry), arrays, size, self.mesh)

    def rows_at_once(self, rows: int) -> int:
        """How many candidates of a batch go to the objective together."""
        return chunks.size_for(rows, self.chunk, self.mesh)

    def _of_variables(self, layout: Layout, words: Array | None, carry: Any, variables: Variables) -> Evaluation:
        return self._of_arrays(layout, words, carry, layout.decode(variables))

    def _of_arrays(self, layout: Layout, words: Array | None, carry: Any, arrays: list[Any]) -> Evaluation:
        arrays, words = layout.without_fixed(arrays), words if self.takes_key else None
        if 0 in self.objectives:
            return jax.vmap(lambda row: self.objectives[0](row, words, carry))(arrays)
        return self.objectives[len(jax.tree.leaves(arrays)[0])](arrays, words, carry)

    def _of_factored(self, layout: Layout, words: Array | None, carry: Any, arrays: list[Any]) -> Evaluation:
        arrays, words = layout.without_fixed(arrays), words if self.takes_key else None
        return rewriting.call_on_rows(self.objectives[0], arrays, words, carry)

    def next_carry(self, carry: Any, values: Evaluation) -> Any:
        """The carry after a generation with these values."""
        if not self.updates:
            return carry
        new = self.updates[len(values.objectives)](carry, carries.mended(values))
        return where(carries.succeeded(values).any(), new, carry)


class TracedProblem:
    """A problem whose objective is traced. It makes an `Evaluator` for each program, tracing what that needs."""

    def __init__(self, problem: Problem, layout: Layout, objective: Traced) -> None:
        self._problem, self._layout, self._sample = problem, layout, objective
        self._traces: dict[tuple[str, int], Traced] = {}
        self._lock = threading.Lock()

    @functools.cached_property
    def is_large(self) -> bool:
        """Whether compiling the objective takes much longer than calling it from the host."""
        return len(list(jaxprs.equations(self._sample.program.jaxpr))) >= _LEAST_EQUATIONS_OF_A_LARGE_ONE

    def most_at_once(self, device: Any) -> int:
        """How many candidates may be under evaluation together."""
        if self._problem.chunk:
            return self._problem.chunk
        sample, searched = self._sample, sum(space.kind != "fixed" for space in self._layout.spaces)
        rows = sample.program.outputs.objectives.shape[0] if self._problem.batched else 1
        return max(
            1, memory.for_evaluation(device) * rows // max(1, memory.peak(sample.program, len(sample.data), searched))
        )

    def most_lazy_at_once(self, most: int, factored: list[Any] | None) -> int:
        """The same for lazy candidates, given the limit for whole ones, and the shapes of a factored one if any."""
        problem, parameters = self._problem, self._layout.count()
        if factored is None or problem.batched:
            return min(most, lazy.rows_at_once(parameters))
        if problem.chunk:
            return most
        # `most` is for whole members, which take far more.
        bytes_each = max(1, memory.peak_of_factored(self._sample, factored, *problem.inputs(self._layout)[1:]))
        fitting = memory.for_evaluation(platform.current_device()) // bytes_each
        floats_each = -(-bytes_each // jnp.dtype("float32").itemsize)
        return max(1, min(fitting, lazy.rows_at_once(floats_each, max(parameters, _SMALLEST_MODEL))))

    def evaluator(
        self,
        batches: Collection[int],
        generations: Collection[int] = (),
        *,
        chunk: int | None = None,
        mesh: Any = None,
        differentiated: bool = False,
    ) -> Evaluator:
        """For batches of so many rows, and generations, after which the carry is updated."""
        problem, sizes = self._problem, {*batches, *generations}
        # A chunk that cuts nothing must not make another program.
        evaluator = Evaluator(
            {}, {}, problem.stochastic, chunk if chunk and chunk < max(sizes, default=0) else None, mesh
        )
        taken = {evaluator.rows_at_once(rows) for rows in sizes} if problem.batched else {0}
        evaluator = evaluator.replace(
            objectives={rows: self._traced("objective", rows) for rows in taken},
            updates={rows: self._traced("update", rows) for rows in generations if problem.update},
        )
        return evaluator.replace(derivative=self._derivative(evaluator)) if differentiated else evaluator

    def _traced(self, name: str, rows: int) -> Traced:
        with self._lock:
            if (name, rows) not in self._traces:
                self._traces[name, rows] = self._trace(name, rows)
            return self._traces[name, rows]

    def _trace(self, name: str, rows: int) -> Traced:
        problem = self._problem
        if name == "objective":
            return trace_objective(problem, self._layout, rows) if rows else self._sample
        aux = shapes_of(self._sample.program.outputs.aux, (rows,), dropped=int(problem.batched))
        return Traced.of(functools.partial(carries.updated, problem), problem.first_carry(), aux)

    def _derivative(self, evaluator: Evaluator) -> Any:
        def total(reals: Array, words: Array, carry: Any, evaluator: Evaluator) -> Array:
            values = evaluator(self._layout, Request(Variables(reals), words, carry)).replace(aux=None)
            return sum((jnp.sum(leaf).astype(float) for leaf in jax.tree.leaves(values)), jnp.zeros(()))

        reals = jax.ShapeDtypeStruct((1, self._layout.count()), jnp.result_type(float))
        words = jax.ShapeDtypeStruct((2,), jnp.uint32)
        # As an argument, or a Python number among the objective's data would become part of the program.
        gradient = Traced.of(jax.grad(total), reals, words, self._problem.first_carry(), arguments=(evaluator,))
        return gradient.program, *(floats.tobytes() for floats in gradient.floats.values())
