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

from jaxstab.kernels.forms import on_accelerator
from jaxstab.kernels.fusion import lookup, short_sum, stored
from jaxstab.kernels.linear_steps import LinearSteps, Visits, difference

_VALUES_PER_BLOCK = 512  # of one run's rows that are gathered and transposed together
_LONGEST_FUSED_SUM = 32  # XLA splits a longer one into kernels that store every term


class _Iterates(NamedTuple):
    """Each run's w, as `shrink`·`weights`. Leaving that product to the next step saves a pass."""

    weights: Float[Array, "d runs"]
    shrink: Float[Array, " runs"]

    @classmethod
    def of(cls, rule: LinearSteps, weights: Float[Array, "d runs"]) -> "_Iterates":
        return cls(weights, rule.shrink(_feature_sum(jnp.square(weights))))

    def squared_distances(self, pairs: int) -> Float[Array, " pairs"]:
        (u, v), (a, b) = ((each[..., :pairs], each[..., pairs : 2 * pairs]) for each in self)
        return stored(_feature_sum(jnp.square(difference(a, u, b, v))))


def train(
    rule: LinearSteps, x: Float[Array, "n d"], y: Shaped[Array, " n"], visits: Visits
) -> tuple[Float[Array, "d runs"], Float[Array, " steps"]]:
    """The last iterates of one run or two, and how far apart they are after each step.

    XLA drops the work for the distances if no one reads them.
    """
    paired = visits.rows.shape[-1] == 2
    weights, distances = _side_by_side(functools.partial(_train, paired), rule, x, y, visits)
    return weights, distances[:, 0] if paired else jnp.zeros(len(visits.rows), x.dtype)


def _train(
    paired: bool, rule: LinearSteps, x: Float[Array, "n d"], y: Shaped[Array, " n"], visits: Visits
) -> tuple[Float[Array, "d runs"], Float[Array, "steps pairs"] | None]:
    """With `paired`, each run of the first half is compared with its partner in the second."""
    steps, batch_size, wanted = visits.rows.shape
    # Runs left over from whole vectors round differently, and equal runs must end equal.
    runs = 2 ** (wanted - 1).bit_length()
    size = min(steps, max(1, _VALUES_PER_BLOCK // (batch_size * x.shape[1])))
    blocks = -(-steps // size)
    padding = (0, -steps % size), (0, 0), (0, runs - wanted)
    padded = jax.tree.map(lambda each: stored(jnp.pad(each, padding).ravel()), visits)

    def run_block(iterates: _Iterates, block: Array) -> tuple[_Iterates, Array | None]:
        rows, counts = jax.tree.map(lambda a: a.reshape(-1, size, batch_size, runs)[block], padded)
        features = _runs_last(lookup(x, rows.ravel()).reshape(-1, runs, x.shape[1]))
        labels = stored(lookup(y, rows.ravel())).reshape(rows.shape)

        def step(iterates: _Iterates, within: Array) -> tuple[_Iterates, Array | None]:
            taken = block * size + within
            batch = lax.dynamic_slice_in_dim(features, within * batch_size, batch_size)
            of_rows = jax.tree.map(lambda each: each[within], (labels, counts))
            moved = _step(rule, taken, iterates, batch, *of_rows)
            moved = jnp.where(taken < steps, moved, iterates.weights) if steps % size else moved
            iterates = _Iterates.of(rule, moved)
            return iterates, iterates.squared_distances(wanted // 2) if paired else None

        return _counted_scan(step, iterates, size)

    start = _Iterates(jnp.zeros((x.shape[1], runs), x.dtype), jnp.ones(runs, x.dtype))
    end, squares = _counted_scan(run_block, start, blocks)
    distances = jnp.sqrt(lax.collapse(squares, 0, 2)[:steps]) if paired else None
    return stored(end.weights * end.shrink)[:, :wanted], distances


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
    """`train(rule, x, y, visits)`, with a rule for `vmap` that adds to the runs."""
    numbers, rest = eqx.partition(rule, eqx.is_array)

    def of_numbers(numbers: Any, *data: Any) -> PyTree:
        return train(eqx.combine(numbers, rest), *data)

    widening = jax.custom_batching.custom_vmap(of_numbers)
    widening.def_vmap(functools.partial(_widen, widening, of_numbers))
    return widening(numbers, *data)


def _widen(
    widening: Callable[..., PyTree],
    train: Callable[..., PyTree],
    trials: int,
    batched: list[Any],
    numbers: Any,
    *data: Any,
) -> tuple[PyTree, PyTree]:
    """The rule for `vmap`: one table of all the trials' rows, and all their runs side by side."""
    if any(jax.tree.leaves(batched[0])):  # each trial has settings of its own
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched)
        return _all_batched(jax.vmap(train, axes)(numbers, *data))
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

    def by_trial(result: Array) -> Array:
        return jnp.moveaxis(result.reshape(len(result), -1, trials), -1, 0)

    return _all_batched(jax.tree.map(by_trial, widening(numbers, x, y, visits)))


def _all_batched(results: PyTree) -> tuple[PyTree, PyTree]:
    return results, jax.tree.map(lambda _: True, results)
