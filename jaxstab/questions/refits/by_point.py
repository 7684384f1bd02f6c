"""How far each point's prediction moves between refits, as a frame and in four plots."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from jaxstab.questions.refits.record import Record, Setup, first_said
from jaxstab.questions.refits.sums import IN_CACHE, leading
from jaxstab.results import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

_DOTS, _CURVES, _STEPS = 40_000, 100, 40


def frame(setup: Setup, found: Record, sums: Float[np.ndarray, "2 points"]) -> "DataFrame":
    import pandas as pd

    usable = np.count_nonzero(~found.failed)
    (mape, cii), (low, high) = sums / (usable or np.nan), _band(setup, found)
    prediction = leading(first_said(setup), first_said(setup))[0].astype(float)
    columns = {"prediction": prediction, "low": low, "high": high, "mape": mape, "cii": cii}
    if setup.classes:
        many = setup.classes > 2
        named = first_said(setup)[0].argmax(1).tolist() if many else [1] * len(prediction)
        columns["class"] = [*map(setup.label, named)]
    return pd.DataFrame(columns, index=setup.points.index)


def figure(setup: Setup, found: Record, table: "DataFrame", threshold: float | None) -> "Figure":
    has_index = bool(table.cii.notna().any())
    has_labels = setup.points.y is not None
    panels = 2 + has_index + has_labels
    page, axes = style.new_figure(2, 2) if panels == 4 else style.new_figure(1, panels)
    said = _said(setup, found)[np.flatnonzero(~found.head.failed)[: 2 * _CURVES]]
    first, what = table.prediction.to_numpy(), "value"
    if setup.classes:
        named = setup.label(1) if setup.classes == 2 else "whole fit's class"
        what = style.literal(f"P({named})")
    _cloud(axes[0], table, said, setup.level)
    axes[0].set(title="Prediction instability", ylabel=f"{what} from a refit")
    axes[1].set(title="Mean absolute prediction error", ylabel="mean distance of the refits")
    panes = {"mape": axes[1]}
    if has_index:
        crossed = "name another class" if threshold is None else f"cross {threshold:g}"
        axes[2].set(title="Classification instability", ylabel=f"share of refits that {crossed}")
        panes["cii"] = axes[2]
        if threshold is not None:
            axes[2].axvline(threshold, color=style.THEORY, linestyle="--", linewidth=1)
    for column, each in panes.items():
        each.plot(first, table[column], ".", markersize=4, alpha=0.6, rasterized=True)
        each.set_ylim(bottom=0)
    for each in axes:
        each.set_xlabel(f"{what} from the whole table")
    if has_labels:
        y = setup.points.y
        y = y == first_said(setup)[0].argmax(1) if (setup.classes or 0) > 2 else y
        _calibration(axes[-1], first, said[:_CURVES], np.asarray(y, float), setup.points.weights)
        observed = "observed share" if setup.classes else "mean label"
        axes[-1].set(title="Calibration instability", xlabel=f"predicted {what}", ylabel=observed)
    return page


def _said(setup: Setup, found: Record) -> Float[np.ndarray, "kept points"]:
    return leading(found.head.predictions[:, setup.at_points], first_said(setup))  # type: ignore[index]


def _band(setup: Setup, found: Record) -> Float[np.ndarray, "2 points"]:
    """From the refits that were kept whole. Sorting is quicker here than `np.quantile`."""
    said, usable = _said(setup, found), np.count_nonzero(~found.head.failed)
    if not usable:
        return np.full((2, said.shape[1]), np.nan)
    places = (usable - 1) * np.array([1 - setup.level, 1 + setup.level]) / 2
    below, step, ends = places.astype(int), max(16, IN_CACHE // len(said)), []
    for start in range(0, said.shape[1], step):
        ordered = said[:, start : start + step].T.copy()
        ordered.sort()  # a failed refit's NaN goes last
        lower, upper = (
            ordered[:, each].astype(float) for each in (below, np.ceil(places).astype(int))
        )
        ends.append(lower + (places - below) * (upper - lower))
    return np.concatenate(ends).T


def _cloud(
    axes: "Axes", table: "DataFrame", said: Float[np.ndarray, "refits points"], level: float
) -> None:
    first = table.prediction.to_numpy()
    said = said[: max(1, _DOTS // len(first))]
    dots = np.tile(first, len(said)), said.ravel()
    axes.plot(*dots, ".", color="#7d8791", ms=2, markeredgewidth=0, alpha=0.25, rasterized=True)
    for end, label in ("low", f"range of {100 * level:g}% of refits"), ("high", None):
        axes.plot(
            *_smoothed(first, table[end].to_numpy(), None, 0.03),
            color=style.COLOURS[0],
            label=label,
        )
    _diagonal(axes, first)


def _calibration(
    axes: "Axes", first: np.ndarray, said: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> None:
    for number, each in enumerate(said):
        label = None if number else "refits"
        axes.plot(
            *_smoothed(each, y, weights, 0.1),
            color="#7d8791",
            alpha=0.2,
            linewidth=0.8,
            label=label,
        )
    axes.plot(*_smoothed(first, y, weights, 0.1), color=style.COLOURS[0], label="whole table")
    _diagonal(axes, first)


def _diagonal(axes: "Axes", first: np.ndarray) -> None:
    ends = first.min(), first.max()
    axes.plot(ends, ends, color=style.THEORY, linestyle="--", linewidth=1)
    for line in axes.legend(frameon=False, loc="lower right").get_lines():
        line.set_alpha(1)


def _smoothed(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, width: float
) -> tuple[np.ndarray, np.ndarray]:
    """Local means of both, under a Gaussian window that is `width` of the range of x."""
    grid, spread = np.linspace(x.min(), x.max(), _STEPS), width * np.ptp(x) or 1.0
    near = np.exp(-0.5 * ((grid[:, None] - x) / spread) ** 2) * (1 if weights is None else weights)
    near = near[near.sum(1) > 0]
    return near @ x / near.sum(1), near @ y / near.sum(1)
