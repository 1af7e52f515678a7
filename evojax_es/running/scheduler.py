"""Run every block to its budget, on every core, device or host, with the callback, the bar and the checkpoint."""

import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import Any

import jax

from evojax_es.evaluation.processes import Processes
from evojax_es.loop.budget import ENDLESS
from evojax_es.loop.job import Runs
from evojax_es.loop.status import Status
from evojax_es.running import hosts, interrupts, sharing
from evojax_es.running.block import SECONDS_BETWEEN_RETURNS, Block
from evojax_es.running.checkpoints import file as checkpoints
from evojax_es.running.checkpoints import records
from evojax_es.running.checkpoints.ledger import Ledger
from evojax_es.running.plan import Plan
from evojax_es.running.progress import Bar
from evojax_es_kernels import platform

_SIGNAL = "a signal"


class Scheduler:
    """Hosts that share a job are dealt its blocks, or else run one program and decide together."""

    def __init__(self, plan: Plan, progress: bool | None, about: dict[str, Any] | None) -> None:
        """`about` is what a file says of a sweep, and `None` for a run."""
        self._plan, self._about_sweep, self._file = plan, about, plan.setup.checkpoint
        call, is_shared = "sweep" if about else "run", sharing.is_shared(plan.setup, bool(about))
        self._bar, workers = (
            Bar(progress, is_shared, shows_best=len(plan.setups) == 1),
            sharing.workers_of(plan.setup, bool(about)),
        )
        for setup in plan.setups if is_shared else ():
            sharing.check_same_job(setup, plan.seeds, call)
        self._deals_blocks = hosts.are_several(workers)
        self._signalled = threading.Event()
        if self._deals_blocks and plan.setup.callback:
            raise ValueError("a sweep over several hosts takes no callback, since no host sees it whole: use track")
        self._ledger = Ledger(plan, call) if self._file else None
        self._blocks = plan.blocks(len(workers), self._ledger.asked if self._ledger else [])
        # Blocks take turns, and each gets an equal share of the time.
        self._turns = -(-len(self._blocks) // len(workers))
        self._seconds = plan.setup.seconds / self._turns
        self._theirs: dict[bytes, dict[str, Any]] = {}  # the other hosts' latest records, by their first runs
        if self._deals_blocks:
            owners = [workers[index % len(workers)].process_index for index in range(len(self._blocks))]
            pairs = [(block, owner == jax.process_index()) for block, owner in zip(self._blocks, owners, strict=True)]
            self._theirs = {b.places[0].tobytes(): records.record(b) for b, is_mine in pairs if not is_mine and b.runs}
            self._blocks = [block for block, is_mine in pairs if is_mine]
            workers = [device for device in workers if device.process_index == jax.process_index()]
        self._workers, self._stop = workers[: len(self._blocks)], threading.Event()
        self._whole_memory, self._splitting = threading.Lock(), threading.Lock()
        self._records: dict[Block, dict[str, Any]] = {}  # of the ended blocks
        self._next: dict[Block, Block] = {}

    def run(self, wrap: Callable[[list[Block], Status], Any]) -> Any:
        """Work off all blocks, and wrap them up. Whatever ends the work, its exception and the checkpoint have that."""
        waiting = [block for block in self._blocks if block.result is None]
        put_off = self._signalled if self._plan.setup.is_one_program_of_hosts or self._deals_blocks else None

        def so_far(_: BaseException) -> Any:
            return wrap(started, Status.INTERRUPTED) if (started := self._all_started()) else None

        try:
            with interrupts.with_result(so_far), interrupts.handled(put_off):
                self._call_back(wrap)
                self._work_off(ENDLESS)
        finally:
            if self._file and (waiting or self._deals_blocks) and any(block.runs for block in self._blocks):
                self._file.save(self._content)
            if self._blocks:
                self._bar.update(self._blocks, self._seconds, last=True)
        return wrap(self._all_started(), Status.INTERRUPTED)

    def _call_back(self, wrap: Callable[[list[Block], Status], Any]) -> None:
        """Bring all runs to each `every`-th generation in turn, until they have ended or the callback stops them."""
        callback, every = self._plan.setup.callback, self._plan.setup.every
        while callback and (waiting := [block for block in self._blocks if block.result is None]):
            until = min(
                (int(min(block.generations(of_the_running=True).min() for block in waiting)) // every + 1) * every,
                ENDLESS,
            )
            ended = {block for block in self._blocks if block.result}
            self._work_off(until)
            is_reached = any(block.generations().max() >= until for block in self._blocks if block not in ended)
            if not is_reached:
                continue
            so_far, before = wrap(self._all_started(), Status.RUNNING), time.perf_counter()
            has_raised, is_halted = True, False
            try:
                has_raised, is_halted = False, bool(callback(so_far))
            finally:
                share = (time.perf_counter() - before) / self._turns
                has_raised, is_halted, share = self._agreed(has_raised, is_halted, share)
            if has_raised:
                raise RuntimeError("the callback raised an exception on another host")
            for block in self._blocks:
                if block.result is None:
                    block.is_halted, block.seconds_spent = is_halted, block.seconds_spent + share
            if is_halted:
                return

    def _agreed(self, *values: Any) -> tuple[Any, ...]:
        """In one program of several hosts, the greatest of each value over the hosts."""
        if not self._plan.setup.is_one_program_of_hosts:
            return values
        return tuple(map(max, zip(*hosts.gather("a decision", values), strict=True)))

    def _work_off(self, until: int) -> None:
        waiting, self._stop = [block for block in self._blocks if block.result is None], threading.Event()
        # A compiler at work would take from the seconds of a timed run. Another device has programs of its own.
        may_prepare = len(set(self._workers)) == 1 and self._seconds == math.inf
        self._next = dict(zip(waiting, waiting[len(self._workers) :], strict=False)) if may_prepare else {}
        if len(self._workers) > 1 or self._deals_blocks:
            return self._side_by_side(waiting, until)
        for block in waiting:
            self._work(block, until, self._workers[0], self._tick)

    def _all_started(self) -> list[Block]:
        started = [block for block in self._blocks if block.result or block.runs]
        return started + [self._plan.restored(record) for record in self._theirs.values()]

    def _work(self, block: Block, until: int, device: Any, tick: Callable[[], None], alone: bool = False) -> None:
        block.sharers = 1 if alone else self._workers.count(device)
        block.ownership = self._ledger.ownerships[block.setup] if self._ledger else None
        # The workers may be those of another problem.
        own = block.setup.devices and (device if device in block.setup.devices else block.setup.device)
        try:
            with jax.default_device(own or jax.config.jax_default_device):
                self._prepare_next(block)
                block.work(self._seconds, until, self._stop, tick)
            if block.result and self._about_sweep:
                block.leave_the_device(keep_runs=bool(self._file) or self._deals_blocks)
            else:
                # A program fails only when it is waited for.
                jax.block_until_ready(block.result)
        except Exception as error:
            # Only our own check is sure to have refused on every host.
            is_one_program = self._plan.setup.is_one_program_of_hosts
            if not (isinstance(error, MemoryError) if is_one_program else platform.is_out_of_memory(error)):
                raise
            block.result = None
            if block.padded == block.sharers == 1:
                raise
            block.runs = _salvaged(block.runs)
        else:
            return tick()
        # The objective, or a population that grew, needs more room than the first candidates let on.
        if block.padded == 1:
            with self._whole_memory:
                return self._work(block, until, device, tick, alone=True)
        pieces = self._plan.split(block)
        with self._splitting:
            # In one step, since another thread may be saving them.
            self._blocks = [other for other in self._blocks if other is not block] + pieces
        for piece in pieces:
            self._work(piece, until, device, tick)

    def _prepare_next(self, block: Block) -> None:
        """Compile for the block that will take this one's place, once this one's own programs are under way."""
        following = self._next.pop(block, None)
        if (
            following
            and not following.runs
            and following.job is not block.job
            and following.setup.devices == block.setup.devices
        ):
            for one in (following,) if block.runs else (block, following):
                one.prepare()

    def _side_by_side(self, waiting: list[Block], until: int) -> None:
        free: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for device in self._workers:
            free.put(device)

        def work(block: Block) -> None:
            device = free.get()
            try:
                self._work(block, until, device, lambda: None)
            finally:
                free.put(device)

        has_heard = ""  # why another host has stopped
        with ThreadPoolExecutor(max(len(self._workers), 1)) as pool:
            try:
                pending = {pool.submit(platform.with_current_settings(work), block) for block in waiting}
                exchanged_at = time.perf_counter()
                while True:
                    ended, pending = wait(pending, SECONDS_BETWEEN_RETURNS, FIRST_COMPLETED)
                    for future in ended:
                        future.result()
                    self._tick()
                    if not self._deals_blocks:
                        if not pending:
                            return
                    elif not pending or time.perf_counter() - exchanged_at > checkpoints.SECONDS_BETWEEN_SAVES:
                        is_done, has_heard = self._exchange(is_done=not pending)
                        if has_heard:
                            raise (
                                KeyboardInterrupt
                                if has_heard == _SIGNAL
                                else RuntimeError(f"another host: {has_heard}")
                            )
                        if is_done:
                            return
                        exchanged_at = time.perf_counter()
            except BaseException as error:
                self._stop.set()
                # The threads hear of no signal, and would see their generations through, however long that takes.
                for setup in self._plan.setups if isinstance(error, KeyboardInterrupt) else ():
                    if isinstance(setup.executor, Processes):
                        setup.executor.close()
                pool.shutdown(cancel_futures=True)
                if self._deals_blocks:
                    # Or the others would wait for ever. Once all have stopped, they share their last work.
                    if not has_heard:
                        self._exchange(True, _SIGNAL if isinstance(error, KeyboardInterrupt) else repr(error))
                    self._exchange(True)
                raise

    def _exchange(self, is_done: bool, stopped_by: str = "") -> tuple[bool, str]:
        """Tell the other hosts what is new here, and hear theirs. Returns whether all are done, and why any stopped."""
        news = [b for b in list(self._blocks) if b not in self._records and (b.result or (self._file and b.runs))]
        messages = hosts.gather(
            "the exchange of results",
            {"done": is_done, "stopped_by": stopped_by, "records": list(map(self._record, news))},
        )
        for host, message in enumerate(messages):
            if host != jax.process_index():
                self._theirs |= {record["places"][0].tobytes(): record for record in message["records"]}
        if self._file and not jax.process_index() and any(block.runs for block in self._blocks):
            # Only what the others have heard of counts as ended here, or they would never hear of it.
            self._file.save(lambda: self._content(lambda block: self._records.get(block) or records.record(block)))
        return all(message["done"] for message in messages), max(message["stopped_by"] for message in messages)

    def _tick(self) -> None:
        blocks = list(self._blocks)
        if blocks:
            self._bar.update(blocks, self._seconds)
        ended, is_due = [block for block in blocks if block.result], False
        if self._file and not self._deals_blocks and len(ended) < len(blocks) and any(block.runs for block in blocks):
            is_due = self._file.is_due(any(block not in self._records for block in ended))
        is_signalled, is_due = self._agreed(self._signalled.is_set(), is_due)
        if is_signalled:
            raise KeyboardInterrupt
        if self._file and is_due:
            self._file.save(self._content)

    def _record(self, block: Block) -> dict[str, Any]:
        record = self._records.get(block) or records.record(block)
        if record["resume"]["ended_under"]:
            self._records[block] = record
        return record

    def _content(self, record: Callable[[Block], dict[str, Any]] | None = None) -> dict[str, Any]:
        mine = [(record or self._record)(block) for block in list(self._blocks) if block.runs]
        assert self._ledger is not None
        return self._ledger.content(mine + list(self._theirs.values())) | (self._about_sweep or {"sweep": None})


def _salvaged(runs: Runs | None) -> Runs | None:
    """On the host, to leave the device room, unless the program that failed was to make them."""
    try:
        return jax.device_get(runs)
    except jax.errors.JaxRuntimeError:
        return None
