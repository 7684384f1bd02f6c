"""A requirement on one quantity, such as "P[loss_change > 0.01] ≤ 0.05"."""

import dataclasses
from typing import Literal

import numpy as np
from jaxtyping import Float

from jaxstab import checks
from jaxstab.core.measure import Measure, Quantity
from jaxstab.engine.plan import Plan
from jaxstab.results.estimates import chance_of
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.events import Event
from jaxstab.stats.summary import is_provisional

Answer = Literal["yes", "no", "undecided"]


def quantity_named(plan: Plan, name: str | None) -> str:
    """The name may be left out if there is only one."""
    if name is None and len(plan.quantities) != 1:
        raise ValueError(f"Say which quantity. {checks.suggestion('', plan.quantities)}")
    return checks.one_of("quantity", name or next(iter(plan.quantities)), plan.quantities)


def measure_of(plan: Plan, column: str) -> Measure:
    yielded = zip(plan.recipe.measures, plan.names, strict=True)
    return next(m for m, names in yielded for n in names if column in plan.arrays.get(n, [n]))


@dataclasses.dataclass(frozen=True)
class Target:
    """The mean of `name`, or the chance of `event` on it, is at most or at least `limit`."""

    name: str
    quantity: Quantity
    event: Event | None
    at_most: bool
    limit: float
    width: float  # of the range of the values on which the event is judged

    @classmethod
    def of(
        cls,
        plan: Plan,
        name: str | None,
        above: float | None,
        at_most: float | None,
        at_least: float | None,
    ) -> "Target":
        name = quantity_named(plan, name)
        relation, limit = Event.of(at_most=at_most, at_least=at_least)
        quantity, event = plan.quantities[name], None if above is None else Event.of(above=above)
        if event is not None:
            quantity = chance_of(event, quantity)
        if quantity.summary == "maximum":
            raise ValueError(
                f"{name} is a sampled maximum, which no number of trials can bound from above. Ask "
                "for the chance that a trial exceeds a threshold (above=…), or use worst_case."
            )
        if quantity.summary == "probability":
            checks.real_number(f"{relation}, a probability,", limit, least=0, most=1)
        return cls(
            name, quantity, event, relation == "at_most", limit, plan.quantities[name].range.width
        )

    def values(self, samples: Float[np.ndarray, " trials"]) -> Float[np.ndarray, " trials"]:
        """What is averaged. A failed trial always counts against the target."""
        if self.event is not None:
            samples = np.where(np.isnan(samples), samples, self.event.happened(samples, self.width))
        if self.quantity.summary == "probability":
            failed = np.isnan(samples) & ~is_provisional(samples)  # which says nothing either way
            return np.where(failed, float(self.at_most), samples)
        return samples

    def answer(self, estimate: Estimate) -> Answer:
        """An upper bound can show only that the truth is small, a lower one that it is large."""
        measured = self.as_measured(estimate)
        if measured == "undecided" or self._cannot_say == measured:
            return "undecided"
        # A mean leaves out its failed trials, so it cannot vouch for them.
        unvouched = measured == "yes" and estimate.failed and self.quantity.summary == "mean"
        return "undecided" if unvouched else measured

    def as_measured(self, estimate: Estimate) -> Answer:
        """The answer for the number that the trials give, whether or not that is the quantity."""
        if self.at_most:
            met, missed = estimate.high <= self.limit, estimate.low > self.limit
        else:
            met, missed = estimate.low >= self.limit, estimate.high < self.limit
        return "no" if missed else "yes" if met else "undecided"

    def obstacle(self, answer: Answer) -> str | None:
        """Why the quantity's kind keeps that answer from being given, if it does."""
        if answer != self._cannot_say:
            return None
        kind = self.quantity.kind
        return (
            f"What is measured for {self.name} is only {'an' if kind[0] == 'u' else 'a'} {kind} on "
            f"it, which cannot show that it is {'large' if kind[0] == 'u' else 'small'}."
        )

    @property
    def _cannot_say(self) -> Answer | None:
        if self.quantity.kind == "estimate":
            return None
        return "no" if (self.quantity.kind == "upper bound") == self.at_most else "yes"

    def __str__(self) -> str:
        subject = self.name if self.event is None else f"P[{self.name} {self.event}]"
        return f"{subject} {'≤' if self.at_most else '≥'} {self.limit:g}"
