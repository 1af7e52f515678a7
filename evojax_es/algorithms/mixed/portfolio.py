"""Restarts of CatCMA and of differential evolution, which take turns in one program.

CatCMA is quick wherever the discrete variables can be settled one by one. Where they cannot, it stops at a wrong value
of one, and a population does far better. So CatCMA opens, and then whichever is ahead gets three turns in four.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_es.algorithms.genetic.linkage import LinkageGA
from evojax_es.algorithms.growing.base import GrowingState
from evojax_es.algorithms.growing.restarts import Restarts
from evojax_es.algorithms.mixed.catcma import CatCMA
from evojax_es.algorithms.mixed.de import MixedDE
from evojax_es.algorithms.strategies.steps import STEP_SIZE_HELP
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Population
from evojax_es.core.fields import count, number
from evojax_es.core.layout import KINDS, Variables
from evojax_es.core.state import Batch, WithMean
from evojax_es.core.task import Task

_TURNS = 4
_FRESH = 30  # generations for which a record counts as a lead


class MixedPortfolioState(WithMean):
    catcma: GrowingState
    rival: Any
    generation: Array
    is_catcma_due: Array

    def mean_candidate(self, task: Task) -> Variables | None:
        return self.catcma.mean_candidate(task)


class MixedPortfolio(Algorithm):
    """CatCMA and differential evolution in turns, each with restarts: for designs with integers and categoricals.

    For example, `run(problems.pressure_vessel(), MixedPortfolio(), evaluations=10_000)`.
    """

    kinds = KINDS
    follows_guess = True
    in_turn = True

    offspring: int = count(None, "Candidates in each generation, λ. Default: 4 + int(3 ln n).", at_least=2)
    step_size: float = number(0.25, STEP_SIZE_HELP, above=0)
    opening: float = number(
        None, "The most evaluations that CatCMA's first start has to itself. Default: 20n².", at_least=0
    )

    def defaults(self, task: Task) -> dict[str, Any]:
        return {"offspring": CatCMA().defaults(task)["offspring"], "opening": 20.0 * task.layout.count() ** 2}

    @property
    def batch_size(self) -> int:
        return self.offspring

    def _catcma(self, task: Task) -> Algorithm:
        return Restarts(CatCMA(offspring=self.offspring, step_size=self.step_size), growth=1).resolve(task).phase(0)

    def _rival(self, task: Task) -> Algorithm:
        return LinkageGA(population=self.offspring) if task.layout.kinds == ("bits",) else MixedDE(self.offspring)

    def prepare(self, key: Array, task: Task) -> Any:
        return self._catcma(task).prepare(key, task)

    def start(self, task: Task, population: Population, prepared: Any = None) -> MixedPortfolioState:
        catcma = self._catcma(task).begin(task, population, prepared)
        return MixedPortfolioState(catcma, self._rival(task).start(task, population), jnp.int32(0), jnp.bool(True))

    def propose(self, key: Array, task: Task, search: MixedPortfolioState) -> Batch:
        proposals = (
            partial(self._catcma(task).propose, key, task, search.catcma),
            partial(self._rival(task).propose, key, task, search.rival),
        )
        blanks = [jax.tree.map(jnp.zeros_like, jax.eval_shape(propose).notes) for propose in proposals]

        def by(index: int) -> Batch:
            batch = proposals[index]()
            return Batch(
                batch.variables,
                [batch.notes if own == index else blank for own, blank in enumerate(blanks)],
                jnp.ones(self.offspring, bool) if batch.live is None else batch.live,
            )

        return lax.cond(search.is_catcma_due, partial(by, 0), partial(by, 1))

    def update(self, task: Task, search: MixedPortfolioState, offspring: Population, notes: Any) -> MixedPortfolioState:
        return lax.cond(
            search.is_catcma_due,
            lambda: search.replace(catcma=self._catcma(task).update(task, search.catcma, offspring, notes[0])),
            lambda: search.replace(rival=self._rival(task).update(task, search.rival, offspring, notes[1])),
        )

    def steer(
        self, task: Task, search: MixedPortfolioState, offspring: Population, best: Population
    ) -> MixedPortfolioState:
        search = lax.cond(
            search.is_catcma_due,
            lambda: search.replace(catcma=self._catcma(task).steer(task, search.catcma, offspring, best)),
            lambda: search.replace(rival=self._rival(task).steer(task, search.rival, offspring, best)),
        )
        attempt, generation = search.catcma.plan, search.generation + 1
        is_opening = (attempt.restarts == 0) & (generation.astype(float) * self.offspring < self.opening)
        leads = (
            attempt.record.no_worse_than(best.score) & attempt.record.beats(attempt.to_beat) & (attempt.stale < _FRESH)
        )
        turn = generation % _TURNS
        return search.replace(generation=generation, is_catcma_due=is_opening | (turn == 0) | (leads & (turn > 1)))

    def survivors(self, task: Task, search: MixedPortfolioState, latest: Population) -> Population:
        return self._catcma(task).survivors(task, search.catcma, latest)
