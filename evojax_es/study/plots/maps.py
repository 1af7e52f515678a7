"""Plots of a self-organizing map, and the map of a run's evaluated designs."""

__lazy_modules__ = ["matplotlib", "pandas"]

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colors, patches, ticker

from evojax_es.som import Map, TableMap, measures, tables, train
from evojax_es.som.maps import checked_map
from evojax_es.study.plots import canvas, lattices
from evojax_es.study.plots.lattices import Plane

_FLAGS = ("feasible", "failed")
_BOOKKEEPING = (*_FLAGS, "generation")
_MOST_CELLS_WITH_COUNTS = 900
_LONGEST_DEFAULT_SIDE = 20
_TICKS = 5


def u_matrix(som: Map | TableMap, *, ax: Any = None) -> Any:
    """Each unit's mean distance to its neighbours. Dark ridges part the clusters."""
    lattice = checked_map(som)
    ax = lattices.axes(ax, lattice)
    cells = lattices.cells(ax, lattice, np.ravel(measures.u_matrix(som)), "magma_r")
    is_scaled = isinstance(som, TableMap) and any(column.scale not in (0, 1) for column in som.encoding)
    ax.figure.colorbar(cells, ax=ax, label="distance to neighbours" + "\nin standard deviations" * is_scaled)
    return ax


def components(som: Map | TableMap, columns: Sequence[Any] | None = None, *, ax: Any = None) -> Any:
    """A plane for each column, or for those named, in its own units. The panels are the `child_axes` of the axes."""
    lattice = checked_map(som)
    codebook = _chosen(som.codebook if isinstance(som, TableMap) else pd.DataFrame(np.asarray(som.codebook)), columns)
    shown = [Plane(f"column {name}" if type(name) is int else str(name), values) for name, values in codebook.items()]
    return lattices.planes(ax, lattice, shown)


def hits(som: Map | TableMap, data: Any, *, length: int | None = None, ax: Any = None) -> Any:
    """How many samples each unit matches. Samples with no value are left out."""
    lattice, owners = checked_map(som), np.asarray(measures.matches(som, data, length))
    counts = np.bincount(owners[owners >= 0], minlength=len(lattice.codebook))
    ax, norm = lattices.axes(ax, lattice), colors.Normalize(0, max(int(counts.max()), 1))
    cells = lattices.cells(ax, lattice, np.where(counts, counts, np.nan), "viridis", norm)
    ax.figure.colorbar(cells, ax=ax, label="hits (blank: none)", ticks=ticker.MaxNLocator("auto", integer=True))
    if len(counts) <= _MOST_CELLS_WITH_COUNTS:
        lattices.write(ax, lattice, [str(count or "") for count in counts])
    return ax


