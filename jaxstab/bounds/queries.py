"""Statistical queries, adaptive overfitting and replicability. Queries take values in [0, 1]."""

import math

import numpy as np
import scipy
from jaxtyping import Float, Int

from jaxstab import checks

REPRODUCIBILITY = "Impagliazzo, Lei, Pitassi and Sorrell 2022"

MOST_SUMMED = 10**11  # tosses of a binomial whose terms are added up one by one


def statistical_query_error(n: int, d: int = 1, delta: float = 0.05) -> float:
    """√(ln(2d/δ)/2n): d sample means are all this near the truth, except with probability δ.

    The queries take values in [0, 1], and must be fixed before the sample is seen.

    Args:
        n: The number of rows.
        d: The number of queries.
        delta: δ, the probability with which the bound may fail.

    Returns:
        The bound on the largest error.

    Examples:
        >>> [round(js.bounds.statistical_query_error(1000, d), 3) for d in (1, 1000)]
        [0.043, 0.073]

    References:
        Hoeffding, "Probability Inequalities for Sums of Bounded Random Variables", 1963.
    """
    return math.sqrt(_log_term(d, delta) / (2 * checks.whole_number("n", n)))


def statistical_query_sample_size(tau: float, delta: float, d: int = 1) -> int:
    """⌈ln(2d/δ)/2τ²⌉: the rows with which `statistical_query_error` is at most τ.

    Args:
        tau: τ, the error allowed in each answer.
        delta: δ, the probability with which some answer may exceed it.
        d: The number of queries, all fixed in advance.

    Returns:
        The number of rows.

    Examples:
        >>> js.bounds.statistical_query_sample_size(tau=0.1, delta=0.05, d=100)
        415

    References:
        Hoeffding, "Probability Inequalities for Sums of Bounded Random Variables", 1963.
    """
    return math.ceil(_log_term(d, delta) / (2 * checks.real_number("tau", tau, above=0) ** 2))


def resampling_sample_size(tau: float, delta: float, d: int) -> int:
    """d·⌈ln(2d/δ)/2τ²⌉: the rows that answer d adaptive queries, each on a fresh sample.

    Args:
        tau: τ, the error allowed in each answer.
        delta: δ, the probability with which some answer may exceed it.
        d: The number of queries. Each may depend on the earlier answers.

    Returns:
        The number of rows in all.

    Examples:
        >>> js.bounds.resampling_sample_size(tau=0.1, delta=0.05, d=100)
        41500
    """
    return checks.whole_number("d", d) * statistical_query_sample_size(tau, delta, d)


