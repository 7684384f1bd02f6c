"""Means and intervals for many quantities at once, from sums that can be streamed."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped
from scipy import special

from jaxstab.stats.intervals import Limits

Column = Float[np.ndarray, " columns"]


class Means(NamedTuple):
    """NaN where nothing was seen."""

    value: Column
    low: Column
    high: Column

    def minus(self, other: "Means", correlation: Column | float = 0.0) -> "Means":
        """The difference, by recovering each side's variance from its interval (Zou and Donner)."""

        def reach(one: Column, two: Column) -> Column:
            with np.errstate(invalid="ignore"):
                joint = np.sqrt(np.maximum(one**2 + two**2 - 2 * correlation * one * two, 0))
            return np.where(np.isinf(one + two), np.inf, joint)

        value = self.value - other.value
        below = reach(self.value - self.low, other.high - other.value)
        above = reach(self.high - self.value, other.value - other.low)
        return Means(value, value - below, value + above)


@dataclasses.dataclass(frozen=True)
class Moments:
    """Of the values seen in each column. Two of these add up."""

    count: Column
    total: Column
    squares: Column
    least: Column
    most: Column

    @classmethod
    def of(
        cls, values: Shaped[np.ndarray, "trials #columns"], seen: Bool[np.ndarray, "trials columns"]
    ) -> "Moments":
        count = seen.sum(0, dtype=np.int32).astype(float)
        if values.dtype == bool:
            ones = (values & seen).sum(0, dtype=np.int32).astype(float)
            return cls(count, ones, ones, 1.0 * (ones == count), 1.0 * (ones > 0))
        kept = np.where(seen, values, 0).astype(float)
        least = np.where(seen, values, np.inf).min(0, initial=np.inf)
        most = np.where(seen, values, -np.inf).max(0, initial=-np.inf)
        return cls(count, kept.sum(0), np.einsum("tc,tc->c", kept, kept), least, most)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.count + other.count,
            self.total + other.total,
            self.squares + other.squares,
            np.minimum(self.least, other.least),
            np.maximum(self.most, other.most),
        )

    @property
    def mean(self) -> Column:
        return self.total / np.where(self.count > 0, self.count, np.nan)

    @property
    def variance(self) -> Column:
        return np.maximum(self.squares / np.maximum(self.count, 1) - self.mean**2, 0)

    def means(self, level: float, limits: Limits) -> Means:
        """As `intervals.mean`, which on zeros and ones is Clopper–Pearson."""
        n, tail, (floor, ceiling) = self.count, (1 - level) / 2, limits
        with np.errstate(all="ignore"):
            value = np.clip(self.mean, self.least, self.most)
            down, up, variance = value - self.least, self.most - value, self.variance
            # By how few trials carry the spread, which is all of them if the law has no tail.
            apart = np.maximum(n * variance / np.maximum(down, up) ** 2, 1)
            reach = 1.25 + 8 / apart
            below = _rise(n, variance, up, np.minimum(value - floor, reach * down), tail)
            above = _rise(n, variance, down, np.minimum(ceiling - value, reach * up), tail)
            student = special.stdtrit(n - 1, 1 - tail) * np.sqrt(variance / (n - 1))
            at_ends = np.isclose(variance, (value - floor) * (ceiling - value), rtol=1e-9, atol=0)
            student = np.where(at_ends, 0, student)  # two values, whose interval is exact
            unseen, alike = 1 - tail ** (1 / n), self.least == self.most
            below = np.where(alike, unseen * (value - floor), np.fmax(below, student))
            above = np.where(alike, unseen * (ceiling - value), np.fmax(above, student))
        return Means(value, np.maximum(value - below, floor), np.minimum(value + above, ceiling))


def _rise(n: Column, variance: Column, back: Column, ahead: Column, tail: float) -> Column:
    """`intervals._rise` for each column."""
    span = back + ahead
    centre = (back + ahead / (n + 1)) / span
    spread = n * (variance + ahead**2 / (n + 1)) / ((n + 1) * (n + 2) * span**2)
    weight = centre * (1 - centre) / spread - 1
    return span * special.betaincinv(centre * weight, (1 - centre) * weight, 1 - tail) - back
