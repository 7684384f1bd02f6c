"""Intervals for a probability, a mean, a maximum and a quantile."""

import bisect
import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from jaxstab.stats import betting
from jaxstab.stats.betting import Limits as Limits
from jaxstab.stats.estimate import Estimate, Kind
from jaxstab.stats.summary import Summary

Samples = Float[np.ndarray, " trials"]
UNLIMITED: Limits = (-math.inf, math.inf)


class Means(NamedTuple):
    """Numbers for one column, or arrays for many. NaN where nothing was seen."""

    value: Any
    low: Any
    high: Any

    def minus(self, other: "Means", correlation: Any = 0.0) -> "Means":
        """The difference, by recovering each side's variance from its interval (Zou and Donner)."""

        def reach(one: np.ndarray, two: np.ndarray) -> np.ndarray:
            with np.errstate(invalid="ignore"):
                joint = np.sqrt(np.maximum(one**2 + two**2 - 2 * correlation * one * two, 0))
            return np.where(np.isinf(one + two), np.inf, joint)

        value = self.value - other.value
        below = reach(self.value - self.low, other.high - other.value)
        above = reach(self.high - self.value, other.value - other.low)
        return Means(value, value - below, value + above)


def probability(samples: Samples | Summary, level: float, kind: Kind = "estimate") -> Estimate:
    """The share of trials that gave 1, with the exact interval of Clopper and Pearson."""
    seen = Summary.of(samples)
    if (trials := seen.trials) == 0:
        return nothing(seen, kind)
    hits, tail = seen.ones, (1 - level) / 2
    low = scipy.special.betaincinv(hits, trials - hits + 1, tail) if hits else 0
    high = scipy.special.betaincinv(hits + 1, trials - hits, 1 - tail) if hits < trials else 1
    value = hits / trials
    stderr = math.sqrt(value * (1 - value) / trials)
    return _estimate(seen, (value, float(low), float(high), stderr), kind, "Clopper–Pearson")


def means(seen: Summary, level: float, limits: Limits) -> Means:
    """The mean of each column's values, with an interval that allows for what was not seen.

    Student's interval fails on the skewed values that stability gives, and has no width when all
    are 0. So each end is also computed as if one more trial had fallen beyond all the others on
    that side, and the wider of the two is kept. On zeros and ones that is Clopper–Pearson.
    """
    n, tail = np.float64(seen.finished), (1 - level) / 2
    floor, ceiling = _holding(limits, seen.least, seen.most)
    with np.errstate(all="ignore"):
        value, variance = np.minimum(np.maximum(seen.mean, seen.least), seen.most), seen.variance
        down, up = value - seen.least, seen.most - value
        student = scipy.special.stdtrit(n - 1, 1 - tail) * np.sqrt(variance / (n - 1))
        # The fewer trials stand apart from the bulk, the less their extreme says about the tail.
        if (bulk := seen.bulk) is not None:
            reach = 1.25 + 8 / (n - bulk) + 32 / (n - bulk) ** 2
        else:  # by how few trials carry the spread, which is all of them if the law has no tail
            reach = 1.25 + 8 / np.maximum(n * variance / np.maximum(down, up) ** 2, 1)
            at_ends = np.isclose(variance, (value - floor) * (ceiling - value), rtol=1e-9, atol=0)
            student = np.where(at_ends, 0, student)  # two values, whose interval is exact

        def side(ahead: Any, back: Any, limit: Any) -> Any:
            rise = _rise(n, variance, back, np.minimum(limit, reach * ahead), tail)
            unseen = (1 - tail ** (1 / n)) * limit
            return np.where(down + up == 0, unseen, np.fmax(rise, student))

        low, high = value - side(down, up, value - floor), value + side(up, down, ceiling - value)
    return Means(value, np.maximum(low, floor), np.minimum(high, ceiling))


def mean(
    samples: Samples | Summary, level: float, limits: Limits = UNLIMITED, kind: Kind = "estimate"
) -> Estimate:
    """`means` of one column, as an estimate."""
    seen = Summary.of(samples)
    if (n := seen.finished) == 0:
        return nothing(seen, kind)
    value, low, high = map(float, means(seen, level, limits))
    if seen.least == seen.most:
        floor, ceiling = _holding(limits, seen.least, seen.most)
        stderr = 0.0 if n > 1 else math.nan
        method = f"every trial alike; exact for values in [{floor:g}, {ceiling:g}]"
    else:
        stderr = math.sqrt(seen.variance / (n - 1))
        method = "Student's t, widened for an unseen extreme"
    return Estimate(
        value, low, high, stderr, seen.trials, seen.failed, kind, method, seen.undefined
    )


