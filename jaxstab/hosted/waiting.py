"""Waits for code on the host that a run can end, since that code may never return.

XLA cannot be interrupted while it calls the host. So such a call only waits, for a worker or for
a thread, and raises once it is abandoned.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent import futures
from typing import Any, TypeVar

Value = TypeVar("Value")

SECONDS_BETWEEN_LOOKS = 0.02
_SECONDS_TO_FINISH = 1.0


class Wait:
    """One call's wait, which raises once `cancelled` is set."""

    def __init__(self, cancelled: threading.Event) -> None:
        self._cancelled = cancelled

    def check(self) -> None:
        if self._cancelled.is_set():
            raise futures.CancelledError

    def result(self, future: "futures.Future[Value]") -> Value:
        while not futures.wait([future], SECONDS_BETWEEN_LOOKS).done:
            self.check()
        return future.result()

    def map(self, function: Callable[[Any], Value], items: Iterable[Any]) -> list[Value]:
        """In a thread, which is left behind if it does not stop once the wait is abandoned."""

        def each() -> list[Value]:
            values = []
            for item in items:
                self.check()
                values.append(function(item))
            return values

        if threading.current_thread() is threading.main_thread():  # which Ctrl-C reaches
            return each()
        future = futures.Future[list[Value]]()
        threading.Thread(target=settle, args=(future, each), daemon=True).start()
        try:
            return self.result(future)
        finally:
            futures.wait([future], _SECONDS_TO_FINISH)


def settle(future: "futures.Future[Value]", function: Callable[[], Value]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)
