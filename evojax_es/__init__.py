"""A batch evolution engine in pure functional JAX: many populations and seeds in lockstep."""

from evojax_es import bits, gray, mating, mutation, pareto, problems, recombination, schema, selection, som
from evojax_es.algorithms.auto.auto import Auto
from evojax_es.algorithms.distributions.cma import CMAES, SepCMAES
from evojax_es.algorithms.distributions.gradient import PGPE, OpenES
from evojax_es.algorithms.distributions.low_rank import LowRankES
from evojax_es.algorithms.distributions.lra import LRACMAES
from evojax_es.algorithms.distributions.snes import SNES
from evojax_es.algorithms.genetic.classic import ClassicGA
from evojax_es.algorithms.genetic.elooms import ELOOMS
from evojax_es.algorithms.genetic.ga import GA
from evojax_es.algorithms.genetic.gasom import GASOM
from evojax_es.algorithms.genetic.linkage import LinkageGA
from evojax_es.algorithms.genetic.sasa import SASADIPS, SASAPAS
from evojax_es.algorithms.growing.gps import GPS
from evojax_es.algorithms.growing.parameterless import ParameterlessGA
from evojax_es.algorithms.growing.restarts import Restarts
from evojax_es.algorithms.islands import Islands
from evojax_es.algorithms.mixed.catcma import CatCMA
from evojax_es.algorithms.mixed.portfolio import MixedPortfolio
from evojax_es.algorithms.mixed.tpe import TPE
from evojax_es.algorithms.polish import Polish
from evojax_es.algorithms.populations.de import DE
from evojax_es.algorithms.populations.nsga2 import NSGA2
from evojax_es.algorithms.populations.pso import PSO
from evojax_es.algorithms.portfolio.portfolio import Portfolio
from evojax_es.algorithms.strategies.des import DES
from evojax_es.algorithms.strategies.mmes import MMES
from evojax_es.algorithms.strategies.one_plus_one import OnePlusOneES
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Evaluation, Population, Score
from evojax_es.core.layout import Variables
from evojax_es.core.node import static
from evojax_es.core.problem import Problem
from evojax_es.core.spaces import Bits, Categorical, Integer, Real, like
from evojax_es.core.state import Batch, State
from evojax_es.loop.result import Result
from evojax_es.loop.status import Status
from evojax_es.running.interrupts import Interrupted
from evojax_es.running.run import run
from evojax_es.study import plots
from evojax_es.study.study import Study
from evojax_es.study.sweep import Sweep, load, sweep
from evojax_es.study.tune import Tuned, tune

__all__ = [
    "CMAES",
    "DE",
    "DES",
    "ELOOMS",
    "GA",
    "GASOM",
    "GPS",
    "LRACMAES",
    "MMES",
    "NSGA2",
    "PGPE",
    "PSO",
    "SASADIPS",
    "SASAPAS",
    "SNES",
    "TPE",
    "Algorithm",
    "Auto",
    "Batch",
    "Bits",
    "CatCMA",
    "Categorical",
    "ClassicGA",
    "Evaluation",
    "Integer",
    "Interrupted",
    "Islands",
    "LinkageGA",
    "LowRankES",
    "MixedPortfolio",
    "OnePlusOneES",
    "OpenES",
    "ParameterlessGA",
    "Polish",
    "Population",
    "Portfolio",
    "Problem",
    "Real",
    "Restarts",
    "Result",
    "Score",
    "SepCMAES",
    "State",
    "Status",
    "Study",
    "Sweep",
    "Tuned",
    "Variables",
    "bits",
    "gray",
    "like",
    "load",
    "mating",
    "mutation",
    "pareto",
    "plots",
    "problems",
    "recombination",
    "run",
    "schema",
    "selection",
    "som",
    "static",
    "sweep",
    "tune",
]
