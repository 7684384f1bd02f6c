"""The ε of many Gaussian steps on Poisson batches, by the package prv-accountant."""

import dataclasses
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

    step = _Step(share, 1 / noise, replaces)
    with np.errstate(all="ignore"):
        found = RDP([step]).compute_epsilon(delta, [steps])[2]
        if delta >= _LEAST_DELTA:
            found = min(found, _composed(step, steps, min(delta, _USUAL_DELTA) / 1000)(delta))
    return max(0.0, float(found))


@dataclasses.dataclass(frozen=True)
class _Step:
    """The law of one step's privacy loss, with the methods that the accountant calls.

    In units of the noise, a step gives (1 − q)·N(0, 1) + q·N(shift, 1) with the row. Without it
    that is N(0, 1), and at worst its replacement has the opposite shift. The accountant's own class
    knows no replacement, and can miss a part of its mean where q is near 0.1.
    """

    share: float
    shift: float
    replaces: bool
    pm_inf = 0.0

    def probability(self, low: Any, high: Any) -> Float[np.ndarray, " cells"]:
        return self._beyond(low.astype(float)) - self._beyond(high.astype(float))

    def mean(self) -> float:
        masses, losses = self._integrand(1)
        return float(np.exp(masses) @ losses)

    @functools.lru_cache(maxsize=2048)  # noqa: B019
    def rdp(self, order: float) -> float:
        masses, losses = self._integrand(order)
        return float(np.logaddexp.reduce(masses + (order - 1) * losses)) / (order - 1)

    def _beyond(self, loss: Float[np.ndarray, " cells"]) -> Float[np.ndarray, " cells"]:
        """The chance of a larger loss, from the point at which the loss is this."""
        q, shift = self.share, self.shift
        if self.replaces:
            odds = (1 - q) / q * math.exp(shift**2 / 2)
            point = (loss / 2 + np.arcsinh(np.sinh(loss / 2) * odds)) / shift
        else:
            point = np.log1p(np.maximum(np.expm1(loss) / q, -1)) / shift + shift / 2
        return (1 - q) * scipy.special.ndtr(-point) + q * scipy.special.ndtr(shift - point)

    def _integrand(self, order: float) -> tuple[np.ndarray, np.ndarray]:
        """The logarithm of each point's mass, and its loss. On so smooth a function, a plain sum
        over even steps is the integral to rounding."""
        q, shift = self.share, self.shift
        width = 0.25 / max(1, shift)
        points = np.arange(-12, 12 + order * shift, width)
        first, second = (
            np.logaddexp(math.log1p(-q), math.log(q) + side * points - side**2 / 2)
            for side in (shift, -shift * self.replaces)
        )
        return first - points**2 / 2 + math.log(width / math.sqrt(2 * math.pi)), first - second


@functools.lru_cache(maxsize=8)
def _composed(step: _Step, steps: int, delta_error: float) -> Callable[[float], float]:
    """ε as a function of δ, as `PRVAccountant` finds it, but on a grid of a fixed size."""
    from prv_accountant import accountant, composers, discretisers, domain

    reach = float(accountant.compute_safe_domain_size([step], [steps], 0, delta_error))
    if reach > _LARGEST_LOSS:
        return lambda delta: math.inf
    grid = domain.Domain.create_aligned(-reach, reach, 2 * reach / _POINTS)
    error = grid.dt() * math.sqrt(steps / 2 * math.log(12 / delta_error))  # their Theorem 5.5
    one = discretisers.CellCentred().discretise(step, grid)
    whole = composers.Fourier([one]).compute_composition([steps])
    # The accountant would make this curve anew for each δ, and refuses those at which ε is 0.
    losses, chances = whole.domain.ts()[::-1].astype(float), whole.pmf[::-1]
    near = losses > -2 * error
    losses, chances = losses[near], chances[near]
    deltas = chances.cumsum() - np.exp(losses) * (chances * np.exp(-losses)).cumsum()
    deltas = np.maximum.accumulate(deltas) + delta_error
    return lambda delta: losses[max(0, np.searchsorted(deltas, delta) - 1)] + error
