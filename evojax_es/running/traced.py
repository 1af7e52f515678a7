"""A whole run with no return to the host, for use under `jit` and `vmap`."""

from typing import Any

import jax
import numpy as np

from evojax_es.core.algorithm import Algorithm
from evojax_es.core.fields import is_traced
from evojax_es.loop import lockstep, tracking
from evojax_es.loop.evaluators import Evaluators
from evojax_es.loop.result import Result
from evojax_es.running.setup import Setup


def to_the_end(setup: Setup, algorithm: Algorithm, seed_words: Any) -> Result:
    """Every stage is compiled, since it is not known which the run will reach."""
    algorithm = jax.tree.map(lambda leaf: leaf if is_traced(leaf) else np.asarray(leaf), algorithm)
    job, evaluators, tracker = setup.job(algorithm), Evaluators(setup.traced, algorithm, setup.most_at_once), None
    runs = lockstep.start(algorithm, job, evaluators.for_rows(setup.first_rows(algorithm)), seed_words)
    for stage in algorithm.stages:
        runs = lockstep.with_room(algorithm, job, runs, stage.stop)
        if setup.track:
            tracker = setup.tracker_for(job, runs)
            runs = tracking.with_slots(tracker.program.outputs, runs)
        runs = lockstep.advance(algorithm, job, evaluators.for_stage(stage), tracker, runs, None, stage)
    if algorithm.closing_phases:
        runs = lockstep.close(algorithm, job, evaluators.for_closing(), tracker, runs)
    return lockstep.finish(algorithm, job, evaluators.for_answer(job, runs), seed_words, runs)
