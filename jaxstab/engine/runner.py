"""Runs ranges of trials on every thread, and hands their values back in order."""

import collections
import math
import queue
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstab.core import random
from jaxstab.engine import hardware
from jaxstab.engine.hardware import Device, Devices
from jaxstab.engine.program import Loop, Program

Chunk = Any  # the NumPy arrays that a trial gives, with a first axis for the trials

_SECONDS_PER_CALL = 0.1  # long enough to hide dispatch, short enough to stop promptly
_USABLE_SHARE = 0.8  # of free memory
_SHRINK = "Lower n, d, steps, probes or test_size"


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
        self._threads = hardware.threads(hardware.choose_devices(devices), cores)
        self._program = program
        if few:
            trials = -(-trials // len(self._threads))
        elif self._threads[0].platform == "cpu":  # so that one compilation serves every run
            trials = random.MOST_TRIALS
        self.batch_size, self.memory = self._fit_to_memory(batch_size, trials, host_batch)
        self.device, self.threads = hardware.describe(self._threads), len(self._threads)
        self._loops = self._compile(self.batch_size)
        self.working_memory = self._loops[self._threads[0]].working_memory
        self._numbers: list[Any] = []
        self._placed: dict[Device, list] = {}
        self._shrinking = threading.Lock()
        self._seconds_per_batch: float | None = None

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

        def compute(job: int, placed: dict[Device, list], start: int, stop: int) -> Piece:
            device, seed = idle.get(), random.seed_words(jobs[job].seed)
            try:
                return Piece(
                    job, start, stop, self._compute(device, placed[device], seed, start, stop)
                )
            except Exception as error:
                return Piece(job, start, stop, error)
            finally:
                idle.put(device)

        pool = futures.ThreadPoolExecutor(len(slots), "jaxstab")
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
            pool.shutdown(wait=False, cancel_futures=True)

    def _calls(
        self, jobs: Sequence[Job], failed: set[int], deadline: float
    ) -> Iterator[tuple[int, dict[Device, list], int, int]]:
        later = sum(job.stop - job.start for job in jobs)
        for position, (numbers, _, start, stop) in enumerate(jobs):
            self._place(numbers)
            later -= stop - start
            while start < stop and position not in failed:
                size = self._next_size(later + stop - start)
                end = min(stop, start - start % self.batch_size + size)
                yield position, self._placed, start, end
                if time.monotonic() > deadline:
                    return
                start = end

    def _place(self, numbers: list[Any]) -> None:
        """Copy to the devices only what differs from the last job: a table is copied once."""
        kept = [
            new is old
            for new, old in zip(numbers, self._numbers or [None] * len(numbers), strict=True)
        ]
        self._placed = {
            device: [
                self._placed[device][place] if kept[place] else self._program.place(number, device)
                for place, number in enumerate(numbers)
            ]
            for device in self._loops
        }
        self._numbers = numbers

    def _compute(
        self, device: Device, numbers: list, seed: np.ndarray, start: int, stop: int
    ) -> Chunk:
        """Trials start, …, stop − 1. Whenever memory runs out, the batch is halved."""
        chunks = []
        while start < stop:
            loop = self._loops[device]
            end = min(stop, start - start % loop.batch_size + loop.capacity)
            try:
                chunks.append(self._call(loop, numbers, seed, start, end))
                start = end
            except Exception as error:
                if not hardware.is_out_of_memory(error):
                    raise
                self._halve(loop.batch_size, error)
        return chunks[0] if len(chunks) == 1 else joined(chunks)

    def _halve(self, too_large: int, error: Exception) -> None:
        if too_large == 1:
            raise MemoryError(
                f"One trial is too large for the device's memory. {_SHRINK}."
            ) from error
        with self._shrinking:
            if self.batch_size == too_large:  # or else another thread has seen to it
                self._loops, self.batch_size = self._compile(too_large // 2), too_large // 2

    def _compile(self, batch_size: int) -> dict[Device, Loop]:
        return {device: self._program.loop(device, batch_size) for device in self._threads}

    def _call(self, loop: Loop, numbers: list, seed: np.ndarray, start: int, stop: int) -> Chunk:
        # A trial keeps its place in its batch wherever a range starts, and so its rounding too.
        first = start - start % loop.batch_size
        batches, began = -(-(stop - first) // loop.batch_size), time.perf_counter()
        buffers = loop.call(numbers, seed, np.uint32(first), np.uint32(batches))
        values = jax.tree.map(lambda each: np.asarray(each)[start - first : stop - first], buffers)
        self._seconds_per_batch = (time.perf_counter() - began) / batches
        return values

    def _next_size(self, remaining: int) -> int:
        """Enough batches for a tenth of a second; fewer near the end, so threads end together."""
        timely = _SECONDS_PER_CALL / (self._seconds_per_batch or _SECONDS_PER_CALL)
        fair_share = remaining / self.batch_size / (2 * len(self._threads))
        batches = max(1, int(min(timely, max(fair_share, timely / 32))))
        return min(batches * self.batch_size, self._loops[self._threads[0]].capacity)

    def _fit_to_memory(
        self, requested: int | None, trials: int, host_batch: int
    ) -> tuple[int, int]:
        """A batch size, and the bytes that each thread needs. Threads are dropped if need be."""
        device, cost = self._threads[0], self._program.cost
        free = int(_USABLE_SHARE * min(map(hardware.free_memory, set(self._threads))))
        sharing = (
            self._threads.count(device) * hardware.batch_limits(device.platform).calls_in_flight
        )
        if device.platform == "cpu":  # all its devices have the one memory
            sharing = len(self._threads)
        size = requested or hardware.batch_size_for(device, cost, host_batch)
        if requested is None:
            size = min(size, 2 ** (trials - 1).bit_length())
        # Fusion can remove an array altogether, so only a hopeless trial is refused uncompiled.
        needed = cost.largest_array * size
        if needed < 64 * free:
            needed = self._memory_at(size, free)
        while requested is None and size > 1 and needed * sharing > free:
            size = max(1, min(size // 2, size * free // (needed * sharing)))
            needed = self._memory_at(size, free)
        if needed > free:
            what, fix = "One trial", _SHRINK
            if size > 1:
                what, fix = f"batch_size={size:,}", "Lower it, or leave it to be chosen"
            raise ValueError(
                f"{what} is too large for memory: it needs about {needed / 1e9:,.1f} GB, and the "
                f"{device.platform.upper()} has {free / 1e9:,.1f} GB to spare. {fix}."
            )
        if needed * sharing > free and device.platform == "cpu":
            self._threads = self._threads[: free // needed]
        return size, needed

    def _memory_at(self, batch_size: int, free: int) -> int:
        try:
            return self._program.loop(self._threads[0], batch_size).memory
        except Exception as error:
            if not hardware.is_out_of_memory(error):
                raise
            return free + 1  # a TPU's compiler refuses what will not fit


def joined(chunks: Sequence[Chunk]) -> Chunk:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)


def _wait_for(future: futures.Future[Piece]) -> Piece:
    while not future.done():  # on Windows, only a timed wait sees Ctrl-C
        futures.wait([future], timeout=_SECONDS_PER_CALL)
    return future.result()
