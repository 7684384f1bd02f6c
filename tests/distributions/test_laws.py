import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxstab as js
from jaxstab.kernels.binomial import binomial
from jaxstab.learners.query.votes import agreements, votes
from tests.references import z_score

D = js.distributions
KEY = jax.random.key(3)
RARE = 1e-4


def draw(distribution, n):
    rows = jax.jit(lambda: distribution.sample(KEY, n).dense())()
    return np.float64(rows.x), np.float64(rows.y)


def test_gaussian_classes():
    x, y = draw(D.GaussianClasses(3, separation=3.0), 50_000)
    x[:, 0] -= 3 * (y - 0.5)
    assert z_score(y, 0.5) < 4
    assert stats.kstest(x.ravel(), "norm").pvalue > RARE
    assert all(z_score(column * (y - 0.5), 0) < 4 for column in x.T)


def test_logistic_sphere():
    x, y = draw(D.LogisticSphere(3, scale=2.0), 50_000)
    np.testing.assert_allclose(np.linalg.norm(x, axis=1), 1, atol=1e-6)
    assert stats.kstest(x[:, 1], "uniform", (-1, 2)).pvalue > RARE  # Archimedes
    residual = y - special.expit(2 * x[:, 0])
    assert max(z_score(residual, 0), z_score(residual * x[:, 0], 0)) < 4


def test_linear_gaussian():
    x, y = draw(D.LinearGaussian(2, noise=0.5), 50_000)
    assert stats.kstest((y - x[:, 0]) / 0.5, "norm").pvalue > RARE
    assert z_score((y - x[:, 0]) * x[:, 0], 0) < 4


@pytest.mark.parametrize("p", [0.5, 0.3, 0.004])
def test_random_bits_are_independent_bernoulli(p):
    x, y = draw(D.RandomBits(5, p), 100_001)
    assert set(np.unique(x)) == {0, 1}
    pairs = x[:, 0] * x[:, 1], x[1:, 0] * x[:-1, 0], x[32:, 0] * x[:-32, 0]
    assert all(stats.binomtest(int(both.sum()), len(both), p * p).pvalue > RARE for both in pairs)
    assert max(z_score(x.ravel(), p), z_score(y, 0.5), z_score(x[:, 2] * y, p / 2)) < 4


@pytest.mark.parametrize(("p", "ones"), [(0.0, 0), (1e-10, 0), (1.0, 2**26)])
@pytest.mark.slow
def test_extreme_chances(p, ones):
    # A float32 comparison would fire at 2⁻²³, about eight times here.
    assert jax.jit(lambda: D.RandomBits(64, p).sample(KEY, 2**20).feature_sums().sum())() == ones


def test_a_planted_signal_reaches_only_the_informative_features():
    x, y = draw(D.RandomBits(3, 0.4, signal=0.15, informative=2), 60_000)
    expected = {1: (0.55, 0.55, 0.4), 0: (0.25, 0.25, 0.4)}
    for label, chances in expected.items():
        assert max(map(z_score, x[y == label].T, chances)) < 4


@pytest.mark.parametrize(("n", "d"), [(1, 1), (31, 9), (64, 129), (77, 4500)])
def test_packed_summaries_match_the_rows(n, d):
    voters = np.random.default_rng(0).random(d) < 0.9

    @jax.jit
    def summaries():
        rows = D.RandomBits(d, 0.97).sample(KEY, n)  # nearly all ones, to fill every counter
        taken = rows.take(jnp.array([n - 1, 0]))
        return rows.x, rows.y, rows.feature_sums(), agreements(rows), votes(rows, voters), taken

    x, y, sums, agreeing, voted, taken = jax.device_get(summaries())
    assert np.array_equal(sums, x.sum(0))
    assert np.array_equal(agreeing, (x == y[:, None]).sum(0))
    assert np.array_equal(voted, x[:, voters].sum(1))
    assert np.array_equal(taken.x, x[[-1, 0]])
    assert np.array_equal(taken.y, y[[-1, 0]])


@pytest.mark.parametrize(
    ("n", "p"), [(1, 0.5), (7, 0.0), (7, 1.0), (1000, 0.999), (65536, 0.5), (10**8, 0.3)]
)
def test_the_binomial_table_has_the_exact_law(n, p):
    table = binomial(n, p)
    slots = 2 ** (32 - int(table.cut_bits))
    aliases, cuts = np.divmod(np.int64(table.slots[:slots]), 2**32 // slots)
    masses = cuts + np.bincount(aliases, 2**32 / slots - cuts, slots)
    exact = stats.binom.cdf(table.lowest + np.arange(slots), n, p)
    np.testing.assert_allclose(np.cumsum(masses) / 2**32, exact, atol=1e-9)


def test_binomial_draws_keep_their_variance_at_a_hundred_million():
    n, p = 10**8, 0.3
    z = (np.float64(binomial(n, p).sample(KEY, (100_000,))) - n * p) / math.sqrt(n * p * (1 - p))
    assert max(z_score(z, 0), z_score(z**2, 1)) < 4


def test_rows_behind_the_counts_agree_with_them_and_are_independent_bits():
    counted = D.RandomBits(2, 0.3).shortcut("feature_sums", 3).distribution

    def rows(key):
        sample = counted.sample(key, 3)
        return sample.x, sample.y, sample.feature_sums()

    x, y, sums = jax.device_get(jax.jit(jax.vmap(rows))(jax.random.split(KEY, 60_000)))
    assert np.array_equal(x.sum(1), sums)
    bits = np.column_stack([x.reshape(-1, 6), y[:, 0]]).astype(int)
    ones = np.array([pattern.bit_count() for pattern in np.arange(128) % 64])
    expected = len(bits) * 0.3**ones * 0.7 ** (6 - ones) / 2
    assert stats.chisquare(np.bincount(bits @ 2 ** np.arange(7)), expected).pvalue > RARE


def test_a_users_sampler_gets_an_ordinary_key():
    def sample(key, n):
        counts = jax.random.poisson(key, 3.0, (n,))  # which only threefry keys support
        return counts, counts + 0.5

    x, y = draw(D.from_function(sample), 10_000)
    assert x.shape == (10_000, 1)
    assert z_score(y, 3.5) < 4


def test_a_sampler_whose_first_rows_break_its_feature_norm_is_refused():
    def sample(key, n):
        x = jax.random.normal(key, (n, 10))
        return 3 * x / jnp.linalg.norm(x, axis=1, keepdims=True), x[:, 0] > 0

    assert js.distributions.from_function(sample, feature_norm=3).domain.feature_norm == 3
    with pytest.raises(ValueError, match="norm 3, above feature_norm=1"):
        js.distributions.from_function(sample, feature_norm=1)


def test_rare_counts_are_not_taken_for_two_classes():
    def sample(key, n):
        return jnp.zeros((n, 1)), jax.random.poisson(key, 0.05, (n,))

    assert sample(jax.random.key(0, impl="threefry2x32"), 256)[1].max() == 1
    assert js.distributions.from_function(sample).domain.classes is None


def test_a_rare_third_label_is_asked_about_and_the_sampler_is_traced_once():
    traces = []

    def sample(key, n):
        traces.append(n)
        return jnp.zeros((n, 1)), jax.random.poisson(key, 0.05, (n,)).clip(0, 2)

    law = js.distributions.from_function(sample)
    assert traces == [256]
    with pytest.raises(ValueError, match=r"from_function\(sample, classes=3\)"):
        js.Experiment(js.learners.KNN(1), law, 20)
