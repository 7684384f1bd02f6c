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
from jaxstab.kernels.barriers import stored_on_cpu, stored_pair_on_cpu
from jaxstab.kernels.binomial import Counts
from jaxstab.kernels.forms import on_accelerator
from jaxstab.kernels.fusion import lookup, stored

BLOCK = 16
_BLOCKS_A_TURN = 16  # of an accelerator's loop


def independent(key: PRNGKeyArray, per_block: Counts, n: int, stream: int) -> Bool[Array, " n"]:
    """n independent marks, given the binomial law of how many a block holds."""
    blocks = lax.iota(jnp.uint32, -(-n // BLOCK))
    for_size, for_pattern = stored_pair_on_cpu(*cipher.threefry(key, blocks, stream))
    spans = stored_on_cpu(lookup(_spans(BLOCK), per_block.count(for_size)))
    patterns = stored(_pattern(spans, for_pattern))
    return stored_on_cpu(patterns >> lax.iota(jnp.uint32, BLOCK)[:, None] & 1 == 1).ravel()[:n]


def of_sizes(
    key: PRNGKeyArray, names: Int[Array, " m"], sizes: Int[Array, " m"], n: int, first_stream: int
) -> UInt32[Array, "words m"]:
    """For each name, a uniform choice of its size among n rows. It depends on no other name."""
    blocks = lax.iota(jnp.int32, -(-n // BLOCK))
    for_size, for_pattern = stored_pair_on_cpu(*_words(key, names, first_stream + blocks))
    shares = _shares(lambda block: for_size[block], sizes, n)
    patterns = _patterns_of(shares, blocks, n, for_pattern)
    halves = jnp.pad(patterns, ((0, len(patterns) % 2), (0, 0))).reshape(-1, 2, len(names))
    return halves[:, 0] | halves[:, 1] << BLOCK


def members(
    key: PRNGKeyArray,
    names: Int[Array, " m"],
    sizes: Int[Array, " m"],
    n: int,
    first_stream: int,
    rows: Int[Array, " r"],
) -> Bool[Array, "r m"]:
    """Whether each of a few rows is in each of the sets that `of_sizes` gives."""
    every = lax.iota(jnp.int32, -(-n // BLOCK))
    for_size = stored_on_cpu(_words(key, names, first_stream + every)[0])
    blocks = rows // BLOCK
    shares = stored_on_cpu(lookup(_shares(lambda block: for_size[block], sizes, n), blocks))
    patterns = _patterns_of(shares, blocks, n, _words(key, names, first_stream + blocks)[1])
    return patterns >> (rows % BLOCK).astype(jnp.uint32)[:, None] & 1 == 1


def _words(
    key: PRNGKeyArray, names: Int[Array, " m"], streams: Int[Array, " blocks"]
) -> tuple[UInt32[Array, "blocks m"], UInt32[Array, "blocks m"]]:
    return cipher.threefry(key, names.astype(jnp.uint32), streams[:, None])


def _shares(words_of, sizes: Int[Array, " m"], n: int) -> Int[Array, "blocks m"]:
    """How many of each set's rows lie in each block. The last block takes what is left."""
    whole = (n - 1) // BLOCK

    def next_block(left: Array, block: Array) -> tuple[Array, Array]:
        return left - _hypergeometric(left, n - BLOCK * block, words_of(block)), left

    unroll = _BLOCKS_A_TURN if on_accelerator() else 1
    left, before = lax.scan(next_block, sizes, lax.iota(jnp.int32, whole), unroll=unroll)
    lefts = jnp.vstack([before, left, jnp.zeros_like(left)])
    return stored_on_cpu(lefts[:-1] - lefts[1:])


def _patterns_of(
    shares: Int[Array, "r m"], blocks: Int[Array, " r"], n: int, words: UInt32[Array, "r m"]
) -> UInt32[Array, "r m"]:
    last = (n - 1) // BLOCK
    spans = np.concatenate([_spans(BLOCK), _spans(n - BLOCK * last)])
    places = shares + jnp.where(blocks == last, BLOCK + 1, 0).astype(jnp.int32)[:, None]
    return _pattern(stored_on_cpu(lookup(spans, stored_on_cpu(places))), words)


@jax.jit
def _hypergeometric(
    marked: Int[Array, " m"], rows: Int[Array, ""], word: UInt32[Array, " m"]
) -> Int[Array, " m"]:
    """Draw how many of one block out of `rows` rows are marked."""

    # A power of two near 1/rows keeps the products within float32, and a factor of 0 exact.
    scale = lax.bitcast_convert_type((95 + lax.clz(rows)) << 23, jnp.float32)

    def falling_powers(top: Array) -> list[Array]:
        factors = (top.astype(jnp.float32) * scale - k * scale for k in range(BLOCK))
        return [*itertools.accumulate(factors, jnp.multiply, initial=jnp.float32(1))]

    of_marked, of_others = falling_powers(marked), falling_powers(rows - marked)
    masses = (math.comb(BLOCK, k) * of_marked[k] * of_others[BLOCK - k] for k in range(BLOCK + 1))
    *edges, total = itertools.accumulate(masses)
    mark = (word >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24 * total  # below the total
    count = jnp.zeros_like(marked)
    for number, edge in enumerate(edges, 1):
        count = jnp.where(edge <= mark, number, count)
    return count


def _pattern(span: UInt32[Array, " m"], word: UInt32[Array, " m"]) -> UInt32[Array, " m"]:
    position = (span >> 16) + lax.mulhi(word, span & 0xFFFF)
    pattern = lookup(_patterns(), stored_on_cpu(position.astype(jnp.int32)))
    return stored_on_cpu(pattern.astype(jnp.uint32))


def _spans(rows: int) -> UInt32[np.ndarray, " sizes"]:
    """For each number of ones: where its patterns start (high half), and how many fit in `rows`."""
    sizes = range(BLOCK + 1)
    starts = np.cumsum([0, *(math.comb(BLOCK, size) for size in sizes[:-1])])
    return (starts << 16 | [math.comb(rows, size) for size in sizes]).astype(np.uint32)


@functools.cache
def _patterns() -> UInt16[np.ndarray, " patterns"]:
    """By their number of ones and then ascending, so those that fit a short block come first."""
    return np.argsort(np.bitwise_count(np.arange(2**BLOCK)), kind="stable").astype(np.uint16)
