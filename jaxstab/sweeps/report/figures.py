"""A sweep's curves and heat maps, for its page and for `plots.curve`."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from matplotlib import cbook, colormaps, colors, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxstab.results import style
from jaxstab.results.display import shown
from jaxstab.results.plots import estimate_band, with_kind
from jaxstab.sweeps.grid.axes import SCORED_BY
from jaxstab.sweeps.report.curves import CellEstimate, Curve, Dimension, Step

T = TypeVar("T")
Look = dict[str, Any]  # keywords of matplotlib's `plot`

_DASHES = ("--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))  # are kept for bounds
_MOST_TICKS = 10
_MOST_UNDER_A_LEGEND = 4  # lines


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most so many, evenly spaced from the first to the last."""
    positions = np.linspace(0, len(items) - 1, min(most, len(items))).round()
    return [items[int(position)] for position in positions]


def line_figure(
    quantity: str, along: Dimension, others: Sequence[Dimension], curves: Sequence[Curve]
) -> Figure:
    figure, axes = style.new_figure(size=(5.6, 3.8))
    style.growing(figure)
    draw(axes, quantity, along, others, [curves], beside=True)
    return figure


def draw(
    panels: Sequence[Axes],
    quantity: str,
    along: Dimension,
    others: Sequence[Dimension],
    curves: Sequence[Sequence[Curve]],
    label: str | Callable[[Mapping[str, Any]], str] | None = None,
    *,
    scaled: bool = True,
    beside: bool = False,
    **given: Any,
) -> None:
    """Each panel's curves with their intervals and bounds, and one legend.

    `scaled` chooses logarithmic scales where they suit, and `beside` keeps the legend off the axes.
    """
    every = [curve for each in curves for curve in each]
    lines = {curve.steps: curve for curve in every}
    looks, key = _looks([*lines], others, in_turn=len(panels) == 1)
    dashes: dict[str, Any] = {}
    heights: list[float] = []
    for ax, drawn in zip(panels, curves, strict=True):
        bounds = [_bounds(curve) for curve in drawn]
        is_shared = all(_same(each, bounds[0]) for each in bounds)
        for curve, limits in zip(drawn, bounds, strict=True):
            x, look = np.array(curve.x, float), looks[curve.steps]
            if not along.numeric:
                x += 0.5 * ([*lines].index(curve.steps) - (len(lines) - 1) / 2) / len(lines)
                look = look | {"linestyle": "none"}
            look = look | cbook.normalize_kwargs(given, Line2D)
            estimate_band(ax, x, curve.estimates, _name(curve, label, quantity, others), **look)
            colour, values = ax.lines[-1].get_color(), np.array(ax.lines[-1].get_ydata())
            if failing := [at for at, each in enumerate(curve.estimates) if each.failed]:
                ax.plot(x[failing], values[failing], "x", color="black", markersize=8)
            for name, ends in limits.items():
                dash = dashes.setdefault(name, _DASHES[len(dashes) % len(_DASHES)])
                joined = along.numeric and np.isfinite(ends).sum() > 1
                line: Look = {"ls": dash} if joined else {"ls": "", "marker": "_", "ms": 14}
                line |= {"color": style.THEORY if is_shared else colour, "lw": 1}
                ax.plot(x, ends, label=style.literal(wrapped(name)), **line)
            heights += [each for part in (values, *limits.values()) for each in part]
        ax.set_xlabel(style.literal(along.title))
        if not (slot := ax.get_subplotspec()) or slot.is_first_col() or ax is panels[0]:
            ax.set_ylabel(style.literal(quantity))
    for ax in panels:
        _scale(ax, along, [each for each in heights if math.isfinite(each)], scaled)

    entries: dict[str, Any] = {}
    for ax in panels:
        entries |= dict(zip(*reversed(ax.get_legend_handles_labels()), strict=True))
    if key and not callable(label):
        title = with_kind(style.written(label or ""), (e for c in every for e in c.estimates))
        entries = ({title: _entry(ls="")} if title else {}) | key
    for name, dash in dashes.items():
        entries[style.literal(wrapped(name))] = _entry(ls=dash, lw=1)
    if failed := sum(each.failed for curve in every for each in curve.estimates):
        entries[f"{failed:,} trials failed"] = _entry(ls="", marker="x", color="black")
    top = [ax for ax in panels if ax.get_position().y1 == panels[0].get_position().y1]
    style.legend(top[-1], entries, beside or len(panels) > 1 or len(lines) > _MOST_UNDER_A_LEGEND)


def heat_map(
    quantity: str, across: Dimension, up: Dimension, cells: Sequence[CellEstimate]
) -> Figure | None:
    """One square per cell, and grey where there is no number. None if there is none at all."""
    columns, rows = ({step: i for i, step in enumerate(each.steps)} for each in (across, up))
    values = np.full((len(rows), len(columns)), np.nan)
    for point, estimate, _ in cells:
        values[rows[up.step(point)], columns[across.step(point)]] = estimate.value
    if np.isnan(values).all():
        return None
    least, most = np.nanmin(values), np.nanmax(values)
    norm = colors.LogNorm() if least > 0 and most > 30 * least else colors.Normalize()
    figure, (axes,) = style.new_figure(size=(7.6, 4.2))
    image = axes.imshow(values, norm=norm, origin="lower", aspect="auto", interpolation="nearest")
    figure.colorbar(image, label=with_kind(style.literal(quantity), (c.estimate for c in cells)))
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
    if failing := [cell for cell in cells if cell.estimate.failed]:
        x = [columns[across.step(cell.point)] + 0.35 for cell in failing]
        y = [rows[up.step(cell.point)] + 0.3 for cell in failing]
        failed = f"{sum(cell.estimate.failed for cell in failing):,} trials failed"
        axes.plot(x, y, "X", color="black", markeredgecolor="white", markersize=8, label=failed)
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, fontsize="small")
    return figure


