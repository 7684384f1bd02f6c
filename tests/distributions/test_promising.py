"""The Query learner's shortcut must give rows with the law of independent bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxstab as js
from jaxstab.learners.query import subsets
from tests.references import z_score

KEY = jax.random.key(5)
RARE = 1e-4


def sets(sizes, n):
    names = jnp.arange(len(sizes))
    words = np.asarray(jax.jit(subsets.of_sizes, static_argnums=(3, 4))(KEY, names, sizes, n, 0))
    return np.unpackbits(words.T.copy().view(np.uint8), axis=1, bitorder="little")


@pytest.mark.parametrize("n", [5, 35, 1000])
def test_a_set_has_its_size_and_stays_within_its_rows(n):
    sizes = np.tile(np.arange(n + 1), 3)
    chosen = sets(sizes, n)
    assert np.array_equal(chosen[:, :n].sum(1), sizes)
    assert not chosen[:, n:].any()


def test_every_set_of_a_size_is_equally_likely():
    chosen = sets(np.full(200_000, 3), 35)  # two whole blocks and a short one
    _, counts = np.unique(np.packbits(chosen, axis=1).view(np.uint64), return_counts=True)
    assert len(counts) == 35 * 34 * 33 // 6
    assert stats.chisquare(counts).pvalue > RARE


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("signal", [0.1, 0.5])
def test_rows_agree_with_the_marks_and_are_independent_bits(signal):
    n, planted, d = 36, 500, 1030
    plain = js.distributions.RandomBits(d, signal=signal, informative=planted)

    def rows(key):
        sample = plain.shortcut("promising", n).distribution.sample(key, n)
        return sample.x == sample.y[:, None], sample.y, sample.promising(), sample.agreements()

    agree, y, marks, counts = jax.device_get(jax.jit(jax.vmap(rows))(jax.random.split(KEY, 200)))
    assert np.array_equal(agree.sum(1), counts)
    assert np.array_equal(marks, counts >= 24)
    assert z_score(y.ravel(), 0.5) < 4
    for run, chance in ((slice(planted), 0.5 + signal), (slice(planted, d), 0.5)):
        if chance == 1:
            assert agree[..., run].all()
            continue
        edges = np.unique(stats.binom.ppf([0.002, 0.03, 0.2, 0.5, 0.8, 0.97, 0.998], n, chance))
        found = np.bincount(np.searchsorted(edges, counts[:, run].ravel()))
        expected = np.diff(stats.binom.cdf(edges, n, chance), prepend=0, append=1)
        assert stats.chisquare(found, expected * found.sum()).pvalue > RARE
        for rows_apart, features_apart in ((1, 0), (16, 0), (33, 0), (0, 1)):
            block = agree[..., run]
            both = block[:, 0, :-20:2] & np.roll(block, -features_apart, 2)[:, rows_apart, :-20:2]
            assert stats.binomtest(int(both.sum()), both.size, chance**2).pvalue > RARE
