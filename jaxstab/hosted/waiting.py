"""Waits for code on the host that a run can end, since that code may never return.

XLA cannot be interrupted while it calls the host. So such a call only waits, for a worker or for
a thread, and raises once it is abandoned.
"""

import collections
import threading
from collections.abc import Callable, Iterable
from concurrent import futures
from typing import Any, TypeVar

Value = TypeVar("Value")

SECONDS_BETWEEN_LOOKS = 0.02
_SECONDS_TO_FINISH = 1.0
_ABANDONED = collections.Counter[str]()  # how often, by owner


class AbandonedError(RuntimeError):
    """A run that called the same code has stopped."""


class Wait:
    """One call's wait. `owner` names the code that it waits for."""

    def __init__(self, owner: str) -> None:
        self._owner, self._before = owner, _ABANDONED[owner]

    def check(self) -> None:
        if _ABANDONED[self._owner] != self._before:
            raise AbandonedError(AbandonedError.__name__)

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


def abandon(owners: Iterable[str]) -> None:
    """End the waits for this code that are under way."""
    _ABANDONED.update(owners)


def was_abandoned(error: Exception) -> bool:
    """XLA keeps only the text of an error in a callback."""
    return AbandonedError.__name__ in str(error)
