"""An audit as text for a terminal, and as one self-contained page."""

import dataclasses
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import jaxstab
from jaxstab.audit import wording
from jaxstab.audit.findings import AuditFindings, is_random
from jaxstab.audit.phrases import Section
from jaxstab.audit.row_wording import UNSTABLE
from jaxstab.results import page, style
from jaxstab.results.display import Block, TextTable
from jaxstab.results.estimates import row_of
from jaxstab.results.report import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, repr=False)
class Audit(Report):
    """The findings on the table that is called `source`."""

    findings: AuditFindings
    source: str

    def __post_init__(self) -> None:
        self.with_notes(wording.notes(self.findings))

    def to_rows(self) -> list[dict[str, Any]]:
        """Result rows, each with its `learner`."""
        rows = [
            {"learner": name} | row
            for name, result in self.findings.comparison.items()
            for row in result.to_rows()
        ]
        rows += [
            {"learner": first} | row_of(f"{quantity}_minus[{second}]", estimate)
            for (first, second, quantity), estimate in self.findings.comparison.differences.items()
        ]
        of_rows = [
            (name, "influence", row, change)
            for name, influential in self.findings.influential.items()
            for row, change, _ in influential.top()
        ]
        if (found := self.findings.refitted) is not None:
            doubt = "label_probability" if self.findings.data.classes else "expected_label"
            of_rows += [(found.name, "instability", *each) for each in found.unstable]
            of_rows += [(found.name, doubt, each.row, each.said) for each in found.suspects]
        return rows + [
            {"learner": name} | row_of(f"{quantity}[{self.findings.data.lines[row]}]", estimate)
            for name, quantity, row, estimate in of_rows
        ]

    def to_page(self) -> str:
        refits = self.findings.refitted
        return page.render(
            "audit.html",
            source=self.source,
            overview=wording.overview(self.findings),
            notes=wording.notes(self.findings),
            sections=wording.sections(self.findings),
            figure=page.embedded(_figure(self.findings)),
            instability={UNSTABLE: page.embedded(refits.fits.plot_instability())} if refits else {},
            is_number=re.compile(r"-?\d[-+\d.,e]*%?( (\[|to ).*)?").fullmatch,
            version=jaxstab.__version__,
        )

    def _blocks(self) -> list[Block]:
        opening = [*wording.overview(self.findings), *wording.notes(self.findings)]
        parts = [
            Section(f"Audit of {self.source}", opening),
            *wording.sections(self.findings),
        ]
        return [
            TextTable(
                [each.title, "-" * len(each.title), *each.sentences], each.header or [""], each.rows
            )
            for each in parts
        ]


def _figure(findings: AuditFindings) -> "Figure":
    results, classes = findings.comparison, findings.data.classes
    figure, (risks, changes) = style.new_figure(
        1, 2, size=(10, 1.6 + 0.7 * len(results)), sharey=True
    )
    lead, title = "risk", "share of wrong decisions" if classes else "mean squared error"
    if findings.metrics:
        lead, title = findings.metrics[0].name, findings.metrics[0].title
    _bars(risks, findings, {f"train_{lead}": "training rows", lead: "new rows"}, style.COLOURS[4:])
    risks.set_xlabel(title)
    causes = {f"{cause}prediction_change": text for cause, text in wording.causes(findings).items()}
    _bars(changes, findings, causes, style.COLOURS)
    changes.set_xlabel("mean change of the prediction")
    risks.set_yticks(range(len(results)), [style.literal(name) for name in results])
    risks.invert_yaxis()
    return figure


def _bars(
    axes: "Axes", findings: AuditFindings, labels: dict[str, str], colours: Sequence[str]
) -> None:
    """For each learner a group of bars, one per quantity, with their intervals."""
    height = 0.8 / len(labels)
    for place, (quantity, label) in enumerate(labels.items()):
        estimates = [result.get(quantity) for result in findings.comparison.values()]
        ends = [(np.nan,) * 3 if e is None else (e.value, e.low, e.high) for e in estimates]
        value, low, high = np.array(ends).T
        errors = np.nan_to_num([value - low, high - value], posinf=0)
        if quantity.startswith("seed_"):  # where it plays no part, the tables give a plain 0
            errors *= [*map(is_random, findings.comparison.values())]
        centres = np.arange(len(value)) - 0.4 + (place + 0.5) * height
        lengths, colour = np.nan_to_num(value), colours[place]
        axes.barh(centres, lengths, 0.9 * height, xerr=errors, color=colour, label=label)
        style.open_ends(axes, centres, value, low, high, "black", horizontal=True)
        for at in np.flatnonzero(np.isnan(value)):  # no bar would look like 0
            found = estimates[at]
            why = "not measured" if found is None else "failed" if found.failed else "undefined"
            offset: dict[str, Any] = {"xytext": (3, 0), "textcoords": "offset points"}
            axes.annotate(why, (0, centres[at]), color=colour, size=9, va="center", **offset)
    axes.set_xlim(left=min(0, axes.dataLim.x0))
    axes.grid(axis="y", visible=False)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize=9)
