"""Multinomial logistic regression, by Newton's method with conjugate gradients.

The Hessian has (classes × columns)² entries, and is never formed. Its preconditioner is one matrix
of columns × columns, which all the classes share.

The gap is certified by duality. Let a step move a row's scores by u, measured from their mean under
its probabilities p. Then p·(1 − u) is a dual point, which puts the end of the step within Σ p·u⁴/4
of the minimum if every |u| ≤ ½, besides the residual of the linear system.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxstab.kernels import conjugate_gradients, passes
from jaxstab.kernels.conjugate_gradients import Preconditioner
from jaxstab.kernels.fusion import dot, fused_reduce, fused_sum, short_sum, stored, transposed
from jaxstab.kernels.inverse import MOST_ROUNDING, WIDEST_IN_LANES
from jaxstab.kernels.lanes import one_by_one
from jaxstab.kernels.newton_cg import LOOSEST, SHARES, first_root
from jaxstab.kernels.normal_equations import MOST_STEPS, gap_after
from jaxstab.tracing import on_accelerator

Matrix = Float[Array, "n d"]
Weights = Float[Array, "classes d"]
Scores = Float[Array, "classes n"]
PerRow = Float[Array, " n"]
Scalar = Float[Array, ""]
Model = tuple[Weights, Float[Array, " classes"]]

_ABSENT = math.log(2.0**-52)  # the intercept of a class that has no rows
_MOST_INVERTED = 1024  # columns, unless the rows are more
_MOST_PATIENCE = 128


def minimiser(
    x: Matrix,
    y: Scores,
    mass: PerRow,
    l2: float | Array,
    intercept: bool,
    goal: float,
    tolerance: float,
) -> Model:
    """Minimise Σ massᵢ·cross_entropy(w·xᵢ + b, yᵢ) + l2·‖w‖²/2 for one-hot y, to a gap of `goal`.

    The second pass takes more steps, and gives NaN unless it has certified `tolerance`.
    """
    is_first = passes.in_first_pass()
    numbers = (jnp.asarray(each, x.dtype) for each in (l2, goal))
    (w, b), gap = _fit(intercept, MOST_STEPS * (1 if is_first else 4), x, y > 0, mass, *numbers)
    if is_first:
        passes.require(gap <= goal)
        return w, b
    return jnp.where(gap <= tolerance, w, jnp.nan), b


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fit(intercept: bool, most: int, *arrays: Array) -> tuple[Model, Scalar]:
    def fit(x: Matrix, y: Array, mass: PerRow, l2: Scalar, goal: Scalar) -> tuple[Model, Scalar]:
        d, shares = x.shape[1], jnp.where(y, mass, 0).sum(1, keepdims=True)
        kept = (shares > 0) | (not intercept)
        start, centre = jnp.zeros((len(y), d), x.dtype), 0 * x[0]
        if intercept:
            odds, centre = jnp.log(jnp.where(kept, shares, 1)), _centre(x, mass)
            start = jnp.hstack([start, jnp.where(kept, odds - odds.mean(where=kept), 0)])
            x = jnp.pad(x - centre, ((0, 0), (0, 1)), constant_values=1)
        x = stored(jnp.where(mass[:, None] > 0, x, 0))  # a row that does not count may lie far out
        penalties = jnp.where(jnp.arange(x.shape[1]) < d, l2, 0)
        columns = x.T if on_accelerator() else transposed(x)  # a CPU would turn x in each product
        w, gap = _newton(_Problem(x, columns, y, mass, penalties, kept), start, goal, most)
        b = jnp.where(kept[:, 0], w[:, d:].sum(1) - dot(w[:, :d], centre), _ABSENT)
        return (w[:, :d], b), gap

    return one_by_one(fit)(*arrays)


def _centre(x: Matrix, mass: PerRow) -> Float[Array, " d"]:
    """The mean without far-out rows, whose share of it would take the digits of all the others."""
    away = jnp.linalg.norm(x - dot(mass, x), axis=1)
    near = jnp.where(away <= 2 * dot(mass, away), mass, 0)
    return dot(near, x) / near.sum()


class _Problem(NamedTuple):
    """An intercept is a column of ones with no penalty. A class that is not `kept` stays at 0."""

    x: Matrix
    columns: Float[Array, "d n"]
    y: Bool[Array, "classes n"]
    mass: PerRow
    penalties: Float[Array, " d"]
    kept: Bool[Array, "classes 1"]

    def scores(self, weights: Weights) -> Scores:
        return stored(dot(weights, self.columns))

    def squares(self, shares: PerRow) -> Float[Array, " d"]:
        return fused_sum(shares[:, None] * jnp.square(self.x))

    def from_label(self, scores: Scores) -> Scores:
        """Less each row's own. A sum over classes then keeps the digits of the unlikely ones."""
        return scores - short_sum(jnp.where(self.y, scores, 0), 0)


