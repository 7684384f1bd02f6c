"""Least squares with an ℓ₁ penalty, which selects features."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab import checks
from jaxstab.core.data import Dataset, Sample, as_matrix, average, masses
from jaxstab.core.declarations import Declaration, LinearModels
from jaxstab.core.domain import Domain
from jaxstab.kernels import passes
from jaxstab.kernels.fusion import stored
from jaxstab.learners.linear import lasso_solver
from jaxstab.learners.linear.scoring import ScoringLearner
from jaxstab.learners.linear.table_weights import small_source, tallied
from jaxstab.losses import Squared
from jaxstab.models.linear import Linear


class Lasso(ScoringLearner):
    """The minimiser of ½·mean (w·x − y)² + l1·‖w‖₁ + l2/2·‖w‖².

    This is scikit-learn's objective: `Lasso(alpha)` has l1 = alpha, and `ElasticNet` has
    l1 = alpha·l1_ratio and l2 = alpha·(1 − l1_ratio). Columns are not rescaled. A fit that does not
    meet the conditions for the minimum counts as failed.

    Args:
        l1: The weight of the penalty that sets weights to exactly 0.
        l2: The weight of the ridge penalty.
        intercept: Whether to fit an unpenalised b as well. The model is then the pair (w, b).

    Examples:
        Each weight is shrunk by l1, and one that is smaller becomes exactly 0.

        >>> x = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
        >>> w = js.fit(js.learners.Lasso(l1=0.5), (x, x @ [2, 0.25]), seed=0).model
        >>> round(float(w[0]), 3), bool(w[1] == 0)
        (1.5, True)

    References:
        Tibshirani, "Regression Shrinkage and Selection via the Lasso", 1996.
    """

    l1: float
    l2: float = 0.0
    intercept: bool = eqx.field(default=False, static=True, kw_only=True)

    def __post_init__(self) -> None:
        self.l1 = checks.real_number("l1", self.l1, above=0)
        self.l2 = checks.real_number("l2", self.l2, least=0)
        self.intercept = checks.flag("intercept", self.intercept)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> PyTree:
        if sample.y.ndim > 1:
            raise ValueError("Lasso takes one label per row. Fit each column of y by itself.")
        if source := small_source(sample):
            rows, (columns, centre) = tallied(sample, source), source.once(_columns, self.intercept)
        else:
            rows = sample.dense()
            columns, centre = _columns(rows, self.intercept)
        y, mass = (each.astype(centre.dtype) for each in (rows.targets(), masses(rows)))
        level = average(y, rows) if self.intercept else 0
        w = lasso_solver.solve(columns, y - level, mass, self.l1, self.l2, self.intercept)
        if source:
            passes.require(jnp.isfinite(w))
        if not self.intercept:
            return w
        mean = centre + stored(jnp.matmul(mass, columns.x, precision="highest"))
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
            hypotheses=LinearModels(Squared(), self.intercept),
            failure_advice='Standardize the features, raise l1 or l2, or use dtype="float64".',
        )

    def _scores(self, params: PyTree, x: Array, key: PRNGKeyArray | None) -> Array:
        return Linear(self.intercept).apply(params, x, key)


def _columns(rows: Dataset, centred: bool) -> tuple[lasso_solver.Columns, Float[Array, " d"]]:
    x = as_matrix(rows.x)
    centre = average(x, rows) if centred else jnp.zeros_like(x[0])
    return lasso_solver.Columns.of(x - centre), centre
