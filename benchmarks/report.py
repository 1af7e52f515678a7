"""Timings as the Markdown tables of a page, each between `<!-- name -->` and `<!-- end -->`."""

import math
import os
import platform
import re
import statistics
from importlib.metadata import packages_distributions, version
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
OURS = "evojax-es"


def figure(value):
    """Three significant digits, without an exponent if that is short."""
    if not 1e-4 < abs(value) < 1e9:
        return f"{value:.2g}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def markdown(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def with_interval(values, digits=2):
    """The mean, and the half width of its 95% interval."""
    from scipy import stats

    half = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return f"{statistics.fmean(values):.{digits}f} ± {half:.{digits}f}"


def peers_of(timings):
    return {name: timing for name, timing in timings.items() if not name.startswith(OURS)}


def speedup(timings, ours):
    return min((timing.warm for timing in peers_of(timings).values()), default=math.nan) / timings[ours].warm


def row(job, ours, measurements, exact):
    mine, peers = measurements[0][ours], peers_of(measurements[0])
    fastest = min(peers, key=lambda name: peers[name].warm, default=None)
    answers = " / ".join(figure(timing.answer) for timing in (mine, *peers.values()))
    if exact and peers:
        answers = "equal" if mine.answer == peers[fastest].answer else "**different**"
    return [
        f"{ours.removeprefix(OURS)}, {job}".lstrip(", "),
        figure(mine.warm * 1e3),
        f"{figure(peers[fastest].warm * 1e3)} ({fastest})" if peers else "none",
        *(f"{speedup(timings, ours):.2f}×" if peers else "" for timings in measurements),
        f"{mine.first:.2f}" + (f" / {min(timing.first for timing in peers.values()):.2f}" if peers else ""),
        answers,
    ]


def table(results, exact):
    """`results` has each job's name with its timings on all cores, and perhaps on one."""
    lines = [(job, ours, all_) for job, all_ in results for ours in all_[0] if ours.startswith(OURS)]
    speedups = [[speedup(timings, ours) for timings in all_] for _, ours, all_ in lines if peers_of(all_[0])]
    means = [f"**{statistics.geometric_mean(column):.2f}×**" for column in zip(*speedups, strict=True)]
    means = means or [""] * len(results[0][1])
    header = [
        "Job",
        "Ours, ms",
        "Fastest peer, ms",
        *["Speed-up", "On one core"][: len(means)],
        "First call, s",
        "Answers",
    ]
    return markdown(header, [*(row(*line, exact) for line in lines), ["Geometric mean", "", "", *means, "", ""]])


def matrix(results):
    """A row for each job's name, and a column for each of our contenders: its time and speed-up, in bold if below 1."""
    rows, answers = {}, {}
    for job, (timings,) in results:
        for ours in (name for name in timings if name.startswith(OURS)):
            ratio = speedup(timings, ours)
            ratio = "" if math.isnan(ratio) else f", **{ratio:.2f}×**" if ratio < 1 else f", {ratio:.2f}×"
            rows.setdefault(job, {})[ours.removeprefix(OURS).strip()] = figure(timings[ours].warm * 1e3) + ratio
            answers[job] = " / ".join(figure(timing.answer) for timing in (timings[ours], *peers_of(timings).values()))
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    lines = [[job, *(cells.get(column, "") for column in columns), answers[job]] for job, cells in rows.items()]
    return markdown(["", *columns, "Answers"], lines)


def first_calls(results):
    """A row for each contender of one job, with how many times as long as ours its first call takes."""
    ((_, (timings,)),) = results
    rows = [
        [
            name,
            figure(one.first),
            f"{figure(one.first / timings[OURS].first)}×",
            figure(one.warm * 1e3),
            figure(one.answer),
        ]
        for name, one in timings.items()
    ]
    return markdown(["Library", "First call, s", "Our speed-up", "Warm, ms", "Answer"], rows)


def machine(libraries):
    """What a table was measured on, with the versions of JAX and of these libraries."""
    import jax

    details = Path("/proc/cpuinfo").read_text()
    processor = re.search(r"model name\s*: (.*)", details)
    model = processor[1] if processor else platform.machine()
    vectors = " with AVX-512" if "avx512f" in details else " with AVX2" if "avx2" in details else ""
    card = "" if jax.default_backend() == "cpu" else f", and {jax.devices()[0].device_kind}"
    # A module's name is not always its distribution's: faiss comes as faiss-cpu or faiss-gpu.
    homes = packages_distributions()
    versions = ", ".join(f"{name} {version(homes[name][0])}" for name in ("jax", *libraries))
    return f"*{len(os.sched_getaffinity(0))} cores of {model}{vectors}{card}; {versions}.*"


def write(name, text, page=PAGE):
    """Replace a section of a page."""
    pattern = rf"(<!-- {name} -->\n).*?(<!-- end -->)"
    content, found = re.subn(pattern, lambda match: f"{match[1]}{text}\n{match[2]}", page.read_text(), flags=re.S)
    if not found:
        raise ValueError(f"{page} has no section {name!r}")
    page.write_text(content)
