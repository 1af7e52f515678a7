"""Satisfiability: maximize the number of satisfied clauses."""

import collections
import os
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.fields import check_count
from evojax_es.core.problem import Problem
from evojax_es.core.spaces import Bits
from evojax_es.problems import dimacs
from evojax_es_kernels.ordering import take

_HARDEST_RATIO = 4.26


def _satisfied(x: Array, *groups: Array) -> Array:
    """Each group is `[literal, clause]`, as indices into x followed by its negation."""
    truth = jnp.concatenate([x, ~x])
    return sum((jnp.sum(take(truth, group).any(axis=0), dtype=jnp.int32) for group in groups), jnp.int32(0))


def _problem(variables: int, clauses: Sequence[Sequence[int]]) -> Problem:
    # Clauses of like length go together, filled up by repeating a literal, so that one long clause costs little.
    groups = collections.defaultdict(list)
    for clause in filter(None, clauses):
        groups[len(clause).bit_length()].append(clause)
    arrays = []
    for _, group in sorted(groups.items()):
        width = max(map(len, group))
        literals = np.array([[*clause, *[clause[0]] * (width - len(clause))] for clause in group], np.int32).T
        arrays.append(np.where(literals > 0, literals - 1, variables - literals - 1))
    return Problem(_satisfied, Bits(variables), args=tuple(arrays), maximize=True, optimum=float(len(clauses)))


def random_sat(size: int = 100, clauses: int | None = None, seed: int = 0) -> Problem:
    """Random 3-SAT, by default of 4.26 clauses for each variable, that a hidden assignment satisfies.

    So does its complement, so that counting each variable's signs does not give it away.
    """
    size = check_count("size", size, at_least=3)
    count = round(_HARDEST_RATIO * size) if clauses is None else check_count("clauses", clauses)
    generator = np.random.default_rng(check_count("seed", seed, at_least=0))
    hidden = generator.choice([-1, 1], size)
    variables = np.array([generator.choice(size, 3, replace=False) for _ in range(count)])
    agrees = generator.integers(1, 7, (count, 1)) >> np.arange(3) & 1
    return _problem(size, ((variables + 1) * hidden[variables] * (2 * agrees - 1)).tolist())


def read_cnf(path: str | os.PathLike[str]) -> Problem:
    """The formula in a DIMACS file. Its `optimum` is the number of clauses, which only a satisfiable one reaches."""
    return _problem(*dimacs.read(path))
