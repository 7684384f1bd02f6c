"""Inverses of positive definite matrices, without a library call for each matrix.

They come from Goodnight's sweep operator, written as one update of rank 1 for each pivot. With D
the diagonal of A, sweeping every pivot turns A into 2D − DA⁻¹D, whose rounding does not depend on
the scales of A's columns.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxstab.kernels.fusion import dot, lookup, short_sum, stored
from jaxstab.kernels.lanes import in_lanes

WIDEST_IN_LANES = 96
MOST_ROUNDING = 0.01  # of a solution's size
_SMALLEST_DIAGONAL = 1e-30  # whose terms have not underflowed
_BLOCK = 96  # pivots, whose updates are made by one matrix product


class Inverse(NamedTuple):
    """The inverse of a matrix A with diagonal D.

    Attributes:
        scaled: DA⁻¹D.
        scales: 1/D.
        is_accurate: Whether A is so far from singular that each step with this gains two digits.
    """

    scaled: Float[Array, "d d"]
    scales: Float[Array, " d"]
    is_accurate: Bool[Array, ""]

    @classmethod
    def of(cls, matrix: Float[Array, "d d"]) -> "Inverse":
        if len(matrix) <= WIDEST_IN_LANES:
            return cls(*in_lanes(_inverted_in_lanes, None, matrix))
        diagonal = _checked(_diagonal(matrix))
        scaled, roots = _reflected(_swept_in_blocks(matrix, diagonal), diagonal), diagonal**-0.5
        # Of so many eigenvalues, the sum would overstate the largest by far more than this does.
        norm = jnp.linalg.norm(roots[:, None] * scaled * roots)
        return cls(scaled, 1 / diagonal, jnp.finfo(norm.dtype).eps * norm <= MOST_ROUNDING)

    def times(self, vectors: Float[Array, "m d"]) -> Float[Array, "m d"]:
        vectors = stored(self.scales * vectors)
        if len(self.scales) <= WIDEST_IN_LANES:
            return self.scales * short_sum(self.scaled * vectors[:, None], 2)
        return self.scales * dot(vectors, self.scaled)


class Solved(NamedTuple):
    """A⁻¹b and b·A⁻¹b, and a limit on x·A⁻¹x, which is infinite unless A⁻¹ is accurate."""

    solution: Float[Array, " d"]
    energy: Float[Array, ""]
    leverage: Float[Array, ""]


def solve(
    entries: Float[Array, " entries"],
    places: Int[np.ndarray, "d d"],
    penalty: Float[Array, " d"],
    b: Float[Array, " d"],
    extents: Float[Array, " d"],
) -> Solved:
    """For A = entries[places] + diag(penalty), and |x| ≤ extents. It is quicker than `Inverse`."""
    d, count = len(b), len(entries)
    if d > WIDEST_IN_LANES:
        inverse = Inverse.of(lookup(entries, places) + jnp.diag(penalty))
        solution, inflation = inverse.times(b[None])[0], _diagonal(inverse.scaled) * inverse.scales
        leverage = _leverage(inflation, extents**2 * inverse.scales)
        return Solved(solution, (b * solution).sum(), leverage)
    bordered = np.pad(places, (0, 1))
    bordered[-1] = bordered[:, -1] = count + np.arange(d + 1)
    # One array each way, since each takes kernels of its own to be turned.
    given = jnp.concatenate([entries, b, jnp.zeros_like(b[:1]), extents])
    found = stored(in_lanes(functools.partial(_solved_in_lanes, bordered), penalty, given))
    return Solved(found[:d], found[d], found[d + 1])


def _solved_in_lanes(
    places: Int[np.ndarray, "d+1 d+1"], penalty: Array, given: Float[Array, "entries lanes"]
) -> Float[Array, "d+2 lanes"]:
    """Sweeping A within [[A, b], [b, 0]] leaves DA⁻¹b and −b·A⁻¹b in the last row."""
    diagonal = _checked(lookup(given, places.diagonal()[:-1]) + penalty[:, None])
    added = np.eye(len(places), dtype=bool)[..., None], jnp.pad(penalty, (0, 1))[:, None]
    swept = _swept(lookup(given, places) + jnp.where(*added, 0), diagonal)
    leverage = _leverage(
        2 - _diagonal(swept)[:-1] / diagonal, given[-len(penalty) :] ** 2 / diagonal
    )
    return jnp.concatenate([swept[-1, :-1] / diagonal, jnp.abs(swept[-1, -1:]), leverage[None]])


def _inverted_in_lanes(_: None, matrices: Float[Array, "d d lanes"]) -> tuple[Array, ...]:
    diagonal = _checked(_diagonal(matrices))
    swept = _swept(matrices, diagonal)
    return _reflected(swept, diagonal), 1 / diagonal, _is_accurate(2 - _diagonal(swept) / diagonal)


def _swept(
    matrices: Float[Array, "size size lanes"], diagonal: Float[Array, "pivots lanes"]
) -> Float[Array, "size size lanes"]:
    def sweep(pivot: Array, matrices: Array) -> Array:
        edge = stored(_edge(_at(matrices, pivot), pivot, diagonal))
        return matrices - edge[:, None] * edge

    return lax.fori_loop(0, len(diagonal), sweep, matrices)


def _swept_in_blocks(
    matrix: Float[Array, "d d"], diagonal: Float[Array, " d"]
) -> Float[Array, "d d"]:
    """The same updates, put off until a block of them is known."""

    def sweep_block(block: Array, matrix: Array) -> Array:
        def sweep(place: Array, edges: Array) -> Array:
            pivot = block * _BLOCK + place
            row = _at(matrix, pivot) - dot(_at(edges, pivot, 1), edges)
            edge = stored(_edge(row, pivot, diagonal))
            return lax.dynamic_update_index_in_dim(edges, edge, place, 0)

        pivots = jnp.minimum(_BLOCK, len(matrix) - block * _BLOCK)
        edges = lax.fori_loop(0, pivots, sweep, jnp.zeros_like(matrix[:_BLOCK]))
        return matrix - dot(stored(edges.T), edges)

    return lax.fori_loop(0, -(-len(matrix) // _BLOCK), sweep_block, matrix)


def _edge(row: Float[Array, "d *lanes"], pivot: Array, diagonal: Array) -> Float[Array, "d *lanes"]:
    """The vector whose square a pivot takes away. The root makes NaN of one that is negative."""
    is_pivot = lax.broadcasted_iota(pivot.dtype, row.shape, 0) == pivot
    return (row - jnp.where(is_pivot, _at(diagonal, pivot), 0)) * lax.rsqrt(_at(row, pivot))


def _reflected(swept: Float[Array, "d d *lanes"], diagonal: Array) -> Float[Array, "d d *lanes"]:
    rows, columns = (lax.broadcasted_iota(jnp.int32, swept.shape, axis) for axis in (0, 1))
    return jnp.where(rows == columns, 2 * diagonal, 0) - swept


def _is_accurate(inflation: Float[Array, "d *lanes"]) -> Bool[Array, "*lanes"]:
    """From the diagonal of DA⁻¹. Each entry is at least 1, and their sum bounds the norm."""
    total = short_sum(jnp.where(inflation > 0.5, inflation, jnp.inf), 0)
    return jnp.finfo(inflation.dtype).eps * total <= MOST_ROUNDING


def _leverage(inflation: Float[Array, "d *lanes"], squares: Array) -> Float[Array, "*lanes"]:
    limit = jnp.square(short_sum(jnp.sqrt(inflation * squares), 0))
    return jnp.where(_is_accurate(inflation), limit, jnp.inf)


def _checked(diagonal: Array) -> Array:
    return jnp.where(diagonal > _SMALLEST_DIAGONAL, diagonal, jnp.nan)


def _diagonal(matrices: Float[Array, "d d *lanes"]) -> Float[Array, "d *lanes"]:
    return lax.slice_in_dim(lax.collapse(matrices, 0, 2), 0, None, len(matrices) + 1)


def _at(array: Array, index: Array, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(array, index, axis, False, allow_negative_indices=False)
