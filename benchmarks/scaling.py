"""What has no peer: how time and memory grow, and what a user waits for. Each line is a fresh process."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.report import markdown

# Or each process would compile every module that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

PRELUDE = """
import resource, time, jax, jax.numpy as jnp, evojax_es as es
def seconds(call, rounds):
    for _ in range(1 + rounds):
        start = time.perf_counter()
        jax.block_until_ready(call())
        yield time.perf_counter() - start
def peak():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"
"""

GROWTH = """
for size in (256, 4096, 65_536):
    def call():
        return es.run(es.problems.onemax(100), es.%s(size), generations=10)
    _, *warm = seconds(call, 3)
    made = int(call().evaluations)
    print(f"{1e9 * min(warm) / (11 * size):,.0f}", end=", " if size < 65_536 else " ns per individual; ")
print(peak(), "at most")
"""

LARGEST = """
times = {}
for largest in (2**14, 2**18):
    algorithm = es.%s.replace(max_population=largest)
    first, *warm = seconds(lambda: es.sweep(es.problems.trap(100), algorithm, seeds=64, evaluations=50_000).f, 5)
    times[largest] = first, min(warm)
print(f"{times[2**18][1] / times[2**14][1]:.2f}× the warm time; first calls", end=" ")
print(" and ".join(f"{first:.0f} s" for first, _ in times.values()))
"""

MEMORY = {
    "10,000 runs of `MMES()`, 1,000 generations, 10 variables": (
        "es.sweep(es.problems.rastrigin(10), es.MMES(), seeds=10_000, generations=1000).f"
    ),
    "`MMES` with 2²⁰ offspring, 32 variables, 3 generations": (
        "es.run(es.problems.rastrigin(32), es.MMES(offspring=2**20), generations=3)"
    ),
    "`GA` with a population of 2²⁰, 1,024 packed bits, 3 generations": (
        "es.run(es.problems.onemax(1024, True), es.GA(2**20), generations=3)"
    ),
    "`OpenES` with 256 offspring, a million variables, 3 generations": (
        "es.run(es.Problem(lambda x: x @ x, es.like(jnp.ones(10**6))), es.OpenES(256), generations=3)"
    ),
}


def python(*arguments, **environment):
    """What it prints, and how long it takes."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, check=True, text=True, stdout=subprocess.PIPE
    )
    return done.stdout.strip(), time.perf_counter() - start


def rows():
    code = "import time, jax; start = time.perf_counter(); import evojax_es; print(time.perf_counter() - start)"
    yield "`import evojax_es`, after jax", f"{statistics.median(float(python('-c', code)[0]) for _ in range(5)):.2f} s"
    for line in (
        "run rosenbrock --algorithm CMAES",
        "run rastrigin",
        "sweep rastrigin --algorithm MMES --grid offspring=50,200 --seeds 64",
    ):
        with tempfile.TemporaryDirectory() as cache:
            cold, repeated = (python("-m", "evojax_es.cli", *line.split(), XDG_CACHE_HOME=cache)[1] for _ in range(2))
        yield f"`evojax-es {line}`", f"{cold:.1f} s cold, {repeated:.1f} s repeated"
    for name in ("ELOOMS", "SASADIPS", "SASAPAS"):
        yield (
            f"A generation of `{name}`, populations of 256, 4,096 and 65,536",
            python("-c", PRELUDE + GROWTH % name)[0],
        )
    for name in ("GPS(es.ELOOMS())", "ParameterlessGA()"):
        yield (
            f"`{name.replace('es.', '')}` with 16 times the `max_population`",
            python("-c", PRELUDE + LARGEST % name)[0],
        )
    for name, call in MEMORY.items():
        yield name, python("-c", PRELUDE + f"print(f'{{next(seconds(lambda: {call}, 0)):.1f}} s,', peak())")[0]


def table():
    return markdown(["Job", "Result"], rows())
