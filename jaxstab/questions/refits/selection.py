"""Which features survive another sample, and how alike the sets are that the refits select."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool

from jaxstab import checks
from jaxstab.questions.refits.record import Record, Setup
from jaxstab.results import display, style
from jaxstab.results.report import Report
from jaxstab.stats import intervals
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_SHOWN = 15
_CONDITIONS = "if the noise features are exchangeable, and the selector is no worse than chance"


class Selection(Report):
    """How often each feature was selected. `Refits.selection` builds it.

    Attributes:
        stability: Φ of Nogueira, Sechidis and Brown: 1 if all refits agree, and 0 for chance.
        size: The mean number of features selected.

    References:
        Nogueira, Sechidis and Brown, "On the Stability of Feature Selection Algorithms", 2018.
    """

    _saved = ("_heading", "_names", "_frequencies", "stability", "size", "_halved")

    def __init__(self, setup: Setup, found: Record, failures: str | None) -> None:
        assert found.selected is not None
        width, each = len(setup.features), setup.per_draw
        usable = found.failed.reshape(-1, each).sum(1) == 0
        if not usable.any():
            raise ValueError(f"No refit is left to read. {failures}")
        packed = found.selected.reshape(len(usable), each, -1)[usable]
        chosen = np.unpackbits(packed, axis=2, count=width).view(bool)
        # The two halves of a split are one trial, which gives 0, ½ or 1.
        shares = chosen[:, 0] if each == 1 else chosen.mean(1, dtype=np.float32)
        seen = Summary.where(np.broadcast_to(True, shares.shape), shares)
        means = intervals.means(seen, setup.level, (0, 1))
        self._frequencies = dict(zip(("frequency", "low", "high"), means, strict=True))
        self.stability = dataclasses.replace(
            stability_index(chosen, setup.level), trials=len(usable), failed=int((~usable).sum())
        )
        self.size, self._names = float(means.value.sum()), setup.features
        self._heading = [setup.heading, f"{len(found):,} refits, seed {setup.seed}"]
        self._halved = setup.halved

    @property
    def frequencies(self) -> "DataFrame":
        """By feature, in the table's order: `frequency`, `low` and `high`."""
        import pandas as pd

        return pd.DataFrame(self._frequencies, index=pd.Index(self._names, name="feature"))

    def selected(self, threshold: float = 0.6) -> list[str]:
        """The features whose frequency is at least `threshold`, the commonest first.

        Args:
            threshold: The least share of the refits that must select a feature.

        Returns:
            The features' names.
        """
        threshold = checks.real_number("threshold", threshold, above=0, most=1)
        return [row["feature"] for row in self.to_rows() if row["frequency"] >= threshold]

    def false_selections(self, threshold: float = 0.6) -> float:
        """q²/(p·(2·threshold − 1)), where refits select q of p features on average.

        At most so many noise features are expected among `selected(threshold)`, if those are
        exchangeable and the selector is no worse than chance. It needs samples of half the table.

        Args:
            threshold: As for `selected`, but above ½.

        Returns:
            The bound on that expected number.

        References:
            Meinshausen and Bühlmann, "Stability Selection", 2010.
        """
        threshold = checks.real_number("threshold", threshold, above=0.5, most=1)
        if not self._halved:
            raise ValueError(
                "The bound on false selections is for samples of half the table. Refit with "
                "designs.Halves()."
            )
        return self.size**2 / (len(self._names) * (2 * threshold - 1))

    def plot(self, top: int = 20, ax: "Axes | None" = None) -> "Axes":
        """The commonest features' frequencies, with their intervals.

        Args:
            top: How many features to show.
            ax: Where to draw. By default in a new figure.

        Returns:
            The axes.
        """
        rows = self.to_rows()[: checks.whole_number("top", top)]
        ax = ax or style.new_figure(size=(6, 1.2 + 0.24 * len(rows)))[1][0]
        value, low, high = ([row[name] for row in rows] for name in self._frequencies)
        errors = np.subtract([value, high], [low, value])
        ax.errorbar(value, range(len(rows)), xerr=errors, fmt="o", color=style.COLOURS[0], ms=4)
        ax.set_yticks(range(len(rows)), [style.literal(row["feature"]) for row in rows])
        ax.set(
            xlim=(-0.02, 1.02),
            ylim=(len(rows) - 0.5, -0.5),
            xlabel="share of refits that select it",
        )
        return ax

    def to_rows(self) -> list[dict[str, Any]]:
        """A dictionary for each feature, the commonest first.

        Returns:
            A list of them, with `feature`, `frequency`, `low` and `high`.
        """
        return [
            {"feature": self._names[place]}
            | {k: float(v[place]) for k, v in self._frequencies.items()}
            for place in np.argsort(-self._frequencies["frequency"], kind="stable")
        ]

    def _blocks(self) -> list[display.Block]:
        rows = [
            [row["feature"], f"{row['frequency']:.3f}", f"[{row['low']:.3f}, {row['high']:.3f}]"]
            for row in self.to_rows()[:_SHOWN]
        ]
        index = self.stability.method if np.isnan(self.stability.value) else self.stability
        notes = [
            f"A refit selects {self.size:.3g} of {len(self._names):,} features on average.",
            f"Stability index (1 if all refits agree, 0 for chance): {index}.",
        ]
        if self._halved:
            count, bound = len(self.selected(0.9)), self.false_selections(0.9)
            notes.append(
                f"{count:,} have a frequency of 0.9 or more. At most {bound:.3g} of them are "
                f"expected to be noise, {_CONDITIONS} (Meinshausen and Bühlmann 2010)."
            )
            if bound >= count > 0:
                notes.append("That says nothing here. A selector that takes fewer would say more.")
        return [display.TextTable(self._heading, ["feature", "frequency", "interval"], rows, notes)]


