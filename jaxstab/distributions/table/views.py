"""One table as different experiments read it: on the host or in JAX, with classes or amounts."""

import copy
import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxstab.core.marks import Marks
from jaxstab.core.reading import Place
from jaxstab.distributions.rows import feature_domain, frozen, label_domain
from jaxstab.distributions.table import precision
from jaxstab.distributions.table.features import as_array
from jaxstab.distributions.table.labels import as_codes, read_labels
from jaxstab.hosted.contents import Held
from jaxstab.hosted.originals import Originals

if TYPE_CHECKING:
    from jaxstab.distributions.table.table import Table

_MOST_CLASSES = 100  # beyond which whole numbers are classes only if the user says so
_VIEWS = Marks[dict[tuple[Place, bool], Any]]()  # so that the cells of a sweep share each


def view(table: "Table", place: Place, classes: bool) -> "Table":
    """Raises `ValueError` if JAX cannot hold the features. It may be the table itself."""
    if (known := _VIEWS.of(table)) is not None and (place, classes) in known:
        return known[place, classes]
    found = _in_place(_as_classes(table) if classes else _as_given(table), place)
    if found is not table:
        if known is None:
            _VIEWS.put(table, known := {})
        known[place, classes] = found
    return found


def changed(table: "Table", **fields: Any) -> "Table":
    other = copy.copy(table)
    vars(other).update(fields)
    return other


def with_labels(table: "Table", y: np.ndarray, classes: int | None, **legend: Any) -> "Table":
    labels = label_domain(y)
    domain = dataclasses.replace(
        table._domain,
        labels=labels.labels,
        whole_labels=labels.whole_labels,
        classes=classes or labels.classes,
        originals=None,
    )
    return changed(
        table,
        y=frozen(y),
        classes=classes,
        _domain=domain,
        _legend=table._legend.replace(**legend),
        _rounding=_rounding(table.x, y),
    )


def uncoded(table: "Table") -> "Table":
    """With the numbers that were given as labels."""
    y, _ = read_labels(np.array(table._legend.labels)[table.y])
    return with_labels(table, y, None, labels=None, recoded=False, implied=False)


def _as_given(table: "Table") -> "Table":
    return uncoded(table) if table._legend.implied else table


def _as_classes(table: "Table") -> "Table":
    if table.y is None or table._domain.classes or not (found := as_codes(table.y, _MOST_CLASSES)):
        return table
    return with_labels(table, found[0], len(found[1]), labels=found[1], recoded=True, implied=True)


def _in_place(table: "Table", place: Place) -> "Table":
    originals = table._domain.originals
    if place == ("jax" if originals is None else originals.place):
        return _in_arrays(table) if place == "jax" else table
    if place == "jax":
        domain = dataclasses.replace(table._domain, originals=None)
        return _in_arrays(changed(table, _domain=domain, _rounding=_rounding(table.x, table.y)))
    legend, x = table._legend, table.x
    if (contents := legend.given(x)) is not None and contents.is_sparse:
        x = x if isinstance(x, Held) else Held.of(contents)
    rounding = table._rounding if originals is None else _rounding(x, table.y)
    originals = Originals(
        None if isinstance(x, Held) else x,
        table.y,
        table.weights,
        contents,
        legend.unencoded,
        legend.labels,
        place=place,
        coarse=rounding is not None,
    )
    if place == "host" and rounding is not None:  # it gets the features' own digits
        rounding = _rounding(None, table.y)
    domain = dataclasses.replace(table._domain, originals=originals)
    return changed(table, x=jax.tree.map(frozen, x), _domain=domain, _rounding=rounding)


def _in_arrays(table: "Table") -> "Table":
    if not isinstance(table.x, Held):
        return table
    if table.x.contents.obstacle is not None:
        raise ValueError(f"A learner in JAX takes arrays of numbers. {table.x.contents.obstacle}")
    x = frozen(as_array(table.x.contents.take(np.asarray(table.x.positions)), table.keep_dtype))
    domain = feature_domain(x, table._domain)
    return changed(table, x=x, _domain=domain, _rounding=_rounding(x, table.y))


def _rounding(x: Any, y: np.ndarray | None) -> str | None:
    return precision.coarse_column(None if isinstance(x, Held) else x, y)
