"""The theorems that bound a quantity's mean under every law on a domain."""

import dataclasses
import math
from collections.abc import Iterator

from jaxstab.bounds import stability
from jaxstab.bounds.bound import Bound, tightest
from jaxstab.bounds.finder import applicable
from jaxstab.core.declarations import GradientSteps, LinearModels, PenalisedMinimum
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure
from jaxstab.learners.linear.erm import Mean
from jaxstab.measures.excess import ExcessRisk
from jaxstab.measures.gap import Gap

_LEARNABILITY = "Shalev-Shwartz, Shamir, Srebro and Sridharan 2010"


def bounds_on_mean(experiment: Experiment, measure: Measure, quantity: str) -> list[Bound]:
    """Of the distribution they read only the domain. One that may fail bounds no mean."""
    name = quantity.removeprefix(measure.prefix)
    if type(measure) is Gap and name == "abs_gap":
        found = [*_on_abs_gap(experiment)]
    elif type(measure) is ExcessRisk and measure.best_train_risk is None:
        found = [_on_optimisation(experiment)]
        found = found if name == "excess_train_risk" else [*_on_excess(experiment, *found)]
    else:
        stated = applicable(experiment, [measure])
        found = [b for b in stated if (b.quantity, b.side, b.failure) == (quantity, "upper", None)]
    return [dataclasses.replace(bound, quantity=quantity) for bound in found]


def _on_abs_gap(experiment: Experiment) -> Iterator[Bound]:
    """gₙ, if a replaced row moves the loss by at most ε, and the loss has a range of width W."""
    n, optimisation = experiment.n, _on_optimisation(experiment).value
    for change in _loss_changes(experiment):
        epsilon, width = change.value, change.trivial
        if epsilon is None or math.isinf(width):
            yield _withheld(change, "the loss is unbounded")
            continue
        # This sharpens W²/2n + 3Wε (Bousquet and Elisseeff 2002, Lemma 9). Shift the loss so that
        # |ℓ| ≤ W/2. The gap is the mean of g(zᵢ), where g = L − ℓ and |g| ≤ W. Let ℓ′ and g′ be
        # those after a fresh row z replaces zᵢ: on average over the seed they differ by at most ε
        # and 2ε. As z and zᵢ are exchangeable,
        #   E g(zᵢ)g(zⱼ) = E[ℓ(z)g(zⱼ) − ℓ′(z)g′(zⱼ)] ≤ ε·W + W/2·2ε, for j ≠ i, and
        #   E g(zᵢ)² = E g′(z)² ≤ E g(z)² + 2W·2ε ≤ W²/4 + 4Wε.
        square = width**2 / (4 * n) + 2 * width * epsilon * (1 + 1 / n)
        yield _derived(change, "the gap's second moment", math.sqrt(square))
        if change.always:  # a row moves the gap by c = 2ε + W/n, so its variance is at most nc²/4
            variance = n * (2 * epsilon + width / n) ** 2 / 4
            yield _derived(change, "Efron–Stein", math.sqrt(epsilon**2 + variance))
        if optimisation is not None and width:
            value = width * stability.generalization(epsilon / width, optimisation / width, n)
            yield _derived(change, "gₙ ≤ ḡₙ + 2(eₙ + 1/√n)", value)


def _on_excess(experiment: Experiment, optimisation: Bound) -> Iterator[Bound]:
    """cₙ ≤ eₙ + Sₙ."""
    change = tightest(changes := _loss_changes(experiment))
    if optimisation.value is None:
        yield optimisation
    elif change is None or change.value is None:
        yield from changes
    else:
        value = stability.consistency(optimisation.value, change.value)
        yield _derived(change, f"{optimisation.name}, and cₙ ≤ eₙ + Sₙ", value)


def _on_optimisation(experiment: Experiment) -> Bound:
    """eₙ, for an exact minimiser or for projected gradient descent from 0."""
    learner, domain = experiment.learner, experiment.domain
    declared = learner.declaration
    models, steps = declared.hypotheses, declared.dependence(domain, experiment.n)
    unknown = "eₙ is bounded only for an exact minimiser, and for projected GD with steps ≤ 1/β"
    bound = Bound("excess_train_risk", "ERM", _LEARNABILITY, None, unknown)
    if not isinstance(models, LinearModels) or experiment.loss != models.loss or domain.multiclass:
        return bound
    if isinstance(learner, Mean) or (isinstance(steps, PenalisedMinimum) and not steps.l2):
        return dataclasses.replace(bound, value=0.0, reason=None)
    curvature, radius = models.loss.curvature, declared.largest_norm()
    if not isinstance(steps, GradientSteps) or steps.order != "all" or steps.rates is None:
        return bound
    if steps.departure or not (curvature and curvature.convex and curvature.smoothness):
        return bound
    smoothness = curvature.smoothness * math.hypot(domain.feature_norm, models.intercept) ** 2
    if math.isinf(radius) or not 0 < steps.rates.max() * (smoothness + steps.l2) <= 1 + 1e-6:
        return bound
    value = radius**2 / 2 * (1 / float(steps.rates.sum()) + steps.l2)
    return Bound(bound.quantity, "GD's R²/2Σα", "the descent lemma", value)


def _loss_changes(experiment: Experiment) -> list[Bound]:
    return [bound for bound in applicable(experiment) if bound.quantity == "loss_change"]


def _derived(change: Bound, name: str, value: float) -> Bound:
    return dataclasses.replace(change, name=f"{change.name}; {name}", value=value, always=False)


def _withheld(change: Bound, reason: str) -> Bound:
    return dataclasses.replace(change, value=None, reason=change.reason or reason)
