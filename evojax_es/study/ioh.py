"""A study in IOHprofiler's format: for each configuration and function, a JSON file and a `.dat` file for each size."""

import collections
import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from evojax_es.storage.archive import FilePath
from evojax_es.study import summary, tables
from evojax_es.study.entries import Entry, finished
from evojax_es.study.runs import Runs

_VERSION = "0.3.18"  # of IOHexperimenter, whose layout this is
# Readers hold these numbers in 16 bits.
_INSTANCE, _NUMBERED = re.compile(r"(.+)/([0-9]{1,4})", re.DOTALL), re.compile(r"f([1-9][0-9]{0,3})")
_SIZED = re.compile(r"^(f[0-9]+)_d[0-9]+$")


def write(folder: FilePath, entries: Mapping[str, Entry], configurations: Sequence[tables.Settings]) -> None:
    """Users' names go into the files alone, and never into a path."""
    folder, functions = Path(folder), collections.defaultdict(list)
    for name, sweep, entry in finished(entries, needs_one_objective=True):
        function, instance = match.groups() if (match := _INSTANCE.fullmatch(name)) else (name, 1)
        functions[_SIZED.sub(r"\1", function)].append((int(instance), sweep, entry))
    for function, members in functions.items():
        if len({(sweep.signs[0], entry.optimum is None) for _, sweep, entry in members}) > 1:
            raise ValueError(f"the instances of {function!r} differ in direction or in having an optimum: rename them")
    if sweep.is_shared and jax.process_index():
        return
    check_is_free(folder)
    labels = _labels(configurations, sweep)
    for (function, members), number in zip(functions.items(), _numbers(functions), strict=True):
        _, first, entry = members[0]
        about = {"version": _VERSION, "suite": "evojax-es", "function_id": number, "function_name": function}
        about |= {"maximization": bool(first.signs[0] < 0 and entry.optimum is None)}
        for index, label in enumerate(labels):
            home = folder / f"configuration_{index}"
            scenarios = [
                _scenario(home, number, size, index, [member for member in members if member[2].size == size])
                for size in sorted({entry.size for *_, entry in members})
            ]
            rest = {"algorithm": {"name": label, "info": ""}, "attributes": ["evaluations", "raw_y"]}
            text = json.dumps(about | rest | {"scenarios": scenarios}, allow_nan=False)
            (home / f"IOHprofiler_f{number}.json").write_text(text, encoding="ascii")


def check_is_free(folder: Path) -> None:
    """Nothing is ever overwritten."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ValueError(f"export needs a new or empty folder, and {folder} is left as it is: use another")


def _labels(configurations: Sequence[tables.Settings], runs: Runs) -> list[str]:
    """Readers pool the runs of one name, so no two may read alike."""
    algorithm = runs[0, 0].algorithm
    name = algorithm["name"] if isinstance(algorithm, dict) else type(algorithm).__name__
    labels = [tables.label({"algorithm": name, **settings}) for settings in configurations]
    counts = collections.Counter(labels)
    return [f"{label} #{index}" if counts[label] > 1 else label for index, label in enumerate(labels)]


def _numbers(functions: Iterable[str]) -> list[int]:
    """`f8` keeps its number, and other names get the free ones."""
    own = [int(match[1]) if (match := _NUMBERED.fullmatch(name)) else None for name in functions]
    free = (number for number in itertools.count(1) if number not in own)
    return [number or next(free) for number in own]


def _scenario(home: Path, number: int, size: int, configuration: int, members: list[Any]) -> dict[str, Any]:
    """Write the runs of one function at one size, and return what the JSON says of them."""
    path, lines, runs = f"data_f{number}/IOHprofiler_f{number}_DIM{size}.dat", [], []
    for instance, sweep, entry in members:
        sign, histories = sweep.signs[0], summary.watched_losses(sweep)[configuration].astype(float)
        for seed, losses in enumerate(np.minimum.accumulate(histories, axis=1)):
            counts, made = sweep.evaluations_logged[configuration, seed], int(sweep.evaluations[configuration, seed])
            values = sign * losses if entry.optimum is None else losses - sign * entry.optimum
            gains = np.isfinite(losses) & (losses < np.append(np.inf, losses[:-1]))
            rows = dict(zip(counts[gains].tolist(), values[gains].tolist(), strict=True))
            at, best = max(rows.items(), default=(made, None))
            # Readers know a new run by its evaluation 1, whose value no history holds.
            rows = {1: None} | rows | {made: best}
            lines += ["evaluations raw_y", *(f"{count} {value}" for count, value in rows.items())]
            runs.append({"instance": instance, "evals": made, "best": {"evals": at, "y": best, "x": []}})
    (home / path).parent.mkdir(parents=True, exist_ok=True)
    (home / path).write_text("\n".join(lines) + "\n", encoding="ascii")
    return {"dimension": size, "path": path, "runs": runs}
