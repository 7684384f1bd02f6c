"""Least squares that resolves every column, whatever its scale beside the others."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxstab.kernels.fusion import dot

Matrix = Float[Array, "n d"]
Labels = Float[Array, "n m"]
Weights = Float[Array, "d m"]

_DIGITS_AT_STAKE = 1e-5  # the rounding of the largest column, as a share of the smallest


def solve(
    x: Matrix,
    y: Float[Array, "n *label"],
    penalty: float | Array = 0.0,
    offsets: Float[Array, " d"] | float = 0.0,
) -> Array:
    """The shortest minimiser of ‖xw − y‖² + penalty·‖w‖², without squaring the condition number.

    `offsets` are the norms of what centring took from the columns. Their rounding is still there,
    and must not tell apart columns that repeat one another, as °C and °F do.
    """
    penalty, offsets = jnp.asarray(penalty, x.dtype), jnp.where(x.any(0), offsets / 4, 0)
    w = _solve(x, y.reshape(len(y), -1), penalty, offsets.astype(x.dtype))
    return w.reshape(-1, *y.shape[1:])


def gram_solution(x: Matrix, b: Float[Array, " d"]) -> Float[Array, " d"]:
    """A solution of xᵀx·w = b, whatever the columns' scales, and even if they repeat."""
    norms = _divisor(_norms(x))
    _, sizes, vt = jnp.linalg.svd(x / norms, full_matrices=False)
    return dot(jnp.where(_above_rounding(sizes), dot(vt, b / norms) / sizes**2, 0), vt) / norms


@jax.custom_jvp
def _solve(x: Matrix, y: Labels, penalty: Array, offsets: Array) -> Weights:
    norms = _norms(x)
    smallest = jnp.hypot(norms, jnp.sqrt(penalty)).min(where=norms > 0, initial=jnp.inf)
    plain, sizes = _by_svd(x, y, penalty, offsets)
    eps, largest = jnp.finfo(x.dtype).eps, jnp.maximum(norms, offsets).max(initial=0)
    # Scales that are only somewhat uneven matter too, if the columns also nearly repeat.
    near_singular = eps * largest > 100 * _DIGITS_AT_STAKE * jnp.hypot(sizes[-1], jnp.sqrt(penalty))
    # Centred wide rows are always singular and cost d³ there, so only larger offsets count.
    far, near = (largest, norms.max()) if len(x) <= len(norms) else (norms.max(initial=0), largest)
    uneven = (eps * far > _DIGITS_AT_STAKE * smallest) | (near_singular & (near > 8 * smallest))
    # Under vmap a cond would compute both sides. This loop runs only if some trial needs it.
    return lax.while_loop(
        lambda state: state[0],
        lambda state: (jnp.bool_(False), _on_even_scales(x, y, penalty, offsets)),
        (uneven, plain),
    )[1]


@_solve.defjvp
def _solve_jvp(given: tuple, tangents: tuple) -> tuple[Weights, Weights]:
    return _solve(*given), jax.jvp(_plain, given, tangents)[1]


def _plain(
    x: Matrix, y: Array, penalty: Array | float = 0.0, offsets: Array | float = 0.0
) -> Array:
    return _by_svd(x, y, penalty, offsets)[0]


def _by_svd(
    x: Matrix, y: Array, penalty: Array | float, offsets: Array | float
) -> tuple[Array, Array]:
    """The solution, and the singular values."""
    u, sizes, vt = jnp.linalg.svd(x, full_matrices=False)
    gains = jnp.where(_above_rounding(sizes, offsets), sizes / (sizes**2 + penalty), 0)
    return dot(vt.T * gains, dot(u.T, y)), sizes


def _on_even_scales(x: Matrix, y: Labels, penalty: Array, offsets: Array) -> Weights:
    """Decide the rank with all columns brought to one scale; measure ‖w‖ on the scales given."""
    scales = _divisor(jnp.hypot(jnp.maximum(_norms(x), offsets), jnp.sqrt(penalty)))
    u, sizes, vt = jnp.linalg.svd(x / scales, full_matrices=False)
    real = _above_rounding(sizes, offsets / scales)
    basis = vt.T * real
    # What changes no prediction. Rounding in it is cleared, since the scales would magnify that.
    idle = jnp.eye(len(scales), dtype=x.dtype) - dot(basis, basis.T)
    idle = _echelon(idle, len(scales) - real.sum(), scales)
    idle = jnp.where(jnp.abs(idle) > 64 * jnp.finfo(x.dtype).eps, idle, 0) / scales[:, None]
    idle /= _divisor(_norms(idle))
    directions = basis / scales[:, None]
    directions -= dot(idle, _cleared_solution(idle, directions))
    stacked = jnp.concatenate([jnp.diag(jnp.where(real, sizes, 1)), jnp.sqrt(penalty) * directions])
    aims = jnp.pad(dot((u * real).T, y), ((0, len(scales)), (0, 0)))
    return dot(directions, _plain(stacked, aims))


def _echelon(projector: Float[Array, "d d"], rank: Array, scales: Array) -> Float[Array, "d d"]:
    """Cholesky's factor: just `rank` columns, since any more would span their rounding as well.

    Small scales are pivots first, so that the columns stay apart when divided by the scales.
    """

    def eliminate(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, factor = state
        left = jnp.diagonal(rest)
        pivot = jnp.where(left > left.max() / 64, jnp.sqrt(left) / scales, 0).argmax()
        column = rest[pivot] * lax.rsqrt(left[pivot])
        return rest - jnp.outer(column, column), factor.at[step].set(column)

    return lax.fori_loop(0, rank, eliminate, (projector, jnp.zeros_like(projector)))[1].T


def _cleared_solution(x: Matrix, y: Array) -> Array:
    """Least squares for columns that repeat one another to far fewer digits than they have."""
    u, sizes, vt = jnp.linalg.svd(x, full_matrices=False)
    real = sizes > jnp.sqrt(jnp.finfo(x.dtype).eps) * sizes[0]
    inverse = dot(vt.T * jnp.where(real, 1 / sizes, 0), u.T)
    noise = 64 * jnp.finfo(x.dtype).eps * jnp.abs(inverse).max()
    return dot(jnp.where(jnp.abs(inverse) > noise, inverse, 0), y)


def _norms(x: Matrix) -> Float[Array, " d"]:
    """Of the columns, without squaring what may overflow."""
    largest = _divisor(jnp.abs(x).max(0))
    return largest * jnp.sqrt(jnp.square(x / largest).sum(0))


def _divisor(norms: Array) -> Array:
    return jnp.where(norms > 0, norms, 1)


def _above_rounding(sizes: Array, offsets: Array | float = 0.0) -> Array:
    return sizes > 4 * jnp.finfo(sizes.dtype).eps * jnp.maximum(sizes[0], offsets).max()
