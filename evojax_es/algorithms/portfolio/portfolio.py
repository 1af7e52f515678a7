"""Three searches over reals that take turns: each is good where the others are not."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.algorithms.distributions.cma import CMAES, MOST_FOR_A_FULL_COVARIANCE
from evojax_es.algorithms.growing.attempts import alike
from evojax_es.algorithms.portfolio.coordinates import CoordinateSearch
from evojax_es.algorithms.portfolio.ipop import IPOP
from evojax_es.algorithms.portfolio.sqp.search import SQP
from evojax_es.core.algorithm import Algorithm, Wrapper, inner_algorithm
from evojax_es.core.comparison import Population
from evojax_es.core.fields import number, refusal
from evojax_es.core.layout import Variables
from evojax_es.core.state import Batch, WithMean
from evojax_es.core.task import Task

_IPOP, _SQP, _COORDINATES = range(3)
# In evaluations for each variable.
_LONGEST_OPENING, _FADING = 200, 10
# What SQP may spend for each evaluation of the others, before that fades: by whether IPOP has found the best point.
_WHILE_AHEAD, _WHILE_BEHIND = 2.0, 1.0


class PortfolioState(WithMean):
    searches: tuple[Any, ...]
    due: Array  # whose batch is next
    spent: Array  # each one's evaluations
    best: Population
    holder: Array  # who found that

    def mean_candidate(self, task: Task) -> Variables:
        return self.best.variables


class Portfolio(Wrapper):
    """Quasi-Newton steps, a search along each variable, and restarted CMA-ES, which take turns in one program.

    It opens with SQP on finite differences, from `x0` or the centre of the box. A line search along every variable
    follows if the objective proves separable. From then on IPOP-CMA-ES and further starts of SQP share the evaluations.
    Beyond 100 variables only CMA-ES runs. A generation is one batch, in which only some rows may be live.
    For example, `Portfolio(CMAES(offspring=32), workers=32)`.
    """

    has_phases = False
    in_turn = True
    is_differentiable = False

    inner: CMAES = inner_algorithm(CMAES(), "The CMAES or SepCMAES to restart. Its offspring are the size of a batch.")
    workers: float = number(1, "A batch counts as at least so many evaluations when turns are shared out.", above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.inner, CMAES):
            raise refusal("Portfolio.inner", self.inner, "CMAES() or SepCMAES(): others go in Restarts")

    def misfit(self, task: Task) -> str | None:
        return "noise" if task.stochastic else Algorithm.misfit(self, task)

    def _members(self, task: Task) -> list[Algorithm]:
        everyone = [IPOP(self.inner), SQP(self.batch_size), CoordinateSearch(self.batch_size)]
        if task.layout.count() > MOST_FOR_A_FULL_COVARIANCE or self.is_lazy(task):
            return everyone[:1]
        return [member for member in everyone if not member.misfit(task)]

    def task_from(self, task: Task, x0: list[Any] | None) -> Task:
        task = super().task_from(task, x0)
        return task.with_constraint_slots() if self.resolve(task)._members(task)[_SQP:] else task

    @property
    def batch_size(self) -> int:
        return self.inner.batch_size

    @property
    def initial_size(self) -> int:
        return 1

    def is_lazy(self, task: Task) -> bool:
        return self.inner.is_lazy(task)

    def upcoming(self, search: PortfolioState) -> Array:
        sizes = [self.batch_size, *(own.wanted for own in search.searches[_SQP:])]
        return jnp.minimum(lax.select_n(search.due, *map(jnp.int32, sizes)), self.batch_size)

    def readings(self, search: PortfolioState) -> dict[str, Array]:
        return IPOP(self.inner).readings(search.searches[_IPOP])

    def start(self, task: Task, population: Population) -> PortfolioState:
        searches = tuple(member.start(task, population) for member in self._members(task))
        first = jnp.int32(_SQP if searches[_SQP:] else _IPOP)
        return PortfolioState(searches, first, jnp.zeros(len(searches)), task.best_of(population), first)

    def propose(self, key: Array, task: Task, search: PortfolioState) -> Batch:
        members = self._members(task)
        notes = jax.eval_shape(members[_IPOP].propose, key, task, search.searches[_IPOP]).notes

        def by(index: int) -> Batch:
            batch = members[index].propose(key, task, search.searches[index])
            return batch.replace(live=None, notes=batch.notes or jax.tree.map(jnp.zeros_like, notes))

        batch = lax.switch(search.due, [partial(by, index) for index in range(len(members))])
        return batch.replace(live=lax.iota("int32", self.batch_size) < self.upcoming(search))

    def update(self, task: Task, search: PortfolioState, offspring: Population, notes: Any) -> PortfolioState:
        members = self._members(task)

        def by(index: int, searches: tuple[Any, ...]) -> tuple[Any, ...]:
            own = searches[index].replace(best=search.best) if index == _SQP else searches[index]
            return *searches[:index], members[index].update(task, own, offspring, notes), *searches[index + 1 :]

        searches = lax.switch(search.due, [partial(by, index) for index in range(len(members))], search.searches)
        cost = jnp.maximum(self.upcoming(search).astype(float), self.workers)
        is_due = np.arange(len(members), dtype=np.int32) == search.due
        return search.replace(searches=searches, spent=search.spent + jnp.where(is_due, cost, 0))

    def steer(self, task: Task, search: PortfolioState, offspring: Population, best: Population) -> PortfolioState:
        is_record = best.score.beats(search.best.score) & ~alike(best.score, search.best.score)
        search = search.replace(best=best, holder=jnp.where(is_record, search.due, search.holder))
        return search.replace(due=_next_turn(task, search)) if search.searches[_SQP:] else search


def _next_turn(task: Task, state: PortfolioState) -> Array:
    """Local search gets a share that fades, since it gains ever less from more starts, and CMA-ES ever more."""
    spent = state.spent / task.layout.count()
    others = spent.sum() - spent[_SQP]
    share = jnp.where(state.holder == _IPOP, _WHILE_BEHIND, _WHILE_AHEAD) / jnp.sqrt(1 + others / _FADING)
    due = jnp.where(spent[_SQP] < share * others, _SQP, _IPOP)
    if state.searches[_COORDINATES:]:
        due = jnp.where(state.searches[_COORDINATES].has_ended, due, _COORDINATES)
    is_opening = (state.searches[_SQP].starts == 0) & (spent[_SQP] < _LONGEST_OPENING)
    return jnp.where(is_opening, _SQP, due).astype(jnp.int32)
