"""How many features of fair bits to make room for, where an array must have a fixed size."""

import math
from typing import NamedTuple

from scipy import special

from jaxstab.learners.query.votes import Band, promising_count
from jaxstab.tracing import on_accelerator

# Deviations to spare. A trial that lacks room takes a second pass, which must first be compiled.
_SPARE_ON_CPU, _SPARE_ON_ACCELERATOR = 4.5, 5


class Crowd(NamedTuple):
    """The features of a sample of n rows. Room is made for all that carry a signal.

    A room is a number that is seldom exceeded, or None if that would be a large share of them all.
    """

    n: int
    planted: int
    noise: int

    def voters(self, edited: int = 0) -> int | None:
        """For those that the model keeps, or that of a sample which differs in `edited` rows."""
        needed = promising_count(self.n)
        kept = _reaching(self.n, needed)
        # Another feature is kept only if it is near, and disagreed in some row that left.
        near = _reaching(self.n, needed - edited) - kept
        return self._room(kept + min(kept, near * (1 - 0.5**edited)))

    def within(self, band: Band) -> int | None:
        return self._room(_reaching(band.rows, band.low) - _reaching(band.rows, band.high))

    def _room(self, share: float) -> int | None:
        mean = share * self.noise
        if not on_accelerator() and 4 * self.planted > mean:  # a core pays for idle room
            return None
        spare = _SPARE_ON_ACCELERATOR if on_accelerator() else _SPARE_ON_CPU
        room = self.planted + mean + spare * (math.sqrt(mean) + 1)
        return 16 * math.ceil(room / 16) if 4 * room <= self.planted + self.noise else None


def _reaching(rows: int, count: int) -> float:
    """The chance that a feature of noise equals the label in at least `count` rows."""
    return float(special.bdtrc(min(count - 1, rows), rows, 0.5)) if count > 0 else 1.0
