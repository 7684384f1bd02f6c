"""Exact empirical risk minimisers."""

import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab import checks
from jaxstab.core import sizes
from jaxstab.core.data import (
    Edits,
    Features,
    Sample,
    as_matrix,
    average,
    flatten_rows,
    has_own_weights,
    masses,
    row_count,
    size_of,
)
from jaxstab.core.declarations import Declaration, LinearModels, PenalisedMinimum, UniformlyStable
from jaxstab.core.domain import Domain
from jaxstab.core.learner import Learner, Pair
from jaxstab.core.loss import Loss, with_exact_ties
from jaxstab.core.trees import as_float, choose
from jaxstab.kernels import least_squares, newton_cg, normal_equations, passes, softmax, solvers
from jaxstab.kernels.fusion import dot, stored
from jaxstab.kernels.inverse import WIDEST_IN_LANES
from jaxstab.learners.base import ScoringLearner
from jaxstab.learners.linear.design_matrix import DesignMatrix
from jaxstab.losses import CrossEntropy, Logistic, Squared
from jaxstab.models.linear import Linear
from jaxstab.tracing import working_float

Coefficients = tuple[Float[Array, "m d"], Float[Array, " m"]]  # w and b, for each of m outputs

_NEWTON_GOALS, _NEWTON_TOLERANCE = {"float32": 1e-12, "float64": 1e-26}, 1e-8


class Mean(Learner):
    """Predict the mean label everywhere: the constant with the least squared loss.

    Its model is that mean, or with more than two classes their shares. One row moves it by at most
    1/n of the labels' range.

    Examples:
        >>> float(js.fit(js.learners.Mean(), ([0.0, 0.0], [2.0, 4.0]), seed=0).model)
        3.0
    """

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Float[Array, "*output"]:
        return with_exact_ties(average(sample.targets(), sample), len(sample), sample.domain)

    def predict(self, model: Array, x: Features) -> Float[Array, "n *output"]:
        return jnp.broadcast_to(model, (row_count(x), *model.shape))

    def _with_capacities(self, capacities: sizes.Capacities) -> tuple[Learner, sizes.Count]:
        return self, capacities.rows(2)

    def declare(self) -> Declaration:
        def dependence(domain: Domain, n: int) -> UniformlyStable:
            return UniformlyStable(domain.targets.width / n, "mean of n labels", "each weighs 1/n")

        return Declaration(
            needs_labels=True,
            reads_weights=True,
            training_loss=Squared(),
            prediction_range=lambda domain: domain.targets,
            hypotheses=LinearModels(Squared(), intercept=True, features=False),
            dependence=dependence,
            further_revision=lambda domain, loss, removes: int(bool(domain.classes)),
        )


class WithIntercept(ScoringLearner):
    """A linear learner. An `intercept` of None is none, until the intake sets it for a table."""

    intercept: bool | None = eqx.field(
        default=None, static=True, kw_only=True, metadata={"named": False}
    )

    def __check_init__(self) -> None:
        if self.intercept is not None:
            checks.flag("intercept", self.intercept)

    @property
    def _has_intercept(self) -> bool:
        return bool(self.intercept)

    def _further_settings(self) -> dict[str, bool]:
        """None and False name one cell."""
        return {"intercept": True} if self.intercept else {}


class _LinearMinimiser(WithIntercept):
    l2: eqx.AbstractVar[float]

    def _declare(self, loss: Loss) -> Declaration:
        return (
            super()
            ._declare(loss)
            .replace(
                hypotheses=LinearModels(loss, self._has_intercept),
                dependence=lambda domain, n: PenalisedMinimum(self.l2),
                failure_advice='Standardize the features, raise l2, or use dtype="float64".',
            )
        )

    def _rows(self, capacities: sizes.Capacities, matrices: int) -> sizes.Count:
        """n within a capacity, for a fit that takes as long as so many Gram matrices."""
        d = capacities.width
        cost = matrices * (10 + d * min(d, WIDEST_IN_LANES) / 30)
        if d <= WIDEST_IN_LANES:
            return capacities.rows(cost)
        if capacities.n <= d:  # `newton_cg` chooses its unknowns by the shape of the rows
            return capacities.rows(cost, most=d)
        return capacities.rows(cost, least=d + 1)

    def _scores(self, params: PyTree, x: Array, key: PRNGKeyArray | None) -> Array:
        return Linear(self._has_intercept).apply(params, x, key)


