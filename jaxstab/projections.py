"""Euclidean projections onto closed convex sets, for `GD` and `SGD`.

Each acts on all of a model's parameters as one vector. Any function from parameters to
parameters serves as a projection too.
"""

import abc
import math
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PyTree

from jaxstab import checks
from jaxstab.core.trees import squared_norm

__all__ = ["Ball", "Box", "L1Ball", "Projection", "Simplex"]


class Projection(eqx.Module):
    """Maps parameters to the nearest point of a closed convex set C: argmin ‖v − w‖₂ over v in C.

    Subclasses implement `__call__`, `support` and `largest_norm`.

    Attributes:
        sign_symmetric: Whether the set stays the same when any coordinate changes sign.

    Examples:
        >>> class UnitCube(js.projections.Projection):
        ...     def __call__(self, params):
        ...         return jax.tree.map(lambda w: jnp.clip(w, 0, 1), params)
        ...     def support(self, direction):
        ...         return jnp.maximum(direction, 0).sum()
        ...     def largest_norm(self, size):
        ...         return size**0.5
        >>> UnitCube()(jnp.array([-3.0, 4.0])).tolist()
        [0.0, 1.0]
    """

    sign_symmetric: ClassVar[bool] = False

    @abc.abstractmethod
    def __call__(self, params: PyTree) -> PyTree:
        """The nearest point of the set, as a pytree like `params`."""

    @abc.abstractmethod
    def support(self, direction: Float[Array, " d"]) -> Float[Array, ""]:
        """The largest value of direction·w over the set."""

    @abc.abstractmethod
    def largest_norm(self, size: int) -> float:
        """The largest Euclidean norm in the set, for `size` parameters."""


class Ball(Projection):
    """The projection onto ‖w‖₂ ≤ radius, which is w·min(1, radius/‖w‖₂).

    Args:
        radius: The largest Euclidean norm.

    Examples:
        >>> w = js.projections.Ball(1)(jnp.array([3.0, 4.0]))
        >>> [round(each, 4) for each in w.tolist()]
        [0.6, 0.8]
    """

    radius: float = 1.0
    sign_symmetric: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.radius = checks.real_number("radius", self.radius, above=0)

    def __call__(self, params: PyTree) -> PyTree:
        shrink = self.shrink(squared_norm(params))
        return jax.tree.map(lambda w: shrink.astype(w.dtype) * w, params)

    def shrink(self, square: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """The factor that projects a point with this squared norm."""
        outside = square > self.radius**2
        # The inner `where` keeps the gradient finite at w = 0.
        shrink = jnp.where(outside, self.radius * lax.rsqrt(jnp.where(outside, square, 1)), 1)
        # A norm that overflows would shrink w to 0 and so hide the blow-up.
        return jnp.where(jnp.isinf(square), jnp.nan, shrink)

    def support(self, direction: Float[Array, " d"]) -> Float[Array, ""]:
        return self.radius * jnp.linalg.norm(direction)

    def largest_norm(self, size: int) -> float:
        return self.radius


class Box(Projection):
    """The projection onto low ≤ wⱼ ≤ high for every j, which clips each entry.

    Args:
        low: The least value of an entry.
        high: The largest.

    Examples:
        >>> js.projections.Box(-1, 1)(jnp.array([0.5, 4.0])).tolist()
        [0.5, 1.0]
    """

    low: float = -1.0
    high: float = 1.0

    def __post_init__(self) -> None:
        self.low, self.high = checks.interval("Box(low, high)", (self.low, self.high))

    def __call__(self, params: PyTree) -> PyTree:
        return jax.tree.map(lambda w: jnp.clip(w, self.low, self.high), params)

    def support(self, direction: Float[Array, " d"]) -> Float[Array, ""]:
        return (direction * jnp.where(direction > 0, self.high, self.low)).sum()

    def largest_norm(self, size: int) -> float:
        return max(-self.low, self.high) * math.sqrt(size)


class Simplex(Projection):
    """The projection onto w ≥ 0 and Σwⱼ = total.

    It is max(wⱼ − θ, 0), with the θ that gives this sum.

    Args:
        total: The sum of the entries.

    Examples:
        >>> js.projections.Simplex()(jnp.array([1.0, 0.5, -1.0])).tolist()
        [0.75, 0.25, 0.0]
    """

    total: float = 1.0

    def __post_init__(self) -> None:
        self.total = checks.real_number("total", self.total, above=0)

    def __call__(self, params: PyTree) -> PyTree:
        import optax  # slow to import

        return optax.projections.projection_simplex(params, self.total)

    def support(self, direction: Float[Array, " d"]) -> Float[Array, ""]:
        return self.total * direction.max()

    def largest_norm(self, size: int) -> float:
        return self.total


class L1Ball(Projection):
    """The projection onto ‖w‖₁ ≤ radius.

    From outside, it moves every entry towards 0 by the same amount, and small ones end at 0.

    Args:
        radius: The largest sum of the entries' sizes.

    Examples:
        >>> js.projections.L1Ball(1)(jnp.array([-1.0, 0.5, 0.125])).tolist()
        [-0.75, 0.25, 0.0]
    """

    radius: float = 1.0
    sign_symmetric: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.radius = checks.real_number("radius", self.radius, above=0)

    def __call__(self, params: PyTree) -> PyTree:
        import optax

        return optax.projections.projection_l1_ball(params, self.radius)

    def support(self, direction: Float[Array, " d"]) -> Float[Array, ""]:
        return self.radius * jnp.abs(direction).max()

    def largest_norm(self, size: int) -> float:
        return self.radius
