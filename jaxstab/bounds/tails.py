"""The values that theorems say a quantity exceeds with probability at most δ."""

import dataclasses
import math
from collections.abc import Iterable, Iterator

from jaxstab.bounds.bound import Bound
from jaxstab.bounds.finder import _is_built_in, applicable
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure

# One training row moves each by so many ε, and so many n-ths of the loss's range. A test row too?
_SENSITIVITIES = {
    "gap": (2, 1, True),
    "abs_gap": (2, 1, True),
    "risk": (1, 0, True),
    "excess_risk": (1, 0, True),
    "train_risk": (1, 1, False),
}
_SIDES = {"gap": 1, "abs_gap": 2}
_MCDIARMID = "McDiarmid, about the measured mean", "McDiarmid 1989"


def tail_bounds(
    experiment: Experiment,
    measure: Measure,
    quantity: str,
    deltas: Iterable[float],
    mean: float,
    most: float,
) -> list[list[Bound]]:
    """For each δ, every theorem's bound on one trial's value, or the reason why it does not apply.

    Args:
        experiment: What the bounds are for.
        measure: What yields the quantity.
        quantity: Its name in results.
        deltas: The probabilities with which a bound may fail.
        mean: The quantity's mean, from which McDiarmid's inequality bounds the distance.
        most: What it never exceeds.
    """
    deltas = [min(float(delta), 1 - 1e-9) for delta in deltas]
    name, proved = quantity.removeprefix(measure.prefix), applicable(experiment)
    stable = [bound for bound in proved if bound.quantity == "abs_gap"]
    if not _is_built_in(measure) or getattr(measure, "on", None) is not None:
        return [[] for _ in deltas]
    if not (stable and name in _SENSITIVITIES):
        speaks = any(bound.quantity == name and bound.failure for bound in proved)
        return [
            [*_stated(experiment, measure, quantity, each)] if speaks else [] for each in deltas
        ]
    theorem = dataclasses.replace(stable[0], quantity=quantity, trivial=most)
    about_mean = dataclasses.replace(theorem, name=_MCDIARMID[0], source=_MCDIARMID[1])
    if not (widths := [bound.trivial for bound in stable if bound.applies]):
        return [[theorem if name in _SIDES else about_mean] for _ in deltas]
    epsilon = min(b.value or 0 for b in proved if b.quantity == "loss_change" and b.always)
    (stabilities, losses, is_tested), n, width = _SENSITIVITIES[name], experiment.n, min(widths)
    most = min(most, width) if name in _SIDES else most
    squares = n * (stabilities * epsilon + losses * width / n) ** 2
    if is_tested and (test_rows := measure._test_rows(experiment)):  # type: ignore[attr-defined]
        squares += width**2 / test_rows

    def at(bound: Bound, centre: float, sides: int, delta: float) -> Bound:
        value = centre + math.sqrt(squares * math.log(sides / delta) / 2)
        return dataclasses.replace(bound, value=value, reason=None, failure=delta, trivial=most)

    # Bousquet and Elisseeff's is McDiarmid's, with ε for the size of the mean gap.
    forms = [(theorem, epsilon, _SIDES[name])] if name in _SIDES else []
    forms += [(about_mean, mean, 1)] if math.isfinite(mean) else []
    return [[at(*form, delta) for form in forms] for delta in deltas]


def _stated(experiment: Experiment, measure: Measure, name: str, delta: float) -> Iterator[Bound]:
    """A theorem that fails more often than δ, as replicability's does, says nothing at δ."""
    for bound in applicable(experiment, [measure], delta=delta):
        if bound.quantity == name and bound.failure:
            reason = bound.reason or f"it may fail with probability {min(bound.failure, 1):.2g}"
            holds = bound.failure <= delta
            yield bound if holds else dataclasses.replace(bound, value=None, reason=reason)
