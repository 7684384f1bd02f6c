"""Claims, whose verdicts come from measured intervals and nothing else."""

import dataclasses
import math
from typing import Literal

from jaxstab.stats.estimate import Estimate

Verdict = Literal["holds", "fails", "vacuous", "undecided"]

_ROUNDING = 2e-6  # of the float32 arithmetic inside a trial


@dataclasses.dataclass(frozen=True)
class Claim:
    """A statement that `measured` stands in `relation` to `predicted`, and whether it does."""

    text: str
    measured: Estimate
    relation: Literal["≤", "≥", "="]
    predicted: float
    verdict: Verdict


def at_most(text: str, measured: Estimate, bound: float, trivial: float = math.inf) -> Claim:
    """Vacuous if `bound` is no less than `trivial`, which holds without any theorem."""
    low, high = _known(measured)
    holds, fails = high <= bound + _ROUNDING, low > bound + _ROUNDING
    verdict = "vacuous" if bound >= trivial and not fails else _verdict(measured, holds, fails)
    return Claim(text, measured, "≤", bound, verdict)


def at_least(text: str, measured: Estimate, bound: float, trivial: float = -math.inf) -> Claim:
    low, high = _known(measured)
    holds, fails = low >= bound - _ROUNDING, high < bound - _ROUNDING
    verdict = "vacuous" if bound <= trivial and not fails else _verdict(measured, holds, fails)
    return Claim(text, measured, "≥", bound, verdict)


def equals(text: str, measured: Estimate, value: float, within: float) -> Claim:
    """Holds if the interval has `value` inside, and reaches no further than `within` from it."""
    low, high = _known(measured)
    fails = low > value + _ROUNDING or high < value - _ROUNDING
    holds = value - within <= low and high <= value + within
    return Claim(text, measured, "=", value, _verdict(measured, holds, fails))


def _known(measured: Estimate) -> tuple[float, float]:
    """Where the quantity itself lies: the interval of a bound on it limits one side only."""
    low = -math.inf if measured.kind == "upper bound" else measured.low
    high = math.inf if measured.kind == "lower bound" else measured.high
    return low, high


def _verdict(measured: Estimate, holds: bool, fails: bool) -> Verdict:
    if fails:
        return "fails"
    return "holds" if holds and not measured.failed else "undecided"
