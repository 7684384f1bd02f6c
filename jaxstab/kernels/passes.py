"""A quick way for the usual trial, and an exact second pass for the rare one that it cannot serve.

Under `vmap` a branch computes both of its sides, and a loop waits for its slowest trial. So a
kernel tries the quick way alone and says whether that was right, and the engine computes the
doubtful trials again with another program. Where no one listens, as in a replay or inside a user's
own `scan`, a kernel takes the exact way at once.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array, Bool

Value = TypeVar("Value")
Sure = Bool[Array, ""]


class _Listener(NamedTuple):
    trace: Any
    heard: list[Sure]
    made: dict[int, tuple[Any, Any]]


_LISTENER = contextvars.ContextVar[_Listener | None]("listener", default=None)


def in_first_pass() -> bool:
    """Whether `require` can be called here."""
    listener = _LISTENER.get()
    return listener is not None and listener.trace == core.get_opaque_trace_state()


def require(sure: Bool[Array, "..."] | None) -> None:
    """Have this trial computed again in the second pass, unless all of `sure` holds."""
    if sure is not None:
        _listener().heard.append(sure.all())


def one_for(owner: object, make: Callable[[], Value]) -> Value:
    """`make()`, called once for this owner in this first pass."""
    made = _listener().made
    if id(owner) not in made:
        made[id(owner)] = make(), owner  # which is kept, so that nothing else is given its id
    return made[id(owner)][0]


def first_pass(function: Callable[[], Value]) -> tuple[Value, Sure | None]:
    """What `function` gives by the quick ways, and whether that is right. None says always."""
    heard: list[Sure] = []
    token = _LISTENER.set(_Listener(core.get_opaque_trace_state(), heard, {}))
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


def _listener() -> _Listener:
    listener = _LISTENER.get()
    assert listener is not None
    assert in_first_pass()
    return listener
