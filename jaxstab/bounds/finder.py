"""Finds the bounds that apply to an experiment, from what its parts declare."""

import dataclasses
import math
from collections.abc import Iterable, Iterator

from jaxstab import checks
from jaxstab.bounds import promises, queries, remedies, stability
from jaxstab.bounds.bound import Bound, Inapplicable
from jaxstab.bounds.replicable import ReplicabilityBound
from jaxstab.bounds.theorems import (
    Movement,
    Theorem,
    declared_losses,
    model_size,
    theorems_for,
)
from jaxstab.core.declarations import Bags, QueryAnswers
from jaxstab.core.domain import UNIT
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure
from jaxstab.core.overrides import outdated

_MEANS = ("gap", "average_stability")
_CHANGES = ("prediction_change", "loss_change", "max_prediction_change", "max_loss_change")
_DEPENDENT = "a table drawn without replacement does not give independent rows"
_GROUPED = "rows come in groups, and the theorem is for independent rows, changed one at a time"
_STRATIFIED = "a stratified sample does not have independent rows"
_WEIGHTED = "the rows have weights, and the theorem is for rows that all count alike"
_INHERITED = "the distribution draws other rows than its parent, so override its domain too"
_ORDERED = "rows in time order are not independent"
_SHIFTED = "it is proved for test rows from the training distribution"
_SAME_MEAN = {"agreement": "replicability"}
_OF_THE_DRAW = (*_MEANS, "abs_gap", "query_error", "replicability", "acceptable")


def applicable(
    experiment: Experiment, measures: Iterable[Measure] | None = None, *, delta: float = 0.05
) -> list[Bound]:
    """Every theorem that speaks of this learner: its bound, or why it does not apply here.

    Only declared constants enter. Nothing is measured, and nothing measured is used.

    Args:
        experiment: What the bounds are for.
        measures: Keep to their quantities and perturbations. By default all quantities, with one
            row replaced.
        delta: The probability with which a high-probability bound may fail.

    Returns:
        A `Bound` for each theorem and quantity, with those that do not apply.

    Examples:
        >>> experiment = js.Experiment(js.learners.KNN(5), js.distributions.RandomBits(4), n=50)
        >>> for bound in js.bounds.applicable(experiment, [js.measures.Gap()]):
        ...     print(bound)
        gap ≤ 0.2 (k-NN)
        abs_gap ≤ 4.233 in all but 5% of trials (Bousquet–Elisseeff; vacuous)
    """
    checks.instance("experiment", experiment, Experiment, "Experiment(learner, distribution, n)")
    delta = checks.real_number("delta", delta, above=0, below=1)
    found = _bounds(experiment, measures, delta)
    if experiment.domain.ordered:  # one changed row still moves a fit by no more
        of_draw = (*_OF_THE_DRAW, "agreement")
        found = [_withheld(b, _ORDERED) if b.quantity.endswith(of_draw) else b for b in found]
    if experiment.domain.grouped:
        return [_withheld(bound, _GROUPED) for bound in found]
    if experiment.domain.weights is not None:
        return [_withheld(bound, _WEIGHTED) for bound in found]
    if experiment.distribution._inherits_domain:
        return [_withheld(bound, _INHERITED) for bound in found]
    return found


def _withheld(bound: Bound, reason: str) -> Bound:
    return dataclasses.replace(bound, value=None, reason=bound.reason or reason)


def _bounds(
    experiment: Experiment, measures: Iterable[Measure] | None, delta: float
) -> list[Bound]:
    if measures is not None:  # a user's own "gap" need not be the one that the theorems speak of
        measures = [measure for measure in measures if _is_built_in(measure)]
    found = [b for theorem in theorems_for(experiment) for b in _stable(experiment, theorem, delta)]
    dependence = experiment.learner.declaration.dependence(experiment.domain, experiment.n)
    if isinstance(dependence, Bags):
        return list(_bagged(experiment, dependence, measures))
    if isinstance(dependence, QueryAnswers):
        found += _answered(experiment, dependence, delta)
    if isinstance(dependence, ReplicabilityBound):
        found += _promised(experiment, dependence)
    if measures is None or any({*_MEANS} & {*each.quantities(experiment)} for each in measures):
        found += promises.gaps(experiment, _MEANS)  # an accountant takes a while
    if experiment.domain.stratified:  # one changed row still moves a fit by no more
        found = [_withheld(b, _STRATIFIED) if b.quantity in _OF_THE_DRAW else b for b in found]
    if measures is None:
        return found
    return [
        _as_measured(dataclasses.replace(bound, quantity=name), measure)
        for measure in measures
        for name in measure.quantities(experiment)
        for bound in found
        if bound.quantity == _SAME_MEAN.get(name, name) and _is_as_proved(name, measure)
    ]


def _is_as_proved(name: str, measure: Measure) -> bool:
    """A theorem speaks of its algorithm's own idea of an acceptable answer, and not of a user's."""
    return name != "acceptable" or getattr(measure, "_by_learner", False)


def _is_built_in(measure: Measure) -> bool:
    computes = next((kind for kind in type(measure).__mro__ if "__call__" in vars(kind)), object)
    return computes.__module__.startswith("jaxstab.measures")


