"""Time evojax-es beside its peers, and write the tables of docs/performance.md. Needs Linux and Python 3.12."""

import argparse
import importlib.metadata
import importlib.util
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent
ALSO_ON_ONE_CORE = ("sweep", "baselines", "objectives", "rank", "unique", "maps")
TABLES = (*ALSO_ON_ONE_CORE, "genetic", "rank-other", "interfaces", "sizes", "operators", "scaling", "quality", "bbob")


def enter_own_environment():
    """Install the peers where they disturb nobody, and start again there."""
    home = ROOT / ".venv-benchmarks"
    if not home.exists():
        venv.create(home, with_pip=True)
    python = str(home / "bin" / "python")
    subprocess.run(
        [python, "-m", "pip", "install", "-q", "-e", ROOT, "-r", ROOT / "benchmarks/requirements.txt"], check=True
    )
    os.execv(python, [python, "-m", "benchmarks", *sys.argv[1:]])


def is_installed(contender):
    library = contender.split()[0].lower()
    return library in ("evojax-es", "plain") or importlib.util.find_spec(library) is not None


def cores_for(table, installed):
    """Each is a column of the table. `None` is all cores."""
    if table == "genetic" and not installed:
        return [1]  # XLA's threads make the peer several times slower, which would flatter us
    return [None, 1] if table in ALSO_ON_ONE_CORE and not installed else [None]


def timed_table(table, only, cores):
    from benchmarks import fronts, genetic, gpu, interfaces, maps, operators, report, strategies, timing

    crew, results = timing.Crew(), []
    for job in (
        job for module in (strategies, interfaces, fronts, genetic, maps, operators, gpu) for job in module.jobs()
    ):
        if job.table == table and only in job.name:
            job = job._replace(contenders={name: one for name, one in job.contenders.items() if is_installed(name)})
            measurements = [crew.measure(job, count, 0 if count else job.fresh_processes) for count in cores]
            results.append((job.name, measurements))
            print(job.name, *measurements, sep="\n  ", file=sys.stderr)
    crew.dismiss()
    if table in ("interfaces", "operators"):
        return report.matrix(results)
    return results and report.table(results, exact=table.startswith("rank"))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--table", action="append", choices=[*TABLES, "targets"], help="only this; may be repeated")
    parser.add_argument("--only", default="", help="only the jobs with this in their name, leaving the page as it is")
    parser.add_argument("--installed", action="store_true", help="install nothing, use all cores, and only print")
    options = parser.parse_args()
    installed = {found.name.lower().replace("_", "-") for found in importlib.metadata.distributions()}
    wanted = {"evojax-es", *(ROOT / "benchmarks/requirements.txt").read_text().split()}
    if not options.installed and not installed >= wanted:
        enter_own_environment()

    from benchmarks import report

    for table in options.table or TABLES:
        if table in ("scaling", "quality", "bbob"):
            text = importlib.import_module(f"benchmarks.{table}").table()
        else:
            text = timed_table(table, options.only, cores_for(table, options.installed))
        print(f"\n{table}\n\n{text or 'no job has that name'}", flush=True)
        if not options.only and not options.installed and table in TABLES:
            report.write(table, text)
            report.write("machine", report.machine())
    print(report.machine())


if __name__ == "__main__":
    main()
