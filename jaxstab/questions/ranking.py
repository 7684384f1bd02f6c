"""What `influence` found."""

import itertools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Float, Int

from jaxstab import checks
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Quantity
from jaxstab.core.perturbation import Perturbation
from jaxstab.notes import FailedTrialsWarning, Note
from jaxstab.results import archive, display
from jaxstab.results.estimates import row_of, summarise
from jaxstab.results.report import Report
from jaxstab.results.result import Subject
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.summary import Summary, is_provisional

if TYPE_CHECKING:
    import pandas

_ROWS_SHOWN = 10


class Influence(Report):
    """The effect of changing each row. `found["risk_change"]` is an array with one mean per row.

    Attributes:
        rows: The positions that were asked about, ascending. All arrays follow this order.
        groups: If those are of groups, your own label for each. Otherwise None.
        samples: For each quantity, its value for each row in each trial. NaN marks a failure.
        meanings: What each quantity is, in a phrase.
        exact: Whether nothing was random, so that the values have no Monte Carlo error.
        trials: The number of repeats for each row.
        level: The chance that the intervals of one quantity hold for all the rows together. They
            therefore hold for the rows that come out on top.
        failures: A sentence about the fits that failed, if any did.
    """

    _saved = (
        *("rows", "samples", "meanings", "exact", "trials", "level", "failures", "groups"),
        *("_subject", "_change", "_quantities", "_guaranteed", "_unit"),
    )

    def __init__(
        self,
        experiment: Experiment,
        perturbation: Perturbation,
        rows: Int[np.ndarray, " rows"],
        quantities: Mapping[str, Quantity],
        samples: Mapping[str, Float[np.ndarray, "rows trials"]],
        exact: bool,
        level: float,
        guaranteed: bool = False,
        reported: str = "",
        groups: np.ndarray | None = None,
    ) -> None:
        self.groups = (
            groups if groups is None or groups.dtype.kind in "biuf" else groups.astype(str)
        )
        self._subject, self._change = Subject.of(experiment), str(perturbation)
        self._unit = experiment.domain.unit
        self._change = self._change.replace("row", self._unit)
        self._quantities, self._guaranteed = quantities, guaranteed
        self.rows, self.samples, self.exact, self.level = rows, dict(samples), exact, level
        self.meanings = {name: quantity.meaning for name, quantity in quantities.items()}
        failed = np.isnan(self.samples["prediction_change"])
        self.trials, self.failures = failed.shape[1], None
        if failed.any():
            unknown = is_provisional(self.samples["prediction_change"]).any()
            treated = (
                "no mean is given where time or memory ran out"
                if unknown
                else "means leave them out"
            )
            self.failures = Note(
                f"{failed.sum():,} of {failed.size:,} refits failed, first for {self._unit} "
                f"{self._name(rows[failed.any(1).argmax()])}, and {treated}: "
                f"{reported or 'a model, prediction or loss was NaN or blew up'}.",
                FailedTrialsWarning,
            )
        self.with_notes([self.failures])

    @classmethod
    def _restored(cls, state: dict[str, Any]) -> Self:
        found = super()._restored({"unit": "row", "groups": None} | state)
        shape = len(found.rows), found.trials
        archive.require(all(each.shape == shape for each in found.samples.values()))
        archive.require(found.groups is None or len(found.groups) == len(found.rows))
        return found

    def __getitem__(self, quantity: str) -> Float[np.ndarray, " rows"]:
        if quantity not in self.samples:
            raise KeyError(f"No quantity {quantity!r}. {checks.suggestion(quantity, self.samples)}")
        seen = Summary(self.samples[quantity].T)
        return np.where(seen.provisional, np.nan, seen.mean)

    def ranking(self, by: str = "prediction_change") -> Int[np.ndarray, " rows"]:
        """The rows' positions, from the largest effect in size to the smallest.

        A row whose every refit failed comes first: the learner cannot do without it.

        Args:
            by: The quantity to rank by.

        Returns:
            The positions in the table.
        """
        size = np.abs(self[checks.one_of("quantity", by, self.samples)])
        return self.rows[np.argsort(-np.where(np.isnan(size), np.inf, size), kind="stable")]

    def estimate(self, row: int, quantity: str = "prediction_change") -> Estimate:
        """The effect of the row at this position of the table, with its interval.

        Args:
            row: One of `rows`.
            quantity: Which effect.

        Returns:
            The `Estimate`. If nothing was random, its interval is a point.
        """
        checks.one_of("quantity", quantity, self.samples)
        place = np.searchsorted(self.rows, checks.whole_number("row", row, least=0))
        if place == len(self.rows) or self.rows[place] != row:
            raise ValueError(f"Row {row} was not asked about. Choose one of this result's `rows`.")
        values = self.samples[quantity][place]
        if self.exact and not np.isnan(values).any():
            value = float(values[0])
            return Estimate(
                value, value, value, 0.0, self.trials, 0, "estimate", "exact", 0, (value, value)
            )
        level = 1 - (1 - self.level) / len(self.rows)
        return summarise(self._quantities[quantity], values, level, self._guaranteed)

    def to_rows(self, by: str = "prediction_change", top: int | None = None) -> list[dict]:
        """A result row for each quantity of each table row, ranked, with `rank` and `row`.

        For a group, `row` is its position, and `group` your own label.

        Args:
            by: The quantity to rank by.
            top: How many of the table's rows to give. By default all.

        Returns:
            A list of dictionaries.
        """
        top = None if top is None else checks.whole_number("top", top)
        return [
            {"rank": rank, "row": row}
            | ({} if self.groups is None else {"group": self._name(row)})
            | row_of(quantity, self.estimate(row, quantity))
            for rank, row in enumerate(self.ranking(by)[:top].tolist(), 1)
            for quantity in self.samples
        ]

    def to_pandas(
        self, by: str = "prediction_change", top: int | None = None
    ) -> "pandas.DataFrame":  # type: ignore[override]
        """`to_rows` as a frame.

        Args:
            by: The quantity to rank by.
            top: How many of the table's rows to give. By default all.

        Returns:
            A pandas frame.
        """
        return super().to_pandas(by, top)

    def _name(self, row: int) -> Any:
        return row if self.groups is None else self.groups[np.searchsorted(self.rows, row)].item()

    def _blocks(self) -> list[display.Block]:
        subject, ranked = self._subject, self.ranking()[:_ROWS_SHOWN].tolist()
        unit = self._unit
        shown = [[(name, self.estimate(row, name)) for name in self.samples] for row in ranked]
        intervals = display.qualified("intervals", (e for _, e in itertools.chain(*shown)))
        precision = (
            "Nothing is random, so the values are exact."
            if self.exact
            else f"{self.trials:,} trials for each {unit}. The {intervals} of a column hold for "
            f"all {len(self.rows):,} {unit}s together, at {100 * self.level:g}%."
        )
        heading = [
            f"{subject.learner} on {subject.n:,} {unit}s when {self._change}{subject.scoring}",
            f"The top {len(ranked)} of {len(self.rows):,} {unit}s. {precision}",
        ]
        cells = [
            [str(self._name(row)), *(cell(e) for _, e in found)]
            for row, found in zip(ranked, shown, strict=True)
        ]
        notes = [f"{name}: {meaning}." for name, meaning in self.meanings.items()]
        notes += display.interval_notes(itertools.chain(*shown))
        notes += display.other_intervals(
            ([f"{unit} {self._name(row)}", name], each)
            for row, found in zip(ranked, shown, strict=True)
            for name, each in found
        )
        return [display.TextTable(heading, [unit, *self.samples], cells, notes)]


def cell(estimate: Estimate) -> str:
    """An estimate in one cell of a table, with no interval if it is exact."""
    if math.isnan(estimate.value):
        return "failed"
    if estimate.method == "exact":
        return f"{estimate.value:z.3g}"
    return "{} [{}, {}]".format(*estimate.rounded())
