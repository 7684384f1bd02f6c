"""How far a learner falls short of the best model of its class."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxstab import checks
from jaxstab.core.data import Sample
from jaxstab.core.declarations import LinearModels
from jaxstab.core.distribution import Population
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Quantity
from jaxstab.core.overrides import outdated
from jaxstab.core.trees import as_float
from jaxstab.core.trial import Trial
from jaxstab.core.user_code import call_traced
from jaxstab.kernels import least_squares, normal_equations, passes, solvers
from jaxstab.kernels.design import Regressors
from jaxstab.losses import CrossEntropy, Logistic, Squared
from jaxstab.measures.gap import RiskMeasure
from jaxstab.notes import Note
from jaxstab.projections import Projection
from jaxstab.tracing import in_float32

# The second argument says whether the rows are one trial's own, and so worth a first pass.
Solver = Callable[[Population, bool], Float[Array, ""]]

_FIRST_PASS_GAP = 1e-12


class ExcessRisk(RiskMeasure):
    """How far a learner falls short of the best model of its class.

    It yields `excess_risk` = L(A(S)) − inf L, and `excess_train_risk` = Lₙ(A(S)) − inf Lₙ.

    Each infimum is over the learner's class of models, within its constraint and without its
    penalty. For linear models it is found in closed form or by a certified solver; otherwise you
    give it. If only one of the two is known, the other is left out and a note says why.

    Args:
        test_size: The number of test rows where risk is not exact. By default max(1024, 4n), and
            more if weights are uneven. A table drawn without replacement gives the rows left, if
            fewer.
        prefix: Put before each quantity's name, so that one run can hold two such measures.
        best_risk: inf L.
        best_train_risk: inf Lₙ: a number, or a function `(x, y)` of the training rows.
        tolerance: The gap that a solver must certify, or else the trial fails. An excess is
            overstated by at most this, which its interval allows for.

    Examples:
        Least squares has a mean excess risk of noise²·d/(n − d − 1).

        >>> experiment = js.Experiment(js.learners.Ridge(), js.distributions.LinearGaussian(2), 20)
        >>> result = js.run(experiment, js.measures.ExcessRisk(), trials=200)
        >>> 2 / 17 in result["excess_risk"], abs(result["excess_train_risk"].value) < 1e-4
        (True, True)

    References:
        Shalev-Shwartz, Shamir, Srebro and Sridharan, "Learnability, Stability and Uniform
        Convergence", 2010.
    """

    best_risk: float | None = eqx.field(default=None, kw_only=True)
    best_train_risk: float | Callable[[Array, Array], Array] | None = eqx.field(
        default=None, kw_only=True
    )
    tolerance: float = eqx.field(default=1e-4, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.tolerance = checks.real_number("tolerance", self.tolerance, above=0)
        if self.best_risk is not None:
            self.best_risk = checks.real_number("best_risk", self.best_risk)
        if self.best_train_risk is not None and not callable(self.best_train_risk):
            self.best_train_risk = checks.real_number("best_train_risk", self.best_train_risk)

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        experiment.require_loss("ExcessRisk()")
        unknown = {k: why for k, why in self._optima(experiment).items() if isinstance(why, str)}
        advice = " ".join(
            f"{name} is unknown, since {why}: give ExcessRisk({name.replace('excess', 'best')}=…)."
            for name, why in unknown.items()
        )
        if len(unknown) == 2:
            raise ValueError(advice)
        if "excess_risk" not in unknown:
            self._test_rows(experiment)
        spread = Range(-experiment.loss_range.width, experiment.loss_range.width)
        meanings = {
            "excess_risk": "risk above that of the best model in the class",
            "excess_train_risk": "training risk above the least that the class reaches on it",
        }
        given = {"excess_risk": self.best_risk, "excess_train_risk": self.best_train_risk}
        slack = 0.0 if is_closed_form(experiment) else self.tolerance
        return {
            name: Quantity(
                meaning,
                range=spread,
                caveat=advice or None,
                overstated=slack if given[name] is None else 0.0,
            )
            for name, meaning in meanings.items()
            if name not in unknown
        }

    def notes(self, experiment: Experiment) -> list[Note]:
        """The best model has no penalty, so it uses every direction of the features."""
        found, models = super().notes(experiment), experiment.learner.declaration.hypotheses
        solves = self.best_risk is None or self.best_train_risk is None
        unbounded = isinstance(models, LinearModels) and models.features and not models.constraint
        if not (solves and unbounded and in_float32(experiment.dtype)):
            return found
        if experiment.distribution.smallest_singular_value(experiment.n, models.intercept) is None:
            return found
        message = (
            "The best model uses a combination of the features that is too faint for float32, so "
            'the excess risk may be understated. Give the Experiment dtype="float64".'
        )
        return [*found, Note(message, UserWarning)]

    @property
    def _takes_padding(self) -> bool:
        return not callable(self.best_train_risk)

    def __call__(self, trial: Trial) -> dict[str, Array]:
        sample, values = trial.sample, {}
        optima = self._optima(trial.experiment)
        if callable(best_risk := optima["excess_risk"]):
            values["excess_risk"] = self._risk_in(trial)(trial.fit) - best_risk(sample)
        if callable(best_train_risk := optima["excess_train_risk"]):
            train_risk = trial.fit.risk(sample)
            values["excess_train_risk"] = train_risk - best_train_risk(sample)
        return values

    def _optima(self, experiment: Experiment) -> dict[str, Callable[[Sample], Any] | str]:
        """Each quantity's optimum as a function of the sample, or else why it is unknown."""
        infimum, models = (
            solver_for(experiment, self.tolerance),
            experiment.learner.declaration.hypotheses,
        )
        optima: dict[str, Callable[[Sample], Any] | str]
        if isinstance(infimum, str):
            optima = {"excess_risk": infimum, "excess_train_risk": infimum}
        else:
            assert isinstance(models, LinearModels)
            population = experiment.distribution.population(models)
            unsolved = "the best model on this distribution has no closed form"
            optima = {
                "excess_risk": (lambda _: infimum(population(), False)) if population else unsolved,
                "excess_train_risk": lambda sample: infimum(Population.of(sample), True),
            }
        if self.best_risk is not None:
            optima["excess_risk"] = lambda _: self.best_risk
        if callable(given := self.best_train_risk):
            optima["excess_train_risk"] = lambda s: call_traced("best_train_risk", given, s.x, s.y)
        elif given is not None:
            optima["excess_train_risk"] = lambda _: given
        return optima


