"""What the kernels for linear models are given, and the rule for one step that they share.

Scores have their classes before their rows. A few classes on the last axis would leave most of a
machine vector empty, in the products and in the softmax.
"""

import contextlib
from collections.abc import Callable
from typing import NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jaxtyping import Array, Float, Int, PyTree, Shaped

from jaxstab.core.loss import Loss
from jaxstab.core.memo import cached_if_hashable
from jaxstab.core.overrides import has_users_class
from jaxstab.core.sizes import Count
from jaxstab.kernels.fusion import short_sum, stored
from jaxstab.losses import CrossEntropy, FunctionLoss

_SHORTEST_VECTORISED = 64  # a shorter loop is unrolled, and its exponentials are taken one by one
_MARKED_ROWS = 7919  # a prime, by which a trace shows the axis of the rows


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


def is_users(loss: Loss) -> bool:
    return isinstance(loss, FunctionLoss) or has_users_class(loss)


@cached_if_hashable
def mixes_rows(loss: Loss, *shapes: tuple[int, ...]) -> bool:
    """Whether a user's loss reads across its batch, for each of these shapes of a row's scores that
    it takes. The kernels would give it padding, or the rows of other runs."""
    found = []
    for shape in shapes if is_users(loss) else ():
        scores = jax.ShapeDtypeStruct((_MARKED_ROWS, *shape), jnp.float32)
        y = jax.ShapeDtypeStruct((_MARKED_ROWS,), jnp.int32)
        with contextlib.suppress(Exception):  # if it fails on real rows too, the step says why
            traced = jax.make_jaxpr(lambda scores, y: loss.of_score(scores, y))(scores, y)
            found.append(_crosses_rows(traced.jaxpr))
    return bool(found) and all(found)


def _crosses_rows(jaxpr: core.Jaxpr) -> bool:
    def axes(variables: list) -> int:
        shapes = (getattr(each.aval, "shape", ()) for each in variables)
        return max((sum(size % _MARKED_ROWS == 0 for size in each) for each in shapes), default=0)

    return any(
        axes(step.outvars) < axes(step.invars)
        or (step.primitive.name.startswith(("cum", "sort")) and _along_rows(step))
        or any(map(_crosses_rows, core.jaxprs_in_params(step.params)))
        for step in jaxpr.eqns
    )


def _along_rows(step: core.JaxprEqn) -> bool:
    axis = step.params.get("axis", step.params.get("dimension"))
    return step.invars[0].aval.shape[axis] == _MARKED_ROWS  # type: ignore[attr-defined]


def as_parameters(weights: Float[Array, "columns *classes"], intercept: bool) -> PyTree:
    """The kernels take an intercept for the weight of a last feature of ones."""
    return (weights[:-1], weights[-1]) if intercept else weights


def difference(a: Array, u: Array, b: Array, v: Array) -> Array:
    """a·u − b·v, in a form that is 0 for equal runs even if a product is fused into the sum."""
    return a * (u - v) + (a - b) * v
