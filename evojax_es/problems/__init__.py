"""Ready-made problems, each with its `optimum`: the best value, or for several objectives the best value of each."""

from evojax_es.problems.binary import hiff, knapsack, onemax, trap
from evojax_es.problems.coco.suite import bbob
from evojax_es.problems.dtlz import dtlz1, dtlz2, dtlz3, dtlz4, dtlz5, dtlz6, dtlz7
from evojax_es.problems.engineering import gear_train, pressure_vessel, spring
from evojax_es.problems.real import ackley, ellipsoid, griewank, rastrigin, rosenbrock, sphere
from evojax_es.problems.sat import random_sat, read_cnf
from evojax_es.problems.zdt import zdt1, zdt2, zdt3, zdt4, zdt6

__all__ = [
    "ackley",
    "bbob",
    "dtlz1",
    "dtlz2",
    "dtlz3",
    "dtlz4",
    "dtlz5",
    "dtlz6",
    "dtlz7",
    "ellipsoid",
    "gear_train",
    "griewank",
    "hiff",
    "knapsack",
    "onemax",
    "pressure_vessel",
    "random_sat",
    "rastrigin",
    "read_cnf",
    "rosenbrock",
    "sphere",
    "spring",
    "trap",
    "zdt1",
    "zdt2",
    "zdt3",
    "zdt4",
    "zdt6",
]
