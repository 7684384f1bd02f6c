"""The table behind a sample, so that all the trials on one table can share work on it.

A sample is tied to its source table while each of its rows is the table's row at its id. There are
such ties only in a trial's first pass.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
from jax.extend import core

from jaxstab.kernels import passes
from jaxstab.kernels.fusion import stored

Rows = TypeVar("Rows")
Value = TypeVar("Value")


class HasOrigin:
    """Lets a sample hold what a quick path knows of its very rows, such as their source table.

    It is kept in a slot, since Equinox makes a pytree's structure from the instance's `__dict__`.
    So `lax.cond` accepts a tied sample beside a plain one, and whatever rebuilds or copies a
    sample, and so might change it, drops the tie.
    """

    __slots__ = ("_origin",)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


class SourceTable:
    """All the rows of a table, in one trace.

    Attributes:
        rows: A `Dataset`.
        distinct: Whether a sample usually holds each row at most once.
    """

    def __init__(self, rows: Any, distinct: bool) -> None:
        self.rows, self.distinct = rows, distinct
        self._known: dict[Hashable, Any] = {}
        # `once` may first be called inside a loop or a `vmap`, whose tracers must not outlive it.
        # JAX has no public way to add a step to the trace outside, but to make that one current.
        with core.take_current_trace() as trace:
            self._trace = trace

    @classmethod
    def of(cls, table: object, rows: Callable[[], Any], distinct: bool) -> "SourceTable | None":
        """The one that stands for `table` in this first pass, or None outside any."""
        if not passes.in_first_pass():
            return None
        for owner, source in passes.source_tables():
            if owner is table:
                return source
        passes.source_tables().append((table, source := cls(rows(), distinct)))
        return source

    def __len__(self) -> int:
        return len(self.rows)

    def once(self, compute: Callable[..., Value], *settings: Hashable) -> Value:
        """`compute(rows, *settings)`, as one step outside any loop, which the engine takes out."""
        if (compute, settings) not in self._known:
            with core.set_current_trace(self._trace):
                step = jax.jit(functools.partial(_kept, compute, settings))
                self._known[compute, settings] = step(self.rows)
        return self._known[compute, settings]


def tied(sample: Rows, origin: object) -> Rows:
    """`sample`, which was just made, tied to `origin` if there is one."""
    if origin is not None:
        object.__setattr__(sample, "_origin", origin)
    return sample


def origin_of(sample: object) -> Any:
    return getattr(sample, "_origin", None)


def source_of(*samples: Any) -> SourceTable | None:
    """The table that all these samples are tied to, if there is one."""
    first, *others = map(origin_of, samples)
    is_shared = isinstance(first, SourceTable) and all(other is first for other in others)
    return first if is_shared else None


def _kept(compute: Callable[..., Any], settings: tuple, rows: Any) -> Any:
    return stored(compute(rows, *settings))
