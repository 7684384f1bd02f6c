"""What all plots share. Figures are made without pyplot's state unless the user asks for one."""

import itertools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^DvP<X"
THEORY = "#444444"
_MOST_INSIDE, _MOST_ENTRIES = 10, 48  # of a legend
_SPARE_WIDTH = "_jaxstab_legend_inches"  # on a figure of ours: what was added for its legend


def new_figure(rows: int = 1, columns: int = 1, **options: Any) -> tuple["Figure", list["Axes"]]:
    """A figure that needs no display, and its styled axes in reading order."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=options.pop("size", (5.2 * columns, 3.6 * rows)), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **options)
    return figure, [styled(axes) for axes in grid.flat]


def growing(figure: "Figure") -> "Figure":
    """Let it widen for a legend, since nobody has chosen its size."""
    vars(figure)[_SPARE_WIDTH] = 0.0
    return figure


def is_ours(figure: Any) -> bool:
    return _SPARE_WIDTH in vars(figure)


def for_print(axes: "Axes") -> "Axes":
    """Keep Type 3 fonts out of its figure's PDFs."""
    from jaxstab.results.fonts import avoid_type_3

    avoid_type_3(axes.figure)
    return axes


def styled(axes: "Axes") -> "Axes":
    axes.set_prop_cycle(color=COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6eaee", linewidth=0.7)
    axes.set_axisbelow(True)
    return for_print(axes)


def literal(text: object) -> str:
    """Text from data as a label: matplotlib would read $…$ as mathematics, and hide a leading _."""
    return _unhidden(str(text).replace("$", r"\$"))


def written(label: object) -> str:
    """A label that the caller wrote: $…$ is mathematics, unless it cannot be drawn as that."""
    from matplotlib import cbook, mathtext, rcParams

    lines = [] if rcParams["text.usetex"] else str(label).splitlines()
    try:
        for line in filter(cbook.is_math_text, lines):
            mathtext.MathTextParser("path").parse(line)
    except ValueError:
        return literal(label)
    return _unhidden(str(label))


def _unhidden(label: str) -> str:
    return f" {label}" if label.startswith("_") else label


def legend(ax: "Axes", entries: Mapping[str, Any] | None = None, beside: bool = False) -> None:
    """Handles by their labels, by default those of `ax`. A long legend stands beside the axes."""
    from matplotlib.lines import Line2D

    if entries is None:
        entries = dict(zip(*reversed(ax.get_legend_handles_labels()), strict=True))
    if (more := len(entries) - _MOST_ENTRIES) > 1:
        entries = dict(itertools.islice(entries.items(), _MOST_ENTRIES))
        entries[f"and {more:,} more"] = Line2D([], [], linestyle="")
    figure: Any = ax.figure.figure
    handles, labels = [*entries.values()], [*entries]

    def inches(size: str, **options: Any) -> Any:
        box = ax.legend(handles, labels, frameon=False, fontsize=size, **options)
        return box.get_window_extent().size / figure.dpi

    slot = ax.get_subplotspec()
    width, height = (slot.get_position(figure) if slot else ax.get_position()).size
    width, height = width * figure.get_figwidth(), height * figure.get_figheight()
    # Matplotlib does not see arrows when it looks for an empty corner.
    beside = beside or any(getattr(each, "arrow_patch", None) for each in ax.texts)
    if not beside and len(labels) <= _MOST_INSIDE and inches("small", loc="center")[0] <= width:
        ax.legend(handles, labels, frameon=False, fontsize="small")
        return
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    for size in ("small", "x-small", *["xx-small"] * (not is_ours(figure))):
        columns = math.ceil(inches(size, **place)[1] / (1.1 * height))
        if (needed := inches(size, ncols=columns, columnspacing=1, **place)[0]) <= 0.6 * width:
            break
    if is_ours(figure):
        added, vars(figure)[_SPARE_WIDTH] = needed - vars(figure)[_SPARE_WIDTH], needed
    else:  # it keeps its size, unless even the smallest print would crowd the axes out
        added = max(0, needed - 0.6 * width)
    figure.set_figwidth(figure.get_figwidth() + added)
    if figure.get_layout_engine() is None:
        figure.set_layout_engine("constrained")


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
