"""Least squares with an ℓ₁ penalty, which selects features.

It is solved by conjugate gradients within an orthant, which need only products with the rows.

Trials that weigh the rows of one table differently then share each matrix product. While no weight
changes its sign the objective is quadratic, so each step can be as long as is best. A weight that
would cross 0 stops there. Which weights those are is decided at the last step's length, so that a
step takes two products and not three.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab import checks
from jaxstab.core import sizes
from jaxstab.core.data import Dataset, Sample, as_matrix, average, masses
from jaxstab.core.declarations import Declaration, LinearModels
from jaxstab.core.domain import Domain
from jaxstab.core.learner import Learner
from jaxstab.kernels import passes
from jaxstab.kernels.fusion import dot, fused_reduce, fused_sum, stored
from jaxstab.kernels.lanes import in_lanes
from jaxstab.learners.linear.design_matrix import small_source, tallied
from jaxstab.learners.linear.erm import WithIntercept
from jaxstab.losses import Squared
from jaxstab.models.linear import Linear

PerRow = Float[Array, "n lanes"]
PerColumn = Float[Array, "d lanes"]
PerLane = Float[Array, " lanes"]
_TOLERANCES = {"float32": 4e-6, "float64": 1e-11}  # of the slope, in spreads of the labels
_LEAST_SPREAD = 2.0**-8  # of a column's mean square. Below it, its centre has cost too many digits.
_ROUNDS, _STEPS = 100, 500  # each round starts from residuals without the rounding of the last


class Lasso(WithIntercept):
    """The minimiser of ½·mean (w·x − y)² + l1·‖w‖₁ + l2/2·‖w‖².

    This is scikit-learn's objective: `Lasso(alpha)` has l1 = alpha, and `ElasticNet` has
    l1 = alpha·l1_ratio and l2 = alpha·(1 − l1_ratio). Columns are not rescaled. A fit that does not
    meet the conditions for the minimum counts as failed.

    Args:
        l1: The weight of the penalty that sets weights to exactly 0.
        l2: The weight of the ridge penalty.
        intercept: Whether to fit an unpenalised b as well. The model is then the pair (w, b). By
            default there is one on your own rows, and none on a built-in distribution.

    Examples:
        Each weight is shrunk by l1, and one that is smaller becomes exactly 0.

        >>> x = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
        >>> w = js.fit(js.learners.Lasso(l1=0.5, intercept=False), (x, x @ [2, 0.25]), seed=0).model
        >>> round(float(w[0]), 3), bool(w[1] == 0)
        (1.5, True)

    References:
        Tibshirani, "Regression Shrinkage and Selection via the Lasso", 1996.
    """

    l1: float
    l2: float = 0.0

    def __post_init__(self) -> None:
        self.l1 = checks.real_number("l1", self.l1, above=0)
        self.l2 = checks.real_number("l2", self.l2, least=0)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> PyTree:
        if sample.y.ndim > 1:
            raise ValueError("Lasso takes one label per row. Fit each column of y by itself.")
        if source := small_source(sample):
            rows, (columns, centre) = (
                tallied(sample, source),
                source.once(_columns, self._has_intercept),
            )
        else:
            rows = sample.dense()
            columns, centre = _columns(rows, self._has_intercept)
        y, mass = (each.astype(centre.dtype) for each in (rows.targets(), masses(rows)))
        level = average(y, rows) if self.intercept else 0
        w = _solve(columns, y - level, mass, self.l1, self.l2, self._has_intercept)
        if source:
            passes.require(jnp.isfinite(w))
        if not self.intercept:
            return w
        mean = centre + stored(dot(mass, columns.x))
        return w, level - (mean * w).sum()

    def declare(self) -> Declaration:
        def check(domain: Domain, n: int) -> None:
            if domain.multiclass:
                raise ValueError(
                    f"Lasso fits one number per row, and these labels name {domain.classes} "
                    "classes. Use Sklearn(LogisticRegression(…)) with an ℓ₁ penalty."
                )

        return self._declare(Squared()).replace(
            check=check,
            tolerance=_TOLERANCES["float32"],
            revision=int(self._has_intercept),
            hypotheses=LinearModels(Squared(), self._has_intercept),
            failure_advice='Standardize the features, raise l1 or l2, or use dtype="float64".',
        )

    def _with_capacities(self, capacities: sizes.Capacities) -> tuple[Learner, sizes.Count]:
        return self, capacities.rows(100 + 10 * capacities.width)

    def _scores(self, params: PyTree, x: Array, key: PRNGKeyArray | None) -> Array:
        return Linear(self._has_intercept).apply(params, x, key)


def _columns(rows: Dataset, centred: bool) -> tuple["_Features", Float[Array, " d"]]:
    x = as_matrix(rows.x)
    if not centred:
        return _Features.of(x), jnp.zeros_like(x[0])
    centre = average(x, rows)
    rest = average(x - centre, rows)  # which rounding leaves of a large mean
    return _Features.of(x - centre - rest), centre + rest


class _Features(NamedTuple):
    """Rows x, in each form that a product needs."""

    x: Float[Array, "n d"]
    transposed: Float[Array, "d n"]
    squares: Float[Array, "d n"]

    @classmethod
    def of(cls, x: Float[Array, "n d"]) -> "_Features":
        return cls(*stored((x, x.T, x.T**2)))


class _State(NamedTuple):
    """`slope` is the objective's least subgradient, and `steepness` its squared size."""

    w: PerColumn
    residual: PerRow
    slope: PerColumn
    direction: PerColumn
    steepness: PerLane
    length: PerLane
    unsolved: Array


