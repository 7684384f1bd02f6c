"""A quantity's trials as an estimate, and an estimate as a row."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any

from jaxstab import checks
from jaxstab.core.domain import UNIT
from jaxstab.core.measure import Quantity
from jaxstab.stats import intervals, sequences, tails
from jaxstab.stats.estimate import Estimate, Kind
from jaxstab.stats.events import Event
from jaxstab.stats.intervals import Samples
from jaxstab.stats.summary import Summary

COLUMNS = ("quantity", "value", "low", "high", "stderr", "trials", "failed", "kind")
INTERVALS = ("approximate", "guaranteed")
# How an interval was made, where a note must say so.
ALIKE = "every trial alike"
BETTING = "betting"
UNBOUNDED = "no known range, so nothing is guaranteed"
ASSUMED = "for predictions within the labels' range"
UNADJUSTED = "not adjusted for stopping"
WITHHELD = "withheld, as trials ran out of time or memory"
FAR_OUT = "and for the table's far-out rows"
HEAVY_TAIL = "left open toward a heavy tail"


def wants_guarantee(intervals: str) -> bool:
    """Reads the argument `intervals`."""
    return checks.one_of("kind of intervals", intervals, INTERVALS) == "guaranteed"


def summarise(
    quantity: Quantity, samples: Samples | Summary, level: float, guaranteed: bool = False
) -> Estimate:
    """With `guaranteed`, a mean's main interval is that one, or else all that it can range over."""
    seen = Summary.of(samples)
    if seen.provisional and quantity.summary != "maximum":
        return intervals.nothing(seen, quantity.kind, WITHHELD)
    if quantity.summary == "probability":
        return intervals.probability(seen, level, quantity.kind)
    if quantity.summary == "maximum":
        return _maximum(quantity, seen)
    found = intervals.with_guarantee(_mean(quantity, seen, level), seen, level, quantity.limits)
    if guaranteed and found.guaranteed:
        found = found.guaranteeing(*found.guaranteed, BETTING)
    elif guaranteed and seen.finished:
        low = quantity.limits.low if quantity.limits.low <= seen.least else -math.inf
        found = dataclasses.replace(found, low=low, high=math.inf, method=UNBOUNDED)
    elif not found.guaranteed:
        found = _open_toward_heavy_tail(found, seen)
    return _allowing_for_bias(found, quantity)


def at_any_time(
    name: str, quantity: Quantity, samples: Samples | Summary, level: float
) -> Estimate:
    """The estimate with a confidence sequence, wherever the quantity allows one."""
    seen, (low, high) = Summary.of(samples), quantity.range
    if seen.provisional or quantity.summary == "maximum":
        return summarise(quantity, seen, level)
    if quantity.summary == "probability":
        return sequences.probability(seen, level, quantity.kind)
    if quantity.proven and (held := intervals.kept_limits(seen, quantity.proven)):
        return _allowing_for_bias(sequences.mean(seen, level, held, quantity.kind), quantity)
    if math.isinf(high - low):
        fixed = _open_toward_heavy_tail(_mean(quantity, seen, level), seen)
        fixed = _allowing_for_bias(fixed, quantity)
        return dataclasses.replace(fixed, method=f"{fixed.method}; {UNADJUSTED}")
    slack = 1e-5 * (high - low)
    for end in (seen.least, seen.most) if seen.finished else ():
        if not low - slack <= end <= high + slack:
            raise ValueError(
                f"A trial gave {name} = {end:g}, outside its range {quantity.range}, on which its "
                f'confidence sequence rests. Declare a wider one: ranges={{"{name}": (low, high)}}.'
            )
    found = _allowing_for_bias(sequences.mean(seen, level, (low, high), quantity.kind), quantity)
    if quantity.limits.within(quantity.range):
        return found
    return dataclasses.replace(found, guaranteed=None, method=f"{found.method}, {ASSUMED}")


def treatment_of_failures(estimates: Iterable[Estimate]) -> str:
    """What became of the failed trials, for the note on them."""
    if any(each.method == WITHHELD for each in estimates):
        return (
            "Some ran out of time or memory, or were killed. The others need not be like them, so "
            "no mean or probability is given. Raise time_limit, or free some memory."
        )
    return "Means leave them out, and they never count as agreeing."


def quantile_of(quantity: Quantity, values: Samples, q: float, level: float) -> Estimate:
    """One beyond all the trials is a bound for that reason, whatever each trial's value is."""
    kind = kind_per_trial(quantity)
    if (seen := Summary(values)).provisional:
        return intervals.nothing(seen, kind, WITHHELD)
    found = intervals.quantile(values, q, level, quantity.range, value_of_failure(quantity))
    return dataclasses.replace(found, kind=kind) if found.kind == "estimate" else found


def value_of_failure(quantity: Quantity) -> float:
    """For tails and quantiles, where a failed trial is worse than any other."""
    return -math.inf if quantity.worst == "smallest" else math.inf


def kind_per_trial(quantity: Quantity) -> Kind:
    """A maximum is a bound for being over few trials, and so each trial's own value is not one."""
    return "estimate" if quantity.summary == "maximum" else quantity.kind


def chance_of(event: Event, quantity: Quantity) -> Quantity:
    """The probability of an event. Where the quantity is only a bound, so is that."""
    kind = kind_per_trial(quantity)
    if kind != "estimate" and event.relation in ("below", "at_most"):
        kind = "lower bound" if kind == "upper bound" else "upper bound"
    return Quantity(quantity.meaning, "probability", UNIT, kind)


def row_of(name: str, estimate: Estimate) -> dict[str, Any]:
    return {"quantity": name} | {column: getattr(estimate, column) for column in COLUMNS[1:]}


def estimate_of(row: Mapping[str, Any]) -> Estimate:
    """All that a row says of its estimate."""
    return Estimate(**{column: row[column] for column in COLUMNS[1:]}, method="")


def _mean(quantity: Quantity, seen: Summary, level: float) -> Estimate:
    found = intervals.mean(seen, level, quantity.range, quantity.kind)
    limits = (
        max(quantity.range.low, quantity.limits.low),
        min(quantity.range.high, quantity.limits.high),
    )
    below, above = tails.missed(seen, quantity.far_out, level, limits)
    if not below + above:
        return found
    low = min(found.low, max(found.low - below, limits[0]))
    high = max(found.high, min(found.high + above, limits[1]))
    return dataclasses.replace(found, low=low, high=high, method=f"{found.method} {FAR_OUT}")


def _open_toward_heavy_tail(found: Estimate, seen: Summary) -> Estimate:
    """Trials rarer than any that came may carry the mean, which need not even be finite."""
    if not tails.too_heavy(seen):
        return found
    below, above = tails.heavy_sides(seen)
    low, high = -math.inf if below else found.low, math.inf if above else found.high
    return dataclasses.replace(found, low=low, high=high, method=f"{found.method}, {HEAVY_TAIL}")


def _maximum(quantity: Quantity, seen: Summary) -> Estimate:
    """Its upper end is that of its range, and so may not be an assumed one."""
    proven = quantity.limits.within(quantity.range)
    return intervals.maximum(seen, quantity.range if proven else quantity.limits)


def _allowing_for_bias(estimate: Estimate, quantity: Quantity) -> Estimate:
    if not quantity.overstated:
        return estimate
    return estimate.with_ends(lambda low, high: (low - quantity.overstated, high))
