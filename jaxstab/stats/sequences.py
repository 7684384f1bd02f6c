"""Confidence sequences: intervals that hold at all numbers of trials at once.

So they stay valid when a run stops because an interval looks good, as ordinary ones do not. Both
rest on Ville's inequality: a fair bettor's wealth ever reaches 1/α with probability at most α.
"""

import dataclasses
import math

import numpy as np
from scipy import special

from jaxstab.stats import intervals
from jaxstab.stats.estimate import Estimate, Kind
from jaxstab.stats.intervals import Limits, Samples
from jaxstab.stats.summary import Summary

_TIGHTEST_AT = 100  # trials; the width at other numbers grows only with a logarithm
_STAKES = 0.95 * 0.6 ** np.arange(40)  # the shares of its wealth that each bettor risks
_SHARES = 3 / ((np.arange(40) + 3) * (np.arange(40) + 4))  # of α, summing to less than 1


def probability(samples: Samples | Summary, level: float, kind: Kind = "estimate") -> Estimate:
    """The beta-binomial mixture of Howard, Ramdas, McAuliffe and Sekhon (2021)."""
    seen = Summary.of(samples)
    fixed = intervals.probability(seen, level, kind)
    if not seen.trials:
        return fixed
    hits, misses = seen.ones, seen.trials - seen.ones
    low, high = _least_chance(hits, misses, 1 - level), 1 - _least_chance(misses, hits, 1 - level)
    return dataclasses.replace(
        fixed, low=low, high=high, method="beta-binomial confidence sequence"
    )


def mean(
    samples: Samples | Summary, level: float, limits: Limits, kind: Kind = "estimate"
) -> Estimate:
    """For values within finite `limits`, by betting (Waudby-Smith and Ramdas 2024)."""
    seen = Summary.of(samples)
    fixed, (floor, ceiling) = intervals.mean(seen, level, limits, kind), limits
    if (n := seen.finished) == 0:
        return fixed
    variance, tail = seen.variance, (1 - level) / 2
    low = floor + _least_mean(n, fixed.value - floor, variance, tail)
    high = ceiling - _least_mean(n, ceiling - fixed.value, variance, tail)
    low, high = min(low, fixed.value), max(high, fixed.value)
    return dataclasses.replace(fixed, low=low, high=high, method="betting confidence sequence")


def _least_chance(hits: int, misses: int, alpha: float) -> float:
    surprise = 2 * math.log(1 / alpha)
    prior = max(_TIGHTEST_AT / (surprise + math.log1p(surprise)) - 1, 1)

    def rejected(p: float) -> bool:
        a, b = prior * p, prior * (1 - p)
        mixture = special.betaln(a + hits, b + misses) - special.betaln(a, b)
        return mixture - hits * math.log(p) - misses * math.log1p(-p) >= surprise / 2

    low, high = 0.0, min(hits / (hits + misses), 1 - 1e-15)
    for _ in range(50 if hits else 0):
        middle = (low + high) / 2
        low, high = (middle, high) if rejected(middle) else (low, middle)
    return low


def _least_mean(n: int, mean: float, variance: float, alpha: float) -> float:
    """The largest m that some bettor rejects as the mean of n values that are never negative.

    Staking c against m multiplies wealth by 1 + c·(x/m − 1). By Fan's inequality its logarithm is
    at least c·u − ψ·u² with u = x/m − 1, so the rejected m solve a quadratic in mean/m − 1.
    """
    if mean <= 0:
        return 0.0
    psi, spread = -np.log1p(-_STAKES) - _STAKES, variance / mean**2
    a, b = psi * (1 + spread), _STAKES - 2 * psi * spread
    c = psi * spread + np.log(1 / (alpha * _SHARES)) / n
    wins = (b > 0) & (b**2 >= 4 * a * c)
    if not wins.any():
        return 0.0
    excess = 2 * c[wins] / (b[wins] + np.sqrt((b**2 - 4 * a * c)[wins]))
    return float(mean / (1 + excess.min()))
