"""A sweep over several problems, and its results."""

__lazy_modules__ = ["pandas"]

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd

from evojax_es.loop.status import Status
from evojax_es.storage import archive
from evojax_es.study import ioh, ranking, tables
from evojax_es.study import targets as ecdfs
from evojax_es.study.entries import Entry

if TYPE_CHECKING:
    from evojax_es.study.sweep import Sweep


class Study:
    """The results of `sweep` over a dict of problems. Its arrays are indexed by `[problem, configuration, seed]`.

    `study[name]` is that problem's `Sweep`, and `study[[name, ...]]` the study of those problems alone.
    """

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self.entries, self.problems = dict(entries), list(entries)
        self._started = {name: entry.sweep for name, entry in entries.items() if entry.sweep is not None}
        if not self._started:
            raise ValueError("the study was interrupted before it started any of these problems")
        first, *others = self._started.values()
        self.seeds, self.shape = first.seeds, (len(entries), *first.shape)
        # An algorithm that was left to the default may be another for each problem.
        self.configurations = [
            settings | {"algorithm": "default"}
            if any(other.configurations[index].get("algorithm") != settings.get("algorithm") for other in others)
            else settings
            for index, settings in enumerate(first.configurations)
        ]

    def __repr__(self) -> str:
        return f"Study({tables.counted(self.shape)})"

    def __len__(self) -> int:
        return len(self.problems)

    def __iter__(self) -> Iterator[str]:
        return iter(self.problems)

    @overload
    def __getitem__(self, name: str) -> "Sweep": ...
    @overload
    def __getitem__(self, name: list[str]) -> "Study": ...
    def __getitem__(self, name: Any) -> Any:
        for one in name if isinstance(name, list) and name else [name]:
            if not isinstance(one, str) or one not in self.entries:
                known = ", ".join(map(repr, self.problems[:5])) + ", …" * (len(self) > 5)
                raise KeyError(f"a study is indexed by a problem's name or a list of names ({known}), got {one!r}")
        if isinstance(name, list):
            return Study({one: self.entries[one] for one in name})
        if name not in self._started:
            raise KeyError(f"the study was interrupted before it started {name!r}")
        return self._started[name]

    def _stacked(self, field: str, missing: Any) -> np.ndarray:
        arrays = {name: getattr(sweep, field) for name, sweep in self._started.items()}
        blank = np.full_like(next(iter(arrays.values())), missing)
        return np.stack([arrays.get(name, blank) for name in self.problems])

    @property
    def f(self) -> np.ndarray:
        """Each run's `f`, in its own problem's direction."""
        for name, sweep in self._started.items():
            if sweep.several_objectives:
                raise ValueError(f"{name!r} has several objectives: use study[{name!r}].f or .hypervolume")
        return self._stacked("f", np.nan)

    @property
    def feasible(self) -> np.ndarray:
        """Whether each run found a feasible point."""
        return self._stacked("feasible", False)

    @property
    def evaluations(self) -> np.ndarray:
        """The evaluations that each run made."""
        return self._stacked("evaluations", 0)

    @property
    def status(self) -> np.ndarray:
        """The number of each run's `Status`."""
        return self._stacked("status", Status.INTERRUPTED)

    @property
    def unfinished(self) -> np.ndarray:
        """Whether each run has yet to end."""
        return self._stacked("unfinished", True)

    def table(self) -> pd.DataFrame:
        """A row for each run: its `problem`, and the columns of `Sweep.table`."""
        return tables.by_problem({name: sweep.table() for name, sweep in self._started.items()})

    def summary(self, **options: Any) -> pd.DataFrame:
        """`Sweep.summary` of each problem, with the same options. A verdict holds within its problem."""
        return tables.by_problem({name: sweep.summary(**options) for name, sweep in self._started.items()})

    def ranking(
        self,
        *,
        evaluations: int | None = None,
        level: float = 0.05,
        tolerance: float = 1e-8,
        metric: str | None = None,
        maximize: bool | None = None,
    ) -> pd.DataFrame:
        """A row for each configuration, the best first: its mean rank over the problems, and a verdict.

        On each problem the configurations are ranked by the median of `Sweep.summary`. Friedman's test asks whether
        they differ at all, and sign tests against the best mean rank say which are worse.

        Args:
            evaluations: Where to compare the runs. By default, on each problem at the most that all were allowed.
            level: The most chance of calling any configuration worse that is not.
            tolerance: Values this close to a problem's `optimum` tie, as do those that reach the sweep's `target`.
            metric: What to compare instead, as in `Sweep.summary`.
            maximize: Whether more of the metric is better.
        """
        ranks = ranking.ranks(self.entries, evaluations, tolerance, metric, maximize)
        return tables.frame(self.configurations, 1, ranking.columns(ranks, level)).iloc[ranking.order(ranks)]

    def ecdf(self, targets: Any = None, *, optima: Any = None, per_variable: bool = False) -> pd.DataFrame:
        """The share of all (problem, seed, target) that each configuration has `reached`, at each step of its curve.

        Args:
            targets: Distances from the optimum. By default COCO's 51, from 100 down to 1e-8.
            optima: In place of the problems' own: a dict by name, or "best" for the best value of any run.
            per_variable: Whether to divide the evaluations by each problem's number of variables.
        """
        curves = ecdfs.curves(self.entries, targets, optima, per_variable)
        counts, shares = map(np.concatenate, zip(*curves, strict=True))
        rows = [len(steps) for steps, _ in curves]
        return tables.frame(self.configurations, rows, {"evaluations": counts, "reached": shares})

    def export(self, folder: archive.FilePath) -> None:
        """Write the histories in IOHprofiler's format, for `iohinspector`, into a new or empty folder.

        Problems named `"f8/1"`, `"f8/2"` and so on become instances of one function.
        """
        ioh.write(folder, self.entries, self.configurations)

    def save(self, path: archive.FilePath) -> None:
        """Write the whole study to a file, which `load` opens."""
        problems, blocks = {}, []
        for index, (name, (sweep, optimum, size)) in enumerate(self.entries.items()):
            problems[name] = {"optimum": optimum, "size": size, "sweep": sweep and sweep.about}
            blocks += sweep.plain_blocks(index * self.shape[1]) if sweep else []
        archive.write(path, {"study": problems, "blocks": blocks}, next(iter(self._started.values())).is_shared)
