"""Drawing a map's lattice: its cells, the text in them, and several maps side by side."""

__lazy_modules__ = ["matplotlib", "pandas"]

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import collections, colormaps, colors, ticker

from evojax_es.som import Map
from evojax_es.study.plots import canvas

BLANK = "0.92"
_MOST_PLANES, _MOST_TICKS = 64, 12
# In inches: the longer side of a plane, and the room for its title.
_SIDE, _TITLE = 2.2, 0.5
# In points.
_LARGEST_TEXT, _SMALLEST_TEXT = 9.0, 4.5
_LETTER_WIDTH = 0.62


class Plane(NamedTuple):
    """A value for each unit: numbers, or categories. `ticks` has the colour bar's texts by place, from end to end."""

    title: str
    values: Any  # a Series: naming that type here would import pandas
    ticks: dict[float, str] | None = None
    cmap: Any = "viridis"


def _corners(som: Map) -> np.ndarray:
    """`[units, corners, 2]`."""
    count = 6 if som.lattice == "hexagonal" else 4
    angles = (np.arange(count) + 0.5 * (count == 4)) * 2 * np.pi / count
    return som.positions[:, None] + np.stack([np.sin(angles), np.cos(angles)], axis=1) / (2 * np.cos(np.pi / count))


def _extent(som: Map) -> np.ndarray:
    return np.ptp(_corners(som), axis=(0, 1))


def cells(ax: Any, som: Map, values: Any, cmap: Any = "viridis", norm: Any = None) -> Any:
    """Colour each unit's cell, with the first row on top. One with NaN stays blank."""
    corners, colours = _corners(som), colormaps.get_cmap(cmap).with_extremes(bad=BLANK)
    drawn = collections.PolyCollection(
        list(corners), cmap=colours, norm=norm, edgecolors="w", linewidths=min(5 / max(som.shape), 0.8)
    )
    drawn.set_array(np.ma.masked_invalid(np.asarray(values, float)))
    ax.add_collection(drawn)
    (left, top), (right, bottom) = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    ax.set_axis_off()
    return drawn


def axes(ax: Any, som: Map, inches_each: float = 0.45) -> Any:
    """These axes, or those of a new figure in the shape of the map."""
    if ax is None:
        ax, extent = canvas.axes(None), _extent(som)
        size = extent * np.clip(inches_each, 4.5 / extent.max(), 12 / extent.max())
        ax.figure.set_size_inches(np.maximum(size + np.array([1.2, 0.4]), [4.5, 2.2]))
    return ax


def write(ax: Any, som: Map, texts: Sequence[str]) -> None:
    """A text in each cell, as large as fits, in black or white as suits the cell. Call it last."""
    ax.figure.draw_without_rendering()
    room = 0.92 * ax.get_window_extent().width / _extent(som)[0] * 72 / ax.figure.dpi
    longest = max((len(word) for text in texts for word in text.split()), default=1)
    size = np.clip(room / (_LETTER_WIDTH * longest), _SMALLEST_TEXT, _LARGEST_TEXT)
    letters = max(int(room / (_LETTER_WIDTH * size) + 0.01), 4)
    backgrounds = ax.collections[-1].get_facecolors()[:, :3] @ np.array([0.3, 0.59, 0.11])
    for (x, y), text, brightness in zip(som.positions, texts, backgrounds, strict=True):
        if text:
            lines = "\n".join(wrapped(line, letters) for line in text.splitlines())
            style = {"color": "k" if brightness > 0.5 else "w", "size": size, "ha": "center", "va": "center"}
            ax.text(x, y, lines, in_layout=False, **style, **canvas.AS_TYPED)


def wrapped(text: str, letters: int) -> str:
    """At most two lines. Of a longer text the end is kept too, since names often differ only there."""
    if len(lines := textwrap.wrap(text, letters)) <= 2:
        return "\n".join(lines)
    return f"{text[: letters - 1]}…\n{text[letters - 1 :][-letters:]}"


