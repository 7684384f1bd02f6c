"""The vote of the k nearest rows, on one sample or on two that differ in a few rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxstab.kernels import passes
from jaxstab.kernels.fusion import lookup, short_sum, stored
from jaxstab.kernels.masks import fold_marked
from jaxstab.learners.knn import selection
from jaxstab.learners.knn.distances import (
    block_size,
    by_feature,
    in_blocks,
    on_demand,
    squared_distances,
)
from jaxstab.tracing import on_accelerator

_SEARCHES_AT_ONCE = 4
_FEWEST_SIDE_BY_SIDE, _LANES = 24, 64  # probes
_MOST_CODED = 2**14  # rows, beyond which a position leaves a distance too few digits


class Voters(NamedTuple):
    x: Float[Array, "n d"]
    targets: Float[Array, "n *output"]


def vote(
    k: int, voters: Voters, probes: Float[Array, "m d"], weights: Float[Array, " n"] | None = None
) -> Float[Array, "m *output"]:
    """The mean target of each probe's k nearest rows. Of two at one distance, the earlier is."""
    n, rows = len(voters.x), by_feature(voters.x)

    def exactly(block: Float[Array, "d m"]) -> Array:
        distances = squared_distances(block, rows)
        if weights is not None:
            distances = jnp.where(weights > 0, distances, jnp.inf)
        near, nearest = selection.nearest(distances, k)
        return _unless_overflowed(_mean_of(nearest.T, voters.targets, weights), near)

    if selection.takes_passes(k):
        return _vote_by_passes(k, voters, probes, weights)
    is_single = jnp.result_type(voters.x, probes) == jnp.float32
    if (
        on_accelerator()
        or not is_single
        or not k < n <= _MOST_CODED
        or len(probes) < _FEWEST_SIDE_BY_SIDE
    ):
        return in_blocks(exactly, probes, n)
    votes, valid = _vote_side_by_side(k, voters, probes, weights)
    group = min(block_size(n), max(_SEARCHES_AT_ONCE, len(probes) // 128))
    return _where_needed(
        lambda chosen, _: exactly(by_feature(probes[chosen])), ~valid, votes, group
    )


def _vote_by_passes(
    k: int, voters: Voters, probes: Float[Array, "m d"], weights: Float[Array, " n"] | None
) -> Float[Array, "m *output"]:
    x = voters.x if weights is None else jnp.where(weights[:, None] > 0, voters.x, jnp.inf)
    rows = by_feature(x)

    def ballot(places: Int[Array, " m"]) -> tuple[Array, Array | None]:
        votes = lookup(voters.targets, places)
        if weights is None:
            return votes, None
        shares = _along(lookup(weights, places), votes)
        return shares * votes, shares

    def at_block(block: Float[Array, "d m"]) -> Array:
        (total, shares), furthest = selection.sum_over_nearest(ballot, on_demand(block, rows), k)
        return _unless_overflowed(total / (k if shares is None else shares), furthest[:, None])

    return in_blocks(at_block, probes, len(x))


def _vote_side_by_side(
    k: int, voters: Voters, probes: Float[Array, "m d"], weights: Float[Array, " n"] | None
) -> tuple[Float[Array, "m *output"], Bool[Array, " m"]]:
    """By distances that lack a few digits, and whether those could not have mattered."""
    n, in_order = len(voters.x), k < selection.MOST_PASSES
    group = selection.group_size(n, k + 1) if in_order else 1
    rows = by_feature(jnp.pad(voters.x, ((0, -n % group), (0, 0)), constant_values=jnp.inf))
    if weights is not None:
        rows = stored(jnp.where(jnp.pad(weights, (0, -n % group)) > 0, rows, jnp.inf))
    size = rows.shape[1]

    def at_block(block: Float[Array, "d m"]) -> tuple[Array, Array]:
        keys = selection.coded(squared_distances(rows, block))
        if in_order:
            found = selection.smallest_coded(keys, k + 1, group)
            nearest = stored(jnp.minimum(selection.position(found[:k], size), n - 1))
            votes, last, following = _mean_of(nearest, voters.targets, weights), *found[k - 1 :]
        else:
            last = selection.kth_smallest(keys, k)
            following = last + 1 + selection.least_from(keys, last + 1)
            shares = jnp.where(keys <= last, 1.0 if weights is None else weights[:, None], 0)
            total = jnp.tensordot(shares, voters.targets, (0, 0), precision="highest")
            votes = total / (k if weights is None else _along(shares.sum(0), total))
        return votes, selection.surely_before(last, following, size)

    return in_blocks(at_block, probes, n, multiple=_LANES)


def _mean_of(
    nearest: Int[Array, "k m"], targets: Float[Array, "n *output"], weights: Array | None
) -> Float[Array, "m *output"]:
    votes = stored(lookup(targets, nearest))
    if weights is None:
        return short_sum(votes, 0) / len(nearest)
    shares = stored(lookup(weights, nearest))
    return short_sum(votes * _along(shares / short_sum(shares, 0), votes), 0)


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

    if on_accelerator() and passes.in_first_pass():
        # Some rows are near many probes, so the usual number is far from a limit.
        most = min(len(probes), 6 * len(probes) * len(touched) * k // n + 4 * len(touched) + 16)
        nearest_edit = squared_distances(by_feature(probes), rows[:, n:]).min(1, keepdims=True)
        # Computed apart, the two distances may round differently. A further search does no harm.
        limit = stored(nearest_edit * (1 - 64 * jnp.finfo(nearest_edit.dtype).eps))
        needed = (squared_distances(by_feature(probes), rows[:, :n]) < limit).sum(1) < k
        passes.require(needed.sum() <= most)
        chosen = jnp.nonzero(needed, size=most, fill_value=len(probes))[0]
        distances = stored(squared_distances(by_feature(probes.at[chosen].get(mode="clip")), rows))
        found = _search_once(k, distances, voters, edited, entering)
        filled = jnp.full((len(probes), *found.shape[1:]), stand_in, found.dtype)
        return filled.at[chosen].set(found, mode="drop")

    few = math.isqrt(len(touched) * k * n)  # which balances the costs of the two counts
    if 4 * few > n:
        return in_blocks(among_all, probes, n)
    head = by_feature(jnp.concatenate([voters.x[:few], touched]))
    candidates = in_blocks(lambda x: reached(stored(squared_distances(x, head))), probes, few)
    group = min(block_size(n), max(_SEARCHES_AT_ONCE, len(probes) * few // n // 2))
    return _where_needed(
        lambda chosen, real: among_all(by_feature(probes[chosen]), real),
        candidates,
        stand_in,
        group,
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
    is_edited = stored(jnp.zeros(n, bool).at[edited].set(True))
    near, nearest = selection.nearest(jnp.where(is_edited, jnp.inf, distances[:, :n]), k)
    near_targets = targets[nearest]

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
