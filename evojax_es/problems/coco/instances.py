"""What tells one instance of a function from another, drawn on the host with COCO's seeds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evojax_es.problems.coco import draws

LAST_INSTANCE = 200_000  # soon after it, the seeds outgrow the generator's 31 bits
_SEEDS_PER_INSTANCE, _SEEDS_PER_PEAK, _SECOND_SEED = 10_000, 1000, 1_000_000
_SEEDED_AS = {4: 3, 18: 17}  # variants share the instances of their originals


class Peaks(NamedTuple):
    """Gallagher's peaks, with a row for each. The first is the highest."""

    heights: np.ndarray
    centers: np.ndarray  # after the rotation R
    curvatures: np.ndarray  # the diagonal of each C


@dataclass(frozen=True)
class Instance:
    """The parameters of a function, by their names in the paper. Only those that are read are drawn."""

    function: int
    size: int
    number: int

    @property
    def seed(self) -> int:
        return _SEEDED_AS.get(self.function, self.function) + _SEEDS_PER_INSTANCE * self.number

    @property
    def f_opt(self) -> float:
        """The least value: a Cauchy draw of scale 100, to two decimals and within ±1000."""
        cauchy = draws.normal(self.seed, 1)[0] / draws.normal(self.seed + 1, 1)[0]
        return float(np.clip(np.floor(1e4 * cauchy + 0.5) / 100, -1000, 1000))

    @property
    def x_opt(self) -> np.ndarray:
        """Where it is taken: on a grid in [−4, 4], and never at 0."""
        seed = self.seed + _SECOND_SEED if self.function == 12 else self.seed
        x_opt = 8 * np.floor(1e4 * draws.uniform(seed, self.size)) / 1e4 - 4
        x_opt[x_opt == 0] = -1e-5
        if self.function == 4:
            x_opt[::2] = abs(x_opt[::2])
        return 0.75 * x_opt if self.function == 8 else x_opt

    @property
    def signs(self) -> np.ndarray:
        """The paper's 1±, for an optimum that is fixed but for its orthant."""
        match self.function:
            case 5:
                signed = self.x_opt
            case 20:
                signed = draws.uniform(self.seed, self.size) - 0.5
            case _:
                signed = draws.normal(self.seed, self.size)
        return np.copysign(1, signed)

    @property
    def R(self) -> np.ndarray:
        """A rotation."""
        return self.Q if self.function in (9, 19, 21, 22) else draws.rotation(self.seed + _SECOND_SEED, self.size)

    @property
    def Q(self) -> np.ndarray:
        """Another, for the functions that have two."""
        return draws.rotation(self.seed, self.size)

    @property
    def peaks(self) -> Peaks:
        """Those of function 21 or 22."""
        count, first_condition, half_width = (101, 1000**0.5, 5.0) if self.function == 21 else (21, 1000, 4.9)
        centers = half_width * (2 * draws.uniform(self.seed, count * self.size).reshape(count, self.size) - 1)
        centers[0] *= 0.8
        conditions = np.append(first_condition, 1000 ** (draws.permutation(self.seed, count - 1) / (count - 2)))
        axes = np.array([draws.permutation(self.seed + _SEEDS_PER_PEAK * peak, self.size) for peak in range(count)])
        curvatures = conditions[:, None] ** (axes / (self.size - 1) - 0.5)
        return Peaks(np.append(10, np.linspace(1.1, 9.1, count - 1)), centers @ self.R.T, curvatures)
