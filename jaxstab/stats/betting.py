"""Bounds on a mean that hold for any law on a range, by betting (Waudby-Smith and Ramdas 2024).

They rest on Ville's inequality: a fair bettor's wealth ever reaches 1/α with probability at most α.
Several bettors, each with its own stake, share α.
"""

import math

import numpy as np
from jaxtyping import Float

from jaxstab.stats.summary import Summary

Bettors = Float[np.ndarray, " bettors"]
Limits = tuple[float, float]

_RANKS = np.arange(40)


def at_any_time(seen: Summary, level: float, limits: Limits) -> Limits:
    """An interval that holds at all numbers of trials at once."""
    shares = 3 / ((_RANKS + 3) * (_RANKS + 4))  # they sum to less than 1
    return _interval(seen, level, limits, 0.95 * 0.6**_RANKS, shares)


def at_fixed_time(seen: Summary, level: float, limits: Limits) -> Limits:
    """A narrower one, for a number of trials that was set beforehand.

    No stake below 1/n can win in n trials. The boldest bettor gets the most of α, since it is the
    one that limits how large an unseen jump can be.
    """
    ranks = _RANKS[: 1 + math.ceil(math.log2(seen.trials))]
    shares = np.where(ranks == 0, max(1, len(ranks) / 4), 1)
    return _interval(seen, level, limits, 0.95 * 0.5**ranks, shares / shares.sum())


def _interval(
    seen: Summary, level: float, limits: Limits, stakes: Bettors, shares: Bettors
) -> Limits:
    (floor, ceiling), alphas = limits, shares * (1 - level) / 2
    low = floor + _least_mean(seen, seen.mean - floor, stakes, alphas)
    high = ceiling - _least_mean(seen, ceiling - seen.mean, stakes, alphas)
    return min(low, seen.mean), max(high, seen.mean)


def _least_mean(seen: Summary, mean: float, stakes: Bettors, alphas: Bettors) -> float:
    """The largest m that some bettor rejects as the mean of values that are never negative.

    Staking c against m multiplies wealth by 1 + c·(x/m − 1). By Fan's inequality its logarithm is
    at least c·u − ψ·u² with u = x/m − 1, so the rejected m solve a quadratic in mean/m − 1.
    """
    if mean <= 0:
        return 0.0
    psi, spread = -np.log1p(-stakes) - stakes, (math.sqrt(seen.variance) / mean) ** 2
    a, b = psi * (1 + spread), stakes - 2 * psi * spread
    c = psi * spread + np.log(1 / alphas) / seen.finished
    wins = (b > 0) & (b**2 >= 4 * a * c)
    if not wins.any():
        return 0.0
    excess = 2 * c[wins] / (b[wins] + np.sqrt((b**2 - 4 * a * c)[wins]))
    return float(mean / (1 + excess.min()))
