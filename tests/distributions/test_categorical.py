import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxstab as js
from jaxstab.kernels.multinomial import Multinomial

D, L, M = js.distributions, js.learners, js.measures
MASSES = np.array([0.4, 0.2, 0, 1e-9, 0.3, 0.1 - 1e-9])
ZIPF = 1 / np.arange(1, 201) / (1 / np.arange(1, 201)).sum()


def is_binomial(counts, n, p):
    """Randomised ranks are exactly uniform under the right law."""
    law, jitter = stats.binom(n, p), np.random.default_rng(0).random(len(counts))
    ranks = law.cdf(counts - 1) + jitter * law.pmf(counts)
    tails = stats.binomtest(int((np.abs(ranks - 0.5) > 0.499).sum()), len(ranks), 0.002)
    return min(stats.kstest(ranks, "uniform").pvalue, tails.pvalue) > 1e-5


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("masses", "sizes", "trials"),
    [
        (MASSES, [30, 10**6], 4000),
        (MASSES, [7, 30, 60, 10**6, 2**31 - 1], 50_000),
        (ZIPF, [2000, 10**9], 20_000),
    ],
)
@pytest.mark.slow
def test_counts_are_multinomial_at_any_n(masses, sizes, trials):
    law = Multinomial.of(masses)
    keys = jax.vmap(jax.random.key)(jnp.arange(trials))
    draw = jax.jit(jax.vmap(law.sample, (0, None)))
    for n in sizes:
        counts = np.asarray(draw(keys, n), np.int64)
        assert (counts.sum(1) == n).all()
        for items in [0], [1], [2], [3], [4], [-1], [0, -1], [1, 4]:
            assert is_binomial(counts[:, items].sum(1), n, masses[items].sum()), (n, items)


@pytest.mark.slow
@pytest.mark.parametrize("shortcuts", [True, False])
def test_a_changed_row_moves_the_mean_alike_with_and_without_counts(shortcuts):
    masses, items = np.array([0.5, 0.2, 0.3]), np.arange(3)
    experiment = js.Experiment(L.StatisticalQueries(), D.Categorical(masses), 50)
    measures = [M.ParameterChange(), M.QueryError()]
    result = js.run(experiment, measures, 20_000, level=0.9999, shortcuts=shortcuts)
    assert masses @ np.abs(items[:, None] - items) @ masses / 50 in result["parameter_change"]
    totals = np.polynomial.polynomial.polypow(masses, 50)
    assert totals @ np.abs(np.arange(101) / 50 - 0.8) in result["query_error"]
    assert ("multinomial" in str(result.shortcuts)) == shortcuts


@pytest.mark.slow
def test_the_contract():
    js.testing.check_distribution(D.Categorical([0.5, 0, 0.5]))
