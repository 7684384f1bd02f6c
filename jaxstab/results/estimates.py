"""A quantity's trials as an estimate, and an estimate as a row."""

import dataclasses
import math
from typing import Any

from jaxstab.core.measure import Quantity
from jaxstab.stats import intervals, sequences
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.intervals import Samples
from jaxstab.stats.summary import Summary

COLUMNS = ("quantity", "value", "low", "high", "stderr", "trials", "failed", "kind")


def summarise(quantity: Quantity, samples: Samples | Summary, level: float) -> Estimate:
    if quantity.summary == "probability":
        return intervals.probability(samples, level, quantity.kind)
    if quantity.summary == "maximum":
        return intervals.maximum(samples, quantity.range)
    return intervals.mean(samples, level, quantity.range, quantity.kind)


def at_any_time(
    name: str, quantity: Quantity, samples: Samples | Summary, level: float
) -> Estimate:
    """The estimate with a confidence sequence, wherever the quantity allows one."""
    seen, (low, high) = Summary.of(samples), quantity.range
    if quantity.summary == "probability":
        return sequences.probability(seen, level, quantity.kind)
    if quantity.summary == "maximum":
        return intervals.maximum(seen, quantity.range)
    if math.isinf(high - low):
        fixed = intervals.mean(seen, level, quantity.range, quantity.kind)
        return dataclasses.replace(fixed, method=f"{fixed.method}; not adjusted for stopping")
    slack = 1e-5 * (high - low)
    for end in (seen.least, seen.most) if seen.finished else ():
        if not low - slack <= end <= high + slack:
            raise ValueError(
                f"A trial gave {name} = {end:g}, outside its range {quantity.range}, on which its "
                f'confidence sequence rests. Declare a wider one: ranges={{"{name}": (low, high)}}.'
            )
    return sequences.mean(seen, level, quantity.range, quantity.kind)


def row_of(name: str, estimate: Estimate) -> dict[str, Any]:
    return {"quantity": name} | {column: getattr(estimate, column) for column in COLUMNS[1:]}
