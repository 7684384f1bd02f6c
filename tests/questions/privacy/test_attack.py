"""The statistics of an audit alone, on laws that NumPy draws."""

import math

import numpy as np
import pytest
from scipy import stats

from jaxstab.questions.privacy import attack as attacks
from jaxstab.questions.privacy.scores import Itself


class Drawn:
    """`law(rng, side, size)` gives the models. One range of seeds has one generator."""

    def __init__(self, law, seed):
        self.law, self.seed = law, seed

    def seen(self, side, start, stop):
        models = self.law(np.random.default_rng([self.seed, start]), side, stop - start)
        yield {"parameters": np.float32(models).reshape(stop - start, -1)}

    def scores(self, side, start, stop, score):
        yield from (score(each["parameters"]) for each in self.seen(side, start, stop))


def audited(law, trials, seed=0, delta=0.0):
    fits, pilot = Drawn(law, seed), max(trials // 8, int(10 * trials**0.5))
    attack = attacks.chosen(fits, attacks.first_fits(fits, pilot), pilot, trials, delta)
    counts = np.zeros((2, len(attack.ranks)), int)
    for side in range(2):
        start = 2 * pilot + side * trials
        attack.tally(fits, side, start, start + trials, counts)
    return attacks.estimates(attack, counts, delta, 0.95)


def equal(rng, side, size):
    return (-1) ** side * rng.normal(size=size)  # so that shared seeds do not give it away


def gaussian(rng, side, size):
    return side + rng.normal(size=size)


def laplace(rng, side, size):
    return side + rng.laplace(size=size)


def randomized_response(rng, side, size):
    return (rng.random(size) < 1 / (1 + math.e)) ^ side


def test_the_bounds_are_those_of_clopper_and_pearson_with_a_share_of_the_error():
    counts = np.array([[900, 90, 10, 0], [500, 300, 200, 0]])
    thresholds = {"tv": np.array([1]), "epsilon": np.array([1, 2])}
    attack = attacks.Attack("", Itself(), np.arange(3.0), np.array([0, 1, 2, 0]), thresholds)
    found = attacks.estimates(attack, counts, 0.01, 0.95)

    def upper(errors, tail):
        return stats.binomtest(errors, 1000, alternative="less").proportion_ci(1 - tail).high

    assert found["tv"].low == pytest.approx(1 - upper(100, 0.025) - upper(500, 0.025), abs=1e-6)
    epsilon = math.log((1 - upper(800, 0.0125) - 0.01) / upper(10, 0.0125))
    assert found["epsilon"].low == pytest.approx(epsilon, abs=1e-4)
    assert found["epsilon"].value == pytest.approx(math.log(19))
    scores = [np.repeat(range(4), each) for each in counts]
    assert found["auc"].value == pytest.approx(stats.mannwhitneyu(*scores[::-1]).statistic / 1e6)


def test_no_rate_is_trusted_below_the_resolution_of_a_float32_draw():
    """Laplace noise that ends at 2⁻²³ is beyond one law's reach in 200 of 10⁹ of the other's."""
    counts, last = np.array([[10**9, 0, 0], [10**9 - 200, 200, 0]]), np.array([1])
    attack = attacks.Attack("", Itself(), np.arange(2.0), np.array([0, 1, 0]), {})
    attack = attack._replace(thresholds={"tv": last, "epsilon": last})
    assert attacks.estimates(attack, counts, 0.0, 0.95)["epsilon"].low < 1


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("law", "delta", "truth"),
    [
        (equal, 0.0, (0, 0, 0.5)),
        (gaussian, 1e-5, (0.382925, 4.377178, 0.760250)),
        (laplace, 0.0, (0.393469, 1, 1 - 0.75 / math.e)),
        (randomized_response, 0.0, (0.462117, 1, 0.731059)),
    ],
)
def test_a_bound_overclaims_for_at_most_5_percent_of_400_seeds(law, delta, truth):
    lows = [[each.low for each in audited(law, 1000, seed, delta).values()] for seed in range(400)]
    assert (np.greater(lows, truth).mean(0) <= 0.05).all()
    assert np.mean(lows, 0)[0] >= truth[0] - 0.1


def correlated(rng, side, size):
    """The shift is a tenth of each coordinate's noise, and all of their difference's."""
    models = 10 * rng.normal(size=(size, 1)) + rng.normal(size=(size, 2)) / math.sqrt(2)
    return models + np.array([side, 0])


def wider(rng, side, size):
    return rng.normal(size=(size, 20)) * 1.3**side


def category(rng, side, size):
    """Of six, with the odd ones likelier on one side."""
    return 2 * rng.integers(3, size=size) + randomized_response(rng, side, size)


def parity(rng, side, size):
    bit = rng.random(size) < 0.5
    return np.c_[bit, bit ^ randomized_response(rng, side, size)]


def failing(rng, side, size):
    return np.where(rng.random(size) < 0.1 + 0.3 * side, np.nan, rng.normal(size=size))


def _chi_squared_tv(k, ratio):
    crossing = k * math.log(ratio) / (1 - 1 / ratio)
    return stats.chi2.cdf(crossing, k) - stats.chi2.cdf(crossing / ratio, k)


@pytest.mark.parametrize(
    ("law", "tv"),
    [
        (lambda rng, side, size: -gaussian(rng, side, size), 0.382925),
        (lambda rng, side, size: rng.normal(size=(size, 300)) + side / 300**0.5, 0.382925),
        (lambda rng, side, size: side + rng.standard_cauchy(size), 2 / math.pi * math.atan(0.5)),
        (correlated, 0.382925),
        (wider, _chi_squared_tv(20, 1.3**2)),
        (category, 0.462117),
        (parity, 0.462117),
        (failing, 0.3),
    ],
)
def test_the_attack_comes_close_to_the_best(law, tv):
    assert tv - 0.04 < audited(law, 10_000)["tv"].low < tv  # the limits alone cost 0.02


def test_laplace_noise_on_several_numbers_is_read_by_its_own_likelihood():
    found = audited(lambda rng, side, size: rng.laplace(size=(size, 4)) + side / 4, 50_000)
    # The best test has 1,150 and 3,125 hits: its limits cost 0.12, and its standard error is 0.03.
    assert 0.8 < found["epsilon"].low < 1


@pytest.mark.parametrize("k", [1, 3])
def test_outputs_that_differ_by_rounding_are_not_told_apart(k):
    def law(rng, side, size):
        return (1 + np.outer(randomized_response(rng, side, size), np.ones(k))) * (1 + side * 2e-7)

    assert 0.9 < audited(law, 10_000)["epsilon"].low < 1