def query_learner_gap(n: int, d: int) -> float:
    """The exact mean gap of `QueryLearner()` on d uniform bits. It tends to ½ as d/n grows.

    A feature is kept and right on a given row with probability p₊, kept and wrong with p₋. The gap
    is P(N₊ > N₋) + P(N₊ = N₋)/2 − ½ for their multinomial counts.

    Args:
        n: The number of rows.
        d: The number of features.

    Returns:
        The mean of risk − training risk, under the absolute or the 0-1 loss.

    Examples:
        >>> round(js.bounds.query_learner_gap(100, 1000), 6)
        0.389327
    """
    from scipy.stats import binom  # slow to import

    n, d = checks.whole_number("n", n, most=2**53), checks.whole_number("d", d, most=MOST_SUMMED)
    threshold = math.ceil(n / 2 + math.sqrt(n))
    right, wrong = binom.sf([threshold - 2, threshold - 1], n - 1, 0.5) / 2
    if right == 0:
        return 0.0
    middle, reach = round(d * (right + wrong)), 4 * math.isqrt(d) + 4  # all but 10⁻¹³ of the mass
    kept = np.arange(max(0, middle - reach), min(d, middle + reach) + 1)
    share = right / (right + wrong)
    wins = (binom.sf(kept // 2, kept, share) + binom.sf((kept - 1) // 2, kept, share)) / 2
    return float(binom.pmf(kept, d, right + wrong) @ wins - 0.5)


def rounding_width(tau: float, rho: float, delta: float, queries: int) -> float:
    """`rstat_width` without its checks, for numbers that may be traced."""
    return 2 * tau / (1 + (rho - 2 * delta) / queries)


def rstat_width(tau: float, rho: float, delta: float, d: int = 1) -> float:
    """2τ/(ρ + 1 − 2δ), with ρ/d and δ/d for each of d queries: the spacing of rSTAT's grid.

    Args:
        tau: τ, the error allowed in each answer.
        rho: ρ, the chance that two samples may differ in any answer. It must exceed 2δ.
        delta: δ, the chance that some error may exceed τ.
        d: The number of queries.

    Returns:
        The width, as `ReplicableQueries` takes it.

    Examples:
        >>> round(js.bounds.rstat_width(tau=0.1, rho=0.2, delta=0.01), 6)
        0.169492

    References:
        Impagliazzo, Lei, Pitassi and Sorrell, "Reproducibility in Learning", STOC 2022.
    """
    guarantee = checks.replicability_guarantee(tau, rho, delta)
    return rounding_width(*guarantee, checks.whole_number("d", d))


def rstat_sample_size(tau: float, rho: float, delta: float, d: int = 1) -> int:
    """The rows with which rSTAT is ρ-replicable, and accurate to τ except with probability δ.

    It is ⌈ln(2/δ)/2τ′²⌉ with τ′ = τ(ρ − 2δ)/(ρ + 1 − 2δ), and ρ/d and δ/d for each of d queries: of
    the order d²/(τρ)².

    Args:
        tau: τ, the error allowed in each answer.
        rho: ρ, the chance that two samples may differ in any answer. It must exceed 2δ.
        delta: δ, the chance that some error may exceed τ.
        d: The number of queries.

    Returns:
        The number of rows.

    Examples:
        >>> js.bounds.rstat_sample_size(tau=0.1, rho=0.2, delta=0.01)
        11385

    References:
        Impagliazzo, Lei, Pitassi and Sorrell, "Reproducibility in Learning", STOC 2022.
    """
    return statistical_query_sample_size(tau - rstat_width(tau, rho, delta, d) / 2, delta, d)


def rstat_disagreement(n: int, width: float, d: int = 1) -> float:
    """d/(width·√(2n)): a bound on the chance that two samples differ in any of d rounded answers.

    Two means are parted with probability at most |v₁ − v₂|/width, and E|v₁ − v₂| ≤ 1/√(2n).

    Args:
        n: The number of rows.
        width: The spacing of the grid.
        d: The number of queries, each with values in [0, 1].

    Returns:
        The bound on 1 − replicability. It can exceed 1.

    Examples:
        >>> round(js.bounds.rstat_disagreement(n=5000, width=0.1), 6)
        0.1
    """
    width = checks.real_number("width", width, above=0)
    return checks.whole_number("d", d) / (width * math.sqrt(2 * checks.whole_number("n", n)))


def rstat_replicability(n: int, width: float, p: float = 0.5, d: int = 1) -> float:
    """The exact replicability of rSTAT on d independent Bernoulli(p) features.

    It is (1 − E min(1, |v₁ − v₂|/width))ᵈ, for the means v₁ and v₂ of two samples.

    Args:
        n: The number of rows.
        width: The spacing of the grid.
        p: The chance that a feature is 1.
        d: The number of features, each of which is a query.

    Returns:
        The chance that two samples get the same answers.

    Examples:
        >>> round(js.bounds.rstat_replicability(n=1000, width=0.1), 5)
        0.82161
    """
    n, d = checks.whole_number("n", n, most=MOST_SUMMED), checks.whole_number("d", d)
    width = checks.real_number("width", width, above=0)
    p = checks.real_number("p", p, least=0, most=1)
    masses = np.diff(binomial_cdf(n, p)[1], prepend=0, append=1)
    spectrum = np.fft.rfft(masses, 2 * len(masses))
    at_distance = np.fft.irfft(np.abs(spectrum) ** 2)[: len(masses)]
    parted = np.minimum(1, np.arange(len(masses)) / (n * width))
    return float(1 - 2 * at_distance @ parted) ** d


def replicable_overfitting_probability(n: int, tau: float, rho: float) -> float:
    """exp(−2τ²n) + ρ: a bound on the chance that a ρ-replicable learner's gap reaches τ.

    The loss must lie in [0, 1]. On uniform bits, it is the chance of training accuracy ½ + τ.
    The model is likely also that of an independent sample, to which Hoeffding's inequality applies.

    Args:
        n: The number of rows.
        tau: τ, the size of the gap.
        rho: ρ, a proved bound on the chance that two samples give different models.

    Returns:
        The bound on the probability. It can exceed 1.

    Examples:
        >>> round(js.bounds.replicable_overfitting_probability(n=200, tau=0.1, rho=0.05), 4)
        0.0683

    References:
        Impagliazzo, Lei, Pitassi and Sorrell, "Reproducibility in Learning", STOC 2022.
    """
    tau = checks.real_number("tau", tau, least=0)
    return math.exp(-2 * tau**2 * checks.whole_number("n", n)) + checks.proven("rho", rho)


def binomial_cdf(n: int, p: float) -> tuple[Int[np.ndarray, " m"], Float[np.ndarray, " m"]]:
    """The counts near the mean, and the chance of at most each."""
    reach = 4 * math.isqrt(n) + 4  # under 10⁻¹³ of the mass lies further from the mean
    counts = np.arange(max(0, round(n * p) - reach), min(n, round(n * p) + reach))
    return counts, scipy.special.betaincc(counts + 1, n - counts, p)


def _log_term(d: int, delta: float) -> float:
    delta = checks.real_number("delta", delta, above=0, below=1)
    return math.log(2 * checks.whole_number("d", d) / delta)
