"""The algorithms that the contract binds, and the problems that they share.

Every algorithm in the catalogue is a subject, unasked, but for `Auto`, which only chooses one. Most cases use `bowl`,
whose variations are all traced arguments, so that they share one compiled program.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es.core.algorithm import catalogue
from evojax_es.core.task import Task


class ShrinkingSearch(es.Algorithm):
    """A user's own algorithm, with partly live batches."""

    offspring: int = es.static(12)
    decay: float = 0.9

    @property
    def batch_size(self):
        return self.offspring

    def start(self, task, population):
        return population.best(), jnp.asarray(0.5, float)

    def propose(self, key, task, search):
        best, step = search
        noise_key, live_key = jax.random.split(key)
        x = jnp.tile(best.variables.real, (self.offspring, 1))
        x = es.mutation.gaussian(noise_key, x, step * task.layout.real_scale)
        live = jax.random.bernoulli(live_key, 0.7, (self.offspring,)).at[-1].set(True)
        return es.Batch(es.Variables(real=es.mutation.reflect(x, *task.layout.real_bounds)), live=live)

    def update(self, task, search, offspring, notes):
        old, step = search
        new = offspring.best()
        keep = old.score.beats(new.score)
        return jax.tree.map(lambda a, b: jnp.where(keep, a, b), old, new), step * jnp.where(keep, self.decay, 1)


class RandomSearch(es.Algorithm):
    """The control, and no subject: uniform draws from the box, which learn nothing."""

    batch_size = 10

    def start(self, task, population):
        return ()

    def propose(self, key, task, search):
        return es.Batch(task.layout.sample(key, self.batch_size, None))

    def update(self, task, search, offspring, notes):
        return search


ALGORITHMS = {name: kind() for name, kind in catalogue().items() if kind is not es.Auto} | {
    "ShrinkingSearch": ShrinkingSearch(),
    # Two levels each, since every level compiles.
    "GPS": es.GPS(first_population=50, max_population=100),
    "ParameterlessGA": es.ParameterlessGA(first_population=50, max_population=100),
    "Restarts": es.Restarts(max_population=14),
}
# Accuracy binds only those that can be expected to reach it.
PRECISE = ["CMAES", "DES", "MMES", "OnePlusOneES", "Portfolio", "SNES", "SepCMAES"]
GROWING = ["GPS", "ParameterlessGA", "Restarts"]
SIZE_FIELDS = ("offspring", "parents", "population", "first_population", "max_population")


def over(names):
    # One process takes all tests of an algorithm, which share its programs.
    cases = [pytest.param(ALGORITHMS[name], id=name, marks=pytest.mark.xdist_group(name)) for name in names]
    return pytest.mark.parametrize("algorithm", cases)


every_algorithm = over(ALGORITHMS)
precise_algorithms = over(PRECISE)
# Polish needs the objective itself, and the batches of the growing ones change size.
with_ask_and_tell = over([name for name in ALGORITHMS if name != "Polish"])
with_fixed_shapes = over([name for name in ALGORITHMS if name not in ("Polish", *GROWING)])


def _bowl(x, centre, low, high, scale, floor, bad_above, bad):
    value = jnp.where(x[0] > bad_above, bad, scale * jnp.sum((x - centre) ** 2) + floor)
    return jnp.where(jnp.all((low <= x) & (x <= high)), value, jnp.nan)


def bowl(centre=(0.3, -0.2, 0.6), low=-1.0, high=1.0, scale=1.0, floor=0.0, bad_above=np.inf, bad=np.nan, **options):
    """A shifted sphere, which gives `bad` where x[0] is above `bad_above`, and fails outside its box."""
    args = np.array(centre), low, high, scale, floor, bad_above, bad
    return es.Problem(_bowl, es.Real(low, high, len(centre)), args=args, **options)


def with_sizes(algorithm, size):
    names = {field.name for field in dataclasses.fields(algorithm)}
    inner = {"inner": with_sizes(algorithm.inner, size)} if "inner" in names else {}
    return algorithm.replace(**dict.fromkeys(names.intersection(SIZE_FIELDS), size), **inner)


def fits(algorithm, problem):
    return not algorithm.misfit(problem.task())


_evaluate = jax.jit(es.Problem.evaluate)


def drive(algorithm, problem, asks, x0=None, seed=0):
    """Ask and tell from Python. Returns the state, and the live candidates with their values."""
    state, seen = algorithm.init(jax.random.key(seed), problem, x0), []
    for _ in range(asks):
        x, state = algorithm.ask(state)
        values, live = _evaluate(problem, x), np.asarray(state.live)
        seen.append(jax.tree.map(lambda array, live=live: np.asarray(array)[live], (x, values)))
        state = algorithm.tell(state, values)
    return state, *jax.tree.map(lambda *parts: np.concatenate(parts), *seen)


def assert_finite(result):
    """Nothing is NaN, and only scores and bounds may be infinite."""
    for path, part in jax.tree.leaves_with_path(
        (result.x, result.state), lambda node: isinstance(node, es.Score | Task)
    ):
        for leaf in jax.tree.leaves(part):
            assert np.all(np.isfinite(leaf) if leaf is part else ~np.isnan(leaf)), jax.tree_util.keystr(path)
