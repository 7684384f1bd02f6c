"""Runs a program on this machine's devices, with a thread for each core or accelerator."""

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
from jaxtyping import Array

from jaxstab.core import random
from jaxstab.core.host_calls import Log, Status
from jaxstab.engine import hardware
from jaxstab.engine.compilation import wait_for
from jaxstab.engine.executable import Executable
from jaxstab.engine.hardware import Device, Devices
from jaxstab.engine.program import SHRINK, Batching, Program, Sizing
from jaxstab.engine.task import Chunk, Job, Values, joined
from jaxstab.identity.computation import split
from jaxstab.stats.summary import PROVISIONAL

_SECONDS_PER_CALL = 0.1  # long enough to hide dispatch, short enough to stop promptly
_SECOND_PASS_BATCH = 256  # on an accelerator, where the last one is largely padding
_SECOND_PASS_MATRICES = 32  # the same if it calls a library, which may take one matrix at a time


class Runner:
    """The local half of an `Executor`, and what each worker of a cluster runs.

    Args:
        program: What to run. It is compiled here.
        sizing: What bears on its batch size.
        devices: Where to run, or None for all local devices.
        cores: The most CPU cores to use, or None for all.

    Attributes:
        device: What it runs on, in words.
        threads: A device for each thread. There are fewer than cores if memory is short.
        slots: The same for each call that it keeps under way.
    """

    def __init__(
        self, program: Program, sizing: Sizing, devices: Devices = None, cores: int | None = None
    ) -> None:
        first, self.threads = program.size_batch(threads_for(program, devices, cores), sizing)
        platform = self.threads[0].platform
        self.slots = self.threads * hardware.batch_limits(platform).calls_in_flight
        self._sizing = sizing
        self.program, self.device = program, hardware.describe(self.threads)
        self._batchings = {False: first}  # by whether the pass is the exact one
        self._sizing_lock = threading.Lock()
        self._seconds_per_batch = _SECONDS_PER_CALL
        self._arguments = _Arguments(program, [], sizing.once)
        for device in set(self.threads):
            self.executable(device)

    def executable(self, device: Device | None = None, *, exact: bool = False) -> Executable:
        """Of the first pass, or with `exact` of the second, which is compiled only if needed."""
        if exact not in self._batchings:
            with self._sizing_lock:
                if exact not in self._batchings:
                    second, _ = self.program.size_batch(self.threads, self._second(), exact=True)
                    self._batchings[exact] = second
        device = device or self.threads[0]
        return self.program.executable(device, *self._batchings[exact], exact=exact)

    def chunks(
        self, jobs: Sequence[Job], seconds: float = math.inf
    ) -> Generator[Chunk, None, None]:
        """The trials of each job in turn. No thread waits for a job to end before the next begins.

        Args:
            jobs: What to compute. One that raises ends there, and the others go on.
            seconds: Start no call after this long.
        """
        idle, cancelled, failed = queue.SimpleQueue[Device](), threading.Event(), set[int]()
        for device in self.slots:
            idle.put(device)

        def compute(job: int, arguments: _Arguments, start: int, stop: int) -> Chunk:
            device, seed = idle.get(), random.seed_words(jobs[job].seed)
            try:
                found = self._both_passes(_Call(device, arguments, seed, cancelled), start, stop)
                return Chunk(job, start, stop, *found, {"device": self.device}, self.program.notes)
            except Exception as error:
                return Chunk.failed(job, error)
            finally:
                idle.put(device)

        pool = futures.ThreadPoolExecutor(len(self.slots), "jaxstab")
        pending = collections.deque[futures.Future[Chunk]]()
        calls = self._calls(jobs, failed, time.monotonic() + seconds)
        try:
            while True:
                # Two calls per slot, so that a thread never waits for this thread.
                while len(pending) < 2 * len(self.slots) and (call := next(calls, None)):
                    pending.append(pool.submit(compute, *call))
                if not pending:
                    return
                chunk = wait_for(pending.popleft())
                if chunk.job not in failed:
                    if isinstance(chunk.values, Exception):
                        failed.add(chunk.job)
                    yield chunk
        finally:
            # A batch under way cannot be stopped, but its wait for the host can. Python joins the
            # threads before it exits, since one that is still inside JAX by then would abort it.
            cancelled.set()
            pool.shutdown(wait=False, cancel_futures=True)

    def _second(self) -> Sizing:
        platform = self.threads[0].platform
        cost = self.program.outline(platform, True).cost
        most = _SECOND_PASS_MATRICES if cost.matrices else _SECOND_PASS_BATCH
        most = 1 if platform == "cpu" else min(self._batchings[False].size, most)
        return self._sizing._replace(batch_size=None, host_batch=1, most=most)

    def _calls(
        self, jobs: Sequence[Job], failed: set[int], deadline: float
    ) -> Iterator[tuple[int, "_Arguments", int, int]]:
        later = sum(job.stop - job.start for job in jobs)
        for position, (task, _, start, stop, _) in enumerate(jobs):
            self._arguments = arguments = self._arguments.followed_by(split(task)[0])
            later -= stop - start
            while start < stop and position not in failed:
                first = start - start % self._batchings[False].size
                end = min(stop, first + self._trials_per_call(later + stop - start))
                yield position, arguments, start, end
                if time.monotonic() > deadline:
                    return
                start = end

    def _trials_per_call(self, remaining: int) -> int:
        """Enough batches for a tenth of a second; fewer near the end, so threads end together."""
        loop, timely = self.executable(), _SECONDS_PER_CALL / self._seconds_per_batch
        fair_share = remaining / loop.batch_size / (2 * len(self.threads))
        batches = max(1, int(min(timely, max(fair_share, timely / 32))))
        return min(batches * loop.batch_size, loop.capacity)

    def _both_passes(
        self, call: "_Call", start: int, stop: int
    ) -> tuple[Values, dict[int, list[Status]]]:
        """Trials start, …, stop − 1, with the invalid ones from the second pass."""
        values, valid, statuses = self._one_pass(call, range(start, stop), exact=False)
        if valid is not None and not valid.all():
            values, invalid = jax.tree.map(np.array, values), np.flatnonzero(~valid)
            exact, _, again = self._one_pass(call, start + invalid, exact=True)
            for old, new in zip(jax.tree.leaves(values), jax.tree.leaves(exact), strict=True):
                old[invalid] = new
            statuses |= {trial: again.get(trial, []) for trial in (start + invalid).tolist()}
        statuses = {
            trial: each for trial, each in statuses.items() if each and start <= trial < stop
        }
        if provisional := [t - start for t in statuses if any(s.provisional for s in statuses[t])]:
            values = jax.tree.map(lambda each: _marked(each, provisional), values)
        return values, statuses

    def _one_pass(
        self, call: "_Call", trials: Any, exact: bool
    ) -> tuple[Values, np.ndarray | None, dict[int, list[Status]]]:
        """The values, validity flags and statuses of a range of trials, or with `exact` a list.

        A lack of memory halves the batch.
        """
        parts, log = [], Log(call.cancelled)
        while len(trials):
            loop = self.executable(call.device, exact=exact)
            now = trials[: loop.capacity - (0 if exact else trials[0] % loop.batch_size)]
            try:
                arguments, began = call.arguments.on(call.device, exact), time.perf_counter()
                if exact:
                    parts.append(loop.listed(arguments, log, call.seed, now))
                else:
                    parts.append(loop(arguments, log, call.seed, now.start, now.stop))
            except Exception as error:
                if not hardware.is_out_of_memory(error):
                    raise
                if loop.batch_size == 1:
                    message = f"One trial is too large for the device's memory. {SHRINK}."
                    raise MemoryError(message) from error
                size, effort = self._batchings[exact]
                self._batchings[exact] = Batching(min(size, loop.batch_size // 2), effort)
                continue
            if not exact:
                seconds = max(time.perf_counter() - began, 1e-9)
                self._seconds_per_batch = seconds / len(loop.batches(now.start, now.stop))
            trials = trials[len(now) :]
        values, valid = parts[0] if len(parts) == 1 else joined(parts)
        return values, valid, log.statuses


def threads_for(program: Program, devices: Devices, cores: int | None = None) -> list[Device]:
    return hardware.threads(hardware.choose_devices(devices, program.cost.calls_host), cores)


class _Arguments:
    """A job's numbers. They go to a device, and are prepared there, when first needed."""

    def __init__(self, program: Program, numbers: list[Any], once: bool) -> None:
        self._program, self._numbers, self._once = program, numbers, once
        self._placed: dict[tuple[Device, int], Array] = {}
        self._prepared: dict[tuple[Device, bool], list[Array]] = {}
        self._preparing = threading.Lock()

    def followed_by(self, numbers: list[Any]) -> "_Arguments":
        """The next job's, which keeps what is the same: a table is copied once."""
        kept = [new is old for new, old in zip(numbers, self._numbers, strict=False)]
        if kept and all(kept):
            return self
        following = _Arguments(self._program, numbers, self._once)
        following._placed = {at: each for at, each in self._placed.copy().items() if kept[at[1]]}
        return following

    def on(self, device: Device, exact: bool) -> list[Array]:
        with self._preparing:
            if (device, exact) not in self._prepared:
                for place, number in enumerate(self._numbers):
                    if (device, place) not in self._placed:
                        self._placed[device, place] = self._program.place(number, device)
                placed = [self._placed[device, place] for place in range(len(self._numbers))]
                self._prepared[device, exact] = self._program.arguments(
                    self._numbers, device, exact=exact, once=self._once, placed=placed
                )
            return self._prepared[device, exact]


class _Call(NamedTuple):
    device: Device
    arguments: _Arguments
    seed: np.ndarray
    cancelled: threading.Event


def _marked(values: np.ndarray, trials: list[int]) -> np.ndarray:
    """A copy in which these trials' NaNs say that they may not fail again."""
    if values.dtype.kind == "f":
        values, mark = np.array(values), PROVISIONAL.astype(values.dtype)
        values[trials] = np.where(np.isnan(values[trials]), mark, values[trials])
    return values
