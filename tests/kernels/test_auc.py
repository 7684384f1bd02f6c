"""Both forms of the AUC, against all pairs in NumPy."""

import jax
import numpy as np
import pytest

from jaxstab import tracing
from jaxstab.kernels import metrics


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_ties_infinities_and_weights_count_as_in_all_pairs(platform):
    rng = np.random.default_rng(0)
    score = rng.choice([-np.inf, -1, -0.0, 0.0, 2, np.inf], 53).astype("f")
    y, weights = rng.integers(2, size=53).astype("f"), rng.integers(4, size=53).astype("f")
    pairs = np.outer(weights * y, weights * (1 - y))
    wins = (score[:, None] > score) + (score[:, None] == score) / 2
    with tracing.traced_for(platform):
        value, defined = jax.jit(metrics.auc)(y, score, weights)
    assert defined
    assert value == pytest.approx(np.average(wins, weights=pairs), rel=1e-6)
