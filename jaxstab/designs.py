"""Ways for `refit` to draw rows from one table. They draw groups if it has any, and keep strata."""

import abc
from typing import ClassVar

import equinox as eqx

from jaxstab import checks

__all__ = ["Blocks", "Bootstrap", "Coins", "Design", "Halves", "Seeds", "Subsample"]


class Design(eqx.Module):
    """What all designs are. Each refit also has new randomness for the learner.

    Examples:
        >>> class Ten(js.designs.Design):  # rows, drawn without replacement
        ...     def size(self, strata):
        ...         return 10
        >>> table = np.zeros(20), np.arange(20) < 5
        >>> js.refit(js.learners.Mean(), table, Ten(), trials=4).counts.sum(1).tolist()
        [10, 10, 10, 10]
    """

    replace: ClassVar[bool] = False
    refits_per_draw: ClassVar[int] = 1

    @abc.abstractmethod
    def size(self, strata: tuple[int, ...]) -> int:
        """The rows or groups in a refit, given how many each stratum has."""


class Bootstrap(Design):
    """As many rows as the table has, drawn with replacement. It leaves out about 37% of them.

    Examples:
        >>> table = np.zeros(20), np.arange(20) < 5
        >>> counts = js.refit(js.learners.Mean(), table, js.designs.Bootstrap(), trials=4).counts
        >>> counts.sum(1).tolist(), bool(counts.max() > 1)
        ([20, 20, 20, 20], True)
    """

    replace: ClassVar[bool] = True

    def size(self, strata: tuple[int, ...]) -> int:
        return sum(strata)


class Blocks(Design):
    """The bootstrap for rows in time order: runs of consecutive rows, drawn with replacement.

    A refit has as many rows as the table. A run may start at any row, and goes on from the last row
    to the first, so that all rows are drawn equally often. The refits tell how far predictions and
    selected features move. They cannot score a row as if it were new, or credit it apart from its
    neighbours, so the readers that do so refuse them.

    Args:
        length: The rows in a run. It should be several times the distance over which rows depend
            on each other.

    Examples:
        >>> table = np.zeros(20), np.arange(20) < 5
        >>> rows = js.refit(js.learners.Mean(), table, js.designs.Blocks(5), trials=4).replay(0)
        >>> (np.diff(rows.sample.ids[:5]) % 20).tolist()
        [1, 1, 1, 1]

    References:
        Politis and Romano, "A Circular Block-Resampling Procedure for Stationary Data", 1992.
    """

    length: int = eqx.field(static=True)
    replace: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.length = checks.whole_number("length", self.length)

    def size(self, strata: tuple[int, ...]) -> int:
        if 2 * self.length > (rows := sum(strata)):
            raise ValueError(
                f"{rows:,} rows do not hold two blocks of {self.length:,}, so all refits would "
                "have nearly the same rows. Shorten the blocks."
            )
        return rows


class Subsample(Design):
    """The nearest whole number to `share` of the rows, drawn without replacement.

    Args:
        share: Between 0 and 1. At least one row is drawn, and at least one is left out.

    Examples:
        >>> table = np.zeros(20), np.arange(20) < 5
        >>> counts = js.refit(js.learners.Mean(), table, js.designs.Subsample(0.5), trials=4).counts
        >>> counts.sum(1).tolist(), int(counts.max())
        ([10, 10, 10, 10], 1)
    """

    share: float = eqx.field(default=0.7, static=True)

    def __post_init__(self) -> None:
        self.share = checks.real_number("share", self.share, above=0, below=1)

    def size(self, strata: tuple[int, ...]) -> int:
        return max(1, min(round(self.share * sum(strata)), sum(strata) - 1))


class Coins(Design):
    """Each row is kept with chance ½. Under strata, a class that would be lost is drawn again.

    `Refits.banzhaf` needs this design.

    Examples:
        >>> table = np.zeros(20), np.arange(20) < 5
        >>> counts = js.refit(js.learners.Mean(), table, js.designs.Coins(), trials=100).counts
        >>> round(float(counts.mean()), 1), len(set(counts.sum(1))) > 1  # the sizes vary
        (0.5, True)
    """

    def size(self, strata: tuple[int, ...]) -> int:
        return sum(strata)


class Halves(Design):
    """Refits 2i and 2i + 1 take the two halves of one split. An odd row is in neither.

    The number of refits must be even. `Selection.false_selections` is for samples of this size.

    Examples:
        >>> table = np.zeros(20), np.arange(20) < 5
        >>> counts = js.refit(js.learners.Mean(), table, js.designs.Halves(), trials=4).counts
        >>> bool((counts[0] + counts[1] == 1).all())
        True

    References:
        Meinshausen and Bühlmann, "Stability Selection", 2010.
    """

    refits_per_draw: ClassVar[int] = 2

    def size(self, strata: tuple[int, ...]) -> int:
        return sum(size // 2 for size in strata)


class Seeds(Design):
    """The whole table, in order. Only the learner's randomness changes.

    `Refits.seed_variance` needs this design.

    Examples:
        >>> table = np.zeros(20), np.arange(20) < 5
        >>> fits = js.refit(js.learners.Mean(), table, js.designs.Seeds(), trials=4)
        >>> bool((fits.counts == 1).all()), float(np.ptp(fits.predictions))  # nothing is random
        (True, 0.0)
    """

    def size(self, strata: tuple[int, ...]) -> int:
        return sum(strata)
