"""A quick way for the usual trial, and an exact second pass for the rare one that it cannot serve.

Under `vmap` a branch computes both of its sides, and a loop waits for its slowest trial. So a
kernel tries the quick way alone and gives a validity flag, and the engine computes the trials with
a false flag again, by another program. Where no one collects the flags, as in a replay or inside a
user's own `scan`, a kernel takes the exact way at once.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array, Bool

from jaxstab import tracing

Value = TypeVar("Value")
Valid = Bool[Array, ""]


class _FirstPass(NamedTuple):
    # A flag is a tracer, and must not leave the `scan`, `vmap` or `jit` that it was made in. JAX's
    # trace state differs inside each of those, and so tells when a flag would.
    trace: Any
    flags: list[Valid]
    source_tables: list[tuple[Any, Any]]


def in_first_pass() -> bool:
    """Whether `require` can be called here."""
    state = tracing.current().record.first_pass
    return state is not None and state.trace == core.get_opaque_trace_state()


def require(valid: Bool[Array, "..."] | None) -> None:
    """Have this trial computed again in the second pass, unless all of `valid` holds."""
    if valid is not None:
        _state().flags.append(valid.all())


def source_tables() -> list[tuple[Any, Any]]:
    """The tables that this first pass has drawn from, each with its `SourceTable`."""
    return _state().source_tables


def first_pass(function: Callable[[], Value]) -> tuple[Value, Valid | None]:
    """What `function` gives by the quick ways, and whether that is right. None says always."""
    flags: list[Valid] = []
    with tracing.recording(first_pass=_FirstPass(core.get_opaque_trace_state(), flags, [])):
        value = function()
    return value, functools.reduce(jnp.logical_and, flags) if flags else None


def passed_on(function: Callable[..., Value]) -> Callable[..., tuple[Value, Valid | None]]:
    """For use in a loop or under `vmap`: `function`, which also returns what to `require` after."""
    if not in_first_pass():
        return lambda *arguments: (function(*arguments), None)
    return lambda *arguments: first_pass(lambda: function(*arguments))


def _state() -> _FirstPass:
    assert in_first_pass()
    return tracing.current().record.first_pass
