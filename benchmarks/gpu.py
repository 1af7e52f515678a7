"""On a machine with a GPU: the correctness checks, then the benchmark beside whichever peers are installed.

`python -m benchmarks.gpu` needs no network. It goes in parts, each cut off short of 8 minutes, and each of which can be
named to run alone. The tables go to a folder, and not to the manual.
"""

import argparse
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.job import Job, Trial

SECONDS_FOR_A_PART = 470
CONTRACTS = {
    "strategies": "DES or MMES or OnePlusOneES or ShrinkingSearch",
    "covariances": "CMAES or Restarts or Polish",
    "baselines": "SNES or OpenES or PGPE or PSO or NSGA2 or [DE",
    "genetic": "[GA or ClassicGA",
    "mates": "ELOOMS or SASA",
    "growing": "GPS or ParameterlessGA",
}
TESTS = {
    "kernels": "kernels test_pareto.py test_som.py test_bit_operators.py test_operators.py",
    "algorithms": "test_strategies.py test_baselines.py test_genetic.py test_mating.py test_trees.py",
    "running": "test_run.py test_sweep.py test_files.py test_growing.py",
}
TABLES = ("targets", "sweep", "cmaes", "baselines", "objectives", "rank", "genetic", "maps")


def at_full_size(name):
    import jax

    import evojax_es as es
    from benchmarks.maps import clusters

    if name in ("rank", "bmu"):
        data, codebook = map(jax.device_put, clusters(2**20, 64, 32))
        call = partial(es.pareto.rank, data[:, :3]) if name == "rank" else partial(es.som.bmu, codebook, data)
        return Trial(lambda _: call().block_until_ready(), lambda found: float(found.mean()))
    problem, algorithm, seeds = {
        "sweep": (es.problems.rosenbrock(32), es.MMES(offspring=256, single_step=True), 4096),
        "ga": (es.problems.onemax(1024, packed=True), es.GA(2**20), 1),
        "nsga2": (es.problems.dtlz2(12), es.NSGA2(100_000), 1),
    }[name]
    count = 100 if name == "nsga2" else 1000
    return Trial(lambda _: es.sweep(problem, algorithm, seeds=seeds, generations=count).f, lambda f: float(f.mean()))


def jobs():
    for name, text in {
        "sweep": "`MMES`, 4,096 × 256 × 32, 1,000 generations (target 524 ms)",
        "ga": "`GA`, 2²⁰ × 1,024 bits, 1,000 generations (target 2,000 ms)",
        "rank": "`pareto.rank`, 2²⁰ × 3 (target 1,000 ms)",
        "nsga2": "`NSGA2`, 100,000, 100 generations (target 5,000 ms)",
        "bmu": "`som.bmu`, 2²⁰ × 64, 1,024 units (target 10 ms)",
    }.items():
        yield Job("targets", text, {"evojax-es": partial(at_full_size, name)}, rounds=3)


def main():
    pytest = ["pytest", "-q", "-n", "auto", "--maxprocesses", "8", "--dist", "loadgroup"]
    parts = {f"test-{name}": [*pytest, *(f"tests/{path}" for path in paths.split())] for name, paths in TESTS.items()}
    parts |= {f"contract-{name}": [*pytest, "tests/contract", "-k", names] for name, names in CONTRACTS.items()}
    parts |= {table: ["benchmarks", "--installed", "--table", table] for table in TABLES}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--part", action="append", choices=parts, help="only this part; may be repeated")
    parser.add_argument("--out", type=Path, default=Path("gpu-results"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    # Several processes share the card.
    environment, failed = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}, False
    subprocess.run(
        [sys.executable, "-c", "import jax; print('Devices:', *(d.device_kind for d in jax.devices()))"],
        env=environment,
        check=True,
    )
    for name in options.part or parts:
        with (options.out / f"{name}.txt").open("w") as log:
            command = [sys.executable, "-m", *parts[name]]
            process = subprocess.Popen(command, stdout=log, stderr=log, env=environment, start_new_session=True)
            try:
                outcome = "FAILED" if process.wait(SECONDS_FOR_A_PART) else "done"
            except subprocess.TimeoutExpired:
                outcome = "CUT OFF"
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        print(f"{name}: {outcome}, see {log.name}", flush=True)
        failed |= outcome != "done"
    sys.exit(failed)


if __name__ == "__main__":
    main()
