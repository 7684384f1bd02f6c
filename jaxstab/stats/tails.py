"""Whether the values of an unbounded quantity have a tail too heavy to trust their mean."""

import math

import numpy as np

from jaxstab.stats.summary import Summary

_FEWEST_FOR_EXTREME, _FEWEST_FOR_INDEX = 20, 400
_MOST_FOR_INDEX = 10**6


def too_heavy(seen: Summary) -> bool:
    """Only what was seen can be judged: a jump that never came leaves no sign."""
    if seen.finished < _FEWEST_FOR_EXTREME or seen.least == seen.most:
        return False
    return _one_trial_dominates(seen) or _variance_looks_infinite(seen)


def _one_trial_dominates(seen: Summary) -> bool:
    """Under an exponential tail, the largest of n values lies about ln n deviations out."""
    apart = seen.finished - seen.bulk  # the interval already allows for few jumps from a constant
    if apart < _FEWEST_FOR_EXTREME or not seen.variance:
        return False
    extreme = max(seen.most - seen.mean, seen.mean - seen.least)
    share = extreme**2 / (seen.finished * seen.variance)
    return share > min(max((math.log(apart) + 5) ** 2 / apart, 0.2), 0.9)


def _variance_looks_infinite(seen: Summary) -> bool:
    """Hill's estimate of the tail index, from the √n largest deviations, is clearly below 2.5."""
    values = seen.values[:_MOST_FOR_INDEX]
    if len(values) < _FEWEST_FOR_INDEX or seen.finished - seen.bulk < _FEWEST_FOR_INDEX:
        return False
    k = math.isqrt(len(values))
    edge, *largest = np.partition(np.abs(values - np.median(values)), -k - 1)[-k - 1 :]
    return bool(edge > 0 and 2.5 * np.log(np.divide(largest, edge)).mean() > 1 + 3 / math.sqrt(k))
