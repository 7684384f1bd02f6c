"""SGD on a linear model, a step at a time, with many runs side by side in each machine vector.

`vmap` puts trials on the first axis, and a dot product of a few features then adds within a
vector, which is slow. Here runs lie on the last axis, and `vmap` adds more of them to it.
"""

import functools
import math
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float, Int, PyTree, Shaped

from jaxstab.core import trees
from jaxstab.core.sizes import Count, Size
from jaxstab.kernels.fusion import lookup, short_sum, stored
from jaxstab.learners.gradient.linear_steps import LinearSteps, Visits, difference
from jaxstab.learners.gradient.linear_updates import Updates
from jaxstab.learners.gradient.scans import counted_scan, parts
from jaxstab.tracing import on_accelerator

_VALUES_PER_BLOCK = 256  # of one run's rows that are gathered and transposed together
_ROWS_FETCHED_AT_ONCE = 32  # with more, the compiler works out a row's address for each feature
_NARROWEST_GROUPED = 16  # with fewer features, starting a group's kernels costs more than it saves
_LONGEST_FUSED_SUM = 32  # XLA splits a longer one into kernels that store every term

_Settings = tuple[LinearSteps, Updates | None, Count]


class _Iterates(NamedTuple):
    """Each run's w, as `shrink`·`weights`. Leaving that product to the next step saves a pass."""

    weights: Float[Array, "d *classes runs"]
    shrink: Float[Array, " runs"]
    optimizer: list[Array]

    def squared_distances(self, pairs: int) -> Float[Array, " pairs"]:
        (u, v), (a, b) = ((each[..., :pairs], each[..., -pairs:]) for each in self[:2])
        gaps = stored(difference(a, u, b, v))  # inside the sum, this would not be vectorised
        return stored(_squared_norms(gaps))


class _Trials(NamedTuple):
    """What the runs of each trial read: `Visits`, with a last axis for the trials.

    Attributes:
        swap: If given, `rows` holds the first run alone. The second reads swap[1] for swap[0].
    """

    rows: Int[Array, "steps batch_size runs trials"]
    swap: Int[Array, "2 trials"] | None
    weights: Float[Array, "steps batch_size runs trials"] | None


def train(
    rule: LinearSteps,
    x: Float[Array, "n d"],
    y: Shaped[Array, " n"],
    visits: Visits,
    replaced: Int[Array, ""] | None = None,
    updates: Updates | None = None,
) -> tuple[Float[Array, "d *classes runs"], Float[Array, " steps"] | None]:
    """The last iterates of one run or two, and how far apart they are after each step.

    XLA drops the work for the distances if no one reads them.

    Args:
        replaced: Says that the second run differs from the first only by reading the last row of
            `x` in place of this one. The runs then share the work of fetching their rows.
        updates: Takes the place of the plain step −αₜ·g.
    """
    trial = _Trials(visits.rows, None, visits.weights)
    if replaced is not None and not on_accelerator():
        swap = jnp.array([replaced, len(x) - 1], jnp.int32)
        trial = trial._replace(rows=visits.rows[..., :1], swap=swap)
    trials = jax.tree.map(lambda each: each[..., None], trial)
    results = _side_by_side(_train_in_groups, (rule, updates, visits.steps), x, y, trials)
    return jax.tree.map(lambda each: each[..., 0], results)


def _train_in_groups(
    settings: _Settings, x: Float[Array, "n d"], y: Shaped[Array, " n"], trials: _Trials
) -> tuple[Float[Array, "d *classes runs trials"], Float[Array, "steps trials"] | None]:
    """A few trials at a time, so that their rows stay in a core's cache."""
    *_, fetched, wanted = trials.rows.shape
    # Runs left over from whole vectors round differently, and equal runs must end equal.
    size = 2 ** (wanted - 1).bit_length()
    if not on_accelerator() and x.shape[1] * math.prod(settings[0].classes) >= _NARROWEST_GROUPED:
        size = min(size, _ROWS_FETCHED_AT_ONCE // fetched)

    def grouped(array: Array) -> Array:
        array = jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -wanted % size)])
        return jnp.moveaxis(array.reshape(*array.shape[:-1], -1, size), -2, 0)

    results = lax.map(functools.partial(_train, settings, x, y), jax.tree.map(grouped, trials))
    return jax.tree.map(lambda a: lax.collapse(jnp.moveaxis(a, 0, -2), -2)[..., :wanted], results)


