"""An initial population made of recorded designs, above all those of `known=`."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from evojax_es.core import uint64
from evojax_es.core.comparison import Evaluation, join
from evojax_es.core.layout import Layout, Variables
from evojax_es.evaluation.compiled import Request
from evojax_es.evaluation.host import rows_of
from evojax_es.loop.record import KNOWN, violations
from evojax_es.running.recorder import Recorder, keys_of, unseen_rows
from evojax_es_kernels import random
from evojax_es_kernels.platform import compiled

if TYPE_CHECKING:
    from evojax_es.running.host import HostBlock

_SPARE_DESIGNS, _MOST_FAILURES = 1000, 100
_NUDGE = 0.01


@compiled()
def _encoded(layout: Layout, arrays: list[Any]) -> Variables:
    return layout.confine(layout.encode(arrays))


@compiled()
def _decoded(layout: Layout, variables: Variables) -> list[Any]:
    return layout.without_fixed(layout.decode(variables))


@compiled()
def _with_spares(layout: Layout, variables: Variables, seed_words: Array) -> Variables:
    spares = layout.sample(key := random.key_of(seed_words), _SPARE_DESIGNS)
    if layout.is_a_model:
        # Every draw is the model itself, which an earlier run has surely evaluated.
        spares = layout.confine(spares.replace(real=spares.real + _NUDGE * random.normal(key, spares.real.shape)))
    return join(variables, spares)


def with_known(block: "HostBlock", request: Request, words: Any) -> tuple[Request, Evaluation, np.ndarray]:
    """Evaluate what the known designs leave of the initial population, and more until the form of the values shows."""
    setup, task, known, recorder = block.setup, block.job.task, block.setup.known, block.recorder
    assert known is not None
    assert recorder is not None
    spares = block.call(_with_spares, task.layout, request.variables, block.seed_words)
    candidates, taken = jax.device_get(block.call(_decoded, task.layout, spares)), keys_of(known.arrays)
    unknown = unseen_rows(keys_of(candidates), {*taken, *_keys_as_searched(block, known.arrays)})
    if not unknown:
        raise ValueError("known has every design that was drawn from the space, so there is nothing left to search")
    first_rows, budget = setup.first_rows(block.algorithm), int(uint64.read(block.job.limits.evaluations))
    size = max(sum(row < first_rows for row in unknown), 1)
    unknown = unknown[: min(first_rows + _MOST_FAILURES, budget)]
    while True:
        values, _ = block.values_of(rows_of(candidates, unknown[:size]), words, jax.device_get(request.carry))
        if np.isfinite(violations(values, task.maximize)).any():
            break
        if not (unknown := unknown[size:]):
            raise ValueError("every new design failed, and known needs one success to show what the objective returns")
        size = setup.worker_count
    recorder.add(known.arrays, known.values(task.layout, task.names, values), KNOWN, taken)
    alias(block, recorder)
    return of_the_record(block, recorder, request)


def _keys_as_searched(block: "HostBlock", arrays: list[Any]) -> list[bytes]:
    layout = block.job.task.layout
    return keys_of(jax.device_get(block.call(_decoded, layout, block.call(_encoded, layout, arrays))))


def alias(block: "HostBlock", recorder: Recorder) -> None:
    """A known design may come back from the search with another last digit, as after a logarithm."""
    if (record := recorder.record) and len(rows := np.flatnonzero(record.generation == KNOWN)):
        recorder.alias(_keys_as_searched(block, rows_of(record.arrays, rows)), rows.tolist())


def of_the_record(block: "HostBlock", recorder: Recorder, request: Request) -> tuple[Request, Evaluation, np.ndarray]:
    """The request for all recorded designs, their values, and which count. They repeat if they are too few."""
    size, record = len(recorder), recorder.record
    assert record is not None
    rows = np.arange(max(size, block.algorithm.initial_size))
    record = record.take(rows % size)
    variables = block.call(_encoded, block.job.task.layout, record.arrays)
    return request._replace(variables=variables), record.values, (record.generation != KNOWN) & (rows < size)
