"""The algorithms: a folder for each family, a module for each algorithm."""

from evojax_es.algorithms.genetic.classic import ClassicGA
from evojax_es.algorithms.genetic.ga import GA
from evojax_es.algorithms.genetic.gasom import GASOM
from evojax_es.algorithms.strategies.des import DES
from evojax_es.algorithms.strategies.mmes import MMES
from evojax_es.algorithms.strategies.one_plus_one import OnePlusOneES

__all__ = ["DES", "GA", "GASOM", "MMES", "ClassicGA", "OnePlusOneES"]
