"""Conjugate gradients for a positive definite system, which give up if inverting it is quicker."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxstab.kernels.fusion import stored
from jaxstab.kernels.inverse import Inverse
from jaxstab.kernels.lanes import any_trial
from jaxstab.tracing import on_accelerator

Vectors = Float[Array, "m size"]  # which count as one vector

_HEAD_START = 100  # a digit of the residual, squared


class Preconditioner(NamedTuple):
    """The inverse of a matrix near the system's if one `exists`, and until then only its scales.

    `renewed` makes another if that `is_due`.
    """

    inverse: Inverse
    exists: Bool[Array, ""]
    is_due: Bool[Array, ""]

    @classmethod
    def diagonal(
        cls, scales: Float[Array, " size"], is_due: Array | bool, renewable: bool = True
    ) -> "Preconditioner":
        """An accelerator inverts at once, since it multiplies far faster than it reads memory."""
        matrix = jnp.zeros(2 * scales.shape if renewable else (0, 0), scales.dtype)
        blank = Inverse(matrix, scales, jnp.bool_(False))
        return cls(blank, jnp.bool_(False), jnp.bool_(is_due | on_accelerator()))

    def renewed(self, matrix: Callable[[], Float[Array, "size size"]]) -> "Preconditioner":
        def inverted() -> Inverse:
            choose = functools.partial(jnp.where, self.is_due)
            return jax.tree.map(choose, Inverse.of(matrix()), self.inverse)

        inverse = lax.cond(any_trial(self.is_due), inverted, lambda: self.inverse)
        return Preconditioner(inverse, self.exists | self.is_due, jnp.bool_(False))

    def times(self, vectors: Vectors) -> Vectors:
        if not self.inverse.scaled.size:
            return self.inverse.scales * vectors
        return lax.cond(self.exists, self.inverse.times, lambda v: self.inverse.scales * v, vectors)

    def size(self, residual: Vectors) -> Float[Array, ""]:
        """Its squared norm, with all the unknowns on one scale."""
        return (self.inverse.scales * jnp.square(residual)).sum()


class _State(NamedTuple):
    solution: Vectors
    residual: Vectors
    direction: Vectors
    steepness: Float[Array, ""]
    least: Float[Array, ""]  # of the residual's sizes so far
    allowed: Float[Array, ""]


def solve(
    times: Callable[[Vectors], Vectors],
    b: Vectors,
    suffices: Callable[[Vectors, Vectors], Bool[Array, ""]],
    preconditioner: Preconditioner,
    patience: float | Float[Array, ""] = 1,
) -> tuple[Vectors, Vectors, Preconditioner]:
    """Solve times(z) = b, until `suffices(z, residual)` or until the residual falls too slowly.

    With more `patience` it may fall that many times more slowly.

    Returns:
        z, its residual, and the preconditioner, which `is_due` unless z suffices.
    """
    # Forming and inverting a matrix takes as long as size/3 steps, and gives all seven digits.
    decay = 0.01 ** (1 / (patience * (3 + b.shape[1] / 20)))

    def advance(state: _State) -> _State:
        scaled = preconditioner.times(state.residual)
        steepness = (state.residual * scaled).sum()
        direction = stored(scaled + steepness / state.steepness * state.direction)
        image = stored(times(direction))
        length = steepness / (direction * image).sum()
        solution, residual = state.solution + length * direction, state.residual - length * image
        least = jnp.minimum(state.least, preconditioner.size(residual))
        return _State(solution, residual, direction, steepness, least, decay * state.allowed)

    zeros, size = jnp.zeros_like(b), preconditioner.size(b)
    end = lax.while_loop(
        lambda state: ~suffices(state.solution, state.residual) & (state.least < state.allowed),
        advance,
        _State(zeros, b, zeros, jnp.full_like(size, jnp.inf), size, _HEAD_START * size),
    )
    is_due = ~suffices(end.solution, end.residual)
    return end.solution, end.residual, preconditioner._replace(is_due=is_due)
