"""Low-rank evolution strategies (Sarkar et al., 2025, "Evolution Strategies at the Hyperscale")."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from evojax_es.algorithms.distributions import base, draws
from evojax_es.algorithms.distributions.gradient import GradientState, OpenES
from evojax_es.algorithms.distributions.outer_products import OuterProducts
from evojax_es.core.fields import count
from evojax_es.core.layout import Layout, Variables
from evojax_es.core.lazy import Lazy
from evojax_es.core.node import Node
from evojax_es.core.problem import received
from evojax_es.core.spaces import FixedObject, Parameters, Space
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es.evaluation.low_rank.perturbed import Perturbed, add_terms
from evojax_es_kernels import random
from evojax_es_kernels.elementwise import weighted_sum


class Noise(Node):
    """A generation's: outer products for the matrices, and normal draws for the other variables, if there are any."""

    of_matrices: OuterProducts
    of_the_rest: draws.Draws | None


class Members(Node):
    """A generation's candidates, by chunks, around the means of the matrices."""

    layout: Layout
    products: OuterProducts
    step: Array
    others: Partial  # makes a chunk of the variables that are in no matrix

    def whole(self, means: list[Array], index: Array | int, size: int) -> Variables:
        def member(factors: list[Any], others: Array) -> Array:
            return _join(self.layout, list(map(add_terms, means, factors)), others)

        return Variables(
            jax.vmap(member)(self.products.mirrored(self.step, index, size), self.others(index, size).real)
        )

    def factored(self, means: list[Array], index: Array | int, size: int) -> list[Any]:
        arrays: list[Any] = _without_matrices(self.layout).decode(self.others(index, size))
        noises = self.products.mirrored(self.step, index, size)
        for place, mean, factors in zip(matrices_of(self.layout), means, noises, strict=True):
            arrays[place] = Perturbed(mean, factors)
        return arrays


class LowRankES(OpenES):
    """OpenES for large networks: a population costs little more than as many forward passes with shared weights.

    An array of `like(params)` with two or more axes gets noise of low rank, W + σABᵀ/√r, where A and B hold random
    signs. `run` and `sweep` compute a member's xW + σ(xA)Bᵀ/√r inside the unchanged objective, and never form its
    weights. All other variables are treated as by `OpenES`. For example,
    `run(Problem(loss, like(params)), LowRankES(offspring=1024, step_size=0.01), generations=100)`.
    """

    rank: int = count(1, "The rank of the noise on each matrix, r.")

    def is_lazy(self, task: Task) -> bool:
        return bool(matrices_of(task.layout)) or super().is_lazy(task)

    def factored_shapes(self, task: Task) -> list[Any] | None:
        if not (matrices := matrices_of(task.layout)):
            return None
        shapes = received(task.layout)
        for place, factors in zip(matrices, self._outer_products(task, None).factor_shapes(), strict=True):
            shapes[place] = Perturbed(shapes[place], factors)
        return shapes

    def _outer_products(self, task: Task, words: Any) -> OuterProducts:
        return OuterProducts(words, tuple(space.shape for space in matrices_of(task.layout).values()), self.rank)

    def propose(self, key: Array, task: Task, search: GradientState) -> Batch:
        if not matrices_of(task.layout):
            return super().propose(key, task, search)
        layout, rest = task.layout, _without_matrices(task.layout)
        first_key, second_key = random.split(key, 2)
        products = self._outer_products(task, random.words_of(first_key))
        means, other_means = _split(layout, search.mean)
        normals, others = None, Partial(_no_variables)
        if rest.count():
            normals = draws.normal(second_key, -(-self.offspring // 2), rest.count(), is_lazy=True)
            make = base.around(task.replace(layout=rest), other_means, Partial(jnp.multiply, search.steps[None]))
            others = normals.mirrored_candidates(make, self.offspring).chunk
        # Rounded to each leaf's dtype once for all chunks.
        shared = [space.decode(mean.ravel()) for space, mean in zip(matrices_of(layout).values(), means, strict=True)]
        members = Members(layout, products, search.steps[0], others)
        candidates = Lazy(
            self.offspring, Partial(Members.whole, members, means), Partial(Members.factored, members, shared)
        )
        return Batch(candidates, Noise(products, normals))

    def moments(self, task: Task, losses: Array, notes: Any) -> tuple[Array, Any]:
        if not isinstance(notes, Noise):
            return super().moments(task, losses, notes)
        differences = jnp.subtract(*draws.by_neighbours(losses))
        others = notes.of_the_rest.total(task, weighted_sum, differences) if notes.of_the_rest else jnp.zeros(0)
        half_a_rank = 1 / (2 * self.offspring - 2)
        return _join(task.layout, notes.of_matrices.total(task.mesh, differences, half_a_rank), others), None


def _is_a_matrix(space: Space) -> bool:
    return isinstance(space, Parameters) and space.size > max(space.shape, default=1)


def matrices_of(layout: Layout) -> dict[int, Any]:
    """The spaces that get noise of low rank, by their places."""
    return {place: space for place, space in enumerate(layout.spaces) if _is_a_matrix(space)}


def _without_matrices(layout: Layout) -> Layout:
    return layout.replace(spaces=tuple(FixedObject(None) if _is_a_matrix(one) else one for one in layout.spaces))


def _split(layout: Layout, reals: Array) -> tuple[list[Array], Array]:
    """The matrices in a vector of all reals, and a vector of the others."""
    pieces = list(zip(layout.searched("real"), layout.split("real", reals), strict=True))
    others = [piece for space, piece in pieces if not _is_a_matrix(space)]
    matrices = [piece.reshape(space.shape) for space, piece in pieces if _is_a_matrix(space)]
    return matrices, layout.joined(others or [reals[:0]])


def _join(layout: Layout, matrices: list[Array], others: Array) -> Array:
    """The inverse of `_split`."""
    flat = iter(matrix.ravel() for matrix in matrices)
    rest = iter(_without_matrices(layout).split("real", others))
    return layout.joined([next(flat if _is_a_matrix(space) else rest) for space in layout.searched("real")])


def _no_variables(index: Any, size: int) -> Variables:
    return Variables(jnp.zeros((size, 0)))
