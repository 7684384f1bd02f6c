"""The one accumulator, of runs, sweeps and refits alike: the sums that their intervals need.

Among the values of trials, NaN marks one that failed and `UNDEFINED` one that has no value.
"""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Shaped

UNDEFINED = math.inf
# A NaN like any other, but for one bit: the trial may not fail if it is computed again.
PROVISIONAL = np.uint32(0x7FE00000).view(np.float32)
MOST_ENTRIES_KEPT = 2**25  # over all trials: 256 MB

_BLOCK = 2**20  # values that are summed at a time, once they are no longer kept
_COUNTS = ("finished", "failed", "provisional", "undefined", "ones", "zeros")
_FIGURES = (*_COUNTS, "mean", "variance", "least", "most", "at_least", "at_most")


def is_provisional(values: Float[np.ndarray, "*shape"]) -> np.ndarray:
    mark = PROVISIONAL.astype(values.dtype)
    return values.view(f"u{values.itemsize}") == mark.view(f"u{values.itemsize}")


def sums_where(seen: Bool[Any, "trials columns"], values: Shaped[Any, "trials #columns"]) -> tuple:
    """The arguments of `Summary.of_sums`, for the arrays of NumPy and of JAX alike.

    Sums start from the point of the `seen` values' range that is nearest to 0. So neither an offset
    nor one huge value, such as a loss, costs the others their digits.
    """
    xp, count = seen.__array_namespace__(), count_of(seen)
    if values.dtype == bool:
        ones = count_of(values & seen)
        return count, ones, ones, ones == count, ones > 0
    masked = xp.where(seen, values, xp.nan)
    least, most = xp.nanmin(masked, 0, initial=xp.inf), xp.nanmax(masked, 0, initial=-xp.inf)
    origin = xp.where(count > 0, xp.minimum(xp.maximum(least, 0), most), 0)
    masked -= origin
    apart = xp.fmax(masked, 0)  # these two put each unseen value at the origin
    apart += xp.fmin(masked, 0)
    squares = np.einsum("tc,tc->c", apart, apart) if xp is np else (apart * apart).sum(0)
    return count, apart.sum(0), squares, least, most, origin


def count_of(flags: Bool[Any, "trials columns"]) -> Any:
    return flags.sum(0, dtype=np.int16 if len(flags) < 2**15 else np.int32)


def _figure(compute: Callable[[Any], Any]) -> Any:
    """Computed when first read, so that a probability of 10⁸ trials costs only its counts."""

    @functools.wraps(compute)
    def plain(summary: Any) -> Any:
        found = compute(summary)
        return found.item() if isinstance(found, np.generic) else found

    return functools.cached_property(plain)


