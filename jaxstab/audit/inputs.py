"""A table's rows in the form that one of an audit's learners takes."""

import dataclasses
from typing import Any

import numpy as np

from jaxstab.audit.candidates import AuditedLearner
from jaxstab.audit.preprocessing import Preprocessed, mark_gaps
from jaxstab.core.learner import Learner
from jaxstab.distributions import Table
from jaxstab.distributions.table.reading import Metadata, as_written
from jaxstab.scaling import Scaling
from jaxstab.tables import TableData


class Inputs:
    """One candidate's tables, and as `learner` the candidate behind its preprocessing."""

    def __init__(self, data: TableData, candidate: AuditedLearner) -> None:
        self._data, self._x = data, None
        self.coding: dict[str, Any] = {"classes": len(data.classes) if data.classes else None}
        if data.classes and not candidate.built_in:  # its class_weight names the labels as written
            self.coding["_metadata"] = Metadata(labels=as_written(data.classes))
        self.learner: Learner = candidate.learner
        if not candidate.as_read:
            x = _in_float32(data.x) if candidate.built_in else data.x
            self._x, incomplete = mark_gaps(x)
            self.learner = Preprocessed(candidate.learner, incomplete, candidate.built_in)

    def table(self, rows: Any = slice(None), shift: float = 0.0, **options: Any) -> Table:
        """Those rows, with `shift` taken from their labels. The options are `Table`'s."""
        data = dataclasses.replace(self._data.select(rows), groups=None, notes=())
        x = data if self._x is None else self._x[rows]
        about = self.coding.get("_metadata", Metadata()).replace(dates=data.dates)
        return Table(x, data.y - shift, **self.coding | {"_metadata": about}, **options)


def _in_float32(x: np.ndarray) -> np.ndarray:
    """This only guards the digits: each fit standardizes again, so nothing leaks.

    One far-out cell would draw a mean away from the others, which would then round together.
    """
    return Scaling.of(x)._replace(centre=np.nanmedian(x, 0)).apply(x).astype(np.float32)
