"""The table behind a sample, so that all the trials on one table can share work on it.

A sample is in stock while each of its rows is the table's row at its id. The mark is no part of the
pytree: whatever rebuilds a sample, and so might change it, drops the mark. There are marks only in
a trial's first pass.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
from jax.extend import core

from jaxstab.core.marks import Marks
from jaxstab.kernels.fusion import stored

Rows = TypeVar("Rows")
Value = TypeVar("Value")
_STOCKS: Marks["Stock"] = Marks()


class Stock:
    """All the rows of a table, in one trace.

    Attributes:
        rows: A `Dataset`.
        distinct: Whether a sample usually holds each row at most once.
    """

    def __init__(self, rows: Any, distinct: bool) -> None:
        self.rows, self.distinct = rows, distinct
        self._known: dict[Hashable, Any] = {}
        with core.take_current_trace() as trace:
            self._trace = trace

    def __len__(self) -> int:
        return len(self.rows)

    def once(self, compute: Callable[..., Value], *settings: Hashable) -> Value:
        """`compute(rows, *settings)`, as one step outside any loop, which the engine takes out."""
        if (compute, settings) not in self._known:
            with core.set_current_trace(self._trace):
                step = jax.jit(functools.partial(_kept, compute, settings))
                self._known[compute, settings] = step(self.rows)
        return self._known[compute, settings]


def stock_of(*samples: Any) -> Stock | None:
    """The stock that all these samples are in, if there is one."""
    first, *others = map(_STOCKS.of, samples)
    return first if all(other is first for other in others) else None


def stocked(sample: Rows, stock: Stock | None) -> Rows:
    """`sample`, which was just made, marked as being in `stock`."""
    if stock is not None:
        _STOCKS.put(sample, stock)
    return sample


def _kept(compute: Callable[..., Any], settings: tuple, rows: Any) -> Any:
    return stored(compute(rows, *settings))
