"""A block as plain data: its results, and all that it needs to go on."""

from typing import Any

import jax
import numpy as np

from evojax_es.core import uint64
from evojax_es.core.arrays import by_path, map_arrays
from evojax_es.core.extras import Extras
from evojax_es.loop import lockstep, tracking
from evojax_es.loop.opening import result_from
from evojax_es.running import hosts
from evojax_es.running.block import Block
from evojax_es.storage import templates

# The result has the algorithm's own state, which is most of a run.
_IN_THE_RESULT = ".progress.search"


def record(block: Block) -> dict[str, Any]:
    """All that `restore` needs."""
    # In this order: another thread may be at work, and it sets the result last.
    result, runs, extras = block.result, block.runs, block.job.task.extras
    assert runs is not None
    books = {path: leaf for path, leaf in by_path(runs).items() if not path.startswith(_IN_THE_RESULT)}
    resume = {
        "books": block.unpadded(hosts.fetched(books)),
        "phases": block.algorithm.room(runs.progress.search),
        "tracked": list(runs.log.tracked),
        "extras": extras and (extras.skeleton, list(map(np.zeros, extras.shapes, extras.dtypes))),
        "padded": block.padded,
        "seconds": block.seconds_spent,
        "ended_under": result and ("the callback" if block.is_halted else repr(block.setup.budget)),
    }
    return {"places": block.places, "result": block.unpadded(result or block.so_far(runs)).plain(), "resume": resume}


def part(stored: dict[str, Any], is_taken: np.ndarray) -> list[dict[str, Any]]:
    """The record of these of its runs, if there are any."""
    if is_taken.all() or not is_taken.any():
        return [stored] if is_taken.any() else []
    rows = stored["places"], stored["result"], stored["resume"]["books"]
    places, result, books = map_arrays(lambda array: array[is_taken], rows)
    return [{"places": places, "result": result, "resume": stored["resume"] | {"books": books, "padded": len(places)}}]


def restore(block: Block, stored: dict[str, Any]) -> None:
    """Take up a record, under the present budget."""
    setup, resume = block.setup, stored["resume"]
    if resume["tracked"] and setup.track is None:
        raise tracking.lost(resume["tracked"])
    if setup.problem.host and resume["extras"]:
        skeleton, arrays = resume["extras"]
        block.expect(Extras.of(skeleton, arrays, 0))
    blank = block.blank(phases=resume["phases"], tracked=resume["tracked"])
    with setup.context():
        like = jax.eval_shape(lockstep.finish, block.algorithm, block.job, None, block.seed_words, blank)
    plain, books = map_arrays(lambda array: array[block.rows, ...], (stored["result"], resume["books"]))
    result = result_from(plain, like)
    search = {_IN_THE_RESULT + path: leaf for path, leaf in by_path(result.state.search).items()}
    runs = block.runs = templates.overlay(blank, books | search)
    block.seconds_spent = resume["seconds"]
    if resume["ended_under"] == repr(setup.budget) and (resume["tracked"] or setup.track is None):
        block.result = result
        return
    if result.record:
        record = result.record._replace(arrays=setup.task.layout.form.arrays(result.record.arrays))
        block.take_up(record, int(runs.progress.generation))
    for index, name in enumerate(("evaluations", "generations")):
        if (made := uint64.read(runs.progress.counts)[..., index].max()) > uint64.read(getattr(block.job.limits, name)):
            raise ValueError(f"the checkpoint has made {made:,} {name}, beyond this budget: ask for at least as many")
    block.runs = block.call(lockstep.reconsider, block.algorithm, block.job, runs)
