import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxstab.stats import intervals

UNIT, POSITIVE, ANY = (0, 1), (0, math.inf), (-math.inf, math.inf)
LAWS = {
    "normal": (lambda rng, size: rng.normal(3, 2, size), 3, ANY),
    "exponential": (lambda rng, size: rng.exponential(1, size), 1, POSITIVE),
    "lognormal": (lambda rng, size: rng.lognormal(0, 1, size), math.exp(0.5), POSITIVE),
    "rare jumps": (
        lambda rng, size: (rng.random(size) < 0.02) * rng.exponential(1, size),
        0.02,
        POSITIVE,
    ),
    "rare, bounded": (
        lambda rng, size: (rng.random(size) < 0.01) * rng.random(size),
        0.005,
        UNIT,
    ),
    "rare, signed": (
        lambda rng, size: (rng.random(size) < 0.03) * rng.normal(1, 2, size),
        0.03,
        ANY,
    ),
}


@pytest.mark.parametrize(("hits", "trials"), [(0, 10), (10, 10), (1, 1), (37, 200)])
def test_a_probability_has_the_exact_interval(hits, trials):
    estimate = intervals.probability((np.arange(trials) < hits).astype(float), 0.9)
    exact = stats.binomtest(hits, trials).proportion_ci(0.9)
    assert (estimate.low, estimate.high) == pytest.approx(tuple(exact))


@pytest.mark.parametrize("p", [0.003, 0.2, 0.5])
def test_exact_coverage_of_a_probability(p):
    estimates = [intervals.probability(np.float64(np.arange(60) < k), 0.95) for k in range(61)]
    assert stats.binom.pmf(range(61), 60, p) @ [p in estimate for estimate in estimates] >= 0.95


@pytest.mark.parametrize("trials", [5, 30, 200, 1000])
@pytest.mark.parametrize("law", LAWS)
def test_coverage_of_a_mean(law, trials):
    draw, truth, limits = LAWS[law]
    runs = draw(np.random.default_rng(0), (1500, trials))
    coverage = np.mean([truth in intervals.mean(run, 0.95, limits) for run in runs])
    assert coverage >= 0.95 - 3 * math.sqrt(0.95 * 0.05 / len(runs))


def test_with_many_trials_a_mean_is_as_tight_as_the_normal_interval():
    estimate = intervals.mean(np.random.default_rng(1).normal(size=10_000), 0.95)
    assert 1 <= (estimate.high - estimate.low) / (2 * 1.96 * estimate.stderr) < 1.05


def test_a_mean_of_zeros_and_ones_has_the_exact_interval():
    samples = np.float64(np.arange(500) < 3)
    assert intervals.mean(samples, 0.95, UNIT).high == pytest.approx(
        stats.binomtest(3, 500).proportion_ci().high
    )


def test_all_zeros_claim_no_certainty():
    assert intervals.mean(np.zeros(100), 0.95, UNIT).high == pytest.approx(1 - 0.025 ** (1 / 100))
    assert intervals.mean(np.zeros(100), 0.95, POSITIVE).high == math.inf


def test_failed_trials_are_counted_and_never_agree():
    samples = np.array([1, np.nan, 1, np.nan])
    chance, mean = intervals.probability(samples, 0.95), intervals.mean(samples, 0.95, UNIT)
    assert (chance.value, chance.trials, chance.failed) == (0.5, 4, 2)
    assert (mean.value, mean.trials, mean.failed) == (1, 4, 2)
    assert math.isnan(intervals.maximum(samples[1::2]).value)


def test_a_maximum_is_a_lower_bound():
    estimate = intervals.maximum(np.array([0.1, 0.3, np.nan]), UNIT)
    assert (estimate.value, estimate.low, estimate.high) == (0.3, 0.3, 1)
    assert estimate.kind == "lower bound"


@given(st.lists(st.floats(-(2.0**60), 2.0**60, width=32), min_size=1, max_size=30))
def test_an_interval_holds_its_value_and_grows_with_the_level(values):
    narrow, wide = (intervals.mean(np.array(values), level, UNIT) for level in (0.8, 0.99))
    assert wide.low <= narrow.low <= narrow.value <= narrow.high <= wide.high
    assert "nan" not in str(narrow)


@pytest.mark.parametrize(("q", "trials"), [(0.5, 20), (0.9, 100), (0.99, 50)])
def test_coverage_of_a_quantile(q, trials):
    runs = np.random.default_rng(2).random((2000, trials))
    coverage = np.mean([q in intervals.quantile(run, q, 0.9, UNIT) for run in runs])
    assert coverage >= 0.9 - 3 * math.sqrt(0.9 * 0.1 / len(runs))


def test_a_quantile_lies_between_the_usual_order_statistics():
    samples = np.arange(1.0, 101)
    estimate, usual = intervals.quantile(samples, 0.5, 0.95), stats.quantile_test(samples)
    assert (estimate.low, estimate.high) == tuple(usual.confidence_interval(0.95))
    assert estimate.value == 50
    assert intervals.quantile(np.where(samples > 40, np.nan, samples), 0.5, 0.95).value == math.inf
