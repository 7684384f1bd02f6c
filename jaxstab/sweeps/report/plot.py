"""`plots.curve` for a sweep: one line for each combination of the other axes."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxstab import checks
from jaxstab.results import plots
from jaxstab.results.estimates import COLUMNS
from jaxstab.results.style import literal
from jaxstab.stats.estimate import Estimate
from jaxstab.sweeps.grid.axes import shown
from jaxstab.sweeps.store.stored import StoredSweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def curve(
    sweep: Any,
    quantity: str,
    x: Any,
    ax: "Axes | None",
    label: str | None,
    bounds: bool,
    **style: Any,
) -> "Axes":
    """`sweep` is a `StoredSweep` or a frame. Only the first holds bounds."""
    rows = sweep.to_rows() if isinstance(sweep, StoredSweep) else sweep.to_dict("records")
    if not rows or not set(COLUMNS) <= set(rows[0]):
        raise ValueError(
            "There is no result to plot. Give what jaxstab.sweep or load_sweep returns."
        )
    axes = [name for name in rows[0] if name not in (*COLUMNS, "error")]
    checks.one_of("quantity", quantity, dict.fromkeys(row["quantity"] for row in rows))
    rows = [row for row in rows if row["quantity"] == quantity]
    varied = [name for name in axes if len({shown(row[name]) for row in rows}) > 1] or axes
    if x == "n" and "n" not in axes and len(varied) == 1:
        (x,) = varied
    checks.one_of("axis", x, axes)
    is_numeric = all(type(row[x]) in (int, float) for row in rows)
    ticks = list(dict.fromkeys(shown(row[x]) for row in rows))
    # An axis that moves together with x has one value at each of its steps.
    others = [
        name for name in varied if len({(shown(r[x]), shown(r[name])) for r in rows}) > len(ticks)
    ]
    lines: dict[str, dict[float, dict[str, Any]]] = {}
    for row in rows:
        name = ", ".join(
            [*filter(None, [label]), *(f"{each} = {shown(row[each])}" for each in others)]
        )
        lines.setdefault(name or quantity, {})[
            row[x] if is_numeric else ticks.index(shown(row[x]))
        ] = row
    theorems = _bounds(sweep, quantity) if bounds and isinstance(sweep, StoredSweep) else {}
    ax = plots.axes_to_draw_on(ax)
    look = style if is_numeric else {"linestyle": "none"} | style
    for name, line in lines.items():
        positions = sorted(line)
        estimates = [Estimate(*(line[at][c] for c in COLUMNS[1:]), method="") for at in positions]  # type: ignore[call-arg, misc]
        plots.estimate_band(ax, positions, estimates, name, **look)
        found = [theorems.get(tuple(line[at][each] for each in axes)) for at in positions]
        if titles := " / ".join(dict.fromkeys(bound.name for bound in found if bound)):
            values = [bound.value if bound else math.nan for bound in found]
            colour = ax.lines[-1].get_color() if len(lines) > 1 else None
            plots.dashed(ax, positions, np.array(values), f"bound: {titles}", colour)
    if not is_numeric:
        ax.set_xticks(range(len(ticks)), [*map(literal, ticks)])
    return plots.with_labels(ax, x, quantity, sum(row["failed"] for row in rows))


def _bounds(sweep: StoredSweep, quantity: str) -> dict[tuple, Any]:
    """The tightest bound that is not vacuous, by the cell's point."""
    found = {}
    for cell in sweep._manifest.cells:
        useful = [
            b
            for b in cell.bounds
            if b.quantity == quantity and not b.vacuous and b.value is not None
        ]
        if useful:
            tightest = min(useful, key=lambda b: (b.value or 0) * (1 if b.side == "upper" else -1))
            found[tuple(cell.point.values())] = tightest
    return found
