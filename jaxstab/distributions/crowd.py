"""How many features of fair bits to make room for, where an array must have a fixed size."""

import math
from typing import NamedTuple

from scipy import special

from jaxstab.kernels.forms import on_accelerator
from jaxstab.votes import promising_count

# Deviations to spare. Without room a core takes another turn, and an accelerator a second pass.
_SPARE_ON_CPU, _SPARE_ON_ACCELERATOR = 3, 5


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
        share = self._reaching(needed)
        # Another feature is kept only if it is near, and disagreed in some row that left.
        near = 1.0 if edited is None else self._reaching(needed - edited) - share
        others = near if edited is None else near * (1 - 0.5**edited)
        return self._room(share + min((models - 1) * share, others))

    def at_edge(self, edited: int) -> int | None:
        """For those that so many edited rows could take across the threshold."""
        needed = promising_count(self.n)
        return self._room(self._reaching(needed - edited) - self._reaching(needed + edited))

    def _reaching(self, count: int) -> float:
        return float(special.bdtrc(min(count - 1, self.n), self.n, 0.5)) if count > 0 else 1.0

    def _room(self, share: float) -> int | None:
        mean = share * self.noise
        if not on_accelerator() and 4 * self.planted > mean:  # a core pays for idle room
            return None
        spare = _SPARE_ON_ACCELERATOR if on_accelerator() else _SPARE_ON_CPU
        room = self.planted + mean + spare * (math.sqrt(mean) + 1)
        return 16 * math.ceil(room / 16) if 4 * room <= self.planted + self.noise else None
