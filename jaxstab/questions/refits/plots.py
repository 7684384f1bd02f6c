"""Plots of what refits say about rows and seeds."""

from typing import TYPE_CHECKING

import numpy as np

from jaxstab import checks
from jaxstab.questions.refits.refits import Refits
from jaxstab.results.plots import axes_to_draw_on
from jaxstab.results.style import COLOURS, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


def row_values(
    frame: "DataFrame", top: int = 20, *, lowest: bool = False, ax: "Axes | None" = None
) -> "Axes":
    """The rows with the highest values, each with its interval, beside the median row.

    Args:
        frame: What `memorization`, `out_of_bag`, `banzhaf` or `membership` of `refit`'s result
            gives.
        top: How many rows to show.
        lowest: Whether to show those with the lowest values instead.
        ax: Where to draw.

    Returns:
        The axes.

    Examples:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"value": [0.1, 0.8], "low": [0, 0.7], "high": [0.2, 0.9]})
        >>> [label.get_text() for label in js.plots.row_values(frame).get_yticklabels()]
        ['1', '0']
    """
    if "tpr" in getattr(frame, "columns", ()):
        frame = frame.rename(columns={"tpr": "value"})
    if not {"value", "low", "high"} <= set(getattr(frame, "columns", ())):
        raise ValueError(
            "frame must have the columns value, low and high, as fits.memorization() has."
        )
    known = frame.dropna(subset="value")
    shown = known.sort_values("value", ascending=checks.flag("lowest", lowest), kind="stable")
    shown, ax = shown.head(checks.whole_number("top", top)), axes_to_draw_on(ax)
    places = np.arange(len(shown))
    ax.hlines(places, shown.low, shown.high, color=COLOURS[0])
    ax.plot(shown.value, places, "o", color=COLOURS[0], markersize=4)
    ax.axvline(known.value.median(), color=COLOURS[1], linestyle="--", label="median row")
    ax.set_yticks(places, [literal(name) for name in shown.index])
    unknown = f" ({len(frame) - len(known):,} rows are unknown)" if len(known) < len(frame) else ""
    ax.set(ylim=(max(1, len(shown)) - 0.5, -0.5), ylabel=literal(frame.index.name or "row"))
    ax.set_xlabel(literal(frame.attrs.get("quantity", "value")) + unknown)
    ax.legend(frameon=False, loc="best")
    return ax


def seed_variance(fits: Refits, *, ax: "Axes | None" = None) -> "Axes":
    """The seeds' test errors, under normal curves with their observed and their true variance.

    Args:
        fits: What `refit` gives under `designs.Seeds()`, with test rows in `at`.
        ax: Where to draw.

    Returns:
        The axes.

    Examples:
        >>> x = np.linspace(-1, 1, 20)
        >>> sgd = js.learners.SGD(js.losses.Squared(), steps=3, learning_rate=0.5)
        >>> fits = js.refit(sgd, (x, x), js.designs.Seeds(), trials=50, at=(x, x))
        >>> js.plots.seed_variance(fits).get_xlabel()
        'error on the test rows'

    References:
        Jordan, "On the Variance of Neural Network Training with respect to Test Sets and
        Distributions", 2024.
    """
    checks.instance("fits", fits, Refits, "what refit gives")
    found, ax = fits.seed_variance(), axes_to_draw_on(ax)
    utility = fits._record.utility[~fits.failed].astype(float)
    errors = (fits._setup.loss is None) - utility
    bins = _bins(errors, np.abs(utility).max() or 1.0)
    ax.hist(errors, bins, density=True, color="#c5ccd3", label=f"{len(errors):,} seeds")
    for name, label in ("observed", "observed spread"), ("variance", "true spread"):
        spread = np.sqrt(max(0.0, found[name].value))
        steps = np.linspace(-4, 4, 201) if spread else np.empty(0)
        density = np.exp(-(steps**2) / 2) / (spread * np.sqrt(2 * np.pi))
        ax.plot(errors.mean() + spread * steps, density, label=f"{label}, {spread:.2g}")
    ax.set(xlabel="error on the test rows", ylabel="density")
    ax.legend(frameon=False)
    return ax


def _bins(errors: np.ndarray, size: float) -> list[float]:
    """An error rate takes few values, and each bin must hold equally many of them.

    Values are the same if they differ by the rounding of a number of this `size`.
    """
    values = size * np.unique((errors / size).round(6))
    step = np.diff(values).min(initial=np.ptp(values) or size / 100)
    width = step * max(1, np.ceil(np.ptp(values) / step / 30))
    return np.arange(values[0] - step / 2, values[-1] + width, width).tolist()
