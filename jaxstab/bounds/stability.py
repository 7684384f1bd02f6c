"""Stability, and the generalization that follows from it.

Two samples of n rows are neighbours if they differ in one. Every ε here must be proved for all
neighbours: an `Estimate` is refused, since a sampled maximum is only a lower bound.
"""

import math
from collections.abc import Sequence

import numpy as np

from jaxstab import checks


def knn_stability(k: int) -> float:
    """1/k: the most by which a neighbour moves a k-NN prediction.

    Labels lie in [0, 1], and ties must be broken by a fixed order such as row position.

    Args:
        k: The number of nearest rows that vote.

    Returns:
        The stability ε of the predictions.

    Examples:
        >>> js.bounds.knn_stability(5)
        0.2
    """
    return 1 / checks.whole_number("k", k)


def mean_gap(epsilon: float) -> float:
    """ε: a bound on |E gap|, if a neighbour moves the loss at any row by at most ε.

    Under the absolute loss that holds if it moves no prediction by more than ε.

    Args:
        epsilon: ε, proved for all neighbours. An `Estimate` is refused.

    Returns:
        The bound on the size of the mean gap.

    Examples:
        >>> js.bounds.mean_gap(js.bounds.knn_stability(20))
        0.05

    References:
        Bousquet and Elisseeff, "Stability and Generalization", 2002.
    """
    return checks.proven("epsilon", epsilon)


def gap_sensitivity(epsilon: float, n: int, largest_prediction: float = 1.0) -> float:
    """2ε + M′/n: the most by which a neighbour moves the gap of an ε-stable learner.

    The loss is absolute, labels lie in [0, 1] and predictions in [0, M]. The loss then reaches
    M′ = max(M, 1), not M.

    Args:
        epsilon: ε, the most by which replacing a row is proved to move a prediction.
        n: The number of rows.
        largest_prediction: M.

    Returns:
        The sensitivity, which `mcdiarmid` takes.

    Examples:
        >>> round(js.bounds.gap_sensitivity(epsilon=0.05, n=100), 6)
        0.11

    References:
        Bousquet and Elisseeff, "Stability and Generalization", 2002.
    """
    largest_loss = max(checks.proven("largest_prediction", largest_prediction), 1)
    return 2 * checks.proven("epsilon", epsilon) + largest_loss / checks.whole_number("n", n)


def mcdiarmid(t: float, n: int, sensitivity: float) -> float:
    """2·exp(−2t²/nc²): McDiarmid's bound on P[|F − E F| > t].

    F is a function of n independent rows, and replacing one moves it by at most c.

    Args:
        t: The deviation from the mean.
        n: The number of rows.
        sensitivity: c, proved for all samples.

    Returns:
        The bound on the probability. It can exceed 1.

    Examples:
        >>> round(js.bounds.mcdiarmid(0.1, n=100, sensitivity=0.01), 4)  # a mean of 100 coins
        0.2707

    References:
        McDiarmid, "On the Method of Bounded Differences", 1989.
    """
    t, c = checks.real_number("t", t, least=0), checks.proven("sensitivity", sensitivity)
    return 2 * math.exp(-2 * t**2 / (checks.whole_number("n", n) * c**2)) if c else 0.0


def bousquet_elisseeff(
    epsilon: float, n: int, delta: float = 0.05, largest_prediction: float = 1.0
) -> float:
    """ε + (2εn + M′)·√(ln(2/δ)/2n): a bound on |gap|, except with probability δ.

    The learner is deterministic. The loss is absolute, labels lie in [0, 1] and predictions in [0,
    M], and M′ = max(M, 1). With ln(1/δ) the bound would be one-sided only.

    Args:
        epsilon: ε, the most by which replacing a row is proved to move a prediction.
        n: The number of rows.
        delta: δ, the probability with which the bound may fail.
        largest_prediction: M.

    Returns:
        The bound on one trial's gap, in size.

    Examples:
        At n = 100 it says something of k-NN only from k = 33.

        >>> [round(js.bounds.bousquet_elisseeff(1 / k, n=100), 3) for k in (5, 32, 33)]
        [5.768, 1.016, 0.989]

    References:
        Bousquet and Elisseeff, "Stability and Generalization", 2002.
    """
    sensitivity = gap_sensitivity(epsilon, n, largest_prediction)
    delta = checks.real_number("delta", delta, above=0, below=1)
    return epsilon + sensitivity * math.sqrt(n * math.log(2 / delta) / 2)


def consistency(excess_train_risk: float, average_stability: float) -> float:
    """eₙ + Sₙ: a bound on the excess risk cₙ. For an ERM, eₙ = 0.

    Args:
        excess_train_risk: eₙ, the mean training risk above the least in the class.
        average_stability: The mean that `AverageStability` measures. Its size is Sₙ.

    Returns:
        The bound on the mean of `excess_risk`.

    Examples:
        >>> round(js.bounds.consistency(excess_train_risk=0.01, average_stability=0.05), 6)
        0.06

    References:
        Shalev-Shwartz, Shamir, Srebro and Sridharan, "Learnability, Stability and Uniform
        Convergence", 2010.
    """
    excess = checks.real_number("excess_train_risk", excess_train_risk)
    return excess + abs(checks.real_number("average_stability", average_stability))


