import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxstab as js
from jaxstab.losses import Squared, ZeroOne


def assert_terms(result, **expected):
    for name, value in expected.items():
        assert abs(result[name].value - value) <= 4 * result[name].stderr + 1e-6, name
    parts = result.samples["variance"] + result.samples["bias_and_noise"]
    assert_allclose(parts, result.samples["risk"], rtol=1e-4, atol=1e-6)


@pytest.mark.slow
def test_a_shifted_noisy_mean_has_its_exact_terms():
    learner = js.learners.from_functions(
        lambda key, x, y: y.mean() + 0.5 + 0.3 * jax.random.normal(key),
        lambda model, x: jnp.full(len(x), model),
    )
    experiment = js.Experiment(learner, js.distributions.LinearGaussian(2, 2.0), 10, Squared())
    result = js.bias_variance(experiment, 20_000, probes=32, conditional_mean=lambda x: x[:, 0])
    assert_terms(result, variance=5 / 10 + 0.09, bias=1.25, noise=4, bias_and_noise=5.25)


@pytest.mark.parametrize("shares", [[0.7, 0.3], [0.5, 0.3, 0.2]])
@pytest.mark.slow
def test_the_nearest_of_unrelated_labels_has_no_bias_under_the_zero_one_loss(shares):
    def sample(key, n):
        first, second = jax.random.split(key)
        labels = jax.random.categorical(second, jnp.log(jnp.array(shares)), shape=(n,))
        return jax.random.normal(first, (n, 2)), labels

    def chances(x):
        return jnp.tile(jnp.array(shares), (len(x), 1))[:, 1 if len(shares) == 2 else slice(None)]

    data = js.distributions.from_function(sample, classes=len(shares))
    experiment = js.Experiment(js.learners.KNN(1), data, 20, ZeroOne())
    result = js.bias_variance(experiment, 5000, probes=32, conditional_mean=chances)
    half = (1 - np.square(shares).sum()) / 2
    assert_terms(result, risk=2 * half, variance=half, bias=0, noise=half)


@pytest.mark.slow
def test_class_shares_on_a_table_split_exactly():
    rng = np.random.default_rng(0)
    table = js.distributions.Table(rng.normal(size=(90, 2)), np.arange(90) % 3, True, classes=3)
    result = js.bias_variance(js.Experiment(js.learners.KNN(12), table, 12, Squared()), 3000)
    assert_terms(result, variance=1 / 3 / 12, bias_and_noise=1 / 3)
    assert list(result) == ["risk", "variance", "bias_and_noise"]


def test_mistakes_are_named():
    learner, data = js.learners.KNN(1), js.distributions.LinearGaussian(2)
    with pytest.raises(ValueError, match=r"loss=Squared\(\)"):
        js.bias_variance(js.Experiment(learner, data, 8))
    with pytest.raises(ValueError, match=r"must return \(256,\)"):
        js.bias_variance(js.Experiment(learner, data, 8, Squared()), conditional_mean=lambda x: x)


def test_padding_counts_in_no_term():
    """Two fits are right at every token, and guess at the padding."""

    def predict(guess, x):
        return jax.nn.one_hot(jnp.where(x > 0, x, guess).astype(int), 3)

    learner = js.learners.from_functions(
        lambda key, x, y: jax.random.randint(key, (), 1, 3), predict
    )
    tokens = np.c_[np.random.default_rng(0).integers(1, 3, (20, 2)), np.zeros((20, 2), int)]
    table = js.distributions.Table(tokens, tokens, groups=False)
    result = js.bias_variance(js.Experiment(learner, table, 4, ZeroOne(ignore=0)), 50, probes=8)
    assert [result[name].value for name in ("risk", "variance", "bias_and_noise")] == [0, 0, 0]
