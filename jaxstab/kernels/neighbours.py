"""The vote of the k nearest rows, on one sample or on two that differ in a few rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxstab.kernels.distances import block_size, by_feature, in_blocks, squared_distances
from jaxstab.kernels.fusion import lookup, stored
from jaxstab.kernels.masks import fold_marked

_SEARCHES_AT_ONCE = 4


class Voters(NamedTuple):
    x: Float[Array, "n d"]
    targets: Float[Array, "n *output"]


def vote(
    k: int, voters: Voters, probes: Float[Array, "m d"], weights: Float[Array, " n"] | None = None
) -> Float[Array, "m *output"]:
    """The mean target of each probe's k nearest rows. Of two at one distance, the earlier is."""
    rows = by_feature(voters.x)

    def at_block(block: Float[Array, "d m"]) -> Array:
        distances = squared_distances(block, rows)
        if weights is not None:
            distances = jnp.where(weights > 0, distances, jnp.inf)
        closeness, nearest = lax.top_k(-distances, k)  # which prefers the lower index on a tie
        votes = voters.targets[nearest]
        if weights is not None:
            votes *= _along(weights[nearest] / weights[nearest].mean(1, keepdims=True), votes)
        return _unless_overflowed(votes.mean(1), closeness)

    return in_blocks(at_block, probes, len(voters.x))


def vote_twice(
    k: int,
    voters: Voters,
    edited: Int[Array, " e"],
    entering: Voters | None,
    probes: Float[Array, "m d"],
    stand_in: Array | float,
) -> Float[Array, "m 2 *output"]:
    """The votes before and after an edit at the probes that it can reach, and `stand_in` elsewhere.

    A probe with k rows strictly nearer than every edited row keeps its neighbours. That is all but
    about 2k/n of the probes, and counting is far cheaper than searching. Most probes find their k
    rows early, so a first count looks at only a few of the rows.
    """
    n, touched = len(voters.x), lookup(voters.x, edited)
    if entering is not None:
        touched = jnp.concatenate([touched, entering.x])
    rows = by_feature(jnp.concatenate([voters.x, touched]))

    def reached(distances: Float[Array, "m rows+touched"]) -> Bool[Array, " m"]:
        nearest_edit = distances[:, -len(touched) :].min(1, keepdims=True)
        return (distances < stored(nearest_edit)).sum(1, dtype=jnp.int32) < k

    def among_all(block: Float[Array, "d m"], real: Array | bool = True) -> Array:
        distances = stored(squared_distances(block, rows))
        return _where_needed(
            lambda chosen, _: _search_once(k, distances[chosen], voters, edited, entering),
            reached(distances) & real,
            stand_in,
            _SEARCHES_AT_ONCE,
        )

    few = math.isqrt(len(touched) * k * n)  # which balances the costs of the two counts
    if 4 * few > n:
        return in_blocks(among_all, probes, n)
    head = by_feature(jnp.concatenate([voters.x[:few], touched]))
    doubtful = in_blocks(lambda x: reached(stored(squared_distances(x, head))), probes, few)
    group = min(block_size(n), max(_SEARCHES_AT_ONCE, len(probes) * few // n // 2))
    return _where_needed(
        lambda chosen, real: among_all(by_feature(probes[chosen]), real), doubtful, stand_in, group
    )


def _search_once(
    k: int,
    distances: Float[Array, "m n+touched"],
    voters: Voters,
    edited: Int[Array, " e"],
    entering: Voters | None,
) -> Float[Array, "m 2 *output"]:
    """One search among the rows that both samples have. Each side then merges its own in."""
    n, targets = len(voters.x), voters.targets
    shared = jnp.where(stored(jnp.zeros(n, bool).at[edited].set(True)), jnp.inf, distances[:, :n])
    closeness, nearest = lax.top_k(-shared, k)
    near, near_targets = -closeness, targets[nearest]

    def merged(own: Float[Array, "m e"], own_targets: Float[Array, "e *output"]) -> Array:
        ahead = _nearer(own, edited, near, nearest)
        own_rank = _nearer(own, edited, own, edited).sum(-2) + (~ahead).sum(-1)
        counted = jnp.hstack([jnp.arange(k) + ahead.sum(-2), own_rank]) < k
        own_targets = jnp.broadcast_to(own_targets, (len(own), *own_targets.shape))
        votes = jnp.concatenate([near_targets, own_targets], axis=1)
        mean = jnp.where(_along(counted, votes), votes, 0).sum(1) / k
        return _unless_overflowed(mean, jnp.where(counted, jnp.hstack([near, own]), 0))

    to_leaving, to_entering = jnp.split(distances[:, n:], [len(edited)], axis=1)
    first = merged(to_leaving, targets[edited])
    if entering is None:
        second = merged(jnp.full_like(to_leaving, jnp.inf), targets[edited])
    else:
        second = merged(to_entering, entering.targets)
    return jnp.stack([first, second], 1)


def _nearer(
    distances: Float[Array, "m a"],
    positions: Int[Array, "*m a"],
    others: Float[Array, "m b"],
    other_positions: Int[Array, "*m b"],
) -> Bool[Array, "m a b"]:
    distances, others = distances[:, :, None], others[:, None]
    earlier = positions[..., :, None] < other_positions[..., None, :]
    return (distances < others) | ((distances == others) & earlier)


def _where_needed(
    search: Callable[[Array, Array], Array],
    needed: Bool[Array, " m"],
    fill: Array | float,
    group: int,
) -> Array:
    """`search` at the positions marked in `needed`, a group at a time, and `fill` at all others."""
    search = jax.jit(search)  # so that it is traced once

    def search_next(results: Array, positions: Array, real: Array) -> Array:
        return results.at[jnp.where(real, positions, len(needed))].set(
            search(positions, real), mode="drop"
        )

    found = search.eval_shape(*(jax.ShapeDtypeStruct((group,), kind) for kind in (jnp.int32, bool)))
    filled = jnp.full((len(needed), *found.shape[1:]), fill, found.dtype)
    return fold_marked(search_next, filled, needed, group)


def _unless_overflowed(mean: Float[Array, "m *output"], distances: Float[Array, "m k"]) -> Array:
    return jnp.where(_along(jnp.isfinite(distances).all(1), mean), mean, jnp.nan)


def _along(mask: Array, like: Array) -> Array:
    return mask.reshape(*mask.shape, *[1] * (like.ndim - mask.ndim))
