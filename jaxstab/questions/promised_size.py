"""The least sample size at which a theorem promises that a target is met."""

from collections.abc import Callable, Sequence

from jaxstab.bounds import Bound, applicable
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure
from jaxstab.questions.targets import Target


def promised_size(
    resized: Callable[[int], Experiment | None], measures: Sequence[Measure], target: Target
) -> int | None:
    """`resized(n)` is the experiment with n rows, or None if it cannot have that many."""
    delta = min(max(target.limit, 1e-300), 0.5) if target.event else 0.05

    def falls_short(n: int) -> bool:
        experiment = resized(n)
        bounds = [] if experiment is None else applicable(experiment, measures, delta=delta)
        return not any(_promises(bound, target) for bound in bounds)

    enough = next((n for n in (2**power for power in range(31)) if not falls_short(n)), None)
    return enough and last_true(falls_short, enough // 2, enough) + 1


def _promises(bound: Bound, target: Target) -> bool:
    if bound.quantity != target.name or bound.value is None:
        return False
    if not target.at_most:
        return bound.side == "lower" and target.event is None and bound.value >= target.limit
    if bound.side != "upper":
        return False
    if target.event is None:
        return bound.failure is None and bound.value <= target.limit
    if bound.failure is not None:
        return bound.failure <= target.limit and bound.value <= target.event.threshold
    if bound.quantity.endswith(("max_prediction_change", "max_loss_change")):
        return bound.value <= target.event.threshold
    never_negative = bound.quantity.endswith("_change")  # so Markov's inequality holds
    return never_negative and bound.value <= target.limit * target.event.threshold


def last_true(holds: Callable[[int], bool], low: int, high: int) -> int:
    """The largest n up to `high` for which `holds`, which is taken to be true up to `low`."""
    if holds(high) or high <= low:
        return high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
