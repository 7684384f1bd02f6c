"""Comparisons. Each describes what it found, or raises `Mismatch`."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import stats

_RARE = 1e-6  # the chance that a sound statistical check fails
_SHARES = 0.001, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.999


class Mismatch(Exception):
    """The device gave a wrong answer."""


def require(holds: Any, complaint: str) -> None:
    if not np.all(holds):
        raise Mismatch(complaint)


def equal(what: str, found: Any, expected: Any) -> None:
    require(np.array_equal(found, expected), f"{what} differ from NumPy's")


def close(what: str, found: Any, expected: Any, tolerance: float) -> float:
    """The largest error, which may be neither NaN nor above the tolerance."""
    require(np.shape(found) == np.shape(expected), f"{what} have another shape than NumPy's")
    error = float(np.abs(np.subtract(found, expected)).max())
    require(error <= tolerance, f"{what} are {error:.2g} from NumPy's; {tolerance:g} is allowed")
    return error


def has_mean(values: Float[np.ndarray, " trials"], exact: float) -> str:
    mean, error = values.mean(dtype=np.float64), stats.sem(values)
    text = f"{mean:.6f} ± {error:.6f}, and exactly {exact:.6f}"
    require(abs(mean - exact) <= stats.norm.isf(_RARE / 2) * error, text)
    return text


def has_law(what: str, counts: Int[np.ndarray, "..."], law: Any) -> None:
    """Pearson's test of independent counts against a discrete law from `scipy.stats`."""
    edges = np.unique(law.ppf(_SHARES))
    edges = edges[law.sf(edges) > 0]
    found = np.bincount(np.searchsorted(edges, counts.ravel()), minlength=len(edges) + 1)
    expected = counts.size * np.diff(law.cdf(edges), prepend=0, append=1)
    chance = stats.chisquare(found, expected).pvalue
    require(chance > _RARE, f"{what} do not follow their law (p = {chance:.1g})")
