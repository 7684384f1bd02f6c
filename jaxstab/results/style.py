"""What all plots share. Figures are made without pyplot's state unless the user asks for one."""

import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
THEORY = "#444444"


def new_figure(rows: int = 1, columns: int = 1, **options: Any) -> tuple["Figure", list["Axes"]]:
    """A figure that needs no display, and its styled axes in reading order."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=options.pop("size", (5.2 * columns, 3.6 * rows)), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **options)
    return figure, [styled(axes) for axes in grid.flat]


def styled(axes: "Axes") -> "Axes":
    axes.set_prop_cycle(color=COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6eaee", linewidth=0.7)
    axes.set_axisbelow(True)
    return axes


def literal(text: object) -> str:
    """Users' text as a label: matplotlib would read $…$ as mathematics, and hide a leading _."""
    label = str(text).replace("$", r"\$")
    return f" {label}" if label.startswith("_") else label


def open_ends(
    ax: "Axes", at: Any, value: Any, low: Any, high: Any, colour: Any, horizontal: bool = False
) -> None:
    """Draw the intervals that lack an end, which Matplotlib skips, with an arrow to the edge.

    One that is a single value on its other side is left out: all its trials were alike.
    """
    order = slice(None, None, -1 if horizontal else 1)
    for place, middle, *ends in zip(at, value, low, high, strict=True):
        if not any(map(math.isinf, ends)) or middle in ends or math.isnan(middle):
            continue
        for edge, end in enumerate(ends):
            if math.isfinite(end):
                (ax.hlines if horizontal else ax.vlines)(place, middle, end, colour, lw=1)
                continue
            system: Any = ("data", "axes fraction")[order]
            tip, start = (place, edge)[order], (place, middle)[order]
            arrow = {"arrowstyle": "->", "color": colour, "shrinkA": 0, "shrinkB": 0}
            ax.annotate("", tip, start, system, "data", arrow)  # type: ignore[arg-type]