class Summary:
    """The figures of one column of trials, as numbers, or of many columns, as arrays.

    `a + b` is that of both sets of trials, and `summary[i]` that of one column.

    Attributes:
        values: Those of the finished trials of one column. Empty if they were not kept.
        finished: How many trials have a value.
        failed: How many failed.
        provisional: How many of those failed for the machine's reasons, such as a time limit.
        undefined: How many others there were.
        mean: Of the values, like `variance`, `least` and `most`.
        ones: How many are 1, and likewise `zeros`, `at_least` and `at_most`. None if not counted.
    """

    values: Float[np.ndarray, " finished"] = np.zeros(0)

    def __init__(self, samples: Float[np.ndarray, "trials *columns"]) -> None:
        self._samples, finite = samples, np.isfinite(samples)
        self._where: Any = True if finite.all() else finite
        self._values = samples
        if samples.ndim == 1:
            self._values = self.values = samples if self._where is True else samples[finite]
            self._where, self.finished = True, len(self.values)
            if self.values is samples:
                self.failed = self.provisional = self.undefined = 0

    @classmethod
    def of(cls, samples: "Float[np.ndarray, ' trials'] | Summary") -> "Summary":
        return samples if isinstance(samples, Summary) else cls(samples)

    @classmethod
    def known(cls, **figures: Any) -> Self:
        """One without values. Any count that is not given is unknown."""
        summary = cls.__new__(cls)
        vars(summary).update(dict.fromkeys(_FIGURES), **figures)
        return summary

    @classmethod
    def where(
        cls, seen: Bool[np.ndarray, "trials columns"], values: Shaped[np.ndarray, "trials #columns"]
    ) -> Self:
        """Of the values that are `seen`. It counts no ties, which would double its cost."""
        return cls.of_sums(*(each.astype(float) for each in sums_where(seen, values)))

    @classmethod
    def of_sums(
        cls, count: Any, total: Any, squares: Any, least: Any, most: Any, origin: Any = 0.0
    ) -> Self:
        """From the sums of value − origin and of its square. Format 1 stores those as "Moments"."""
        mean = total / np.where(count > 0, count, np.nan)
        variance = np.fmax(squares / np.maximum(count, 1) - mean**2, 0)
        figures = {"mean": origin + mean, "variance": variance, "least": least, "most": most}
        return cls.known(finished=count, **figures)

    def __add__(self, other: "Summary") -> "Summary":
        """By the pairwise update of Chan, Golub and LeVeque, which loses no digits to a mean."""
        pairs = {name: (getattr(self, name), getattr(other, name)) for name in _COUNTS}
        found = {name: a + b for name, (a, b) in pairs.items() if a is not None and b is not None}
        share = other.finished / np.maximum(found["finished"], 1)
        first, second = (np.where(each.finished > 0, each.mean, 0) for each in (self, other))
        found["mean"] = np.where(found["finished"] > 0, first + share * (second - first), np.nan)
        within = self.variance + share * (other.variance - self.variance)
        found["variance"] = within + share * (1 - share) * (second - first) ** 2
        for end, further in ("least", np.minimum), ("most", np.maximum):
            found[end] = further(getattr(self, end), getattr(other, end))
            if "zeros" in found:
                ties = (
                    getattr(s, f"at_{end}") * (getattr(s, end) == found[end]) for s in (self, other)
                )
                found[f"at_{end}"] = sum(ties)
        return self.known(**found)

    def __getitem__(self, column: int) -> "Summary":
        return self.known(**{name: each[column].item() for name, each in self._asdict().items()})

    def _asdict(self) -> dict[str, Any]:
        """What a saved file holds of it."""
        return {name: each for name in _FIGURES if (each := getattr(self, name)) is not None}

    @property
    def trials(self) -> Any:
        """How many have a value or failed."""
        return self.finished + self.failed

    @property
    def bulk(self) -> Any:
        """How many values are alike: all at the least, all at the most, or all at 0."""
        if self.zeros is None:
            return None
        return np.maximum(np.maximum(self.at_least, self.at_most), self.zeros)

    @_figure
    def finished(self) -> Any:
        if self._where is True:
            return np.full(self._values.shape[1], len(self._values))
        return self._where.sum(0)

    @_figure
    def failed(self) -> Any:
        return self._count(np.isnan(self._samples)) if self._has_marks else 0 * self.finished

    @_figure
    def provisional(self) -> Any:
        return self._count(is_provisional(self._samples)) if self._has_marks else self.failed

    @_figure
    def undefined(self) -> Any:
        return len(self._samples) - self.trials

    @_figure
    def mean(self) -> Any:
        total = self._values.sum(0, where=self._where)
        return total / np.where(self.finished > 0, self.finished, np.nan)

    @_figure
    def variance(self) -> Any:
        deviations = self._values - self.mean
        squares = np.square(deviations, out=deviations).sum(0, where=self._where)
        return squares / np.maximum(self.finished, 1)

    @_figure
    def least(self) -> Any:
        return self._values.min(0, initial=np.inf, where=self._where)

    @_figure
    def most(self) -> Any:
        return self._values.max(0, initial=-np.inf, where=self._where)

    @_figure
    def ones(self) -> Any:
        return self._count(self._values == 1)

    @_figure
    def zeros(self) -> Any:
        return self._count(self._values == 0)

    @_figure
    def at_least(self) -> Any:
        return self._count(self._values == self.least) * (self.finished > 0)

    @_figure
    def at_most(self) -> Any:
        return self._count(self._values == self.most)

    @property
    def _has_marks(self) -> bool:
        return self._where is not True or self._values is not self._samples

    @staticmethod
    def _count(flags: Bool[np.ndarray, "trials *columns"]) -> Any:
        return np.count_nonzero(flags, axis=0 if flags.ndim > 1 else None)  # None is far quicker


