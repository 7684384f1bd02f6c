"""Differential privacy, the total-variation stability that it gives, and the gap that follows.

A learner is (ε, δ)-private if no event is likelier on one sample than e^ε times its chance on a
neighbour, plus δ. Infinity stands for no ε at all.
"""

import math
import typing
from collections.abc import Callable

import scipy

from jaxstab import checks
from jaxstab.bounds import accounting
from jaxstab.core.declarations import Relation


def gaussian_epsilon(mu: float, delta: float) -> float:
    """The least ε for Gaussian noise, from δ = Φ(μ/2 − ε/μ) − e^ε·Φ(−μ/2 − ε/μ).

    Args:
        mu: How far a neighbour can move the answer in Euclidean norm, over the noise's deviation.
        delta: δ, from 0 to below 1.

    Returns:
        ε, which is infinite at δ = 0.

    Examples:
        >>> round(js.bounds.gaussian_epsilon(1, 1e-5), 6)
        4.377178
    """
    mu, delta = checks.proven("mu", mu), checked_delta(delta)

    def excess(epsilon: float) -> float:
        first, second = scipy.special.log_ndtr([mu / 2 - epsilon / mu, -mu / 2 - epsilon / mu])
        return math.exp(first) * -math.expm1(min(0, epsilon + second - first)) - delta

    if not mu or excess(0) <= 0:
        return 0.0
    if not delta:
        return math.inf
    return least(lambda epsilon: excess(epsilon) <= 0, mu * (mu / 2 - scipy.special.ndtri(delta)))


def laplace_epsilon(shift: float, delta: float = 0.0) -> float:
    """shift + 2·ln(1 − δ): the least ε for Laplace noise.

    Args:
        shift: How far a neighbour can move the answer in the sum of its entries' sizes, over the
            noise's scale.
        delta: δ, from 0 to below 1.

    Returns:
        ε.

    Examples:
        >>> js.bounds.laplace_epsilon(1)
        1.0
    """
    return max(0.0, checks.proven("shift", shift) + 2 * math.log1p(-checked_delta(delta)))


def dp_sgd_epsilon(
    share: float, noise: float, steps: int, delta: float, relation: Relation = "add or remove"
) -> float:
    """An ε for DP-SGD with Poisson batches, whose divisor does not depend on the rows.

    It does not hold for shuffled batches. With share = 1 it is exact. Otherwise it is the upper
    bound of the package prv-accountant: about 0.01 above the least at 200 steps, 0.04 at 10,000.

    Args:
        share: The chance that a step takes any one row.
        noise: The noise's standard deviation, in units of the clipping norm.
        steps: The number of steps.
        delta: δ, from 0 to below 1.
        relation: How neighbours differ: "add or remove" one row, or "replace" one.

    Returns:
        ε, which is infinite without noise or at δ = 0.

    Examples:
        >>> round(js.bounds.dp_sgd_epsilon(0.05, noise=1, steps=200, delta=1e-5), 2)
        4.77

    References:
        Gopi, Lee and Wutschitz, "Numerical Composition of Differential Privacy", 2021.
    """
    share = checks.real_number("share", share, above=0, most=1)
    noise, steps = checks.real_number("noise", noise, least=0), checks.whole_number("steps", steps)
    delta, replaces = checked_delta(delta), checked_relation(relation) == "replace"
    if not noise or not delta:
        return math.inf
    # Passing over some rows can only hide more.
    on_all = gaussian_epsilon((1 + replaces) * math.sqrt(steps) / noise, delta)
    if share == 1 or noise < accounting.LEAST_NOISE:
        return on_all
    return min(on_all, accounting.epsilon(share, noise, steps, delta, replaces))


def total_variation(epsilon: float, delta: float = 0.0) -> float:
    """δ + (1 − δ)·tanh(ε/2): the most total variation that (ε, δ)-privacy allows.

    Args:
        epsilon: ε, proved for all neighbours. An `Estimate` is refused.
        delta: δ, from 0 to below 1.

    Returns:
        A bound on the total variation between the laws of the models of two neighbours.

    Examples:
        Randomized response reaches it.

        >>> round(js.bounds.total_variation(1), 6)
        0.462117
    """
    delta = checked_delta(delta)
    return delta + (1 - delta) * math.tanh(checks.proven("epsilon", epsilon) / 2)


def total_variation_gap(tv: float, steps: int = 1) -> float:
    """steps·tv: a bound on |E gap| for a loss in [0, 1], and on the total variation of all steps.

    Args:
        tv: The most by which replacing a row moves the law of one step's result, in total
            variation, proved for all neighbours. An `Estimate` is refused.
        steps: How many such steps the learner takes, each of which may read the earlier results.

    Returns:
        The bound, which is at most 1.

    Examples:
        >>> js.bounds.total_variation_gap(0.01, steps=5)
        0.05
    """
    return min(1.0, checks.proven("tv", tv) * checks.whole_number("steps", steps))


def checked_delta(delta: float) -> float:
    return checks.real_number("delta", delta, least=0, below=1)


def checked_relation(relation: Relation) -> str:
    return checks.one_of("relation", relation, typing.get_args(Relation))


def least(holds: Callable[[float], bool], most: float, halvings: int = 48) -> float:
    """From above, the least number in (0, most] from which on something holds, or else `most`."""
    low, high = 0.0, float(most)
    for _ in range(halvings):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
