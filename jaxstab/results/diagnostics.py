"""Checks of the trials against their bounds and ranges, and for heavy tails. Each gives a note."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

from jaxstab.core.measure import Quantity
from jaxstab.notes import Note
from jaxstab.results.estimates import HEAVY_TAIL, summarise
from jaxstab.stats import intervals
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.events import Event
from jaxstab.stats.summary import Accumulator, Summary

_BEYOND_CHANCE = 1 - 1e-6  # a sweep checks thousands of bounds, and some are tight
_NAMES_SHOWN = 4


class StatedBound(Protocol):
    """A `Bound`, or what a sweep stores of one."""

    @property
    def quantity(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def side(self) -> str: ...
    @property
    def value(self) -> float | None: ...
    @property
    def failure(self) -> float | None: ...


def listed(names: Iterable[str]) -> str:
    """The quantities, with each array named once."""
    distinct = [*dict.fromkeys(name.partition("[")[0] for name in names)]
    more = len(distinct) - _NAMES_SHOWN
    return ", ".join(distinct[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def heavy_tailed(estimates: Mapping[str, Estimate]) -> list[str]:
    return [name for name, each in estimates.items() if HEAVY_TAIL in each.method]


def heavy_tail_note(names: Iterable[str], where: str = "") -> Note:
    return _warning(
        f"{where}The tail of {listed(names)} is too heavy to bound the mean: a few trials carry "
        "it, and rarer ones may carry more. Read `quantile` or `tail`, use a bounded loss, or "
        "declare a range."
    )


def broken_ranges(
    quantities: Mapping[str, Quantity], estimates: Mapping[str, Estimate], collected: Accumulator
) -> Iterator[str]:
    """How each mean left the range that was declared for it, and so lost its guarantee."""
    for name, estimate in estimates.items():
        limits = quantities[name].limits
        is_declared = quantities[name].proven is None and math.isfinite(limits.width)
        if is_declared and estimate.approximate and not estimate.guaranteed:
            seen = collected.summary(name)
            if seen.finished and intervals.kept_limits(seen, limits) is None:
                value = max(seen.least, seen.most, key=lambda end: abs(2 * end - sum(limits)))
                yield f"{name} = {value:.4g}, outside its declared range {limits}"


def broken_range_note(breaches: list[str]) -> Note:
    more = f", and {len(breaches) - 1:,} more ranges are broken" if breaches[1:] else ""
    return _warning(
        f"A trial gave {breaches[0]}{more}. No interval that rests on such a range is guaranteed. "
        "Declare one that every trial must keep to."
    )


def broken_bounds(
    bounds: Iterable[StatedBound],
    quantities: Mapping[str, Quantity],
    estimates: Mapping[str, Estimate],
    collected: Accumulator,
) -> Iterator[tuple[StatedBound, str]]:
    """Each bound that the trials break beyond chance and rounding, and how."""
    for bound in bounds:
        quantity, estimate = quantities.get(bound.quantity), estimates.get(bound.quantity)
        if bound.value is None or quantity is None or estimate is None:
            continue
        if quantity.kind == f"{bound.side} bound":  # what is measured may rightly lie beyond
            continue
        if how := _breach(bound, bound.value, quantity, estimate, collected):
            yield bound, f"{bound.quantity} {how} its bound of {bound.value:.4g} ({bound.name})"


def broken_bound_note(breaches: list[str]) -> Note:
    more = f", and {len(breaches) - 1:,} more bounds are broken" if breaches[1:] else ""
    return _warning(
        f"BOUND BROKEN: {breaches[0]}{more}. Trust neither figure. Either a declared stability, "
        'range or constant is false, or rounding swamps the effect: try dtype="float64".'
    )


def _warning(text: str) -> Note:
    return Note(text, RuntimeWarning)


def _breach(
    bound: StatedBound, value: float, quantity: Quantity, estimate: Estimate, collected: Accumulator
) -> str | None:
    slack = intervals.rounding_of(value)
    if bound.failure is not None:
        samples = collected.summary(bound.quantity).values
        beyond = Summary(Event("above", value + slack).happened(samples))
        share = intervals.probability(beyond, _BEYOND_CHANCE)
        return f"in {share.value:.1%} of trials exceeds" if share.low > bound.failure else None
    upper, by_size = bound.side == "upper", quantity.worst == "size"
    measured = abs(estimate.value) if by_size else estimate.value
    if not (measured > value + slack if upper else measured < value - slack):
        return None
    sure = summarise(quantity, collected.summary(bound.quantity), _BEYOND_CHANCE)
    sure = sure.in_size() if by_size else sure
    if upper:
        return f"= {estimate.value:.4g} exceeds" if sure.low > value + slack else None
    # A failed trial counts as a disagreement, of which no theorem speaks.
    fell_short = sure.high + estimate.failed / estimate.trials < value - slack
    return f"= {estimate.value:.4g} falls short of" if fell_short else None
