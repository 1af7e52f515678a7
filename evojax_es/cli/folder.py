"""The folder of `--out`: the saved result, which is also the checkpoint, and its tables and plots."""

__lazy_modules__ = ["matplotlib.pyplot"]

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from evojax_es.algorithms.genetic.gasom import GASOM
from evojax_es.cli.output import Work, ranking_of
from evojax_es.core import names
from evojax_es.loop import record
from evojax_es.loop.history import OF_THE_OBJECTIVES
from evojax_es.loop.result import Result
from evojax_es.running.checkpoints import store
from evojax_es.storage.sheets import write_csv
from evojax_es.study import plots
from evojax_es.study.plots.grids import swept_fields
from evojax_es.study.study import Study
from evojax_es.study.sweep import Sweep
from evojax_es.study.tune import Tuned, has_rounds

SAVED, ROUNDS = "result.npz", "rounds"  # a tuning's checkpoint is a folder
EVALUATIONS = "evaluations.csv"
_CHECKSUMS = ".written.sha256"
_OF_SWEEPS = [f"{name}.csv" for name in ("summary", "runs", "answer", "ranking", "ecdf")]
_OF_SWEEPS += [f"{name}.png" for name in plots.__all__]

Outputs = tuple[dict[str, Any], dict[Callable[..., Any], Any]]  # tables by name, and plots with their subjects


def claim(checkpoint: Path) -> Path:
    """Make its folder. The tables and plots there are ours only beside a checkpoint, which knows whose it is."""
    folder, is_tuning = checkpoint.parent, checkpoint.name == ROUNDS
    ours = [SAVED] * is_tuning + [*_OF_SWEEPS, "history.csv", "settings.csv", EVALUATIONS]
    if not is_tuning and has_rounds(folder / ROUNDS):
        raise ValueError(f"{folder} holds a tuning, so it is left as it is: use another --out")
    is_ours = has_rounds(checkpoint) if is_tuning else checkpoint.exists() or store.path_beside(checkpoint).exists()
    if not is_ours and (taken := [name for name in ours if (folder / name).exists()]):
        raise ValueError(f"{folder / taken[0]} is not this command's, so it is left as it is: use another --out")
    folder.mkdir(parents=True, exist_ok=True)
    return checkpoint


def saved_in(folder: Path) -> Path:
    """The file that `show` opens."""
    if has_rounds(folder / ROUNDS) and not (folder / SAVED).exists():
        raise ValueError(f"the tuning in {folder} has no winner yet: the same command goes on with it")
    return folder / SAVED


def write(folder: Path, work: Work) -> None:
    """The tables, and each plot that suits the work."""
    plt.switch_backend("Agg")
    if isinstance(work, Tuned):
        work.fresh.save(folder / SAVED)
        frames, subjects = _of_tuning(work)
    else:
        frames, subjects = _of_study(work) if isinstance(work, Study) else _of_one_problem(work)
    for name, frame in frames.items():
        write_csv(frame, folder / f"{name}.csv")
    for plot, subject in subjects.items():
        figure = plot(subject).figure
        figure.savefig(folder / f"{plot.__name__}.png", dpi=200)
        plt.close(figure)
    if isinstance(work, Sweep | Study):
        _remove_stale(folder, [f"{name}.csv" for name in frames] + [f"{plot.__name__}.png" for plot in subjects])


def _remove_stale(folder: Path, written: list[str]) -> None:
    """What the folder's earlier sweep wrote and this one did not. A file that the user made or changed stays."""
    listing = folder / _CHECKSUMS
    earlier = listing.read_bytes() if listing.exists() else b""
    for name in _OF_SWEEPS:
        if name not in written and (path := folder / name).is_file() and _checksum_line(path) in earlier:
            path.unlink()
    listing.write_bytes(b"".join(_checksum_line(folder / name) for name in written))


def _checksum_line(path: Path) -> bytes:
    return f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n".encode()


def _of_one_problem(work: Result | Sweep) -> Outputs:
    frames: dict[str, Any] = (
        {"summary": work.summary(), "runs": work.table()} if isinstance(work, Sweep) else {"history": _history(work)}
    )
    best = work.best if isinstance(work, Sweep) else work
    has_a_record = isinstance(work, Result) and work.record is not None
    frames |= {"evaluations": best.table()} if has_a_record else {}
    suiting: dict[Callable[..., Any], bool] = {
        plots.convergence: best.on_front is None,
        plots.fronts: best.on_front is not None,
        plots.evaluations: has_a_record,
        plots.heatmap: len(swept_fields(work)) > 1,
        plots.effects: _shows_effects(work),
        plots.populations: "population" in best.history.values,
        plots.visits: isinstance(best.algorithm, GASOM),
    }
    return frames | {"answer": _answer(best)}, {plot: work for plot, suits in suiting.items() if suits}


def _of_study(study: Study) -> Outputs:
    frames = {"summary": study.summary(), "runs": study.table()}
    subjects: dict[Callable[..., Any], Any] = {plots.effects: study} if _shows_effects(study) else {}
    if (ranking := ranking_of(study)[0]) is not None:
        frames["ranking"], subjects[plots.ranks] = ranking, study
    if all(entry.optimum is not None for entry in study.entries.values()):
        frames["ecdf"], subjects[plots.ecdf] = study.ecdf(), study
    return frames, subjects


def _of_tuning(tuned: Tuned) -> Outputs:
    frames = {"settings": tuned.table(), "summary": tuned.fresh.summary(), "runs": tuned.fresh.table()}
    # Only the first round covers the space evenly.
    return frames, {plots.effects: tuned.rounds[0]} if _shows_effects(tuned.rounds[0]) else {}


def _shows_effects(work: Any) -> bool:
    """Of fewer configurations, the table says all."""
    return len(getattr(work, "configurations", ())) > 8 and bool(swept_fields(work))


def _answer(result: Result) -> dict[str, Any]:
    """The best point, or the front."""
    designs = result.answers()
    variables, failed = (
        record.variable_columns(result.form, designs.arrays),
        np.isinf(np.asarray(result.violation)).all(),
    )
    values = record.value_columns(variables, designs.values, result.names, np.full(len(designs.generation), failed))
    objectives = {name: values[name] for name in list(values)[: len(result.maximize)]}
    return objectives | ({"feasible": result.feasible[None]} if result.on_front is None else {}) | variables | values


def _history(result: Result) -> dict[str, np.ndarray]:
    history = result.history
    columns: dict[str, np.ndarray] = {}
    for name in history.columns:
        values = getattr(history, name)
        named = names.objectives(result.names, values) if name in OF_THE_OBJECTIVES else {}
        columns |= {f"{name}[{objective}]": column for (_, objective), column in named.items()} or names.elements(
            name, values
        )
    return columns | names.apart_from({*columns, *history.values}, names.scalar_aux(history.aux, axes=1))
