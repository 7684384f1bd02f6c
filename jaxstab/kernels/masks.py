"""Work on the marked positions of a mask alone, with shapes that do not depend on the marks."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, Integer, UInt32

from jaxstab.kernels import passes
from jaxstab.kernels.fusion import lookup, short_sum, stored, stored_on_cpu
from jaxstab.tracing import on_accelerator

State = TypeVar("State")
_LANES = 16


def fold_marked(
    step: Callable[[State, Int[Array, " group"], Bool[Array, " group"]], State],
    state: State,
    marked: Bool[Array, " size"],
    group: int,
    capacity: int | None = None,
) -> State:
    """Apply `step(state, positions, real)` to the marked positions in some order, by groups.

    The last group is filled up with positions that lie in range, and that `real` leaves unmarked.
    `capacity` is a number of marks that is seldom exceeded, and then serves as the group. A first
    pass takes one such group, and needs no loop.
    """
    words, group = _packed(marked), capacity or group
    counts = lax.population_count(words).astype(jnp.int32)
    ends = _running_sums(counts)

    def take(ranks: Array, state: State) -> State:
        word = _first_above(ends, ranks)
        rank_in_word = stored_on_cpu(ranks - lookup(ends - counts, word)).astype(jnp.uint32)
        bit = place_of_one(stored_on_cpu(lookup(words, word)), rank_in_word)
        positions = jnp.minimum(len(words) * bit.astype(jnp.int32) + word, len(marked) - 1)
        return step(state, stored(positions), ranks < ends[-1])

    def next_group(number: Array, state: State) -> State:
        return take(number * group + lax.iota(jnp.int32, group), state)

    if capacity and passes.in_first_pass():
        passes.require(ends[-1] <= group)
        return take(lax.iota(jnp.int32, group), state)
    return lax.fori_loop(jnp.int32(0), -(-ends[-1] // group), next_group, state)


def group_for(size: int) -> int:
    """A group for `fold_marked`, where a few in a hundred of `size` positions are marked."""
    if on_accelerator():
        return max(128, 2 ** (size.bit_length() - 4))
    return max(32, 2 ** (size.bit_length() - 8))


def count_marked(marked: Bool[Array, " size"]) -> Int[Array, ""]:
    return lax.population_count(_packed(marked)).sum(dtype=jnp.int32)


def _packed(marked: Bool[Array, " size"]) -> UInt32[Array, " words"]:
    """Bit b of word w is position b·words + w, so that neighbouring words fill side by side."""
    flags = (
        jnp.pad(stored_on_cpu(marked), (0, -len(marked) % 32)).reshape(32, -1).astype(jnp.uint32)
    )
    return stored(short_sum(flags << lax.iota(jnp.uint32, 32)[:, None], 0))


def _running_sums(counts: Int[Array, " words"]) -> Int[Array, " words"]:
    """`cumsum`. A CPU's own adds one number at a time, and a triangle of ones does 16."""
    if on_accelerator() or len(counts) <= _LANES:
        return jnp.cumsum(counts, dtype=jnp.int32)
    rows = stored(jnp.pad(counts, (0, -len(counts) % _LANES))).reshape(-1, _LANES)
    lanes = lax.iota(jnp.int32, _LANES)
    terms = (jnp.where(lanes >= k, rows[:, k, None], 0) for k in range(_LANES))
    within = stored(functools.reduce(jnp.add, terms))
    before = _running_sums(within[:, -1]) - within[:, -1]
    return stored(within + before[:, None]).ravel()[: len(counts)]


def _first_above(ends: Int[Array, " words"], ranks: Int[Array, " m"]) -> Int[Array, " m"]:
    """For each rank, the first of the ascending `ends` that exceeds it, or else the last."""
    last = len(ends) - 1
    halvings = max(0, last.bit_length() - 5)  # after a look at every one of up to 32 landmarks
    landmarks = ends[2**halvings - 1 : last : 2**halvings, None]
    place = stored_on_cpu(short_sum((landmarks <= ranks).astype(jnp.int32), 0) << halvings)
    for power in reversed(range(halvings)):
        ahead = jnp.minimum(place + 2**power, last)
        place = stored_on_cpu(jnp.where(lookup(ends, ahead - 1) <= ranks, ahead, place))
    return place


def place_of_one(
    word: Integer[Array, "*shape"], rank: Integer[Array, "*shape"], bits: int = 32
) -> Integer[Array, "*shape"]:
    """The bit that is 1 and has `rank` ones below it, by bisection."""
    place = jnp.zeros_like(word)
    for width in (bits >> halvings for halvings in range(1, bits.bit_length())):
        below = lax.population_count(word & ((1 << (place + width)) - 1))
        place = jnp.where(below <= rank, place + width, place)
    return place
