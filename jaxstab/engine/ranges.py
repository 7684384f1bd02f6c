"""The values that each quantity can take: by the user's word, by declaration, or by a theorem."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

from jaxstab import checks
from jaxstab.bounds.bound import Bound
from jaxstab.bounds.finder import applicable
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Quantity
from jaxstab.core.memo import memoized
from jaxstab.engine.plan import Plan
from jaxstab.losses import Squared
from jaxstab.stats import tails

Ranges = Mapping[str, tuple[float, float]]
_DISTANCES = ("prediction", "parameter", "distance")  # in names that no loss squares


@runtime_checkable
class _KnownRows(Protocol):
    """A table, which the engine does not import."""

    y: Any
    weights: Any
    stratify: bool

    def _numeric_features(self) -> list[Any]: ...


class _Unassuming(Experiment):
    """An experiment in which the labels' range does not stand in for that of the predictions."""

    @property
    def prediction_range(self) -> Range:
        return self.learner.declaration.prediction_range(self.domain)


def with_ranges(plan: Plan, given: Ranges | None = None, *, theorems: bool = True) -> Plan:
    """The plan, with each quantity's `proven` range and `far_out` rows, and the given ranges."""
    if given is not None and not isinstance(given, Mapping):
        raise ValueError('ranges must map quantities to pairs, as in {"gap": (-1, 1)}.')
    bounds = applicable(plan.experiment, plan.recipe.measures) if theorems else []
    quantities = with_far_out_rows(plan)
    for name, proven in proven_ranges(plan, bounds).items():
        quantities[name] = dataclasses.replace(quantities[name], proven=proven)
    for name, ends in (given or {}).items():
        declared = Range(*checks.interval(f"The range of {name}", ends))
        for column in plan.arrays.get(name) or [checks.one_of("quantity", name, quantities)]:
            quantities[column] = dataclasses.replace(
                quantities[column], range=declared, proven=None
            )
    return dataclasses.replace(plan, quantities=quantities)


def with_far_out_rows(plan: Plan) -> dict[str, Quantity]:
    """Its quantities, for a table, whose rows are all known though the trials may miss some."""
    experiment, quantities = plan.experiment, dict(plan.quantities)
    table = experiment.distribution
    if not isinstance(table, _KnownRows):
        return quantities
    targets = None if experiment.domain.classes else table.y
    others = [each for each in (table.weights, targets) if each is not None]
    rows = memoized(
        table,  # type: ignore[arg-type]
        ("far out", targets is None),
        lambda: tails.far_out_rows([*table._numeric_features(), *others]),
    )
    if not rows:
        return quantities
    for measure in plan.recipe.measures:
        # The fewest rows that a trial takes in any one role. A mean of k rows has 1/√k of the
        # deviation of one, and each moves it by 1/k.
        sizes = (getattr(measure, name, None) for name in ("probes", "test_size"))
        of_one_row = measure.perturbations or hasattr(measure, "perturbation")
        k = 1 if of_one_row else min(s for s in (experiment.n, *sizes) if isinstance(s, int) and s)
        for name, quantity in measure.quantities(experiment).items():
            squared = isinstance(experiment.loss, Squared) and not any(
                s in name for s in _DISTANCES
            )
            far_out = tuple((k * chance, size ** (1 + squared) / k**0.5) for chance, size in rows)
            for column in quantity.columns(measure.prefix + name):
                quantities[column] = dataclasses.replace(quantities[column], far_out=far_out)
    return quantities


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
