"""The first pass's way to least squares and to logistic regression with many columns.

Each of Newton's steps starts from the residuals on the rows themselves, and is found by conjugate
gradients. These need only products with the rows, and a matrix is formed and inverted only if they
are slow. With no more rows than columns the unknowns are the duals: one coefficient for each row.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxstab.kernels import conjugate_gradients, normal_equations, passes
from jaxstab.kernels.conjugate_gradients import Preconditioner, Vectors
from jaxstab.kernels.fusion import dot, stored
from jaxstab.kernels.inverse import MOST_ROUNDING
from jaxstab.kernels.lanes import one_by_one

Matrix = Float[Array, "n d"]
Weights = Float[Array, "m d"]
Scores = Float[Array, "m n"]
PerRow = Float[Array, " n"]
Scalar = Float[Array, ""]
Model = tuple[Weights, Float[Array, " m"]]

_MOST_CORRECTIONS = 6
LOOSEST = 0.02  # the squared error of a step, as a share of its own square
SHARES = np.append(0, 2 ** np.linspace(-9, 2, 23))  # of a step, at which the line search looks


class _Point(NamedTuple):
    """A model or a step. Where there are duals, the weights are their product with the rows."""

    weights: Weights
    duals: Scores
    intercepts: Float[Array, "m 1"]

    @classmethod
    def zero(cls, x: Matrix, y: Scores) -> "_Point":
        return cls(jnp.zeros((len(y), x.shape[1]), x.dtype), *map(jnp.zeros_like, (y, y[:, :1])))

    def less(self, step: "_Point", share: Scalar | float = 1) -> "_Point":
        return jax.tree.map(lambda old, change: old - share * change, self, step)


class _Hessian(NamedTuple):
    """BᵀB + l2 for the weights, or BBᵀ + l2 for the duals.

    B is x with each row times the root of its curvature. An intercept is eliminated, which centres
    the columns by that curvature.
    """

    x: Matrix
    roots: PerRow
    l2: Scalar
    has_intercept: bool

    def times(self, vectors: Vectors) -> Vectors:
        if _is_dual(self.x):
            return self._forward(self._backward(vectors)) + self.l2 * vectors
        return self._backward(self._forward(vectors)) + self.l2 * vectors

    def matrix(self) -> Float[Array, "size size"]:
        rows = self.x - dot(self._shares(), self.x) if self.has_intercept else self.x
        rows = stored(self.roots[:, None] * rows)
        if not _is_dual(self.x):
            return dot(rows.T, rows) + self.l2 * jnp.eye(rows.shape[1], dtype=rows.dtype)
        products = dot(rows, rows.T)
        return normal_equations.dual_matrix(products, self.l2, self.roots, self.has_intercept)

    def right_side(self, point: _Point, pulls: Scores) -> Vectors:
        """For Newton's step at `point`, where `pulls` is the loss's derivative by each score."""
        if _is_dual(self.x):
            scaled = (pulls + self.l2 * point.duals) / self.roots
            return self._centred(jnp.where(self.roots > 0, scaled, 0))
        if self.has_intercept:
            pulls -= pulls.sum(1, keepdims=True) * self._shares()
        return dot(stored(pulls), self.x) + self.l2 * point.weights

    def step(self, solution: Vectors, pulls: Scores) -> tuple[_Point, Scores]:
        """The step that a solution stands for, and how far it moves each score."""
        step = _Point.zero(self.x, pulls)._replace(weights=solution)
        if _is_dual(self.x):
            duals = stored(self.roots * self._centred(solution))
            step = step._replace(weights=dot(duals, self.x), duals=duals)
        moves = _scores(self.x, step.weights)
        if self.has_intercept:
            rest = pulls / jnp.square(self.roots).sum() - self._shares() * moves
            step = step._replace(intercepts=rest.sum(1, keepdims=True))
        return step, moves + step.intercepts

    def _forward(self, weights: Weights) -> Scores:
        return self._centred(self.roots * _scores(self.x, weights))

    def _backward(self, values: Scores) -> Weights:
        return dot(stored(self.roots * self._centred(values)), self.x)

    def _centred(self, values: Scores) -> Scores:
        if not self.has_intercept:
            return values
        along = (values * self.roots).sum(1, keepdims=True) / jnp.square(self.roots).sum()
        return values - along * self.roots

    def _shares(self) -> PerRow:
        return jnp.square(self.roots) / jnp.square(self.roots).sum()


def least_squares(x: Matrix, y: Scores, mass: PerRow, l2: float | Array, intercept: bool) -> Model:
    """The shortest minimiser of Σ massᵢ·(xᵢ·w + b − yᵢ)² + l2·‖w‖², for m sets of labels."""
    model, valid = _fit(_least_squares, intercept, x, y, mass, jnp.asarray(l2, x.dtype))
    passes.require(valid)
    return model


def logistic(
    x: Matrix, y: PerRow, mass: PerRow, l2: float | Array, intercept: bool, goal: float
) -> Model:
    """Minimise Σ massᵢ·logistic(xᵢ·w + b, yᵢ) + l2·‖w‖²/2, to a certified gap of `goal`."""
    numbers = (jnp.asarray(each, x.dtype) for each in (l2, goal))
    model, valid = _fit(_logistic, intercept, x, y[None], mass, *numbers)
    passes.require(valid)
    return model


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fit(
    minimise: Callable[..., tuple[_Point, Array]], intercept: bool, *arrays: Array
) -> tuple[Model, Bool[Array, ""]]:
    def fit(x: Matrix, y: Scores, mass: PerRow, *numbers: Scalar) -> tuple[Model, Array]:
        centre = dot(mass, x) if intercept else jnp.zeros_like(x[0])
        point, valid = minimise(
            stored(x - centre) if intercept else x, y, mass, intercept, *numbers
        )
        return (point.weights, point.intercepts[:, 0] - dot(point.weights, centre)), valid

    return one_by_one(fit)(*arrays)


def _least_squares(
    x: Matrix, y: Scores, mass: PerRow, intercept: bool, l2: Scalar
) -> tuple[_Point, Bool[Array, ""]]:
    """The result is exact for labels, or for columns, that differ from these by their rounding.

    Duals keep the weights in the span of the rows, where they are the shortest. Without duals the
    minimiser must be clearly unique, which either the penalty or an inverse shows.
    """
    level = (mass * y).sum(1, keepdims=True) * intercept
    y = jnp.where(mass > 0, y - level, 0)
    unit = jnp.maximum(jnp.abs(y).max(1, keepdims=True), jnp.finfo(y.dtype).tiny)
    y, hessian = y / unit, _Hessian(x, jnp.sqrt(mass), l2, intercept)
    rounding = jnp.finfo(x.dtype).eps * jnp.sqrt((mass * y**2).sum(1, keepdims=True))
    norms = 1 if _is_dual(x) else jnp.sqrt(dot(mass, jnp.square(x)))
    needs_inverse = not _is_dual(x) and l2 < 3 * jnp.finfo(x.dtype).eps ** 0.5 * jnp.max(norms) ** 2

    def advance(point: _Point, preconditioner: Preconditioner) -> tuple[Any, ...]:
        # The first step's residual cannot fall below the rounding of its own right side.
        limit = jnp.where(point.weights.any(), 1, 16) * rounding

        def suffices(_: Vectors, residual: Vectors) -> Array:
            if _is_dual(x):
                return (jnp.square(residual).sum(1, keepdims=True) <= (4 * limit) ** 2).all()
            return (jnp.abs(residual) <= norms * limit / 2).all()

        pulls = mass * (_scores(x, point.weights) + point.intercepts - y)
        solution, _, preconditioner = conjugate_gradients.solve(
            hessian.times,
            hessian.right_side(point, pulls),
            suffices,
            preconditioner.renewed(hessian.matrix),
        )
        step = hessian.step(solution, pulls)[0]
        point, is_slow = point.less(step), preconditioner.is_due
        valid = ~is_slow & normal_equations.is_small(step.weights, point.weights, norms)
        is_hopeless = preconditioner.exists & (is_slow | ~preconditioner.inverse.is_accurate)
        return point, preconditioner, valid | is_hopeless, valid & ~is_hopeless

    plain = Preconditioner.diagonal(jnp.ones(min(x.shape), x.dtype), needs_inverse)
    point, valid = _iterate(advance, _MOST_CORRECTIONS, x, y, plain)
    weights, intercepts = unit * point.weights, unit * point.intercepts + level
    return point._replace(weights=weights, intercepts=intercepts), valid


def _logistic(
    x: Matrix, y: Scores, mass: PerRow, intercept: bool, l2: Scalar, goal: Scalar
) -> tuple[_Point, Bool[Array, ""]]:
    signs, present = 1 - 2 * y, mass > 0
    widest = jnp.where(present, jnp.square(x).sum(1), 0).max()

    def advance(point: _Point, preconditioner: Preconditioner) -> tuple[Any, ...]:
        now = _scores(x, point.weights) + point.intercepts
        wrong = stored(jax.nn.sigmoid(signs * now))
        pulls, bends = mass * signs * wrong, mass * (wrong * jax.nn.sigmoid(-signs * now))[0]
        leverage = 4 * widest / l2 + 1 / bends.sum()  # of any row, at most
        # The duals divide by the curvature. So little changes the Hessian less than its rounding.
        bends += present * (MOST_ROUNDING / 2 / len(x) / leverage)
        aim = jnp.minimum(goal, 0.5 / leverage)  # below which `gap_after` bounds the gap
        hessian = _Hessian(x, stored(jnp.sqrt(bends)), l2, intercept)
        b = stored(hessian.right_side(point, pulls))
        renewed = preconditioner.renewed(hessian.matrix)

        def error_of(residual: Vectors) -> Scalar:
            """A limit on the squared distance from Newton's step, in the Hessian's norm."""
            return jnp.square(residual).sum() / (1 if _is_dual(x) else l2)

        def suffices(solution: Vectors, residual: Vectors) -> Array:
            image = b - residual
            energy = (image * (image - l2 * solution if _is_dual(x) else solution)).sum()
            # Any step that is found for the weights goes downhill, but only a close one for duals.
            error = error_of(residual)
            share = error / energy if _is_dual(x) else renewed.size(residual) / renewed.size(b)
            is_early = energy * MOST_ROUNDING**2 > aim
            # On tiny features even w = 0 is within the aim, so w must be close for its size too.
            rounding = jnp.finfo(x.dtype).eps * (l2 * jnp.square(point.weights).sum() + energy)
            close = aim if _is_dual(x) else jnp.minimum(aim, rounding)
            return (error <= close / 16) | (is_early & (share <= jnp.minimum(energy, LOOSEST)))

        solution, residual, preconditioner = conjugate_gradients.solve(
            hessian.times, b, suffices, renewed
        )
        step, moves = hessian.step(solution, pulls)
        square, inner = (l2 * (step.weights * w).sum() for w in (step.weights, point.weights))
        energy, reach = (bends * moves**2).sum() + square, jnp.square(present * moves).max()
        gap = normal_equations.gap_after(energy, reach, error_of(residual))
        shares = jnp.asarray(SHARES, x.dtype)
        wrongs = jax.nn.sigmoid(signs * (now - shares[:, None] * moves))
        falls = dot(wrongs, (mass * signs * moves)[0]) + inner - shares * square
        share = jnp.where(energy * MOST_ROUNDING**2 <= aim, 1, first_root(shares, falls))
        share = jnp.where(preconditioner.is_due & _is_dual(x), 0, share)  # it may be far off
        point, is_last = point.less(step, jnp.where(gap <= aim, 1, share)), ~(gap > aim)
        return point, preconditioner, is_last, gap <= aim

    scales = jnp.ones_like(mass) if _is_dual(x) else 1 / (dot(mass, jnp.square(x)) / 4 + l2)
    first = Preconditioner.diagonal(scales, is_due=False)
    return _iterate(advance, normal_equations.MOST_STEPS, x, y, first)


def first_root(places: Float[Array, " k"], values: Float[Array, " k"]) -> Scalar:
    """Where a falling function that is linear between these places reaches 0, or else an end."""
    shares = jnp.clip(values[:-1] / jnp.abs(jnp.diff(values)), 0, 1)
    return (jnp.where(values[:-1] > 0, shares, 0) * jnp.diff(places)).sum()


def _iterate(
    advance: Callable[[_Point, Preconditioner], tuple[Any, ...]],
    most: int,
    x: Matrix,
    y: Scores,
    preconditioner: Preconditioner,
) -> tuple[_Point, Bool[Array, ""]]:
    """`advance` gives its arguments anew, whether to stop, and whether the point is then valid."""
    _, point, _, _, valid = lax.while_loop(
        lambda state: (state[0] < most) & ~state[3],
        lambda state: (state[0] + 1, *advance(*state[1:3])),
        (jnp.int32(0), _Point.zero(x, y), preconditioner, jnp.bool_(False), jnp.bool_(False)),
    )
    if _is_dual(x):  # large duals leave rounding in the weights where no row would show it
        stray, whole = (
            jnp.linalg.norm(point.weights - each, axis=1) for each in (dot(point.duals, x), 0)
        )
        valid &= (4 * stray <= jnp.sqrt(jnp.finfo(x.dtype).eps) * whole).all()
    return point, valid


def _is_dual(x: Matrix) -> bool:
    return len(x) <= x.shape[1]


def _scores(x: Matrix, weights: Weights) -> Scores:
    return jnp.einsum("md,nd->mn", weights, x, precision="highest")
