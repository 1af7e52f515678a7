"""Time evojax-es beside its peers, and write the tables of docs/performance.md. Needs Linux."""

import argparse
import importlib.metadata
import importlib.util
import os
import subprocess
import sys
import venv
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parent.parent
REQUIREMENTS = ROOT / "benchmarks/requirements.txt"
ALSO_ON_ONE_CORE = ("sweep", "cmaes", "baselines", "objectives", "rank", "genetic", "unique", "maps")
TIMED = (*ALSO_ON_ONE_CORE, "host", "first-call", "loop", "training", "rank-other", "interfaces", "sizes", "operators")
# Each is a module that makes its own table, with the libraries that it cannot do without.
OTHERS = {
    "scaling": (),
    "quality": ("pymoo",),
    "bbob": ("cma", "cocoex", "scipy"),
    "bbob_constrained": ("cma", "cocoex", "scipy"),
    "studies": ("cma", "modcma", "cocoex"),
}
OTHERS |= dict.fromkeys(("networks", "learning"), ("evosax", "flax"))
OTHERS |= {"simulators": (), "tuning": ("optuna",)}
TABLES = (*TIMED, *OTHERS)
ON_A_CARD = ("gpu-sweeps", "gpu-fronts", "gpu-others")


def has_requirements():
    installed = {found.name.lower().replace("_", "-") for found in importlib.metadata.distributions()}
    return installed >= {"evojax-es", *REQUIREMENTS.read_text().split()}


def enter_own_environment():
    """Install the peers where they disturb nobody, and start again there."""
    home = ROOT / ".venv-benchmarks"
    if not home.exists():
        venv.create(home, with_pip=True)
    python = str(home / "bin" / "python")
    subprocess.run([python, "-m", "pip", "install", "-q", "-e", ROOT, "-r", REQUIREMENTS], check=True)
    os.execv(python, [python, "-m", "benchmarks", *sys.argv[1:]])


def library_of(contender):
    """The module that it needs, if it is a peer that is not written here."""
    name = contender.split()[0].lower()
    return None if name in ("evojax-es", "plain") else name


@cache
def is_installed(library):
    found = library is None or importlib.util.find_spec(library) is not None
    if not found:
        print(f"Skipping {library}, which is not installed.", file=sys.stderr)
    return found


def jobs_of(table, options):
    """The table's jobs, each with the contenders that can take part."""
    from benchmarks import fronts, genetic, interfaces, maps, on_card, operators, single_runs, strategies, training

    for module in (strategies, single_runs, training, interfaces, fronts, genetic, maps, operators, on_card):
        for job in module.jobs():
            if job.table == table and options.only in job.name:
                present = {name: one for name, one in job.contenders.items() if is_installed(library_of(name))}
                yield job._replace(contenders=present)


def timed_table(table, jobs, cores):
    """Each of `cores` is a column of the table, and `None` is all of them."""
    from benchmarks import report, timing

    crew, results = timing.Crew(), []
    try:
        for job in jobs:
            measurements = [crew.measure(job, count, 0 if count else job.fresh_processes) for count in cores]
            results.append((job.name, measurements))
            print(job.name, *measurements, sep="\n  ", file=sys.stderr)
    finally:
        crew.dismiss()
    if table in ("interfaces", "operators"):
        return report.matrix(results)
    if table == "first-call":
        return report.first_calls(results)
    return report.table(results, exact=table.startswith("rank"))


def measure(table, options):
    """The table above the machine that it was measured on, or None if nothing of it can be measured."""
    from benchmarks import report

    if table in OTHERS:
        libraries = OTHERS[table]
        text = all(map(is_installed, libraries)) and importlib.import_module(f"benchmarks.{table}").table()
    else:
        jobs = list(jobs_of(table, options))
        libraries = sorted({library_of(name) for job in jobs for name in job.contenders} - {None})
        cores = [None, 1] if table in ALSO_ON_ONE_CORE and not options.installed else [None]
        text = jobs and timed_table(table, jobs, cores)
    return f"{text}\n\n{report.machine(libraries)}" if text else None


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--table",
        action="append",
        choices=[*TABLES, *ON_A_CARD],
        help="only this, with the peers at hand; may be repeated",
    )
    parser.add_argument("--only", default="", help="only the jobs with this in their name, leaving the page as it is")
    parser.add_argument(
        "--installed",
        action="store_true",
        help="install nothing, use all cores, and only print",
    )
    options = parser.parse_args()
    if not (options.table or options.installed or has_requirements()):
        enter_own_environment()

    from benchmarks import report

    for table in options.table or TABLES:
        text = measure(table, options)
        print(f"\n{table}\n\n{text or 'nothing to measure'}", flush=True)
        if text and not options.only and not options.installed:
            page = "gpu" if table in ON_A_CARD else "auto" if table.startswith("bbob") else "performance"
            report.write(table, text, ROOT / f"docs/{page}.md")


if __name__ == "__main__":
    main()
