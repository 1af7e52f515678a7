"""Test the sources' claims, and write the tables of docs/claims.md. Run `python -m benchmarks.claims`."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import evojax_es as es
from benchmarks import mate_claims, report
from benchmarks.report import with_interval
from evojax_es_kernels import random

PAGE = report.PAGE.with_name("claims.md")
RUNS, RUNS_FOR_HITS = 100, 1000


class RandomRank(es.GASOM):
    """The control: a random rank in place of novelty."""

    def familiarity(self, search, neurons):
        # The pool differs from run to run, and the generation within one.
        words = jnp.stack([search.atlas.pool[0, 0], search.generation.astype(jnp.uint32)])
        return random.words(random.key_of(words), neurons.shape) >> 1


class ObjectiveOnly(es.GASOM):
    """Reseeding without the reward for novelty."""

    def familiarity(self, search, neurons):
        return jnp.zeros(neurons.shape, jnp.uint32)


def schema_table(seeds=20_000):
    generator = np.random.default_rng(0)
    x0 = generator.random((40, 10)) < 0.6
    problem = es.problems.onemax(10)
    rows = []
    for rates in ((0.0, 0.0), (0.7, 0.02)):
        algorithm = es.ClassicGA(40, *rates)

        def next_population(seed, algorithm=algorithm):
            return es.run(problem, algorithm, seed=seed, x0=x0, generations=1).state.search.members.chromosomes

        populations = jax.jit(jax.vmap(next_population))(jnp.arange(seeds))
        for schema in ("****11****", "1********1", "**0*0*****"):
            counts = np.asarray(es.schema.count(schema, populations))
            bound = float(es.schema.expected_count(schema, x0, x0.sum(axis=1), *rates))
            error = (counts.mean() - bound) / stats.sem(counts)
            holds = error > -3 if any(rates) else abs(error) < 3
            rows.append(
                [f"`{schema}`", *map(str, rates), f"{bound:.2f}", with_interval(counts), "yes" if holds else "**no**"]
            )
    return report.markdown(["Schema", "Crossover", "Mutation", "Theorem", "Mean count", "Holds"], rows)


def hits_table():
    algorithms = {
        "GASOM": es.GASOM(),
        "GA": es.GA(),
        "GA, plus survival": es.GA(survival="plus"),
        "Random rank": RandomRank(),
    }
    problems = {
        "H-IFF, 32 bits": es.problems.hiff(32),
        "Trap, 32 bits": es.problems.trap(32),
        "OneMax, 100 bits": es.problems.onemax(100),
    }
    rows = []
    for name, problem in problems.items():
        hits = (
            es.sweep(problem, list(algorithms.values()), seeds=RUNS_FOR_HITS, evaluations=10_000).f == problem.optimum
        ).sum(axis=1)
        intervals = [stats.binomtest(int(count), RUNS_FOR_HITS).proportion_ci(method="wilson") for count in hits]
        cells = [
            f"{100 * count / RUNS_FOR_HITS:.0f}% ({100 * low:.0f}–{100 * high:.0f})"
            for count, (low, high) in zip(hits, intervals, strict=True)
        ]
        chance = max(
            stats.fisher_exact([[hits[0], RUNS_FOR_HITS - hits[0]], [other, RUNS_FOR_HITS - other]], "greater").pvalue
            for other in hits[1:]
        )
        rows.append([name, *cells, f"{'yes' if chance < 0.05 else '**no**'} (p = {chance:.1g})"])
    return report.markdown(["Problem", *algorithms, "GASOM beats all three"], rows)


def reseeding_distances(algorithm, key, generations=50):
    """For old strings, random ones and the buckets': the mean Hamming distance to all strings evaluated before."""
    problem = es.problems.onemax(16)

    def generation(carry, key):
        state, ones = carry
        x, asked = algorithm.ask(state)
        seen = ones / jnp.maximum(state.evaluations, 1)
        reseeded = asked.live[algorithm.population :]
        shares = [seen, jax.random.bernoulli(key, shape=(algorithm.reseeds, 16)).mean(axis=0)]
        shares.append(x[algorithm.population :].mean(axis=0, where=reseeded[:, None]))
        distances = jnp.array([jnp.sum(share * (1 - seen) + (1 - share) * seen) for share in shares])
        return (algorithm.tell(asked, problem.evaluate(x)), ones + x.sum(axis=0, where=asked.live[:, None])), distances

    run_key, key = jax.random.split(key)
    start = algorithm.init(run_key, problem), jnp.zeros(16)
    return jnp.nanmean(jax.lax.scan(generation, start, jax.random.split(key, generations + 1))[1][1:], axis=0)


def reseeding_table():
    rows = []
    for name, kind in (("Without the novelty rank", ObjectiveOnly), ("GASOM", es.GASOM)):
        algorithm = kind(mutation_rate=0.03, reseeds=10, balance=lambda _: 1.0)
        measure = jax.jit(jax.vmap(lambda key, algorithm=algorithm: reseeding_distances(algorithm, key)))
        old, drawn, buckets = np.asarray(measure(jax.random.split(jax.random.key(0), RUNS))).T
        chance = max(stats.ttest_rel(buckets, other, alternative="greater").pvalue for other in (old, drawn))
        rows.append([name, *map(with_interval, (old, drawn, buckets)), "yes" if chance < 0.05 else "**no**"])
    return report.markdown(["Search", "Old individuals", "Random strings", "Buckets", "Buckets lie farthest"], rows)


if __name__ == "__main__":
    tables = {"schema": schema_table, "hits": hits_table, "reseeding": reseeding_table} | mate_claims.TABLES
    for section in sys.argv[1:] or tables:
        print(text := tables[section](), end="\n\n", flush=True)
        report.write(section, text, PAGE)
