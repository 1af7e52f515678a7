"""An algorithm of your own, the cross-entropy method, in a sweep beside one of the library's."""

import jax
import jax.numpy as jnp

import evojax_es as es


class CrossEntropy(es.Algorithm):
    offspring: int = es.static(100)
    elites: int = es.static(20)
    smoothing: float = 0.5

    @property
    def batch_size(self):
        return self.offspring

    def start(self, task, population):
        return population.best().variables.real, task.layout.real_scale / 2

    def propose(self, key, task, search):
        mean, deviation = search
        x = es.mutation.gaussian(key, jnp.tile(mean, (self.offspring, 1)), deviation)
        return es.Batch(es.Variables(real=es.mutation.reflect(x, *task.layout.real_bounds)))

    def update(self, task, search, offspring, notes):
        score = offspring.score
        elites = offspring.variables.real[es.selection.truncation(score.objectives, self.elites, score.violation)]
        fitted = elites.mean(axis=0), elites.std(axis=0)
        return jax.tree.map(lambda old, new: self.smoothing * old + (1 - self.smoothing) * new, search, fitted)


algorithms = [CrossEntropy(), CrossEntropy(smoothing=0.0), es.DES()]
sweep = es.sweep(es.problems.ackley(10), algorithms, seeds=16, evaluations=10_000)
print(sweep.summary()[["algorithm", "median", "verdict"]])
assert sweep.summary()["median"][0] < 1e-3
