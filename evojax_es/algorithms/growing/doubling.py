"""What GPS and the parameter-less GA share: populations of doubling size around a genetic algorithm."""

import jax.numpy as jnp
from jax import Array

from evojax_es.algorithms.genetic.base import Genetic
from evojax_es.algorithms.genetic.ga import GA
from evojax_es.algorithms.growing.ladder import Climb, Ladder, Turn, growing_sizes
from evojax_es.core.algorithm import Algorithm, inner_algorithm
from evojax_es.core.comparison import take
from evojax_es.core.fields import count, refusal


class Doubling(Ladder):
    """The base of both. The inner algorithm's own `population` is not used."""

    abstract = True
    in_turn = True

    inner: Algorithm = inner_algorithm(GA(), "The genetic algorithm that each population runs.")
    first_population: int = count(16, "The smallest population.", at_least=2)
    max_population: int = count(2**14, "The largest population. It starts afresh whenever it is spent.", at_least=2)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.inner, Genetic):
            raise refusal(f"{type(self).__name__}.inner", self.inner, "a genetic algorithm such as GA()")
        if self.max_population < self.first_population:
            name = f"{type(self).__name__}.max_population"
            raise refusal(name, self.max_population, f"at least first_population, {self.first_population}")

    @property
    def sizes(self) -> list[int]:
        return growing_sizes(self.first_population, 2, self.max_population)

    def is_spent(self, turn: Turn, stall_test: bool = True) -> Array:
        """Whether the population formed no couple, or has converged: all its members are equally fit."""
        first = take(turn.members, 0)
        converged = jnp.all(turn.members.no_worse_than(first) & first.no_worse_than(turn.members))
        return (turn.evaluations == 0) | (converged & stall_test)

    def restart_at_the_top(self, climb: Climb, turn: Turn, spent: Array) -> tuple[Climb, Array]:
        """Nothing is larger than the largest population, so it starts afresh. Returns whether the level has ended."""
        if turn.level < len(self.sizes) - 1:
            return climb, spent
        return climb.replace(started=climb.started.at[-1].set(~spent)), jnp.bool(False)
