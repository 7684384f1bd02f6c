"""One estimated quantity."""

import dataclasses
import math
from typing import Literal

Kind = Literal["estimate", "lower bound", "upper bound"]


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A quantity estimated over independent trials.

    Attributes:
        value: The estimate. NaN if no trial gave a number.
        low: The lower end of its interval.
        high: The upper end, which is infinite if nothing limits it.
        stderr: The standard error of `value`. NaN for a maximum.
        trials: How many trials ran, failed ones included and `undefined` ones left out.
        failed: How many gave NaN or blew up. Means and maxima leave them out; a probability
            counts them as trials in which the event did not happen.
        kind: Whether `value` estimates the quantity as defined, or only a bound on it.
        method: How the interval was made.
        undefined: In how many further trials the quantity had no value, without any failure.

    A format spec applies to the value and to each end: `f"{estimate:.1%}"`.
    """

    value: float
    low: float
    high: float
    stderr: float
    trials: int
    failed: int
    kind: Kind
    method: str
    undefined: int = 0

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return format(self)

    def __format__(self, spec: str) -> str:
        numbers = (format(x, spec) for x in (self.value, self.low, self.high))
        value, low, high = numbers if spec else self.rounded()
        label = "" if self.kind == "estimate" else f" ({self.kind})"
        failed = f", {self.failed:,} of {self.trials:,} trials failed" if self.failed else ""
        return f"{value} [{low}, {high}]{label}{failed}"

    def in_size(self) -> "Estimate":
        """The estimate of this quantity's absolute value."""
        low, high = max(0.0, self.low, -self.high), max(-self.low, self.high)
        return dataclasses.replace(self, value=abs(self.value), low=low, high=high)

    def rounded(self) -> tuple[str, str, str]:
        """`value`, `low` and `high` as text, with the digits that the interval's width supports."""
        width, size = self.high - self.low, abs(self.value)
        if 0 < width < math.inf and not math.isnan(self.stderr):
            places = 1 - math.floor(math.log10(width))
            if places <= 8 and size + width < 1e9:
                places = max(places, 0)
                return tuple(f"{x:z.{places}f}" for x in (self.value, self.low, self.high))  # type: ignore[return-value]
        return f"{self.value:z.4g}", f"{self.low:z.4g}", f"{self.high:z.4g}"
