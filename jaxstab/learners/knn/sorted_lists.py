"""k-NN on samples of one table, whose rows are sorted by distance once for all the trials.

A trial walks each row's list to the k-th entry that its sample holds, where that is quicker than a
search.
"""

import bisect
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32
from scipy import special

from jaxstab.core.data import Dataset, Sample, as_matrix
from jaxstab.core.source_table import SourceTable, source_of
from jaxstab.kernels import passes
from jaxstab.kernels.fusion import fused_sum, lookup, stored
from jaxstab.kernels.lanes import in_lanes
from jaxstab.learners.knn import selection
from jaxstab.learners.knn.distances import by_feature, in_blocks, squared_distances
from jaxstab.tracing import on_accelerator

_MOST_SEARCHES = 256  # of one trial's size, that sorting the table may cost
_RARE = 1e-6  # the chance that a trial runs off the end of some list
_KEYS_AT_ONCE, _USUAL_LANES = 2**17, 64


class TableVotes(NamedTuple):
    """One sample's vote at every row of its table. What nothing reads is never computed.

    Attributes:
        fewest: The number of probes from which these votes cost less than a search.
    """

    k: int
    source: SourceTable
    votes: Float[Array, "table *output"]
    valid: Bool[Array, " table"]
    fewest: float

    @classmethod
    def of(cls, k: int, sample: Sample) -> "TableVotes | None":
        if (source := source_of(sample)) is None or not passes.in_first_pass():
            return None
        n, table, d = len(sample), *as_matrix(source.rows.x).shape
        length, copies = ListSizes.of(k, n, table, source.distinct)
        # In comparisons of one key. The training rows and the test rows share one walk.
        walk, search = table * length * copies * (min(k, 18) + 4), n * (d / 4 + 8)
        fewest = max(walk / search / 2, table**2 / n / _MOST_SEARCHES)
        if fewest > min(table, max(1024, 4 * n)) or length.bit_length() + n.bit_length() > 31:
            return None
        rows, nearest = source.rows.within(sample.domain), source.once(_sorted, length)
        votes = vote(k, nearest, rows.targets(), rows.weights, sample.ids, copies)  # type: ignore[arg-type]
        return cls(k, source, *votes, fewest)

    def at(self, rows: Sample) -> Float[Array, "m *output"] | None:
        if (
            source_of(rows) is not self.source
            or len(rows) < self.fewest
            or not passes.in_first_pass()
        ):
            return None
        passes.require(self.valid)
        return stored(lookup(self.votes, rows.ids))  # type: ignore[arg-type]


def _sorted(rows: Dataset, length: int) -> "Lists":
    return Lists.of(as_matrix(rows.x), length)


class Lists(NamedTuple):
    """The nearest rows of each row of a table.

    Attributes:
        rows: Nearest first.
        ranks: The place in the list of the first row at the same distance.
        limits: The rank from which a list may have left out rows that are as near.
    """

    rows: Int[Array, "table length"]
    ranks: UInt32[Array, "table length"]
    limits: UInt32[Array, " table"]

    @classmethod
    def of(cls, x: Float[Array, "table d"], length: int) -> "Lists":
        features, kept = by_feature(x), min(length + 1, len(x))
        closeness, rows = in_blocks(
            lambda block: tuple(lax.top_k(-squared_distances(block, features), kept)), x, len(x)
        )
        places = lax.broadcasted_iota(jnp.uint32, rows.shape, 1)
        is_new = closeness != jnp.roll(closeness, 1, 1)
        ranks = lax.cummax(jnp.where(is_new, places, 0), 1)
        finite = jnp.isfinite(closeness).sum(1, dtype=jnp.uint32)
        limits = jnp.minimum(finite, ranks[:, -1]) if kept > length else finite
        return cls(rows[:, :length], ranks[:, :length], limits)


