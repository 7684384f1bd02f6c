"""Names each cell's loss, where a sweep has several and its axes do not show them."""

import json
from collections.abc import Sequence

from jaxstab.sweeps.grid.axes import SCORED_BY, label_of
from jaxstab.sweeps.store.manifest import StoredCell


def with_their_losses(cells: Sequence[StoredCell]) -> Sequence[StoredCell]:
    """The cells, with `SCORED_BY` in each point if that is needed. It is never stored.

    An axis shows the loss if it is named for it. So does one of numbers, among losses of one kind,
    since it can only be setting their parameter.
    """
    losses = [cell.settings["experiment"]["loss"] for cell in cells]
    is_one_kind = len({loss["type"] for loss in losses}) == 1
    showing = [
        axis
        for axis in cells[0].point
        if "loss" in axis.split(".")
        or (is_one_kind and all(type(cell.point[axis]) in (int, float) for cell in cells))
    ]
    shown = [tuple(cell.point[axis] for axis in showing) for cell in cells]
    if len({*zip(shown, map(json.dumps, losses), strict=True)}) == len({*shown}):
        return cells
    names = (str(label_of(loss)).replace("(numbers=[])", "") for loss in losses)
    return [
        cell._replace(point=cell.point | {SCORED_BY: name})
        for cell, name in zip(cells, names, strict=True)
    ]
