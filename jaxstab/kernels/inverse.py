"""Inverses of small positive definite matrices, without a library call for each matrix."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxstab.kernels.fusion import short_sum, stored
from jaxstab.kernels.lanes import in_lanes

WIDEST_IN_LANES = 96
_MOST_ROUNDING = 0.01  # of a solution's size
_SMALLEST_DIAGONAL = 1e-30  # whose terms have not underflowed


class Inverse(NamedTuple):
    """The inverse of a matrix A, as that of A scaled to a diagonal of ones."""

    scaled: Float[Array, "d d"]
    scales: Float[Array, " d"]

    @classmethod
    def of(cls, matrix: Float[Array, "d d"]) -> "Inverse":
        diagonal = stored(jnp.diagonal(matrix))
        scales = stored(jnp.where(diagonal > _SMALLEST_DIAGONAL, lax.rsqrt(diagonal), jnp.nan))
        scaled = matrix * scales[:, None] * scales
        if len(matrix) <= WIDEST_IN_LANES:
            return cls(in_lanes(_swept, None, scaled), scales)
        factor = jax.scipy.linalg.cho_factor(scaled)
        return cls(
            jax.scipy.linalg.cho_solve(factor, jnp.eye(len(matrix), dtype=scales.dtype)), scales
        )

    def times(self, vectors: Float[Array, "m d"]) -> Float[Array, "m d"]:
        return self.scales * short_sum(self.scaled * stored(self.scales * vectors)[:, None], 2)

    def diagonal(self) -> Float[Array, " d"]:
        return jnp.diagonal(self.scaled) * self.scales**2

    def is_accurate(self) -> Bool[Array, ""]:
        """Whether A is so far from singular that each step with this inverse gains two digits."""
        inflation = jnp.diagonal(self.scaled)  # each is at least 1, and their sum bounds the norm
        rounding = jnp.finfo(inflation.dtype).eps * inflation.sum()
        return (inflation > 0.5).all() & (rounding <= _MOST_ROUNDING)


def _swept(_: None, matrices: Float[Array, "d d lanes"]) -> Float[Array, "d d lanes"]:
    """Goodnight's sweep operator on each pivot in turn, written as one update of rank 1."""
    places = lax.iota(jnp.int32, len(matrices))[:, None]

    def sweep(pivot: Array, matrices: Array) -> Array:
        row = matrices[pivot]
        # A pivot that is not positive would otherwise leave no trace in the result.
        edge = stored((row - (places == pivot)) * lax.rsqrt(row[pivot]))
        return matrices - edge[:, None] * edge

    swept = lax.fori_loop(0, len(matrices), sweep, matrices)
    return 2 * jnp.eye(len(swept), dtype=swept.dtype)[..., None] - swept
