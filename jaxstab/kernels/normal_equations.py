"""The first pass's way to least squares and to logistic regression, by small linear systems.

Normal equations square the condition number. So each step here corrects by the residual on the rows
themselves, and a trial whose steps do not shrink quickly is left to the second pass.
"""

import functools
from collections.abc import Callable
from typing import Any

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


def least_squares(
    design: Regressors, y: Float[Array, "m n"], weights: PerRow, penalty: Vector
) -> Float[Array, "m d"]:
    """Minimise Σ weightsᵢ·(xᵢ·w − yᵢ)² + Σ penaltyⱼ·wⱼ², for each of m sets of labels."""
    inverse = Inverse.of(design.gram(weights) + _diagonal_matrix(penalty))
    first = stored(inverse.times(design.pulled(weights * y)))
    residual = design.pulled(weights * (y - design.scores(first))) - penalty * first
    correction = stored(inverse.times(residual))
    passes.require(inverse.is_accurate & is_small(correction, first, lax.rsqrt(inverse.scales)))
    if design.products is not None:  # a column may be faint in the sample, and not in its table
        passes.require(is_small(correction, first, design.extents))
    return stored(first + correction)


def shortest_least_squares(
    x: Float[Array, "n d"],
    y: Float[Array, "m n"],
    penalty: float | Array,
    roots: PerRow,
    centred: bool,
    is_dual: bool | Bool[Array, ""],
) -> Float[Array, "m d"]:
    """The shortest minimiser of ‖xw − y‖² + penalty·‖w‖², for each of m sets of labels.

    Args:
        x: The rows.
        y: The labels.
        penalty: The weight of the penalty.
        roots: What the rows and labels were multiplied by.
        centred: Whether they were centred before that.
        is_dual: Whether no rows but the first d count. The unknowns are then one for each of them.
    """
    design, size = Regressors.own(x), min(x.shape)
    first_rows = Regressors.own(x[:size].T)

    def either(dual: Callable[[], Any], primal: Callable[[], Any]) -> Array:
        """If only the run can tell, both have one shape, and one inverse and loop serve them."""
        if isinstance(is_dual, bool):
            return dual() if is_dual else primal()
        return jnp.where(is_dual, dual(), primal())

    inverse = Inverse.of(
        either(
            lambda: dual_matrix(first_rows.gram(None), penalty, roots[:size], centred),
            lambda: design.gram(None) + penalty * jnp.eye(size, dtype=x.dtype),
        )
    )

    def correct(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        unknowns, w, _, residual = state
        b = either(lambda: residual[:, :size], lambda: design.pulled(residual)) - penalty * unknowns
        change = stored(inverse.times(b))
        step = either(lambda: first_rows.scores(change), lambda: change)
        w = stored(w + step)
        return unknowns + change, w, step, y - design.scores(w)

    zeros = jnp.zeros((len(y), x.shape[1]), x.dtype)
    start = zeros[:, :size], zeros, zeros, y.astype(x.dtype)
    _, w, step, _ = lax.fori_loop(0, 2, correct, start, unroll=isinstance(is_dual, bool))
    norms = either(lambda: 1, lambda: lax.rsqrt(inverse.scales))
    passes.require(inverse.is_accurate & is_small(step, w, norms))
    return w


def dual_matrix(
    products: Float[Array, "n n"], penalty: float | Array, roots: PerRow, centred: bool
) -> Float[Array, "n n"]:
    """From the products of rows that were multiplied by `roots`.

    A row of zeros leaves a direction without any part in the fit, and so does centring. Each is
    given an eigenvalue like the others.
    """
    if centred:
        products += jnp.trace(products) / len(roots) * roots[:, None] * roots / (roots**2).sum()
    return products + _diagonal_matrix(jnp.where(roots > 0, penalty, 1).astype(products.dtype))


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
        after = gap_after(energy, leverage * energy)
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

    Its third derivative is at most its second, so a step that moves no score by more than r ≤ ½
    leaves under 0.8·r of the decrement, besides its own errors. Where no row's leverage times the
    result is above 1, that bounds the gap (Bach 2010).

    Args:
        energy: The step's squared norm under the Hessian.
        reach: A limit on the square of how far it moves any score.
        error: The same norm, squared, of its difference from Newton's step.
    """
    limit = (2 * reach + 3 * MOST_ROUNDING**2) * energy + 5 * error
    return jnp.where(reach > 1 / 4, jnp.inf, limit)


def _diagonal_matrix(diagonal: Vector) -> Float[Array, "d d"]:
    """Unlike `jnp.diag`, this fuses into what reads it."""
    return jnp.where(jnp.eye(len(diagonal), dtype=bool), diagonal, 0)
