"""k-NN on samples of one table, whose rows are sorted by distance once for all the trials.

A trial walks each row's list to the k-th entry that its sample holds, where that is quicker than a
search. An entry's key is its rank and then its place in the sample, so the earlier row wins a tie.
"""

import bisect
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxstab.core import sizes
from jaxstab.core.data import Dataset, Sample, along_rows, as_matrix, masses, size_of
from jaxstab.core.sizes import Count
from jaxstab.core.source_table import SourceTable, source_of
from jaxstab.kernels import passes
from jaxstab.kernels.fusion import fused_reduce, fused_sum, lookup, stored
from jaxstab.kernels.lanes import in_lanes
from jaxstab.kernels.masks import place_of_one
from jaxstab.learners.knn import selection
from jaxstab.learners.knn.distances import as_points, pair_time
from jaxstab.learners.knn.selection import LAST
from jaxstab.tracing import on_accelerator

_MOST_SEARCHES = 1024  # of one trial's size, that sorting the table may cost
_RARE = 1e-6  # the chance that a trial runs off the end of some list
_PIECE, _LISTS_AT_ONCE, _USUAL_LANES = 16, 2048, 64
# Nanoseconds of one core: to sort a pair of rows, and for an entry of a list. Where the trials of a
# batch walk the same lists, one vector operation serves many of them.
_TO_SORT, _SIDE_BY_SIDE, _ALONE = 8, 0.2, 2

Votes = tuple[Float[Array, "m *output"], Bool[Array, " m"]]  # and whether each list sufficed
Places = Int[Array, "copies table lanes"]  # as in `Held`, with −1 for none
Totals = tuple[Float[Array, "m values lanes"], Bool[Array, "m lanes"]]


class TableVotes:
    """One sample's votes at the rows of its table, each computed when it is first read."""

    def __init__(self, k: Count, metric: str, sample: Sample, source: SourceTable) -> None:
        self.k, self.metric, self._sample, self._source = k, metric, sample, source
        self._pass = passes.source_tables()  # the votes must not outlive the trace that made them

    @classmethod
    def of(cls, k: Count, metric: str, sample: Sample) -> "TableVotes | None":
        source = source_of(sample)
        return cls(k, metric, sample, source) if source and passes.in_first_pass() else None

    def serves(self, rows: Sample, searched: float | None = None) -> bool:
        """Whether it has votes at `rows`, for less than setting each against so many rows."""
        if source_of(rows) is not self._source or not passes.in_first_pass():
            return False
        n, (table, d) = len(self._sample), as_matrix(self._source.rows.x).shape
        # Whoever scores the training rows scores test rows too, and all of them share one walk.
        probes = min(table, n + max(1024, 4 * n)) if rows.ids is self._sample.ids else len(rows)
        search = probes * (searched or n) * pair_time(d)
        return (
            passes.source_tables() is self._pass
            and sorting_pays(table, d, search)
            and self._sizes.length.bit_length() + n.bit_length() <= 31
            and self._sizes.walk_time(table, probes) <= 2 * search
        )

    def at(self, rows: Sample) -> Float[Array, "m *output"]:
        if on_accelerator() or len(rows) * _ALONE * 2 > len(self._source) * _SIDE_BY_SIDE:
            votes, valid = self._everywhere
            votes = stored(lookup(votes, rows.ids))  # type: ignore[arg-type]
        else:
            votes, valid = self._vote(rows.ids)
        passes.require(valid)
        return votes

    @functools.cached_property
    def _everywhere(self) -> Votes:
        return self._vote(None)

    @functools.cached_property
    def _sizes(self) -> "ListSizes":
        n, source = size_of(self._sample), self._source
        ends = sizes.least(n), sizes.most(n)
        return ListSizes.of(sizes.most(self.k), *ends, len(source), source.distinct)

    def _vote(self, probes: Int[Array, " m"] | None) -> Votes:
        sample, (length, copies) = self._sample, self._sizes
        rows = self._source.rows.within(sample.domain)
        lists = self._source.once(_sorted, length, self.metric)
        held = Held.of(sample.ids, sample.present, len(rows), copies)  # type: ignore[arg-type]
        votes, valid = vote(self.k, lists, rows.targets(), rows.weights, held, probes)
        if self.metric == "euclidean":
            return votes, valid
        # No list suffices for a probe of zeros. All rows tie there, so the sample's first k vote.
        is_zero, mass = self._source.once(_are_zero), masses(sample)
        is_zero = is_zero if probes is None else lookup(is_zero, probes)
        mass = jnp.where(jnp.cumsum(mass > 0) <= sizes.value(self.k), mass, 0)
        first = jnp.average(sample.targets(), 0, mass)
        return jnp.where(along_rows(is_zero, votes), first, votes), valid | is_zero


