"""SGD on a narrow linear model, with many runs side by side in each machine vector.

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
from jaxtyping import Array, Float, Int, Shaped

from jaxstab.kernels.fusion import lookup, short_sum, stored

_VALUES_PER_BLOCK = 512  # of one run's rows that are gathered and transposed together


class LinearSteps(eqx.Module):
    """w ← Π(w − αₜ·g) from w = 0, where Π is onto a ball or is nothing.

    Attributes:
        loss: Each row's loss, from its score and label.
        shrink: The factor that projects a point with a given squared norm.
    """

    loss: Callable[[Array, Array], Array]
    learning_rate: float | Callable[[Array], Array]
    l2: float
    shrink: Callable[[Array], Array] | None

    def __call__(
        self,
        x: Float[Array, "n d"],
        y: Shaped[Array, " n"],
        visits: Int[Array, "steps batch_size runs"],
    ) -> Float[Array, "d runs"]:
        """The last iterate of each run, given the rows that it reads at each step."""
        numbers, rest = eqx.partition(self, eqx.is_array)

        def train(numbers: Any, *data: Array) -> Array:
            return eqx.combine(numbers, rest)._train(*data)

        widening = jax.custom_batching.custom_vmap(train)
        widening.def_vmap(functools.partial(_widen, widening, train))
        return widening(numbers, x, y, visits)

    def _train(self, x: Array, y: Array, visits: Array) -> Array:
        steps, batch_size, wanted = visits.shape
        # Runs left over from whole vectors round differently, and equal runs must end equal.
        runs = 2 ** (wanted - 1).bit_length()
        size = min(steps, max(1, _VALUES_PER_BLOCK // (batch_size * x.shape[1])))
        padded = stored(jnp.pad(visits, ((0, -steps % size), (0, 0), (0, runs - wanted))).ravel())

        def run_block(block: Array, weights: Array) -> Array:
            rows = padded.reshape(-1, size, batch_size, runs)[block]
            features = stored(
                stored(lookup(x, rows.ravel())).reshape(*rows.shape, -1).swapaxes(2, 3).ravel()
            )
            features, labels = (
                features.reshape(size, batch_size, -1, runs),
                stored(lookup(y, rows.ravel())).reshape(rows.shape),
            )

            def step(within: Array, weights: Array) -> Array:
                taken = block * size + within
                moved = self._step(taken, weights, features[within], labels[within])
                return jnp.where(taken < steps, moved, weights) if steps % size else moved

            return lax.fori_loop(0, size, step, weights)

        start = jnp.zeros((x.shape[1], runs), x.dtype)
        weights = lax.fori_loop(0, -(-steps // size), run_block, start)
        return stored(weights * self._shrink(weights))[:, :wanted]

    def _step(
        self,
        taken: Int[Array, ""],
        weights: Float[Array, "d runs"],
        x: Float[Array, "batch_size d runs"],
        y: Shaped[Array, "batch_size runs"],
    ) -> Float[Array, "d runs"]:
        """From one unprojected iterate to the next: projecting first saves a pass over them."""
        rate = self.learning_rate(taken) if callable(self.learning_rate) else self.learning_rate
        shrink = self._shrink(weights)
        scores = (shrink * short_sum(weights * x, 1)).ravel()
        slopes = jax.grad(lambda scores: self.loss(scores, y.ravel()).sum())(scores)
        moves = stored((rate / len(x) * slopes).astype(x.dtype).reshape(len(x), 1, -1))
        kept = (shrink * (1 - rate * self.l2)).astype(x.dtype)
        return kept * weights - short_sum(moves * x, 0)

    def _shrink(self, weights: Float[Array, "d runs"]) -> Float[Array, " runs"]:
        if self.shrink is None:
            return jnp.ones(weights.shape[1], weights.dtype)
        return stored(self.shrink(short_sum(jnp.square(weights), 0)).astype(weights.dtype))


def _widen(
    widening: Callable[..., Array],
    train: Callable[..., Array],
    trials: int,
    batched: list[Any],
    numbers: Any,
    *data: Array,
) -> tuple[Array, bool]:
    """The rule for `vmap`: one table of all the trials' rows, and all their runs side by side."""
    if any(jax.tree.leaves(batched[0])):  # each trial has settings of its own
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched)
        return jax.vmap(train, axes)(numbers, *data), True
    x, y, visits = (
        array if is_batched else jnp.broadcast_to(array, (trials, *array.shape))
        for array, is_batched in zip(data, batched[1:], strict=True)
    )
    if batched[1] or batched[2]:
        visits = visits + x.shape[1] * lax.iota(jnp.int32, trials)[:, None, None, None]
        x, y = lax.collapse(x, 0, 2), y.ravel()
    else:  # one table serves them all
        x, y = data[:2]
    weights = widening(numbers, x, y, lax.collapse(jnp.moveaxis(visits, 0, -1), 2, 4))
    return jnp.moveaxis(weights.reshape(len(weights), -1, trials), -1, 0), True
