"""Sends fits to other processes, where one that crashes or hangs costs only itself.

Each caller has a worker to itself while it waits. `keeper` is the other end.
"""

import atexit
import contextlib
import itertools
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent import futures
from typing import Any

from jaxstab.hosted.fits import UnsendableError
from jaxstab.hosted.jobs import Answer, Failure, Order, Surroundings
from jaxstab.hosted.waiting import SECONDS_BETWEEN_LOOKS, Wait

_SECONDS_FOR_ONE_WORKER = 0.5  # that callers queue for: a short run is over before others start
_MOST_LOSSES = 10  # in a row, of keepers that were killed or could not start
# Each core has a worker of its own, and one that uses JAX must not claim most of a GPU.
_MODEST = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_MODEST["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# Ctrl-C is the parent's to handle. The first argument says where jaxstab is.
_PROGRAM = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); import os, sys; "
    "sys.path[:] = sys.argv.pop(1).split(os.pathsep); "
    "from jaxstab.hosted import keeper; keeper.main()"
)


class Pool:
    """One worker at first, and then as many as there are callers."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._workers: list[_Worker] = []
        self._callers, self._queued = 0, 0.0
        self._numbers, self._owner = itertools.count(), os.getpid()

    def prepare(self, libraries: Sequence[str]) -> None:
        """Start the first worker, which gets ready while the trial compiles."""
        with self._changed, contextlib.suppress(OSError):  # `answer` reports that
            if not self._workers:
                self._workers.append(_Worker(libraries, self._changed))

    def answer(self, order: Order, wait: Wait) -> list[Answer]:
        """Raises `UnsendableError` if no worker can start, or load the order."""
        order = order._replace(number=next(self._numbers), surroundings=_surroundings())
        for _ in range(_MOST_LOSSES):
            worker = self._engage(order.libraries, wait)
            try:
                return [*map(_unpacked, worker.answer(order, wait))]
            except ConnectionError:
                continue
            finally:
                with self._changed:
                    self._callers -= 1
                    worker.engaged = False
                    if worker.lost:
                        self._workers.remove(worker)
                    self._changed.notify()
        raise UnsendableError(f"{_MOST_LOSSES} workers in a row were killed or could not start")

    def close(self) -> None:
        """End the workers now. They would also notice by themselves that this process has ended."""
        if self._owner == os.getpid():
            for worker in [*self._workers]:
                worker.end()

    def _engage(self, libraries: Sequence[str], wait: Wait) -> "_Worker":
        """A worker that is ready, or one that is lost, which its caller then removes."""
        with self._changed:
            self._callers += 1
            try:
                while (worker := next(filter(_Worker.is_free, self._workers), None)) is None:
                    self._queue(libraries)
                    wait.check()
            except BaseException:
                self._callers -= 1
                raise
            worker.engaged = True
            return worker

    def _queue(self, libraries: Sequence[str]) -> None:
        most = self._callers if self._queued > _SECONDS_FOR_ONE_WORKER else 1
        try:
            while len(self._workers) < most:
                self._workers.append(_Worker(libraries, self._changed))
        except OSError as error:
            if not self._workers:
                raise UnsendableError(f"no process can start ({error})") from None
        began, busy = time.monotonic(), any(each.engaged for each in self._workers)
        self._changed.wait(SECONDS_BETWEEN_LOOKS)
        self._queued += time.monotonic() - began if busy else 0


class _Worker:
    """The pipes to a keeper. `changed` is notified when it is ready, and when it is lost."""

    def __init__(self, libraries: Sequence[str], changed: threading.Condition) -> None:
        self.ready = self.lost = self.engaged = False
        self._changed, self._awaited = changed, (-1, futures.Future[list]())
        _, path, variables = _surroundings()
        self._process: Any = subprocess.Popen(
            [sys.executable, "-u", "-c", _PROGRAM, os.pathsep.join(path), *libraries],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=variables,
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def is_free(self) -> bool:
        return (self.ready or self.lost) and not self.engaged

    def answer(self, order: Order, wait: Wait) -> list[bytes | Failure]:
        """Raises `ConnectionError` if the keeper is lost."""
        self._awaited = order.number, (reply := futures.Future[list]())
        self._send(order)
        try:
            return wait.result(reply)
        except BaseException:
            with contextlib.suppress(ConnectionError):
                self._send(None)  # which stops the fit
            raise

    def end(self) -> None:
        self.lost = True
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)

    def _send(self, order: Order | None) -> None:
        try:
            if self.lost:
                raise ConnectionError
            pickle.dump(order, self._process.stdin)
            self._process.stdin.flush()
        except BaseException as error:  # also Ctrl-C, which leaves half a message in the pipe
            self.end()
            if isinstance(error, OSError | ValueError):
                raise ConnectionError from None
            raise

    def _listen(self) -> None:
        with contextlib.suppress(Exception), self._process:
            pickle.load(self._process.stdout)
            with self._changed:
                self.ready = True
                self._changed.notify()
            while True:
                number, answers = pickle.load(self._process.stdout)
                awaited, reply = self._awaited
                if number == awaited:  # and not one that was withdrawn
                    reply.set_result(answers)
        self.lost = True
        with contextlib.suppress(futures.InvalidStateError):
            self._awaited[1].set_exception(ConnectionError())


def _surroundings() -> Surroundings:
    """A worker outlives a run, and must see what the user has changed since."""
    return Surroundings(os.getcwd(), [*map(str, sys.path)], _MODEST | dict(os.environ))


def _unpacked(answer: bytes | Failure) -> Answer:
    found: Any = (answer, []) if isinstance(answer, Failure) else pickle.loads(answer)
    if isinstance(found, UnsendableError):
        raise found
    return found


POOL = Pool()
atexit.register(POOL.close)
