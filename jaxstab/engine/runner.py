"""Runs ranges of trials on every thread, and hands their values back in order."""

import collections
import functools
import math
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstab.core import random
from jaxstab.engine import hardware
from jaxstab.engine.batches import Batches, Chunk, Numbers
from jaxstab.engine.hardware import Device, Devices
from jaxstab.engine.program import Program
from jaxstab.engine.threads import Threads
from jaxstab.hosted import failures, waiting
from jaxstab.stats.summary import PROVISIONAL

_SECONDS_PER_CALL = 0.1  # long enough to hide dispatch, short enough to stop promptly
_SECOND_PASS_BATCH = 256  # on an accelerator, where it is wasted on all but the doubtful trials


class Job(NamedTuple):
    """Trials start, …, stop − 1 of the task that has the runner's program and these numbers."""

    numbers: list[Any]
    seed: int
    start: int
    stop: int


class Piece(NamedTuple):
    """Trials start, …, stop − 1 of the job at position `job`, or the error that ended that job."""

    job: int
    start: int
    stop: int
    values: Chunk | Exception


class Runner:
    """A program, compiled for some devices at a batch size that fits their memory.

    Args:
        program: What to run.
        batch_size: Trials that one thread computes side by side, or None to have it chosen.
        devices: Where to run, or None for all local devices.
        cores: The most CPU cores to use, or None for all.
        trials: The most trials that a job will have, if known. It caps an accelerator's batch.
        host_batch: The most trials in a batch, if they call the host.
        few: Whether `trials` are few and dear, so that they cap a CPU's batch too.
    """

    def __init__(
        self,
        program: Program,
        batch_size: int | None = None,
        devices: Devices = None,
        cores: int | None = None,
        *,
        trials: int = random.MOST_TRIALS,
        host_batch: int = 1,
        few: bool = False,
    ) -> None:
        chosen = hardware.choose_devices(devices, prefer_cpu=program.cost.calls_host)
        threads, platform = hardware.threads(chosen, cores), chosen[0].platform
        share = max(1, -(-trials // len(threads)))
        if platform == "cpu" and not few:  # so that one compilation serves every run
            share = random.MOST_TRIALS
        self._program = program
        self._first = Batches(program.loops(platform), threads, batch_size, share, host_batch)
        self._threads, self.memory = self._first.threads, self._first.memory
        self.device, self.threads = hardware.describe(self._threads), len(self._threads)
        self.working_memory = self._first.working_memory
        self._second: Batches | None = None
        self._starting_second = threading.Lock()
        self._numbers = Numbers([])

    @property
    def batch_size(self) -> int:
        return self._first.size

    @property
    def slots(self) -> int:
        """The calls that it keeps under way at once."""
        return self.threads * hardware.batch_limits(self._threads[0].platform).calls_in_flight

    def pieces(
        self, jobs: Sequence[Job], seconds: float = math.inf
    ) -> Generator[Piece, None, None]:
        """The values of each job in turn. No thread waits for a job to end before the next begins.

        Args:
            jobs: What to compute. One that raises ends there, and the others go on.
            seconds: Start no call after this long.
        """
        deadline, failed = time.monotonic() + seconds, set[int]()
        idle: queue.SimpleQueue[Device] = queue.SimpleQueue()
        slots = self._threads * hardware.batch_limits(self._threads[0].platform).calls_in_flight
        for device in slots:
            idle.put(device)

        def compute(job: int, numbers: Numbers, start: int, stop: int) -> Piece:
            device, seed = idle.get(), random.seed_words(jobs[job].seed)
            try:
                values = functools.partial(self._compute, device, numbers, seed, start, stop)
                return Piece(job, start, stop, self._despite_the_host(values, pool))
            except Exception as error:
                return Piece(job, start, stop, error)
            finally:
                idle.put(device)

        pool = Threads(len(slots), self._program.hosted)
        pending: collections.deque[futures.Future[Piece]] = collections.deque()
        calls = self._calls(jobs, failed, deadline)
        try:
            while True:
                # Two calls per slot, so that a thread never waits for this thread.
                while len(pending) < 2 * len(slots) and (call := next(calls, None)):
                    pending.append(pool.submit(compute, *call))
                if not pending:
                    return
                piece = _wait_for(pending.popleft())
                if piece.job not in failed:
                    if isinstance(piece.values, Exception):
                        failed.add(piece.job)
                    yield piece
        finally:
            pool.close()

    def _despite_the_host(self, compute: Callable[[], Chunk], pool: Threads) -> Chunk:
        """The values, with a mark on the failures that may be the machine's doing."""
        hosted = self._program.hosted
        before = failures.provisional(hosted)
        while True:
            try:
                values = compute()
                break
            except Exception as error:
                if pool.closed or not waiting.was_abandoned(error):  # or else another run did it
                    raise
        if failures.provisional(hosted) == before:
            return values
        return jax.tree.map(_provisional, values)

    def _calls(
        self, jobs: Sequence[Job], failed: set[int], deadline: float
    ) -> Iterator[tuple[int, Numbers, int, int]]:
        later = sum(job.stop - job.start for job in jobs)
        for position, (numbers, _, start, stop) in enumerate(jobs):
            self._numbers = self._numbers.followed_by(numbers)
            later -= stop - start
            while start < stop and position not in failed:
                size = self._next_size(later + stop - start)
                end = min(stop, start - start % self.batch_size + size)
                yield position, self._numbers, start, end
                if time.monotonic() > deadline:
                    return
                start = end

    def _compute(
        self, device: Device, numbers: Numbers, seed: np.ndarray, start: int, stop: int
    ) -> Chunk:
        """Trials start, …, stop − 1, with the doubtful ones from the second pass."""
        values, sure = self._first.compute(device, numbers, seed, start, stop)
        if sure is None or sure.all():
            return values
        second, values = self._second_pass(), jax.tree.map(np.array, values)
        doubtful = start + np.flatnonzero(~sure)
        for near in np.split(doubtful, 1 + np.flatnonzero(np.diff(doubtful) > second.size)):
            exact, _ = second.compute(device, numbers, seed, int(near[0]), int(near[-1]) + 1)
            for old, new in zip(jax.tree.leaves(values), jax.tree.leaves(exact), strict=True):
                old[near - start] = new[near - near[0]]
        return values

    def _second_pass(self) -> Batches:
        with self._starting_second:
            if self._second is None:
                platform = self._threads[0].platform
                most = 1 if platform == "cpu" else min(self.batch_size, _SECOND_PASS_BATCH)
                loops = self._program.loops(platform, exact=True)
                self._second = Batches(loops, self._threads, None, most)
            return self._second

    def _next_size(self, remaining: int) -> int:
        """Enough batches for a tenth of a second; fewer near the end, so threads end together."""
        timely = _SECONDS_PER_CALL / (self._first.seconds_each or _SECONDS_PER_CALL)
        fair_share = remaining / self.batch_size / (2 * len(self._threads))
        batches = max(1, int(min(timely, max(fair_share, timely / 32))))
        return min(batches * self.batch_size, self._first.capacity)


def _provisional(values: np.ndarray) -> np.ndarray:
    """The host knows no trial by its number, so every failure nearby is in doubt."""
    if values.dtype.kind != "f":
        return values
    return np.where(np.isnan(values), PROVISIONAL.astype(values.dtype), values)


def _wait_for(future: futures.Future[Piece]) -> Piece:
    while not future.done():  # on Windows, only a timed wait sees Ctrl-C
        futures.wait([future], timeout=_SECONDS_PER_CALL)
    return future.result()