def stability_index(chosen: Bool[np.ndarray, "draws refits features"], level: float) -> Estimate:
    """Φ of Nogueira, Sechidis and Brown (2018). The refits of one draw need not be independent.

    Their normal interval is too short on few refits. This one is `intervals.mean` of the
    jackknife's pseudo-values, which allows for a draw more unlike the others than any seen.
    """
    draws, each, features = chosen.shape
    counts = chosen.sum(1, dtype=np.uint8)
    totals, refits = counts.sum(0, dtype=float), draws * each
    value = float(_index(totals.sum(), totals @ totals, refits, features))
    if math.isnan(value):
        reason = "undefined: it needs two refits, and some features selected and some not"
        return Estimate(value, value, value, value, draws, 0, "estimate", reason)
    shared = np.einsum("df,f->d", counts, totals)
    own = np.einsum("df,df->d", counts, counts, dtype=float)
    without = _index(
        totals.sum() - counts.sum(1), totals @ totals - 2 * shared + own, refits - each, features
    )
    if np.isnan(without).any():  # one draw holds all that is known
        return Estimate(value, min(value, 0.0), 1.0, math.nan, draws, 0, "estimate", "too few")
    pseudo = value + (draws - 1) * (without.mean() - without)
    # A draw that shares nothing with the others has a pseudo-value near −1.
    limits = (-1.0, 1.0) if np.ptp(pseudo) < 1e-9 else intervals.UNLIMITED
    found = intervals.mean(pseudo.round(9), level, limits)
    low, high = min(value, max(found.low, 0.0)), min(found.high, 1.0)
    return dataclasses.replace(found, value=value, low=low, high=high, method="jackknife")


def _index(total: np.ndarray, squares: np.ndarray, refits: int, features: int) -> np.ndarray:
    """From the sum of the features' counts, and the sum of their squares."""
    with np.errstate(all="ignore"):
        share = np.divide(total, refits * features)
        spread = np.divide(total - np.divide(squares, refits), (refits - 1) * features)
        return 1 - spread / (share * (1 - share))
