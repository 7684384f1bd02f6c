"""A quick way for the usual trial, and an exact second pass for the rare one that it cannot serve.

Under `vmap` a branch computes both of its sides, and a loop waits for its slowest trial. So a
kernel tries the quick way alone and says whether that was right, and the engine computes the
doubtful trials again with another program. Where no one listens, as in a replay or inside a user's
own `scan`, a kernel takes the exact way at once.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array, Bool

Value = TypeVar("Value")
Sure = Bool[Array, ""]

_LISTENER = contextvars.ContextVar[tuple[Any, list[Sure]] | None]("listener", default=None)


def in_first_pass() -> bool:
    """Whether `require` can be called here."""
    listener = _LISTENER.get()
    return listener is not None and listener[0] == core.get_opaque_trace_state()


def require(sure: Bool[Array, "..."] | None) -> None:
    """Have this trial computed again in the second pass, unless all of `sure` holds."""
    if sure is not None:
        listener = _LISTENER.get()
        assert listener is not None
        assert in_first_pass()
        listener[1].append(sure.all())


def first_pass(function: Callable[[], Value]) -> tuple[Value, Sure | None]:
    """What `function` gives by the quick ways, and whether that is right. None says always."""
    heard: list[Sure] = []
    token = _LISTENER.set((core.get_opaque_trace_state(), heard))
    try:
        value = function()
    finally:
        _LISTENER.reset(token)
    return value, functools.reduce(jnp.logical_and, heard) if heard else None


def passed_on(function: Callable[..., Value]) -> Callable[..., tuple[Value, Sure | None]]:
    """For use in a loop or under `vmap`: `function`, which also returns what to `require` after."""
    if not in_first_pass():
        return lambda *arguments: (function(*arguments), None)
    return lambda *arguments: first_pass(lambda: function(*arguments))
