"""How many features of fair bits to make room for, where an array must have a fixed size."""

import math
from typing import NamedTuple

from scipy import special

from jaxstab.votes import promising_count

_DEVIATIONS = 5  # of spare room, so that under one trial in a million needs the second pass


class Crowd(NamedTuple):
    """The features of a sample of n rows. Room is made for all that carry a signal.

    A room is a number that is seldom exceeded, or None if that would be a large share of them all.
    """

    n: int
    planted: int
    noise: int

    def voters(self, models: int, edited: int | None = None) -> int | None:
        """For those that any of several models keeps, if their samples differ in `edited` rows."""
        needed = promising_count(self.n)
        within_reach = 1.0 if edited is None else self._reaching(needed - edited)
        return self._room(min(models * self._reaching(needed), within_reach))

    def at_edge(self, edited: int) -> int | None:
        """For those that so many edited rows could take across the threshold."""
        needed = promising_count(self.n)
        return self._room(self._reaching(needed - edited) - self._reaching(needed + edited))

    def _reaching(self, count: int) -> float:
        return float(special.bdtrc(min(count - 1, self.n), self.n, 0.5)) if count > 0 else 1.0

    def _room(self, share: float) -> int | None:
        mean = share * self.noise
        room = self.planted + mean + _DEVIATIONS * (math.sqrt(mean) + 1)
        return 32 * math.ceil(room / 32) if 4 * room <= self.planted + self.noise else None