def with_guarantee(estimate: Estimate, seen: Summary, level: float, limits: Limits) -> Estimate:
    """A mean's estimate with its `guaranteed` interval, if the values keep to finite limits."""
    if (held := kept_limits(seen, limits)) is None:
        return estimate
    return dataclasses.replace(estimate, guaranteed=betting.at_fixed_time(seen, level, held))


def kept_limits(seen: Summary, limits: Limits) -> Limits | None:
    """The limits, stretched over any rounding. None if they are infinite, or were broken."""
    floor, ceiling = limits
    if not seen.finished or math.isinf(ceiling - floor):
        return None
    slack = rounding_of(ceiling - floor)
    if seen.least < floor - slack or seen.most > ceiling + slack:
        return None
    return min(floor, seen.least), max(ceiling, seen.most)


def rounding_of(bound: float) -> float:
    """By how much a difference of float32 numbers may pass a bound without breaking it."""
    return 1e-3 * abs(bound) + 2.5e-7


def maximum(samples: Samples | Summary, limits: Limits = UNLIMITED) -> Estimate:
    """The largest value seen. The true maximum lies anywhere from there to the upper limit."""
    seen = Summary.of(samples)
    if seen.finished == 0:
        return nothing(seen, "lower bound")
    most, ceiling = seen.most, float(_holding(limits, seen.most, seen.most)[1])
    return _estimate(seen, (most, most, ceiling, math.nan), "lower bound", "largest value seen")


def quantile(
    samples: Samples, q: float, level: float, limits: Limits = UNLIMITED, failed: float = math.inf
) -> Estimate:
    """The q-quantile, between two order statistics. A failed trial has the value `failed`."""
    seen, samples = Summary(samples), samples[~np.isinf(samples)]
    n, tail = seen.trials, (1 - level) / 2
    if seen.finished == 0:
        return nothing(seen, "estimate")
    floor, ceiling = _holding(limits, seen.least, seen.most)
    ranked = np.concatenate([[floor], np.sort(np.nan_to_num(samples, nan=failed)), [ceiling]])

    def rank(chance: float) -> int:
        """The least k with P[Bin(n, q) ≤ k] ≥ chance."""
        return bisect.bisect_left(
            range(n), chance, key=lambda k: scipy.special.betaincc(k + 1, n - k, q)
        )

    middle = max(1, math.ceil(n * q - 1e-9))
    value, low, high = ranked[[middle, min(middle, rank(tail)), max(middle, rank(1 - tail) + 1)]]
    low, high = min(value, low), max(value, high)
    numbers = float(value), float(low), float(high), math.nan
    kind: Kind = "estimate"
    if n * min(q, 1 - q) < 1 - 1e-9 and q != 0.5:  # less than one trial is expected beyond it
        kind = "lower bound" if q > 0.5 else "upper bound"
    return _estimate(seen, numbers, kind, "order statistics")


def _rise(n: Any, variance: Any, back: Any, ahead: Any, tail: float) -> Any:
    """How far above the mean of n values the population's mean may lie.

    The lowest value lies `back` below their mean, and one more is added `ahead` above it. Gaffke's
    bound (2005) is a quantile of their mean under uniform Dirichlet weights. We match that law
    with a beta law of the same mean, variance and range, which is exact for two distinct values.
    It is NaN where the values differ by rounding alone.
    """
    span = back + ahead
    centre = (back + ahead / (n + 1)) / span
    spread = n * (variance + ahead**2 / (n + 1)) / ((n + 1) * (n + 2) * span**2)
    weight = centre * (1 - centre) / spread - 1
    return span * scipy.special.betaincinv(centre * weight, (1 - centre) * weight, 1 - tail) - back


def _holding(limits: Limits, least: Any, most: Any) -> tuple[Any, Any]:
    """`limits`, less any end that the values break by more than rounding."""
    floor, ceiling = limits
    return (
        np.where(least >= floor - 1e-5 * abs(floor), np.minimum(floor, least), -np.inf)[()],
        np.where(most <= ceiling + 1e-5 * abs(ceiling), np.maximum(ceiling, most), np.inf)[()],
    )


def _estimate(
    seen: Summary, numbers: tuple[float, float, float, float], kind: Kind, method: str
) -> Estimate:
    """One whose interval holds for any law."""
    sure = None if math.isnan(numbers[0]) else numbers[1:3]
    return Estimate(*numbers, seen.trials, seen.failed, kind, method, seen.undefined, sure)


def nothing(seen: Summary, kind: Kind, why: str = "no trial gave a number") -> Estimate:
    return _estimate(seen, (math.nan,) * 4, kind, why)
