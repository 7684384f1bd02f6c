"""What the kernels for linear SGD are given, and the rule for one step that they share."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped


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
    """

    rows: Int[Array, "steps batch_size runs"]
    weights: Float[Array, "steps batch_size runs"] | None = None


class LinearSteps(eqx.Module):
    """w ← Π(w − αₜ·(g + l2·w)) from w = 0, where Π is onto a ball or is nothing.

    Attributes:
        loss: Each row's loss, from its score and label. g is the gradient of a batch's mean.
    """

    loss: Callable[[Array, Array], Array]
    learning_rate: float | Callable[[Array], Array]
    l2: float
    ball: RoundConstraint | None

    def rate(self, taken: Int[Array, ""]) -> Float[Array, ""] | float:
        return self.learning_rate(taken) if callable(self.learning_rate) else self.learning_rate

    def slopes(self, scores: Float[Array, " m"], y: Shaped[Array, " m"]) -> Float[Array, " m"]:
        return jax.grad(lambda scores: self.loss(scores, y).sum())(scores)

    def shrink(self, square: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        if self.ball is None:
            return jnp.ones_like(square)
        return self.ball.shrink(square).astype(square.dtype)


def difference(a: Array, u: Array, b: Array, v: Array) -> Array:
    """a·u − b·v, in a form that is 0 for equal runs even if a product is fused into the sum."""
    return a * (u - v) + (a - b) * v