class Ridge(_LinearMinimiser):
    """The minimiser of the mean of (w·x − y)², plus l2/2·‖w‖².

    Args:
        l2: The weight of the penalty; scikit-learn's alpha is n·l2/2. With 0 this is least squares,
            and of several solutions the shortest.
        intercept: Whether to fit an unpenalised b as well. The model is then the pair (w, b). By
            default there is one on your own rows, and none on a built-in distribution.

    Examples:
        With one feature, w = mean(xy)/(mean(x²) + l2/2).

        >>> rows = [1.0, -1.0], [2.0, -2.0]
        >>> round(float(js.fit(js.learners.Ridge(l2=2, intercept=False), rows, seed=0).model[0]), 4)
        1.0
    """

    l2: float = 0.0

    def __post_init__(self) -> None:
        self.l2 = checks.real_number("l2", self.l2, least=0)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> PyTree:
        x, targets, intercept = as_matrix(sample.x), sample.targets(), self._has_intercept
        is_tall = sizes.least(size_of(sample)) > x.shape[1]
        if passes.in_first_pass() and min(x.shape) > WIDEST_IN_LANES:
            rows = _alike(x, flatten_rows(targets).T, masses(sample))
            w, b = newton_cg.least_squares(*rows, self.l2 / 2, intercept)
        elif is_tall and (matrix := DesignMatrix.shared(sample, intercept)):
            w, b = self._fit_shared(matrix)
        else:
            w, b = self._fit_own(sample)
        w = w.T.reshape(-1, *targets.shape[1:])
        return (w, b.reshape(targets.shape[1:])) if intercept else w

    def _fit_shared(self, matrix: DesignMatrix) -> Coefficients:
        y, penalties = flatten_rows(matrix.rows.targets()), matrix.penalties(self.l2 / 2)
        level, mass = average(y, matrix.rows) * self._has_intercept, masses(matrix.rows)
        w = normal_equations.least_squares(matrix.regressors, (y - level).T, mass, penalties)
        if not self.intercept:
            return w, level
        w, b = matrix.model(w.T)
        return w.T, b + level

    def _fit_own(self, sample: Sample) -> Coefficients:
        x, y, n = as_matrix(sample.x), flatten_rows(sample.targets()), size_of(sample)
        means, d = (average(x, sample), average(y, sample)), x.shape[1]
        if self.intercept:
            x, y = _centred(x, sample), _centred(y, sample)
        penalty, roots = sizes.value(n) * self.l2 / 2, as_float(sizes.mask(n))
        if has_own_weights(sample):
            roots = jnp.sqrt(sizes.value(n) * masses(sample))
        if sample.weights is not None:
            x, y = roots[:, None] * x, roots[:, None] * y
        if passes.in_first_pass():
            is_dual = sizes.most(n) <= d or (sizes.least(n) <= d and sizes.value(n) <= d)
            problem = x, y.T, penalty, roots, self._has_intercept, is_dual
            w = normal_equations.shortest_least_squares(*problem)
        else:
            offsets = jnp.abs(means[0]) * jnp.sqrt(sizes.value(n)) * self._has_intercept
            w = least_squares.solve(x, y, penalty, offsets).T
        return w, means[1] - dot(w, means[0])

    def declare(self) -> Declaration:
        return self._declare(Squared()).replace(further_revision=self._further_revision)

    def _further_revision(self, domain: Domain, loss: Loss, removes: bool) -> int:
        """1 where a sample may be nearly singular. A table always knows its features' norm."""
        is_weak = math.sqrt(self.l2) < 0.01 * domain.feature_norm < math.inf
        return int(is_weak or (self._has_intercept and self.l2 == 0))

    def _with_capacities(self, capacities: sizes.Capacities) -> tuple[Learner, sizes.Count]:
        return self, self._rows(capacities, matrices=1)


