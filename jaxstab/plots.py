"""Plots of results, with interval bands and the bounds that apply. Each returns its axes."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jaxstab import checks
from jaxstab.questions.refits.plots import row_values, seed_variance
from jaxstab.results import plots
from jaxstab.results.plots import (
    band,
    estimate_band,
    estimates,
    histogram,
    layers,
    risks,
    tail,
    trajectory,
)
from jaxstab.results.result import Result
from jaxstab.sweeps.report import plot
from jaxstab.sweeps.store.stored import SUMMARIES, StoredSweep, load_sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "band",
    "curve",
    "estimate_band",
    "estimates",
    "histogram",
    "layers",
    "risks",
    "row_values",
    "seed_variance",
    "tail",
    "trajectory",
]


def curve(
    results: Any,
    quantity: str,
    x: str | Sequence[float] | Callable[[Result], float] = "n",
    *,
    ax: "Axes | Sequence[Axes] | None" = None,
    label: str | Callable[[Mapping[str, Any]], str] | None = None,
    bounds: bool = True,
    where: Mapping[str, Any] | None = None,
    col: str | None = None,
    summary: str = "mean",
    **style: Any,
) -> Any:
    """One quantity across several results, with the tightest bound on it as a dashed line.

    Args:
        results: One result per point; or a sweep, as the frame that `sweep` gives, as what
            `load_sweep` gives, or as its folder. A sweep gets a line for each combination of its
            other axes. A frame holds no bounds. Results with different losses get a line for each.
        quantity: What to plot.
        x: A field of the experiment such as "n" or "learner.k", a function of a result, or the
            positions themselves. For a sweep it is an axis, and may be left out if there is one.
        ax: Where to draw; with `col`, an axes for each panel. By default in a new figure, in which
            a sweep gets logarithmic scales where they suit it.
        label: The line's name in the legend, in which $…$ is mathematics. For a sweep it may be a
            function, which is given a dictionary of the line's values on the axes.
        bounds: Whether to draw the bound, where it applies and is not vacuous.
        where: For a sweep, only the cells with these values on these axes, such as
            {"learner.k": 5}. A list stands for any of its values.
        col: For a sweep, an axis that gets a panel for each of its values.
        summary: "mean" for the quantity's usual estimate, or "median" for the median of its trials,
            with an interval between order statistics. A median is drawn without bounds.
        **style: Passed to matplotlib's `plot`.

    Returns:
        The axes, or with `col` an array of them.

    Examples:
        >>> coins, measure = js.distributions.RandomBits(1), js.measures.Stability()
        >>> experiments = [js.Experiment(js.learners.Mean(), coins, n) for n in (2, 8)]
        >>> results = [js.run(each, measure, trials=200) for each in experiments]
        >>> js.plots.curve(results, "prediction_change").lines[-1].get_ydata().tolist()  # 1/n
        [0.5, 0.125]
    """
    options: dict[str, Any] = {"ax": ax, "label": label, "bounds": bounds} | style
    options["summary"] = checks.one_of("summary", summary, SUMMARIES)
    if isinstance(results, str | os.PathLike):
        results = load_sweep(results)
    if isinstance(results, StoredSweep) or hasattr(results, "columns"):
        return plot.curve(results, quantity, x, where=where, col=col, **options)
    if where is not None or col is not None or callable(label):
        raise ValueError(
            "where, col and a function for label need the axes of a sweep. For a list of results, "
            "call curve once for each line, with ax= and label=."
        )
    return plots.curve(results, quantity, x, **options)