def wrapped(text: str) -> str:
    return textwrap.fill(text, 34, max_lines=6, placeholder="…")


def _name(curve: Curve, label: Any, quantity: str, others: Sequence[Dimension]) -> str:
    point = curve.cells[0].point
    if callable(label):
        name = label(point)
    else:
        parts = [label and style.written(label), style.literal(wrapped(curve.label))]
        name = ", ".join(filter(None, parts)) or style.literal(quantity)
    if name and any(each.axes == (SCORED_BY,) for each in others):
        loss = style.literal(str(point[SCORED_BY]))  # a function, or a long name, may leave it out
        return name if loss in " ".join(str(name).split()) else f"{name} ({loss})"
    return name


def _looks(
    lines: Sequence[tuple[Step, ...]], others: Sequence[Dimension], in_turn: bool
) -> tuple[dict[tuple[Step, ...], Look], dict[str, Line2D]]:
    """Each line's look, and for many lines a short key to them.

    A few take the axes' colours `in_turn`. Of many, the colour shows the longest dimension, and the
    marker the rest.
    """
    if len(lines) <= len(style.COLOURS):
        pairs = zip(lines, style.COLOURS, strict=False)
        return {steps: {} if in_turn else {"color": colour} for steps, colour in pairs}, {}
    at = max(range(len(others)), key=lambda each: len(others[each].steps))
    longest, rest = others[at], [*others[:at], *others[at + 1 :]]
    shades: Any = style.COLOURS
    if longest.numeric or len(longest.steps) > len(shades):
        scale = colormaps["viridis" if longest.numeric else "turbo"]
        shades = [*map(colors.to_hex, scale(np.linspace(0.02, 0.92, len(longest.steps))))]
    by_colour = {step: {"color": shade} for step, shade in zip(longest.steps, shades, strict=False)}
    remainders = {steps: steps[:at] + steps[at + 1 :] for steps in lines}
    by_marker = {each: _marker(n) for n, each in enumerate(dict.fromkeys(remainders.values()))}
    if not rest:  # neighbouring shades are hard to tell apart
        by_marker = {(): {}}
        by_colour = {step: by_colour[step] | _marker(n) for n, step in enumerate(by_colour)}
    looks = {steps: by_colour[steps[at]] | by_marker[remainders[steps]] for steps in lines}
    key = {}
    for group, found in ([longest], {(s,): v for s, v in by_colour.items()}), (rest, by_marker):
        if group:
            title = ", ".join(axis for each in group for axis in each.axes)
            key[style.literal(wrapped(title))] = _entry(ls="")
        for steps, look in found.items() if group else ():
            text = style.literal(wrapped(", ".join(shown(x) for step in steps for x in step)))
            while text in key:  # both dimensions may have this value
                text += " "
            key[text] = _entry(**look)
    return {steps: look | {"linewidth": 1.1} for steps, look in looks.items()}, key


def _marker(number: int) -> Look:
    turn, shape = divmod(number, len(style.MARKERS))
    return {"marker": style.MARKERS[shape], "fillstyle": ("full", "none", "left", "top")[turn % 4]}


def _entry(**look: Any) -> Line2D:
    usual: Look = {"color": style.THEORY, "markersize": 5}
    return Line2D([], [], **usual | look)


def _bounds(curve: Curve) -> dict[str, np.ndarray]:
    found: dict[str, np.ndarray] = {}
    for position, cell in enumerate(curve.cells):
        for bound in cell.bounds:
            name = f"{bound.side} bound: {bound.title}"
            found.setdefault(name, np.full(len(curve.x), np.nan))[position] = bound.value
    return found


def _same(first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]) -> bool:
    return first.keys() == second.keys() and all(
        np.array_equal(first[name], second[name], equal_nan=True) for name in first
    )


def _scale(axes: Axes, along: Dimension, heights: list[float], scaled: bool) -> None:
    least, most = min(heights, default=0), max(heights, default=0)
    if not along.numeric:
        _name_steps(axes.xaxis, along)
        axes.set_xlim(-0.5, len(along.steps) - 0.5)
    if not scaled:
        if least <= 0 and style.is_ours(axes.figure):  # an earlier curve may have chosen the scale
            axes.set_yscale("linear")
        return
    if along.logarithmic:
        axes.set_xscale("log")
    if along.logarithmic and len(along.steps) <= _MOST_TICKS:
        values = [float(step[0]) for step in along.steps]  # type: ignore[arg-type]
        axes.set_xticks(values, [_tick(step[:1]) for step in along.steps])
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    if least > 0 and most > least * (3 if along.logarithmic else 100):
        axes.set_yscale("log")
        axes.set_ylim(least / 1.6, most * 1.6, auto=None)  # an interval that reaches 0 has no edge


def _name_steps(axis: Any, dimension: Dimension) -> None:
    ranks = spread(range(len(dimension.steps)), _MOST_TICKS)
    steps = [dimension.steps[rank][: 1 if dimension.numeric else None] for rank in ranks]
    axis.set_ticks(ranks, [_tick(step) for step in steps])


def _tick(step: Step) -> str:
    text = ", ".join(shown(x, digits=3) for x in step)
    return style.literal(textwrap.fill(text, 18, max_lines=4, placeholder="…"))
