"""What `make_replicable` gives."""

import dataclasses
from typing import TYPE_CHECKING, Any

from jaxstab.core.experiment import Experiment
from jaxstab.learners.replicable.rounded import Rounded
from jaxstab.results import display, plots
from jaxstab.results.estimates import row_of
from jaxstab.results.report import Report
from jaxstab.results.style import COLOURS, THEORY, styled
from jaxstab.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclasses.dataclass(frozen=True, repr=False)
class Replicated(Report):
    """A rounded learner that is ρ-replicable, and its price. All estimates are from fresh trials.

    Attributes:
        width: The side of the grid's cells.
        rho: The chance of differing that was asked for.
        replicability: With a guaranteed interval, which lies above 1 − ρ.
        cost: `risk` less `unrounded_risk`, from the same fits. If there is no loss, the distance by
            which rounding moves the model.
        risk: The rounded learner's. Like the next two, it is None if there is no loss.
        unrounded_risk: The plain learner's.
        naive_risk: The least risk of a constant prediction or a model of zeros.
        curve: For each of some widths around this one, the replicability and the risk or distance.
        learner: `Rounded(learner, width)`. None once loaded.
        experiment: The experiment with that learner. None once loaded.
        level: The confidence level of each interval.
        heading: The line above the printed table.
    """

    width: float
    rho: float
    replicability: Estimate
    cost: Estimate
    risk: Estimate | None
    unrounded_risk: Estimate | None
    naive_risk: Estimate | None
    curve: dict[float, tuple[Estimate, Estimate]]
    level: float
    heading: str
    learner: Rounded = None  # type: ignore[assignment]
    experiment: Experiment = None  # type: ignore[assignment]
    _saved = (
        *("width", "rho", "replicability", "cost", "risk", "unrounded_risk", "naive_risk"),
        *("curve", "level", "heading"),
    )

    def to_rows(self) -> list[dict[str, Any]]:
        """A result row per estimate, after `width` and `rho`.

        Returns:
            A list of dictionaries.
        """
        found = {"width": self.width, "rho": self.rho}
        return [found | row_of(name, each) for name, each in self._estimates().items()]

    def plot(self, axes: "tuple[Axes, Axes] | None" = None) -> "tuple[Axes, Axes]":
        """ρ and the risk against the width, on two axes. By default pyplot makes them.

        Args:
            axes: The two axes to draw on.

        Returns:
            Those axes.
        """
        if axes is None:
            from matplotlib import pyplot

            first, second = pyplot.subplots(1, 2, figsize=(10.4, 3.6), layout="constrained")[1]
            axes = styled(first), styled(second)
        (differ, risk), widths = axes, list(self.curve)
        agreements, risks = zip(*self.curve.values(), strict=True)
        rhos = [[1 - getattr(each, end) for each in agreements] for end in ("value", "high", "low")]
        plots.band(differ, widths, rhos[0], rhos[1], rhos[2], "rounded")
        differ.axhline(self.rho, color=THEORY, linestyle="--", label=f"ρ = {self.rho:g}")
        plots.estimate_band(risk, widths, risks, "rounded")
        if self.unrounded_risk is not None and self.naive_risk is not None:
            low, high = self.unrounded_risk.value, self.naive_risk.value
            risk.axhline(low, color=COLOURS[2], linestyle="--", label="unrounded")
            risk.axhline(high, color=COLOURS[1], linestyle="--", label="having learnt nothing")
            if high > low:  # a coarse grid's risk can be without limit
                risk.set_ylim(low - (high - low) / 12, high + (high - low) / 4)
        names = "ρ, the chance that two fits differ", "distance" if self.risk is None else "risk"
        for ax, name in zip(axes, names, strict=True):
            ax.axvline(self.width, color=THEORY, linestyle=":", label=f"width {self.width:g}")
            ax.set(xscale="log", xlabel="width", ylabel=name)
            ax.legend(frameon=False, fontsize="small")
        differ.set_ylim(0, None)
        return axes

    def _estimates(self) -> dict[str, Estimate]:
        names = "replicability", "cost", "risk", "unrounded_risk", "naive_risk"
        return {name: each for name in names if (each := getattr(self, name)) is not None}

    def _blocks(self) -> list[display.Block]:
        moved = "distance by which rounding moves the model"
        meanings = {
            "replicability": "chance that two independent samples give the same model, bit for bit",
            "cost": moved if self.risk is None else "risk − unrounded_risk",
            "risk": "mean loss of the rounded model on new rows",
            "unrounded_risk": "the same without rounding",
            "naive_risk": "the same for a model that has learnt nothing",
        }
        verdict = (
            f"Rounded to a width of {self.width:g}, it is {self.rho:g}-replicable, at "
            f"{100 * self.level:g}% confidence. On {self.replicability.trials:,} fresh trials:"
        )
        heading, estimates = [self.heading, verdict], self._estimates()
        table = display.TextTable.of_estimates(heading, estimates, meanings, self.level)
        notes = ["The interval of replicability is guaranteed, and the others are approximate."]
        return [dataclasses.replace(table, notes=notes)]
