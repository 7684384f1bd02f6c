"""How often the attack finds each row at a given rate of false alarms, as frames and a plot."""

import bisect
import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from jaxtyping import Float, Int

from jaxstab.questions.refits.attack import Attack, Counts
from jaxstab.questions.refits.record import Setup
from jaxstab.results import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame, Index

CAVEAT = "A low rate certifies nothing: another attack may find what this one misses."
_FEWEST_FITTING, _STEPS = 32, 40


def fitting(trials: int) -> int:
    """How many of the first refits fit the attack. It is even, so that no split is parted."""
    return max(_FEWEST_FITTING, trials // 16 * 2)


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


def frame(setup: Setup, attack: Attack, counts: Counts, fpr: float, level: float) -> "DataFrame":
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


def figure(
    setup: Setup, every: Counts, exposed: Attack, confirmed: Counts, known: np.ndarray, fpr: float
) -> "Figure":
    page, (axes,) = style.new_figure(size=(5.6, 4.2))
    unit, least = unit_of(setup), 1 / (np.median(every.lacking[:, -1]) + 1)
    alarms = np.geomspace(least, 1, _STEPS)
    curves = np.array([rates(confirmed, each) for each in alarms]).T
    for name, curve in zip(_names(setup, exposed), curves, strict=True):
        axes.plot(alarms, curve, linewidth=1.2, label=style.literal(f"{unit} {name}"))
    mean = [np.nanmean(rates(every, each)[known]) for each in alarms]
    axes.plot(alarms, mean, color="black", linewidth=2, label=f"mean over all {unit}s")
    axes.plot(alarms, alarms, color=style.THEORY, linestyle="--", linewidth=1, label="guessing")
    axes.axvline(fpr, color=style.THEORY, linestyle=":", linewidth=1)
    axes.set(xscale="log", yscale="log", xlim=(least, 1), ylim=(least, 1.15))
    axes.set(xlabel="false-positive rate", ylabel="true-positive rate")
    axes.set_title(f"How well an attack finds the most exposed {unit}s")
    axes.legend(frameon=False, loc="lower right")
    return page


def unit_of(setup: Setup) -> str:
    return "row" if setup.rows.groups is None else "group"


def _names(setup: Setup, attack: Attack) -> "Index":
    import pandas as pd

    firsts, groups, labels = attack.rows[attack.starts], setup.rows.groups, setup.rows.group_labels
    if groups is None:
        return setup.rows.index[firsts]
    return pd.Index(groups[firsts] if labels is None else labels[groups[firsts]], name="group")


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
