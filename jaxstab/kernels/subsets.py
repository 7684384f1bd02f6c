"""Random sets of rows, as bits.

Rows go by blocks of 16. One random word settles how many of a block's rows are in the set, and a
second picks the pattern from a table. That is four bits of cipher for each row.
"""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt16, UInt32

from jaxstab.kernels import cipher
from jaxstab.kernels.binomial import Counts
from jaxstab.kernels.fusion import lookup, stored, stored_pair

BLOCK = 16


def independent(key: PRNGKeyArray, per_block: Counts, n: int, stream: int) -> Bool[Array, " n"]:
    """n independent marks, given the binomial law of how many a block holds."""
    blocks = lax.iota(jnp.uint32, -(-n // BLOCK))
    for_size, for_pattern = stored_pair(*cipher.threefry(key, blocks, stream))
    patterns = _pattern(stored(lookup(_spans(BLOCK), per_block.count(for_size))), for_pattern)
    return stored(patterns >> lax.iota(jnp.uint32, BLOCK)[:, None] & 1 == 1).ravel()[:n]


def of_sizes(
    key: PRNGKeyArray, names: Int[Array, " m"], sizes: Int[Array, " m"], n: int, first_stream: int
) -> UInt32[Array, "words m"]:
    """For each name, a uniform choice of its size among n rows. It depends on no other name."""
    whole = (n - 1) // BLOCK  # the last block takes what is left

    def words_of(block: Array | int) -> tuple[Array, Array]:
        return cipher.threefry(key, names.astype(jnp.uint32), first_stream + block)

    def next_block(left: Array, block: Array) -> tuple[Array, Array]:
        for_size, for_pattern = words_of(block)
        pattern = _pattern(_hypergeometric_span(left, n - BLOCK * block, for_size), for_pattern)
        return left - lax.population_count(pattern).astype(jnp.int32), pattern

    left, patterns = lax.scan(next_block, sizes, lax.iota(jnp.int32, whole))
    last = _pattern(stored(lookup(_spans(n - BLOCK * whole), left)), words_of(whole)[1])
    patterns = jnp.vstack([patterns, last])
    halves = jnp.pad(patterns, ((0, len(patterns) % 2), (0, 0))).reshape(-1, 2, len(names))
    return halves[:, 0] | halves[:, 1] << BLOCK


@jax.jit
def _hypergeometric_span(
    marked: Int[Array, " m"], rows: Int[Array, ""], word: UInt32[Array, " m"]
) -> UInt32[Array, " m"]:
    """Draw how many of one block out of `rows` rows are marked, and give that number's span."""

    # A power of two near 1/rows keeps the products within float32, and a factor of 0 exact.
    scale = lax.bitcast_convert_type((95 + lax.clz(rows)) << 23, jnp.float32)

    def falling_powers(top: Array) -> list[Array]:
        factors = (top.astype(jnp.float32) * scale - k * scale for k in range(BLOCK))
        return [*itertools.accumulate(factors, jnp.multiply, initial=jnp.float32(1))]

    of_marked, of_others = falling_powers(marked), falling_powers(rows - marked)
    masses = (math.comb(BLOCK, k) * of_marked[k] * of_others[BLOCK - k] for k in range(BLOCK + 1))
    *edges, total = itertools.accumulate(masses)
    mark = (word >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24 * total  # below the total
    first, *others = _spans(BLOCK)
    span = jnp.full(word.shape, first)
    for edge, later in zip(edges, others, strict=True):
        span = jnp.where(edge <= mark, later, span)
    return span


def _pattern(span: UInt32[Array, " m"], word: UInt32[Array, " m"]) -> UInt32[Array, " m"]:
    position = (span >> 16) + lax.mulhi(word, span & 0xFFFF)
    return stored(lookup(_patterns(), stored(position.astype(jnp.int32))).astype(jnp.uint32))


def _spans(rows: int) -> UInt32[np.ndarray, " sizes"]:
    """For each number of ones: where its patterns start (high half), and how many fit in `rows`."""
    sizes = range(BLOCK + 1)
    starts = np.cumsum([0, *(math.comb(BLOCK, size) for size in sizes[:-1])])
    return (starts << 16 | [math.comb(rows, size) for size in sizes]).astype(np.uint32)


@functools.cache
def _patterns() -> UInt16[np.ndarray, " patterns"]:
    """By their number of ones and then ascending, so those that fit a short block come first."""
    return np.argsort(np.bitwise_count(np.arange(2**BLOCK)), kind="stable").astype(np.uint16)
