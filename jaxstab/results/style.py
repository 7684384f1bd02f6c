"""What all plots share. Figures are made without pyplot's state unless the user asks for one."""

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
