"""A checkpoint knows its objective by what it gives at a few points, which are evaluated again on resuming."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evojax_es.core import points
from evojax_es.core.arrays import is_key
from evojax_es.core.comparison import EQUALITY_TOLERANCE, Evaluation
from evojax_es.core.layout import Layout, Variables
from evojax_es.core.node import describe
from evojax_es.evaluation.batch import as_received
from evojax_es.evaluation.compiled import Evaluator
from evojax_es.running.setup import Setup
from evojax_es_kernels import bits, random
from evojax_es_kernels.platform import compiled

_MOST_POINTS, _MOST_VALUES = 32, 2**16  # of each kind
_FIXED_KEY = np.zeros(2, np.uint32)


class Probe(NamedTuple):
    """A point, the words of the key that it was evaluated with, and all that the objective gave."""

    arrays: list[Any]
    key: np.ndarray
    values: np.ndarray


class Probes:
    """Of a traced objective, random points, the answer and points near it. Of a host one, two that it evaluated."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._lock = setup, threading.Lock()
        self._fixed: list[Probe] = []
        self._best: list[Probe] = []

    def restore(self, stored: list[dict[str, Any]]) -> None:
        """Take up what `plain` gave."""
        self._fixed, self._best = ([*_unstacked(part)] for part in stored)

    def plain(self, answer: Any) -> list[dict[str, Any]]:
        """The probes for a file, given the arrays of an answer."""
        setup = self._setup
        if not setup.problem.host:
            # The answer, and points ever farther from it: a changed limit shows only there.
            count = _count(setup.task.layout)
            self._best = self._between(answer, np.r_[0, np.geomspace(1e-3, 0.7, count - 1)])
            self._fixed = self._fixed or self._between(answer, np.ones(count))
        return [_stacked(part) for part in (self._fixed, self._best)]

    def anywhere(self) -> list[dict[str, Any]]:
        """As `plain`, before there is an answer: at random points, of which a host objective gets one."""
        count = 1 if self._setup.problem.host else _count(self._setup.task.layout)
        return [_stacked(self._between(None, np.ones(count))), {}]

    def _between(self, answer: list[Any] | None, shares: np.ndarray) -> list[Probe]:
        layout = self._setup.task.layout
        with self._setup.context():
            answer = answer and as_received(layout, [None if array is None else array[None] for array in answer])
            arrays = jax.device_get(_toward_random_points(layout, answer, shares))
        return [self.at(_row(arrays, row)) for row in range(len(shares))]

    def observe(self, columns: Sequence[Any], key: Any, values: Evaluation) -> None:
        """Take in a batch that a host objective has evaluated."""
        columns = self._setup.task.layout.without_fixed(columns)
        table, words = _flat(values.replace(aux=None)), _FIXED_KEY if key is None else np.asarray(random.words_of(key))
        losses = self._losses(table, values)
        best = Probe(_row(columns, row := int(np.lexsort(losses.T[::-1])[0])), words, table[row])
        with self._lock:
            if not self._fixed or not np.isfinite(self._fixed[0].values).any():
                self._fixed = [best]
            elif not self._best or self._is_better(best, values):
                self._best = [best]

    def _losses(self, table: np.ndarray, form: Evaluation) -> np.ndarray:
        """Each row's violation, and its first objective to minimize."""
        ends = np.cumsum([sum(np.size(leaf[0]) for leaf in jax.tree.leaves(part)) for part in vars(form).values()])
        objectives, constraints, equalities = np.split(table, ends[:2], axis=1)
        violation = np.maximum(np.hstack([constraints, abs(equalities) - EQUALITY_TOLERANCE]), 0).sum(axis=1)
        losses = np.stack([violation, objectives[:, 0] * (-1 if self._setup.task.maximize[0] else 1)], axis=1)
        return np.where(np.isnan(losses).any(axis=1, keepdims=True), np.inf, losses)

    def _is_better(self, probe: Probe, form: Evaluation) -> bool:
        if probe.values.shape != (held := self._best[0].values).shape:
            return bool(np.isfinite(probe.values).any())
        new, old = self._losses(np.stack([probe.values, held]), form).tolist()
        return new < old

    def at(self, arrays: Sequence[Any], words: Any = _FIXED_KEY) -> Probe:
        """Evaluate one point."""
        setup, batch = self._setup, [None if array is None else np.asarray(array)[None] for array in arrays]
        if setup.problem.host:
            key = random.key_of(words) if setup.task.stochastic else None
            # A host objective's `aux` may well be a time or a count of calls.
            return Probe(_row(batch, 0), words, _flat(setup.on_host(batch, key, setup.carry).replace(aux=None))[0])
        with setup.context():
            batch, rows = as_received(setup.task.layout, batch), setup.resolve(setup.configurations[0][0]).batch_size
            evaluator = setup.traced.evaluator([1]).replace(updates=setup.traced.evaluator([], [rows]).updates)
            return Probe(
                _row(batch, 0), words, _flat(_evaluate(evaluator, setup.task.layout, batch, words, setup.carry))[0]
            )

    def difference(self) -> str | None:
        """Where the objective no longer gives the stored values, if anywhere."""
        problem, stored = self._setup.problem, self._best + self._fixed
        again = [self.at(probe.arrays, probe.key).values for probe in stored]
        # A simulator that sometimes crashes may do so now, or have done so then. One success on both sides will do.
        valid = [i for i, new in enumerate(again) if np.isfinite(new).any() and np.isfinite(stored[i].values).any()]
        if valid and (problem.catch or problem.timeout or self._setup.executor):
            stored, again = [stored[i] for i in valid], [again[i] for i in valid]
        return difference(self._setup.task.layout, stored, again)


