"""Which of a checkpoint's runs a call asks for. The others stay in the file.

A run is known by its problem's name, its algorithm's digest and its seed.
"""

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from evojax_es.core import uint64
from evojax_es.core.arrays import map_arrays
from evojax_es.running.checkpoints import identity, records
from evojax_es.running.checkpoints.file import UNNAMED
from evojax_es.running.checkpoints.ownership import Ownership, Refusal
from evojax_es.running.plan import Plan

Record = dict[str, Any]


class Ledger:
    """Making one checks that the file is this job's. `asked` has the stored blocks, at their places in this plan."""

    def __init__(self, plan: Plan, call: str) -> None:
        file = plan.setup.checkpoint
        assert file is not None
        self._plan, self._is_a_sweep, content = plan, call == "sweep", file.content or {"blocks": []}
        if "problems" in content and not self._is_a_sweep:
            raise Refusal(file.path, f"another {identity.CALL}", "use another path")
        if file.headers and (UNNAMED in file.headers) != (plan.setup.name == UNNAMED):
            whose = "one problem without a name" if UNNAMED in file.headers else "named problems"
            way = (
                ". A lone problem shares a file with named ones only if it has no version, and is just one of them"
                * self._is_a_sweep
            )
            raise Refusal(file.path, whose, "use another path" + way)
        self.ownerships = {setup: Ownership(setup, plan.seeds, call) for setup in plan.setups}
        self._headers, self._probed = dict(file.headers), dict[int, Record]()
        self._known = list(_configurations(plan)) if self._is_a_sweep else []
        self.asked: list[Record] = []
        self._spare: list[Record] = []
        if "problems" in content:
            self._sort(content["blocks"] + content["spare"], content["configurations"])
        elif content["blocks"]:
            # A run, or a sweep of format 1, which must be the very same.
            self.asked = content["blocks"]

    def _sort(self, stored: list[Record], configurations: list[tuple[Any, ...]]) -> None:
        count, self._known = len(self._known), list(dict.fromkeys(self._known + configurations))
        indices = {configuration: index for index, configuration in enumerate(self._known)}
        moved = np.array([indices[configuration] for configuration in configurations])
        columns = {seed: column for column, seed in enumerate(uint64.read(self._plan.seeds).tolist())}
        for record in stored:
            seeds = [columns.get(seed, -1) for seed in record["result"]["seed"].tolist()]
            places = np.stack([moved[record["places"][:, 0]], seeds], axis=1)
            is_asked = (places[:, 0] < count) & (places[:, 1] >= 0)
            self.asked += records.part(record | {"places": places}, is_asked)
            self._spare += records.part(record | {"places": places}, ~is_asked)

    def content(self, blocks: list[Record]) -> dict[str, Any]:
        """For the file, given the records of this call."""
        firsts: dict[int, tuple[Record, int]] = {}
        for record in reversed(blocks):
            problems, rows = np.unique(self._plan.problem_of(record["places"][:, 0]), return_index=True)
            firsts |= {problem: (record, row) for problem, row in zip(problems.tolist(), rows, strict=True)}
        for problem, (record, row) in firsts.items():
            # Probes follow the answer, which stays once its block has ended.
            if self._probed.get(problem) is not record:
                setup, answer = self._plan.setups[problem], _from_row(record["result"]["x"], row)
                self._headers[setup.name], self._probed[problem] = self.ownerships[setup].header(answer), record
        if not self._is_a_sweep:
            return self._headers[UNNAMED] | {"blocks": blocks}
        return {"problems": self._headers, "configurations": self._known, "blocks": blocks, "spare": self._spare}


def _from_row(tree: Any, row: int) -> Any:
    return map_arrays(lambda array: array[row:], tree)


def _configurations(plan: Plan) -> Iterator[tuple[str, str, int]]:
    """The problem's name, the algorithm's digest, and how often both came before."""
    for setup in plan.setups:
        seen: collections.Counter[str] = collections.Counter()
        for algorithm, _ in setup.configurations:
            digest = identity.digest(algorithm.resolve(setup.task))
            yield setup.name, digest, seen[digest]
            seen[digest] += 1
