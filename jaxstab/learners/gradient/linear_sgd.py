"""SGD on a linear model, a step at a time, with many runs side by side in each machine vector.

`vmap` puts trials on the first axis, and a dot product of a few features then adds within a
vector, which is slow. Here runs lie on the last axis, and `vmap` adds more of them to it.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float, Int, PyTree, Shaped

from jaxstab.kernels.fusion import lookup, short_sum, stored
from jaxstab.learners.gradient.linear_steps import LinearSteps, Visits, difference
from jaxstab.tracing import on_accelerator

_VALUES_PER_BLOCK = 256  # of one run's rows that are gathered and transposed together
_ROWS_FETCHED_AT_ONCE = 32  # with more, the compiler works out a row's address for each feature
_NARROWEST_GROUPED = 16  # with fewer features, starting a group's kernels costs more than it saves
_LONGEST_FUSED_SUM = 32  # XLA splits a longer one into kernels that store every term


class _Iterates(NamedTuple):
    """Each run's w, as `shrink`·`weights`. Leaving that product to the next step saves a pass."""

    weights: Float[Array, "d runs"]
    shrink: Float[Array, " runs"]

    @classmethod
    def of(cls, rule: LinearSteps, weights: Float[Array, "d runs"]) -> "_Iterates":
        return cls(weights, rule.shrink(_feature_sum(jnp.square(weights))))

    def squared_distances(self, pairs: int) -> Float[Array, " pairs"]:
        (u, v), (a, b) = ((each[..., :pairs], each[..., -pairs:]) for each in self)
        gaps = stored(difference(a, u, b, v))  # inside the sum, this would not be vectorised
        return stored(_feature_sum(jnp.square(gaps)))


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
) -> tuple[Float[Array, "d runs"], Float[Array, " steps"]]:
    """The last iterates of one run or two, and how far apart they are after each step.

    XLA drops the work for the distances if no one reads them.

    Args:
        replaced: Says that the second run differs from the first only by reading the last row of
            `x` in place of this one. The runs then share the work of fetching their rows.
    """
    trial = _Trials(visits.rows, None, visits.weights)
    if replaced is not None and not on_accelerator():
        swap = jnp.array([replaced, len(x) - 1], jnp.int32)
        trial = trial._replace(rows=visits.rows[..., :1], swap=swap)
    trials = jax.tree.map(lambda each: each[..., None], trial)
    weights, distances = _side_by_side(_train_in_groups, rule, x, y, trials)
    return weights[..., 0], distances[..., 0]


def _train_in_groups(
    rule: LinearSteps, x: Float[Array, "n d"], y: Shaped[Array, " n"], trials: _Trials
) -> tuple[Float[Array, "d runs trials"], Float[Array, "steps trials"]]:
    """A few trials at a time, so that their rows stay in a core's cache."""
    *_, fetched, wanted = trials.rows.shape
    # Runs left over from whole vectors round differently, and equal runs must end equal.
    size = 2 ** (wanted - 1).bit_length()
    if not on_accelerator() and x.shape[1] >= _NARROWEST_GROUPED:
        size = min(size, _ROWS_FETCHED_AT_ONCE // fetched)

    def grouped(array: Array) -> Array:
        array = jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -wanted % size)])
        return jnp.moveaxis(array.reshape(*array.shape[:-1], -1, size), -2, 0)

    results = lax.map(functools.partial(_train, rule, x, y), jax.tree.map(grouped, trials))
    return jax.tree.map(lambda a: lax.collapse(jnp.moveaxis(a, 0, -2), -2)[..., :wanted], results)


