import numpy as np
import pytest

from jaxstab.stats import intervals
from jaxstab.stats.estimate import Estimate
from jaxstab.sweeps.report.curves import slope


def exact(value, low=None):
    return Estimate(value, value if low is None else low, value, 0.0, 10, 0, "estimate", "")


def test_the_slope_is_that_of_least_squares_on_points_clear_of_zero():
    x, y = [1, 2, 5, 9], [3.0, 1.0, 0.7, 0.2]
    fitted = slope([*x, 20, 0], [*map(exact, y), exact(0.1, low=-0.1), exact(1.0)], 0.95)
    assert fitted == (pytest.approx(np.polyfit(np.log(x), np.log(y), 1)[0]), 0, 4)
    assert slope([1, 2], [exact(1.0), exact(2.0)], 0.95) is None


def test_the_margin_covers_even_errors_that_pull_one_way():
    x, repeats, covered = np.array([10, 20, 40]), 1000, 0
    for noise in np.random.default_rng(0).normal(size=(repeats, 200)):
        samples = (1 + 0.2 * np.outer([1, 0.5, -1], noise)) / x[:, None]
        fitted = slope(x, [intervals.mean(each, 0.95) for each in samples], 0.95)
        covered += abs(fitted.value + 1) <= fitted.margin
    assert covered / repeats == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / repeats))
