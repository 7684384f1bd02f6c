"""Confidence sequences: intervals that hold at all numbers of trials at once.

So they stay valid when a run stops because an interval looks good, as ordinary ones do not. Both
rest on Ville's inequality: a fair bettor's wealth ever reaches 1/α with probability at most α.
"""

import math

import scipy

from jaxstab.stats import betting, intervals
from jaxstab.stats.estimate import Estimate, Kind
from jaxstab.stats.intervals import Limits, Samples
from jaxstab.stats.summary import Summary

_TIGHTEST_AT = 100  # trials; the width at other numbers grows only with a logarithm


def probability(samples: Samples | Summary, level: float, kind: Kind = "estimate") -> Estimate:
    """The beta-binomial mixture of Howard, Ramdas, McAuliffe and Sekhon (2021)."""
    seen = Summary.of(samples)
    fixed = intervals.probability(seen, level, kind)
    if not seen.trials:
        return fixed
    hits, misses = seen.ones, seen.trials - seen.ones
    low, high = _least_chance(hits, misses, 1 - level), 1 - _least_chance(misses, hits, 1 - level)
    return fixed.guaranteeing(low, high, "beta-binomial confidence sequence")


def mean(
    samples: Samples | Summary, level: float, limits: Limits, kind: Kind = "estimate"
) -> Estimate:
    """For values within finite `limits`, by betting (Waudby-Smith and Ramdas 2024)."""
    seen = Summary.of(samples)
    fixed = intervals.mean(seen, level, limits, kind)
    if seen.finished == 0:
        return fixed
    ends = betting.at_any_time(seen, level, limits)
    return fixed.guaranteeing(*ends, "betting confidence sequence")


def _least_chance(hits: int, misses: int, alpha: float) -> float:
    surprise = 2 * math.log(1 / alpha)
    prior = max(_TIGHTEST_AT / (surprise + math.log1p(surprise)) - 1, 1)

    def rejected(p: float) -> bool:
        a, b = prior * p, prior * (1 - p)
        mixture = scipy.special.betaln(a + hits, b + misses) - scipy.special.betaln(a, b)
        return mixture - hits * math.log(p) - misses * math.log1p(-p) >= surprise / 2

    low, high = 0.0, min(hits / (hits + misses), 1 - 1e-15)
    for _ in range(50 if hits else 0):
        middle = (low + high) / 2
        low, high = (middle, high) if rejected(middle) else (low, middle)
    return low
