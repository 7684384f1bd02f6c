"""What reading a table gives."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import numpy as np
from jaxtyping import Float64, Int

from jaxstab.tables.copies import first_alike

if TYPE_CHECKING:
    import pandas as pd


class Treatment(TypedDict, total=False):
    """What the reader did to a column's cells. A dict, since Parquet keeps `attrs` as JSON.

    Attributes:
        unit: What was taken off its numbers.
        missing: The codes that were declared missing.
        imputed: The median that its gaps were given.
    """

    unit: str
    missing: list[str]
    imputed: float


class Dates(NamedTuple):
    """A column that says when each row was recorded.

    Attributes:
        times: Numbers in the order of its dates. None if it may not be what orders the rows.
        dependence: A sentence, if rows depend on their neighbours in time.
        asked: Whether the user named it as the time, which makes the table an ordered one.
    """

    column: str
    times: Float64[np.ndarray, " rows"] | None
    dependence: str | None = None
    asked: bool = False

    def select(self, rows: np.ndarray | slice) -> "Dates":
        return self if self.times is None else self._replace(times=self.times[rows])


@dataclass(frozen=True, eq=False)
class TableData:
    """A table as numbers, with the record of how they were obtained.

    Attributes:
        x: The features, with text columns encoded.
        y: The target. Classes are coded 0, …, k − 1.
        feature_names: One name for each column of `x`; "island=Dream" is an indicator.
        target: The target's name as the table spells it.
        task: "classification" or "regression".
        classes: The name of each class code, or None for regression.
        lines: Each row's line in the file or row in the sheet; otherwise its number, from 1.
        notes: All that was inferred, encoded, left out or dropped, as sentences.
        frame: The features before text is encoded: floats and categoricals, under their own
            names. Its index is that of a source frame, or else `lines`. `attrs["treated"]`
            has, by column, any `unit` taken off, codes declared `missing` and median `imputed`.
            `attrs["split_by"]` names any group or time, and `attrs["include"]` what was included.
            `attrs["constant"]` has the value of a text column or a target that never varies.
        groups: Each row's group, as a code from 0, or None if the rows are independent.
        group: The name of the column that gave `groups`. None if those are copies of a row.
        repeating_identifiers: The columns that identify a person or another unit and hold a value
            more than once, except one that was given as `group` or in `include`.
        group_labels: The value that each code in `groups` stands for, or None.
        dates: The column that was given as `time`, or else one of dates that was found; or None.
    """

    x: Float64[np.ndarray, "rows features"] = field(repr=False)
    y: Float64[np.ndarray, " rows"] = field(repr=False)
    feature_names: tuple[str, ...]
    target: str
    task: str
    classes: tuple[str, ...] | None
    lines: Int[np.ndarray, " rows"] = field(repr=False)
    notes: tuple[str, ...]
    frame: "pd.DataFrame" = field(default=None, repr=False)
    groups: Int[np.ndarray, " rows"] | None = field(default=None, repr=False)
    group: str | None = None
    repeating_identifiers: tuple[str, ...] = ()
    group_labels: np.ndarray | None = field(default=None, repr=False)
    dates: Dates | None = field(default=None, repr=False)

    @property
    def time(self) -> str | None:
        """The name of the column that was given as `time`, or None."""
        return self.dates.column if self.dates and self.dates.asked else None

    def select(self, rows: np.ndarray) -> "TableData":
        """The table with only these rows, given as indices or as a mask.

        Args:
            rows: Positions from 0, or a boolean for each row.

        Returns:
            A new table. Its names, classes and notes stay the same.
        """
        return replace(
            self,
            x=self.x[rows],
            y=self.y[rows],
            lines=self.lines[rows],
            frame=None if self.frame is None else self.frame.iloc[rows],
            groups=None if self.groups is None else self.groups[rows],
            dates=self.dates and self.dates.select(rows),
        )

    def duplicates(self) -> list[Int[np.ndarray, " copies"]]:
        """Groups of row indices that agree in `x` and `y`, in order of first appearance.

        Returns:
            An array of positions for each row that occurs more than once.
        """
        first = first_alike(np.column_stack([self.x, self.y]))
        rows = np.argsort(first, kind="stable")
        groups = np.split(rows, np.flatnonzero(np.diff(first[rows])) + 1)
        return [group for group in groups if len(group) > 1]


def require_target_varies(frame: "pd.DataFrame | None", target: str | None) -> None:
    """For rows to train on. `frame` is that of `read_table`, if they came from it."""
    if frame is not None and target in (constant := frame.attrs.get("constant", {})):
        raise ValueError(
            f"The target {target!r} is {constant[target]!r} in every row used, so there is nothing "
            "to learn. Choose another target, or add rows of another class."
        )