def solver_for(experiment: Experiment, tolerance: float) -> Solver | str:
    """A function that gives the infimum on weighted rows, or the reason why there is none.

    The function never overstates the infimum, so an excess is never understated. It gives NaN if
    it cannot certify its value to within `tolerance`.
    """
    models, loss, domain = (
        experiment.learner.declaration.hypotheses,
        experiment.loss,
        experiment.domain,
    )
    if not isinstance(models, LinearModels) or domain.multiclass:
        return "the learner's models are not linear with one output"
    if not domain.labelled:
        return "the rows have no labels"
    if type(loss) is not type(models.loss):
        return "the loss is not the one that the learner trains on"
    within, curvature = models.constraint, loss.curvature
    is_known = isinstance(within, Projection) and not outdated(
        type(within), "support", ["__call__"]
    )
    if within is not None and not is_known:
        return "nothing is known about the set behind your projection"
    if within is None and type(loss) not in (Squared, Logistic, CrossEntropy):
        return f"no solver certifies the unconstrained minimum of {type(loss).__name__}()"
    if within is not None and not (curvature and curvature.convex and curvature.smoothness):
        return f"{type(loss).__name__}() is not known to be both convex and smooth"
    is_constant = models.intercept and not models.features

    def infimum(rows: Population, own: bool) -> Float[Array, ""]:
        x, y, mass = _design(models, rows.x), as_float(rows.y).astype(rows.x.dtype), rows.mass
        if y.ndim > 1:
            raise ValueError("The optimum is not known for vector labels. Give it to ExcessRisk.")
        if within is None and isinstance(loss, Squared) and is_constant:
            centred = y - (mass * y).sum()
            centred -= (mass * centred).sum()  # what the first mean lost to rounding
            return (mass * centred**2).sum()
        if own and within is None and passes.in_first_pass() and len(x) > x.shape[1] > 0:
            return _quickly(x, y, mass, models.intercept, isinstance(loss, Squared), tolerance)
        if within is not None:
            assert isinstance(within, Projection)
            assert curvature is not None
            assert curvature.smoothness is not None
            scorer, smoothness = models.scorer(loss), curvature.smoothness
            _, value, gap = solvers.projected_descent(
                lambda scores: scorer(scores, y),
                smoothness,
                x,
                mass,
                within,
                tolerance / 4,
                quadratic=type(loss) is Squared,
            )
        elif isinstance(loss, Squared):
            root = jnp.sqrt(mass)
            w = least_squares.solve(root[:, None] * x, root * y)
            return (mass * ((x * w).sum(1) - y) ** 2).sum()
        else:
            value, gap = solvers.logistic_infimum(x, y, mass, tolerance / 4)
        return jnp.where(gap <= tolerance, value - jnp.maximum(gap, 0), jnp.nan)

    return infimum


def _quickly(
    x: Float[Array, "n d"],
    y: Float[Array, " n"],
    mass: Float[Array, " n"],
    intercept: bool,
    squared: bool,
    tolerance: float,
) -> Float[Array, ""]:
    if intercept:  # the same models, by columns that are further from repeating one another
        x = x - (mass[:, None] * x).sum(0).at[-1].set(0)
    design = Regressors.own(x)
    if not squared:
        goal = jnp.minimum(_FIRST_PASS_GAP, tolerance / 16)
        return normal_equations.least_logistic_loss(design, y, mass, goal)
    y = y - (mass * y).sum() if intercept else y
    w = normal_equations.least_squares(design, y[None], mass, jnp.zeros_like(design.extents))
    return (mass * (design.scores(w)[0] - y) ** 2).sum()


def is_closed_form(experiment: Experiment) -> bool:
    """Whether the infimum, if it can be found at all, is found without iterating."""
    models = experiment.learner.declaration.hypotheses
    return getattr(models, "constraint", None) is None and isinstance(experiment.loss, Squared)


def _design(models: LinearModels, x: Float[Array, "n features"]) -> Float[Array, "n d"]:
    x = x[:, : None if models.features else 0]
    return jnp.pad(x, ((0, 0), (0, int(models.intercept))), constant_values=1)
