"""What GPS and the parameter-less GA share: populations of doubling size around a genetic algorithm."""

import jax.numpy as jnp
from jax import Array

from evojax_es.algorithms.genetic.base import Genetic
from evojax_es.algorithms.genetic.ga import GA
from evojax_es.algorithms.growing.base import Generation, Growing, GrowingState, growing_sizes
from evojax_es.core.algorithm import Algorithm, inner_algorithm
from evojax_es.core.fields import count, refusal


class Doubling(Growing):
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

    def is_spent(self, generation: Generation, stall_test: bool = True) -> Array:
        """Whether the population formed no couple, or has converged: all its members are equally fit."""
        return (generation.evaluations == 0) | (generation.members.score.is_tied() & stall_test)

    def restart_at_the_top(
        self, state: GrowingState, generation: Generation, spent: Array
    ) -> tuple[GrowingState, Array]:
        """Nothing is larger than the largest population, so it starts afresh. Returns whether this one has ended."""
        if generation.index < len(self.sizes) - 1:
            return state, spent
        return state.replace(started=state.started.at[-1].set(~spent)), jnp.bool(False)
