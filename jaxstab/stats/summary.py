"""What the intervals need to know of a quantity's trials, whether or not those are kept.

Among the values of trials, NaN marks one that failed and `UNDEFINED` one that has no value.
"""

import functools
import math

import numpy as np
from jaxtyping import Float

UNDEFINED = math.inf
# A NaN like any other, but for one bit: the trial may not fail if it is computed again.
PROVISIONAL = np.uint32(0x7FE00000).view(np.float32)

_BLOCK = 2**20  # values that are folded in at a time


def is_provisional(values: Float[np.ndarray, "*shape"]) -> np.ndarray:
    mark = PROVISIONAL.astype(values.dtype)
    return values.view(f"u{values.itemsize}") == mark.view(f"u{values.itemsize}")


class Summary:
    """Each figure is computed when it is first read.

    Attributes:
        trials: How many trials have a value or failed.
        failed: How many of those failed.
        undefined: How many others there were.
    """

    def __init__(self, samples: Float[np.ndarray, " trials"]) -> None:
        finite = np.isfinite(samples)
        self._values = samples if finite.all() else samples[finite]
        self.failed = 0 if self._values is samples else int(np.isnan(samples).sum())
        self.trials = len(self._values) + self.failed
        self.undefined = len(samples) - self.trials

    @classmethod
    def of(cls, samples: "Float[np.ndarray, ' trials'] | Summary") -> "Summary":
        return samples if isinstance(samples, Summary) else cls(samples)

    @property
    def finished(self) -> int:
        return self.trials - self.failed

    @property
    def values(self) -> Float[np.ndarray, " finished"]:
        """Those of the finished trials. Empty if they were not kept."""
        return self._values

    @functools.cached_property
    def ones(self) -> int:
        return int(np.count_nonzero(self._values == 1))

    @functools.cached_property
    def mean(self) -> float:
        return float(self._values.sum()) / self.finished

    @functools.cached_property
    def variance(self) -> float:
        deviations = self._values - self.mean
        return float(np.square(deviations, out=deviations).sum()) / self.finished

    @functools.cached_property
    def least(self) -> float:
        return float(self._values.min())

    @functools.cached_property
    def most(self) -> float:
        return float(self._values.max())

    @functools.cached_property
    def bulk(self) -> int:
        """How many values are alike: all at the least, all at the most, or all at 0."""
        ends = self.least, self.most, 0
        return max(int(np.count_nonzero(self._values == end)) for end in ends)


class RunningSummaries:
    """The summaries of many columns, whose trials are folded in as they come and then dropped.

    Blocks have a fixed size, so rounding does not depend on how the trials arrived.
    """

    def __init__(self, columns: int) -> None:
        self._block, self._filled = np.empty((max(1, _BLOCK // columns), columns)), 0
        self._seen = 0
        self._count, self._failed, self._zeros, self._ones = np.zeros((4, columns), np.int64)
        self._mean, self._squares = np.zeros((2, columns))
        self._ends = np.full((2, columns), -np.inf)  # the largest of −value and of value
        self._at_ends = np.zeros((2, columns), np.int64)

    def add(self, values: Float[np.ndarray, "trials columns"]) -> None:
        while len(values):
            taken, values = np.split(values, [len(self._block) - self._filled])
            self._block[self._filled : self._filled + len(taken)] = taken
            self._filled += len(taken)
            if self._filled == len(self._block):
                self._fold()

    def __getitem__(self, column: int) -> Summary:
        self._fold()
        count, failed = int(self._count[column]), int(self._failed[column])
        summary = Summary(np.zeros(0))
        vars(summary).update(
            trials=count + failed,
            failed=failed,
            undefined=self._seen - count - failed,
            ones=int(self._ones[column]),
            mean=float(self._mean[column]),
            variance=float(self._squares[column]) / max(1, count),
            least=-float(self._ends[0, column]),
            most=float(self._ends[1, column]),
            bulk=int(max(self._zeros[column], *self._at_ends[:, column])),
        )
        return summary

    def _fold(self) -> None:
        """By the pairwise update of Chan, Golub and LeVeque, which loses no digits to a mean."""
        values, self._filled = self._block[: self._filled], 0
        if not len(values):
            return
        finite = np.isfinite(values)
        where, count = True if finite.all() else finite, finite.sum(0)
        mean = values.sum(0, where=where) / np.maximum(count, 1)
        squares = np.square(values - mean).sum(0, where=where)
        shift, share = mean - self._mean, count / np.maximum(self._count + count, 1)
        self._squares += squares + shift**2 * self._count * share
        self._mean += shift * share
        self._seen += len(values)
        self._count += count
        self._failed += 0 if where is True else np.isnan(values).sum(0)
        self._zeros += (values == 0).sum(0)
        self._ones += (values == 1).sum(0)
        least, most = (
            values.min(0, initial=np.inf, where=where),
            values.max(0, initial=-np.inf, where=where),
        )
        ends = np.maximum(self._ends, [-least, most])
        self._at_ends *= ends == self._ends
        self._at_ends += [(values == end).sum(0, where=where) for end in (-ends[0], ends[1])]
        self._ends = ends
