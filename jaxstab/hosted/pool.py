"""Spreads fits on the host over processes, since they hold the GIL for much of their time.

Each caller has a worker to itself while it waits, so a crash is known to be its own.
"""

import contextlib
import multiprocessing
import os
import re
import threading
import time
from concurrent.futures.process import BrokenProcessPool

import loky

from jaxstab.hosted import fits
from jaxstab.hosted.jobs import Failure, Fitter, Job, Reply

_SECONDS_BEFORE_WORKERS = 0.5  # of fitting in this process: a short run is over before they start
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Pool:
    """Fits in this process at first, and then in as many workers as there are callers."""

    def __init__(self) -> None:
        self._state = threading.Lock()
        self._idle: list[loky.ProcessPoolExecutor] = []
        self._started = self._callers = 0
        # One local fit at a time: libsvm and liblinear share one random generator per process.
        self._local_turn, self._local_seconds = threading.Lock(), 0.0

    def answer(self, fitter: Fitter, packed: bytes | None, jobs: list[Job]) -> Reply:
        """`packed` is the fitter as a pickle, or None to keep the fits in this process."""
        if packed is None:
            return self._answer_here(fitter, jobs)
        worker = self._engage()
        try:
            if worker is None:
                return self._answer_here(fitter, jobs)
            try:
                return worker.submit(fits.answer_in_worker, packed, jobs).result()
            except BrokenProcessPool:
                worker, reply = _one_by_one(packed, jobs)
                return reply
        finally:
            with self._state:
                self._callers -= 1
                if worker is not None:
                    self._idle.append(worker)

    def _answer_here(self, fitter: Fitter, jobs: list[Job]) -> Reply:
        with self._local_turn:
            began = time.perf_counter()
            reply = fits.answer(fitter, jobs)
            self._local_seconds += time.perf_counter() - began
            return reply

    def _engage(self) -> loky.ProcessPoolExecutor | None:
        with self._state:
            self._callers += 1
            worthwhile = self._local_seconds > _SECONDS_BEFORE_WORKERS and self._callers > 1
            while worthwhile and self._started < min(self._callers, loky.cpu_count()):
                self._started += 1
                threading.Thread(target=self._start, daemon=True).start()
            return self._idle.pop() if self._idle else None

    def _start(self) -> None:
        # Where no process can start, or Python is ending, fits stay in this one.
        with contextlib.suppress(OSError, RuntimeError):
            worker = _new_worker()
            worker.submit(int).result()
            with self._state:
                self._idle.append(worker)


def _one_by_one(packed: bytes, jobs: list[Job]) -> tuple[loky.ProcessPoolExecutor, Reply]:
    """After a crash. Only a job that ends a worker by itself has failed."""
    reply: Reply = [], []
    worker = _new_worker()
    for job in jobs:
        try:
            answers, caught = worker.submit(fits.answer_in_worker, packed, [job]).result()
        except BrokenProcessPool as error:
            status = re.search(r"\((-?\d+)\)\}", str(error))
            ending = f" with status {status[1]}" if status else ""
            answers, caught = [Failure(f"The process that ran the fit ended{ending}")], []
            worker = _new_worker()
        reply[0].extend(answers)
        reply[1].extend(caught)
    return worker, reply


def _new_worker() -> loky.ProcessPoolExecutor:
    # A Dask worker is a daemon, which may leave no orphans. Ours end when their parent does.
    multiprocessing.current_process().daemon = False
    limits = {name: "1" for name in _THREAD_LIMITS if name not in os.environ}
    return loky.ProcessPoolExecutor(
        1, initializer=fits.start_worker, initargs=(os.getpid(),), env=limits
    )


POOL = Pool()
