"""The k smallest of many lists at once, without sorting them.

On a CPU the lists lie side by side, so that a pass over all of them is vector code with no branch.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from jaxstab.core import sizes
from jaxstab.core.sizes import Count
from jaxstab.kernels.fusion import fused_reduce, fused_sum, lookup, stored, transposed
from jaxstab.learners.knn.distances import LANES, by_feature, in_blocks, is_wide, squared_distances
from jaxstab.tracing import on_accelerator

Keys = UInt32[Array, "n m"]  # m lists, each of distinct keys

LAST = np.uint32(2**32 - 1)
MOST_PASSES = 48  # one for each of the smallest, beyond which bisection or a sort is quicker
_INFINITY = np.uint32(0x7F800000)


def smallest(keys: Keys, k: Count) -> UInt32[Array, "k m"]:
    """In ascending order. The rest of k's capacity is `LAST`."""

    def next_key(place: Array, found: Array) -> Array:
        start = found[place] + 1
        return lax.dynamic_update_index_in_dim(found, start + least_from(keys, start), place + 1, 0)

    blank = jnp.full((1 + sizes.most(k), keys.shape[1]), LAST)  # which wraps around to 0
    count = k.value.astype(np.uint32) if isinstance(k, sizes.Size) else np.uint32(k)
    return lax.fori_loop(np.uint32(0), count, next_key, blank)[1:]


def least_from(keys: UInt32[Array, "n *m"], start: UInt32[Array, "*m"]) -> UInt32[Array, "*m"]:
    """How far the next key lies from `start`. Keys below it wrap around, and so come last."""
    return stored(_least(keys - start))


def kth_smallest(keys: Keys, k: Count, bits: int = 31) -> UInt32[Array, " m"]:
    """If fewer than k keys are below 2^bits, and the others `LAST`, it is at least 2^bits − 1."""
    if sizes.most(k) <= bits:  # they start again from the first, once they have run out
        return jnp.where(sizes.mask(k)[:, None], smallest(keys, k), 0).max(0)
    return _bisected(keys, k, bits)


def _bisected(keys: Keys, k: Count, bits: int, dropped: int = 0) -> UInt32[Array, " m"]:
    """The k-th smallest, with its lowest `dropped` digits 0."""

    def settle(done: Array, known: Array) -> Array:
        tried = stored(known | np.uint32(1) << (bits - 1 - done).astype(jnp.uint32))
        return jnp.where(_count_below(keys, tried) < sizes.value(k), tried, known)

    return lax.fori_loop(0, bits - dropped, settle, jnp.zeros(keys.shape[1], jnp.uint32))


def share(total: Float[Array, "*shape"], k: Count) -> Float[Array, "*shape"]:
    """`total / k`, rounded alike whether or not k is known to the compiler."""
    return total * (1 / jnp.asarray(sizes.value(k), total.dtype))


def coded(distances: Float[Array, "n m"]) -> Keys:
    """Float32 distances as keys whose low bits are the position, which then breaks ties.

    What makes room for it is rounded to odd, so a key shows whether it has lost any digit.
    """
    places = _position_mask(len(distances))
    bits = lax.bitcast_convert_type(distances, jnp.uint32)
    rounded = (bits | ((bits & places) + places)) & ~places
    return stored(rounded | lax.broadcasted_iota(jnp.uint32, distances.shape, 0))


def position(keys: UInt32[Array, "*shape"], n: int) -> Int[Array, "*shape"]:
    return (keys & _position_mask(n)).astype(jnp.int32)


def surely_before(
    first: UInt32[Array, " m"], second: UInt32[Array, " m"], n: int
) -> Bool[Array, " m"]:
    """Whether the order of two coded distances is their true order, and the first is finite."""
    places = _position_mask(n)
    apart, is_exact = (first ^ second) > places, first & (places + 1) == 0
    return (apart | is_exact) & (first < _INFINITY)


