"""The algorithm: one start after another."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_es.algorithms.box import Box
from evojax_es.algorithms.growing.attempts import alike
from evojax_es.algorithms.portfolio.sqp import line, model
from evojax_es.algorithms.portfolio.sqp.state import (
    PROBED,
    PROBING,
    STARTING,
    Constraints,
    Line,
    SQPState,
)
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Population, take, where
from evojax_es.core.layout import Variables
from evojax_es.core.node import static
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import random


class SQP(Algorithm):
    """The first start is at `x0` or the box's centre. Later ones polish a new best point, or begin at a random one."""

    abstract = True

    rows: int = static()

    @property
    def batch_size(self) -> int:
        return self.rows

    def start(self, task: Task, population: Population) -> SQPState:
        n, m, best = task.layout.count(), sum(task.constraint_slots), task.best_of(population)
        vector, number, count = jnp.zeros(n), jnp.zeros(()), jnp.int32(0)
        seeks_centre = task.layout.guess is None and task.layout.has_range.any()
        return SQPState(
            mode=jnp.where(best.score.failed | seeks_centre, STARTING, PROBING),
            point=best,
            factor=jnp.diag(Box(task.layout).scale),
            gradient=vector,
            step=vector,
            gain=number,
            steps=count,
            slow=count,
            probed=count,
            changes=vector,
            constraints=Constraints(*[jnp.zeros((n, m))] * 2, *[jnp.zeros(m)] * 4) if m else None,
            line=Line(vector, number, number, number, count, best),
            starts=count,
            best=best,
            polished=take(task.unknown(1), 0),
        )

    def propose(self, key: Array, task: Task, search: SQPState) -> Batch:
        box, x, rows = Box(task.layout), search.point.variables.real, lax.iota("int32", self.rows)
        probes = take(model.probes(box, search), jnp.minimum(search.probed + rows, box.size - 1))
        centre, drawn = jnp.where(box.bounded, box.low / 2 + box.high / 2, x), task.layout.sample(key, 1).real[0]
        if not box.bounded.all():
            near = search.best.variables.real + box.scale * random.normal(key, x.shape)
            drawn = jnp.where(box.bounded, drawn, box.reflect(near))
        fresh = jnp.where(search.starts == 0, centre, drawn)
        single = jnp.where(search.mode == STARTING, fresh, x + search.line.length * search.line.direction)
        points = box.clip(jnp.where(search.mode == PROBING, probes, single[None]))
        return Batch(Variables(real=points), live=rows < search.wanted)

    def update(self, task: Task, search: SQPState, offspring: Population, notes: Any) -> SQPState:
        box, first, was_starting = Box(task.layout), take(offspring, 0), search.mode == STARTING
        probed, tried = model.after_probes(search, offspring.score), line.after_trial(task, search, first)
        search = where(was_starting, search, where(search.mode == PROBING, probed, tried))
        search = lax.cond(search.mode >= PROBED, partial(_with_new_line, box), lambda same: same, search)

        has_ended, best = (search.mode == STARTING) & (~was_starting | first.score.failed), search.best
        polishes = has_ended & best.score.beats(search.polished) & ~alike(best.score, search.polished)
        takes_best = polishes | ((search.starts == 0) & best.score.beats(first.score))
        polished = where(polishes, best.score, search.polished)
        search = search.replace(starts=search.starts + has_ended.astype(jnp.int32), polished=polished)
        return where(was_starting | polishes, _started(box, search, where(takes_best, best, first)), search)


def _with_new_line(box: Box, search: SQPState) -> SQPState:
    renewed = model.renewed(box, search)
    return line.aimed(box, where(search.mode == PROBED, renewed, search) if search.constraints else renewed)


def _started(box: Box, search: SQPState, point: Population) -> SQPState:
    return search.replace(
        mode=jnp.where(point.score.failed, STARTING, PROBING),
        point=point,
        factor=jnp.diag(box.scale),
        gain=jnp.zeros(()),
        steps=jnp.int32(0),
        slow=jnp.int32(0),
        constraints=jax.tree.map(jnp.zeros_like, search.constraints),
    )
