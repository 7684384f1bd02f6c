import jax
import numpy as np
import pytest

from jaxstab.core import random
from jaxstab.distributions import counted


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("n", [10**9 + 7, 1, 200])
def test_many_shuffles_at_once_are_those_of_each_key(n):
    keys, rows = jax.random.split(jax.random.key(0), 70), np.array([0, n // 2, n - 1], np.int32)
    expected = jax.jit(jax.vmap(lambda key: random.shuffled(key, n, rows)))(keys)
    assert np.array_equal(jax.jit(counted._ranks, static_argnums=1)(keys, n, rows), expected.T)