def labels(som: Map | TableMap, data: Any, labels: Any = None, *, length: int | None = None, ax: Any = None) -> Any:
    """Each unit's most frequent label, with "+3" if it also matches 3 samples of other labels.

    `labels` is the name of a column, or has a label for each sample. By default it is the table's index. Up to 8
    different labels also get a colour each; more are written on the U-matrix.
    """
    lattice, owners = checked_map(som), np.asarray(measures.matches(som, data, length))
    codes, names = tables.factorized(_labels_of(data, labels))
    pairs = pd.DataFrame({"unit": owners, "label": codes})[(owners >= 0) & (codes >= 0)]
    counts = pairs.groupby(["unit", "label"]).size()
    winners, texts = np.full(len(lattice.codebook), np.nan), [""] * len(lattice.codebook)
    for _, own in counts.groupby("unit"):
        (unit, label), others = own.index[int(own.argmax())], own.sum() - own.max()
        winners[unit], texts[unit] = label, " ".join(str(names[label]).split()) + f"\n+{others}" * bool(others)
    ax = lattices.axes(ax, lattice, inches_each=0.7)
    if 0 < len(names) <= len(canvas.COLOURS):
        lattices.cells(ax, lattice, winners, *lattices.palette(len(names)))
        swatches = [patches.Patch(color=colour) for colour in canvas.COLOURS[: len(names)]]
        # The texts come afterwards, since a legend leaves out a label that starts with an underscore.
        legend = ax.legend(swatches, ["label"] * len(names), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        for text, name in zip(legend.texts, names, strict=True):
            text.set(text=lattices.wrapped(str(name), 20), **canvas.AS_TYPED)
    else:
        u_matrix(som, ax=ax)
    lattices.write(ax, lattice, texts)
    return ax


def _labels_of(data: Any, labels: Any) -> pd.Series:
    is_table = tables.is_table(data)
    if labels is None:
        return pd.Series(list(data.index) if is_table else range(len(data)))
    if is_table and not pd.api.types.is_list_like(labels):
        return _chosen(data, [labels]).iloc[:, 0]
    if not pd.api.types.is_list_like(labels) or len(labels) != len(data):
        raise ValueError(f"labels must be a DataFrame's column by name, or one for each of the {len(data)} samples")
    if not isinstance(labels, pd.Series):
        return pd.Series(np.asarray(labels) if hasattr(labels, "__array__") else list(labels))
    if not is_table or labels.index.equals(data.index):
        return labels
    if not (labels.index.is_unique and data.index.isin(labels.index).all()):
        raise ValueError("labels has another index than the table: pass list(labels) to match them by position")
    return labels.reindex(data.index)


def _chosen(table: pd.DataFrame, columns: Any) -> pd.DataFrame:
    if columns is None:
        return table
    names = columns if pd.api.types.is_list_like(columns) else [columns]
    return pd.DataFrame(tables.by_name(table, list(map(tables.plain, names))))


def designs(
    result: Any,
    columns: Sequence[Any] | None = None,
    *,
    shape: tuple[int, int] | None = None,
    lattice: str = "hexagonal",
    seed: int = 0,
    ax: Any = None,
) -> Any:
    """A map of a run's evaluated designs, with a plane for each variable and result, or for those in `columns`.

    `result` has a `table()`, or is such a table. The map is trained on ranks, so that neither a few terrible designs
    nor a crowd around the optimum hides the rest; the colour bars have the values. Further planes show where the
    feasible and the failed designs lie, and the generations. The panels are the `child_axes` of the axes.
    """
    table = _table_of(result)
    chosen = _chosen(table, columns).drop(columns=list(_BOOKKEEPING), errors="ignore")
    ranked = pd.DataFrame({name: _ranked(values) for name, values in chosen.items()})
    side = min(round(math.sqrt(3 * math.sqrt(len(table)))), _LONGEST_DEFAULT_SIDE)
    som = train(seed, ranked, (side, side) if shape is None else shape, lattice=lattice)
    owners = np.asarray(measures.matches(som, ranked, None))
    shown = []
    for name, values in som.codebook.items():
        ticks = _ticks(ranked[name], chosen[name]) if tables.holds_numbers(ranked[name]) else None
        # A unit whose designs all failed has no results, only those that it borrowed from its neighbours.
        has_value = ranked[name].notna().groupby(owners).any().reindex(values.index, fill_value=True)
        shown.append(Plane(str(name), values.where(has_value), ticks))
    for name in (name for name in _BOOKKEEPING if name in table):
        means = table[name].astype(float).groupby(owners).mean().reindex(range(len(som.positions)))
        if name not in _FLAGS:
            shown.append(Plane(f"mean {name}", means, cmap="cividis"))
        elif table[name].nunique() > 1 or (name == "feasible") != table[name].all():
            title = f"{name}: {table[name].sum():,} of {len(table):,}"
            shown.append(Plane(title, means, {0: "none", 0.5: "half", 1: "all"}, "cividis"))
    return lattices.planes(ax, som.scaled, shown)


def _table_of(result: Any) -> pd.DataFrame:
    if not tables.is_table(result) and not hasattr(result, "table"):
        raise TypeError(f"designs needs a Result with a record of its evaluations, or its table, got {result!r:.60}")
    table = result if tables.is_table(result) else result.table()
    if len(table) < 2:
        raise ValueError(f"a map needs at least two designs, got {len(table)}")
    return pd.DataFrame(tables.by_name(table.reset_index(drop=True), list(map(tables.plain, table.columns))))


def _ranked(values: pd.Series) -> pd.Series:
    """Numbers by their rank, and all else as categories."""
    if tables.holds_numbers(values):
        return pd.Series(values.to_numpy(float, na_value=np.nan)).rank()
    return pd.Series(tables.categorical(*tables.factorized(values)))


def _ticks(ranks: pd.Series, values: pd.Series) -> dict[float, str]:
    """The values whose ranks are nearest to even steps, by rank."""
    if ranks.isna().all():
        return {}
    steps, stride = np.linspace(ranks.min(), ranks.max(), _TICKS, retstep=True)
    nearest = [(ranks - step).abs().idxmin() for step in steps]
    # Among many equal values the nearest may be far off, where its tick would cover another.
    rows = list(
        dict.fromkeys(row for row, step in zip(nearest, steps, strict=True) if abs(ranks[row] - step) <= stride / 3)
    )
    return dict(zip(ranks[rows], lattices.told_apart(values[rows].to_numpy(float)), strict=True))