def _as_measured(bound: Bound, measure: Measure) -> Bound:
    bound = dataclasses.replace(bound, quantity=measure.prefix + bound.quantity)
    if getattr(measure, "on", None) is not None:
        return _withheld(bound, _SHIFTED)
    if bound.value is None or not measure.perturbations:
        return bound
    if getattr(measure, "distance", None) not in (None, "euclidean"):
        return _withheld(bound, "it is proved for the Euclidean distance")
    change = measure.perturbations[0]
    rows = change.replaced_rows
    if rows is None or outdated(type(change), "replaced_rows", ["edits"]):
        return dataclasses.replace(bound, value=None, reason="it is proved for replacing rows")
    return dataclasses.replace(bound, value=rows * bound.value)  # one row at a time


def _bagged(
    experiment: Experiment, bags: Bags, measures: Iterable[Measure] | None
) -> Iterator[Bound]:
    """Bagging's theorem is about removing a row, where all the others are about replacing one."""
    if measures is None:
        yield from remedies.bagged(experiment, bags, None)
    for measure in measures or ():
        names, change = measure.quantities(experiment), next(iter(measure.perturbations), None)
        for bound in remedies.bagged(experiment, bags, change):
            if bound.quantity in names:
                yield dataclasses.replace(bound, quantity=measure.prefix + bound.quantity)


def _stable(experiment: Experiment, theorem: Theorem, delta: float) -> Iterator[Bound]:
    name, source = theorem.name, theorem.source
    try:
        moves = theorem.movement()
    except Inapplicable as why:
        for quantity in (*_CHANGES, *_MEANS, "parameter_change"):
            yield Bound(quantity, name, source, None, str(why))
        return
    predictions = experiment.learner.declaration.prediction_range(experiment.domain).width
    for quantity in (*_CHANGES, *_MEANS):
        on_loss = "prediction" not in quantity
        value, trivial = (
            (moves.loss, moves.losses.width) if on_loss else (moves.prediction, predictions)
        )
        if quantity.startswith("max_") and not moves.uniform:
            reason = "it bounds the mean over the learner's seed, and single runs can exceed it"
            yield Bound(quantity, name, source, None, reason)
        elif math.isfinite(value):
            always = moves.uniform and quantity != "gap"
            yield Bound(quantity, name, source, value, trivial=trivial, always=always)
        elif on_loss:
            yield Bound(quantity, name, source, None, "the loss that is scored is not Lipschitz")
    if math.isfinite(moves.parameters):
        yield Bound("parameter_change", name, source, moves.parameters, always=moves.uniform)
    yield _concentration(experiment, moves, delta)


def _concentration(experiment: Experiment, moves: Movement, delta: float) -> Bound:
    bound = Bound("abs_gap", "Bousquet–Elisseeff", "Bousquet and Elisseeff 2002", None)
    width = moves.losses.width
    for fails, reason in (
        (not moves.uniform, "the learner is randomised"),
        (math.isinf(width), "the loss is unbounded"),
        (math.isinf(moves.loss), "the loss that is scored is not Lipschitz"),
        (experiment.distribution.capacity is not None, _DEPENDENT),
    ):
        if fails:
            return dataclasses.replace(bound, reason=reason)
    # The loss, shifted and scaled into [0, 1], meets the theorem as it is stated.
    value = width and width * stability.bousquet_elisseeff(moves.loss / width, experiment.n, delta)
    return dataclasses.replace(bound, value=value, trivial=width, failure=delta)


def _answered(experiment: Experiment, answers: QueryAnswers, delta: float) -> Iterator[Bound]:
    n, d, source = experiment.n, model_size(experiment), queries.REPRODUCIBILITY
    if not answers.in_unit:
        for quantity in ("query_error", "replicability"):
            yield Bound(quantity, "Hoeffding", "Hoeffding 1963", None, "a query can leave [0, 1]")
        return
    width = answers.width(d) if answers.width else 0.0
    if not experiment.learner.declaration.predicts:
        error = queries.statistical_query_error(n, d, delta) + width / 2
        yield Bound("query_error", "Hoeffding", "Hoeffding 1963", error, trivial=1, failure=delta)
    if not width:
        return
    rounding = Bound("replicability", "rSTAT's rounding", source, None, side="lower", trivial=0)
    if experiment.distribution.capacity is not None:
        yield dataclasses.replace(rounding, reason=_DEPENDENT)
        return
    rho = queries.rstat_disagreement(n, width, d)
    yield dataclasses.replace(rounding, value=1 - rho)
    if answers.guarantee is not None:
        needed, promise = queries.rstat_sample_size(*answers.guarantee, d), answers.guarantee[1]
        outcome = {"value": 1 - promise} if n >= needed else {"reason": f"it needs n ≥ {needed:,}"}
        yield dataclasses.replace(rounding, name="rSTAT's (τ, ρ, δ)", **outcome)  # type: ignore[arg-type]
    if experiment.learner.declaration.predicts and declared_losses(experiment).within(UNIT):
        tau, name = math.sqrt(math.log(1 / delta) / (2 * n)), "replicability gives generalization"
        failure = queries.replicable_overfitting_probability(n, tau, rho)
        yield Bound("gap", name, source, tau, trivial=1, failure=failure)


def _promised(experiment: Experiment, promise: ReplicabilityBound) -> Iterator[Bound]:
    reason = promise.obstacle() or (experiment.distribution.capacity and _DEPENDENT) or None
    for name, chance in ("replicability", promise.disagreement), ("acceptable", promise.error):
        value = None if reason else max(0.0, 1 - chance(model_size(experiment)))
        yield Bound(name, promise.name, promise.source, value, reason, side="lower", trivial=0)
