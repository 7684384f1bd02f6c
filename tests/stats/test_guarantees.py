import math

import numpy as np
import pytest
from scipy import stats

from jaxstab.core.domain import Range
from jaxstab.core.measure import Quantity
from jaxstab.results.estimates import summarise
from jaxstab.stats import tails
from jaxstab.stats.summary import Summary

UNIT = Quantity("in [0, 1]", range=Range(0.0, 1.0))


@pytest.mark.parametrize("n", [1, 5, 100, 1000])
def test_a_guaranteed_interval_covers_every_two_point_law(n):
    """The coverage is summed exactly over the number of jumps, for a bulk anywhere."""
    for bulk, jump in [(0, 1), (0.001, 1), (0.5, 1), (0.5, 0), (0.3, 0.31)]:
        draws = (np.repeat([jump, bulk], [k, n - k]).astype(float) for k in range(n + 1))
        low, high = np.transpose([summarise(UNIT, each, 0.95).guaranteed for each in draws])
        for p in np.geomspace(1e-5, 0.999, 60):
            truth, chances = bulk + p * (jump - bulk), stats.binom.pmf(np.arange(n + 1), n, p)
            assert chances[truth > high].sum() <= 0.025 >= chances[truth < low].sum()


def test_it_covers_a_rare_jump_that_the_approximate_one_misses():
    rng, p = np.random.default_rng(0), 2.5e-4
    draws = np.where(rng.random((400, 1000)) < p, 1, 1e-3 * rng.random((400, 1000)))
    found, truth = [summarise(UNIT, each, 0.95) for each in draws], p + (1 - p) * 5e-4
    assert np.mean([truth in each for each in found]) < 0.5
    assert all(each.guaranteed[0] <= truth <= each.guaranteed[1] for each in found)


def test_with_many_trials_it_is_under_twice_as_wide_as_the_normal_interval():
    found = summarise(UNIT, np.random.default_rng(0).random(10**5), 0.95, guaranteed=True)
    assert not found.approximate
    assert 1 < (found.high - found.low) / (2 * 1.96 * found.stderr) < 2


def test_nothing_is_guaranteed_without_a_range_that_holds():
    values = np.array([0.1, 0.2, 3.0])
    assert summarise(UNIT, values, 0.95).guaranteed is None
    found = summarise(Quantity("positive", range=Range(0.0, math.inf)), values, 0.95, True)
    assert (found.low, found.high, found.guaranteed) == (0, math.inf, None)


@pytest.mark.parametrize(
    ("law", "least", "most"),
    [
        (stats.norm(), 0, 0),
        (stats.expon(), 0, 0.01),
        (stats.chi2(1), 0, 0.02),
        (stats.bernoulli(0.003), 0, 0),
        (stats.pareto(1.2), 0.9, 1),
        (stats.cauchy(), 0.95, 1),
    ],
)
def test_only_heavy_tails_are_called_so(law, least, most):
    draws = law.rvs((300, 1000), random_state=0).astype(float)
    assert least <= np.mean([tails.too_heavy(Summary(each)) for each in draws]) <= most


@pytest.mark.parametrize("sign", [1, -1])
def test_an_interval_covers_a_mean_that_a_heavy_tail_carries(sign):
    law, runs = stats.pareto(1.2), 300
    draws = sign * law.rvs((runs, 1000), random_state=0)
    found = [summarise(Quantity(""), each, 0.95) for each in draws]
    covered = np.mean([sign * law.mean() in each for each in found])
    assert covered >= 0.95 - 3 * math.sqrt(0.95 * 0.05 / runs)
    assert all(math.isfinite(each.low if sign > 0 else each.high) for each in found)


def test_a_rare_drop_toward_zero_is_no_heavy_tail():
    losses = np.r_[0.0, np.linspace(0.46, 0.54, 199)]
    assert not tails.too_heavy(Summary(losses))
    assert not tails.too_heavy(Summary(-losses))
    assert tails.too_heavy(Summary(1 - losses + 1e-3))
