"""Collects the values of trials. Arrays that would take too much memory are only summarised."""

from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Float

from jaxstab.stats.summary import RunningSummaries, Summary

MOST_ENTRIES_KEPT = 2**25  # over all trials: 256 MB


class Tally:
    """The values of up to `trials` trials, by column.

    Args:
        columns: The name of each number that a trial gives.
        trials: The most that will be added.
        entries: The columns that belong to arrays, and so may be dropped.
        watched: Those of `entries` that are kept in any case.
        keep: Whether all are.

    Attributes:
        trials: How many have been added.
    """

    def __init__(
        self,
        columns: Sequence[str],
        trials: int,
        entries: Collection[str] = (),
        watched: Collection[str] = (),
        keep: bool = False,
    ) -> None:
        entries, self.trials = set(entries), 0
        self._scalars = _Columns(
            columns, [c for c in columns if c not in entries or c in watched], trials
        )
        room = trials if keep else min(trials, MOST_ENTRIES_KEPT // max(1, len(entries)))
        self._entries = _Columns(columns, [c for c in columns if c in entries], room)
        self._running: RunningSummaries | None = None

    @staticmethod
    def bytes_for(columns: int, entries: int, trials: int, keep: bool = False) -> int:
        """With room for two more columns, which summarising one takes."""
        kept = entries * trials if keep else min(entries * trials, MOST_ENTRIES_KEPT)
        return 8 * ((columns - entries + 2) * trials + kept)

    def add(self, values: Float[np.ndarray, "trials columns"]) -> None:
        entries, end = self._entries, self.trials + len(values)
        self._scalars.put(self.trials, values)
        if self._running is None and entries.rows and end > entries.values.shape[1]:
            self._running = RunningSummaries(len(entries.rows))
            self._running.add(entries.values[:, : self.trials].T)
            entries.values = np.empty((0, 0))
        if self._running is None:
            entries.put(self.trials, values)
        else:
            self._running.add(values[:, entries.places])
        self.trials = end

    def samples(self, column: str) -> Float[np.ndarray, " trials"] | None:
        """None if they were dropped."""
        if column in self._scalars.rows:
            return self._scalars.values[self._scalars.rows[column], : self.trials]
        found = self.array([column])
        return None if found is None else found[:, 0]

    def array(self, entries: Sequence[str]) -> Float[np.ndarray, "trials entries"] | None:
        """Those of consecutive entries, or None if they were dropped."""
        if self._running is not None:
            return None
        first = self._entries.rows[entries[0]]
        return self._entries.values[first : first + len(entries), : self.trials].T

    def summary(self, column: str) -> Summary:
        if (samples := self.samples(column)) is not None:
            return Summary(samples)
        assert self._running is not None
        return self._running[self._entries.rows[column]]


class _Columns:
    """Some of the columns, each contiguous in memory."""

    def __init__(self, columns: Sequence[str], chosen: Sequence[str], trials: int) -> None:
        self.rows = {name: row for row, name in enumerate(chosen)}
        self.values = np.empty((len(chosen), trials))
        self.places: slice | np.ndarray = slice(None)
        if len(chosen) < len(columns):
            self.places = np.flatnonzero([name in self.rows for name in columns])

    def put(self, first: int, values: Float[np.ndarray, "trials columns"]) -> None:
        if self.rows:
            self.values[:, first : first + len(values)] = values[:, self.places].T
