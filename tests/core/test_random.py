import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import stats

from jaxstab.core import random
from jaxstab.engine import hardware
from jaxstab.engine.cost import Cost

KEY = jax.random.key(11)
TUNED = hardware.compiler_options(jax.devices()[0], Cost())
RARE = 1e-4  # the p-value below which a seeded test of a law fails


def test_the_written_out_cipher_is_threefry():
    counters = jnp.array([0, 1, 77, 2**32 - 1], jnp.uint32)
    blocks = jnp.concatenate([jnp.full(4, 6, jnp.uint32), counters])
    expected = threefry_2x32(jax.random.key_data(KEY), blocks)
    assert np.array_equal(np.concatenate(random.threefry(KEY, counters, stream=5)), expected)


def test_the_upper_half_of_a_seed_counts():
    seeds = (5, 2**32 + 5, 2**64 - 1)
    keys = [random.trial_key(random.seed_words(seed), np.uint32(0)) for seed in seeds]
    assert len({tuple(jax.random.key_data(key).tolist()) for key in keys}) == 3


@pytest.mark.parametrize(("draw", "law"), [(random.uniform, "uniform"), (random.normal, "norm")])
def test_continuous_laws_and_independent_streams(draw, law):
    first, second = jax.jit(lambda: [draw(KEY, (200_000,), stream) for stream in (0, 1)])()
    assert stats.kstest(np.float64(first), law).pvalue > RARE
    assert stats.pearsonr(np.float64(first), np.float64(second)).pvalue > RARE


def test_integers_are_unbiased_over_a_span_that_32_bits_would_bias():
    # With one word, the multiples of 3 below 3·2²⁹ would each be hit 1.5 times too often or rarely.
    draws = np.asarray(jax.jit(lambda: random.integers(KEY, (90_000,), 3 * 2**29))())
    assert draws.min() >= 0
    assert stats.chisquare(np.bincount(draws % 3)).pvalue > RARE


@pytest.mark.parametrize("n", [2, 3, 5])
def test_every_permutation_is_equally_likely(n):
    shuffle = jax.jit(jax.vmap(lambda key: random.shuffled(key, n, jnp.arange(n))))
    drawn, counts = np.unique(shuffle(jax.random.split(KEY, 60_000)), axis=0, return_counts=True)
    assert drawn.tolist() == [list(order) for order in itertools.permutations(range(n))]
    assert stats.chisquare(counts).pvalue > RARE


def test_a_large_shuffle_is_a_permutation_whose_neighbours_are_unrelated():
    n = 100_003
    order = np.asarray(random.shuffled(KEY, n, jnp.arange(n)))
    assert np.array_equal(np.sort(order), np.arange(n))
    assert np.array_equal(random.shuffled(KEY, n, jnp.array([7, n - 1])), order[[7, -1]])
    assert stats.chisquare(np.bincount(np.diff(order) % n * 100 // n)).pvalue > RARE
    assert (np.abs(np.diff(order)) == 1).sum() <= stats.poisson.isf(RARE, 2)


def test_fold_is_fold_in():
    for number in (0, 3, 2**32 - 1):
        assert random.fold(KEY, np.uint32(number)) == jax.random.fold_in(KEY, np.uint32(number))


def test_bits_are_both_words_of_each_block_even_those_that_read_as_nan():
    size = 5000  # about 40 of them are NaN or subnormal as float32
    blocks = jnp.concatenate([jnp.ones(size, jnp.uint32), jnp.arange(size, dtype=jnp.uint32)])
    expected = np.reshape(threefry_2x32(jax.random.key_data(KEY), blocks), (2, size)).T.ravel()
    draw = jax.jit(lambda: random.bits(KEY, (2 * size - 1,)), compiler_options=TUNED)
    assert np.array_equal(draw(), expected[:-1])


def test_the_two_normals_of_a_block_are_independent_out_to_the_tails():
    x, y = np.float64(jax.jit(lambda: random.normal(KEY, (2_000_000, 2)))()).T
    cells = np.histogram2d(stats.norm.cdf(x), stats.norm.cdf(y), 30, [[0, 1]] * 2)[0]
    assert stats.chisquare(cells.ravel()).pvalue > RARE
    assert stats.kstest(np.arctan2(y, x), "uniform", (-np.pi, 2 * np.pi)).pvalue > RARE
    far = int((np.abs([x, y]) > 4).sum())
    assert stats.binomtest(far, 2 * len(x), 2 * stats.norm.sf(4)).pvalue > RARE