def generalization(mean_gap: float, excess_train_risk: float, n: int) -> float:
    """ḡₙ + 2(eₙ + 1/√n): a bound on gₙ = E|gap|, for a loss in [0, 1].

    Args:
        mean_gap: E gap. Its size is ḡₙ.
        excess_train_risk: eₙ, the mean training risk above the least in the class.
        n: The number of rows.

    Returns:
        The bound on the mean of `abs_gap`.

    Examples:
        >>> round(js.bounds.generalization(mean_gap=0.05, excess_train_risk=0, n=400), 6)
        0.15

    References:
        Shalev-Shwartz, Shamir, Srebro and Sridharan, "Learnability, Stability and Uniform
        Convergence", 2010.
    """
    excess = checks.real_number("excess_train_risk", excess_train_risk)
    gap = abs(checks.real_number("mean_gap", mean_gap))
    return gap + 2 * (excess + 1 / math.sqrt(checks.whole_number("n", n)))


def sgd_convex(lipschitz: float, rates: Sequence[float] | np.ndarray, n: int) -> float:
    """2L²·Σαₜ/n: a bound on the change of SGD's loss at any row, averaged over its randomness.

    The loss is convex, L-Lipschitz and β-smooth in the parameters, every αₜ ≤ 2/β, and rows are
    drawn with replacement. A single run can exceed it.

    Args:
        lipschitz: L.
        rates: αₜ, the size of each step.
        n: The number of rows.

    Returns:
        The bound, for one row replaced.

    Examples:
        >>> round(js.bounds.sgd_convex(lipschitz=1, rates=[0.1] * 100, n=1000), 6)
        0.02

    References:
        Hardt, Recht and Singer, "Train Faster, Generalize Better: Stability of Stochastic Gradient
        Descent", 2016.
    """
    steps = np.asarray(rates, float)
    if steps.ndim != 1 or not steps.min(initial=0) >= 0:
        raise ValueError("rates must list each step's size, at least 0: [0.1] * 100, say.")
    total, n = float(steps.sum()), checks.whole_number("n", n)
    return 2 * checks.proven("lipschitz", lipschitz) ** 2 * total / n


def sgd_strongly_convex(lipschitz: float, strong_convexity: float, n: int) -> float:
    """2L²/γn: as `sgd_convex`, for any number of projected steps of one size α ≤ 1/β.

    The objective is γ-strongly convex and β-smooth.

    Args:
        lipschitz: L, which includes the gradient of the penalty.
        strong_convexity: γ, such as the `l2` of a convex loss.
        n: The number of rows.

    Returns:
        The bound on the mean change of the loss at any row, for one row replaced.

    Examples:
        >>> round(js.bounds.sgd_strongly_convex(lipschitz=1, strong_convexity=0.1, n=1000), 6)
        0.02

    References:
        Hardt, Recht and Singer, "Train Faster, Generalize Better: Stability of Stochastic Gradient
        Descent", 2016.
    """
    gamma = checks.real_number("strong_convexity", strong_convexity, above=0)
    return 2 * checks.proven("lipschitz", lipschitz) ** 2 / (gamma * checks.whole_number("n", n))


def sgd_nonconvex(lipschitz: float, smoothness: float, c: float, steps: int, n: int) -> float:
    """A bound on the change of SGD's loss as in `sgd_convex`, but without convexity.

    It is (1 + 1/βc)/(n − 1) · (2cL²)^(1/(βc+1)) · T^(βc/(βc+1)). The loss lies in [0, 1], and αₜ ≤
    c/t.

    Args:
        lipschitz: L, the Lipschitz constant of the loss in the parameters.
        smoothness: β, that of its gradient.
        c: The largest first step.
        steps: T.
        n: The number of rows.

    Returns:
        The bound on the mean change of the loss at any row, for one row replaced.

    Examples:
        >>> round(js.bounds.sgd_nonconvex(1, smoothness=1, c=1, steps=200, n=1001), 6)
        0.04

    References:
        Hardt, Recht and Singer, "Train Faster, Generalize Better: Stability of Stochastic Gradient
        Descent", 2016.
    """
    c = checks.real_number("c", c, above=0)
    q = checks.real_number("smoothness", smoothness, above=0) * c
    growth = checks.whole_number("steps", steps) ** (q / (q + 1))
    scale = (2 * c * checks.proven("lipschitz", lipschitz) ** 2) ** (1 / (q + 1))
    return (1 + 1 / q) / (checks.whole_number("n", n, least=2) - 1) * scale * growth


def regularized_erm(lipschitz: float, l2: float, n: int) -> float:
    """4L²/(l2·n): the most by which a neighbour moves the loss of an exact penalised minimiser.

    The loss is convex and L-Lipschitz, and the penalty is l2/2·‖w‖², as in our learners. With the
    penalty written λ‖w‖² it reads 2L²/λn.

    Args:
        lipschitz: L, in the parameters.
        l2: The weight of the penalty.
        n: The number of rows.

    Returns:
        The stability ε of the loss.

    Examples:
        >>> round(js.bounds.regularized_erm(lipschitz=1, l2=0.1, n=1000), 6)
        0.04

    References:
        Shalev-Shwartz and Ben-David, "Understanding Machine Learning: From Theory to Algorithms",
        2014, section 13.3.
    """
    l2 = checks.real_number("l2", l2, above=0)
    return 4 * checks.proven("lipschitz", lipschitz) ** 2 / (l2 * checks.whole_number("n", n))
