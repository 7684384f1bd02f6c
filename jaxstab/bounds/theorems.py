"""The stability theorems that fit a learner's dependence on its rows, with their conditions."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from jaxstab.bounds import kernels, stability
from jaxstab.bounds.bound import Inapplicable
from jaxstab.core.data import Sample
from jaxstab.core.declarations import (
    GradientSteps,
    LinearModels,
    PenalisedMinimum,
    UniformlyStable,
)
from jaxstab.core.domain import UNIT, Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.model import Model, parameters
from jaxstab.core.overrides import outdated
from jaxstab.core.trees import numbers
from jaxstab.identity.computation import cache_key, split
from jaxstab.projections import Projection
from jaxstab.tracing import Scope

_HRS = "Hardt, Recht and Singer 2016"
_SIZES: dict[
    tuple[str, Callable], int
] = {}  # a sweep asks for each of its cells, and tracing is slow


class Movement(NamedTuple):
    """How far replacing one row can move a model. Infinity where the theorem is silent.

    Attributes:
        uniform: Whether that holds for every run, or only on average over the learner's seed.
        losses: The range of the loss, where the theorem knows a tighter one than the experiment.
    """

    prediction: float
    loss: float
    parameters: float
    uniform: bool
    losses: Range


class Theorem(NamedTuple):
    name: str
    source: str
    movement: Callable[[], Movement]  # raises Inapplicable


def theorems_for(experiment: Experiment) -> list[Theorem]:
    dependence = experiment.learner.declaration.dependence(experiment.domain, experiment.n)
    if isinstance(dependence, UniformlyStable):
        movement = functools.partial(_declared, experiment, dependence)
        return [Theorem(dependence.name, dependence.source, movement)]
    if isinstance(dependence, PenalisedMinimum):
        if isinstance(experiment.learner.declaration.hypotheses, kernels.KernelModels):
            moves, source = kernels.movement, "after Bousquet and Elisseeff 2002"
            return [
                Theorem("kernel ridge", source, lambda: Movement(*moves(experiment, dependence.l2)))
            ]
        movement = functools.partial(_penalised, experiment, dependence)
        return [Theorem("penalised ERM", "Shalev-Shwartz and Ben-David 2014", movement)]
    if not isinstance(dependence, GradientSteps):
        return []
    curvature = getattr(experiment.learner.declaration.training_loss, "curvature", None)
    cases = {"non-convex descent": _nonconvex}
    if curvature is None or curvature.convex:
        cases = {"convex descent": _convex}
        if dependence.l2:
            cases["strongly convex descent"] = _strongly_convex
    return [
        Theorem(name, _HRS, functools.partial(case, experiment, dependence))
        for name, case in cases.items()
    ]


def model_size(experiment: Experiment) -> int:
    """The number of a model's parameters, found without computing one."""
    return _remembered_size(experiment, _parameters)


def _parameters(model: Model, sample: Sample) -> PyTree:
    return numbers(parameters(model))


def _label(model: Model, sample: Sample) -> PyTree:
    return sample.y[0]


def _remembered_size(experiment: Experiment, read: Callable[[Model, Sample], PyTree]) -> int:
    known_as = cache_key(experiment)
    if not known_as.proves_trace or (known_as.digest, read) not in _SIZES:
        _SIZES[known_as.digest, read] = size_of(experiment, read)
    return _SIZES[known_as.digest, read]


def size_of(experiment: Experiment, read: Callable[[Model, Sample], PyTree]) -> int:
    """How many numbers `read` gives of a fit and its sample. It is traced, and not computed."""
    values, rebuilt = split(experiment)

    def fit(key: jax.Array, values: list) -> PyTree:
        traced = rebuilt(values)
        sample = traced.distribution.sample(key, traced.n).within(traced.domain)
        return read(traced.learner.fit(key, sample), sample)

    with Scope(experiment.dtype, cache_key(experiment).code).entered():
        key = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
        return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(fit, key, values)))


def declared_losses(experiment: Experiment) -> Range:
    domain = experiment.domain
    return experiment.loss.range(experiment.learner.declaration.prediction_range(domain), domain)


class _Linear:
    """The constants of a linear model's training loss, as a function of its parameters."""

    def __init__(self, experiment: Experiment, radius: float = math.inf) -> None:
        models, domain = experiment.learner.declaration.hypotheses, experiment.domain
        if not isinstance(models, LinearModels) or domain.multiclass:
            raise Inapplicable("the constants of the loss are known only for one linear score")
        if math.isinf(domain.feature_norm):
            raise Inapplicable("the norm of the features has no known bound")
        changed = outdated(type(models.constraint), "largest_norm", ["__call__"])
        if isinstance(models.constraint, Projection) and not changed:
            radius = models.constraint.largest_norm(model_size(experiment))
        elif models.constraint is not None:
            raise Inapplicable("your projection is not known to be onto a convex set")
        self.experiment, self.models, self.radius = experiment, models, radius
        self.norm = math.hypot(domain.feature_norm, models.intercept)
        reach = radius * self.norm if self.norm else 0.0
        self.scores = Range(-reach, reach)
        self.lipschitz = models.loss.score_lipschitz(self.scores, domain) * self.norm
        if not self.lipschitz < math.inf:
            raise Inapplicable(
                "the loss is not Lipschitz, as its parameters or labels are unbounded"
            )

    @property
    def smoothness(self) -> float:
        curvature = self.models.loss.curvature
        if curvature is None or curvature.smoothness is None:
            raise Inapplicable("the loss is not known to be smooth")
        return curvature.smoothness * self.norm**2

    def movement(self, parameters: float, uniform: bool) -> Movement:
        """What follows from a bound on the distance between the two models."""
        experiment, trained_on = self.experiment, self.models.loss
        loss, domain = experiment.loss, experiment.domain
        score = parameters * self.norm
        prediction = score * trained_on.link_slope
        if loss.reads_scores == trained_on.reads_scores:
            change = _scaled(loss.score_lipschitz(self.scores, domain), score)
            losses = loss.score_range(self.scores, domain)
        else:
            predictions = UNIT if trained_on.reads_scores else self.scores
            change = _scaled(loss.lipschitz(predictions, domain), prediction)
            losses = loss.range(predictions, domain)
        return Movement(prediction, change, parameters, uniform, losses)


