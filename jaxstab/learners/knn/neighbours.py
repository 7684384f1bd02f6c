"""The vote of the k nearest rows, on one sample or on two that differ in a few rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxstab.core import sizes
from jaxstab.core.sizes import Count
from jaxstab.kernels import passes
from jaxstab.kernels.fusion import lookup, short_sum, stored
from jaxstab.learners.knn import selection
from jaxstab.learners.knn.distances import (
    LANES,
    block_size,
    by_feature,
    in_blocks,
    on_demand,
    squared_distances,
)
from jaxstab.tracing import on_accelerator

_SEARCHES_AT_ONCE = 4
_FEWEST_SIDE_BY_SIDE = 24  # probes
_MOST_CODED = 2**14  # rows, beyond which a position leaves a distance too few digits


class Voters(NamedTuple):
    """Rows with their votes. Without weights each has one, unless it is not `present`."""

    x: Float[Array, "n d"]
    targets: Float[Array, "n *output"]
    weights: Float[Array, " n"] | None = None
    present: Bool[Array, " n"] | None = None

    def positions(self) -> Float[Array, "n d"]:
        """`x`, with the rows that have no vote infinitely far away."""
        voting = self.present if self.weights is None else self.weights > 0
        return self.x if voting is None else jnp.where(voting[:, None], self.x, jnp.inf)


def vote(k: Count, voters: Voters, probes: Float[Array, "m d"]) -> Float[Array, "m *output"]:
    """The mean target of each probe's k nearest rows. Of two at one distance, the earlier is."""
    n, rows = len(voters.x), by_feature(voters.positions())
    k = sizes.smaller(k, n) if isinstance(k, sizes.Size) else k  # a row may have been removed

    def exactly(block: Float[Array, "d m"]) -> Array:
        near, nearest = selection.nearest(squared_distances(block, rows), sizes.most(k))
        return _unless_overflowed(_mean_of(nearest.T, k, voters), near[:, sizes.value(k) - 1, None])

    if selection.takes_passes(sizes.most(k)):
        return _vote_by_passes(k, voters, rows, probes)
    is_single = jnp.result_type(voters.x, probes) == jnp.float32
    if on_accelerator() or not is_single or n > _MOST_CODED or len(probes) < _FEWEST_SIDE_BY_SIDE:
        return in_blocks(exactly, probes, n)
    votes, valid = _vote_side_by_side(k, voters, rows, probes)
    group = min(block_size(n), max(_SEARCHES_AT_ONCE, len(probes) // 128))
    return _where_needed(lambda at: exactly(lookup(probes, at).T), ~valid, votes, group)


def _vote_by_passes(
    k: Count, voters: Voters, rows: Float[Array, "d n"], probes: Float[Array, "m d"]
) -> Float[Array, "m *output"]:
    def ballot(places: Int[Array, " m"]) -> tuple[Array, Array | None]:
        votes = lookup(voters.targets, places)
        if voters.weights is None:
            return votes, None
        shares = _along(lookup(voters.weights, places), votes)
        return shares * votes, shares

    def at_block(block: Float[Array, "d m"]) -> Array:
        (total, shares), furthest = selection.sum_over_nearest(ballot, on_demand(block, rows), k)
        mean = selection.share(total, k) if shares is None else total / shares
        return _unless_overflowed(mean, furthest[:, None])

    return in_blocks(at_block, probes, len(voters.x))


def _vote_side_by_side(
    k: Count, voters: Voters, rows: Float[Array, "d n"], probes: Float[Array, "m d"]
) -> tuple[Float[Array, "m *output"], Bool[Array, " m"]]:
    """By distances that lack a few digits, and whether those could not have mattered."""
    n, weights, in_order = len(voters.x), voters.weights, sizes.most(k) < selection.MOST_PASSES
    group = selection.group_size(n, sizes.most(k) + 1) if in_order else 1
    if n % group:
        rows = stored(jnp.pad(rows, ((0, 0), (0, -n % group)), constant_values=jnp.inf))
    size = rows.shape[1]

    def at_block(block: Float[Array, "d m"]) -> tuple[Array, Array]:
        keys = selection.coded(squared_distances(rows, block))
        if in_order:
            found = selection.smallest_coded(keys, k + 1, group)
            nearest = jnp.minimum(selection.position(found[:-1], size), n - 1)
            votes = _mean_of(stored(nearest), k, voters)
            last, following = found[sizes.value(k) - 1], found[sizes.value(k)]
        else:
            last = selection.kth_smallest(keys, k)
            following = last + 1 + selection.least_from(keys, last + 1)
            shares = jnp.where(keys <= last, 1.0 if weights is None else weights[:, None], 0)
            votes = jnp.tensordot(shares, voters.targets, (0, 0), precision="highest")
            if weights is None:
                votes = selection.share(votes, k)
            else:
                votes /= _along(shares.sum(0), votes)
        return votes, selection.surely_before(last, following, size)

    return in_blocks(at_block, probes, n, multiple=LANES)


def _mean_of(nearest: Int[Array, "k m"], k: Count, voters: Voters) -> Float[Array, "m *output"]:
    def of_nearest(values: Array) -> Array:
        found = lookup(values, nearest)
        is_exact = not isinstance(k, sizes.Size)
        return stored(found if is_exact else jnp.where(_along(sizes.mask(k), found), found, 0))

    votes = of_nearest(voters.targets)
    if voters.weights is None:
        return selection.share(short_sum(votes, 0), k)
    shares = of_nearest(voters.weights)
    return short_sum(votes * _along(shares / short_sum(shares, 0), votes), 0)


def rows_counted(k: Count, n: int, touched: int) -> int:
    """How many rows `vote_twice` first sets each probe against. It balances the two counts."""
    few = math.isqrt(touched * sizes.most(k) * n)
    return n if 4 * few > n else few


def vote_twice(
    k: Count,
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
    positions = voters.positions()
    rows = by_feature(jnp.concatenate([positions, touched]))

    def reached(distances: Float[Array, "m rows+touched"]) -> Bool[Array, " m"]:
        nearest_edit = distances[:, -len(touched) :].min(1, keepdims=True)
        return (distances < stored(nearest_edit)).sum(1, dtype=jnp.int32) < sizes.value(k)

    def among_all(block: Float[Array, "d m"]) -> Array:
        distances = stored(squared_distances(block, rows))
        return _where_needed(
            lambda chosen: _search_once(k, lookup(distances, chosen), voters, edited, entering),
            reached(distances),
            stand_in,
            _SEARCHES_AT_ONCE,
        )

    if on_accelerator() and passes.in_first_pass():
        # Some rows are near many probes, so the usual number is far from a limit.
        usual = (
            len(probes) * len(touched) * sizes.most(k) / (n if voters.present is None else n / 4)
        )
        most = min(len(probes), int(6 * usual) + 4 * len(touched) + 16)
        nearest_edit = squared_distances(by_feature(probes), rows[:, n:]).min(1, keepdims=True)
        # Computed apart, the two distances may round differently. A further search does no harm.
        limit = stored(nearest_edit * (1 - 64 * jnp.finfo(nearest_edit.dtype).eps))
        nearer = (squared_distances(by_feature(probes), rows[:, :n]) < limit).sum(1)
        needed = nearer < sizes.value(k)
        passes.require(needed.sum() <= most)
        chosen = jnp.nonzero(needed, size=most, fill_value=len(probes))[0]
        distances = stored(squared_distances(by_feature(probes.at[chosen].get(mode="clip")), rows))
        found = _search_once(k, distances, voters, edited, entering)
        filled = jnp.full((len(probes), *found.shape[1:]), stand_in, found.dtype)
        return filled.at[chosen].set(found, mode="drop")

    if (few := rows_counted(k, n, len(touched))) == n:
        return in_blocks(among_all, probes, n)
    head = by_feature(jnp.concatenate([positions[:few], touched]))
    candidates = in_blocks(lambda x: reached(stored(squared_distances(x, head))), probes, few)
    group = min(block_size(n), max(_SEARCHES_AT_ONCE, len(probes) * few // n // 2))
    return _where_needed(
        lambda chosen: among_all(by_feature(lookup(probes, chosen))), candidates, stand_in, group
    )


def _search_once(
    k: Count,
    distances: Float[Array, "m n+touched"],
    voters: Voters,
    edited: Int[Array, " e"],
    entering: Voters | None,
) -> Float[Array, "m 2 *output"]:
    """One search among the rows that both samples have. Each side then merges its own in."""
    n, targets = len(voters.x), jnp.asarray(voters.targets)
    is_edited = stored(jnp.zeros(n, bool).at[edited].set(True))
    shared = jnp.where(is_edited, jnp.inf, distances[:, :n])
    near, nearest = selection.nearest(shared, sizes.most(k))
    near_targets = targets[nearest]

    def merged(own: Float[Array, "m e"], own_targets: Float[Array, "e *output"]) -> Array:
        ahead = _nearer(own, edited, near, nearest)
        own_rank = _nearer(own, edited, own, edited).sum(-2) + (~ahead).sum(-1)
        counted = jnp.hstack([jnp.arange(near.shape[1]) + ahead.sum(-2), own_rank]) < sizes.value(k)
        own_targets = jnp.broadcast_to(own_targets, (len(own), *own_targets.shape))
        votes = jnp.concatenate([near_targets, own_targets], axis=1)
        mean = selection.share(jnp.where(_along(counted, votes), votes, 0).sum(1), k)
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
    search: Callable[[Array], Array], needed: Bool[Array, " m"], fill: Array | float, group: int
) -> Array:
    """`search` at the positions marked in `needed`, a group at a time, and `fill` at all others."""
    search, group = jax.jit(search), min(group, len(needed))  # so that it is traced once

    def search_next(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        start, results = state
        left = needed & (lax.iota(jnp.int32, len(needed)) >= start)
        # The first of equal ones. XLA's CPU compiler would sort the whole of a single axis.
        (real,), (chosen,) = lax.top_k(left.astype(jnp.float32)[None], group)
        places = results.at[jnp.where(real > 0, chosen, len(needed))]
        return chosen[-1] + 1, places.set(search(chosen), mode="drop", wrap_negative_indices=False)

    found = search.eval_shape(jax.ShapeDtypeStruct((group,), jnp.int32))
    filled = jnp.full((len(needed), *found.shape[1:]), fill, found.dtype)
    groups = lax.div(needed.sum(dtype=jnp.int32) + (group - 1), np.int32(group))
    return lax.fori_loop(np.int32(0), groups, search_next, (np.int32(0), filled))[1]


def _unless_overflowed(mean: Float[Array, "m *output"], distances: Float[Array, "m k"]) -> Array:
    return jnp.where(_along(jnp.isfinite(distances).all(1), mean), mean, jnp.nan)


def _along(mask: Array, like: Array) -> Array:
    return mask.reshape(*mask.shape, *[1] * (like.ndim - mask.ndim))
