"""Small design problems from the engineering literature, with constraints or integers."""

from collections.abc import Mapping

import jax.numpy as jnp
from jax import Array

from evojax_es.core.comparison import Evaluation
from evojax_es.core.problem import Problem
from evojax_es.core.spaces import Integer, Real


def _pressure_vessel(x: Mapping[str, Array]) -> Evaluation:
    shell, head = x["shell"].astype(float) / 16, x["head"].astype(float) / 16
    radius, length = x["radius"], x["length"]
    material = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    welding = 3.1661 * shell**2 * length + 19.84 * shell**2 * radius
    volume = jnp.pi * radius**2 * length + 4 / 3 * jnp.pi * radius**3
    return Evaluation(
        material + welding, jnp.stack([0.0193 * radius - shell, 0.00954 * radius - head, 1296000 - volume])
    )


def _spring(x: Mapping[str, Array]) -> Evaluation:
    wire, coil, turns = x["wire"], x["coil"], x["turns"]
    deflection = 1 - coil**3 * turns / (71785 * wire**4)
    shear = (4 * coil**2 - wire * coil) / (12566 * (coil * wire**3 - wire**4)) + 1 / (5108 * wire**2) - 1
    surge = 1 - 140.45 * wire / (coil**2 * turns)
    return Evaluation((turns + 2) * coil * wire**2, jnp.stack([deflection, shear, surge, (wire + coil) / 1.5 - 1]))


def _gear_train(teeth: Array) -> Array:
    driving, driven = teeth[0] * teeth[1], teeth[2] * teeth[3]
    # 1/6.931 − driving/driven over a common denominator: in float32 the difference itself would cancel.
    return ((1000 * driven - 6931 * driving).astype(float) / (6931 * driven).astype(float)) ** 2


def pressure_vessel() -> Problem:
    """The cheapest vessel of a given volume. Its `shell` and `head` thicknesses are in sixteenths of an inch."""
    space = {"shell": Integer(1, 99), "head": Integer(1, 99), "radius": Real(10, 200), "length": Real(10, 200)}
    return Problem(_pressure_vessel, space, optimum=6059.714335)


def spring() -> Problem:
    """The lightest tension spring: the diameters of its `wire` and `coil`, and its active `turns`."""
    space = {"wire": Real(0.05, 2), "coil": Real(0.25, 1.3), "turns": Real(2, 15)}
    return Problem(_spring, space, optimum=0.012665233)


def gear_train() -> Problem:
    """Four tooth counts whose ratio comes closest to 1/6.931."""
    return Problem(_gear_train, Integer(12, 60, 4), optimum=2.7008571e-12)
