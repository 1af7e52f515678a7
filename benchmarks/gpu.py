"""On a machine with a GPU: the correctness checks, then the benchmark beside whichever peers are installed.

`python -m benchmarks.gpu` needs no network. It goes in parts, each cut off short of 8 minutes, and each of which can be
named to run alone. Its output goes to a folder, and the tables also to docs/gpu.md.
"""

import argparse
import os
import signal
import subprocess
import sys
from pathlib import Path

from benchmarks.__main__ import ON_A_CARD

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


def main():
    pytest = ["pytest", "-q", "-n", "auto", "--maxprocesses", "8", "--dist", "loadgroup"]
    parts = {f"test-{name}": [*pytest, *(f"tests/{path}" for path in paths.split())] for name, paths in TESTS.items()}
    parts |= {f"contract-{name}": [*pytest, "tests/contract", "-k", names] for name, names in CONTRACTS.items()}
    parts |= {table: ["benchmarks", "--table", table] for table in ON_A_CARD}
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
