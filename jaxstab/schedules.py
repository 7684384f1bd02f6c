"""Step sizes for `GD` and `SGD`, as functions of the number of steps already taken.

Any optax schedule serves as well. These have the advantage that a new `rate` needs no compiling.
"""

import abc

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxstab import checks

__all__ = ["InverseSqrt", "InverseTime", "Schedule"]


class Schedule(eqx.Module):
    """A step size that starts at `rate`. Subclasses implement `__call__`.

    Args:
        rate: The size of the first step.

    Examples:
        >>> class Halving(js.schedules.Schedule):
        ...     def __call__(self, taken):
        ...         return self.rate * 0.5**taken
        >>> [Halving(1.0)(taken) for taken in range(3)]
        [1.0, 0.5, 0.25]
    """

    rate: float

    def __post_init__(self) -> None:
        self.rate = checks.real_number("rate", self.rate, least=0)

    @abc.abstractmethod
    def __call__(self, taken: Int[Array, ""]) -> Float[Array, ""]:
        """The size of the next step, once `taken` steps have been taken."""


class InverseTime(Schedule):
    """The step size αₜ = rate/t, for t = 1, 2, ….

    This is the decay that `bounds.sgd_nonconvex` needs.

    Args:
        rate: The size of the first step.

    Examples:
        >>> [js.schedules.InverseTime(6)(taken) for taken in range(4)]
        [6.0, 3.0, 2.0, 1.5]
    """

    def __call__(self, taken: Int[Array, ""]) -> Float[Array, ""]:
        return self.rate / (taken + 1.0)


class InverseSqrt(Schedule):
    """The step size αₜ = rate/√t, for t = 1, 2, ….

    Args:
        rate: The size of the first step.

    Examples:
        >>> round(float(js.schedules.InverseSqrt(6)(3)), 4)  # the fourth step
        3.0
    """

    def __call__(self, taken: Int[Array, ""]) -> Float[Array, ""]:
        return self.rate / jnp.sqrt(taken + 1.0)
