"""The values of a run's trials, by quantity and by entry."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxstab import checks
from jaxstab.core.measure import Quantity
from jaxstab.stats.summary import MOST_ENTRIES_KEPT

# The values of some entries in all the trials, computed again.
Recompute = Callable[[Sequence[str]], Float[np.ndarray, "trials entries"]]


class Values:
    """Each quantity's trials, with their marks for failed and undefined ones (`stats.summary`).

    Args:
        quantities: What there is, before arrays are split into entries.
        kept: For each of those that was kept, an array of trials × its shape.
        trials: How many there are.
        recompute: For the entries of the others, if they can be had.
    """

    def __init__(
        self,
        quantities: Mapping[str, Quantity],
        kept: Mapping[str, np.ndarray],
        trials: int,
        recompute: Recompute | None,
    ) -> None:
        self.quantities, self.kept = quantities, kept
        self._trials, self._recompute = trials, recompute
        self._recomputed: dict[str, np.ndarray] = {}
        self.places = {
            column: (name, place)
            for name, quantity in quantities.items()
            for place, column in enumerate(quantity.columns(name))
        }

    def __getitem__(self, name: str) -> Float[np.ndarray, "trials *shape"]:
        if name in self.kept:
            return self.kept[name]
        if name not in self.places and name not in self.quantities:
            raise KeyError(f"No quantity {name!r}. {checks.suggestion(name, self.quantities)}")
        owner, place = self.places.get(name, (name, None))
        shape = self.quantities[owner].shape
        if owner in self.kept:
            return np.moveaxis(self.kept[owner], 0, -1)[np.unravel_index(place or 0, shape)]
        if place is None or self._recompute is None:
            size = 8 * self._trials * math.prod(shape) / 1e9
            raise ValueError(
                f"The trials of {owner!r} would take {size:,.1f} GB, so they were summarised "
                "and not kept. Run with keep_samples=True to keep them."
            )
        if name not in self._recomputed:  # with the next ones, which a loop will ask for
            count = max(1, MOST_ENTRIES_KEPT // max(1, self._trials))
            entries = self.quantities[owner].columns(owner)[place : place + count]
            self._recomputed = dict(zip(entries, self._recompute(entries).T, strict=True))
        return self._recomputed[name]


class ByName(dict[str, np.ndarray]):
    """A dict with an array for each scalar and each entry that was kept.

    The name of a whole array works too, although it is not listed.
    """

    def __init__(self, values: Values, convert: Callable[[np.ndarray], np.ndarray]) -> None:
        kept = (column for column, (name, _) in values.places.items() if name in values.kept)
        super().__init__({column: convert(values[column]) for column in kept})
        self._values, self._convert = values, convert

    def __missing__(self, name: str) -> np.ndarray:
        return self._convert(self._values[name])

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._values.kept

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._values.kept else super().get(name, default)


def with_nan(values: np.ndarray) -> np.ndarray:
    """NaN for every trial that gave no number."""
    undefined = np.isinf(values)
    return np.where(undefined, np.nan, values) if undefined.any() else values
