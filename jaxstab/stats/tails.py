"""What lies beyond the trials: a tail too heavy to trust, and a table's far-out rows."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float

from jaxstab.stats.summary import Summary

# From the furthest row on: the chance that a trial meets one so far out, and its effect.
FarOut = tuple[tuple[float, float], ...]

_FEWEST_FOR_EXTREME, _FEWEST_FOR_INDEX = 20, 400
_MOST_FOR_INDEX = 10**6
# In units of the deviation that nine rows in ten keep within. A normal law passes 3 once in 10⁶.
_TAME, _FAR = 3, 2
_UNEVEN = 3  # between the deviations of two columns
_ROLES = 2  # a row may be the one taken out, or the one put in
_LOPSIDED = 10  # a side that reaches so much less far than the other has no heavy tail
_MARGIN = 2  # on the guess of its effect


def far_out_rows(columns: list[Any]) -> FarOut:
    """How far rows lie from the middle, in median deviations, by whichever of these says most.

    The 1st, 2nd, 4th, 8th, … furthest rows stand for those up to the next. A tame table has none.
    Each of `columns` is an array or a sparse matrix, with the rows on its first axis.
    """
    sizes = np.zeros(columns[0].shape[0] if columns else 0)
    for apart in (one for each in columns for one in _distances(each)):
        if not len(some := apart[apart > 0]):
            continue
        median, usual = np.quantile(some, [0.5, 0.9], method="lower")
        if some.max() > _TAME * usual:
            sizes = np.maximum(sizes, np.where(apart > _FAR * usual, apart / median, 0))
    far = np.sort(sizes[sizes > 0])[::-1]
    firsts = 2 ** np.arange(len(far).bit_length())
    lasts = np.minimum(2 * firsts - 1, len(far))
    return tuple(zip((lasts / len(sizes)).tolist(), far[firsts - 1].tolist(), strict=True))


def _distances(rows: Any) -> Iterator[Float[np.ndarray, " rows"]]:
    """From the middle. Also in each column's own units, or a wide one would hide the others."""
    if hasattr(rows, "tocsr"):  # sparse rows, whose middle is 0
        yield np.sqrt(np.asarray(rows.astype(float).power(2).sum(1)).ravel())
        return
    if not rows.size:
        return
    rows = rows.reshape(len(rows), -1)
    rows = rows.astype(np.float32) if rows.dtype.kind in "bV" else rows
    some = rows[:: max(1, len(rows) // 256)]
    middle = np.median(some, 0)
    apart = np.sort(np.abs(some - middle), 0)
    usual = apart[-1 - np.count_nonzero(apart, 0) // 2, np.arange(rows.shape[1])]  # of those not 0
    own = np.where(usual > 0, usual, np.inf)
    blocks = np.array_split(rows, 1 + rows.size // 2**18)
    for unit in (1, own) if usual.max() > _UNEVEN * own.min() else (1,):
        yield np.concatenate([np.linalg.norm((each - middle) / unit, axis=1) for each in blocks])


def missed(
    seen: Summary, far_out: FarOut, level: float, limits: tuple[float, float]
) -> tuple[float, float]:
    """How far down and up the far-out rows may move a mean, if the trials have missed them.

    A row that lies k median deviations out is taken to move a trial by k of the trials' own. Only
    rows rare enough to be missed count, and only beyond twice the furthest trial on that side.
    """
    if not far_out or not seen.finished or seen.least == seen.most:
        return 0.0, 0.0
    chances, effects = np.transpose(far_out)
    most = math.log(2 / (1 - level)) / seen.finished
    weights = _MARGIN * np.diff(np.minimum(_ROLES * chances, most), prepend=0)
    usual = math.sqrt(seen.variance)
    if count := len(apart := _deviations(seen)):
        if not len(apart := apart[np.searchsorted(apart, 0, "right") :]):
            return 0.0, 0.0
        # The upper end of an interval for their median, since few trials can understate it.
        share = min(0.5 + scipy.special.ndtri((1 + level) / 2) / (2 * math.sqrt(count)), 0.85)
        usual = np.interp(share * (len(apart) - 1), np.arange(len(apart)), apart)
        weights *= len(apart) / count
    sides = (
        (seen.mean - seen.least, seen.least - limits[0]),
        (seen.most - seen.mean, limits[1] - seen.most),
    )
    below, above = (
        float(weights @ np.clip(usual * effects - 2 * reached, 0, max(free, 0)))
        for reached, free in sides
    )
    return below, above


def too_heavy(seen: Summary) -> bool:
    """Only what was seen can be judged: a jump that never came leaves no sign."""
    if seen.finished < _FEWEST_FOR_EXTREME or seen.least == seen.most:
        return False
    return _one_trial_dominates(seen) or _variance_looks_infinite(seen)


def heavy_sides(seen: Summary) -> tuple[bool, bool]:
    """Whether the heavy tail may lie below the mean, and whether above."""
    down, up = seen.mean - seen.least, seen.most - seen.mean
    return seen.least < 0 and _LOPSIDED * down > up, seen.most > 0 and _LOPSIDED * up > down


def _one_trial_dominates(seen: Summary) -> bool:
    """Under an exponential tail, the largest of n values lies about ln n deviations out."""
    apart = seen.finished - seen.bulk  # the interval already allows for few jumps from a constant
    if apart < _FEWEST_FOR_EXTREME or not seen.variance:
        return False
    # Values of one sign have no tail toward 0.
    extreme = max(
        (seen.most - seen.mean) * (seen.most > 0), (seen.mean - seen.least) * (seen.least < 0)
    )
    if not math.isfinite(seen.variance):  # values beyond 10¹⁵⁴
        return True
    share = (extreme / math.sqrt(seen.variance)) ** 2 / seen.finished
    return share > min(max((math.log(apart) + 5) ** 2 / apart, 0.2), 0.9)


def _variance_looks_infinite(seen: Summary) -> bool:
    """Hill's estimate of the tail index, from the √n largest deviations, is clearly below 2.5."""
    if len(seen.values) < _FEWEST_FOR_INDEX or seen.finished - seen.bulk < _FEWEST_FOR_INDEX:
        return False
    k = math.isqrt(len(apart := _deviations(seen)))
    edge, largest = apart[-k - 1], apart[-k:]
    return bool(edge > 0 and 2.5 * np.log(largest / edge).mean() > 1 + 3 / math.sqrt(k))


def _deviations(seen: Summary) -> Float[np.ndarray, " values"]:
    """From the median, in order. A short sort is quicker than `np.median` or `np.quantile`."""
    if not len(values := np.sort(seen.values[:_MOST_FOR_INDEX])):
        return values
    median = (values[len(values) // 2] + values[(len(values) - 1) // 2]) / 2
    return np.sort(np.abs(values - median))
