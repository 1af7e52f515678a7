"""The 24 functions, less their f_opt. Each names the parameters that it takes from an `Instance`.

Where the paper has 1 − cos 2πz, these have 2 sin² πz, which does not cancel near the optimum. Where the paper and
COCO differ, as in the order of two rotations, these follow COCO.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.problems.coco.instances import Peaks
from evojax_es.problems.coco.transformations import (
    BOUND,
    asymmetric,
    conditioned,
    oscillating,
    penalty,
    positive_part,
    power,
    ramp,
)
from evojax_es.problems.real import rastrigin_ripples, rosenbrock_terms
from evojax_es_kernels.elementwise import sin_pi
from evojax_es_kernels.platform import materialize


def _rastrigin(z: Array) -> Array:
    return jnp.sum(z**2 + rastrigin_ripples(z))


def _ellipsoid(z: Array, condition: float) -> Array:
    return jnp.sum(condition ** ramp(z) * z**2)


def _rosenbrock_scale(x: Array) -> float:
    return max(1, len(x) ** 0.5 / 8)


def _weierstrass_waves(z: Array) -> Array:
    """Σ 2⁻ᵏ·(1 − cos 2π3ᵏz) for k from 0 to 11. Tripling the angle is quicker than twelve sines."""
    sine, cosine, waves = sin_pi(z), sin_pi(z + 0.5), jnp.zeros_like(z)
    for k in range(12):
        waves += 2 * 0.5**k * sine**2
        sine, cosine = sine * (3 * cosine**2 - sine**2), cosine * (cosine**2 - 3 * sine**2)
    # Fused into the sum that follows, this takes up to five times as long on a CPU.
    return materialize(waves)


def _log_heights(z: Array, peaks: Peaks) -> Array:
    """log w − Σ C·(z − center)² / 2D for each peak, multiplied out so that a batch takes one matrix product."""
    quadratic = -peaks.curvatures / (2 * len(z))
    linear = -2 * quadratic * peaks.centers
    constant = jnp.log(peaks.heights) + jnp.sum(quadratic * peaks.centers**2, axis=1)
    # The slope of their maximum looks for the one that equals it. Computed again, none might, which gives NaN.
    return materialize(jnp.column_stack([quadratic, linear, constant]) @ jnp.hstack([z**2, z, 1]))


# Separable


def sphere(x: Array, x_opt: Array) -> Array:
    return jnp.sum((x - x_opt) ** 2)


def separable_ellipsoid(x: Array, x_opt: Array) -> Array:
    return _ellipsoid(oscillating(x - x_opt), 1e6)


def separable_rastrigin(x: Array, x_opt: Array) -> Array:
    return _rastrigin(conditioned(asymmetric(oscillating(x - x_opt), 0.2), 10))


def bueche_rastrigin(x: Array, x_opt: Array) -> Array:
    z = conditioned(oscillating(x - x_opt), 10)
    skew = np.where(np.arange(len(x)) % 2, 1.0, 10.0)
    return _rastrigin(jnp.where(z > 0, skew * z, z)) + 100 * penalty(x)


def linear_slope(x: Array, signs: Array) -> Array:
    return jnp.sum(10 ** ramp(x) * positive_part(BOUND - signs * x))


# Of low or moderate conditioning


def attractive_sector(x: Array, x_opt: Array, R: Array, Q: Array) -> Array:
    z = R @ conditioned(Q @ (x - x_opt), 10)
    return power(oscillating(jnp.sum(jnp.where(z * x_opt > 0, 100 * z, z) ** 2)), 0.9)


def step_ellipsoid(x: Array, x_opt: Array, R: Array, Q: Array) -> Array:
    z = conditioned(Q @ (x - x_opt), 10)
    stepped = jnp.where(abs(z) > 0.5, jnp.floor(0.5 + z), jnp.floor(0.5 + 10 * z) / 10)
    return 0.1 * jnp.maximum(abs(z[0]) / 1e4, _ellipsoid(R @ stepped, 100)) + penalty(x)


def rosenbrock(x: Array, x_opt: Array) -> Array:
    return jnp.sum(rosenbrock_terms(_rosenbrock_scale(x) * (x - x_opt) + 1))


def rotated_rosenbrock(x: Array, R: Array) -> Array:
    return jnp.sum(rosenbrock_terms(_rosenbrock_scale(x) * (R @ x) + 0.5))


# Unimodal, of high conditioning


def ellipsoid(x: Array, x_opt: Array, R: Array) -> Array:
    return _ellipsoid(oscillating(R @ (x - x_opt)), 1e6)


def discus(x: Array, x_opt: Array, R: Array) -> Array:
    z = oscillating(R @ (x - x_opt))
    return 1e6 * z[0] ** 2 + jnp.sum(z[1:] ** 2)


def bent_cigar(x: Array, x_opt: Array, R: Array) -> Array:
    z = R @ asymmetric(R @ (x - x_opt), 0.5)
    return z[0] ** 2 + 1e6 * jnp.sum(z[1:] ** 2)


def sharp_ridge(x: Array, x_opt: Array, R: Array, Q: Array) -> Array:
    z = R @ conditioned(Q @ (x - x_opt), 10)
    return z[0] ** 2 + 100 * power(jnp.sum(z[1:] ** 2), 0.5)


def different_powers(x: Array, x_opt: Array, R: Array) -> Array:
    return power(jnp.sum(power(abs(R @ (x - x_opt)), 2 + 4 * ramp(x))), 0.5)


# Multimodal, with a global structure


def rastrigin(x: Array, x_opt: Array, R: Array, Q: Array) -> Array:
    return _rastrigin(R @ conditioned(Q @ asymmetric(oscillating(R @ (x - x_opt)), 0.2), 10))


def weierstrass(x: Array, x_opt: Array, R: Array, Q: Array) -> Array:
    z = R @ conditioned(Q @ oscillating(R @ (x - x_opt)), 1 / 100)
    return 10 * jnp.mean(_weierstrass_waves(z)) ** 3 + 10 / len(x) * penalty(x)


def schaffers(x: Array, x_opt: Array, R: Array, Q: Array, *, condition: float = 10) -> Array:
    z = conditioned(Q @ asymmetric(R @ (x - x_opt), 0.5), condition)
    squares = z[:-1] ** 2 + z[1:] ** 2
    return jnp.mean(power(squares, 0.25) * (1 + sin_pi(50 / np.pi * power(squares, 0.1)) ** 2)) ** 2 + 10 * penalty(x)


def ill_conditioned_schaffers(x: Array, x_opt: Array, R: Array, Q: Array) -> Array:
    return schaffers(x, x_opt, R, Q, condition=1000)


def griewank_rosenbrock(x: Array, R: Array) -> Array:
    s = rosenbrock_terms(_rosenbrock_scale(x) * (R @ x) + 0.5)
    return 10 * jnp.mean(s / 4000 + 2 * sin_pi(s / (2 * np.pi)) ** 2)


# Multimodal, with a weak global structure


def schwefel(x: Array, signs: Array) -> Array:
    best = 4.2096874637
    offset = 2 * signs * x - best
    z = 100 * (conditioned(offset + 0.25 * jnp.pad(offset[:-1], (1, 0)), 10) + best)
    return 4.189828872724339 - jnp.mean(z * sin_pi(power(abs(z), 0.5) / np.pi)) / 100 + 100 * penalty(z / 100)


def gallagher(x: Array, R: Array, peaks: Peaks) -> Array:
    highest = jnp.exp(jnp.max(_log_heights(R @ x, peaks)))
    return oscillating(10 - highest) ** 2 + penalty(x)


def katsuura(x: Array, x_opt: Array, R: Array, Q: Array) -> Array:
    z, size = R @ conditioned(Q @ (x - x_opt), 100), len(x)
    teeth = sum(abs(2.0**j * z - jnp.round(2.0**j * z)) * 0.5**j for j in range(1, 33))
    # The product as a sum of logarithms, or it would overflow with many variables.
    log_product = jnp.sum(jnp.log1p(np.arange(1.0, size + 1) * teeth))
    return 10 / size**2 * jnp.expm1(10 / size**1.2 * log_product) + penalty(x)


def lunacek(x: Array, signs: Array, R: Array, Q: Array) -> Array:
    size, mirrored = len(x), 2 * signs * x
    s = 1 - 1 / (2 * (size + 20) ** 0.5 - 8.2)
    mu_0 = 2.5
    mu_1 = -(((mu_0**2 - 1) / s) ** 0.5)
    funnels = jnp.minimum(jnp.sum((mirrored - mu_0) ** 2), size + s * jnp.sum((mirrored - mu_1) ** 2))
    z = R @ conditioned(Q @ (mirrored - mu_0), 100)
    return funnels + jnp.sum(rastrigin_ripples(z)) + 1e4 * penalty(x)


FUNCTIONS: dict[int, Callable[..., Array]] = {
    1: sphere,
    2: separable_ellipsoid,
    3: separable_rastrigin,
    4: bueche_rastrigin,
    5: linear_slope,
    6: attractive_sector,
    7: step_ellipsoid,
    8: rosenbrock,
    9: rotated_rosenbrock,
    10: ellipsoid,
    11: discus,
    12: bent_cigar,
    13: sharp_ridge,
    14: different_powers,
    15: rastrigin,
    16: weierstrass,
    17: schaffers,
    18: ill_conditioned_schaffers,
    19: griewank_rosenbrock,
    20: schwefel,
    21: gallagher,
    22: gallagher,
    23: katsuura,
    24: lunacek,
}
