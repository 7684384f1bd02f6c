"""The values that each quantity can take: by the user's word, by declaration, or by a theorem."""

import dataclasses
import math
from collections.abc import Iterable, Mapping

from jaxstab import checks
from jaxstab.bounds.bound import Bound
from jaxstab.bounds.finder import applicable
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.engine.plan import Plan

Ranges = Mapping[str, tuple[float, float]]


class _Unassuming(Experiment):
    """An experiment in which the labels' range does not stand in for that of the predictions."""

    @property
    def prediction_range(self) -> Range:
        return self.learner.declaration.prediction_range(self.domain)


def with_ranges(plan: Plan, given: Ranges | None = None, *, theorems: bool = True) -> Plan:
    """The plan, with each quantity's `proven` range, and the user's word on some."""
    if given is not None and not isinstance(given, Mapping):
        raise ValueError('ranges must map quantities to pairs, as in {"gap": (-1, 1)}.')
    bounds = applicable(plan.experiment, plan.recipe.measures) if theorems else []
    quantities = dict(plan.quantities)
    for name, proven in proven_ranges(plan, bounds).items():
        quantities[name] = dataclasses.replace(quantities[name], proven=proven)
    for name, ends in (given or {}).items():
        declared = Range(*checks.interval(f"The range of {name}", ends))
        for column in plan.arrays.get(name) or [checks.one_of("quantity", name, quantities)]:
            quantities[column] = dataclasses.replace(
                quantities[column], range=declared, proven=None
            )
    return dataclasses.replace(plan, quantities=quantities)


def proven_ranges(plan: Plan, bounds: Iterable[Bound]) -> dict[str, Range]:
    """By column, those that are not the range which the measure gave."""
    experiment, ranges = plan.experiment, {k: each.limits for k, each in plan.quantities.items()}
    declared = experiment.learner.declaration.prediction_range(experiment.domain)
    if declared != experiment.prediction_range:
        fields = {
            each.name: getattr(experiment, each.name) for each in dataclasses.fields(Experiment)
        }
        unassuming = Plan.of(_Unassuming(**fields), plan.recipe.measures, shortcuts=False)
        ranges = {name: each.limits for name, each in unassuming.quantities.items()}
    for bound in bounds:
        if bound.value is None or bound.side != "upper" or bound.failure is not None:
            continue
        most = min(bound.value if bound.always else math.inf, bound.trivial)
        low, high = ranges[bound.quantity]
        ranges[bound.quantity] = Range(max(low, -most), min(high, most))
    return {name: each for name, each in ranges.items() if each != plan.quantities[name].range}
