"""What `tail` gives."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jaxtyping import Float

from jaxstab.bounds.bound import Bound
from jaxstab.core.data import Dataset
from jaxstab.core.trial import Trial
from jaxstab.results import display, plots
from jaxstab.results.estimates import row_of
from jaxstab.results.report import Report
from jaxstab.results.style import COLOURS, THEORY, legend, literal
from jaxstab.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = ("x", "y", "weights", "ids", "groups")
_FAR = 3  # times the threshold. With a bound beyond it, a plot's axis is logarithmic


@dataclasses.dataclass(frozen=True, repr=False)
class Tail(Report):
    """A far point of a quantity's tail, and the curve that leads there.

    Attributes:
        heading: The experiment, in words.
        quantity: Its name.
        relation: "≥", or "≤" for the lower tail.
        threshold: As it was given, or as it was found.
        probability: Likewise.
        asked: Which of those two was found: "probability" or "threshold".
        estimate: That one, with its approximate interval.
        level: The interval's confidence level.
        fits: How often the quantity was computed.
        curve: Arrays of each `threshold` on the way, and its probability's `value`, `low`, `high`.
        bounds: What each theorem gives at this probability, or why it does not apply.
        theory: The same at several probabilities, for the plot.
    """

    heading: str
    quantity: str
    relation: str
    threshold: float
    probability: float
    asked: str
    estimate: Estimate
    level: float
    fits: int
    curve: dict[str, Float[np.ndarray, " points"]]
    bounds: list[Bound]
    theory: list[Bound]
    _replay: Callable[[], Trial] | None = None
    _saved = ("heading", "quantity", "relation", "threshold", "probability", "asked", "estimate")
    _saved += ("level", "fits", "curve", "bounds", "theory", "_rows")  # type: ignore[assignment]

    @property
    def plain_trials(self) -> float:
        """How many plain trials would give the probability as closely."""
        chance, error = self.curve["value"][-1], self.curve["stderr"][-1]
        return float(chance * (1 - chance) / error**2) if error else self.fits

    @property
    def sample(self) -> Dataset:
        """A training sample S on which the event happens, in NumPy arrays and without padding."""
        return Dataset(**self._rows)

    def replay(self) -> Trial:
        """The whole trial of `sample`: its `model`, `neighbour()`, `replica_sample` and test rows.

        Returns:
            The `Trial`, whose parts are computed when they are first read.
        """
        if self._replay is None:
            raise ValueError("A saved tail holds no experiment to replay. It has its `sample`.")
        return self._replay()

    def to_rows(self) -> list[dict[str, Any]]:
        """One result row, with the further columns `threshold` and `probability`.

        Returns:
            A list with that one dictionary.
        """
        both = {"threshold": self.threshold, "probability": self.probability}
        return [row_of(self._question, self.estimate) | both]

    def plot(self, ax: "Axes | None" = None, label: str = "measured") -> "Axes":
        """The whole curve with its intervals, beside the theorems that apply.

        Args:
            ax: Where to draw. By default in a new figure.
            label: The curve's name in the legend.

        Returns:
            The axes.
        """
        ax, curve = plots.axes_to_draw_on(ax), self.curve
        plots.band(ax, curve["threshold"], curve["value"], curve["low"], curve["high"], label)
        ax.plot(self.threshold, self.probability, "o", color=ax.lines[-1].get_color())
        names = dict.fromkeys(each.name for each in self.theory)
        for name, colour in zip(names, (THEORY, *COLOURS[1:]), strict=False):
            own = [each for each in self.theory if each.name == name]
            values, deltas = np.array([(each.value, each.failure) for each in own]).T
            plots.dashed(ax, values, deltas, name.partition(",")[0], colour)
        furthest = max((each.value or 0 for each in self.theory), default=0)
        if 0 < _FAR * self.threshold < furthest:
            ax.set(xscale="log", xlim=(self.threshold / 30, 1.3 * furthest))
        if self.theory and (most := self.theory[0].trivial) < furthest:
            end = ax.get_xlim()[1]
            ax.axvspan(most, end, color="0.93", zorder=0, label="impossible")
            ax.set_xlim(right=end)
        ax.set(yscale="log", xlabel="t", ylabel=literal(f"P[{self.quantity} {self.relation} t]"))
        legend(ax)
        return ax

    @functools.cached_property
    def _rows(self) -> dict[str, Any]:
        rows = self.replay().sample.dense()
        columns = {name: getattr(rows, name) for name in _COLUMNS}
        if hasattr(rows.x, "obstacle"):  # they stay on the host, and `ids` names them
            columns["x"] = None
        kept = slice(None) if rows.present is None else np.asarray(rows.present)
        return jax.tree.map(lambda column: np.asarray(column)[kept], columns)

    @classmethod
    def _restored(cls, state: dict[str, Any]) -> Self:
        report = super()._restored(state)
        vars(report)["_replay"] = None
        return report

    @property
    def _question(self) -> str:
        if self.asked == "probability":
            return f"P[{self.quantity} {self.relation} {self.threshold:g}]"
        return f"t with P[{self.quantity} {self.relation} t] = {self.probability:g}"

    def _blocks(self) -> list[display.Block]:
        spec = ".3g" if self.asked == "probability" else ""
        lines = [
            self.heading,
            f"{self._question}: {self.estimate:{spec}}",
            f"The {100 * self.level:g}% interval is approximate. It is from {self.fits:,} fits, by "
            f"{self.estimate.method}.",
        ]
        if 2 * self.fits < self.plain_trials < math.inf:
            lines[-1] += f" As close an answer takes {self.plain_trials:.1e} plain trials."
        for bound in self.bounds:
            said = f"{self.quantity} ≤ {bound.value or 0:.4g}{' (vacuous)' * bound.vacuous}"
            lines += [f"At this probability, by {bound.name}: {said}." if bound.applies else ""]
            lines[-1] = lines[-1] or f"{bound}."
        return [display.Sentences(lines)]

    def _tables(self) -> list[display.Block]:
        """Each theorem is a line of the table, below what was measured."""
        _, _, method, *_ = self._blocks()[0].prose
        rows = [[self._question, *display.cells(self.estimate)]]
        for bound in filter(lambda each: each.applies, self.bounds):
            name = f"t at probability {self.probability:.3g}, by {bound.name}"
            rows += [[name, f"{bound.value:.4g}", f"upper bound{', vacuous' * bound.vacuous}"]]
        reasons = [f"{bound}." for bound in self.bounds if not bound.applies]
        header = ["quantity", "value", "interval"]
        return [display.TextTable([self.heading], header, rows, [method, *reasons])]
