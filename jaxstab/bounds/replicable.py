"""Guarantees of replicable algorithms. ρ is the chance that two runs differ."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxstab import checks
from jaxstab.bounds.queries import MOST_SUMMED, binomial_cdf, statistical_query_error


class ReplicabilityBound(NamedTuple):
    """What an algorithm guarantees on n independent rows, as its declared `dependence`.

    Attributes:
        disagreement: Given the number of entries in its model, a bound on ρ.
        error: Likewise, a bound on the chance that its answer is not acceptable.
        obstacle: Says why neither holds here, if they do not.
    """

    name: str
    source: str
    disagreement: Callable[[int], float]
    error: Callable[[int], float]
    obstacle: Callable[[], str | None] = lambda: None


def rounding_replicability(spread: float, width: float, d: int = 1) -> float:
    """The exact replicability of `Rounded` on d independent normal entries of this spread.

    It is (E max(0, 1 − |Δ|/width))ᵈ for Δ ~ N(0, 2·spread²).

    Args:
        spread: The standard deviation of each entry, over samples.
        width: The side of a cell.
        d: The number of entries.

    Returns:
        The chance that two fits round to the same model.

    Examples:
        >>> round(1 - js.bounds.rounding_replicability(0.01, 0.5, d=10), 3)
        0.204
    """
    ratio = checks.real_number("width", width, above=0) / 2
    ratio /= checks.real_number("spread", spread, above=0)
    one = math.erf(ratio) + math.expm1(-(ratio**2)) / (ratio * math.sqrt(math.pi))
    return one ** checks.whole_number("d", d)


def coin_replicability(n: int, tau: float, p: float = 0.5) -> float:
    """The exact replicability of `CoinTest(tau)` on n tosses of a coin with bias p.

    Args:
        n: The number of tosses.
        tau: The test's least distance from ½.
        p: The chance of heads.

    Returns:
        The chance that two samples get the same answer.

    Examples:
        >>> round(1 - js.bounds.coin_replicability(1000, 0.1), 5)
        0.17826
    """
    n, tau = checks.whole_number("n", n, most=MOST_SUMMED), checked_bias(tau)
    p = checks.real_number("p", p, least=0, most=1)
    counts, tails = binomial_cdf(n, p)  # while the threshold is in [count, count + 1)
    ends = np.clip(np.append(counts, counts[-1] + 1) / n, (1 - tau) / 2, (1 + tau) / 2)
    return float(1 - 2 * (tails * (1 - tails)) @ np.diff(ends) / tau)


def coin_sample_size(tau: float, rho: float, delta: float = 0.05) -> int:
    """max(1/2τ²ρ², 2·ln(1/δ)/τ²): the tosses with which `CoinTest(tau)` is ρ-replicable.

    That holds for any bias. On a bias of ½ ± τ or beyond, it is right except with probability δ.
    The order 1/τ²ρ² is needed.

    Args:
        tau: The least distance from ½ at which the answer must be right.
        rho: The chance that two samples may get different answers.
        delta: The chance that the answer may be wrong.

    Returns:
        The number of tosses.

    Examples:
        >>> js.bounds.coin_sample_size(0.1, 0.1)
        5000

    References:
        Impagliazzo, Lei, Pitassi and Sorrell, "Reproducibility in Learning", STOC 2022.
        https://arxiv.org/abs/2201.08430
    """
    tau, rho = checked_bias(tau), checks.real_number("rho", rho, above=0, most=1)
    delta = checks.real_number("delta", delta, above=0, below=1)
    return math.ceil(round(max(1 / (2 * rho**2), -2 * math.log(delta)) / tau**2, 6))


def heavy_hitters_disagreement(n: int, v: float, epsilon: float) -> float:
    """(2/√m + 1/m)/2ε with m = n(v − ε): a bound on ρ for `HeavyHitters`, and on its error.

    The threshold parts two shares with probability at most their distance over 2ε. Items of mass
    (v − ε)/2 or more give the first term, by Cauchy–Schwarz, and all lighter ones the second.

    Args:
        n: The number of independent rows.
        v: The share at which an item is heavy.
        epsilon: How far from `v` the line may be drawn.

    Returns:
        The bound, which says nothing if it is 1 or more.

    Examples:
        >>> round(js.bounds.heavy_hitters_disagreement(10**6, 0.2, 0.05), 4)
        0.0517
    """
    v, epsilon = checked_band(v, epsilon)
    least = checks.whole_number("n", n) * (v - epsilon)
    return (2 / math.sqrt(least) + 1 / least) / (2 * epsilon)


def heavy_hitters_sample_size(v: float, epsilon: float, rho: float) -> int:
    """m + 9·ln(12m/ρ)·m²/2ρ²ε² with m = ln(6/ρ(v − ε))/(v − ε): the rows that the theorem asks for.

    It is one form of the theorem of Impagliazzo et al., whose algorithm finds its candidates on m
    rows of their own. `heavy_hitters_disagreement` needs far fewer.

    Args:
        v: The share at which an item is heavy.
        epsilon: How far from `v` the line may be drawn.
        rho: The chance that two samples may get different answers.

    Returns:
        The number of rows.

    Examples:
        >>> f"{js.bounds.heavy_hitters_sample_size(0.2, 0.05, 0.1):.1e}"
        '2.4e+09'

    References:
        Impagliazzo, Lei, Pitassi and Sorrell, "Reproducibility in Learning", STOC 2022.
        https://arxiv.org/abs/2201.08430
    """
    (v, epsilon), rho = checked_band(v, epsilon), checks.real_number("rho", rho, above=0, most=1)
    first = math.ceil(math.log(6 / (rho * (v - epsilon))) / (v - epsilon))
    return first + math.ceil(9 * math.log(12 * first / rho) * first**2 / (2 * (rho * epsilon) ** 2))


def quantile_disagreement(n: int, tau: float, steps: int = 20, d: int = 1) -> float:
    """4·steps·d/τ√n: a bound on ρ for `ReplicableQuantile` on d features.

    At each step, each sample turns otherwise than the population with probability at most 2/τ√n.

    Args:
        n: The number of independent rows.
        tau: The tolerance on the share of rows below the answer.
        steps: The most midpoints that the bisection tries.
        d: The number of features.

    Returns:
        The bound, which says nothing if it is 1 or more.

    Examples:
        >>> js.bounds.quantile_disagreement(10**8, 0.1)
        0.08
    """
    looks = checks.whole_number("steps", steps) * checks.whole_number("d", d)
    tau = checks.real_number("tau", tau, above=0)
    return 4 * looks / (tau * math.sqrt(checks.whole_number("n", n)))


def choice_disagreement(n: int, alpha: float, candidates: int) -> float:
    """8e·ln K/α + 2/n with e = √(ln(2Kn)/2n): a bound on ρ for a choice among K fixed rules.

    The loss lies in [0, 1]. If all errors are within e ≤ α/8 of the truth, both accepted sets lie
    between the population's at two thresholds 4e apart, and the logarithm of that set's size can
    grow by only ln K in all. The argument follows Bun et al.

    Args:
        n: The number of independent rows.
        alpha: The excess error that the choice may have.
        candidates: K, the number of rules.

    Returns:
        The bound, or 1 if e exceeds α/8.

    Examples:
        >>> round(js.bounds.choice_disagreement(10**8, 0.1, 32), 3)
        0.093

    References:
        Bun et al., "Stability is Stable: Connections between Replicability, Privacy, and Adaptive
        Generalization", STOC 2023. https://arxiv.org/abs/2303.12921
    """
    n, count = checks.whole_number("n", n), checks.whole_number("candidates", candidates)
    alpha = checks.real_number("alpha", alpha, above=0)
    if n == 1 or (error := statistical_query_error(n, count, 1 / n)) > alpha / 8:
        return 1.0
    return 8 * error * math.log(count) / alpha + 2 / n


def correlated_disagreement(p: ArrayLike, q: ArrayLike) -> float:
    """1 − Σᵢ 1/Σⱼ max(pⱼ/pᵢ, qⱼ/qᵢ): the exact chance that `correlated_sample` differs on p and q.

    It lies between their total variation distance TV and 2·TV/(1 + TV).

    Args:
        p: The probability of each item under one law.
        q: The same under the other.

    Returns:
        The chance that two draws with one key differ.

    Examples:
        >>> round(65 * js.bounds.correlated_disagreement([0.5, 0.3, 0.2], [0.2, 0.3, 0.5]), 6)
        24.0
    """
    p, q = np.asarray(p, float), np.asarray(q, float)
    for name, masses in ("p", p), ("q", q):
        if masses.ndim != 1 or not (masses >= 0).all() or not abs(masses.sum() - 1) <= 1e-6:
            raise ValueError(f"{name} must be a list of probabilities that sum to 1.")
    if p.shape != q.shape:
        raise ValueError(f"p has {len(p)} items and q has {len(q)}. Give both the same items.")
    both = np.flatnonzero((p > 0) & (q > 0))
    return float(1 - sum(1 / np.maximum(p / p[i], q / q[i]).sum() for i in both))


def checked_bias(tau: float) -> float:
    return checks.real_number("tau", tau, above=0, most=0.5)


def checked_band(v: float, epsilon: float) -> tuple[float, float]:
    v = checks.real_number("v", v, above=0, below=1)
    epsilon = checks.real_number("epsilon", epsilon, above=0)
    if v <= epsilon:
        raise ValueError(
            f"v must be above epsilon, or an item that never occurs could count as heavy; but "
            f"v = {v:g} and epsilon = {epsilon:g}."
        )
    return v, epsilon
