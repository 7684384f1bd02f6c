"""The order in which SGD visits its rows. It depends on the key alone, never on the data."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxstab.core import random, sizes
from jaxstab.core.data import skip
from jaxstab.core.sizes import Count
from jaxstab.kernels.fusion import lookup
from jaxstab.learners.gradient.scans import counted_scan, parts

Order = Literal["replacement", "shuffle-once", "reshuffle", "fixed"]


def visits(
    key: PRNGKeyArray, order: Order, n: Count, count: Count, removed: Int[Array, " m"] | None = None
) -> Int[Array, " length"]:
    """The rows, out of n, that the first `count` visits go to. Any rows fill up its capacity.

    With `removed` (ascending), this is that order on the remaining rows, which keep their numbers.
    It strays from the order on all n rows only where it must. A fresh order on n − m rows would
    report the noise of the seed as the effect of the removal.
    """
    absent, length = 0 if removed is None else len(removed), sizes.most(count)
    remaining = n - absent
    if order == "replacement":
        rows = random.integers(key, (length,), n)
        if removed is None:
            return rows
        redrawn = skip(random.integers(key, (length,), remaining, stream=1), removed)
        return jnp.where(_among(rows, removed), redrawn, rows)

    def epoch(number: Array) -> Array:
        places = jnp.minimum(lax.iota(jnp.int32, size + absent), sizes.value(n) - 1)
        rows = random.shuffled(random.fold(key, number), n, places)
        if removed is None:
            return rows
        return rows[jnp.nonzero(~_among(rows, removed), size=size)]

    size, epochs = min(length, sizes.most(remaining)), parts(count, remaining)
    if order != "reshuffle" or sizes.most(epochs) == 1:
        places = lax.rem(lax.iota(jnp.int32, length), jnp.int32(sizes.value(remaining)))
        if order != "fixed":
            return lookup(epoch(jnp.uint32(0)), places)
        return places if removed is None else skip(places, removed)
    if isinstance(remaining, int) and isinstance(epochs, int):
        return jax.vmap(epoch)(lax.iota(jnp.uint32, epochs)).ravel()[:length]

    def extended(rows: Array, number: Array) -> Array:  # which overwrites the last one's padding
        first = number * sizes.value(remaining)
        return lax.dynamic_update_slice_in_dim(rows, epoch(number), first, 0)

    rows = jnp.zeros(length + size, jnp.int32)
    return counted_scan(extended, rows, epochs, lambda _: None)[0][:length]


def visits_among(
    key: PRNGKeyArray, order: Order, present: Bool[Array, " n"], length: int
) -> Int[Array, " length"]:
    """`visits`, with the law that it has on the present rows alone. They keep their numbers.

    It makes the draws for all n rows and passes over the absent ones, so two samples that differ
    in a few rows stray from each other only where they must.
    """
    present = jnp.asarray(present) | ~present.any()  # such a fit fails, but its loop must end
    if order == "replacement":
        return _by_rejection(key, present, length)
    if order == "reshuffle":
        return _reshuffled(key, present, length)
    rows = visits(key, order, len(present), len(present))
    kept = rows[jnp.nonzero(present[rows], size=len(rows))]
    return kept[lax.iota(jnp.int32, length) % present.sum(dtype=jnp.int32)]


def _by_rejection(
    key: PRNGKeyArray, present: Bool[Array, " n"], length: int
) -> Int[Array, " length"]:
    """Each visit goes to the first present row in a sequence of its own."""

    def redraw(state: tuple[Array, Array]) -> tuple[Array, Array]:
        turn, rows = state
        others = random.integers(random.fold(key, turn), (length,), len(present))
        return turn + 1, jnp.where(present[rows], rows, others)

    first = jnp.uint32(0), visits(key, "replacement", len(present), length)
    return lax.while_loop(lambda state: ~present[state[1]].all(), redraw, first)[1]


def _reshuffled(
    key: PRNGKeyArray, present: Bool[Array, " n"], length: int
) -> Int[Array, " length"]:
    """The fewer rows are present, the more permutations it takes. They are made in blocks."""
    n, epochs = len(present), -(-length // len(present))

    def epoch(number: Array) -> Array:
        return random.shuffled(random.fold(key, number), n, lax.iota(jnp.int32, n))

    def extend(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        made, filled, kept = state
        rows = jax.vmap(epoch)(made + lax.iota(jnp.uint32, epochs)).ravel()
        counts = filled + jnp.cumsum(present[rows], dtype=jnp.int32)
        kept = kept.at[jnp.where(present[rows], counts - 1, length)].set(rows, mode="drop")
        return made + epochs, counts[-1], kept

    empty = jnp.uint32(0), jnp.int32(0), jnp.zeros(length, jnp.int32)
    return lax.while_loop(lambda state: state[1] < length, extend, empty)[2]


def _among(rows: Int[Array, " length"], removed: Int[Array, " m"]) -> Array:
    return (rows[:, None] == removed).any(1)
