"""Copies of learners, distributions and experiments with some fields changed, checked anew."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxstab import checks
from jaxstab.core.experiment import Experiment
from jaxstab.core.memo import memoized
from jaxstab.distributions.rows import frozen
from jaxstab.distributions.table.copies import grouped_by_copies
from jaxstab.distributions.table.reading import find_identifiers
from jaxstab.distributions.table.table import Table, open_to


@dataclasses.dataclass
class Assignments:
    """What a point asks of one field: a new value (none or one), and changes to its own fields."""

    value: tuple[Any, ...] = ()
    within: dict[str, "Assignments"] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, point: Mapping[str, Any]) -> "Assignments":
        root = cls()
        for axis, value in point.items():
            node = root
            for key in axis.split("."):
                node = node.within.setdefault(key, cls())
            node.value = (value,)
        return root


def varied(thing: Any, changes: Assignments, where: str) -> Any:
    """`thing`, rebuilt once with all the changes, so that no state in between must be valid."""
    thing = changes.value[0] if changes.value else thing
    if not changes.within:
        return thing
    fields = fields_of(thing)
    if isinstance(thing, Experiment):  # what was left to the intake is chosen anew
        given = thing.as_given()
        fields = given | ({"loss": thing.loss} if "loss" in changes.within else {})
    is_open = thing is None or isinstance(thing, Mapping)  # such as optimizer_options
    for key in changes.within:
        if key not in fields and not is_open:
            raise ValueError(
                f"Cannot vary {where}{key}: {type(thing).__name__} has no field {key!r}. "
                f"{checks.suggestion(key, fields)}"
            )
    new = {
        key: varied(fields.get(key), change, f"{where}{key}.")
        for key, change in changes.within.items()
    }
    if is_open:
        return fields | new
    if hasattr(thing, "get_params"):
        from sklearn.base import clone

        return clone(thing).set_params(**copy.deepcopy(new))
    if isinstance(thing, Experiment):
        return type(thing)(**given | new)
    if isinstance(thing, Table):
        return _varied_table(open_to(thing, new["y"]) if "y" in new else thing, new)
    return dataclasses.replace(thing, **new)


def _varied_table(table: Table, new: dict[str, Any]) -> Table:
    """A copy of a table keeps what was found for the way that the first is dealt. Find it anew."""
    about, ordered = table._metadata, new.get("ordered", table.ordered)
    is_split = not (ordered or new.get("replace", table.replace))
    is_open = table.groups is None and "groups" not in new and not about.independent
    if table.ordered and not ordered:
        if is_open and (about.repeats or memoized(table, "panel", lambda: _may_be_panel(table))):
            raise ValueError(
                "In time order no identifier groups the rows, so shuffling this table could put "
                'one person on both sides. Sweep whole tables, as in "distribution": {"windows": '
                'a, "shuffled": b}, or add the axis "distribution.groups".'
            )
        about = about.replace(dates=about.dates and about.dates._replace(dependence=None))
    if about.copies and not is_split:
        new = {"groups": None} | new
    if "groups" in new and (about.copies or about.identifier):  # the first note is on them
        about = about.replace(notes=about.notes[1:], copies=False, identifier=None)
    varied = dataclasses.replace(table, **new, _metadata=about)
    if not (is_open and is_split and (table.ordered or table.replace)):
        return varied
    searched = varied if new.keys() & {"x", "y"} else table
    if not (copies := memoized(searched, "copies", lambda: grouped_by_copies(searched))):
        return varied
    about = varied._metadata.replace(notes=(copies[1], *about.notes), copies=True)
    return dataclasses.replace(varied, groups=frozen(copies[0]), _metadata=about)


def _may_be_panel(table: Table) -> bool:
    """By the weaker signs of an identifier, which nobody looks for in rows that are in order."""
    import pandas as pd

    frame = table._metadata.as_read
    if frame is None:
        frame = getattr(table._metadata.given(table.x), "value", None)
    elif "split_by" not in frame.attrs:  # without a time, read_table has looked
        return False
    if not isinstance(frame, pd.DataFrame):
        return False
    frame = frame.loc[:, ~frame.columns.map(str).isin(frame.attrs.get("include", ()))]
    if table.times is not None:
        frame = frame.set_index(pd.Index(table.times, name="time step"), append=True)
    try:
        return find_identifiers(frame, table.y)[-1]
    except ValueError:  # its doubt over a column
        return True


def fields_of(thing: Any) -> dict[str, Any]:
    """The settings of `thing` that can be varied."""
    if isinstance(thing, Mapping):
        return dict(thing)
    if hasattr(thing, "get_params"):
        return thing.get_params()
    if not dataclasses.is_dataclass(thing):
        return {}
    return {
        field.name: getattr(thing, field.name)
        for field in dataclasses.fields(thing)
        if field.init and not field.name.startswith("_")
    }
