"""Names each cell's loss, where a sweep has several and its axes do not show them."""

import collections
import json
from collections.abc import Sequence
from typing import Any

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
    keys = [(json.dumps(loss), cell.loss_code) for loss, cell in zip(losses, cells, strict=True)]
    if len({*zip(shown, keys, strict=True)}) == len({*shown}):
        return cells
    names, alike = {}, collections.Counter[str]()
    for key, loss in dict(zip(keys, losses, strict=True)).items():
        alike[name := _name(loss)] += 1
        names[key] = name if alike[name] == 1 else f"{name} #{alike[name]}"
    return [
        cell._replace(point=cell.point | {SCORED_BY: names[key]})
        for cell, key in zip(cells, keys, strict=True)
    ]


def _name(loss: dict[str, Any]) -> str:
    """A function goes by its own name, without those of the functions around it."""
    loss = loss["function"] if loss["type"] == "FunctionLoss" else loss
    named = loss | {"type": loss["type"].rpartition("<locals>.")[2]}
    return str(label_of(named)).replace("(numbers=[])", "")
