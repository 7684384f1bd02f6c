"""Bringing columns to mean 0 and variance 1, in NumPy on the host or in JAX within a trial."""

from typing import Any, NamedTuple


class Scaling(NamedTuple):
    """Each column's centre and spread. Missing cells are NaN, and stay so."""

    centre: Any
    spread: Any

    @classmethod
    def of(cls, values: Any, *, filled: bool = False, rows: Any = None) -> "Scaling":
        """Of the rows in the mask `rows`, or of all.

        With `filled`, the spread is that of the column once its mean fills the missing cells.
        """
        xp = values.__array_namespace__()
        present = ~xp.isnan(values) if rows is None else (~xp.isnan(values).T & rows).T
        total = len(values) if rows is None else rows.sum()
        count = xp.maximum(present.sum(0), 1)
        centre = xp.where(present, values, 0).sum(0) / count
        squares = xp.square(xp.where(present, values - centre, 0)).sum(0)
        least, most = (xp.where(present, values, end) for end in (xp.inf, -xp.inf))
        # A constant column's spread is rounding error, which would blow a new value up.
        varies = least.min(0) < most.max(0)
        spread = xp.sqrt(squares / (total if filled else count))
        constant = xp.where(present.any(0), most.max(0), 0)
        return cls(xp.where(varies, centre, constant), xp.where(varies, spread, 1))

    def apply(self, values: Any) -> Any:
        return (values - self.centre) / self.spread

    def undo(self, values: Any) -> Any:
        return values * self.spread + self.centre


def standardized(values: Any) -> Any:
    return Scaling.of(values).apply(values)
