"""The folder of `--out`: the saved result, which is also the checkpoint, and its tables and plots."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from evojax_es.algorithms.genetic.gasom import GASOM
from evojax_es.core.arrays import by_path
from evojax_es.loop.result import Result
from evojax_es.study import names, plots, tables
from evojax_es.study.plots.grids import swept_fields
from evojax_es.study.sweep import Sweep

SAVED = "result.npz"
_TABLES = ("summary", "runs", "answer", "history")


def checkpoint_in(folder: Path | None) -> Path | None:
    """Make the folder. Its tables and plots are ours only beside a checkpoint, which knows whose it is."""
    if folder is None:
        return None
    ours = [f"{name}.csv" for name in _TABLES] + [f"{name}.png" for name in plots.__all__]
    if not (folder / SAVED).exists() and (taken := [name for name in ours if (folder / name).exists()]):
        raise ValueError(f"{folder / taken[0]} is not this command's, so it is left as it is: use another --out")
    folder.mkdir(parents=True, exist_ok=True)
    return folder / SAVED


def write(folder: Path, work: Result | Sweep) -> None:
    """The tables, and each plot that suits the work."""
    import matplotlib

    matplotlib.use("Agg")
    import matplotlib.pyplot as plt

    frames = (
        {"summary": work.summary(), "runs": work.table()} if isinstance(work, Sweep) else {"history": _history(work)}
    )
    best = work.best if isinstance(work, Sweep) else work
    for name, frame in (frames | {"answer": _answer(best)}).items():
        tables.write_csv(frame, folder / f"{name}.csv")
    suiting: dict[Callable[..., Any], bool] = {
        plots.convergence: best.on_front is None,
        plots.fronts: best.on_front is not None,
        plots.heatmap: len(swept_fields(work)) > 1,
        plots.populations: "population" in best.history.values,
        plots.visits: isinstance(best.algorithm, GASOM),
    }
    for plot in (plot for plot, suits in suiting.items() if suits):
        figure = plot(work).figure
        figure.savefig(folder / f"{plot.__name__}.png", dpi=200)
        plt.close(figure)


def _columns(name: str, tree: Any) -> dict[str, np.ndarray]:
    """A column for each number in arrays that have a leading axis of rows."""
    arrays = {name + path: leaf for path, leaf in by_path(tree).items() if hasattr(leaf, "dtype")}
    return {label: column for path, array in arrays.items() for label, column in names.elements(path, array).items()}


def _answer(result: Result) -> dict[str, np.ndarray]:
    """The best point, or the front."""
    if result.on_front is not None:
        (x, f), feasible = result.front(), {}
    else:
        x = result.form.assemble(jax.tree.map(lambda array: np.asarray(array)[None], result.arrays))
        f, feasible = np.asarray(result.f)[None], {"feasible": np.asarray(result.feasible)[None]}
    columns = feasible | _columns("x", x)
    objectives = names.apart_from(columns, names.objectives(result.names, f)) or _columns("f", f)
    rows = None if result.on_front is None else result.front_members()
    extras = {name: column[rows] for name, column in names.extras(result, np.ndim(result.feasible)).items()}
    return objectives | columns | names.apart_from({*objectives, *columns}, extras)


def _history(result: Result) -> dict[str, np.ndarray]:
    history = result.history
    columns: dict[str, np.ndarray] = {}
    for name in names.in_history(history):
        values = getattr(history, name)
        named = names.objectives(result.names, values) if name in names.OF_THE_OBJECTIVES else {}
        columns |= {f"{name}[{objective}]": column for (_, objective), column in named.items()} or _columns(
            name, values
        )
    return columns | names.apart_from({*columns, *history.values}, names.scalar_aux(history.aux, axes=1))
