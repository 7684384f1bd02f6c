"""SGD on a linear model, a block of steps at a time, for a device that pays for each kernel.

Within a block, w stays in the span of its first value and the block's rows. Given their inner
products, the scores and the norm follow scalar recurrences, which fuse into one kernel. Another
then applies all of the block's steps to w.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, Shaped

from jaxstab.core import sizes
from jaxstab.kernels import passes
from jaxstab.kernels.fusion import lookup, stored
from jaxstab.learners.gradient.linear_steps import LinearSteps, Visits, difference

_ROWS_PER_BLOCK = 16  # the recurrences grow with its square
_MOST_CANCELLATION = 16  # how far a squared norm may lie below the terms that it is made of

_Number = Float[Array, "1"]  # shaped like a row's score, since XLA stops fusing at a reshape


def serves(batch_size: int) -> bool:
    return 2 * batch_size <= _ROWS_PER_BLOCK and passes.in_first_pass()


def train(
    rule: LinearSteps, x: Float[Array, "n d"], y: Shaped[Array, " n"], visits: Visits
) -> tuple[Float[Array, "d runs"], Float[Array, " steps"] | None]:
    """The last iterates, and how far the last run is from the first after each step.

    A trial in which the recurrences could lose accuracy is left to the second pass.
    """
    steps, batch_size, runs = visits.rows.shape
    size = min(steps, _ROWS_PER_BLOCK // batch_size)
    idle = -steps % size  # steps at a rate of 0 come first, where they leave w exactly 0

    def in_blocks(array: Array) -> Array:
        padded = jnp.concatenate([jnp.repeat(array[:1], idle, axis=0), array])
        return padded.reshape(-1, size * batch_size, runs).swapaxes(1, 2)

    def run_block(weights: Array, block: tuple[tuple, Array]) -> tuple[Array, Array]:
        (rows, counts), rates = block
        advance = jax.vmap(functools.partial(_advance, rule, x, y, rates))
        path = advance(weights, rows, counts)
        iterates = jnp.stack(path)
        shrink = _shrink(rule, iterates)
        gaps = difference(shrink[:, 0], iterates[:, 0], shrink[:, -1], iterates[:, -1])
        return path[-1], jnp.linalg.norm(gaps, axis=-1)

    rates = jnp.asarray(jax.vmap(rule.rate)(lax.iota(jnp.int32, steps)), x.dtype)
    rates = jnp.where(sizes.mask(visits.steps), rates, 0)
    blocks = jax.tree.map(in_blocks, visits[:2]), jnp.pad(rates, (idle, 0)).reshape(-1, size)
    weights, distances = lax.scan(run_block, jnp.zeros((runs, x.shape[1]), x.dtype), blocks)
    weights = stored(weights * _shrink(rule, weights))
    # A factor beyond ±1 would let the recurrences' rounding errors grow.
    passes.require(jnp.isfinite(weights).all() & (rates.max() * rule.l2 <= 2))
    return weights.T, distances.ravel()[idle:] if isinstance(visits.steps, int) else None


def _advance(
    rule: LinearSteps,
    x: Float[Array, "n d"],
    y: Shaped[Array, " n"],
    rates: Float[Array, " size"],
    weights: Float[Array, " d"],
    rows: Int[Array, " rows"],
    counts: Float[Array, " rows"] | None,
) -> list[Float[Array, " d"]]:
    """One run's unprojected iterates through a block."""
    inner = _inner_products(x, rows, weights)
    labels = [lookup(y, rows[i : i + 1]) for i in range(len(rows))]
    path = []
    # As arrays of their own. Joined into one, each would compute the recurrences again.
    for kept, moves in lax.optimization_barrier(_coefficients(rule, rates, inner, labels, counts)):
        weights = kept * weights - _total([move * lookup(x, rows[i]) for i, move in moves.items()])
        path.append(weights)
    return path


def _inner_products(
    x: Float[Array, "n d"], rows: Int[Array, " rows"], weights: Float[Array, " d"]
) -> dict[tuple[int, int], _Number]:
    """For each i ≤ j, of the rows and then w. Each pair looks its rows up, so none is stored."""

    def vectors(places: np.ndarray) -> Float[Array, "pairs d"]:
        found = lookup(x, lookup(rows, np.minimum(places, len(rows) - 1)))
        return jnp.where((places == len(rows))[:, None], weights, found)

    left, right = np.triu_indices(len(rows) + 1)
    products = stored((vectors(left) * vectors(right)).sum(1))
    pairs = zip(left.tolist(), right.tolist(), strict=True)
    return {pair: products[k : k + 1] for k, pair in enumerate(pairs)}


def _coefficients(
    rule: LinearSteps,
    rates: Float[Array, " size"],
    inner: dict[tuple[int, int], _Number],
    y: list[Shaped[Array, "1"]],
    counts: Float[Array, " rows"] | None,
) -> list[tuple[_Number, dict[int, _Number]]]:
    """For each step w ← kept·w − Σ moves[row]·x[row]. An invalid step makes the last `kept` NaN."""
    rows, batch_size = len(y), len(y) // len(rates)
    scores, square = [inner[row, rows] for row in range(rows)], inner[rows, rows]
    precision = jnp.finfo(square.dtype)
    coefficients, valid = [], jnp.bool_(True)
    for step in range(len(rates)):
        first, rate, shrink = step * batch_size, rates[step], rule.shrink(square)
        kept, moves = (shrink * (1 - rate * rule.l2)).astype(square.dtype), {}
        for row in range(first, first + batch_size):
            slope = rule.slopes(shrink * scores[row], y[row])
            slope = slope if counts is None else slope * counts[row]
            moves[row] = (rate / batch_size * slope).astype(square.dtype)
            valid &= jnp.isfinite(scores[row])
        coefficients.append((kept, moves))

        before, square = scores, kept * (kept * square)
        scores = before[:first] + [
            kept * before[row]
            - _total([move * inner[min(i, row), max(i, row)] for i, move in moves.items()])
            for row in range(first, rows)
        ]
        if rule.ball is not None:
            underflow = precision.tiny / precision.eps  # for a product that was flushed to 0
            terms = square + _total([m * (m * (inner[i, i] + underflow)) for i, m in moves.items()])
            square -= _total([move * (kept * before[i] + scores[i]) for i, move in moves.items()])
            valid &= terms <= _MOST_CANCELLATION * jnp.maximum(square, rule.ball.radius**2)
    return [*coefficients[:-1], (jnp.where(valid, kept, jnp.nan), moves)]


def _shrink(rule: LinearSteps, weights: Float[Array, "*runs d"]) -> Float[Array, "*runs 1"]:
    return rule.shrink(jnp.square(weights).sum(-1, keepdims=True))


def _total(terms: list[Array]) -> Array:
    return sum(terms[1:], terms[0])
