"""Exact empirical risk minimisers."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab import checks
from jaxstab.core.data import Features, Sample, as_matrix, average, flatten_rows, masses, row_count
from jaxstab.core.declarations import Declaration, LinearModels, PenalisedMinimum, UniformlyStable
from jaxstab.core.domain import Domain
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss
from jaxstab.core.scope import working_float
from jaxstab.core.trees import as_float
from jaxstab.kernels import least_squares, solvers
from jaxstab.learners.scoring import ScoringLearner
from jaxstab.losses import Logistic, Squared
from jaxstab.models.linear import Linear

_NEWTON_GOALS, _NEWTON_TOLERANCE = {"float32": 1e-12, "float64": 1e-26}, 1e-8


class Mean(Learner):
    """Predict the mean label everywhere: the constant with the least squared loss."""

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Float[Array, "*output"]:
        return average(sample.targets(), sample)

    def predict(self, model: Array, x: Features) -> Float[Array, "n *output"]:
        return jnp.broadcast_to(model, (row_count(x), *model.shape))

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
        )


class _LinearMinimiser(ScoringLearner):
    l2: eqx.AbstractVar[float]
    intercept: bool = eqx.field(default=False, static=True, kw_only=True)

    def __check_init__(self) -> None:
        checks.flag("intercept", self.intercept)

    def _declare(self, loss: Loss) -> Declaration:
        return (
            super()
            ._declare(loss)
            .replace(
                hypotheses=LinearModels(loss, self.intercept),
                dependence=lambda domain, n: PenalisedMinimum(self.l2),
                failure_advice='Standardize the features, raise l2, or use dtype="float64".',
            )
        )

    def _scores(self, params: PyTree, x: Array, key: PRNGKeyArray | None) -> Array:
        return Linear(self.intercept).apply(params, x, key)


class Ridge(_LinearMinimiser):
    """The minimiser of the mean of (w·x − y)², plus l2/2·‖w‖².

    Args:
        l2: The weight of the penalty; scikit-learn's alpha is n·l2/2. With 0 this is least squares,
            and of several solutions the shortest.
        intercept: Whether to fit an unpenalised b as well. The model is then the pair (w, b).
    """

    l2: float = 0.0

    def __post_init__(self) -> None:
        self.l2 = checks.real_number("l2", self.l2, least=0)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> PyTree:
        x, targets, penalty = as_matrix(sample.x), sample.targets(), len(sample) * self.l2 / 2
        y = flatten_rows(targets) if targets.ndim > 2 else targets
        design = [_centred(part, sample) if self.intercept else part for part in (x, y)]
        if sample.weights is not None:
            design = [(jnp.sqrt(len(sample) * masses(sample)) * part.T).T for part in design]
        w = least_squares.solve(design[0], design[1], penalty).reshape(-1, *targets.shape[1:])
        if not self.intercept:
            return w
        explained = jnp.tensordot(average(x, sample), w, 1, precision="highest")
        return w, average(targets, sample) - explained

    def declare(self) -> Declaration:
        return self._declare(Squared())


class LogisticRegression(_LinearMinimiser):
    """The minimiser of the mean logistic loss plus l2/2·‖w‖², by Newton's method.

    A fit that is not certified to be within 10⁻⁸ of the minimum counts as failed.

    Args:
        l2: The weight of the penalty, above 0; scikit-learn's C is 1/(n·l2).
        intercept: Whether to fit an unpenalised b as well. The model is then the pair (w, b).
    """

    l2: float

    def __post_init__(self) -> None:
        self.l2 = checks.real_number("l2", self.l2, above=0)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> PyTree:
        if sample.y.ndim > 1:
            raise ValueError("LogisticRegression takes one label per row. For several, use GD.")
        x = as_matrix(sample.x)
        centre, l2 = average(x, sample), jnp.full(x.shape[1], self.l2, x.dtype)
        if self.intercept:
            x, l2 = jnp.pad(x - centre, ((0, 0), (0, 1)), constant_values=1), jnp.pad(l2, (0, 1))
        mass, goal = masses(sample).astype(x.dtype), _NEWTON_GOALS[working_float().name]
        found = solvers.logistic_newton(x, as_float(sample.y), mass, l2, goal)
        w = jnp.where(found.gap <= _NEWTON_TOLERANCE, found.weights, jnp.nan)
        return (w[:-1], w[-1] - (centre * w[:-1]).sum()) if self.intercept else w

    def declare(self) -> Declaration:
        return self._declare(Logistic())


def _centred(values: Float[Array, "n *rest"], rows: Sample) -> Float[Array, "n *rest"]:
    """Twice, since what rounding leaves of a large mean would pass for a feature."""
    values = values - average(values, rows)
    return values - average(values, rows)
