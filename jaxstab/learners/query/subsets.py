"""Random sets of rows, as bits.

Rows go by blocks of 16. 32 random bits settle how many of a block's rows are in the set, and 32
more pick the pattern from a table. That is four random bits for each row.
"""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt16, UInt32

from jaxstab.kernels import prng
from jaxstab.kernels.binomial import Counts
from jaxstab.kernels.fusion import lookup, stored, stored_on_cpu, stored_pair_on_cpu
from jaxstab.tracing import on_accelerator

BLOCK = 16
_MOST_UNROLLED = 32  # blocks
_MOST_PATTERNS = math.comb(BLOCK, BLOCK // 2)  # with one number of ones


def independent(key: PRNGKeyArray, per_block: Counts, n: int, stream: int) -> Bool[Array, " n"]:
    """n independent marks, given the binomial law of how many a block holds."""
    blocks = lax.iota(jnp.uint32, -(-n // BLOCK))
    for_size, for_pattern = stored_pair_on_cpu(*prng.threefry(key, blocks, stream))
    sizes = per_block.count(for_size)
    patterns = stored(_pattern(sizes, _binomial_coefficient(BLOCK, sizes), for_pattern))
    return stored_on_cpu(patterns >> lax.iota(jnp.uint32, BLOCK)[:, None] & 1 == 1).ravel()[:n]


def of_sizes(
    key: PRNGKeyArray, names: Int[Array, " m"], sizes: Int[Array, " m"], n: int, first_stream: int
) -> UInt32[Array, "words m"]:
    """For each name, a uniform choice of its size among n rows. It depends on no other name."""
    blocks = lax.iota(jnp.int32, -(-n // BLOCK))
    for_size, for_pattern = stored_pair_on_cpu(*_random_bits(key, names, first_stream + blocks))
    patterns = _patterns_of(_shares(for_size, sizes, n), blocks, n, for_pattern)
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
    blocks, whole = rows // BLOCK, (n - 1) // BLOCK

    def next_block(block: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        before, shares = state
        bits = stored_on_cpu(_random_bits(key, names, first_stream + block[None])[0][0])
        share = stored_on_cpu(_hypergeometric(before, n - BLOCK * block, bits))
        return before - share, jnp.where((blocks == block)[:, None], share, shares)

    if on_accelerator():  # where the loop would start twice the kernels
        for_size = _random_bits(key, names, first_stream + lax.iota(jnp.int32, whole + 1))[0]
        shares = lookup(_shares(for_size, sizes, n), blocks)
    else:  # a core stops at the last block that is asked for
        stop = jnp.minimum(blocks.max(initial=-1) + 1, whole)
        start = sizes, jnp.zeros((len(rows), len(names)), jnp.int32)
        left, shares = lax.fori_loop(np.int32(0), np.int32(0) + stop, next_block, start)
        shares = stored(jnp.where((blocks == whole)[:, None], left, shares))
    for_pattern = stored_on_cpu(_random_bits(key, names, first_stream + blocks)[1])
    patterns = _patterns_of(shares, blocks, n, for_pattern)
    return patterns >> (rows % BLOCK).astype(jnp.uint32)[:, None] & 1 == 1


def _random_bits(
    key: PRNGKeyArray, names: Int[Array, " m"], streams: Int[Array, " blocks"]
) -> tuple[UInt32[Array, "blocks m"], UInt32[Array, "blocks m"]]:
    return prng.threefry(key, names.astype(jnp.uint32), streams[:, None])


def _shares(
    bits: UInt32[Array, "blocks m"], sizes: Int[Array, " m"], n: int
) -> Int[Array, "blocks m"]:
    """How many of each set's rows lie in each block. The last block takes what is left."""
    whole = (n - 1) // BLOCK

    def next_block(left: Array, block: Array | int) -> tuple[Array, Array]:
        left -= _hypergeometric(left, jnp.int32(n - BLOCK * block), bits[block])
        return left, left

    if on_accelerator() and whole <= _MOST_UNROLLED:  # one kernel a block, where a loop has four
        after = [sizes]
        for block in range(whole):
            after.append(stored(next_block(after[-1], block)[0]))
    else:
        after = [sizes, lax.scan(next_block, sizes, lax.iota(jnp.int32, whole))[1]]
    lefts = stored_on_cpu(jnp.vstack([*after, jnp.zeros_like(sizes)]))
    return lefts[:-1] - lefts[1:]


def _patterns_of(
    shares: Int[Array, "r m"], blocks: Int[Array, " r"], n: int, bits: UInt32[Array, "r m"]
) -> UInt32[Array, "r m"]:
    choices = _binomial_coefficient(BLOCK, shares)
    if n % BLOCK:
        is_short = (blocks == n // BLOCK)[:, None]
        choices = jnp.where(is_short, _binomial_coefficient(n % BLOCK, shares), choices)
    return _pattern(shares, choices, bits)


@jax.jit
def _hypergeometric(
    marked: Int[Array, " m"], rows: Int[Array, ""], bits: UInt32[Array, " m"]
) -> Int[Array, " m"]:
    """Draw how many of one block out of `rows` rows are marked."""

    # A power of two near 1/rows keeps the products within float32, and a factor of 0 exact.
    scale = lax.bitcast_convert_type((95 + lax.clz(rows)) << 23, jnp.float32)

    def falling_powers(top: Array) -> list[Array]:
        real = top.astype(jnp.float32)
        if on_accelerator():  # where each multiple of the scale would be a kernel of its own
            factors = [(real - k) * scale for k in range(BLOCK)]
        else:
            factors = [real * scale - k * scale for k in range(BLOCK)]
        return [*itertools.accumulate(factors, jnp.multiply, initial=jnp.float32(1))]

    of_marked, of_others = falling_powers(marked), falling_powers(rows - marked)
    masses = (math.comb(BLOCK, k) * of_marked[k] * of_others[BLOCK - k] for k in range(BLOCK + 1))
    *edges, total = itertools.accumulate(masses)
    mark = (bits >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24 * total  # below the total
    return _edges_up_to(edges, mark)


def _edges_up_to(edges: list[Array], mark: Array) -> Int[Array, " m"]:
    """How many of the ascending edges are at most the mark, by bisection among the first 15."""
    *edges, last = edges
    count = (last <= mark).astype(jnp.int32)
    while edges:
        half = len(edges) // 2
        is_above = edges[half] <= mark
        count = jnp.where(is_above, count + (half + 1), count)
        pairs = zip(edges[:half], edges[half + 1 :], strict=True)
        edges = [lax.select(is_above, high, low) for low, high in pairs]
    return count


def _binomial_coefficient(rows: int, ones: Int[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """By selection, which is quicker than a lookup."""
    fewer, ways = jnp.minimum(ones, rows - ones), jnp.ones(ones.shape, jnp.uint32)
    for k in range(1, rows // 2 + 1):
        ways = jnp.where(fewer == k, np.uint32(math.comb(rows, k)), ways)
    return ways


def _pattern(
    ones: Int[Array, "*shape"], choices: UInt32[Array, "*shape"], bits: UInt32[Array, "*shape"]
) -> UInt32[Array, "*shape"]:
    """One of the first `choices` patterns that have so many ones."""
    # ⌊bits·choices/2³²⌋, within 32 bits
    chosen = ((bits >> 16) * choices + ((bits & 0xFFFF) * choices >> 16)) >> 16
    place = stored_on_cpu(ones * _MOST_PATTERNS + chosen.astype(jnp.int32))
    return stored_on_cpu(lookup(_patterns(), place).astype(jnp.uint32))


@functools.cache
def _patterns() -> UInt16[np.ndarray, " places"]:
    """A row for each number of ones, ascending, so those that fit a short block come first."""
    every = np.arange(2**BLOCK, dtype=np.uint16)
    rows = (every[np.bitwise_count(every) == ones] for ones in range(BLOCK + 1))
    return np.concatenate([np.resize(row, _MOST_PATTERNS) for row in rows])