def _solve(
    columns: _Features,
    y: Float[Array, " n"],
    mass: Float[Array, " n"],
    l1: float | Array,
    l2: float | Array,
    centred: bool,
) -> Float[Array, " d"]:
    """Minimise ½·Σ massᵢ·(xᵢ·w − yᵢ)² + l1·‖w‖₁ + l2/2·‖w‖². NaN if that was not reached.

    With `centred`, x and y count from their means by mass. A column that is far from that, beside
    its spread, is held at 0, and the result is NaN unless that is right whatever its rounding.
    """
    shared = *columns, jnp.array([l1, l2], y.dtype)
    return stored(in_lanes(functools.partial(_solve_in_lanes, centred), shared, y, mass))


def _solve_in_lanes(centred: bool, shared: tuple[Array, ...], y: PerRow, mass: PerRow) -> PerColumn:
    x, columns, squares, (l1, l2) = shared

    def centre(values: PerRow) -> PerRow:
        return stored(values - fused_sum(mass * values)) if centred else values

    moments = dot(squares, mass)
    spreads = stored(moments - dot(columns, mass) ** 2 if centred else moments)
    varies = spreads > _LEAST_SPREAD * moments
    scales = stored(jnp.where(varies, 1 / (spreads + l2), 0))
    y = centre(y)
    tolerance, level = _TOLERANCES[x.dtype.name] ** 2, fused_sum(mass * y**2)

    def examined(w: PerColumn, residual: PerRow, last: _State | None = None) -> _State:
        pull = stored(dot(columns, stored(mass * residual))) + l2 * w
        slope = stored(pull + jnp.where(w == 0, -jnp.clip(pull, -l1, l1), l1 * jnp.sign(w)))
        steepness, direction = fused_sum(scales * slope**2), -scales * slope
        if last is not None:  # Polak and Ribière's rule
            kept = (steepness - fused_sum(scales * slope * last.slope)) / last.steepness
            kept = stored(jnp.where(kept > 0, kept, 0))
            direction += jnp.where(w == 0, 0, kept * last.direction)
        solved = steepness <= tolerance * (level + fused_sum(spreads * w**2))
        unsolved = ~solved & jnp.isfinite(steepness)
        length = jnp.ones_like(level) if last is None else last.length
        return _State(w, residual, slope, stored(direction), steepness, length, unsolved)

    def step(state: _State) -> _State:
        w, tried = state.w, state.length * state.direction
        move = stored(jnp.where((w + tried) * w < 0, -w, tried))
        shift = centre(dot(x, move))
        bend = fused_sum(mass * shift**2) + l2 * fused_sum(move**2)
        best = stored(-fused_sum(state.slope * move) / bend)
        # The share of the move at which each weight arrives at 0. It is 1 for those that were cut.
        arrivals = stored(jnp.where(w * move < 0, jnp.where(move == -w, 1, -w / move), jnp.inf))
        nearest = fused_reduce(arrivals, jnp.array(jnp.inf, x.dtype), jnp.minimum)
        downhill = state.unsolved & (best > 0) & jnp.isfinite(best)
        share = jnp.where(nearest == 1, jnp.where(best > 0.5, 1, best), jnp.minimum(best, nearest))
        share = stored(jnp.where(downhill, share, 0))
        last = state._replace(
            direction=move / state.length,
            steepness=jnp.where(downhill, state.steepness, jnp.inf),
            length=stored(jnp.clip(state.length * jnp.where(downhill, best, 0.25), 1e-12, 1e12)),
        )
        moved = stored(jnp.where(arrivals <= share, 0, w + share * move))
        new = examined(moved, state.residual + share * shift, last)
        return new._replace(unsolved=new.unsolved & state.unsolved)

    def advanced(state: _State) -> _State:
        """A lane that has ended stays as it is, whatever the others of its batch still need."""
        w = _while_unsolved(step, _STEPS, state).w
        new = examined(w, centre(dot(x, w) - y))
        return new._replace(unsolved=new.unsolved & state.unsolved)

    end = _while_unsolved(advanced, _ROUNDS, examined(0 * scales, -y))
    failed = end.unsolved | ~jnp.isfinite(end.steepness)
    if centred:
        pull = jnp.abs(dot(columns, stored(mass * end.residual)))
        rounding = 8 * jnp.finfo(x.dtype).eps * jnp.sqrt(moments) * jnp.sqrt(level)
        failed |= ~(varies | (pull + rounding <= l1)).all(0)
    return jnp.where(failed, jnp.nan, end.w)


def _while_unsolved(advance: Callable[[_State], _State], most: int, state: _State) -> _State:
    def goes_on(counted: tuple[Array, _State]) -> Array:
        return (counted[0] < most) & counted[1].unsolved.any()

    return lax.while_loop(goes_on, lambda c: (c[0] + 1, advance(c[1])), (jnp.int32(0), state))[1]
