"""Facts that a run reads dozens of times, which would take longer than a short run's trials."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from jax.extend import core

Owner = TypeVar("Owner")
Value = TypeVar("Value")

_ANSWERS = contextvars.ContextVar[tuple[Any, dict] | None]("answers", default=None)


@contextlib.contextmanager
def asking_once() -> Iterator[None]:
    """For one question, during which the user's code is taken to stay as it is."""
    token = _ANSWERS.set((core.get_opaque_trace_state(), {}))
    try:
        yield
    finally:
        _ANSWERS.reset(token)


def asked_once(method: Callable[[Owner], Value]) -> Callable[[Owner], Value]:
    """Keep the answer within `asking_once`, unless it is given in a trace and may hold tracers."""

    @functools.wraps(method)
    def remembered(owner: Owner) -> Value:
        trace, answers = _ANSWERS.get() or (None, {})
        if trace is None or trace != core.get_opaque_trace_state():
            return method(owner)
        if (key := (method, id(owner))) not in answers:
            answers[key] = method(owner), owner  # which is kept, so that no other gets its id
        return answers[key][0]

    return remembered
