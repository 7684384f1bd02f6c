"""How alike the sets of features are that many fits select."""

import dataclasses
import math

import numpy as np
from jaxtyping import Bool

from jaxstab.stats import intervals
from jaxstab.stats.estimate import Estimate


def stability_index(chosen: Bool[np.ndarray, "draws refits features"], level: float) -> Estimate:
    """Φ of Nogueira, Sechidis and Brown (2018). The refits of one draw need not be independent.

    Their normal interval is too short on few refits. This one is `intervals.mean` of the
    jackknife's pseudo-values, which allows for a draw more unlike the others than any seen.
    """
    draws, each, features = chosen.shape
    counts = chosen.sum(1, dtype=np.uint8)
    totals, refits = counts.sum(0, dtype=float), draws * each
    value = float(_index(totals.sum(), totals @ totals, refits, features))
    if math.isnan(value):
        reason = "undefined: it needs two refits, and some features selected and some not"
        return Estimate(value, value, value, value, draws, 0, "estimate", reason)
    shared = np.einsum("df,f->d", counts, totals)
    own = np.einsum("df,df->d", counts, counts, dtype=float)
    without = _index(
        totals.sum() - counts.sum(1), totals @ totals - 2 * shared + own, refits - each, features
    )
    if np.isnan(without).any():  # one draw holds all that is known
        return Estimate(value, min(value, 0.0), 1.0, math.nan, draws, 0, "estimate", "too few")
    pseudo = value + (draws - 1) * (without.mean() - without)
    # A draw that shares nothing with the others has a pseudo-value near −1.
    limits = (-1.0, 1.0) if np.ptp(pseudo) < 1e-9 else intervals.UNLIMITED
    found = intervals.mean(pseudo.round(9), level, limits)
    low, high = min(value, max(found.low, 0.0)), min(found.high, 1.0)
    return dataclasses.replace(found, value=value, low=low, high=high, method="jackknife")


def _index(total: np.ndarray, squares: np.ndarray, refits: int, features: int) -> np.ndarray:
    """From the sum of the features' counts, and the sum of their squares."""
    with np.errstate(all="ignore"):
        share = np.divide(total, refits * features)
        spread = np.divide(total - np.divide(squares, refits), (refits - 1) * features)
        return 1 - spread / (share * (1 - share))