def planes(ax: Any, som: Map, shown: Sequence[Plane]) -> Any:
    """A panel for each plane, as the `child_axes` of the axes."""
    if not 0 < len(shown) <= _MOST_PLANES:
        raise ValueError(f"a figure holds 1 to {_MOST_PLANES} planes, not {len(shown)}: choose some with columns=")
    ticks = [plane.ticks or _ticks(plane.values) for plane in shown]
    longest = max((len(line) for each in ticks for text in each.values() for line in text.splitlines()), default=0)
    side = np.maximum(_extent(som) * _SIDE / _extent(som).max(), [1.3, 1.0])
    panel = side + np.array([0.45 + max(longest, 5) * _LETTER_WIDTH * _LARGEST_TEXT / 72, _TITLE])
    rows = math.ceil(len(shown) / max(3, math.ceil(math.sqrt(len(shown)))))
    columns = math.ceil(len(shown) / rows)
    size = panel * np.array([columns, rows])
    if ax is None:
        ax = canvas.axes(None)
        ax.figure.set_size_inches(size + 0.2)
    ax.set_axis_off()
    for index, plane in enumerate(shown):
        row, column = divmod(index, columns)
        corner = panel * np.array([column, rows - 1 - row])
        inset = ax.inset_axes((*corner / size, *side / size))
        inset.set_title(wrapped(plane.title, int(panel[0] * 10)), size="medium", loc="left", pad=4, **canvas.AS_TYPED)
        _draw(inset, som, plane, ticks[index], stretch=side[1] / side[0] * _extent(som)[0] / _extent(som)[1])
    return ax


def _ticks(values: pd.Series) -> dict[float, str]:
    """Each written out in full, since an offset or a power of ten above the colour bar would run into the title."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        names = values.cat.categories
        return {place: wrapped(str(names[place]), 14) for place in range(0, len(names), -(-len(names) // _MOST_TICKS))}
    if values.isna().all():
        return {}
    low, high = float(values.min()), float(values.max())
    rounded = ticker.MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
    places = [place for place in rounded if low <= place <= high] or [low]
    return dict(zip(places, told_apart(places, digits=6), strict=True))


def _draw(ax: Any, som: Map, plane: Plane, ticks: dict[float, str], stretch: float) -> None:
    """`stretch` is the panel's height over the map's, which may be too flat for a colour bar."""
    values, cmap, norm = plane.values, plane.cmap, None
    if values.isna().all():
        cells(ax, som, np.full(len(values), np.nan))
        ax.text(0.5, 0.5, "no values", ha="center", va="center", transform=ax.transAxes)
        return
    low, high = min(ticks), max(ticks)
    if isinstance(values.dtype, pd.CategoricalDtype):
        cmap, norm = palette(len(values.cat.categories))
        values = values.cat.codes.where(values.notna())
    elif low == high == values.min() == values.max():
        cmap, norm = colors.ListedColormap(["0.6"]), colors.Normalize(low - abs(low) - 1, low + abs(low) + 1)
    elif plane.ticks:
        norm = colors.Normalize(low, high)
    height = max(stretch, 1)
    bar = ax.figure.colorbar(cells(ax, som, values, cmap, norm), ax.inset_axes((1.04, (1 - height) / 2, 0.05, height)))
    bar.outline.set_visible(False)
    bar.set_ticks(list(ticks), labels=list(ticks.values()), size="small", **canvas.AS_TYPED)


def palette(count: int) -> tuple[Any, Any]:
    """The colour map and the norm for so many categories, numbered from 0."""
    few = canvas.COLOURS[:count] if count <= len(canvas.COLOURS) else None
    return colors.ListedColormap(few or colormaps["turbo"](np.linspace(0, 1, count))), colors.Normalize(
        -0.5, count - 0.5
    )


def told_apart(numbers: Any, digits: int = 4) -> list[str]:
    """Different numbers, with as many digits as it takes to read differently."""
    texts = [f"{one:.0f}" if 10**digits <= abs(one) < 1e12 else f"{one:.{digits}g}" for one in numbers]
    return texts if len(set(texts)) == len(texts) or digits >= 17 else told_apart(numbers, digits + 1)
