"""How busy the workers of a costly objective are, and how the record's time and memory grow."""

import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import evojax_es as es
from benchmarks import report

WORKERS, SECONDS, EVALUATIONS = 4, 0.4, 120
REALS = {"a": es.Real(-2, 2, 6)}
MIXED = {"a": es.Real(-2, 2, 4), "ribs": es.Integer(1, 9), "wood": es.Categorical(["ash", "oak", "elm"])}


def simulate(x, objectives):
    start, a = time.time(), x["a"]
    time.sleep(SECONDS)
    f = np.sum(100 * (a[1:] - a[:-1] ** 2) ** 2 + (1 - a[:-1]) ** 2) + x.get("ribs", 0) + (x.get("wood") == "oak")
    return es.Evaluation([f, a @ a][:objectives], aux={"start": start, "end": time.time()})


def busy(space, objectives, algorithm=None):
    """The share of the workers' time in the objective: from the second generation on, and of the whole call."""
    problem, start = es.Problem(simulate, space, args=(objectives,), host=True, objectives=objectives), time.time()
    table = es.run(problem, algorithm, evaluations=EVALUATIONS, workers=WORKERS).table()
    whole, later = time.time() - start, table[table.generation > 1]
    parts = (later, later.end.max() - later.start.min()), (table, whole)
    return [f"{(rows.end - rows.start).sum() / (WORKERS * span):.0%}" for rows, span in parts]


def peak_kilobytes():
    """Not `ru_maxrss`, which a process inherits."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def recorded(evaluations, has_a_checkpoint):
    """Microseconds and bytes for each evaluation, the table included. The process is a fresh one."""
    problem = es.Problem(lambda x: float(np.sin(x @ x * 1e6)), es.Real(-5, 5, 10), host=True)

    def run(count):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "run.npz") if has_a_checkpoint else None
            return len(es.run(problem, es.DE(100), evaluations=count, checkpoint=path).table())

    run(500)
    peak, start = peak_kilobytes(), time.perf_counter()
    rows = run(evaluations)
    seconds, growth = time.perf_counter() - start, peak_kilobytes() - peak
    return [
        f"{rows:,}",
        "yes" if has_a_checkpoint else "no",
        f"{seconds / rows * 1e6:.1f}",
        f"{growth * 1024 / rows:.0f}",
    ]


def table():
    jobs = {
        "Reals, `CMAES(8)`": (REALS, 1, es.CMAES(8)),
        "Reals, the default": (REALS, 1),
        "Mixed, the default": (MIXED, 1),
        "Mixed, two objectives, the default": (MIXED, 2),
    }
    shares = [[name, *busy(*job)] for name, job in jobs.items()]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        costs = list(pool.map(recorded, [10**5, 10**6, 10**5], [False, False, True]))
    return "\n\n".join(
        [
            report.markdown(["Problem", "Busy, from the second generation on", "Of the whole call"], shares),
            report.markdown(["Evaluations", "Checkpoint", "µs for each", "Peak bytes for each"], costs),
        ]
    )
