"""A few named estimates that were read from refits."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxstab import checks
from jaxstab.results import display
from jaxstab.results.estimates import row_of
from jaxstab.results.report import Report
from jaxstab.stats.estimate import Estimate


class Findings(Report, Mapping[str, Estimate]):
    """Estimates by name, which are attributes too."""

    _saved = ("_heading", "_estimates", "meanings", "level")

    def __init__(
        self,
        heading: Sequence[str],
        described: Mapping[str, tuple[Estimate, str]],
        level: float,
    ) -> None:
        self._heading, self.level = [*heading], level
        self._estimates = {name: estimate for name, (estimate, _) in described.items()}
        self.meanings = {name: meaning for name, (_, meaning) in described.items()}

    def __getitem__(self, name: str) -> Estimate:
        if name not in self._estimates:
            raise KeyError(f"No quantity {name!r}. {checks.suggestion(name, self._estimates)}")
        return self._estimates[name]

    def __getattr__(self, name: str) -> Estimate:
        if name not in vars(self).get("_estimates", ()):
            raise AttributeError(name)
        return self._estimates[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._estimates)

    def __len__(self) -> int:
        return len(self._estimates)

    def to_rows(self) -> list[dict[str, Any]]:
        """A result row for each estimate.

        Returns:
            A list of dictionaries.
        """
        return [row_of(name, estimate) for name, estimate in self.items()]

    def _blocks(self) -> list[display.Block]:
        header, rows = display.columns(
            {(k,): v for k, v in self.items()}, f"{100 * self.level:g}% interval"
        )
        rows = [[*row, self.meanings[row[0]]] for row in rows]
        return [display.TextTable(self._heading, ["quantity", *header, "meaning"], rows)]