class ListSizes(NamedTuple):
    """How long the lists must be, and how many copies of a row can count."""

    length: int
    copies: int

    @classmethod
    @functools.cache
    def of(cls, k: int, n: int, table: int, distinct: bool) -> "ListSizes":
        def is_short(length: int) -> bool:
            draws, chance = (length, n / table) if distinct else (n, length / table)
            return table * special.bdtr(k - 1, draws, min(chance, 1)) > _RARE

        length = k + bisect.bisect(range(k, table), False, key=lambda each: not is_short(each))
        copies = 1
        while not distinct and copies < k and table * special.bdtrc(copies, n, 1 / table) > _RARE:
            copies += 1
        return cls(min(table, length + length // 8), copies)  # with some to spare for ties


def vote(
    k: int,
    lists: Lists,
    targets: Float[Array, "table *output"],
    weights: Float[Array, " table"] | None,
    ids: Int[Array, " n"],
    copies: int,
) -> tuple[Float[Array, "table *output"], Bool[Array, " table"]]:
    """The vote of the sample `ids` at each row of the table, and whether its list sufficed."""
    places, complete = _places(ids, len(targets), copies)
    if weights is not None:
        places = jnp.where(weights > 0, places, selection.LAST)
    walk = functools.partial(_walk, k, len(ids).bit_length())
    votes, valid = in_lanes(walk, (lists, targets.reshape(len(targets), -1), weights), places)
    return votes.reshape(targets.shape), valid & (complete | (copies >= k))


def _places(
    ids: Int[Array, " n"], table: int, copies: int
) -> tuple[UInt32[Array, "copies table"], Bool[Array, ""]]:
    """Where the sample has its first copies of each row, and whether it has no more of any."""

    def next_copy(left: Array, _: None) -> tuple[Array, Array]:
        first = stored(jnp.full(table, selection.LAST).at[ids].min(left, mode="promise_in_bounds"))
        return jnp.where(lookup(first, ids) == left, selection.LAST, left), first

    left, places = lax.scan(next_copy, lax.iota(jnp.uint32, len(ids)), length=copies)
    return places, (left == selection.LAST).all()


def _walk(
    k: int, shift: int, shared: tuple, places: UInt32[Array, "copies table lanes"]
) -> tuple[Float[Array, "table output lanes"], Bool[Array, "table lanes"]]:
    """A key is a row's rank and then its place in the sample, so that the earlier wins a tie."""
    (lists, targets, weights), (copies, table, lanes) = shared, places.shape
    length, by_row = lists.rows.shape[1], places.reshape(-1, lanes)

    def at_block(block: Lists) -> tuple[Array, Array]:
        rows, ranks = stored(
            (jnp.tile(block.rows.T, (copies, 1)), jnp.tile(block.ranks.T, (copies, 1)))
        )
        copy = jnp.repeat(lax.iota(jnp.int32, copies), length)[:, None]
        keys = stored(lookup(by_row, stored(copy * table + rows)) | (ranks << shift)[..., None])
        last = selection.kth_smallest(keys.reshape(len(keys), -1), k, length.bit_length() + shift)
        last = stored(last).reshape(-1, lanes)

        def total(values: Float[Array, "table output"]) -> Array:
            counted = (keys <= last)[:, :, None]
            return stored(fused_sum(jnp.where(counted, stored(lookup(values, rows))[..., None], 0)))

        valid = last >> shift < block.limits[:, None]
        if weights is None:
            return total(targets) / k, valid
        return total(weights[:, None] * targets) / total(weights[:, None]), valid

    if on_accelerator():
        return at_block(lists)
    size = min(table, max(1, _KEYS_AT_ONCE // (copies * length * max(lanes, _USUAL_LANES))))

    def fill(block: Array, results: tuple[Array, Array]) -> tuple[Array, Array]:
        start = jnp.minimum(block * size, table - size)
        found = at_block(jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, size), lists))
        return jax.tree.map(
            lambda old, new: lax.dynamic_update_slice_in_dim(old, new, start, 0), results, found
        )

    blank = jnp.zeros((*targets.shape, lanes), targets.dtype), jnp.zeros((table, lanes), bool)
    return lax.fori_loop(0, -(-table // size), fill, blank)
