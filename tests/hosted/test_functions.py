import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_array_equal

from jaxstab.core import host_calls
from jaxstab.hosted import functions


def median_if_positive(values):
    if values.min() < 0:
        raise ValueError("a negative value")
    return np.median(values)


def test_a_function_that_raises_gives_nan_for_that_trial_alone():
    batched = jax.jit(jax.vmap(lambda values: functions.evaluate(median_if_positive, values)))
    with host_calls.collecting() as failures:
        assert_array_equal(batched(jnp.array([[1.0, 2, 9], [-1, 2, 3]])), [2, np.nan])
    assert failures.text(in_fit=False) == "ValueError: a negative value"
