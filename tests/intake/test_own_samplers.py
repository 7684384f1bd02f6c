"""A user's sampler gets the defaults and the checks that a table gets."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js


def correlated(apart):
    def sample(key, n):
        z = jax.random.normal(key, (n, 4), jnp.float32)
        x = z[:, :1] + apart * z[:, 1:3]
        return x, x.sum(1) + apart**2 * z[:, 3]

    return sample


class Correlated(js.distributions.Distribution):
    def sample(self, key, n):
        return js.Dataset(*correlated(1e-5)(key, n))


def test_a_lassos_tolerance_is_not_taken_for_a_change():
    rows = js.distributions.from_function(correlated(0.02))
    found, exact = (
        js.run(
            js.Experiment(js.learners.Lasso(1e-4), rows, 200, dtype=dtype),
            js.measures.ParameterChange(),
            trials=40,
        )["parameter_change"].value
        for dtype in (None, "float64")
    )
    np.testing.assert_allclose(found, exact, rtol=0.05)


@pytest.mark.parametrize(("apart", "dtype"), [(1e-5, "float64"), (0.1, "float32")])
def test_columns_that_nearly_repeat_are_solved_in_float64(apart, dtype):
    rows = js.distributions.from_function(correlated(apart))
    assert js.Experiment(js.learners.Ridge(0.0), rows, 50).dtype == dtype


def test_a_subclass_is_checked_too():
    assert js.Experiment(js.learners.Ridge(0.0), Correlated(), 50).dtype == "float64"


def test_a_rare_class_gets_its_intercept():
    def sample(key, n):
        z = jax.random.normal(key, (n, 3))
        return z[:, :2], z[:, 2] > 1.5

    experiment = js.Experiment(
        js.learners.LogisticRegression(0.01), js.distributions.from_function(sample), 300
    )
    risk = js.run(experiment, js.measures.Gap(), 100)["risk"].value
    assert 0.24 < risk < 0.26  # the labels' entropy is 0.245. Through the origin it is ln 2


def test_class_codes_are_not_scored_as_numbers():
    def sample(key, n):
        return jax.random.normal(key, (n, 2)), jnp.arange(n) % 3

    knn, law = js.learners.KNN(5), js.distributions.from_function
    with pytest.raises(ValueError, match=r"3 whole numbers.*from_function\(sample, classes=3\)"):
        js.Experiment(knn, law(sample), 30)
    assert js.Experiment(knn, law(sample, classes=3), 30).domain.classes == 3
    assert not js.Experiment(knn, law(sample, label_range=(0, 2)), 30).domain.classes
    assert not js.Experiment(knn, law(sample), 30, js.losses.Absolute()).domain.classes
