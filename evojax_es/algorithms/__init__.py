"""The algorithms: a folder for each family, a module for each algorithm."""

from evojax_es.algorithms.distributions.cma import CMAES, SepCMAES
from evojax_es.algorithms.distributions.gradient import PGPE, OpenES
from evojax_es.algorithms.distributions.snes import SNES
from evojax_es.algorithms.genetic.classic import ClassicGA
from evojax_es.algorithms.genetic.elooms import ELOOMS
from evojax_es.algorithms.genetic.ga import GA
from evojax_es.algorithms.genetic.gasom import GASOM
from evojax_es.algorithms.genetic.sasa import SASADIPS, SASAPAS
from evojax_es.algorithms.growing.gps import GPS
from evojax_es.algorithms.growing.parameterless import ParameterlessGA
from evojax_es.algorithms.growing.restarts import Restarts
from evojax_es.algorithms.polish import Polish
from evojax_es.algorithms.populations.de import DE
from evojax_es.algorithms.populations.nsga2 import NSGA2
from evojax_es.algorithms.populations.pso import PSO
from evojax_es.algorithms.strategies.des import DES
from evojax_es.algorithms.strategies.mmes import MMES
from evojax_es.algorithms.strategies.one_plus_one import OnePlusOneES

__all__ = [
    "CMAES",
    "DE",
    "DES",
    "ELOOMS",
    "GA",
    "GASOM",
    "GPS",
    "MMES",
    "NSGA2",
    "PGPE",
    "PSO",
    "SASADIPS",
    "SASAPAS",
    "SNES",
    "ClassicGA",
    "OnePlusOneES",
    "OpenES",
    "ParameterlessGA",
    "Polish",
    "Restarts",
    "SepCMAES",
]
