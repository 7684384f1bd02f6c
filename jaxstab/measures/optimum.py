"""The least risk that a class of linear models can reach, on a sample or on a population."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxstab.core.declarations import LinearModels
from jaxstab.core.distribution import Population
from jaxstab.core.experiment import Experiment
from jaxstab.core.trees import as_float
from jaxstab.kernels import least_squares, solvers
from jaxstab.losses import CrossEntropy, Logistic, Squared
from jaxstab.projections import Projection

Solver = Callable[[Population], Float[Array, ""]]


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
    if within is not None and not isinstance(within, Projection):
        return "nothing is known about the set behind your projection"
    if within is None and type(loss) not in (Squared, Logistic, CrossEntropy):
        return f"no solver certifies the unconstrained minimum of {type(loss).__name__}()"
    if within is not None and not (curvature and curvature.convex and curvature.smoothness):
        return f"{type(loss).__name__}() is not known to be both convex and smooth"

    def infimum(rows: Population) -> Float[Array, ""]:
        x, y, mass = _design(models, rows.x), as_float(rows.y).astype(rows.x.dtype), rows.mass
        if y.ndim > 1:
            raise ValueError("The optimum is not known for vector labels. Give it to ExcessRisk.")
        if within is not None:
            assert curvature is not None
            assert curvature.smoothness is not None
            scorer, smoothness = models.scorer(loss), curvature.smoothness
            found = solvers.projected_descent(
                lambda scores: scorer(scores, y), smoothness, x, mass, within, tolerance / 4
            )
        elif isinstance(loss, Squared):
            root = jnp.sqrt(mass)
            w = least_squares.solve(root[:, None] * x, root * y)
            return (mass * ((x * w).sum(1) - y) ** 2).sum()
        else:
            basis, padding = least_squares.column_space(x)
            found = solvers.logistic_newton(basis, y, mass, as_float(padding), tolerance / 4)
        return jnp.where(found.gap <= tolerance, found.value - jnp.maximum(found.gap, 0), jnp.nan)

    return infimum


def is_closed_form(experiment: Experiment) -> bool:
    """Whether the infimum, if it can be found at all, is found without iterating."""
    models = experiment.learner.declaration.hypotheses
    return getattr(models, "constraint", None) is None and isinstance(experiment.loss, Squared)


def _design(models: LinearModels, x: Float[Array, "n features"]) -> Float[Array, "n d"]:
    x = x[:, : None if models.features else 0]
    return jnp.pad(x, ((0, 0), (0, int(models.intercept))), constant_values=1)
