"""Time evojax-es beside its peers, and write the tables of docs/performance.md. Needs Linux and Python 3.12."""

import argparse
import importlib.metadata
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent
TABLES = ("sweep", "objectives", "rank", "rank-other", "genetic", "maps", "interfaces", "quality")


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


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--table", action="append", choices=TABLES, help="only this table; may be repeated")
    parser.add_argument("--only", default="", help="only the jobs with this in their name, leaving the page as it is")
    options = parser.parse_args()
    installed = {found.name.lower().replace("_", "-") for found in importlib.metadata.distributions()}
    if not installed >= {"evojax-es", *(ROOT / "benchmarks/requirements.txt").read_text().split()}:
        enter_own_environment()

    from benchmarks import fronts, genetic, maps, quality, report, strategies, timing

    for table in options.table or TABLES:
        if table == "quality":
            text = quality.table()
        else:
            results = {}
            for job in (*strategies.jobs(), *fronts.jobs(), *genetic.jobs(), *maps.jobs()):
                if job.table == table and options.only in job.name:
                    results[job.name] = timing.measure(job, None, job.first_calls), timing.measure(job, 1, 1)
                    print(job.name, *results[job.name], sep="\n  ", file=sys.stderr)
            if not results:
                continue
            text = report.table(results, exact=table.startswith("rank"))
        print(f"\n{table}\n\n{text}", flush=True)
        if not options.only:
            report.write(table, text)
            report.write("machine", report.machine())


if __name__ == "__main__":
    main()
