"""Bounds on a mean that hold for any law on a range, by betting (Waudby-Smith and Ramdas 2024).

They rest on Ville's inequality: a fair bettor's wealth ever reaches 1/α with probability at most α.
Several bettors, each with its own stake, share α.
"""

import functools
import math
from typing import NamedTuple

from jaxstab.stats.summary import Summary

Limits = tuple[float, float]

_MOST_BETTORS = 40


class _Bettor(NamedTuple):
    """A stake c, Fan's ψ = −ln(1 − c) − c, and the logarithm of the wealth that rejects."""

    stake: float
    psi: float
    goal: float

    @classmethod
    def of(cls, stake: float, share: float, level: float) -> "_Bettor":
        return cls(stake, -math.log1p(-stake) - stake, math.log(2 / (share * (1 - level))))


def at_any_time(seen: Summary, level: float, limits: Limits) -> Limits:
    """An interval that holds at all numbers of trials at once."""
    return _interval(seen, limits, _patient_bettors(level))


def at_fixed_time(seen: Summary, level: float, limits: Limits) -> Limits:
    """A narrower one, for a number of trials that was set beforehand.

    No stake below 1/n can win in n trials. The boldest bettor gets the most of α, since it is the
    one that limits how large an unseen jump can be.
    """
    count = min(_MOST_BETTORS, 1 + math.ceil(math.log2(seen.trials)))
    return _interval(seen, limits, _timed_bettors(count, level))


@functools.lru_cache
def _patient_bettors(level: float) -> list[_Bettor]:
    shares = (3 / ((rank + 3) * (rank + 4)) for rank in range(_MOST_BETTORS))  # sum to under 1
    return [_Bettor.of(0.95 * 0.6**rank, share, level) for rank, share in enumerate(shares)]


@functools.lru_cache
def _timed_bettors(count: int, level: float) -> list[_Bettor]:
    parts = [max(1, count / 4), *[1] * (count - 1)]
    return [
        _Bettor.of(0.95 * 0.5**rank, each / sum(parts), level) for rank, each in enumerate(parts)
    ]


def _interval(seen: Summary, limits: Limits, bettors: list[_Bettor]) -> Limits:
    floor, ceiling = limits
    low = floor + _least_mean(seen, seen.mean - floor, bettors)
    high = ceiling - _least_mean(seen, ceiling - seen.mean, bettors)
    return min(low, seen.mean), max(high, seen.mean)


def _least_mean(seen: Summary, mean: float, bettors: list[_Bettor]) -> float:
    """The largest m that some bettor rejects as the mean of values that are never negative.

    Staking c against m multiplies wealth by 1 + c·(x/m − 1). By Fan's inequality its logarithm is
    at least c·u − ψ·u² with u = x/m − 1, so the rejected m solve a quadratic in mean/m − 1.
    """
    if mean <= 0:
        return 0.0
    spread, trials, excess = (math.sqrt(seen.variance) / mean) ** 2, seen.finished, math.inf
    for stake, psi, goal in bettors:  # too few for NumPy, and an array has thousands of means
        a, b, c = psi * (1 + spread), stake - 2 * psi * spread, psi * spread + goal / trials
        if b > 0 and b * b >= 4 * a * c:
            excess = min(excess, 2 * c / (b + math.sqrt(b * b - 4 * a * c)))
    return mean / (1 + excess)