class _Quadratic(NamedTuple):
    """The objective around one point.

    Attributes:
        bends: Each row's curvature, as a mean over the directions that change its probabilities.
        ridge: The penalties, and for the intercepts as little as the Hessian's own rounding. That
            damps only their steps, and gives their residual a scale.
    """

    problem: _Problem
    logs: Scores
    chances: Scores
    gradient: Weights
    bends: PerRow
    ridge: Float[Array, " d"]

    @classmethod
    def at(cls, problem: _Problem, w: Weights) -> "_Quadratic":
        x, _, y, mass, penalties, kept = problem
        logs = stored(jax.nn.log_softmax(jnp.where(kept, problem.scores(w), -jnp.inf), 0))
        chances = stored(jnp.exp(logs))
        wrong = short_sum(jnp.where(y, 0, chances), 0)
        gradient = dot(stored(mass * jnp.where(y, -wrong, chances)), x) + penalties * w
        spread = short_sum(chances * jnp.where(y, wrong, 1 - chances), 0)
        bends = stored(mass * spread / jnp.maximum(kept.astype(x.dtype).sum() - 1, 1))
        damping = jnp.finfo(x.dtype).eps * bends.sum() + 1e-25
        ridge = jnp.where(penalties > 0, penalties, damping)
        return cls(problem, logs, chances, stored(gradient), bends, ridge)

    def centred(self, moves: Scores) -> Scores:
        moves = self.problem.from_label(moves)
        return moves - short_sum(self.chances * moves, 0)

    def times(self, vectors: Weights) -> Weights:
        x, _, _, mass, _, kept = self.problem
        moves = self.problem.scores(vectors)
        # To move all scores alike changes no loss. With a curvature, rounding leads no step there.
        alike = jnp.where(kept, self.bends * short_sum(moves, 0) / len(moves), 0)
        pulls = mass * self.chances * self.centred(moves) + alike
        return dot(stored(pulls), x) + self.ridge * vectors

    def matrix(self) -> Float[Array, "d d"]:
        """With a diagonal so large that columns which repeat one another leave it an inverse."""
        x, columns = self.problem[:2]
        gram = dot(stored(self.bends * columns), x)
        return gram + jnp.diag(self.ridge + 256 * jnp.finfo(x.dtype).eps * jnp.diag(gram))

    def error_of(self, residual: Weights) -> Scalar:
        """A limit on the squared distance from Newton's step, in the Hessian's norm."""
        return (jnp.square(residual) / self.ridge).sum()

    def reach(self, moves: Scores) -> Scalar:
        """The largest u², of the probabilities that do not underflow at both ends of a step."""
        sizes = jnp.abs(self.centred(moves))
        matters = self.logs + sizes > math.log(jnp.finfo(moves.dtype).tiny)
        return jnp.square(jnp.where(matters & (self.problem.mass > 0), sizes, 0).max())

    def best_share(self, w: Weights, step: Weights, moves: Scores) -> Scalar:
        """Of a step, by the objective's slope at fixed places along it."""
        shares, moves = jnp.asarray(SHARES, w.dtype), self.problem.from_label(moves)
        scores = stored(self.logs[:, None] - shares[:, None] * moves[:, None])
        top = fused_reduce(
            scores, jnp.asarray(-jnp.inf, w.dtype), lambda a, b: jnp.where(a > b, a, b)
        )
        odds = stored(jnp.exp(scores - stored(top)))
        slopes = stored(fused_sum(odds * moves[:, None]) / fused_sum(odds))
        square, inner = ((self.problem.penalties * step * each).sum() for each in (step, w))
        return first_root(shares, dot(slopes, self.problem.mass) + inner - shares * square)


class _State(NamedTuple):
    taken: Array
    w: Weights
    gap: Scalar
    preconditioner: Preconditioner
    patience: Scalar


def _newton(problem: _Problem, start: Weights, goal: Scalar, most: int) -> tuple[Weights, Scalar]:
    n, d = problem.x.shape
    renewable, is_narrow = d <= max(n, _MOST_INVERTED), d <= WIDEST_IN_LANES

    def advance(state: _State) -> _State:
        here = _Quadratic.at(problem, state.w)
        if renewable:
            is_due = state.preconditioner.is_due | is_narrow
            near = state.preconditioner._replace(is_due=is_due).renewed(here.matrix)
        else:
            scales = 1 / (problem.squares(here.bends) + here.ridge)
            near = Preconditioner.diagonal(scales, is_due=False, renewable=False)
        size, penalty = near.size(here.gradient), (problem.penalties * jnp.square(state.w)).sum()

        def energy_of(step: Weights, residual: Weights) -> Scalar:
            return jnp.abs((step * (here.gradient - residual)).sum())

        def suffices(step: Weights, residual: Weights) -> Array:
            energy = energy_of(step, residual)
            is_early = energy * MOST_ROUNDING**2 > goal
            is_rough = near.size(residual) <= size * jnp.minimum(energy, LOOSEST)
            # On tiny features even w = 0 is within the goal, so w must be close for its size too.
            close = jnp.minimum(goal, jnp.finfo(energy.dtype).eps * (penalty + energy))
            return (here.error_of(residual) <= close / 16) | (is_early & is_rough)

        step, residual, near = conjugate_gradients.solve(
            here.times, here.gradient, suffices, near, state.patience
        )
        # The minimiser sums to 0 over the classes, and the Hessian would not lead back there.
        step = jnp.where(problem.kept, step - step.mean(0, where=problem.kept), 0)
        moves = problem.scores(step)
        reach = here.reach(moves)
        gap = gap_after(energy_of(step, residual), reach, here.error_of(residual))
        share = lax.cond(
            reach > 1 / 4, lambda: here.best_share(state.w, step, moves), lambda: jnp.ones_like(gap)
        )
        # One matrix cannot fit every class, so a new one may leave conjugate gradients as slow.
        patience = jnp.minimum(state.patience * jnp.where(near.is_due, 4, 1), _MOST_PATIENCE)
        return _State(state.taken + 1, state.w - share * step, gap, near, patience)

    scales = 1 / (problem.squares(problem.mass) / len(start) + problem.penalties)
    first = Preconditioner.diagonal(scales, is_due=False, renewable=renewable)
    far, patience = (jnp.asarray(each, start.dtype) for each in (jnp.inf, 8 if is_narrow else 0.5))
    end = lax.while_loop(
        lambda state: (state.taken < most) & (state.gap > goal),
        advance,
        _State(jnp.int32(0), start, far, first, patience),
    )
    return end.w, end.gap