class LogisticRegression(_LinearMinimiser):
    """The minimiser of the mean logistic loss plus l2/2·‖w‖², by Newton's method.

    A fit that is not certified to be within 10⁻⁸ of the minimum counts as failed.

    With more than two classes it is multinomial, as in scikit-learn: w has a column for each class,
    and the prediction is the softmax of the scores. With an intercept, a class that the sample
    lacks has no finite best b. It gets w = 0 and b = −36, for a probability below 2⁻⁵².

    Args:
        l2: The weight of the penalty, above 0; scikit-learn's C is 1/(n·l2).
        intercept: Whether to fit an unpenalised b as well. The model is then the pair (w, b). By
            default there is one on your own rows, and none on a built-in distribution.

    Examples:
        >>> rows = [1.0, 1.0, 1.0, 1.0], [1, 1, 1, 0]
        >>> fitted = js.fit(js.learners.LogisticRegression(l2=1e-4, intercept=False), rows, seed=0)
        >>> round(float(fitted.predict([[1.0]])[0]), 3)
        0.75
        >>> rows = [0.0, 0.0, 0.0, 0.0], ["a", "b", "c", "c"]
        >>> fitted = js.fit(js.learners.LogisticRegression(l2=0.1), rows, seed=0)
        >>> [round(float(chance), 3) for chance in fitted.predict([[0.0]])[0]]
        [0.25, 0.25, 0.5]
    """

    l2: float

    def __post_init__(self) -> None:
        self.l2 = checks.real_number("l2", self.l2, above=0)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> PyTree:
        return self._fit_from(None, sample)

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        if not passes.in_first_pass() or _is_wide(sample) or sample.domain.multiclass:
            return super().fit_pair(key, sample, edits)
        before = self.fit(key, sample)
        after, same = self._fit_from(before, edits.apply(sample)), edits.change_nothing(sample)
        return Pair(before, choose(same, before, after))

    def _fit_from(self, nearby: PyTree, sample: Sample) -> PyTree:
        if sample.y.ndim > 1:
            raise ValueError("LogisticRegression takes one label per row. For several, use GD.")
        intercept, goal = self._has_intercept, _NEWTON_GOALS[working_float().name]
        if sample.domain.multiclass:
            rows = _alike(as_matrix(sample.x), sample.targets().T, masses(sample))
            w, b = softmax.minimiser(*rows, self.l2, intercept, goal, _NEWTON_TOLERANCE)
            return (w.T, b) if intercept else w.T
        if passes.in_first_pass() and _is_wide(sample):
            rows = _alike(as_matrix(sample.x), sample.y, masses(sample))
            w, b = newton_cg.logistic(*rows, self.l2, intercept, goal)
            return (w[0], b[0]) if intercept else w[0]
        matrix = DesignMatrix.shared(sample, intercept) or DesignMatrix.own(sample, intercept)
        x, y, mass = _alike(matrix.regressors.x, matrix.rows.y, masses(matrix.rows))
        if passes.in_first_pass():
            start = None if nearby is None else matrix.solution(nearby)
            l2 = matrix.penalties(self.l2)
            return matrix.model(
                normal_equations.logistic(matrix.regressors, y, mass, l2, goal, start)
            )
        found = solvers.logistic_newton(x, y, mass, matrix.penalties(self.l2), goal)
        return matrix.model(jnp.where(found.gap <= _NEWTON_TOLERANCE, found.weights, jnp.nan))

    def declare(self) -> Declaration:
        def revised(domain: Domain, loss: Loss, removes: bool) -> int:
            """1 where the objective may be tiny, if a plane separates the two classes."""
            is_weak = math.sqrt(self.l2) < 3e-4 * domain.feature_norm < math.inf
            return int(is_weak and not domain.multiclass)

        return self._declare(Logistic()).replace(further_revision=revised)

    @property
    def _loss(self) -> Loss:
        return CrossEntropy()  # which on one score for each row is `Logistic`

    def _with_capacities(self, capacities: sizes.Capacities) -> tuple[Learner, sizes.Count]:
        return self, self._rows(capacities, matrices=6)


def _is_wide(sample: Sample) -> bool:
    return as_matrix(sample.x).shape[1] > WIDEST_IN_LANES


def _alike(x: Float[Array, "n d"], y: Array, mass: Array) -> tuple[Array, Array, Array]:
    return x, as_float(y).astype(x.dtype), mass.astype(x.dtype)


def _centred(values: Float[Array, "n *rest"], rows: Sample) -> Float[Array, "n *rest"]:
    """Twice, since what rounding leaves of a large mean would pass for a feature.

    So would what the second mean leaves of a constant column, since the solvers see no scale.
    """
    values = values - stored(average(values, rows))
    rest = average(values, rows)
    return jnp.where(jnp.abs(values - rest) <= 1e-3 * jnp.abs(rest), 0, values - rest)
