"""The least risk that a class of linear models can reach, on a sample or on a population."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxstab.core.declarations import LinearModels
from jaxstab.core.distribution import Population
from jaxstab.core.experiment import Experiment
from jaxstab.core.trees import as_float
from jaxstab.kernels import least_squares, normal_equations, passes, solvers
from jaxstab.kernels.design import Design
from jaxstab.losses import CrossEntropy, Logistic, Squared
from jaxstab.projections import Projection

# The second argument says whether the rows are one trial's own, and so worth a first pass.
Solver = Callable[[Population, bool], Float[Array, ""]]

_FIRST_PASS_GAP = 1e-12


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
            assert curvature is not None
            assert curvature.smoothness is not None
            scorer, smoothness = models.scorer(loss), curvature.smoothness
            found = solvers.projected_descent(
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
            basis, padding = least_squares.column_space(x)
            found = solvers.logistic_newton(basis, y, mass, as_float(padding), tolerance / 4)
        return jnp.where(found.gap <= tolerance, found.value - jnp.maximum(found.gap, 0), jnp.nan)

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
    design = Design.own(x)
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
