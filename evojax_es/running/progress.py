"""The progress bar."""

__lazy_modules__ = ["tqdm"]

import sys
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from evojax_es.core import uint64
from evojax_es.core.fields import check_choice
from evojax_es.loop.status import Status
from evojax_es.running.block import Block

_SECONDS_BEFORE_SHOWING = 2.0
_SECONDS_BETWEEN_UPDATES = 0.2
_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left{postfix}"


class Bar:
    """With `wanted=None`, it shows at a terminal or in a notebook, once the work has proved long."""

    def __init__(self, wanted: bool | None, is_shared: bool, shows_best: bool) -> None:
        wanted = check_choice("progress", wanted, options=(None, False, True))
        is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._shows = (is_watched if wanted is None else wanted) and not (is_shared and jax.process_index())
        self._next_update = time.perf_counter() + (0 if wanted else _SECONDS_BEFORE_SHOWING)
        self._bar: Any = None
        self._shows_best = shows_best
        self._ended: dict[Block, tuple[float, tuple[float, float]]] = {}

    def update(self, blocks: Sequence[Block], seconds_each: float, last: bool = False) -> None:
        """Show the share of the work that is done, and the best value so far."""
        if not self._shows or not (time.perf_counter() >= self._next_update or (last and self._bar is not None)):
            return
        standings = [self._standing(block, seconds_each) for block in blocks]
        share = sum(done for done, _ in standings) / sum(len(block.places) for block in blocks)
        if self._bar is None:
            self._bar = tqdm(total=1.0, initial=share, bar_format=_FORMAT, miniters=0, mininterval=0, smoothing=0.1)
        task, (violation, value) = blocks[0].job.task, min(best for _, best in standings)
        if self._shows_best and not task.has_front and violation < np.inf:
            text = (
                f"least violation {violation:.3g}" if violation else f"best {-value if task.maximize[0] else value:.7g}"
            )
            self._bar.set_postfix_str(text, refresh=False)
        self._bar.update(min(share, 1.0) - self._bar.n)
        self._next_update = time.perf_counter() + _SECONDS_BETWEEN_UPDATES
        if last:
            self._bar.close()

    def _standing(self, block: Block, seconds: float) -> tuple[float, tuple[float, float]]:
        """How many runs' worth of work is done, and the best (violation, minimized value)."""
        result, runs, count = block.result, block.runs, len(block.places)
        if result is not None:
            if block not in self._ended:
                sign = -1 if block.job.task.maximize[0] else 1
                self._ended[block] = count, _least(result.violation, sign * np.asarray(result.f))
            return self._ended[block]
        if runs is None:
            return 0, (np.inf, np.inf)
        progress, limits = runs.progress, block.job.limits
        counts, generation, status, best = jax.device_get(
            (progress.counts, progress.generation, progress.status, progress.monitor.best)
        )
        shares = [uint64.read(counts)[..., 0] / uint64.read(limits.evaluations)]
        shares += [generation / max(uint64.read(limits.generations), 1), status != Status.RUNNING]
        share = max(np.mean(np.max(shares, axis=0)), block.seconds_spent / seconds)
        violation = np.zeros_like(best.objectives) if best.violation is None else best.violation
        return count * share, _least(violation, best.objectives)


def _least(violation: Any, values: Any) -> tuple[float, float]:
    return min(zip(np.ravel(violation).tolist(), np.ravel(values).tolist(), strict=False))
