"""Plots of results, with interval bands and the bounds that apply. Each returns its axes."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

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
from jaxstab.sweeps.store.stored import StoredSweep, load_sweep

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
    ax: "Axes | None" = None,
    label: str | None = None,
    bounds: bool = True,
    **style: Any,
) -> "Axes":
    """One quantity across several results, with the tightest bound on it as a dashed line.

    Args:
        results: One result per point; or a sweep, as the frame that `sweep` gives, as what
            `load_sweep` gives, or as its folder. A sweep gets a line for each combination of its
            other axes. A frame holds no bounds.
        quantity: What to plot.
        x: A field of the experiment such as "n" or "learner.k", a function of a result, or the
            positions themselves. For a sweep it is an axis, and may be left out if there is one.
        ax: Where to draw.
        label: The line's name in the legend.
        bounds: Whether to draw the bound, where it applies and is not vacuous.
        **style: Passed to matplotlib's `plot`.

    Returns:
        The axes.

    Examples:
        >>> coins, measure = js.distributions.RandomBits(1), js.measures.Stability()
        >>> experiments = [js.Experiment(js.learners.Mean(), coins, n) for n in (2, 8)]
        >>> results = [js.run(each, measure, trials=200) for each in experiments]
        >>> js.plots.curve(results, "prediction_change").lines[-1].get_ydata().tolist()  # 1/n
        [0.5, 0.125]
    """
    if isinstance(results, str | os.PathLike):
        results = load_sweep(results)
    if isinstance(results, StoredSweep) or hasattr(results, "columns"):
        return plot.curve(results, quantity, x, ax, label, bounds, **style)
    return plots.curve(results, quantity, x, ax=ax, label=label, bounds=bounds, **style)
