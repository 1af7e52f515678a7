"""Tables that users bring, and CSV files as spreadsheets save and open them."""

__lazy_modules__ = ["pandas"]

import csv
import io
import math
import os
import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evojax_es.core.labels import Labels

_USUAL_MARKS = {",": ".", ";": ",", "\t": "."}  # the decimal mark that goes with each delimiter
_NUMBER = re.compile(r"[+-]?\d*([.,])\d+([eE][+-]?\d+)?")
_PERHAPS_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WORDS = {"": math.nan, "#n/a": math.nan, "n/a": math.nan, "na": math.nan, "true": 1.0, "false": 0.0}


def write_csv(table: Any, path: Path) -> None:
    """For a spreadsheet, which takes text for a formula, a date or a number unless it starts with a letter."""

    def as_text(cell: Any) -> Any:
        return "'" + cell if isinstance(cell, str) and cell and not cell[0].isalpha() else cell

    table = pd.DataFrame(table).rename(columns=as_text)
    texts = table.select_dtypes(exclude=["number", "bool"])
    table.assign(**{name: texts[name].map(as_text) for name in texts}).to_csv(path, index=False, encoding="utf-8-sig")


def _folded(text: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", str(text)).split()).removeprefix("'").casefold()


def _place(wanted: str, texts: Sequence[Any]) -> list[int]:
    """Where it stands among them: as it is, or else but for letter case, spaces and a spreadsheet's apostrophe."""
    exact = [place for place, text in enumerate(texts) if text in (wanted, f"'{wanted}")]
    return exact or [place for place, text in enumerate(texts) if _folded(text) == _folded(wanted)]


class Sheet:
    """Columns by name. Its errors say where the cause is."""

    def __init__(self, source: str, header: list[Any], columns: list[Any], rows: list[str], marks: str = ".") -> None:
        self.source, self._header, self._columns, self.rows = source, header, columns, rows
        self._marks = marks  # those that are sure to be decimal ones, even before three digits
        self._read_as: dict[int, str] = {}  # by place: a column `F` must not pass for `f` too
        if not rows:
            raise ValueError(f"{source} has no rows")

    @classmethod
    def of(cls, table: Any, option: str, wanted: Collection[str]) -> "Sheet":
        """A DataFrame, a row of one, records, or the path of a CSV file whose header has the wanted names."""
        if isinstance(table, str | os.PathLike):
            return _from_csv(Path(table), wanted)
        frame = table.to_frame().T if isinstance(table, pd.Series) else table
        if not isinstance(frame, pd.DataFrame | list | tuple | dict):
            raise TypeError(f"{option} must be a DataFrame, records or the path of a CSV file, got {table!r}")
        frame = pd.DataFrame(frame)
        columns = [frame.iloc[:, place].to_numpy() for place in range(frame.shape[1])]
        return cls(option, list(map(str, frame.columns)), columns, [f"row {label}" for label in frame.index])

    def has(self, name: str) -> bool:
        """Whether there is such a column, which has not been read under another name."""
        return any(self._read_as.get(place, name) == name for place in _place(name, self._header))

    def _column(self, name: str) -> Any:
        if len(places := _place(name, self._header)) != 1:
            how_many = "several columns" if places else "no column"
            raise ValueError(f"{self.source} has {how_many} {name!r}, among {', '.join(map(repr, self._header[:30]))}")
        if (other := self._read_as.setdefault(places[0], name)) != name:
            raise ValueError(f"{self.source} needs a column for {other!r} and one for {name!r}, but has only one")
        return self._columns[places[0]]

    def refusal(self, row: int, name: str, needed: str) -> ValueError:
        """The error for a cell."""
        cell = self._column(name)[row]
        shown = cell.item() if isinstance(cell, np.generic) else cell
        return ValueError(f"{self.source}, {self.rows[row]}: {name} must be {needed}, got {shown!r}")

    def numbers(self, name: str) -> np.ndarray:
        """NaN for an empty cell."""
        if getattr(column := self._column(name), "dtype", np.dtype(object)).kind in "biuf":
            return column.astype(float)
        numbers = [self._number(cell) for cell in column]
        if None in numbers:
            raise self.refusal(numbers.index(None), name, "a number, without a unit or a separator of thousands")
        return np.array(numbers, float)

    def _number(self, cell: Any) -> float | None:
        if isinstance(cell, str):
            text = _folded(cell).replace("\N{MINUS SIGN}", "-")
            if _PERHAPS_THOUSANDS.fullmatch(text) and text[-4] not in self._marks:
                return None
            cell = _WORDS.get(text, text.replace(",", "."))
        try:
            return math.nan if cell is None or cell is pd.NA else float(cell)
        except (TypeError, ValueError):
            return None

    def indices(self, name: str, labels: Labels) -> np.ndarray:
        """Of the levels that the cells name."""
        shown = labels.plain()
        texts, found = ["" if level is None else str(level) for level in shown], {}
        for row, cell in enumerate(column := self._column(name)):
            if (text := str(cell)) not in found:
                number = self._number(cell)
                is_blank = number is not None and math.isnan(number)
                places = [place for place, level in enumerate(labels) if level is cell] or _place(text, texts)
                places = places or [
                    place
                    for place, level in enumerate(shown)
                    if (level is None and is_blank) or (isinstance(level, int | float) and level == number)
                ]
                if len(places) != 1:
                    raise self.refusal(row, name, "one of " + ", ".join(map(repr, shown[:30])))
                found[text] = places[0]
        return np.array([found[str(cell)] for cell in column])


def _from_csv(path: Path, wanted: Collection[str]) -> Sheet:
    """The header is the first line with most of the wanted names, which also shows the delimiter."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f'{path} is not text in UTF-8: save it as "CSV UTF-8"') from None
    names, readings = set(map(_folded, wanted)), []
    for delimiter in _USUAL_MARKS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = [(reader.line_num, cells) for cells in reader if any(cell.strip() for cell in cells)]
        except csv.Error as error:
            raise ValueError(f"{path}, line {reader.line_num}: {error}") from None
        matches = [len(names.intersection(map(_folded, cells))) for _, cells in lines[:100]]
        if any(matches):
            start = matches.index(max(matches))
            readings.append((max(matches), len(lines[start][1]), delimiter, lines[start:]))
    if not readings:
        raise ValueError(f"{path} has no header with the variables' names, such as {next(iter(wanted))!r}")
    _, width, delimiter, ((_, header), *lines) = max(readings, key=lambda reading: reading[:2])
    for line, cells in lines:
        if any(cell.strip() for cell in cells[width:]) or any(name.strip() for name in header[len(cells) :]):
            raise ValueError(f"{path}, line {line}: it has {len(cells)} cells, and the header has {width}")
    columns = [[cells[place] if place < len(cells) else "" for _, cells in lines] for place in range(width)]
    plain = (cell.strip() for column in columns for cell in column)
    marks = {
        match[1] for cell in plain if (match := _NUMBER.fullmatch(cell)) and not _PERHAPS_THOUSANDS.fullmatch(cell)
    }
    sure = "".join(marks) if len(marks) == 1 else _USUAL_MARKS[delimiter]
    return Sheet(str(path), header, columns, [f"line {line}" for line, _ in lines], sure)