def _train(
    rule: LinearSteps, x: Float[Array, "n d"], y: Shaped[Array, " n"], trials: _Trials
) -> tuple[Float[Array, "d runs trials"], Float[Array, "steps trials"]]:
    (steps, batch_size, runs, count), d = trials.rows.shape, x.shape[1]
    runs = runs if trials.swap is None else 2
    size = min(steps, max(1, _VALUES_PER_BLOCK // (batch_size * d)))
    blocks = -(-steps // size)

    def in_blocks(array: Array) -> Array:
        array = jnp.pad(array, ((0, -steps % size), (0, 0), (0, 0), (0, 0)))
        return stored(array.ravel()).reshape(blocks, -1)

    all_visits = jax.tree.map(in_blocks, (trials.rows, trials.weights))
    fetch = _fetcher(x, trials.swap)

    def run_block(iterates: _Iterates, block: Array) -> tuple[_Iterates, Array]:
        rows, counts = jax.tree.map(lambda each: stored(each[block]), all_visits)
        rows, features = fetch(rows.reshape(size * batch_size, -1))
        of_rows = stored(lookup(y, rows.ravel())), counts

        def step(iterates: _Iterates, within: Array) -> tuple[_Iterates, Array]:
            taken = block * size + within
            batch = lax.dynamic_slice_in_dim(features, within * batch_size, batch_size)
            of_batch = jax.tree.map(lambda a: a.reshape(size, batch_size, -1)[within], of_rows)
            moved = _step(rule, taken, iterates, batch, *of_batch)
            moved = jnp.where(taken < steps, moved, iterates.weights) if steps % size else moved
            iterates = _Iterates.of(rule, moved)
            return iterates, iterates.squared_distances(count)

        return _counted_scan(step, iterates, size)

    start = _Iterates(jnp.zeros((d, runs * count), x.dtype), jnp.ones(runs * count, x.dtype))
    end, squares = _counted_scan(run_block, start, blocks)
    distances = jnp.sqrt(lax.collapse(squares, 0, 2)[:steps])
    return stored(end.weights * end.shrink).reshape(d, runs, count), distances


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
    taken: Int[Array, ""],
    iterates: _Iterates,
    x: Float[Array, "batch_size d runs"],
    y: Shaped[Array, "batch_size runs"],
    counts: Float[Array, "batch_size runs"] | None,
) -> Float[Array, "d runs"]:
    """The next weights, before they are projected."""
    (weights, shrink), rate = iterates, rule.rate(taken)
    slopes = rule.slopes((shrink * _feature_sum(weights * x)).ravel(), y.ravel())
    slopes = slopes if counts is None else slopes * counts.ravel()
    moves = stored((rate / len(x) * slopes).astype(x.dtype).reshape(len(x), 1, -1))
    kept = (shrink * (1 - rate * rule.l2)).astype(x.dtype)
    return kept * weights - short_sum(moves * x, 0)


def _feature_sum(terms: Float[Array, "*batch d runs"]) -> Float[Array, "*batch runs"]:
    *batch, d, runs = terms.shape
    if d <= _LONGEST_FUSED_SUM:
        return short_sum(terms, len(batch))
    parts = -(-d // _LONGEST_FUSED_SUM)
    whole = d - d % parts
    grouped = terms[..., :whole, :].reshape(*batch, parts, -1, runs)
    total = _feature_sum(short_sum(grouped, len(batch) + 1))
    return total if whole == d else total + _feature_sum(terms[..., whole:, :])


def _runs_last(rows: Float[Array, "m runs d"]) -> Float[Array, "m d runs"]:
    """Transposed in memory too. `fusion.transposed` takes twice as long over three axes."""
    if on_accelerator():
        return rows.swapaxes(1, 2)
    return stored(with_layout_constraint(rows.swapaxes(1, 2), Layout((0, 1, 2))))


def _counted_scan(step: Callable[[PyTree, Array], Any], start: PyTree, length: int) -> Any:
    """`lax.scan` over 0, …, length − 1, with no array of those numbers to read."""

    def counted(carry: tuple[PyTree, Array], _: None) -> tuple[tuple[PyTree, Array], Any]:
        state, output = step(*carry)
        return (state, carry[1] + 1), output

    (end, _), outputs = lax.scan(counted, (start, jnp.int32(0)), length=length)
    return end, outputs


def _side_by_side(train: Callable[..., PyTree], rule: LinearSteps, *data: Any) -> PyTree:
    """`train(rule, x, y, trials)`, with a rule for `vmap` that adds to the runs."""
    numbers, rest = eqx.partition(rule, eqx.is_array)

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
