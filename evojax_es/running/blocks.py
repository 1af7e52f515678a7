"""Many runs: grouped by the program that they share, cut into blocks, and spread over the cores."""

import collections
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, NamedTuple

import jax
import numpy as np

from evojax_es.core.algorithm import Algorithm
from evojax_es.running.engine import Job
from evojax_es.running.host import run_on_host
from evojax_es.running.lockstep import run_block
from evojax_es.running.preparation import Setup
from evojax_es.running.result import Result
from evojax_es_kernels import platform


class Block(NamedTuple):
    """Runs that go in lockstep."""

    places: np.ndarray  # each run's configuration and seed
    padded: int  # the number of runs that its program takes
    job: Job


class Outcome(NamedTuple):
    """A block's results, as NumPy arrays with a leading axis of runs."""

    places: np.ndarray
    results: Result


def run_all(setup: Setup, algorithms: Sequence[Algorithm], seeds: np.ndarray) -> list[Outcome]:
    """Run each resolved algorithm with each seed, given as its two words."""
    blocks = _plan(setup, algorithms, len(seeds))
    leaves = [[np.asarray(leaf) for leaf in jax.tree.leaves(algorithm)] for algorithm in algorithms]
    workers = 1 if setup.objective is None else min(platform.workers(), len(blocks))
    # Blocks take turns, and each gets an equal share of the time.
    seconds = setup.seconds / -(-len(blocks) // workers)
    cancelled = threading.Event()

    def run(block: Block) -> Outcome:
        configurations, seed_indices = np.resize(block.places, (block.padded, 2)).T
        columns = zip(*(leaves[index] for index in configurations), strict=True)
        algorithm = jax.tree.unflatten(jax.tree.structure(algorithms[configurations[0]]), map(np.array, columns))
        words = seeds[seed_indices]
        if block.padded == 1:
            algorithm, words = jax.tree.map(lambda array: array[0], (algorithm, words))
        if setup.objective is None:
            result = run_on_host(algorithm, block.job, setup.problem, words, seconds, setup.executor)
        else:
            result = run_block(algorithm, block.job, setup.objective, words, seconds, cancelled)
        rows = None if block.padded == 1 else slice(len(block.places))
        return Outcome(block.places, jax.tree.map(lambda array: np.asarray(array)[rows], result))

    if workers == 1:
        return [run(block) for block in blocks]
    with ThreadPoolExecutor(workers) as pool:
        try:
            futures = [pool.submit(platform.with_current_settings(run), block) for block in blocks]
            for future in as_completed(futures):
                future.result()
            return [future.result() for future in futures]
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)


def _plan(setup: Setup, algorithms: Sequence[Algorithm], seeds: int) -> list[Block]:
    """Blocks of one size for each program. The programs take turns, so that they compile side by side."""
    groups: dict[Any, list[int]] = collections.defaultdict(list)
    for index, algorithm in enumerate(algorithms):
        leaves, structure = jax.tree.flatten(algorithm)
        groups[structure, tuple((np.shape(leaf), np.result_type(leaf)) for leaf in leaves)].append(index)
    layout, turns = setup.task.layout, []
    # A bit takes less room than a number: packed in the search, and a byte in the objective.
    values_per_candidate = layout.count() - layout.count("bits") * 7 // 8
    for members in groups.values():
        algorithm = algorithms[members[0]]
        job = setup.job(algorithm).replace(in_turn=algorithm.uneven and platform.on_cpu())
        places = np.stack(np.meshgrid(members, range(seeds), indexing="ij"), axis=-1).reshape(-1, 2)
        values = (algorithm.searcher.batch_size + algorithm.searcher.initial_size) * values_per_candidate
        size = 1 if setup.objective is None else platform.block_size(len(places), values)
        starts = range(0, len(places), size)
        turns += [(turn, Block(places[start : start + size], size, job)) for turn, start in enumerate(starts)]
    return [block for _, block in sorted(turns, key=lambda turn: turn[0])]
