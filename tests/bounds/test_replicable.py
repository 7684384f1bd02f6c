import numpy as np
import pytest
from scipy import integrate, stats

import jaxstab as js
from jaxstab import bounds

D, L, M = js.distributions, js.learners, js.measures


def test_the_figures_of_the_theory():
    coins = [round(1 - bounds.coin_replicability(10**power, 0.1), 5) for power in (3, 4, 5)]
    assert coins == [0.17826, 0.05642, 0.01784]
    assert bounds.heavy_hitters_sample_size(0.2, 0.05, 0.1) == pytest.approx(2.4e9, rel=0.02)
    p = [0.5, 0.3, 0.2]
    assert bounds.correlated_disagreement(p, p[::-1]) == pytest.approx(24 / 65)
    assert bounds.correlated_disagreement([1, 0], [0, 1]) == 1


@pytest.mark.parametrize(("n", "tau", "p"), [(1, 0.5, 0.5), (37, 0.3, 0.4), (500, 0.1, 0.56)])
def test_the_coin_against_a_sum_over_both_samples(n, tau, p):
    counts = np.arange(n + 1)
    mass, heads = stats.binom.pmf(counts, n, p), np.clip((counts / n - 0.5) / tau + 0.5, 0, 1)
    rho = mass @ np.abs(heads[:, None] - heads) @ mass
    assert bounds.coin_replicability(n, tau, p) == pytest.approx(1 - rho)


@pytest.mark.parametrize("p", [0, 0.45, 0.5, 0.53, 1])
def test_the_coins_sample_size_is_enough_for_any_bias(p):
    assert bounds.coin_replicability(bounds.coin_sample_size(0.1, 0.1), 0.1, p) >= 0.9


@pytest.mark.parametrize("width", [0.001, 0.03, 5])
def test_rounding_against_an_integral(width):
    density = stats.norm(scale=0.01 * np.sqrt(2)).pdf
    half = integrate.quad(lambda apart: (1 - apart / width) * density(apart), 0, min(width, 1))[0]
    assert bounds.rounding_replicability(0.01, width, 3) == pytest.approx((2 * half) ** 3)


def test_heavy_hitters_stay_within_their_bound_when_every_item_is_at_the_threshold():
    rng, n = np.random.default_rng(0), 10**5
    shares = rng.multinomial(n, [0.2] * 5, (2, 20_000)) / n
    one, other = shares >= rng.uniform(0.15, 0.25, (20_000, 1))
    bound = bounds.heavy_hitters_disagreement(n, 0.2, 0.05)
    assert bound / 5 < (one != other).any(1).mean() < bound < 1


def test_a_guarantee_is_given_only_where_it_is_proved():
    def found(distribution, measure):
        return bounds.applicable(js.Experiment(L.CoinTest(0.1), distribution, 5000), [measure])

    (fair,), (right,) = (found(D.RandomBits(1), each) for each in (M.Agreement(), M.Accuracy()))
    assert (fair.value, fair.side) == (pytest.approx(0.9), "lower")
    assert 1 - right.value == pytest.approx(np.exp(-25), rel=1e-3)
    assert not found(D.RandomBits(1), M.Accuracy(truth=1))
    assert not found(D.RandomBits(1), M.GlobalStability())
    bits = np.arange(10_000) % 2
    for table in D.Table(bits), D.Table(bits, replace=True, weights=bits + 1):
        assert not any(bound.applies for bound in found(table, M.Replicability()))
