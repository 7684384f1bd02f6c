"""The first pass's way to least squares and to logistic regression.

Normal equations square the condition number. So each step here corrects by the residual on the rows
themselves, and a trial whose steps do not shrink quickly is left to the second pass.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxstab.kernels import passes
from jaxstab.kernels.design import Regressors
from jaxstab.kernels.fusion import short_sum, stored
from jaxstab.kernels.inverse import Inverse

Vector = Float[Array, " d"]
PerRow = Float[Array, " n"]

_MOST_STEPS, _LONGEST = 32, 3
_NEAR = 0.5  # a change of any score, within which the curvature changes by under e^0.5


def solve(
    x: Float[Array, "n d"], y: Float[Array, "n *label"], penalty: float | Array, null: PerRow | None
) -> Float[Array, "d *label"]:
    """As `least_squares.solve`. If x and y were centred, `null` is the unit vector taken out."""
    labels = y.reshape(len(y), -1).T
    if len(x) > x.shape[1]:
        found = least_squares(
            Regressors.own(x), labels, None, jnp.full(x.shape[1], penalty, x.dtype)
        )
    else:
        found = _wide_least_squares(x, labels, penalty, null)
    return found.T.reshape(-1, *y.shape[1:])


def least_squares(
    design: Regressors, y: Float[Array, "m n"], weights: PerRow | None, penalty: Vector
) -> Float[Array, "m d"]:
    """Minimise Σ weightsᵢ·(xᵢ·w − yᵢ)² + Σ penaltyⱼ·wⱼ², for each of m sets of labels."""
    inverse = Inverse.of(design.gram(weights) + jnp.diag(penalty))
    counts = 1 if weights is None else weights
    first = stored(inverse.times(design.pulled(counts * y)))
    residual = design.pulled(counts * (y - design.scores(first))) - penalty * first
    correction = stored(inverse.times(residual))
    is_small = _is_small(correction / inverse.scales, first / inverse.scales)
    passes.require(inverse.is_accurate() & is_small)
    return first + correction


def _wide_least_squares(
    x: Float[Array, "n d"], y: Float[Array, "m n"], penalty: float | Array, null: PerRow | None
) -> Float[Array, "m d"]:
    """The same with fewer rows than columns, through the rows' inner products."""
    design = Regressors.own(x.T)
    gram = design.gram(None) + penalty * jnp.eye(len(x), dtype=x.dtype)
    if null is not None:
        gram += jnp.trace(gram) / len(x) * null[:, None] * null
    inverse = Inverse.of(gram)
    duals = stored(inverse.times(y))
    first = design.scores(duals)
    correction = design.scores(inverse.times(y - design.pulled(first) - penalty * duals))
    passes.require(inverse.is_accurate() & _is_small(correction, first))
    return first + correction


def _is_small(correction: Float[Array, "m d"], solution: Float[Array, "m d"]) -> Array:
    """The error that a correction leaves is about its square."""
    limit = jnp.sqrt(jnp.finfo(solution.dtype).eps) * jnp.abs(solution).max(1)
    return (jnp.abs(correction).max(1) <= limit) & jnp.isfinite(limit)


def logistic(
    design: Regressors,
    y: PerRow,
    mass: PerRow,
    l2: Vector,
    goal: float,
    start: Vector | None = None,
) -> Vector:
    """Minimise Σ massᵢ·logistic(xᵢ·w, yᵢ) + Σ l2ⱼ·wⱼ²/2, to a certified gap of `goal`."""
    w, certified = _logistic(design, y, mass, l2, goal, start, lambda w, scores: False)
    passes.require(certified)
    return w


