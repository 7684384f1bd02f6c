"""Events of the form "a trial's value lies beyond a threshold"."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxstab import checks
from jaxstab.stats.summary import UNDEFINED

_SIGNS = {"above": ">", "at_least": "≥", "below": "<", "at_most": "≤"}
_ROUNDING = 2e-6  # relative: a few float32 operations can miss a threshold such as 0.49 by this


class Event(NamedTuple):
    relation: str
    threshold: float

    @classmethod
    def of(cls, **thresholds: float | None) -> "Event":
        """The event for the one keyword that is not None."""
        given = [(name, value) for name, value in thresholds.items() if value is not None]
        if len(given) != 1:
            raise ValueError(f"Give exactly one of {', '.join(thresholds)}.")
        return cls(given[0][0], checks.real_number(*given[0]))

    def happened(
        self, samples: Float[np.ndarray, " trials"], width: float = math.inf
    ) -> Float[np.ndarray, " trials"]:
        """1 or 0 for each trial. A failed one is above every threshold: it is never stable."""
        slack = rounding_at(self.threshold, width)
        if self.relation in ("above", "at_most"):
            under = samples <= self.threshold + slack
        else:
            under = samples < self.threshold - slack
        happened = under if self.relation in ("below", "at_most") else ~under
        return np.where(samples == UNDEFINED, UNDEFINED, happened)

    def __str__(self) -> str:
        return f"{_SIGNS[self.relation]} {self.threshold:g}"


def rounding_at(threshold: float, width: float) -> float:
    """How far a value may lie from a threshold, and count as equal to it.

    A change such as 1/k is a difference of numbers as large as the `width` of its range, and
    carries their rounding.
    """
    size = abs(threshold)
    inherited = min(_ROUNDING / 2 * width, 1e-3 * size) if width < math.inf else 0
    return max(_ROUNDING * size, inherited)