def sorting_pays(table: int, d: int, search: float) -> bool:
    """Whether to sort a table, where a trial's search would take so many nanoseconds."""
    return table**2 * (pair_time(d) + _TO_SORT) <= _MOST_SEARCHES * search


def _sorted(rows: Dataset, length: int, metric: str) -> "Lists":
    return Lists.of(as_matrix(rows.x), length, metric)


def _are_zero(rows: Dataset) -> Bool[Array, " table"]:
    return (as_matrix(rows.x) == 0).all(1)


class Lists(NamedTuple):
    """The nearest rows of each row of a table, in the pieces that a walk reads at once.

    Attributes:
        rows: Nearest first.
        ranks: The place in the list of the first row at the same distance.
        limits: The rank from which a list may have left out rows that are as near.
    """

    rows: Int[Array, "pieces table piece"]
    ranks: UInt32[Array, "pieces table piece"]
    limits: UInt32[Array, " table"]

    @classmethod
    def of(cls, x: Float[Array, "table d"], length: int, metric: str = "euclidean") -> "Lists":
        points = as_points(x, metric), as_points(x, metric, probing=True)
        distances, rows = selection.nearest_rows(*points, min(length + 1, len(x)))
        places = lax.broadcasted_iota(jnp.uint32, rows.shape, 1)
        is_new = distances != jnp.roll(distances, 1, 1)
        ranks = lax.cummax(jnp.where(is_new, places, 0), 1)
        finite = jnp.isfinite(distances).sum(1, dtype=jnp.uint32)
        limits = jnp.minimum(finite, ranks[:, -1]) if rows.shape[1] > length else finite

        def in_pieces(each: Array, beyond: int) -> Array:
            whole = jnp.pad(
                each[:, :length], ((0, 0), (0, -length % _PIECE)), constant_values=beyond
            )
            return whole.reshape(len(x), -1, _PIECE).swapaxes(0, 1)

        return cls(in_pieces(rows, 0), in_pieces(ranks, length), limits)

    @property
    def length(self) -> int:
        return len(self.rows) * _PIECE

    def at(self, of: Array, probes: Array, entries: Array, copies: int) -> Array:
        """`of`, which is `rows` or `ranks`, in lists that have an entry for each copy of a row."""
        places = jnp.clip(lax.div(entries, np.int32(copies)), 0, self.length - 1).astype(jnp.uint32)
        found = of.at[places // _PIECE, probes.astype(jnp.uint32), places % _PIECE]
        return found.get(mode="promise_in_bounds")


class ListSizes(NamedTuple):
    """How long the lists must be, and how many copies of a row can count."""

    length: int
    copies: int

    @classmethod
    @functools.cache
    def of(cls, k: int, fewest: int, most: int, table: int, distinct: bool) -> "ListSizes":
        """For up to k neighbours, in samples of any size from `fewest` to `most`."""
        n = max(k, fewest)

        def is_short(length: int) -> bool:
            draws, chance = (length, n / table) if distinct else (n, length / table)
            return table * scipy.special.bdtr(k - 1, draws, min(chance, 1)) > _RARE

        def has_more(copies: int) -> bool:
            return table * scipy.special.bdtrc(copies, most, 1 / table) > _RARE

        length = k + bisect.bisect(range(k, table), False, key=lambda each: not is_short(each))
        copies = 1
        while not distinct and copies < k and has_more(copies):
            copies += 1
        return cls(min(table, length + length // 8), copies)  # with some to spare for ties

    def walk_time(self, table: int, probes: int) -> float:
        """In nanoseconds of one core."""
        return self.length * self.copies * min(table * _SIDE_BY_SIDE, probes * _ALONE)


class Held(NamedTuple):
    """Where a sample has its first copies of each row of a table, or else `LAST`.

    Attributes:
        complete: Whether it has no more copies of any.
        bits: The binary digits that a place needs.
    """

    places: UInt32[Array, "copies table"]
    complete: Bool[Array, ""]
    bits: int

    @classmethod
    def of(
        cls, ids: Int[Array, " n"], present: Bool[Array, " n"] | None, table: int, copies: int
    ) -> "Held":
        def next_copy(left: Array, _: None) -> tuple[Array, Array]:
            first = stored(jnp.full(table, LAST).at[ids].min(left, mode="promise_in_bounds"))
            return jnp.where(lookup(first, ids) == left, LAST, left), first

        every = lax.iota(jnp.uint32, len(ids))
        every = every if present is None else jnp.where(present, every, LAST)
        left, places = lax.scan(next_copy, every, length=copies)
        return cls(places, (left == LAST).all(), len(ids).bit_length())


def vote(
    k: Count,
    lists: Lists,
    targets: Float[Array, "table *output"],
    weights: Float[Array, " table"] | None,
    held: Held,
    probes: Int[Array, " m"] | None = None,
) -> Votes:
    """A sample's vote at some rows of the table, or at all."""
    places, values = held.places, targets.reshape(len(targets), -1)
    if weights is not None:
        places = jnp.where(weights > 0, places, LAST)
        values = jnp.hstack([weights[:, None] * values, weights[:, None]])
    places = places.astype(jnp.int16 if held.bits < 16 else jnp.int32)  # to stay in the cache

    def walk(shared: tuple, own: Places) -> Totals:
        lists, values, traced = shared
        count = traced if isinstance(k, sizes.Size) else k  # an int must stay known
        if on_accelerator() and probes is None:  # whose loops want a fixed length
            return _all_entries(held.bits, own, lists, values, count)
        return _walk(held.bits, own, probes, lists, values, count)

    if probes is None:
        totals, valid = in_lanes(walk, (lists, values, k), places)
    else:
        totals, valid = (each[..., 0] for each in walk((lists, values, k), places[..., None]))
    votes = selection.share(totals, k) if weights is None else totals[:, :-1] / totals[:, -1:]
    is_complete = held.complete | (len(places) >= sizes.value(k))
    return votes.reshape(-1, *targets.shape[1:]), valid & is_complete


def _all_entries(
    bits: int, places: Places, lists: Lists, values: Float[Array, "table values"], k: Count
) -> Totals:
    """The sum of `values` over the k nearest rows, from each list as a whole."""
    length, probes = lists.length, lax.iota(jnp.int32, len(values))
    entries = lax.iota(jnp.int32, length * len(places))
    rows, keys = stored(_keys(bits, places, probes, lists, entries))
    last = selection.kth_smallest(keys.reshape(len(keys), -1), k, length.bit_length() + bits)
    last = stored(last).reshape(keys.shape[1:])
    return stored(_total(values, rows, keys <= last)), last >> bits < lists.limits[:, None]


def _walk(
    bits: int,
    places: Places,
    probes: Int[Array, " m"] | None,
    lists: Lists,
    values: Float[Array, "table values"],
    k: Count,
) -> Totals:
    """The same, reading each block of lists only as far as some lane needs."""
    at = functools.partial(_walk_block, bits, places, lists, values, k)
    m, lanes = len(values if probes is None else probes), places.shape[-1]
    # A batch is traced with one lane first, and its size is chosen from that trace.
    size = min(m, max(1, _LISTS_AT_ONCE // (max(lanes, _USUAL_LANES) if probes is None else 1)))
    probes = lax.iota(jnp.int32, m) if probes is None else probes
    if size == m:
        return at(probes)

    def fill(state: tuple[Array, Totals]) -> tuple[Array, Totals]:
        start, results = jnp.minimum(state[0], m - size), state[1]
        found = at(lax.dynamic_slice_in_dim(probes, start, size))
        return start + size, jax.tree.map(
            lambda old, new: lax.dynamic_update_slice_in_dim(old, new, start, 0), results, found
        )

    blank = jnp.zeros((m, values.shape[1], lanes), values.dtype), jnp.zeros((m, lanes), bool)
    # A loop of known length would be priced as if no lanes shared it, and get too few of them.
    return lax.while_loop(lambda state: state[0] < m, fill, (jnp.int32(0), blank))[1]


def _walk_block(
    bits: int,
    places: Places,
    lists: Lists,
    values: Float[Array, "table values"],
    k: Count,
    probes: Int[Array, " m"],
) -> Totals:
    """It finds each k-th entry, settles any tie with it, and adds up what lies before."""
    copies, shape, step = len(places), (len(probes), places.shape[-1]), lax.iota(jnp.int32, _PIECE)

    def read(first: Array) -> tuple[Array, Array]:
        return _keys(bits, places, probes, lists, first + step)

    def count(state: tuple[Array, Array]) -> tuple[Array, Array]:
        """From −k, one for each entry that is held. The k-th leaves its own number instead."""
        first, tally = state
        held = stored(fused_sum(jnp.where(read(first)[1] == LAST, 0, 1 << step[:, None, None])))
        after = tally + lax.population_count(held)
        after = jnp.where(after < 0, after, first + place_of_one(held, -1 - tally, _PIECE))
        return first + _PIECE, jnp.where(tally < 0, after, tally)

    end, kth = lax.while_loop(
        lambda state: (state[0] < lists.length * copies) & (_largest(-state[1]) > 0),
        count,
        (jnp.int32(0), jnp.full(shape, -sizes.value(k), jnp.int32)),
    )
    # The next entry may be as near as the k-th, and earlier in the sample.
    rank, following = (
        stored(lists.at(lists.ranks, probes[:, None], kth + i, copies)) for i in (0, 1)
    )
    valid = (kth >= 0) & (rank < lookup(lists.limits, probes)[:, None])
    is_tied = stored(valid & (following == rank))
    furthest = stored(jnp.where(is_tied, rank.astype(jnp.int32), -1)).max(1)

    def fold(combine: Callable, state: Array, needed: Array | bool = True) -> Array:
        """`combine(state, rows, keys)` along the lists, as far as any tie with a k-th reaches."""

        def goes_on(first: Array) -> Array:
            reached = lists.at(lists.ranks, probes, first, copies).astype(jnp.int32) <= furthest
            return needed & (first < lists.length * copies) & ((first < end) | reached.any())

        return lax.while_loop(
            lambda both: goes_on(both[0]),
            lambda both: (both[0] + _PIECE, combine(both[1], *read(both[0]))),
            (jnp.int32(0), state),
        )[1]

    def take_next(taken: Array, start: Array) -> Array:
        def nearer(least: Array, _: Array, keys: Array) -> Array:
            return jnp.minimum(least, selection.least_from(keys, start))

        return jnp.where(taken < missing, start + fold(nearer, jnp.full(shape, LAST)) + 1, start)

    start = stored((rank + ~is_tied) << bits)
    nearer = fold(
        lambda found, _, keys: found + fused_sum((keys < start).astype(jnp.int32)),
        jnp.zeros(shape, jnp.int32),
        furthest.max() >= 0,
    )
    missing = stored(jnp.where(is_tied, sizes.value(k) - nearer, 0))
    beyond = lax.fori_loop(0, _largest(missing), take_next, start)
    blank = jnp.zeros((len(probes), values.shape[1], shape[1]), values.dtype)
    return fold(lambda total, rows, keys: total + _total(values, rows, keys < beyond), blank), valid


def _keys(
    bits: int, places: Places, probes: Int[Array, " m"], lists: Lists, entries: Int[Array, " e"]
) -> tuple[Int[Array, "e m"], UInt32[Array, "e m lanes"]]:
    """The rows and keys of some entries. The place −1 gives the key `LAST`."""
    (copies, table, lanes), entries = places.shape, entries[:, None]
    rows, ranks = stored([lists.at(each, probes, entries, copies) for each in lists[:2]])
    copied = stored(lax.rem(entries, np.int32(copies)) * table + rows) if copies > 1 else rows
    held = lookup(places.reshape(-1, lanes), copied).astype(jnp.int32)
    return rows, held.astype(jnp.uint32) | (ranks << bits)[..., None]


def _total(
    values: Float[Array, "table values"], rows: Int[Array, "e m"], counted: Bool[Array, "e m lanes"]
) -> Float[Array, "m values lanes"]:
    own = stored(lookup(values, rows))[..., None]
    return fused_sum(jnp.where(counted[:, :, None], own, 0))


def _largest(array: Int[Array, "m lanes"]) -> Int[Array, ""]:
    """Or 0. A plain maximum would go through the lanes one at a time."""
    return stored(fused_reduce(array, np.int32(0), lambda a, b: jnp.where(a > b, a, b))).max()
