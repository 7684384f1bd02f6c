"""The first pass's way to least squares and to logistic regression, by small linear systems.

Normal equations square the condition number. So each step here corrects by the residual on the rows
themselves, and a trial whose steps do not shrink quickly is left to the second pass.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxstab.kernels import passes
from jaxstab.kernels.design import Regressors
from jaxstab.kernels.fusion import short_sum, stored
from jaxstab.kernels.inverse import MOST_ROUNDING, Inverse, solve
from jaxstab.kernels.lanes import any_trial

Vector = Float[Array, " d"]
PerRow = Float[Array, " n"]
Scalar = Float[Array, ""]

MOST_STEPS, _LONGEST = 32, 3
_NEAR = 0.5  # a change of any score, within which the curvature changes by under e^0.5


def least_squares(
    design: Regressors, y: Float[Array, "m n"], weights: PerRow | None, penalty: Vector
) -> Float[Array, "m d"]:
    """Minimise Σ weightsᵢ·(xᵢ·w − yᵢ)² + Σ penaltyⱼ·wⱼ², for each of m sets of labels."""
    inverse = Inverse.of(design.gram(weights) + _diagonal_matrix(penalty))
    counts = 1 if weights is None else weights
    first = stored(inverse.times(design.pulled(counts * y)))
    residual = design.pulled(counts * (y - design.scores(first))) - penalty * first
    correction = stored(inverse.times(residual))
    passes.require(inverse.is_accurate & is_small(correction, first, lax.rsqrt(inverse.scales)))
    return stored(first + correction)


def dual_least_squares(
    x: Float[Array, "n d"], y: Float[Array, "m n"], penalty: PerRow, null: PerRow | None
) -> Float[Array, "m d"]:
    """The same with no more rows than columns, through the rows' inner products.

    The penalty is one number, but for rows of zeros, which may have any. If x and y were centred,
    `null` is the unit vector that was taken out.
    """
    design = Regressors.own(x.T)
    inverse = Inverse.of(dual_matrix(design.gram(None), penalty, null))
    duals = stored(inverse.times(y))
    first = design.scores(duals)
    correction = design.scores(inverse.times(y - design.pulled(first) - penalty * duals))
    passes.require(inverse.is_accurate & is_small(correction, first, 1))
    return stored(first + correction)


def dual_matrix(
    products: Float[Array, "n n"], penalty: PerRow, null: PerRow | None
) -> Float[Array, "n n"]:
    """The rows' products and the penalty, with a typical eigenvalue for the direction `null`."""
    if null is not None:
        products += jnp.trace(products) / len(products) * null[:, None] * null
    return products + _diagonal_matrix(penalty)


def is_small(
    correction: Float[Array, "m d"], solution: Float[Array, "m d"], norms: Vector | float
) -> Bool[Array, ""]:
    """Given the columns' norms. The error that a correction leaves is about its square."""
    spare = jnp.finfo(solution.dtype).eps ** 0.5 * jnp.abs(solution) - jnp.abs(correction)
    total = short_sum(stored(norms * spare), 1)
    return ((total >= 0) & (total < jnp.inf)).all()


def logistic(
    design: Regressors, y: PerRow, mass: PerRow, l2: Vector, goal: float, start: Vector | None
) -> Vector:
    """Minimise Σ massᵢ·logistic(xᵢ·w, yᵢ) + Σ l2ⱼ·wⱼ²/2, to a certified gap of `goal`."""
    w, gap = _newton(design, y, mass, l2, goal, jnp.zeros_like(l2) if start is None else start)
    passes.require(gap <= goal)
    return w


def least_logistic_loss(design: Regressors, y: PerRow, mass: PerRow, goal: float | Array) -> Scalar:
    """The infimum with no penalty, or a little less. It is 0 if a plane separates the classes."""
    zeros = jnp.zeros_like(design.extents)
    w, gap = _newton(design, y, mass, zeros, goal, zeros, until_separated=True)
    passes.require(gap <= goal)
    loss = (mass * jax.nn.softplus((1 - 2 * y) * design.scores(w[None])[0])).sum()
    return jnp.where(gap == -jnp.inf, 0, loss - goal)


@functools.partial(jax.jit, static_argnames="until_separated")
def _newton(
    design: Regressors,
    y: PerRow,
    mass: PerRow,
    l2: Vector,
    goal: float | Array,
    start: Vector,
    until_separated: bool = False,
) -> tuple[Vector, Scalar]:
    """A point and its certified gap, which is −∞ if it was to separate the classes and does."""
    signs = 1 - 2 * y

    def scores(w: Vector) -> PerRow:
        return design.scores(w[None])[0]

    def advance(state: tuple[Array, Vector, Scalar]) -> tuple[Array, Vector, Scalar]:
        taken, w, gap = state
        margins = stored(signs * scores(w))
        wrong = stored(jax.nn.sigmoid(margins))
        slope = design.pulled((mass * signs * wrong)[None])[0] + l2 * w
        gram = design.packed_gram(mass * wrong * (1 - wrong))
        step, energy, leverage = solve(*gram, l2, slope, design.extents)
        after = gap_after(energy, jnp.sqrt(leverage * energy))
        # The objective falls at the rate `energy` where the step starts, and where it ends by what
        # the Hessian did not foresee. The secant through these finds its least value.
        moves = stored(signs * scores(step))
        unforeseen = jax.nn.sigmoid(margins - moves) - wrong + wrong * (1 - wrong) * moves
        fall = stored(mass * unforeseen * moves).sum()
        best = energy / jnp.maximum(energy - fall, energy / _LONGEST)
        moved = w - jnp.where(after > goal, best, 1) * step
        if until_separated:
            rounding = 64 * jnp.finfo(w.dtype).eps * (design.extents * jnp.abs(moved)).sum()
            separates = ((signs * scores(moved) < -rounding) | (mass == 0)).all()
            after = jnp.where(separates, -jnp.inf, after)
        return taken + 1, jnp.where(gap > goal, moved, w), jnp.where(gap > goal, after, gap)

    return lax.while_loop(
        lambda state: (state[0] < MOST_STEPS) & any_trial(state[2] > goal),
        advance,
        (jnp.int32(0), start, jnp.array(jnp.inf, l2.dtype)),
    )[1:]


def gap_after(energy: Scalar, reach: Scalar, error: Scalar | float = 0.0) -> Scalar:
    """A limit on the squared Newton decrement after a whole step, for the logistic loss.

    Its third derivative is at most its second, so a step that moves no score by more than `reach`
    shrinks the decrement by that factor. Where no row's leverage times the result is above 1, that
    bounds the gap, as in `solvers.logistic_newton`.

    Args:
        energy: The step's squared norm under the Hessian.
        reach: A limit on how far it moves any score.
        error: The same norm, squared, of its difference from Newton's step.
    """
    limit = jnp.square((reach + MOST_ROUNDING) * jnp.sqrt(energy) + jnp.sqrt(2 * error))
    return jnp.where(reach > _NEAR, jnp.inf, limit)


def _diagonal_matrix(diagonal: Vector) -> Float[Array, "d d"]:
    """Unlike `jnp.diag`, this fuses into what reads it."""
    return jnp.where(jnp.eye(len(diagonal), dtype=bool), diagonal, 0)
