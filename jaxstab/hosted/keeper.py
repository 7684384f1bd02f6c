"""The process that looks after one worker: it times its fits, and replaces it when it ends.

It runs none of the user's code, so it can always end the worker, even one that holds the GIL. And
it has imported scikit-learn, so where processes fork a new worker is ready in milliseconds.
"""

import contextlib
import importlib
import multiprocessing
import os
import pickle
import queue
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection, wait
from typing import Any, BinaryIO, NoReturn

import psutil

from jaxstab import streams
from jaxstab.hosted import fits
from jaxstab.hosted.jobs import Failure, Order

_CRASHES = 2  # before a fit has failed; the second is in a new process, so it is the fit's own
_KILLS = 5  # before a fit is given up for now
_CRASH_SIGNALS = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGTRAP")
_SECONDS_BETWEEN_LOOKS = 0.05
_PARENT_PIPES: list[int] = []  # a forked worker must not hold them open


def main() -> None:
    """Read each `Order` from stdin, and write its number and its answers to stdout."""
    streams.make_safe()
    _PARENT_PIPES.extend((os.dup(0), streams.reserve_stdout()))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    orders, replies = os.fdopen(_PARENT_PIPES[0], "rb"), os.fdopen(_PARENT_PIPES[1], "wb")
    inbox = queue.SimpleQueue[Order | None]()
    threading.Thread(target=_listen, args=(orders, inbox), daemon=True).start()
    sys.warnoptions.append("ignore:resource_tracker")  # see `_kill_children`
    signal.signal(signal.SIGTERM, lambda *_: _end())
    _import(sys.argv[1:])
    keeper, reply = _Keeper(inbox), None  # the first reply says that it is ready
    with contextlib.suppress(BrokenPipeError):
        while True:
            pickle.dump(reply, replies)
            replies.flush()
            while (order := inbox.get()) is None:
                pass
            reply = order.number, keeper.answers(order)
    _end()


class _Keeper:
    def __init__(self, inbox: "queue.SimpleQueue[Order | None]") -> None:
        self._inbox = inbox
        self._worker: Any = None
        self._pipe: Any = None

    def answers(self, order: Order) -> list[bytes | Failure]:
        """Fewer than its jobs if anything else arrives meanwhile, which withdraws the order."""
        _import(order.libraries)
        answers: list[bytes | Failure] = []
        endings: dict[int, list[int]] = {}  # by job
        while len(answers) < order.size and self._inbox.empty():
            try:
                self._attempt(order, answers)
            except TimeoutError:
                self._dismiss()
                message = f"The fit took longer than its time_limit of {order.time_limit:g} s"
                answers.append(Failure(message, provisional=True))
            except (EOFError, OSError):
                statuses = endings.setdefault(len(answers), [])
                statuses.append(self._dismiss(patience=1))
                if (failure := _verdict(statuses)) is not None:
                    answers.append(failure)
        return answers

    def _attempt(self, order: Order, answers: list[bytes | Failure]) -> None:
        if self._worker is None or not self._worker.is_alive():
            self._pipe, theirs = multiprocessing.Pipe()
            self._worker = multiprocessing.Process(target=_work, args=(theirs,))
            self._worker.start()
            theirs.close()
        self._pipe.send((order, len(answers)))
        self._receive(None)  # imports are done, so from here on the time is the fits' own
        while len(answers) < order.size:
            answers.append(self._receive(order.time_limit))

    def _receive(self, seconds: float | None) -> bytes:
        began = time.monotonic()
        while not wait([self._pipe], min(seconds or 1, _SECONDS_BETWEEN_LOOKS)):
            if not self._inbox.empty():
                self._dismiss()
            if self._worker is None or not self._worker.is_alive():
                raise EOFError
            if seconds is not None and time.monotonic() - began > seconds:
                raise TimeoutError
        return self._pipe.recv_bytes()

    def _dismiss(self, patience: float = 0) -> int:
        """End the worker, and give its exit status."""
        worker, self._worker = self._worker, None
        if worker is None:
            return -signal.SIGTERM
        worker.join(patience)
        if worker.is_alive():
            _kill_children(worker.pid)
            worker.kill()
        worker.join()
        return worker.exitcode


def _verdict(statuses: list[int]) -> Failure | None:
    """For a job whose workers ended in these ways. None means that it is to be tried again."""
    names = {-each.value: each.name for each in signal.Signals}
    crashes = [each for each in statuses if each >= 0 or names.get(each) in _CRASH_SIGNALS]
    how = f"by {names[statuses[-1]]}" if statuses[-1] in names else f"with status {statuses[-1]}"
    if len(crashes) == _CRASHES:
        return Failure(f"The fit crashed: its process ended {how}, and so did a second")
    if len(statuses) == _KILLS:
        message = f"The process of the fit was ended {how} {_KILLS} times; memory may be short"
        return Failure(message, provisional=True)
    return None


def _work(pipe: Connection) -> None:
    for descriptor in _PARENT_PIPES:
        os.close(descriptor)
    streams.make_safe()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_keeper, daemon=True).start()
    fits.serve(pipe)


def _end_with_keeper() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    _end()


def _listen(orders: BinaryIO, inbox: "queue.SimpleQueue[Order | None]") -> None:
    """The pipe closes when the parent ends, in whatever way."""
    try:
        while True:
            inbox.put(pickle.load(orders))
    finally:
        _end()


def _import(libraries: Any) -> None:
    for name in libraries:
        with contextlib.suppress(ImportError):  # the worker will say so
            importlib.import_module(name)


def _kill_children(parent: int) -> None:
    """An estimator with `n_jobs` has some. Their trackers free what they shared, and then end."""
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(parent).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if not any("resource_tracker import main" in word for word in child.cmdline()):
                    child.kill()


def _end() -> NoReturn:
    _kill_children(os.getpid())
    os._exit(0)
