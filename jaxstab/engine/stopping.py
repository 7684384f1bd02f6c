"""Rules for ending a run early."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
from jaxtyping import Float

from jaxstab import checks
from jaxstab.core.measure import Quantity
from jaxstab.engine.plan import Plan
from jaxstab.results.estimates import WITHHELD, at_any_time
from jaxstab.stats.summary import Accumulator

Rule = Callable[[Accumulator], bool]  # whether these trials are enough
USUAL_CAP = 10**6


def checkpoints() -> Iterator[int]:
    """The numbers of trials at which a rule is asked. They are fixed, so a seed fixes the stop."""
    trials = 16
    while True:
        yield trials
        trials += trials // 8


def collect(
    chunks: Iterable[Float[np.ndarray, "trials columns"]], seen: Accumulator, enough: Rule | None
) -> None:
    """Add the chunks to the accumulator, up to the first checkpoint at which they are enough."""
    ahead = checkpoints()
    checkpoint = next(ahead)
    for chunk in chunks:
        while enough and seen.trials + len(chunk) >= checkpoint:
            before, chunk = np.split(chunk, [checkpoint - seen.trials])
            seen.add(before)
            if enough(seen):
                return
            checkpoint = next(ahead)
        seen.add(chunk)


def require_bounded(name: str, quantity: Quantity) -> None:
    if math.isinf(min(quantity.range.width, quantity.limits.width)):
        raise ValueError(
            f"{name} has no known bound, and no interval for an unbounded mean is valid at any "
            f'stopping time. Declare one with ranges={{"{name}": (low, high)}}, leave this '
            "quantity out of the question, or run a fixed number of trials."
        )


def narrower_than(precision: float | Mapping[str, float], plan: Plan, level: float) -> Rule:
    """The rule that stops once each interval is at most `precision` wide."""
    checks.real_number("level", level, above=0, below=1)
    averaged = [name for name, each in plan.quantities.items() if each.summary != "maximum"]
    wanted = precision if isinstance(precision, Mapping) else dict.fromkeys(averaged, precision)
    wanted = {column: wanted[name] for name in wanted for column in plan.arrays.get(name, [name])}
    if not wanted:
        raise ValueError("precision must apply to at least one mean or probability.")
    for name, width in wanted.items():
        checks.real_number("precision", width, above=0)
        if name not in plan.quantities or plan.quantities[name].summary == "maximum":
            checks.one_of("mean or probability", name, averaged)
        require_bounded(name, plan.quantities[name])

    def narrow(name: str, seen: Accumulator) -> bool:
        estimate = at_any_time(name, plan.quantities[name], seen.summary(name), level)
        return estimate.method == WITHHELD or estimate.high - estimate.low <= wanted[name]

    return lambda seen: all(narrow(name, seen) for name in wanted)
