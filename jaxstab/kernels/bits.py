"""Columns of bits, stored 32 rows to a word: drawn and summed without unpacking."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt32

from jaxstab.kernels import cipher
from jaxstab.kernels.fusion import stored
from jaxstab.kernels.masks import fold_marked

_FEWEST_VOTERS = 32  # that are counted at a time


def sums_of_marked(
    columns: UInt32[Array, "words d"], voters: Bool[Array, " d"], n: int
) -> Int[Array, " n"]:
    """For each row, how many of the columns marked in `voters` are 1."""
    if len(voters) <= 8 * _FEWEST_VOTERS:
        return _row_sums(jnp.where(voters, columns, 0))[:n]
    return votes_of_columns(lambda chosen: columns[:, chosen], voters, n)


def votes_of_columns(
    columns: Callable[[Int[Array, " m"]], UInt32[Array, "words m"]],
    voters: Bool[Array, " d"],
    n: int,
) -> Int[Array, " n"]:
    """The same, for columns that are built on demand. It asks for the marked ones alone."""

    def add_votes(votes: Array, chosen: Array, real: Array) -> Array:
        return votes + _row_sums(jnp.where(real, columns(chosen), 0))[:n]

    group = max(_FEWEST_VOTERS, 2 ** (len(voters).bit_length() - 8))
    return fold_marked(add_votes, jnp.zeros(n, jnp.int32), voters, group)


def _row_sums(columns: UInt32[Array, "words m"]) -> Int[Array, " 32*words"]:
    # A word is read as several narrow counters, so one addition counts several rows at once.
    tallies = _tally(stored(columns)[:, None], spacing=1, width=4, terms=8)
    tallies = _tally(tallies, spacing=4, width=8, terms=16)
    return _tally(tallies, spacing=8, width=32, terms=32).sum(-1, dtype=jnp.int32).ravel()


def _tally(
    counters: UInt32[Array, "words spacing columns"], spacing: int, width: int, terms: int
) -> UInt32[Array, "words width columns/terms"]:
    """Widen the counters in each word from `spacing` bits to `width`, and add `terms` columns.

    Entry [w, i] of the result counts the rows 32w + i, 32w + i + width, and so on.
    """
    words, _, columns = counters.shape
    terms = min(terms, columns)
    padded = jnp.pad(counters, ((0, 0), (0, 0), (0, -columns % terms)))
    shifts = spacing * lax.iota(jnp.uint32, width // spacing)[:, None, None, None]
    mask = np.uint32(sum((2**spacing - 1) << start for start in range(0, 32, width)))
    widened = (padded.reshape(words, 1, spacing, terms, -1) >> shifts) & mask
    return widened.sum(3, dtype=jnp.uint32).reshape(words, width, -1)


def bernoulli_words(
    key: PRNGKeyArray, shape: tuple[int, ...], p: float | Array, stream: int
) -> UInt32[Array, "*shape"]:
    """Words whose bits are independent and 1 with probability exactly p, read as a float32.

    OR with fair bits turns a probability q into (1 + q)/2, and AND turns it into q/2. So p is
    built from its binary digits, last to first, and p = ½ takes a single draw.
    """
    p = jnp.asarray(p, jnp.float32)
    fraction, exponent = jnp.frexp(p)
    digits = (fraction * 2**24).astype(jnp.int32)  # p = digits / 2^(24 − exponent)
    trailing_zeros = lax.population_count((digits & -digits) - 1)

    def add_digit(place: Array, words: Array) -> Array:
        fair = cipher.bits(key, shape, (256 * stream + place).astype(jnp.uint32))
        is_one = (digits >> jnp.minimum(place, 31)) & 1 == 1
        return jnp.where(is_one, words | fair, words & fair)

    certain = jnp.full(shape, jnp.where(p >= 1, np.uint32(0xFFFFFFFF), np.uint32(0)))
    return lax.fori_loop(trailing_zeros, 24 - exponent, add_digit, certain)