def least_logistic_loss(
    design: Regressors, y: PerRow, mass: PerRow, goal: float | Array
) -> Float[Array, ""]:
    """The infimum with no penalty, or a little less. It is 0 if a plane separates the classes."""
    signs, zeros = 1 - 2 * y, jnp.zeros_like(design.extents)

    def separates(w: Vector, scores: PerRow) -> Array:
        rounding = 64 * jnp.finfo(w.dtype).eps * (design.extents * jnp.abs(w)).sum()
        return ((signs * scores < -rounding) | (mass == 0)).all()

    w, certified = _logistic(design, y, mass, zeros, goal, None, separates)
    scores = design.scores(w[None])[0]
    passes.require(certified | (separated := separates(w, scores)))
    # The last step is taken after the certificate, and can widen the gap ninefold.
    return jnp.where(separated, 0, (mass * jax.nn.softplus(signs * scores)).sum() - 9 * goal)


def _logistic(
    design: Regressors,
    y: PerRow,
    mass: PerRow,
    l2: Vector,
    goal: float | Array,
    start: Vector | None,
    suffices: Callable[[Vector, PerRow], Array | bool],
) -> tuple[Vector, Bool[Array, ""]]:
    """A minimiser and whether it is certified, or the first w that `suffices` with its scores.

    Newton's steps come near. The last Hessian then serves for the rest of the way, as no
    score moves far enough to change it much. The certificate is that of `solvers.logistic_newton`.
    """
    signs, present = 1 - 2 * y, mass > 0

    def scores(w: Vector) -> PerRow:
        return design.scores(w[None])[0]

    def gradient(w: Vector, wrong: PerRow) -> Vector:
        return stored(design.pulled((mass * signs * wrong)[None])[0] + l2 * w)

    def reach(moves: PerRow) -> Array:
        return jnp.where(present, jnp.abs(moves), 0).max()

    def newton(state: tuple) -> tuple:
        taken, _, w, now, _, _ = state
        wrong = stored(jax.nn.sigmoid(signs * now))
        inverse = Inverse.of(design.gram(mass * wrong * (1 - wrong)) + jnp.diag(l2))
        slope = gradient(w, wrong)
        step = stored(inverse.times(slope[None])[0])
        moves = scores(step)
        share = stored(length(w, now, step, moves, short_sum(slope * step, 0)))
        w, after = w - share * step, now - share * moves
        moved = jnp.where(suffices(w, after), 0, jnp.maximum(share, 1) * reach(moves))
        return taken + 1, moved, w, after, now, inverse

    def length(w: Vector, now: PerRow, step: Vector, moves: PerRow, first_fall: Array) -> Array:
        """Further, if the objective still falls at the step's end, and else back by the secant."""
        wrong = stored(jax.nn.sigmoid(signs * (now - moves)))
        fall = (mass * signs * wrong * moves).sum() + short_sum(l2 * (w - step) * step, 0)
        bend = (mass * wrong * (1 - wrong) * moves**2).sum() + short_sum(l2 * step**2, 0)
        best = jnp.where(fall > 0, 1 + fall / bend, first_fall / (first_fall - fall))
        return jnp.where(first_fall > goal, jnp.minimum(best, _LONGEST), 1)

    def chord(state: tuple) -> tuple:
        taken, _, w, _ = state
        slope = gradient(w, jax.nn.sigmoid(signs * scores(w)))
        step = stored(inverse.times(slope[None])[0])
        return taken + 1, short_sum(slope * step, 0), w - step, w

    def until(limit: float | Array, step: Callable[[tuple], tuple], *state: Any) -> tuple:
        first = jnp.int32(0), jnp.array(jnp.inf, l2.dtype), *state
        return lax.while_loop(lambda s: (s[0] < _MOST_STEPS) & (s[1] > limit), step, first)[1:]

    w = jnp.zeros_like(l2) if start is None else start
    now, blank = scores(w), Inverse(jnp.diag(l2), l2)
    _, w, now, anchor, inverse = until(_NEAR, newton, w, now, now, blank)
    decrement, w, certified = until(jnp.where(suffices(w, now), jnp.inf, goal / 4), chord, w, w)
    drift = jnp.exp(reach(scores(certified) - anchor))
    gap = drift * decrement
    leverage = drift * jnp.square((design.extents * jnp.sqrt(inverse.diagonal())).sum())
    return w, inverse.is_accurate() & (drift <= 4) & (gap <= goal) & (leverage * gap <= 1)
