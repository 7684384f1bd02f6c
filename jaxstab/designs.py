"""Ways for `refit` to draw rows from one table. They draw groups if it has any, and keep strata."""

import abc
from typing import ClassVar

import equinox as eqx

from jaxstab import checks

__all__ = ["Bootstrap", "Coins", "Design", "Halves", "Seeds", "Subsample"]


class Design(eqx.Module):
    """What all designs are. Each refit also has new randomness for the learner."""

    replace: ClassVar[bool] = False
    refits_per_draw: ClassVar[int] = 1

    @abc.abstractmethod
    def size(self, strata: tuple[int, ...]) -> int:
        """The rows or groups in a refit, given how many each stratum has."""


class Bootstrap(Design):
    """As many rows as the table has, drawn with replacement. It leaves out about 37% of them."""

    replace: ClassVar[bool] = True

    def size(self, strata: tuple[int, ...]) -> int:
        return sum(strata)


class Subsample(Design):
    """The nearest whole number to `share` of the rows, drawn without replacement."""

    share: float = eqx.field(default=0.7, static=True)

    def __post_init__(self) -> None:
        self.share = checks.real_number("share", self.share, above=0, below=1)

    def size(self, strata: tuple[int, ...]) -> int:
        return max(1, min(round(self.share * sum(strata)), sum(strata) - 1))


class Coins(Design):
    """Each row is kept with chance ½. Under strata, a class that would be lost is drawn again."""

    def size(self, strata: tuple[int, ...]) -> int:
        return sum(strata)


class Halves(Design):
    """Refits 2i and 2i + 1 take the two halves of one split. An odd row is in neither."""

    refits_per_draw: ClassVar[int] = 2

    def size(self, strata: tuple[int, ...]) -> int:
        return sum(size // 2 for size in strata)


class Seeds(Design):
    """The whole table, in order. Only the learner's randomness changes."""

    def size(self, strata: tuple[int, ...]) -> int:
        return sum(strata)
