"""The threads that feed the devices. Python does not wait for them to exit, as it does for an
executor's: a batch can take hours, and a user's code on the host may never return."""

import atexit
import functools
import queue
import threading
import time
from collections.abc import Callable, Collection
from concurrent import futures
from typing import Any

from jaxstab.hosted import waiting

_SECONDS_TO_STOP = 2.0
_BUSY: dict[futures.Future, Collection[str]] = {}  # each call under way, and its code on the host


class Threads:
    """Runs calls in their order. `hosted` names the code on the host that they may wait for."""

    def __init__(self, count: int, hosted: Collection[str]) -> None:
        self.closed = False
        self._most, self._hosted, self._started = count, hosted, 0
        self._calls = queue.SimpleQueue[tuple[futures.Future, Callable[[], Any]] | None]()
        self._unfinished = set[futures.Future]()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> futures.Future:
        future = futures.Future[Any]()
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        self._calls.put((future, functools.partial(function, *arguments)))
        if self._started < self._most:
            self._started += 1
            threading.Thread(target=self._work, name="jaxstab", daemon=True).start()
        return future

    def close(self) -> None:
        """Start no more calls, and stop the fits on the host that others wait for."""
        self.closed = True
        running = [each for each in self._unfinished.copy() if not each.cancel()]
        for _ in range(self._started):
            self._calls.put(None)
        if self._hosted:
            _stop(running, self._hosted)

    def _work(self) -> None:
        while call := self._calls.get():
            future, function = call
            if future.set_running_or_notify_cancel():
                _BUSY[future] = self._hosted
                waiting.settle(future, function)
                del _BUSY[future]


def _stop(calls: Collection[futures.Future], hosted: Collection[str]) -> None:
    """Again and again, since a call may only now be about to reach the host."""
    deadline = time.monotonic() + _SECONDS_TO_STOP
    while futures.wait(calls, waiting.SECONDS_BETWEEN_LOOKS).not_done:
        waiting.abandon(hosted)
        if time.monotonic() > deadline:
            return


@atexit.register
def _stop_all() -> None:
    """A call that returns while Python is shutting down can abort it, so short ones finish."""
    busy = _BUSY.copy()
    _stop(busy, {name for hosted in busy.values() for name in hosted})