def difference(layout: Layout, stored: Sequence[Probe], again: Sequence[np.ndarray], slack: float = 1) -> str | None:
    """The first of these probes whose new values are not the old ones but for rounding, in words."""
    sizes = np.ma.masked_invalid(
        [abs(probe.values) for probe in stored if probe.values.shape == stored[0].values.shape]
    )
    # Near an optimum of 0, rounding is large beside the value itself.
    floor = np.minimum(np.ma.median(sizes, axis=0).filled(0), 1) if stored else 0
    with np.errstate(over="ignore"):
        is_float32 = all(np.array_equal(p.values, p.values.astype(np.float32), equal_nan=True) for p in stored)
    tolerance = slack * (2e-6 if is_float32 else 1e-11)
    for probe, new in zip(stored, again, strict=True):
        if not _agree(probe.values, new, tolerance, floor):
            x, before, now = layout.assemble(probe.arrays), _text(probe.values), _text(new)
            return f"at x = {describe(x)} it gave {before}, and now it gives {now}"
    return None


def _agree(old: np.ndarray, new: np.ndarray, tolerance: float, floor: Any) -> bool:
    if old.shape != new.shape:
        return not np.isfinite(old).any() and not np.isfinite(new).any()
    with np.errstate(invalid="ignore"):
        are_counts = (old == np.round(old)) & (new == np.round(new)) & (abs(old) < 2**23)
        is_close = abs(new - old) <= tolerance * (abs(old) + (floor if np.shape(floor) == old.shape else 0))
    return bool(np.all((old == new) | (np.isnan(old) & np.isnan(new)) | (is_close & np.isfinite(old) & ~are_counts)))


def answer_of(layout: Layout, x: Any, objectives: int) -> list[Any]:
    """The arrays of one point among the answers of a block's runs."""
    place = (0,) * (1 + (objectives > 1))
    point = jax.tree.map(lambda leaf: leaf[place] if hasattr(leaf, "dtype") else leaf, x)
    return _row(points.check_batch(layout.replace(form=layout.form._replace(labels=())), point, "x", single=True), 0)


def _text(values: np.ndarray) -> str:
    return repr(values.item()) if values.size == 1 else np.array2string(values, precision=15, threshold=20)


def _row(arrays: Sequence[Any], row: int) -> list[Any]:
    return [None if array is None else np.array(array[row]) for array in arrays]


def _flat(values: Evaluation) -> np.ndarray:
    return np.hstack([np.asarray(part, float).reshape(len(part), -1) for part in jax.tree.leaves(values)])


def _stacked(probes: Sequence[Probe]) -> dict[str, Any]:
    """A file pays for each array."""
    return jax.tree.map(lambda *rows: np.stack(rows), *probes)._asdict() if probes else {}


def _unstacked(stored: dict[str, Any]) -> list[Probe]:
    rows = range(len(stored.get("key", ())))
    return [Probe(_row(stored["arrays"], row), stored["key"][row], stored["values"][row]) for row in rows]


def _count(layout: Layout) -> int:
    return int(np.clip(_MOST_VALUES // layout.count(), 1, _MOST_POINTS))


@compiled()
def _toward_random_points(layout: Layout, answer: list[Any] | None, shares: Any) -> list[Any]:
    """Each this share of the way from the answer: along a line for reals, and by that chance for the others."""
    key, share = random.key_of(jnp.asarray(_FIXED_KEY)), shares[:, None]
    there, mixed = layout.sample(key, len(shares)), {}
    here = there if answer is None else layout.encode(answer)
    for kind in layout.kinds:
        one, other = getattr(here, kind), getattr(there, kind)
        chance = jnp.where(share > 0, jnp.maximum(share, 2 / layout.count(kind)), 0)
        is_taken = random.uniform(key, (len(shares), layout.count(kind)), stream=9) < chance
        if kind == "bits":
            mixed[kind] = bits.blend(one, other, bits.pack(is_taken))
        elif kind == "categorical":
            mixed[kind] = jnp.where(is_taken, other, one)
        else:
            move = share * (other.astype(float) - one.astype(float))
            whole = jnp.where(is_taken, jnp.sign(move) * jnp.ceil(abs(move)), 0)
            mixed[kind] = one + (move if kind == "real" else whole).astype(one.dtype)
    return layout.without_fixed(layout.decode(layout.confine(Variables(**mixed))))


@compiled()
def _evaluate(evaluator: Evaluator, layout: Layout, arrays: list[Any], words: Any, carry: Any) -> Evaluation:
    """In place of `aux`, the sums of its arrays, and of the carry after a generation of this one candidate."""
    values = evaluator.on_arrays(layout, arrays, words, carry)
    alike = [jax.tree.map(partial(jnp.repeat, repeats=rows, axis=0), values) for rows in evaluator.updates]
    others = jax.tree.leaves((values.aux, [evaluator.next_carry(carry, one) for one in alike]))
    return values.replace(aux=[jnp.sum(abs(leaf.astype(float)))[None] for leaf in others if not is_key(leaf)])
