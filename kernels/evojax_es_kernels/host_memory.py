"""The host's memory, within the limits of a container or a batch job, which Linux sets through control groups."""

import functools
import math
import os
from pathlib import Path, PurePosixPath
from typing import NamedTuple

ROOT = Path("/")


class _Version(NamedTuple):
    """Where a version of the control groups keeps its figures."""

    mount: str
    limit: str
    usage: str
    prefix: str  # of the counts in memory.stat that include the groups below


# By the controllers on a line of /proc/self/cgroup, of which version 2 names none.
_VERSIONS = {
    "": _Version("sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": _Version("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def total() -> float:
    """The most bytes that this process could have."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    return min([physical, *(limit for _, _, limit in _limited_groups(ROOT))])


def free() -> float:
    """The bytes that it could have now, beyond those in use. Cached files give way, so they count as free."""
    counts = _counts(ROOT / "proc/meminfo")
    amounts = [1024 * (counts.get("MemAvailable:", math.inf) + counts.get("SwapFree:", 0))]
    for group, version, limit in _limited_groups(ROOT):
        counts = _counts(group / "memory.stat")
        cached = sum(counts.get(version.prefix + name, 0) for name in ("active_file", "inactive_file"))
        amounts.append(limit - int(_text(group / version.usage) or 0) + cached)
    return min(amounts)


@functools.cache
def _limited_groups(root: Path) -> list[tuple[Path, _Version, int]]:
    """This process's group and those above it. A container may see its own as the top."""
    found = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        own = PurePosixPath(path.lstrip("/"))
        for version in filter(None, map(_VERSIONS.get, controllers.split(","))):
            for group in (root / version.mount / part for part in (own, *own.parents)):
                if (limit := _text(group / version.limit)).isdigit():
                    found.append((group, version, int(limit)))
    return found


def _counts(file: Path) -> dict[str, float]:
    return {name: int(count) for name, count, *_ in map(str.split, _text(file).splitlines())}


def _text(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:
        return ""
