"""How often the attack finds each row at a given rate of false alarms, as frames and a plot."""

import bisect
import functools
import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from jaxtyping import Float, Int

from jaxstab import checks
from jaxstab.questions.refits.attack import Attack, Counts, Read, Statistic
from jaxstab.questions.refits.record import Record, Setup
from jaxstab.results import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame, Index

_CAVEAT = "A low rate certifies nothing: another attack may find what this one misses."
_FEWEST_FITTING, _STEPS = 32, 40

Fresh = Callable[[int], Read] | None  # reads so many new refits, if any can be made


class Inference:
    """The attack, fitted on the first refits. The others test it.

    Args:
        read: As in `Refits`. It can give the first `trials`.
        lacking: For each row, how many of all the refits succeed and lack it.
        parts: Into how many the testing refits will be divided.
    """

    def __init__(
        self,
        setup: Setup,
        found: Record,
        read: Callable[..., Iterable],
        trials: int,
        lacking: Float[np.ndarray, " rows"],
        fpr: float,
        parts: int,
    ) -> None:
        self._fpr = fpr = checks.real_number("fpr", fpr, above=0, below=1)
        self._setup, self._read, self._total = setup, read, len(found)
        self._share = float(np.median(lacking)) / len(found)
        if not self._share:
            raise ValueError("Most rows are in every refit that succeeded. Refit more.")
        self._tested = range(max(_FEWEST_FITTING, trials // 16 * 2), trials)  # parts no split
        self.quantity, self.notes = f"true-positive rate at {fpr:g} false positives", [_CAVEAT]
        if trials < len(found):
            self.notes.append(f"Only the {trials:,} refits that the file holds whole are read.")
        self._check_enough(parts)
        statistic = Statistic.of(setup, has_logits=found.head.logits is not None)
        self.attack = Attack.fitted(setup, statistic, self._among(range(self._tested.start)))

    def of_all(self) -> "DataFrame":
        counts = self.attack.counts(self._among(self._tested))
        return _frame(self._setup, self.attack, counts, self._fpr, self._setup.level)

    def most_exposed(self, top: int, fresh: Fresh, trials: int | None) -> "DataFrame":
        every, chosen, confirmed = self._exposed(top, fresh, trials)
        frame = _frame(self._setup, self.attack.on(chosen), confirmed, self._fpr, self._level(top))
        frame = frame.assign(screened=self._screened(every)[chosen])
        return frame.sort_values("tpr", ascending=False, kind="stable")

    def figure(self, top: int, fresh: Fresh) -> "Figure":
        every, chosen, confirmed = self._exposed(top, fresh, None)
        page, (axes,) = style.new_figure(size=(5.6, 4.2))
        unit, least = _unit(self._setup), 1 / (np.median(every.lacking[:, -1]) + 1)
        alarms = np.geomspace(least, 1, _STEPS)
        curves = np.array([rates(confirmed, each) for each in alarms]).T
        for name, curve in zip(_names(self._setup, self.attack.on(chosen)), curves, strict=True):
            axes.plot(alarms, curve, linewidth=1.2, label=style.literal(f"{unit} {name}"))
        mean = [np.nanmean(rates(every, each)[self.attack.known]) for each in alarms]
        axes.plot(alarms, mean, color="black", linewidth=2, label=f"mean over all {unit}s")
        axes.plot(alarms, alarms, color=style.THEORY, linestyle="--", linewidth=1, label="guessing")
        axes.axvline(self._fpr, color=style.THEORY, linestyle=":", linewidth=1)
        axes.set(xscale="log", yscale="log", xlim=(least, 1), ylim=(least, 1.15))
        axes.set(xlabel="false-positive rate", ylabel="true-positive rate")
        axes.set_title(f"How well an attack finds the most exposed {unit}s")
        axes.legend(frameon=False, loc="lower right")
        return page

    def _exposed(
        self, top: int, fresh: Fresh, trials: int | None
    ) -> tuple[Counts, Int[np.ndarray, " top"], Counts]:
        """The counts of all units, those that they choose, and their counts on other refits."""
        top, tested = checks.whole_number("top", top), self._tested
        if fresh is None:
            middle = len(tested) // 4 * 2
            tested, others = tested[:middle], self._among(tested[middle:])
        else:
            wanted = lacking_needed(self._fpr, (1 - self._level(top)) / 2)
            usual = max(self._total, scored_needed(wanted, self._share))
            others = fresh(usual if trials is None else trials)
        every = self.attack.counts(self._among(tested))
        chosen = np.argsort(-self._screened(every), kind="stable")[:top]
        return every, chosen, self.attack.on(chosen).counts(others)

    def _screened(self, every: Counts) -> Float[np.ndarray, " units"]:
        return np.where(self.attack.known, rates(every, self._fpr), np.nan)

    def _level(self, top: int) -> float:
        return 1 - (1 - self._setup.level) / min(top, len(self.attack.starts))

    def _among(self, numbers: range) -> Read:
        return functools.partial(self._read, numbers=numbers)

    def _check_enough(self, parts: int) -> None:
        """Refuse too few refits for the rate, and note too few for an interval's lower end."""
        fewest, wanted = (lacking_needed(self._fpr, (1 - self._setup.level) / k) for k in (1, 2))
        if (lacking := int(len(self._tested) // parts * self._share)) >= wanted:
            return
        aside = "fit the attack" + " or choose among the rows" * (parts > 1)
        advice = (
            f"a false-positive rate of {100 * self._fpr:g}% takes {fewest:,} refits that lack the "
            f"{_unit(self._setup)}, and a lower limit above 0 takes {wanted:,}. These give about "
            f"{lacking:,}, besides those that {aside}. "
            f"Refit with trials={trials_needed(parts * scored_needed(wanted, self._share))}"
            f"{' and resume=' * (self._tested.stop < self._total)}, or raise fpr."
        )
        if parts > 1:
            advice += (
                " Loaded refits cannot make fresh ones, and so need twice as many. To avoid "
                "that, repeat the call of refit with resume= set to them."
            )
        if lacking < fewest:
            raise ValueError(f"Showing {advice}")
        self.notes.append(f"Most intervals start at 0: showing {advice}")


def lacking_needed(fpr: float, chance: float) -> int:
    """How many refits must all score below a threshold to show a rate, but for this chance."""
    return math.ceil(math.log(chance) / math.log1p(-fpr))


def scored_needed(lacking: int, share: float) -> int:
    """How many refits are enough for so many to lack nearly any row, if this share lacks each."""
    return 2 * math.ceil((lacking + 3 * math.sqrt(lacking * (1 - share))) / share / 2)


def trials_needed(scored: int) -> int:
    """How many leave so many once the attack is fitted, in two digits."""
    trials = max(scored + _FEWEST_FITTING, math.ceil(scored * 8 / 7))
    unit = 10 ** max(1, len(str(trials)) - 2)
    return -(-trials // unit) * unit


def _frame(setup: Setup, attack: Attack, counts: Counts, fpr: float, level: float) -> "DataFrame":
    """Each end of an interval allows both for the threshold's chance and for the count's."""
    import pandas as pd

    lacking, held, tail = counts.lacking[:, -1], counts.held[:, -1], (1 - level) / 2
    sizes, which = np.unique(lacking, return_inverse=True)
    # How many of the refits that lack a row may score above its true threshold.
    fewest, most = (
        np.array([_binomial_quantile(chance, size, fpr) for size in sizes.tolist()])[which]
        for chance in (tail, 1 - tail)
    )
    below, above = _found(counts, fewest), _found(counts, most + 1)
    low = np.where(below > 0, scipy.special.betaincinv(below, held - below + 1, tail), 0)
    high = np.where(above < held, scipy.special.betaincinv(above + 1, held - above, 1 - tail), 1)
    tpr = rates(counts, fpr)
    found = {"tpr": tpr, "low": np.fmin(low, tpr), "high": np.fmax(high, tpr), "auc": _auc(counts)}
    known = attack.known & (lacking > 0) & (held > 0)
    columns: dict[str, Any] = {name: np.where(known, each, np.nan) for name, each in found.items()}
    columns |= {"held": held.astype(int), "left_out": lacking.astype(int)}
    if setup.rows.groups is not None:
        firsts = setup.rows.index[attack.rows[attack.starts]]
        columns |= {"rows": attack.sizes, "first_row": [*firsts]}
    return pd.DataFrame(columns, index=_names(setup, attack))


def rates(counts: Counts, fpr: float) -> Float[np.ndarray, " units"]:
    """The true-positive rates. One whose scores have one law on both sides has `fpr` on average."""
    rank = fpr * (counts.lacking[:, -1] + 1.0)
    whole = rank.astype(int)
    first, second = _found(counts, whole), _found(counts, whole + 1)
    with np.errstate(invalid="ignore"):
        return (first + (rank - whole) * (second - first)) / counts.held[:, -1]


def _unit(setup: Setup) -> str:
    return "row" if setup.rows.groups is None else "group"


def _names(setup: Setup, attack: Attack) -> "Index":
    import pandas as pd

    firsts = attack.rows[attack.starts]
    if setup.rows.groups is None:
        return setup.rows.index[firsts]
    return pd.Index(setup.rows.group_names(firsts), name="group")


def _found(counts: Counts, rank: Int[np.ndarray, " units"]) -> Float[np.ndarray, " units"]:
    """How many refits that hold a unit score above the rank-th highest of those that lack it.

    That is the mean over all the ways to break ties, as an attack does by tossing coins.
    """
    units, last = np.arange(len(rank)), counts.held.shape[1] - 1
    level = np.minimum((counts.lacking < rank[:, None].astype(np.int32)).sum(1), last)
    lacking, held = (np.where(level > 0, each[units, level - 1], 0) for each in counts)
    share = (rank - lacking) / (counts.lacking[units, level] - lacking + 1)
    found = held + share * (counts.held[units, level] - held)
    return np.where(rank > counts.lacking[:, -1], counts.held[:, -1], found)


def _auc(counts: Counts) -> Float[np.ndarray, " units"]:
    """The chance that a refit with the unit scores above one without, with ties as halves."""
    lacking = np.diff(counts.lacking, prepend=np.int32(0))
    product = functools.partial(np.einsum, "ul,ul->u", dtype=float)
    wins = product(lacking, counts.held) + product(lacking[:, 1:], counts.held[:, :-1])
    with np.errstate(invalid="ignore"):
        return wins / 2 / counts.lacking[:, -1] / counts.held[:, -1]


def _binomial_quantile(chance: float, trials: int, rate: float) -> int:
    """The least k with P[Bin(trials, rate) ≤ k] > chance."""
    return bisect.bisect(range(trials), chance, key=lambda k: scipy.special.bdtr(k, trials, rate))
