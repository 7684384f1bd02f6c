"""Minimisers of a linear model's risk, each with a certificate of how far off it can be."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxstab.kernels.fusion import dot
from jaxstab.kernels.least_squares import gram_solution

Matrix = Float[Array, "n d"]
Vector = Float[Array, " d"]
Scalar = Float[Array, ""]
PerRow = Float[Array, " n"]

_MOST_NEWTON_STEPS = 200
_MOST_GRADIENT_STEPS = 20_000
_DAMPING = 256  # roundings of the Hessian's diagonal
_LEAST_RIGHT = 1e-4  # so that a row far on the wrong side still has a curvature
_BOLDEST = 2**10  # times the safe rate: a longer step would lose its digits in the projection


class ConvexSet(Protocol):
    """Its projection, and the largest value of direction·w in it."""

    def __call__(self, params: Vector) -> Vector: ...
    def support(self, direction: Vector) -> Scalar: ...


class Solution(NamedTuple):
    """A point, its objective, and a proven limit on how far that lies above the infimum."""

    weights: Vector
    value: Scalar
    gap: Scalar


def logistic_newton(x: Matrix, y: PerRow, mass: PerRow, l2: Vector, goal: float) -> Solution:
    """Minimise Σ massᵢ·logistic(xᵢ·w, yᵢ) + Σ l2ⱼ·wⱼ²/2, until the certified gap is below `goal`.

    The loss's third derivative is at most its second. That gives a step size that is always
    safe (Bach 2010). The squared decrement bounds the gap by duality, as in `logistic_infimum`.
    """
    signs, shares = 1 - 2 * y.astype(x.dtype), jnp.array([1 / 64, 1 / 8, 1 / 2], x.dtype)
    x = jnp.where(mass[:, None] > 0, x, 0)  # a far-out row that does not count must limit no step
    has_minimum = (l2 > 0).all() | ((dot(mass, y) > 0) & (dot(mass, 1 - y) > 0))

    def examine(w: Vector, damped: Array) -> tuple[Solution, Vector]:
        margins = signs * dot(x, w)
        wrong = jax.nn.sigmoid(margins)
        value = dot(mass, jax.nn.softplus(margins)) + dot(l2, w**2) / 2
        gradient = dot(mass * signs * wrong, x) + l2 * w
        hessian = dot(x.T * (mass * wrong * jax.nn.sigmoid(-margins)), x) + jnp.diag(l2)
        damping = damped * _DAMPING * jnp.finfo(x.dtype).eps * jnp.diag(hessian)
        factor = jax.scipy.linalg.cho_factor(hessian + jnp.diag(damping))
        step = jax.scipy.linalg.cho_solve(factor, gradient)
        decrement, moves = dot(gradient, step), signs * dot(x, step)
        is_near = ~damped & ((jnp.abs(moves) <= 1 / 2) | (wrong == 0)).all()
        gap = jnp.where(is_near, decrement, value)  # no loss is below 0
        # Large features that separate the classes leave a tiny objective long before its minimum.
        gap /= jnp.where(has_minimum, jnp.minimum(100 * value, 1), 1)
        reach = jnp.maximum(jnp.abs(moves).max(), 1e-6)
        # Rows far from the boundary make the safe step short, so go on while the objective falls.
        falls = dot(jax.nn.sigmoid(margins - shares[:, None] * moves), mass * moves)
        falls += dot(l2 * step, w) - shares * dot(l2 * step, step)
        share = jnp.maximum(jnp.log1p(reach) / reach, jnp.where(falls > 0, shares, 0).max())
        return Solution(w, value, gap), share * step

    def unfinished(state: tuple[Array, Solution, Vector]) -> Array:
        return (state[0] < _MOST_NEWTON_STEPS) & (state[1].gap > goal)

    def advance(state: tuple[Array, Solution, Vector]) -> tuple[Array, Solution, Vector]:
        taken, solution, step = state
        # With few rows the Hessian is singular to rounding, until their curvature has fallen.
        broke = ~jnp.isfinite(step).all()
        return taken + 1, *examine(solution.weights - jnp.where(broke, 0, step), broke)

    zeros, far = jnp.zeros(x.shape[1], x.dtype), jnp.array(jnp.inf, x.dtype)
    return lax.while_loop(unfinished, advance, (jnp.int32(0), Solution(zeros, far, far), zeros))[1]


def logistic_infimum(x: Matrix, y: PerRow, mass: PerRow, goal: float) -> tuple[Scalar, Scalar]:
    """With no penalty: a risk that some model has, and a limit on its gap to the infimum.

    There may be no minimiser, so the gap comes from duality. Newton's step predicts each row's
    chance of the wrong label. If all of these lie in [0, 1] they are a dual point, and the gap is
    at most the squared decrement. Rows that a direction separates do not, and are left out of the
    next step: the infimum of the others can only be lower.
    """
    present, shares = mass > 0, 2 ** jnp.arange(-40, 2, dtype=x.dtype)
    x = jnp.where(present[:, None], (1 - 2 * y[:, None]) * x, 0)

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        taken, margins, kept, _, _ = state
        wrong, losses = jax.nn.sigmoid(margins), mass * jax.nn.softplus(margins)
        right, pulls = jnp.maximum(jax.nn.sigmoid(-margins), _LEAST_RIGHT), kept * mass * wrong
        roots = jnp.sqrt(pulls * right)
        moves = dot(x, gram_solution(roots[:, None] * x, dot(pulls, x)))
        decrement = jnp.square(roots * moves).sum()
        outside = (roots > 0) & ((right * moves > 1 / 2) | (wrong * moves < -1 / 2))
        value = losses.sum()
        gap = jnp.where(outside.any(), value, decrement + (~kept * losses).sum())
        falls = dot(jax.nn.sigmoid(margins - shares[:, None] * moves), mass * moves)
        margins -= jnp.where(falls > 0, shares, 0).max() * moves
        kept = jnp.where(outside.any() & (decrement <= goal), kept & ~outside, present)
        separated = ((margins < -1) | ~present).all()
        return taken + 1, margins, kept, *(jnp.where(separated, 0, each) for each in (value, gap))

    far = jnp.array(jnp.inf, x.dtype)
    start: tuple[Array, ...] = jnp.int32(0), jnp.zeros_like(mass, x.dtype), present, far, far
    *_, value, gap = lax.while_loop(
        lambda state: (state[0] < _MOST_NEWTON_STEPS) & (state[4] > goal), advance, start
    )
    return value, gap


def projected_descent(
    losses: Callable[[PerRow], PerRow],
    smoothness: float,
    x: Matrix,
    mass: PerRow,
    within: ConvexSet,
    goal: float,
    quadratic: bool = False,
) -> Solution:
    """Minimise Σ massᵢ·losses(x·w)ᵢ over a bounded convex set, for convex, smooth losses.

    The method is Nesterov's, restarted when its momentum points uphill. By convexity no point of
    the set lies below the tangent plane, whose lowest point certifies the gap. With `quadratic`
    losses, whose curvature is `smoothness`, the Gram matrix first stands in for the rows.
    """

    def objective(w: Vector) -> Scalar:
        return dot(mass, losses(dot(x, w)))

    hessian, start = smoothness * dot(x.T * mass, x), jnp.zeros(x.shape[1], x.dtype)
    gradient, safe = jax.grad(objective), 1 / jnp.maximum(_top_eigenvalue(hessian), 1e-30)
    if quadratic:
        slope = gradient(start)
        start, _ = _accelerated(
            lambda w: slope + (hessian * w).sum(1), safe, within, start, goal / 2
        )
    w, gap = _accelerated(gradient, safe, within, start, goal)
    return Solution(w, objective(w), gap)


class _Iterate(NamedTuple):
    weights: Vector
    gap: Scalar
    ahead: Vector
    streak: Scalar


def _accelerated(
    gradient: Callable[[Vector], Vector],
    safe: Scalar,
    within: ConvexSet,
    start: Vector,
    goal: float,
) -> tuple[Vector, Scalar]:
    """The `safe` rate suits the most curvature that there can be, and a good fit has far less.

    So the rate follows the curvature along the last step, and a step that overshot is taken again.
    """

    def advance(state: tuple[Array, Scalar, _Iterate]) -> tuple[Array, Scalar, _Iterate]:
        taken, rate, last = state
        before = gradient(last.ahead)
        w = within(last.ahead - rate * before)
        after, step = gradient(w), w - last.ahead
        streak = jnp.where((step * (w - last.weights)).sum() < 0, 0, last.streak + 1)
        ahead = w + streak / (streak + 3) * (w - last.weights)
        moved = _Iterate(w, (after * w).sum() + within.support(-after), ahead, streak)
        bend, tiny = ((after - before) * step).sum(), jnp.finfo(w.dtype).tiny
        fitting = (step * step).sum() / jnp.maximum(bend, tiny)
        overshot = (rate > jnp.maximum(fitting, safe)) & (moved.gap > goal)
        kept = jax.tree.map(lambda old, new: jnp.where(overshot, old, new), last, moved)
        rate = jnp.clip(jnp.minimum(2 * rate, fitting / 2), safe, _BOLDEST * safe)
        return taken + 1, rate, kept

    first = _Iterate(start, jnp.array(jnp.inf, start.dtype), start, jnp.zeros((), start.dtype))
    return lax.while_loop(
        lambda state: (state[0] < _MOST_GRADIENT_STEPS) & (state[2].gap > goal),
        advance,
        (jnp.int32(0), safe, first),
    )[2][:2]


def _top_eigenvalue(gram: Float[Array, "d d"]) -> Scalar:
    """From above, within a factor of d^(1/32), and with no library call for each matrix."""
    bound = jnp.ones((), gram.dtype)
    for squarings in range(6):
        trace = jnp.maximum(jnp.trace(gram), jnp.finfo(gram.dtype).tiny)
        bound, gram = bound * trace**0.5**squarings, dot(gram / trace, gram / trace)
    return bound