class Accumulator:
    """Takes trials as they come. It keeps their values within a budget, and beyond it only sums.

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
        scalars = [each for each in columns if each not in entries or each in watched]
        self._scalars = _Buffer(columns, scalars, trials)
        capacity = trials if keep else min(trials, MOST_ENTRIES_KEPT // max(1, len(entries)))
        self._entries = _Buffer(columns, [each for each in columns if each in entries], capacity)
        self._sums: Summary | None = None  # of the entries that have been dropped

    @staticmethod
    def bytes_for(columns: int, entries: int, trials: int, keep: bool = False) -> int:
        """With two more columns, which summarising one takes."""
        kept = entries * trials if keep else min(entries * trials, MOST_ENTRIES_KEPT)
        return 8 * ((columns - entries + 2) * trials + kept)

    def add(self, values: Float[np.ndarray, "trials columns"]) -> None:
        entries, self.trials = self._entries, self.trials + len(values)
        self._scalars.fill(values)
        while entries.rows and len(values := entries.fill(values)):
            self._drop_entries()

    def samples(self, column: str) -> Float[np.ndarray, " trials"] | None:
        """None if they were dropped."""
        if column in self._scalars.rows:
            return self._scalars.filled[self._scalars.rows[column]]
        found = self.array([column])
        return None if found is None else found[:, 0]

    def array(self, entries: Sequence[str]) -> Float[np.ndarray, "trials entries"] | None:
        """Those of consecutive entries, or None if they were dropped."""
        if self._sums is not None:
            return None
        first = self._entries.rows[entries[0]]
        return self._entries.filled[first : first + len(entries)].T

    def summary(self, column: str) -> Summary:
        if (samples := self.samples(column)) is not None:
            return Summary(samples)
        if self._entries.length:
            self._drop_entries()
        assert self._sums is not None
        return self._sums[self._entries.rows[column]]

    def _drop_entries(self) -> None:
        """Blocks have a fixed size, so rounding does not depend on how the trials arrived."""
        entries, size = self._entries, max(1, _BLOCK // len(self._entries.rows))
        held = entries.filled.T
        blocks = (Summary(held[start : start + size]) for start in range(0, len(held), size))
        self._sums = sum(blocks, self._sums or Summary(held[:0]))
        entries.empty(size)


class _Buffer:
    """Some of the columns, each contiguous in memory."""

    def __init__(self, columns: Sequence[str], chosen: Sequence[str], capacity: int) -> None:
        self.rows = {name: row for row, name in enumerate(chosen)}
        self._places: slice | np.ndarray = slice(None)
        if len(chosen) < len(columns):
            self._places = np.flatnonzero([name in self.rows for name in columns])
        self.empty(capacity)

    @property
    def filled(self) -> Float[np.ndarray, "chosen trials"]:
        return self._values[:, : self.length]

    def empty(self, capacity: int) -> None:
        self._values, self.length = np.empty((len(self.rows), capacity)), 0

    def fill(
        self, values: Float[np.ndarray, "trials columns"]
    ) -> Float[np.ndarray, "rest columns"]:
        """Gives back the trials that it cannot hold."""
        taken = values[: self._values.shape[1] - self.length]
        self._values[:, self.length : self.length + len(taken)] = taken[:, self._places].T
        self.length += len(taken)
        return values[len(taken) :]
