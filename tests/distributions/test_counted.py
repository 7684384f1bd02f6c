import jax
import numpy as np
import pytest

import jaxstab as js
from jaxstab.core import random
from jaxstab.distributions import counted
from jaxstab.engine.plan import Plan
from tests.kernels.passes import first_passes


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("n", [10**9 + 7, 1, 200])
def test_many_shuffles_at_once_are_those_of_each_key(n):
    keys, rows = jax.random.split(jax.random.key(0), 70), np.array([0, n // 2, n - 1], np.int32)
    expected = jax.jit(jax.vmap(lambda key: random.shuffled(key, n, rows)))(keys)
    assert np.array_equal(jax.jit(counted._ranks, static_argnums=1)(keys, n, rows), expected.T)


def test_the_edited_row_needs_no_shuffle_and_is_a_row_of_the_sample():
    def read(trial):
        rows, at = trial.sample, trial.neighbour().edits.rows
        return rows.x, rows.feature_sums(), rows.take(at).x, at, rows.anchor

    experiment = js.Experiment(js.learners.StatisticalQueries(), js.distributions.RandomBits(40), 9)
    for x, sums, taken, at, anchor in first_passes(Plan.of(experiment, ()).recipe.experiment, read)[
        0
    ]:
        assert np.array_equal(x.sum(0), sums)
        assert np.array_equal(x[at], taken)
        assert at == anchor
