"""`plots.curve` for a sweep: one line for each combination of the other axes."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxstab import checks
from jaxstab.results import plots, style
from jaxstab.results.estimates import COLUMNS, estimate_of
from jaxstab.sweeps.report.curves import CellEstimate, Dimension, curves, dimensions, selected
from jaxstab.sweeps.store.stored import StoredSweep, load_sweep

_MOST_PANELS = 36


def curve(
    sweep: Any,
    quantity: str,
    x: Any,
    *,
    ax: Any,
    label: str | Callable[[Mapping[str, Any]], str] | None,
    bounds: bool,
    where: Mapping[str, Any] | None,
    col: str | None,
    summary: str,
    **look: Any,
) -> Any:
    """`sweep` is a `StoredSweep` or a frame. Only the first holds bounds."""
    from jaxstab.sweeps.report import figures

    if isinstance(sweep, StoredSweep):
        cells = sweep._estimates(quantity, where, summary)
    else:
        cells = _of_frame(sweep, quantity, where, summary)
    cells = [cell._replace(bounds=_tightest(cell) if bounds else ()) for cell in cells]
    along, others = dimensions(cells, x, col)
    panels = {"": cells}
    if col is not None:
        across = Dimension.of([col], (cell.point for cell in cells))
        if len(across.steps) > _MOST_PANELS:
            raise ValueError(f"{col} has {len(across.steps):,} values. Choose some with where=.")
        panels = {
            across.name(step): [cell for cell in cells if across.step(cell.point) == step]
            for step in across.steps
        }
    axes = plots.panels(len(panels)) if ax is None else [*map(plots.axes_to_draw_on, np.ravel(ax))]
    if len(axes) != len(panels):
        raise ValueError(f"ax must hold {len(panels)} axes, one for each panel; got {len(axes)}.")
    drawn = [curves(each, along, others) for each in panels.values()]
    what = plots.summarised(quantity, summary)
    figures.draw(axes, what, along, others, drawn, label, scaled=ax is None, **look)
    if col is None:
        return axes[0]
    for panel, title in zip(axes, panels, strict=True):
        panel.set_title(style.literal(figures.wrapped(title)), fontsize="medium")
    return np.array(axes)


def _of_frame(
    frame: Any, quantity: str, where: Mapping[str, Any] | None, summary: str
) -> list[CellEstimate]:
    if frame.empty or not set(COLUMNS) <= set(frame.columns):
        raise ValueError(
            "There is no result to plot. Give what jaxstab.sweep or load_sweep returns."
        )
    axes = [name for name in frame.columns if name not in (*COLUMNS, "error")]
    checks.one_of("quantity", quantity, dict.fromkeys(frame["quantity"]))
    cells = [
        CellEstimate({axis: _label(row[axis]) for axis in axes}, estimate_of(row))
        for row in frame[frame["quantity"] == quantity].to_dict("records")
    ]
    cells = [cells[at] for at in selected([cell.point for cell in cells], where)]
    return cells if summary == "mean" else _medians(cells, quantity, frame.attrs.get("folder"))


def _medians(cells: list[CellEstimate], quantity: str, folder: str | None) -> list[CellEstimate]:
    """From the trials behind a frame. A row's value shows that they are still its own."""
    try:
        stored = load_sweep(folder or "")
        shared = [axis for axis in stored.axes if axis in cells[0].point]

        def key(cell: CellEstimate) -> tuple:
            return *(cell.point[axis] for axis in shared), repr(cell.estimate.value)

        means, medians = (stored._estimates(quantity, None, each) for each in ("mean", "median"))
        found = {key(mean): each.estimate for mean, each in zip(means, medians, strict=True)}
        return [cell._replace(estimate=found[key(cell)]) for cell in cells]
    except (KeyError, ValueError):
        raise ValueError(
            "A median needs the trials, and those behind this frame are not at hand. Give the "
            "folder that the sweep was saved in, or what load_sweep returns."
        ) from None


def _label(value: Any) -> Any:
    """pandas makes NaN of None. An axis has no other NaN."""
    return None if isinstance(value, float) and math.isnan(value) else value


def _tightest(cell: CellEstimate) -> list[Any]:
    return sorted(cell.bounds, key=lambda b: (b.value or 0) * (1 if b.side == "upper" else -1))[:1]
