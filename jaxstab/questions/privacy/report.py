"""What `distinguish` gives."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxstab import checks
from jaxstab.notes import Note
from jaxstab.questions.privacy.attack import Counts, errors_of
from jaxstab.results import display
from jaxstab.results.estimates import row_of
from jaxstab.results.plots import axes_to_draw_on
from jaxstab.results.report import Report
from jaxstab.results.style import COLOURS, THEORY
from jaxstab.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ONE_SIDED = (
    "A low bound certifies nothing: another neighbour, another score or more trials may show more."
)


@dataclasses.dataclass(frozen=True, repr=False)
class PrivacyAudit(Report):
    """How well one model shows which of two tables it was fitted on.

    `audit["tv"]`, `audit["epsilon"]` and `audit["auc"]` are estimates. Each one's `low` holds with
    the chance `level`, whatever the learner. Its `value` is what the attack reached on these
    trials, and is infinite for ε if it made no error of one kind.

    Attributes:
        heading: What was fitted, and how the tables differ, in words.
        estimates: The three, by name.
        counts: For each table, how many fresh fits had each rank of the score.
        score: What the attack read, in words.
        relation: What the second table does to the first: "add", "remove" or "replace" one row or
            group; "several" for more than that; or "same".
        delta: The δ at which ε is bounded.
        level: The confidence level of each bound.
        promised: The ε that is promised for these tables at that δ, or None.
    """

    heading: str
    estimates: dict[str, Estimate]
    counts: Counts
    score: str
    relation: str
    delta: float
    level: float
    promised: float | None
    _saved = ("heading", "estimates", "counts", "score", "relation", "delta", "level", "promised")

    def __getitem__(self, name: str) -> Estimate:
        if name not in self.estimates:
            raise KeyError(f"There is no {name!r}. {checks.suggestion(name, self.estimates)}")
        return self.estimates[name]

    @property
    def broken(self) -> bool:
        """Whether the bound on ε exceeds the promise."""
        return self.promised is not None and self["epsilon"].low > self.promised

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The attack's trade-off curve on the fresh trials.

        Returns:
            At each threshold, the share of the first table's fits that it takes for the second's,
            and the share of the second's that it takes for the first's.
        """
        return tuple(errors_of(self.counts)[:, ::-1] / self.counts.sum(1, keepdims=True))  # type: ignore[return-value]

    def plot(self, ax: "Axes | None" = None, *, log: bool = False) -> "Axes":
        """The trade-off curve, with the limit that the promise sets, and that of the ε found.

        Args:
            ax: Where to draw. By default pyplot makes the axes.
            log: Whether to draw true against false positives on logarithmic axes, which shows the
                rare errors that decide ε. Those may be of either kind, so a second curve takes the
                first table for the positive one.

        Returns:
            The axes.
        """
        rarest, ax = min(10 / self.counts[0].sum(), 0.1), axes_to_draw_on(ax)
        rates = np.union1d(np.geomspace(rarest, 1, 200), np.linspace(0, 1, 401))

        def line(a: np.ndarray, b: np.ndarray, label: str, **style: Any) -> None:
            if log:  # between two thresholds the attack can toss a coin
                a, b = rates[rates >= rarest], 1 - np.interp(rates[rates >= rarest], a, b)
            ax.plot(a, b, label=label, **style)

        def limit(epsilon: float) -> np.ndarray:
            factor, rest = math.exp(min(epsilon, 50)), 1 - self.delta
            return np.maximum(np.maximum(rest - factor * rates, (rest - rates) / factor), 0)

        line(*self.curve(), f"the attack, AUC {self['auc'].value:.3f}", zorder=3)
        low = self["epsilon"].low
        line(rates, limit(low), f"found: ε ≥ {_down(low)}", color=THEORY, ls="--", lw=1)
        if self.promised is not None:
            label = f"promised: ε ≤ {self.promised:.4g}{', BROKEN' * self.broken}"
            line(rates, limit(self.promised), label, color=COLOURS[1], lw=1.2)
        line(rates, 1 - rates, "guessing", color="0.6", ls=":", lw=1)
        ax.set(xlabel="false-positive rate", ylabel="false-negative rate")
        if log:
            a, b = self.curve()
            line(b[::-1], a[::-1], "the attack, tables swapped", color=COLOURS[0], ls="-.", lw=1)
            ax.set(xscale="log", yscale="log", ylabel="true-positive rate")
        ax.legend(frameon=False, fontsize="small", title=f"δ = {self.delta:g}")
        return ax

    def to_rows(self) -> list[dict[str, Any]]:
        """A result row for each estimate, with the `relation`, `delta` and what is `promised`.

        Returns:
            A list of dictionaries.
        """
        shared = {"relation": self.relation, "delta": self.delta}
        return [
            row_of(name, each) | shared | {"promised": self.promised if name == "epsilon" else None}
            for name, each in self.estimates.items()
        ]

    def verdict(self) -> list[Note]:
        """The warning, if the promise is broken."""
        text = (
            f"PROMISE BROKEN: ε is at least {_down(self['epsilon'].low)} at δ = {self.delta:g}, "
            f"with {100 * self.level:g}% confidence, and {self.promised or 0:.4g} was promised."
        )
        return [Note(text, UserWarning)] * self.broken

    def _tables(self) -> list[display.Block]:
        """A paper's table has no heading and no meanings, and ε says nothing without them."""
        said = [f"ε is at δ = {self.delta:g}. {self.heading}"]
        return [each.followed_by(said) for each in self._blocks()]

    def _blocks(self) -> list[display.Block]:
        meanings = {
            "tv": "total variation between the two laws of the model",
            "epsilon": f"privacy loss ε at δ = {self.delta:g}",
            "auc": "chance that the attack orders a fit from each table rightly",
        }
        header = ["quantity", f"at least ({100 * self.level:g}%)", "reached", display.MEANING]
        rows = [
            [name, _down(each.low), f"{each.value:.4g}", meanings[name]]
            for name, each in self.estimates.items()
        ]
        if self.promised is not None:
            header.insert(2, "promised")
            for row in rows:
                row.insert(2, f"≤ {self.promised:.4g}" * (row[0] == "epsilon"))
        first, second = self.counts.sum(1)
        fits = f"{first:,} fits on each" if first == second else f"{first:,} and {second:,} fits"
        attack = f"The attack reads {self.score}. It was tested afresh on {fits}."
        heading = [*self.verdict(), self.heading, attack]
        return [display.TextTable(heading, header, rows, [_ONE_SIDED])]


def _down(bound: float) -> str:
    """A lower bound must not be rounded up."""
    return f"{math.floor(bound * 10_000) / 10_000:g}"
