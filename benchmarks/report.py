"""Timings as the Markdown tables of a page, each between `<!-- name -->` and `<!-- end -->`."""

import math
import os
import platform
import re
import statistics
from importlib.metadata import version
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
OURS = "evojax-es"


def figure(value):
    """Three significant digits, without an exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}" if value else "0"


def fastest_peer(timings):
    return min((name for name in timings if name != OURS), key=lambda name: timings[name].warm)


def speedup(timings):
    return timings[fastest_peer(timings)].warm / timings[OURS].warm


def markdown(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def row(name, all_cores, one_core, exact):
    peer = fastest_peer(all_cores)
    ours, theirs = all_cores[OURS], all_cores[peer]
    if exact:
        answers = "equal" if ours.answer == theirs.answer else "**different**"
    else:
        answers = f"{figure(ours.answer)} / " + ", ".join(figure(t.answer) for n, t in all_cores.items() if n != OURS)
    quickest_first = min(timing.first for name, timing in all_cores.items() if name != OURS)
    return [
        name,
        figure(ours.warm * 1e3),
        f"{figure(theirs.warm * 1e3)} ({peer})",
        f"**{speedup(all_cores):.2f}×**",
        f"{speedup(one_core):.2f}×",
        f"{ours.first:.2f} / {quickest_first:.2f}",
        answers,
    ]


def table(results, exact):
    """`results` maps a job's name to its timings on all cores and on one."""
    header = ["Job", "Ours, ms", "Fastest peer, ms", "Speed-up", "On one core", "First call, s", "Answers"]
    means = [statistics.geometric_mean(map(speedup, column)) for column in zip(*results.values(), strict=True)]
    footer = ["Geometric mean", "", "", f"**{means[0]:.2f}×**", f"{means[1]:.2f}×", "", ""]
    return markdown(header, [*(row(name, *timings, exact) for name, timings in results.items()), footer])


def machine():
    import jax

    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(
        f"{name} {version(name)}"
        for name in ("jax", "evosax", "evox", "evomo", "torch", "pymoo", "moocore", "faiss-cpu", "fastersom")
    )
    return (
        f"{len(os.sched_getaffinity(0))} cores of {processor[1] if processor else platform.machine()}, with JAX on: "
        f"{jax.devices()[0].device_kind}. Python {platform.python_version()}, {libraries}."
    )


def write(name, text, page=PAGE):
    """Replace a section of a page."""
    pattern = rf"(<!-- {name} -->\n).*?(<!-- end -->)"
    content, found = re.subn(pattern, lambda match: f"{match[1]}{text}\n{match[2]}", page.read_text(), flags=re.S)
    if not found:
        raise ValueError(f"{page} has no section {name!r}")
    page.write_text(content)