def _declared(experiment: Experiment, fact: UniformlyStable) -> Movement:
    if math.isinf(fact.epsilon):
        raise Inapplicable("the labels have no known bound")
    domain = experiment.domain
    slope = experiment.loss.lipschitz(
        experiment.learner.declaration.prediction_range(domain), domain
    )
    loss = _scaled(slope, fact.epsilon)
    return Movement(fact.epsilon, loss, math.inf, True, declared_losses(experiment))


def _penalised(experiment: Experiment, fact: PenalisedMinimum) -> Movement:
    if not fact.l2:
        raise Inapplicable("there is no penalty")
    loss = experiment.learner.declaration.training_loss
    assert loss is not None
    # The minimiser does no worse than w = 0, which limits its penalty and so its norm.
    at_zero = loss.score_range(Range(0.0, 0.0), experiment.domain).high
    linear = _Linear(experiment, radius=math.sqrt(2 * at_zero / fact.l2))
    if linear.models.intercept:
        raise Inapplicable("the intercept is not penalised")
    distance = stability.regularized_erm(1.0, fact.l2, experiment.n) * linear.lipschitz
    # Each entry of a vector label is a problem of its own, and all of them move.
    entries = _remembered_size(experiment, _label)
    return linear.movement(distance, uniform=True)._replace(
        parameters=distance * math.sqrt(entries)
    )


def _convex(experiment: Experiment, steps: GradientSteps) -> Movement:
    rates, linear = _plain_rates(steps), _Linear(experiment)
    _require_small(rates, 2, linear.smoothness + steps.l2)
    # Both runs have the same penalty, so its gradient cancels and is no part of L here.
    distance = stability.sgd_convex(1.0, rates, experiment.n) * linear.lipschitz
    return linear.movement(distance, uniform=steps.order == "all")


def _strongly_convex(experiment: Experiment, steps: GradientSteps) -> Movement:
    rates, linear = _plain_rates(steps), _Linear(experiment)
    if math.isinf(linear.radius):
        raise Inapplicable("the steps are not projected onto a bounded set")
    if np.ptp(rates):
        raise Inapplicable("the step size is not constant")
    _require_small(rates, 1, linear.smoothness + steps.l2)
    lipschitz = linear.lipschitz + steps.l2 * linear.radius
    distance = stability.sgd_strongly_convex(1.0, steps.l2, experiment.n) * lipschitz
    movement = linear.movement(distance, uniform=steps.order == "all")
    if experiment.loss != linear.models.loss:
        return movement
    return movement._replace(loss=lipschitz * distance)  # the theorem as it is stated


def _nonconvex(experiment: Experiment, steps: GradientSteps) -> Movement:
    rates, linear = _plain_rates(steps), _Linear(experiment)
    losses = linear.models.loss.score_range(linear.scores, experiment.domain)
    if not losses.within(UNIT):
        raise Inapplicable("the loss is not known to lie in [0, 1]")
    if experiment.loss != linear.models.loss:
        raise Inapplicable("the loss is not the one that the learner trains on")
    if steps.order == "all" or steps.batch_size > 1 or steps.l2 or experiment.n < 2:
        raise Inapplicable("it is proved for one row of several per step, with no penalty")
    scaled = rates * np.arange(1, len(rates) + 1) if np.ptp(rates) else rates[-1:] * len(rates)
    c = max(float(scaled.max()), 1e-12)
    bound = stability.sgd_nonconvex(
        linear.lipschitz, linear.smoothness, c, len(rates), experiment.n
    )
    return Movement(math.inf, bound, math.inf, False, losses)


def _plain_rates(steps: GradientSteps) -> np.ndarray:
    if steps.departure is not None:
        raise Inapplicable(f"it is not proved for {steps.departure}")
    if steps.rates is None:
        raise Inapplicable("it is proved for plain gradient steps, not for this optimizer")
    if steps.order not in ("all", "replacement"):
        raise Inapplicable(f"it is proved for sampling with replacement, not {steps.order!r}")
    return steps.rates


def _require_small(rates: np.ndarray, numerator: int, smoothness: float) -> None:
    if rates.max() * smoothness > numerator * (1 + 1e-6):
        raise Inapplicable(
            f"a step of {rates.max():.4g} is above {numerator}/β = {numerator / smoothness:.4g}"
        )


def _scaled(slope: float, change: float) -> float:
    return slope * change if change else 0.0