def _train(
    settings: _Settings, x: Float[Array, "n d"], y: Shaped[Array, " n"], trials: _Trials
) -> tuple[Float[Array, "d *classes runs trials"], Float[Array, "steps trials"] | None]:
    rule, updates, steps = settings
    (capacity, batch_size, runs, count), d = trials.rows.shape, x.shape[1]
    runs = runs if trials.swap is None else 2
    size = min(capacity, max(1, _VALUES_PER_BLOCK // (batch_size * d)))

    def in_blocks(array: Array) -> Array:
        array = jnp.pad(array, ((0, -capacity % size), (0, 0), (0, 0), (0, 0)))
        return stored(array.ravel()).reshape(-(-capacity // size), -1)

    all_visits = jax.tree.map(in_blocks, (trials.rows, trials.weights))
    fetch = _fetcher(x, trials.swap)

    def run_block(carry: tuple[_Iterates, Any], block: Array) -> tuple[_Iterates, Any]:
        rows, counts = jax.tree.map(lambda each: stored(each[block]), all_visits)
        rows, features = fetch(rows.reshape(size * batch_size, -1))
        of_rows = stored(lookup(y, rows.ravel())), counts

        def step(iterates: _Iterates, within: Array) -> _Iterates:
            taken = block * size + within
            batch = lax.dynamic_slice_in_dim(features, within * batch_size, batch_size)
            of_batch = jax.tree.map(lambda a: a.reshape(size, batch_size, -1)[within], of_rows)
            moved = _step(rule, updates, taken, iterates, batch, *of_batch)
            if isinstance(steps, int) and steps % size:
                moved = trees.choose(taken < steps, moved, (iterates.weights, iterates.optimizer))
            return _Iterates(moved[0], rule.shrink(_squared_norms(moved[0])), moved[1])

        inside: Count = size
        if isinstance(steps, Size):
            inside = Size(jnp.minimum(size, steps.value - block * size), 0, size)
        return counted_scan(step, carry[0], inside, lambda each: each.squared_distances(count))

    zeros = jnp.zeros((d, *rule.classes, runs * count), x.dtype)
    optimizer = [] if updates is None else updates.start(runs * count)
    start = _Iterates(zeros, jnp.ones(runs * count, x.dtype), optimizer)
    unset = jnp.zeros((size, count), x.dtype) if isinstance(steps, int) else None
    (end, _), squares = counted_scan(run_block, (start, unset), parts(steps, size), itemgetter(1))
    distances = None if squares is None else jnp.sqrt(lax.collapse(squares, 0, 2)[:capacity])
    return stored(end.weights * end.shrink).reshape(d, *rule.classes, runs, count), distances


def _fetcher(
    x: Float[Array, "n d"], swap: Int[Array, "2 trials"] | None
) -> Callable[[Array], tuple[Int[Array, "m runs"], Float[Array, "m d runs"]]]:
    """From a block of `_Trials.rows` to the rows of every run, and their features."""

    def features(rows: Int[Array, "m runs"]) -> Float[Array, "m d runs"]:
        return _runs_last(lookup(x, rows.ravel()).reshape(*rows.shape, -1))

    if swap is None:
        return lambda rows: (rows, features(rows))
    leaving, entering = swap
    word = jnp.dtype(f"int{8 * x.dtype.itemsize}")
    spare = features(entering[None])[0].view(word)

    def of_both(rows: Int[Array, "m trials"]) -> tuple[Array, Array]:
        both = stored(jnp.stack([rows, jnp.where(rows == leaving, entering, rows)], 1))
        # `where` would not be vectorised. The entering row is the last, hence the sign.
        swapped = ((rows[:, None] - both) >> 31).astype(word)[:, None]
        chosen = features(rows).view(word)[:, :, None] & ~swapped | spare[:, None] & swapped
        return lax.collapse(both, 1), lax.collapse(stored(chosen.view(x.dtype)), 2)

    return of_both


def _step(
    rule: LinearSteps,
    updates: Updates | None,
    taken: Int[Array, ""],
    iterates: _Iterates,
    x: Float[Array, "batch_size d runs"],
    y: Shaped[Array, "batch_size runs"],
    counts: Float[Array, "batch_size runs"] | None,
) -> tuple[Float[Array, "d *classes runs"], list[Array]]:
    """The next weights, before they are projected onto the ball, and the optimizer's state."""
    weights, shrink, optimizer = iterates
    if rule.classes:
        x, counts = jax.tree.map(lambda each: each[..., None, :], (x, counts))
    slopes = rule.slopes(shrink * _sum_of_products([weights[None], x], 1), y)
    rate = 1 if updates else rule.rate(taken)
    moves = rate / len(x) * (slopes if counts is None else slopes * counts)
    move = short_sum(stored(moves.astype(x.dtype))[:, None] * x, 0)
    if updates is None:
        return (shrink * (1 - rate * rule.l2)).astype(x.dtype) * weights - move, optimizer
    weights = shrink * weights
    return updates(weights, optimizer, move + rule.l2 * weights)


def _squared_norms(weights: Float[Array, "d *classes runs"]) -> Float[Array, " runs"]:
    return _sum_of_products([lax.collapse(weights, 0, -1)] * 2, 0)


def _sum_of_products(factors: list[Array], axis: int) -> Array:
    """The factors are cut into groups before they are multiplied, or XLA would store the terms."""
    d = factors[0].shape[axis]
    if d <= _LONGEST_FUSED_SUM:
        return short_sum(functools.reduce(jnp.multiply, factors), axis)
    groups = -(-d // _LONGEST_FUSED_SUM)
    whole = d - d % groups
    heads = [lax.slice_in_dim(each, 0, whole, axis=axis) for each in factors]
    heads = [a.reshape(*a.shape[:axis], groups, -1, *a.shape[axis + 1 :]) for a in heads]
    total = _sum_of_products([stored(_sum_of_products(heads, axis + 1))], axis)
    if whole == d:
        return total
    return total + _sum_of_products(
        [lax.slice_in_dim(a, whole, d, axis=axis) for a in factors], axis
    )


def _runs_last(rows: Float[Array, "m runs d"]) -> Float[Array, "m d runs"]:
    """Transposed in memory too. `fusion.transposed` takes twice as long over three axes."""
    if on_accelerator():
        return rows.swapaxes(1, 2)
    return stored(with_layout_constraint(rows.swapaxes(1, 2), Layout((0, 1, 2))))


def _side_by_side(train: Callable[..., PyTree], settings: _Settings, *data: Any) -> PyTree:
    """`train(settings, x, y, trials)`, with a rule for `vmap` that adds to the runs."""
    numbers, rest = eqx.partition(settings, eqx.is_array)

    def of_numbers(numbers: Any, *data: Any) -> PyTree:
        return train(eqx.combine(numbers, rest), *data)

    # Only a batching rule sees the trials' axis, and so can lay the trials side by side.
    widening = jax.custom_batching.custom_vmap(of_numbers)
    widening.def_vmap(functools.partial(_widen, widening, of_numbers))
    return widening(numbers, *data)


def _widen(
    widening: Callable[..., PyTree],
    train: Callable[..., PyTree],
    count: int,
    batched: list[Any],
    numbers: Any,
    *data: Any,
) -> tuple[PyTree, PyTree]:
    """The rule for `vmap`: one table of all the trials' rows, and all their runs side by side."""
    if any(jax.tree.leaves(batched[0])):  # each trial has settings of its own
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched)
        return _all_batched(jax.vmap(train, axes)(numbers, *data))
    x, y, trials = jax.tree.map(
        lambda each, is_batched: each if is_batched else lax.broadcast(each, (count,)),
        data,
        tuple(batched[1:]),
    )
    trials = jax.tree.map(lambda each: jnp.moveaxis(each, 0, -1), trials)
    if batched[1] or batched[2]:
        first_rows = x.shape[1] * lax.iota(jnp.int32, count)
        rows, swap = jax.tree.map(
            lambda each: each + lax.broadcast(first_rows, each.shape[:-1]),
            (trials.rows, trials.swap),
        )
        x, y, trials = lax.collapse(x, 0, 2), y.ravel(), trials._replace(rows=rows, swap=swap)
    else:  # one table serves them all
        x, y = data[:2]

    def by_trial(result: Array) -> Array:
        return jnp.moveaxis(result.reshape(*result.shape[:-1], -1, count), -1, 0)

    results = widening(numbers, x, y, jax.tree.map(lambda each: lax.collapse(each, -2), trials))
    return _all_batched(jax.tree.map(by_trial, results))


def _all_batched(results: PyTree) -> tuple[PyTree, PyTree]:
    return results, jax.tree.map(lambda _: True, results)
