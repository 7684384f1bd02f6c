"""The figures of a sweep's report."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from matplotlib import colors, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxstab.results import style
from jaxstab.results.plots import band
from jaxstab.sweeps.grid.axes import shown
from jaxstab.sweeps.report.curves import Curve, Dimension, Step
from jaxstab.sweeps.store.stored import CellResult

T = TypeVar("T")

_DASHES = ("--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))
_MOST_TICKS = 10


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most so many, evenly spaced from the first to the last."""
    positions = np.linspace(0, len(items) - 1, min(most, len(items))).round()
    return [items[int(position)] for position in positions]


def line_figure(quantity: str, along: Dimension, curves: Sequence[Curve]) -> Figure:
    """Curves with their intervals, and each bound that is not vacuous in its curve's colour."""
    figure, (axes,) = style.new_figure(size=(7.6, 3.8))
    dashes: dict[str, Any] = {}
    heights: list[float] = []
    for number, (curve, colour) in enumerate(zip(curves, style.COLOURS, strict=False)):
        dodge = 0 if along.numeric else 0.5 * (number - (len(curves) - 1) / 2) / len(curves)
        x = np.array(curve.x) + dodge
        value, low, high = np.array([_interval(estimate) for estimate in curve.estimates]).T
        label = _wrapped(curve.label) or None
        if along.numeric:
            band(axes, x, value, low, high, label, color=colour)
        else:
            errors = np.maximum(0, [value - low, high - value])
            axes.errorbar(
                x,
                value,
                errors,
                fmt="o",
                capsize=3,
                color=colour,
                label=label and style.literal(label),
            )
            style.open_ends(axes, x, value, low, high, colour)
        failing = np.array([estimate.failed > 0 for estimate in curve.estimates])
        axes.plot(x[failing], value[failing], "x", color="black", markersize=8)
        heights += value.tolist()
        for name, limits in _bounds(quantity, curve).items():
            dash = dashes.setdefault(name, _DASHES[len(dashes) % len(_DASHES)])
            joined = along.numeric and np.isfinite(limits).sum() > 1
            look = {"linestyle": dash} if joined else {"linestyle": "", "marker": "_", "ms": 14}
            axes.plot(x, limits, color=colour, linewidth=1.2, **look)
            heights += limits.tolist()
    for name, dash in dashes.items():
        axes.plot(
            [],
            [],
            color=style.THEORY,
            linestyle=dash,
            linewidth=1.2,
            label=style.literal(_wrapped(name)),
        )
    if any(e.failed and not math.isnan(e.value) for curve in curves for e in curve.estimates):
        axes.plot([], [], "x", color="black", label="some trials failed")
    _scale(axes, along, [height for height in heights if not math.isnan(height)])
    axes.set(xlabel=style.literal(along.title), ylabel=style.literal(quantity))
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return figure


def heat_map(
    quantity: str, across: Dimension, up: Dimension, outcomes: Sequence[CellResult]
) -> Figure | None:
    """One square per cell, and grey where there is no number. None if there is none at all."""
    columns, rows = ({step: i for i, step in enumerate(each.steps)} for each in (across, up))
    values = np.full((len(rows), len(columns)), np.nan)
    for outcome in outcomes:
        if quantity in outcome.estimates:
            place = rows[up.step(outcome)], columns[across.step(outcome)]
            values[place] = outcome.estimates[quantity].value
    if np.isnan(values).all():
        return None
    least, most = np.nanmin(values), np.nanmax(values)
    norm = colors.LogNorm() if least > 0 and most > 30 * least else colors.Normalize()
    figure, (axes,) = style.new_figure(size=(7.6, 4.2))
    image = axes.imshow(values, norm=norm, origin="lower", aspect="auto", interpolation="nearest")
    figure.colorbar(image, label=style.literal(quantity))
    axes.grid(False)
    axes.set(
        facecolor="#dddddd", xlabel=style.literal(across.title), ylabel=style.literal(up.title)
    )
    for axis, dimension in ((axes.xaxis, across), (axes.yaxis, up)):
        _name_steps(axis, dimension)
    if len(columns) <= 8 and len(rows) <= 12:
        for (row, column), value in np.ndenumerate(values):
            if not math.isnan(value):
                ink = "black" if norm(value) > 0.55 else "white"
                axes.text(column, row, f"{value:.3g}", color=ink, ha="center", va="center", size=8)
    return figure


def _interval(estimate: Any) -> tuple[float, float, float]:
    """A sampled maximum has no upper end worth drawing."""
    is_maximum = estimate.kind == "lower bound" and estimate.low == estimate.value
    return estimate.value, estimate.low, estimate.value if is_maximum else estimate.high


def _bounds(quantity: str, curve: Curve) -> dict[str, np.ndarray]:
    found: dict[str, np.ndarray] = {}
    for position, outcome in enumerate(curve.outcomes):
        for bound in outcome.cell.bounds:
            if bound.quantity == quantity and not bound.vacuous and bound.value is not None:
                name = f"{bound.side} bound: {bound.title}"
                found.setdefault(name, np.full(len(curve.x), np.nan))[position] = bound.value
    return found


def _scale(axes: Axes, along: Dimension, heights: list[float]) -> None:
    if along.logarithmic:
        axes.set_xscale("log")
    if not along.numeric:
        _name_steps(axes.xaxis, along)
        axes.set_xlim(-0.5, len(along.steps) - 0.5)
    elif along.logarithmic and len(along.steps) <= _MOST_TICKS:
        values = [float(step[0]) for step in along.steps]  # type: ignore[arg-type]
        axes.set_xticks(values, [_tick(step[:1]) for step in along.steps])
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    least, most = min(heights), max(heights)
    if least > 0 and most > least * (3 if along.logarithmic else 100):
        axes.set_yscale("log")
        axes.set_ylim(least / 1.6, most * 1.6)  # an interval that reaches 0 has no lower edge


def _name_steps(axis: Any, dimension: Dimension) -> None:
    ranks = spread(range(len(dimension.steps)), _MOST_TICKS)
    steps = [dimension.steps[rank][: 1 if dimension.numeric else None] for rank in ranks]
    axis.set_ticks(ranks, [_tick(step) for step in steps])


def _tick(step: Step) -> str:
    text = ", ".join(f"{x:.3g}" if type(x) is float else shown(x) for x in step)
    return style.literal(textwrap.fill(text, 18, max_lines=4, placeholder="…"))


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 34, max_lines=4, placeholder="…")
