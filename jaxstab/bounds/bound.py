"""A bound on one quantity of one experiment."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Literal

from jaxstab.streams import encodable


@dataclasses.dataclass(frozen=True)
class Bound:
    """A bound on a quantity, or the reason why its theorem does not apply.

    `applicable` and `Result.bounds` give these.

    Args:
        quantity: The name in results.
        name: The theorem.
        source: Where it is proved.
        value: The bound, or None if the theorem does not apply.
        reason: Why it does not apply, or None if it does.
        side: Whether the quantity is at most `value` or at least `value`.
        trivial: What holds without any theorem, from the quantity's range.
        failure: If the bound is on each trial's value, and not on their mean or maximum, the
            probability with which a trial may break it.
        always: Whether the bound also holds for every single trial, in size.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> bound = js.run(experiment, js.measures.Stability(), 200).bound("prediction_change")
        >>> bound.value, bound.side, bound.vacuous
        (0.125, 'upper', False)
    """

    quantity: str
    name: str
    source: str
    value: float | None
    reason: str | None = None
    side: Literal["upper", "lower"] = "upper"
    trivial: float = math.inf
    failure: float | None = None
    always: bool = False

    @property
    def applies(self) -> bool:
        """Whether the theorem's conditions hold. If not, `reason` says which fails."""
        return self.value is not None

    @property
    def vacuous(self) -> bool:
        """Whether it applies, but says no more than the quantity's range does."""
        if self.value is None:
            return False
        useless = self.value >= self.trivial if self.side == "upper" else self.value <= self.trivial
        return useless or (self.failure or 0) >= 1

    def __str__(self) -> str:
        if self.value is None:
            return encodable(f"{self.name} does not apply to {self.quantity}: {self.reason}")
        sign = "≤" if self.side == "upper" else "≥"
        text = f"{self.quantity} {sign} {self.value:.4g}"
        if self.failure is not None:
            text += f" in all but {100 * min(self.failure, 1):.3g}% of trials"
        return encodable(f"{text} ({self.name}{'; vacuous' * self.vacuous})")


class Inapplicable(Exception):
    """A theorem's condition fails. The message says which."""


def tightest(bounds: Iterable[Bound]) -> Bound | None:
    """Of bounds on one quantity, the one that says most."""

    def slack(bound: Bound) -> tuple[bool, float]:
        return bound.vacuous, (bound.value or 0) * (1 if bound.side == "upper" else -1)

    return min((bound for bound in bounds if bound.applies), key=slack, default=None)
