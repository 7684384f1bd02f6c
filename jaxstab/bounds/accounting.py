"""The ε of many Gaussian steps on Poisson batches, by the package prv-accountant."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float

LEAST_NOISE = 0.05  # below which its sums grow long, and ε is in the hundreds
_POINTS = 2**17  # of the accountant's grid, which sets its error, its time and its memory
_USUAL_DELTA = 1e-5  # all larger ones share one composition
_LEAST_DELTA = 1e-10  # below which the composition's rounding would show
_LARGEST_LOSS = 600  # whose exponential a float holds


@functools.lru_cache(maxsize=1024)
def epsilon(share: float, noise: float, steps: int, delta: float, replaces: bool) -> float:
    """An upper bound. Where the grid cannot serve, it is the looser one of Rényi's divergences."""
    from prv_accountant.other_accountants import RDP  # slow to import

    with np.errstate(all="ignore"):
        found = RDP([_step(share, noise, replaces)]).compute_epsilon(delta, [steps])[2]
        if delta >= _LEAST_DELTA:
            composed = _composed(share, noise, steps, replaces, min(delta, _USUAL_DELTA) / 1000)
            found = min(found, composed(delta))
    return max(0.0, float(found))


@functools.lru_cache(maxsize=8)
def _composed(
    share: float, noise: float, steps: int, replaces: bool, delta_error: float
) -> Callable[[float], float]:
    """ε as a function of δ."""
    from prv_accountant.accountant import PRVAccountant, compute_safe_domain_size

    step = _step(share, noise, replaces)
    reach = float(compute_safe_domain_size([step], [steps], 0, delta_error))
    error = 2 * reach / _POINTS * math.sqrt(steps / 2 * math.log(12 / delta_error))
    if reach > _LARGEST_LOSS:
        return lambda delta: math.inf
    try:
        whole = PRVAccountant([step], error, delta_error, [steps]).compute_composition([steps])
    except RuntimeError:  # it has found its grid too coarse for one step
        return lambda delta: math.inf
    # The accountant would make this curve anew for each δ, and refuses those at which ε is 0.
    losses, chances = whole.domain.ts()[::-1].astype(float), whole.pmf[::-1].astype(float)
    near = losses > -2 * error
    losses, chances = losses[near], chances[near]
    deltas = chances.cumsum() - np.exp(losses) * (chances * np.exp(-losses)).cumsum()
    deltas = np.maximum.accumulate(deltas) + delta_error
    return lambda delta: losses[max(0, np.searchsorted(deltas, delta) - 1)] + error


@functools.lru_cache(maxsize=8)
def _step(share: float, noise: float, replaces: bool) -> Any:
    from prv_accountant import PoissonSubsampledGaussianMechanism

    step = (_Replacement if replaces else PoissonSubsampledGaussianMechanism)(share, noise)
    step.rdp = functools.cache(step.rdp)  # type: ignore[method-assign]
    return step


class _Replacement:
    """One step's privacy loss for the accountant, which itself knows only adding and removing.

    At worst the two rows' clipped gradients are opposite. In units of the noise, the laws are then
    (1 − q)·N(0, 1) + q·N(±shift, 1).
    """

    pm_inf = 0.0

    def __init__(self, share: float, noise: float) -> None:
        self._share, self._shift = share, 1 / noise

    def cdf(self, loss: Any) -> Float[np.ndarray, "*shape"]:
        q, shift, half = self._share, self._shift, np.asarray(loss, float) / 2
        odds = math.log((1 - q) / q) + shift**2 / 2
        point = (half + np.arcsinh(np.sinh(half) * math.exp(min(odds, _LARGEST_LOSS)))) / shift
        return (1 - q) * scipy.special.ndtr(point) + q * scipy.special.ndtr(point - shift)

    def probability(self, low: Any, high: Any) -> Float[np.ndarray, "*shape"]:
        return self.cdf(high) - self.cdf(low)

    def rdp(self, order: float) -> float:
        """By the trapezoid rule, which converges very quickly on so smooth a function."""
        q, shift = self._share, self._shift
        width = 0.25 / max(1, shift)
        points = np.arange(-12, 12 + order * shift, width)
        first, second = (
            np.logaddexp(math.log1p(-q), math.log(q) + side * points - shift**2 / 2)
            for side in (shift, -shift)
        )
        terms = order * first + (1 - order) * second - points**2 / 2
        area = np.logaddexp.reduce(terms) + math.log(width / math.sqrt(2 * math.pi))
        return float(area) / (order - 1)
