"""CatCMA and differential evolution, which take turns in one program.

CatCMA is quick wherever the discrete variables can be settled one by one. Where they cannot, it stops at a wrong value
of one, and a population does far better. So CatCMA opens, and then whichever is ahead gets most turns.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_es.algorithms.genetic.linkage import LinkageGA
from evojax_es.algorithms.growing.attempts import alike
from evojax_es.algorithms.mixed.catcma import CatCMA, CatCMAState
from evojax_es.algorithms.mixed.de import MixedDE
from evojax_es.algorithms.strategies.steps import STEP_SIZE_HELP
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Population
from evojax_es.core.fields import count, number
from evojax_es.core.layout import KINDS, Variables
from evojax_es.core.state import Batch, WithMean
from evojax_es.core.task import Task

_WHILE_AHEAD = 0.85  # CatCMA's share of the generations
_FRESH = 30  # of its updates, for which a record counts as a lead


class MixedPortfolioState(WithMean):
    catcma: CatCMAState
    rival: Any
    best: Population
    lead: Array  # the evaluations for which CatCMA still counts as ahead
    opening: Array  # those that it still has to itself
    credit: Array  # at 1 or more, the next generation is CatCMA's

    def mean_candidate(self, task: Task) -> Variables:
        return self.catcma.mean_candidate(task)


class MixedPortfolio(Algorithm):
    """CatCMA and differential evolution in turns, each with restarts: for designs with integers and categoricals.

    For example, `run(problems.pressure_vessel(), MixedPortfolio(), evaluations=10_000)`.
    """

    kinds = KINDS
    follows_guess = True
    in_turn = True

    offspring: int = count(None, "Candidates in each generation, λ. Default: 4 + int(3 ln n).", at_least=2)
    step_size: float = number(0.2, STEP_SIZE_HELP, above=0)
    opening: float = number(
        None, "The most evaluations that CatCMA's first start has to itself. Default: 20n².", at_least=0
    )
    share: float = number(0.25, "CatCMA's share of the generations while it sets no records.", at_least=0, at_most=1)

    def defaults(self, task: Task) -> dict[str, Any]:
        return {"offspring": CatCMA().defaults(task)["offspring"], "opening": 20.0 * task.layout.count() ** 2}

    @property
    def batch_size(self) -> int:
        return self.offspring

    def _catcma(self, task: Task) -> CatCMA:
        return CatCMA(offspring=self.offspring, step_size=self.step_size).resolve(task)

    def _rival(self, task: Task) -> Algorithm:
        return LinkageGA(population=self.offspring) if task.layout.kinds == ("bits",) else MixedDE(self.offspring)

    def start(self, task: Task, population: Population) -> MixedPortfolioState:
        catcma, rival = self._catcma(task).start(task, population), self._rival(task).start(task, population)
        opening = jnp.asarray(self.opening, float)
        return MixedPortfolioState(catcma, rival, task.best_of(population), jnp.zeros(()), opening, jnp.ones(()))

    def propose(self, key: Array, task: Task, search: MixedPortfolioState) -> Batch:
        # Each is traced once, for the shapes of its notes and for its branch.
        proposals: tuple[Any, ...] = (
            jax.jit(partial(self._catcma(task).propose, key, task, search.catcma)),
            jax.jit(partial(self._rival(task).propose, key, task, search.rival)),
        )
        blanks = [jax.tree.map(jnp.zeros_like, propose.eval_shape().notes) for propose in proposals]

        def by(index: int) -> Batch:
            batch = proposals[index]()
            return Batch(batch.variables, [batch.notes if own == index else blank for own, blank in enumerate(blanks)])

        return lax.cond(search.credit >= 1, partial(by, 0), partial(by, 1))

    def update(self, task: Task, search: MixedPortfolioState, offspring: Population, notes: Any) -> MixedPortfolioState:
        def of_catcma() -> tuple[CatCMAState, Any]:
            return self._catcma(task).update(task, search.catcma, offspring, notes[0]), search.rival

        def of_rival() -> tuple[CatCMAState, Any]:
            rival = self._rival(task)
            own = rival.update(task, search.rival, offspring, notes[1])
            return search.catcma, rival.steer(task, own, offspring, search.best)

        catcma, rival = lax.cond(search.credit >= 1, of_catcma, of_rival)
        return search.replace(catcma=catcma, rival=rival)

    def steer(
        self, task: Task, search: MixedPortfolioState, offspring: Population, best: Population
    ) -> MixedPortfolioState:
        """Whose turn is next."""
        readings, was_catcma = self._catcma(task).readings(search.catcma), search.credit >= 1
        is_record = best.score.beats(search.best.score) & ~alike(best.score, search.best.score)
        lead = jnp.where(is_record, jnp.where(was_catcma, _FRESH * readings["population"], 0), search.lead)
        opening = jnp.where(readings["restarts"] > 0, 0, search.opening - self.offspring)
        share = jnp.where(opening > 0, 1, jnp.where(lead > 0, jnp.maximum(_WHILE_AHEAD, self.share), self.share))
        return search.replace(best=best, lead=lead - self.offspring, opening=opening, credit=search.credit % 1 + share)

    def survivors(self, task: Task, search: MixedPortfolioState, latest: Population) -> Population:
        return self._catcma(task).survivors(task, search.catcma, latest)
