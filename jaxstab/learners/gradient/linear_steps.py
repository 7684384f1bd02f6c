"""What the kernels for linear models are given, and the rule for one step that they share.

Scores have their classes before their rows. A few classes on the last axis would leave most of a
machine vector empty, in the products and in the softmax.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree, Shaped

from jaxstab.core.loss import Loss
from jaxstab.core.sizes import Count
from jaxstab.kernels.fusion import short_sum, stored
from jaxstab.losses import CrossEntropy

_SHORTEST_VECTORISED = 64  # a shorter loop is unrolled, and its exponentials are taken one by one


class RoundConstraint(Protocol):
    @property
    def radius(self) -> float: ...

    def shrink(self, square: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """The factor that projects a point with this squared norm."""


class Visits(NamedTuple):
    """The rows that each run reads at each step.

    Attributes:
        rows: Positions in the table.
        weights: What each of those rows' losses is multiplied by, if anything.
        steps: How many of the steps are taken.
    """

    rows: Int[Array, "steps batch_size runs"]
    weights: Float[Array, "steps batch_size runs"] | None
    steps: Count


class LinearSteps(eqx.Module):
    """w ← Π(w − αₜ·(g + l2·w)) from w = 0, where Π is onto a ball or is nothing.

    Attributes:
        loss: g is the gradient of its mean over a batch.
        classes: The shape of a row's scores.
    """

    loss: Loss
    learning_rate: float | Callable[[Array], Array]
    l2: float
    ball: RoundConstraint | None
    classes: tuple[int, ...] = eqx.field(static=True)

    def rate(self, taken: Int[Array, ""]) -> Float[Array, ""] | float:
        return self.learning_rate(taken) if callable(self.learning_rate) else self.learning_rate

    def slopes(
        self, scores: Float[Array, "*batch #classes m"], y: Shaped[Array, "*batch m"]
    ) -> Float[Array, "*batch #classes m"]:
        """The derivative of each row's loss by each of its scores."""
        if self.classes and type(self.loss) is CrossEntropy and self.loss.ignore is None:
            axis = scores.ndim - 2
            behind = scores - stored(scores.max(axis))[..., None, :]
            flat = stored(behind).ravel() if scores.shape[-1] < _SHORTEST_VECTORISED else behind
            odds = stored(jnp.exp(flat)).reshape(scores.shape)
            inverse = stored(1 / short_sum(odds, axis))[..., None, :]
            labels = lax.broadcasted_iota(jnp.int32, scores.shape, axis) == y[..., None, :]
            return odds * inverse - labels

        def total(scores: Array) -> Array:
            by_row = scores.swapaxes(-1, -2) if self.classes else scores
            return self.loss.of_score(by_row.reshape(-1, *self.classes), y.ravel()).sum()

        return jax.grad(total)(scores)

    def shrink(self, square: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        if self.ball is None:
            return jnp.ones_like(square)
        return self.ball.shrink(square).astype(square.dtype)


def as_parameters(weights: Float[Array, "columns *classes"], intercept: bool) -> PyTree:
    """The kernels take an intercept for the weight of a last feature of ones."""
    return (weights[:-1], weights[-1]) if intercept else weights


def difference(a: Array, u: Array, b: Array, v: Array) -> Array:
    """a·u − b·v, in a form that is 0 for equal runs even if a product is fused into the sum."""
    return a * (u - v) + (a - b) * v