def group_size(n: int, k: int) -> int:
    """For `smallest_coded`, which takes a multiple of it."""
    size = math.isqrt(n // (k + 8))
    return size if size > 2 and k > 3 else 1


def smallest_coded(keys: Keys, k: Count, group: int) -> UInt32[Array, "k m"]:
    """`smallest`. They all lie in the k groups of keys whose own least are the smallest."""
    if group == 1:
        return smallest(keys, k)
    (n, m), groups = keys.shape, len(keys) // group
    leaders = position(smallest(stored(_least(keys.reshape(group, groups, m))), k), n)
    first = stored(lax.rem(leaders, np.int32(groups)) * m + lax.iota(jnp.int32, m))
    members = stored(first + groups * m * lax.iota(jnp.int32, group)[:, None, None])
    found = lookup(keys.ravel(), members.ravel()).reshape(members.shape)
    found = jnp.where(sizes.mask(k)[:, None], found, LAST) if isinstance(k, sizes.Size) else found
    return smallest(stored(found).reshape(-1, m), k)


def nearest(
    distances: Float[Array, "m n"], k: int
) -> tuple[Float[Array, "m k"], Int[Array, "m k"]]:
    """Exactly, with the earlier of two equal ones first."""
    if not takes_passes(k):
        closeness, places = lax.top_k(-distances, k)
        return -closeness, places
    found = [_before_all(distances)]
    for _ in range(k):
        found.append(_next_nearest(distances, found[-1]))
    values, places = (jnp.stack(each, 1) for each in zip(*found[1:], strict=True))
    return values, places


def nearest_rows(
    x: Float[Array, "n d"], probes: Float[Array, "m d"], k: int
) -> tuple[Float[Array, "m k"], Int[Array, "m k"]]:
    """The squared distances and positions of each probe's k nearest rows, for any k."""
    rows, side_by_side = by_feature(x), is_wide(x.shape[1]) and not on_accelerator()

    def at_block(block: Float[Array, "d m"]) -> tuple[Array, Array]:
        if side_by_side:  # the probes then stay in the nearest cache, while the rows pass once
            distances = transposed(_without_far(squared_distances(rows, block), k))
        else:
            distances = squared_distances(block, rows)
        closeness, places = lax.top_k(-distances, k)
        return -closeness, places

    return in_blocks(at_block, probes, len(x), multiple=2 * LANES if side_by_side else 1)


def _without_far(distances: Float[Array, "n m"], k: int) -> Float[Array, "n m"]:
    """With ∞ well beyond the k-th smallest. `top_k` is slow for each entry that enters its heap."""
    if not MOST_PASSES < k < len(distances) // 4:
        return distances
    keys = stored(lax.bitcast_convert_type(distances.astype(jnp.float32), jnp.uint32))
    return jnp.where(keys >> 15 <= stored(_bisected(keys, k, 31, 15)) >> 15, distances, jnp.inf)


def takes_passes(k: int) -> bool:
    """An accelerator's `top_k` sorts the whole list, so there each of a few takes a pass."""
    return on_accelerator() and k <= MOST_PASSES


def sum_over_nearest(
    term: Callable[[Int[Array, " m"]], PyTree],
    distances: Callable[[], Float[Array, "m n"]],
    k: Count,
) -> tuple[PyTree, Float[Array, " m"]]:
    """The sum of `term` at the k nearest places, and the distance of the last.

    `distances` is called in each pass, so that it need never be written to memory.
    """

    def add_next(_: Array, state: tuple) -> tuple:
        last = _next_nearest(distances(), state[1])
        return jax.tree.map(jnp.add, state[0], term(last[1])), last

    start = _before_all(jax.eval_shape(distances))
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, start[1]))
    total, (furthest, _) = lax.fori_loop(0, sizes.value(k), add_next, (zeros, start))
    return total, furthest


def _before_all(distances: Float[Array, "m n"]) -> tuple[Array, Array]:
    lists = distances.shape[0]
    return jnp.full(lists, -jnp.inf, distances.dtype), jnp.zeros(lists, jnp.int32)


def _next_nearest(
    distances: Float[Array, "m n"], last: tuple[Array, Array]
) -> tuple[Float[Array, " m"], Int[Array, " m"]]:
    places = lax.broadcasted_iota(jnp.int32, distances.shape, 1)
    later = _before((last[0][:, None], last[1][:, None]), (distances, places))
    none = jnp.array(jnp.inf, distances.dtype), jnp.int32(distances.shape[1] - 1)
    return lax.reduce((jnp.where(later, distances, none[0]), places), none, _earlier, (1,))


def _before(a: tuple[Array, Array], b: tuple[Array, Array]) -> Array:
    return (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))


def _earlier(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    first = _before(a, b)
    return jnp.where(first, a[0], b[0]), jnp.where(first, a[1], b[1])


def _least(keys: UInt32[Array, "n *rest"]) -> UInt32[Array, "*rest"]:
    """As a choice, which XLA compiles, where it would hand a minimum to a library."""
    return fused_reduce(keys, LAST, lambda a, b: jnp.where(a < b, a, b))


def _count_below(keys: Keys, limit: Array | np.uint32) -> Int[Array, " m"]:
    return stored(fused_sum((keys < limit).astype(jnp.int32)))


def _position_mask(n: int) -> np.uint32:
    return np.uint32(2 ** (n - 1).bit_length() - 1)
