"""How a table deals its rows, if they are in time order."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray

from jaxstab.core import random
from jaxstab.core.data import Dataset, only
from jaxstab.core.distribution import Part
from jaxstab.core.random import Role
from jaxstab.core.source_table import source_of, tied
from jaxstab.kernels.fusion import lookup

_SHORTEST_HORIZON = 10


class Windows(eqx.Module):
    """A trial trains on n consecutive rows from a random start. All its other rows come later.

    The start depends on n alone, so that a sample is the same whatever is measured. A place is a
    row's rank in time, and rows of one time keep the table's order.

    Attributes:
        order: The table's rows, from the earliest.
        later: For each place, the first place whose time is later.
        before_last: How many rows are earlier than the last time.
        ties: The most rows that share the time of another.
    """

    order: Int[np.ndarray, " rows"]
    later: Int[np.ndarray, " rows"]
    before_last: int = eqx.field(static=True)
    ties: int = eqx.field(static=True)

    def __init__(self, times: Int[np.ndarray, " rows"]) -> None:
        counts = np.unique(times, return_counts=True)[1]
        self.order = np.argsort(times, kind="stable").astype(np.int32)
        self.later = np.repeat(counts.cumsum(), counts).astype(np.int32)
        self.before_last, self.ties = len(times) - int(counts[-1]), int(counts.max()) - 1

    def horizon(self, n: int) -> int:
        """How many rows follow even the last window: n, up to a quarter of the table."""
        rows = len(self.order)
        return min(max(n, _SHORTEST_HORIZON), max(rows // 4, 2), rows - n)

    def count(self, n: int) -> int:
        """How many windows there are."""
        rows = len(self.order)
        if self.before_last < n < rows:
            raise ValueError(
                f"Only {self.before_last:,} rows are earlier than the table's last time, so none "
                f"would follow a window of n = {n:,}. Lower n."
            )
        return max(0, min(rows - self.horizon(n), self.before_last) - n) + 1

    def deal(self, take: Callable[[Array], Dataset], key: PRNGKeyArray, part: Part) -> Dataset:
        """One part of the trial that has this key."""
        if part.role == Role.REPLICA:
            raise ValueError(
                "This needs two independent samples, and a table in time order has none. "
                "SampleChange() compares the fits on two windows that lie side by side."
            )
        n, rows = part.n or part.size, len(self.order)
        first = random.integers(random.role_key(key, Role.DEAL), (), self.count(n))
        places = lax.iota(jnp.int32, part.size)
        if part.role == Role.SAMPLE:
            return take(
                lookup(self.order, places + (self._beside(first, n) if part.start else first))
            )
        end = n + (jnp.maximum(first, self._beside(first, n)) if part.samples == 2 else first)
        fresh = part.size if part.role == Role.REPLACEMENTS else -part.start - part.size
        if fresh >= (horizon := self.horizon(n)) + (part.role == Role.REPLACEMENTS):
            raise ValueError(
                f"In time order, the {fresh:,} rows that come in are those after the window, and "
                f"only {horizon:,} always follow, probes included. Replace fewer, or change n."
            )
        if part.role == Role.REPLACEMENTS:
            return take(lookup(self.order, places + end))
        # A row of the same time as one that was trained on is not in its future.
        places += jnp.maximum(jnp.asarray(self.later)[end - 1], end + fresh)
        if self.ties:
            places = self._rotated(random.role_key(key, part.role), places)
        dealt = take(lookup(self.order, jnp.minimum(places, rows - 1)))
        if part.samples < 2 and part.size + max(fresh, self.ties) <= horizon:
            return dealt
        return tied(only(dealt, places < rows), source_of(dealt))

    def require_second(self, n: int) -> None:
        if min(self.count(n), n) - 1 + 2 * n > self.before_last:
            raise ValueError(
                f"A second window of {n:,} rows, and rows after it, do not fit beside each window "
                f"of this table. Lower n to {(self.before_last + 1) // 3:,}."
            )

    def _rotated(self, key: PRNGKeyArray, places: Int[Array, " size"]) -> Int[Array, " size"]:
        """Within their last time, of which they would otherwise always take the first rows."""
        ends = lookup(self.later, jnp.minimum(places, len(self.order) - 1))
        start = places[jnp.argmax(ends)]
        count = jnp.maximum(ends[-1] - start, 1)
        moved = start + (places - start + random.integers(key, (), count)) % count
        return jnp.where((start <= places) & (places < ends[-1]), moved, places)

    def _beside(self, first: Int[Array, ""], n: int) -> Int[Array, ""]:
        """The start of the window before this one, or of the next if there is none before."""
        self.require_second(n)
        return jnp.where(first < n, first + n, first - n)
