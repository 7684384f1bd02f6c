"""Runs code that may crash or never return: in loky's processes, or else in a thread.

XLA cannot be interrupted while it calls the host. So such a call only waits, and raises
`CancelledError` once its run is cancelled. A worker imports this file, which needs no JAX.
"""

import contextlib
import importlib
import math
import multiprocessing.util
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent import futures
from typing import Any, TypeVar

import psutil

# joblib's copy of loky, since it and a second copy would each take over the other's start method.
from joblib.externals import loky

from jaxstab import streams

Value = TypeVar("Value")

POLL_SECONDS = 0.02
_SECONDS_FOR_ONE_WORKER = 0.5  # that callers queue for: a short run is over before others start
_SECONDS_TO_FINISH = 1.0  # for a thread whose run is cancelled
_STARTING = threading.Lock()


class Workers(loky.ProcessPoolExecutor):
    """Processes that start without a fork or a `__main__` guard, and that end with this one.

    Attributes:
        started: Done once one of them is ready and has imported `modules`.
    """

    def __init__(
        self, count: int, variables: Mapping[str, str] | None = None, modules: Iterable[str] = ()
    ) -> None:
        theirs, self._parent_alive = multiprocessing.Pipe(duplex=False)
        super().__init__(count, initializer=_set_up, initargs=(theirs,), env=variables)
        with _STARTING:
            # A daemon, such as a Dask worker, may have no children, for fear of orphans.
            process = multiprocessing.current_process()
            is_daemon, process.daemon = process.daemon, False
            try:
                self.started = self.submit(_import, [*modules])
                self._first = next(iter(self._processes.values()))  # loky gives no exit status
            finally:
                process.daemon = is_daemon
        # A child of `multiprocessing` waits for its own children before loky would end them.
        multiprocessing.util.Finalize(self, self._parent_alive.close, exitpriority=20)
        # Otherwise loky waits for ever for the rest of a result whose sender was killed.
        self._result_queue._writer.close()

    def kill(self) -> int:
        """End them now, and give the exit status of the first."""
        self.shutdown(kill_workers=True)
        return self._first.exitcode


class WorkerDiedError(Exception):
    """The process ended during a call, with this exit status."""

    def __init__(self, status: int) -> None:
        self.status = status


class Pool:
    """Lends each caller a worker: one at first, and then as many as there are callers.

    Each is an executor of its own, since loky fails all of an executor's calls when a process dies.

    Args:
        variables: Gives the environment for a new worker.
    """

    def __init__(self, variables: Callable[[], Mapping[str, str]]) -> None:
        self._variables, self._lock = variables, threading.Lock()
        self._workers, self._idle = list[Workers](), queue.LifoQueue[Workers]()
        self._callers, self._queued = set[int](), 0.0

    def prepare(self, modules: Iterable[str]) -> None:
        """Start the first worker, which gets ready while the trial compiles."""
        with contextlib.suppress(OSError):  # `worker` raises it
            self._grow(1, modules)

    @contextlib.contextmanager
    def worker(self, modules: Iterable[str], cancelled: threading.Event) -> Iterator[Workers]:
        """One for this thread alone. An exception ends it, and with it any call under way."""
        self._callers.add(threading.get_ident())
        try:
            worker = self._take(modules, cancelled)
            try:
                yield worker
            except BaseException as error:
                self._workers.remove(worker)
                status = worker.kill()
                if isinstance(error, futures.BrokenExecutor):
                    raise WorkerDiedError(status) from None
                raise
            self._idle.put(worker)
        finally:
            self._callers.discard(threading.get_ident())

    def _take(self, modules: Iterable[str], cancelled: threading.Event) -> Workers:
        while True:
            check(cancelled)
            self._grow(len(self._callers) if self._queued > _SECONDS_FOR_ONE_WORKER else 1, modules)
            began, busy = time.monotonic(), any(each.started.done() for each in self._workers)
            try:
                return self._idle.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            finally:
                self._queued += (time.monotonic() - began) * busy

    def _grow(self, size: int, modules: Iterable[str]) -> None:
        with self._lock:
            if len(self._workers) < size:
                try:
                    self._workers.append(worker := Workers(1, self._variables(), modules))
                    worker.started.add_done_callback(lambda _: self._idle.put(worker))
                except OSError:
                    if not self._workers:
                        raise


def result(
    future: "futures.Future[Value]", cancelled: threading.Event, seconds: float | None = None
) -> Value:
    """Raises `TimeoutError` after `seconds`."""
    deadline = time.monotonic() + (seconds or math.inf)
    while not futures.wait([future], min(POLL_SECONDS, seconds or math.inf)).done:
        check(cancelled)
        if time.monotonic() > deadline:
            raise TimeoutError
    return future.result()


def map_in_process(
    function: Callable[[Any], Value], items: Iterable[Any], cancelled: threading.Event
) -> list[Value]:
    """In a thread that has ended when this returns, unless it hangs in a cancelled run.

    It is a daemon, and no executor's, since Python could otherwise never exit after such a hang.
    """

    def each() -> list[Value]:
        values = []
        for item in items:
            check(cancelled)
            values.append(function(item))
        return values

    def settle() -> None:
        try:
            future.set_result(each())
        except BaseException as error:
            future.set_exception(error)

    if threading.current_thread() is threading.main_thread():  # which Ctrl-C reaches
        return each()
    future, thread = futures.Future[list[Value]](), threading.Thread(target=settle, daemon=True)
    thread.start()
    try:
        return result(future, cancelled)
    finally:
        thread.join(None if future.done() else _SECONDS_TO_FINISH)


def check(cancelled: threading.Event) -> None:
    if cancelled.is_set():
        raise futures.CancelledError


def _set_up(parent_alive: Any) -> None:
    """In a new worker. The pipe closes when the parent ends, in whatever way."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    streams.make_safe()
    os.close(streams.reserve_stdout())
    # With loky's own start method, a fit could start no process, as PyTorch's `DataLoader` does.
    multiprocessing.set_start_method(None, force=True)
    # loky would replace a worker that has grown by 300 MB, which importing PyTorch does.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    threading.Thread(target=_end_with_parent, args=(parent_alive,), daemon=True).start()
    if sys.platform == "linux":  # where SIGIO ends the group, even if a fit holds the GIL
        import fcntl

        os.setsid()
        fcntl.fcntl(parent_alive, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(parent_alive, fcntl.F_SETFL, os.O_ASYNC)


def _end_with_parent(parent_alive: Any) -> None:
    with contextlib.suppress(EOFError, OSError):
        parent_alive.recv()
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process().children(recursive=True):  # of an estimator with `n_jobs`
            child.kill()
    os._exit(0)


def _import(modules: Iterable[str]) -> None:
    for name in modules:
        with contextlib.suppress(ImportError):  # a call that needs it will say so
            importlib.import_module(name)
