"""SGD on a linear model, a step at a time, with many runs side by side in each machine vector.

`vmap` puts trials on the first axis, and a dot product of a few features then adds within a
vector, which is slow. Here runs lie on the last axis, and `vmap` adds more of them to it.
"""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float, Int, Shaped

from jaxstab.kernels.forms import on_accelerator
from jaxstab.kernels.fusion import lookup, short_sum, stored
from jaxstab.kernels.linear_steps import LinearSteps, Visits

_VALUES_PER_BLOCK = 512  # of one run's rows that are gathered and transposed together
_LONGEST_FUSED_SUM = 32  # XLA splits a longer one into kernels that store every term


def last_iterates(
    rule: LinearSteps, x: Float[Array, "n d"], y: Shaped[Array, " n"], visits: Visits
) -> Float[Array, "d runs"]:
    return _side_by_side(lambda *data: _train(*data, paired=False)[0], rule, x, y, visits)


def distances(
    rule: LinearSteps, x: Float[Array, "n d"], y: Shaped[Array, " n"], visits: Visits
) -> Float[Array, " steps"]:
    """How far apart two runs are after each step."""
    return _side_by_side(lambda *data: _train(*data, paired=True)[1], rule, x, y, visits)[:, 0]


def _train(
    rule: LinearSteps, x: Array, y: Array, visits: Visits, paired: bool
) -> tuple[Float[Array, "d runs"], Float[Array, "steps pairs"] | None]:
    """With `paired`, each run of the first half is followed beside its like in the second."""
    steps, batch_size, wanted = visits.rows.shape
    # Runs left over from whole vectors round differently, and equal runs must end equal.
    runs = 2 ** (wanted - 1).bit_length()
    size = min(steps, max(1, _VALUES_PER_BLOCK // (batch_size * x.shape[1])))
    blocks = -(-steps // size)
    padding = (0, -steps % size), (0, 0), (0, runs - wanted)
    padded = jax.tree.map(lambda each: stored(jnp.pad(each, padding).ravel()), visits)

    def run_block(weights: Array, block: Array) -> tuple[Array, Array | None]:
        rows, counts = jax.tree.map(lambda a: a.reshape(-1, size, batch_size, runs)[block], padded)
        features = _runs_last(lookup(x, rows.ravel()).reshape(-1, runs, x.shape[1]))
        features = features.reshape(size, batch_size, -1, runs)
        labels = stored(lookup(y, rows.ravel())).reshape(rows.shape)

        def step(weights: Array, within: Array) -> tuple[Array, Array | None]:
            taken, shrink = block * size + within, _shrink(rule, weights)
            batch = jax.tree.map(lambda each: each[within], (features, labels, counts))
            moved = _step(rule, taken, weights, shrink, *batch)
            moved = jnp.where(taken < steps, moved, weights) if steps % size else moved
            return moved, _squared_distances(weights, shrink, wanted // 2) if paired else None

        return _counted_scan(step, weights, size)

    weights, squares = _counted_scan(run_block, jnp.zeros((x.shape[1], runs), x.dtype), blocks)
    shrink = _shrink(rule, weights)
    if paired:  # a step reports the distance that it starts from
        last = _squared_distances(weights, shrink, wanted // 2)
        squares = jnp.vstack([lax.collapse(squares, 0, 2)[1:steps], last])
    return stored(weights * shrink)[:, :wanted], jnp.sqrt(squares) if paired else None


def _step(
    rule: LinearSteps,
    taken: Int[Array, ""],
    weights: Float[Array, "d runs"],
    shrink: Float[Array, " runs"],
    x: Float[Array, "batch_size d runs"],
    y: Shaped[Array, "batch_size runs"],
    counts: Float[Array, "batch_size runs"] | None,
) -> Float[Array, "d runs"]:
    """From one unprojected iterate to the next: projecting first saves a pass over them."""
    rate = rule.rate(taken)
    slopes = rule.slopes((shrink * _feature_sum(weights * x)).ravel(), y.ravel())
    slopes = slopes if counts is None else slopes * counts.ravel()
    moves = stored((rate / len(x) * slopes).astype(x.dtype).reshape(len(x), 1, -1))
    kept = (shrink * (1 - rate * rule.l2)).astype(x.dtype)
    return kept * weights - short_sum(moves * x, 0)


def _shrink(rule: LinearSteps, weights: Float[Array, "d runs"]) -> Float[Array, " runs"]:
    shrink = rule.shrink(_feature_sum(jnp.square(weights)))
    return shrink if rule.ball is None else stored(shrink)


def _squared_distances(
    weights: Float[Array, "d runs"], shrink: Float[Array, " runs"], pairs: int
) -> Float[Array, " pairs"]:
    (u, v), (a, b) = ((each[..., :pairs], each[..., pairs : 2 * pairs]) for each in (weights, shrink))
    # a·u − b·v, in a form that is 0 for equal runs even if a product is fused into the sum.
    return _feature_sum(jnp.square(a * (u - v) + (a - b) * v))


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


def _counted_scan(step: Callable[[Array, Array], Any], start: Array, length: int) -> Any:
    """`lax.scan` over 0, …, length − 1, with no array of those numbers to read."""

    def counted(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Any]:
        state, output = step(*carry)
        return (state, carry[1] + 1), output

    (end, _), outputs = lax.scan(counted, (start, jnp.int32(0)), length=length)
    return end, outputs


def _side_by_side(train: Callable[..., Array], rule: LinearSteps, *data: Any) -> Array:
    """`train(rule, x, y, visits)`, with a rule for `vmap` that adds to the runs."""
    numbers, rest = eqx.partition(rule, eqx.is_array)

    def of_numbers(numbers: Any, *data: Any) -> Array:
        return train(eqx.combine(numbers, rest), *data)

    widening = jax.custom_batching.custom_vmap(of_numbers)
    widening.def_vmap(functools.partial(_widen, widening, of_numbers))
    return widening(numbers, *data)


def _widen(
    widening: Callable[..., Array],
    train: Callable[..., Array],
    trials: int,
    batched: list[Any],
    numbers: Any,
    *data: Any,
) -> tuple[Array, bool]:
    """The rule for `vmap`: one table of all the trials' rows, and all their runs side by side."""
    if any(jax.tree.leaves(batched[0])):  # each trial has settings of its own
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched)
        return jax.vmap(train, axes)(numbers, *data), True
    x, y, visits = jax.tree.map(
        lambda each, is_batched: each if is_batched else lax.broadcast(each, (trials,)),
        data,
        tuple(batched[1:]),
    )
    if batched[1] or batched[2]:
        first_rows = x.shape[1] * lax.iota(jnp.int32, trials)
        visits = visits._replace(rows=visits.rows + first_rows[:, None, None, None])
        x, y = lax.collapse(x, 0, 2), y.ravel()
    else:  # one table serves them all
        x, y = data[:2]
    visits = jax.tree.map(lambda each: lax.collapse(jnp.moveaxis(each, 0, -1), 2, 4), visits)
    result = widening(numbers, x, y, visits)
    return jnp.moveaxis(result.reshape(len(result), -1, trials), -1, 0), True
