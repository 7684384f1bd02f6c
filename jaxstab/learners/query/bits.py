"""Columns of bits, stored 32 rows to a word: drawn and summed without unpacking."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt32

from jaxstab.kernels import prng
from jaxstab.kernels.fusion import lookup, stored
from jaxstab.kernels.masks import fold_marked, group_for

_NARROW = 256  # columns, which are quicker to count than to choose among
_HALF = 23  # the place of the one binary digit of ½


def sums_of_marked(
    columns: UInt32[Array, "words d"], voters: Bool[Array, "*votes d"], n: int
) -> Int[Array, "*votes n"]:
    """For each row, how many of the columns marked in `voters` are 1."""
    if voters.shape[-1] <= _NARROW:
        return _masked_sums(columns, voters, n)
    return votes_of_columns(lambda chosen: columns[:, chosen], voters, n)


def votes_of_columns(
    columns: Callable[[Int[Array, " m"]], UInt32[Array, "words m"]],
    voters: Bool[Array, "*votes d"],
    n: int,
    capacity: int | None = None,
) -> Int[Array, "*votes n"]:
    """The same, for columns that are built on demand. It asks for each marked one once."""
    *several, d = voters.shape
    each = voters.reshape(-1, d)

    def add_votes(votes: Array, chosen: Array, real: Array) -> Array:
        if several:
            real = jnp.stack([real & lookup(mask, chosen) for mask in each]).reshape(*several, -1)
        return votes + _masked_sums(columns(chosen), real, n)

    votes, anywhere = jnp.zeros((*several, n), jnp.int32), each.any(0) if several else voters
    return fold_marked(add_votes, votes, anywhere, group_for(d), capacity)


def _masked_sums(
    columns: UInt32[Array, "words m"], counted: Bool[Array, "*votes m"], n: int
) -> Int[Array, "*votes n"]:
    columns = stored(columns) if counted.ndim > 1 else columns
    masked = jnp.where(counted[..., None, :], columns, 0).reshape(-1, columns.shape[1])
    return _row_sums(masked).reshape(*counted.shape[:-1], -1)[..., :n]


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


def bernoulli_bits(
    key: PRNGKeyArray,
    shape: tuple[int, int],
    p: float | Array,
    stream: int,
    columns: Int[Array, " m"] | None = None,
) -> UInt32[Array, "words m"]:
    """Words whose bits are independent and 1 with probability exactly p, read as a float32.

    OR with fair bits turns a probability q into (1 + q)/2, and AND turns it into q/2. So p is
    built from its binary digits, last to first, and p = ½ takes a single draw.

    With `columns`, it draws those columns of the same array, and no others.
    """

    def fair_bits(place: Array | int) -> Array:
        name = jnp.asarray(256 * stream + place).astype(jnp.uint32)
        if columns is None:
            return prng.bits(key, shape, name)
        starts = lax.iota(jnp.uint32, shape[0])[:, None] * np.uint32(shape[1])
        return prng.bits_at(key, starts + columns.astype(jnp.uint32), name)

    if isinstance(p, float) and p == 0.5:
        return fair_bits(_HALF)
    p = jnp.asarray(p, jnp.float32)
    fraction, exponent = jnp.frexp(p)
    digits = (fraction * 2**24).astype(jnp.int32)  # p = digits / 2^(24 − exponent)
    trailing_zeros = lax.population_count((digits & -digits) - 1)

    def add_digit(place: Array, words: Array) -> Array:
        fair = fair_bits(place)
        is_one = (digits >> jnp.minimum(place, 31)) & 1 == 1
        return jnp.where(is_one, words | fair, words & fair)

    drawn = shape if columns is None else (shape[0], len(columns))
    certain = jnp.full(drawn, jnp.where(p >= 1, np.uint32(0xFFFFFFFF), np.uint32(0)))
    return lax.fori_loop(trailing_zeros, 24 - exponent, add_digit, certain)
