"""One estimated quantity."""

import dataclasses
import math
from collections.abc import Callable
from typing import Literal

Kind = Literal["estimate", "lower bound", "upper bound"]
_MOST_PLACES = 8


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A quantity estimated over independent trials.

    `x in estimate` says whether x lies in the interval, and `float(estimate)` is the value. A
    format spec applies to the value and to each end: `f"{estimate:.1%}"`.

    Args:
        value: The estimate. NaN if no trial gave a number.
        low: The lower end of its interval.
        high: The upper end, which is infinite if nothing limits it.
        stderr: The standard error of `value`. NaN for a maximum.
        trials: How many trials ran, failed ones included and `undefined` ones left out.
        failed: How many gave NaN or blew up. Means and maxima leave them out; a probability counts
            them as trials in which the event did not happen.
        kind: Whether `value` estimates the quantity as defined, or only a bound on it.
        method: How the interval was made.
        undefined: In how many further trials the quantity had no value, without any failure.
        guaranteed: (low, high) of an interval that holds for any law on the quantity's range, or
            None if no range is known. Unless it is the same, the main interval is approximate.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> estimate = js.run(experiment, js.measures.Stability(), 200)["prediction_change"]
        >>> f"{estimate:.2f}", estimate.kind
        ('0.06 [0.05, 0.07]', 'estimate')
        >>> 1 / 16 in estimate
        True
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
    guaranteed: tuple[float, float] | None = None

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

    @property
    def approximate(self) -> bool:
        """Whether the interval could fall short of its level on some law."""
        return not math.isnan(self.value) and self.guaranteed != (self.low, self.high)

    def in_size(self) -> "Estimate":
        """The estimate of this quantity's absolute value.

        Returns:
            A copy for |mean|, which is not the mean of each trial's size.
        """
        moved = self.with_ends(lambda low, high: (max(0.0, low, -high), max(-low, high)))
        return dataclasses.replace(moved, value=abs(self.value))

    def with_ends(self, move: Callable[[float, float], tuple[float, float]]) -> "Estimate":
        """A copy in which `move(low, high)` has replaced the ends of both intervals.

        Args:
            move: Gives the new (low, high) from the old.

        Returns:
            The copy, with the same value.
        """
        (low, high), sure = move(self.low, self.high), self.guaranteed and move(*self.guaranteed)
        return dataclasses.replace(self, low=low, high=high, guaranteed=sure)

    def guaranteeing(self, low: float, high: float, method: str) -> "Estimate":
        """A copy whose main interval is this guaranteed one.

        Args:
            low: Its lower end.
            high: Its upper end.
            method: How it was made.

        Returns:
            The copy, with the same value.
        """
        return dataclasses.replace(self, low=low, high=high, method=method, guaranteed=(low, high))

    def rounded(self) -> tuple[str, str, str]:
        """`value`, `low` and `high` as text, with the digits that the interval's width supports.

        Returns:
            The three strings.
        """
        numbers = self.value, self.low, self.high
        width, size = self.high - self.low, abs(self.value)
        if width == math.inf and self.stderr > 0:  # an open interval has no width to go by
            width = 4 * self.stderr
        specs = ["z.4g"] * 3
        if 0 < width < math.inf and not math.isnan(self.stderr):
            # A guaranteed interval can be far wider than the value is uncertain.
            fine = 4 * self.stderr if self.method == "betting" and self.stderr else width
            places = 1 - math.floor(math.log10(max(min(width, fine), width / 100)))
            if places <= _MOST_PLACES and size + width < 1e9:
                specs = [f"z.{max(places, 0)}f"] * 3
            elif not 1e-4 <= size + width < 1e9:
                specs = [_with_exponent(x, places) for x in numbers]
        return tuple(map(format, numbers, specs))  # type: ignore[return-value]


def _with_exponent(number: float, places: int) -> str:
    """The format that ends at this decimal place."""
    if number == 0 or not math.isfinite(number):
        return "zg"
    return f".{min(max(places + math.floor(math.log10(abs(number))), 1), 6)}e"
