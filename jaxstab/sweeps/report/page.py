"""A stored sweep as a web page, with its figures also as PNG and PDF files."""

import base64
import collections
import dataclasses
import io
import itertools
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from jaxstab.results import files
from jaxstab.results.display import shown
from jaxstab.results.page import embedded, render
from jaxstab.sweeps.grid.axes import SCORED_BY
from jaxstab.sweeps.report import figures
from jaxstab.sweeps.report.curves import CellEstimate, Curve, Dimension, curves, losses, slope
from jaxstab.sweeps.store.stored import StoredSweep, meanings

_MOST_ROWS = 1000
_MOST_CURVES = 24  # in one figure
_MOST_HEAT_MAPS = 3  # for each quantity
_MOST_ERRORS = 50


class _Picture(NamedTuple):
    source: str
    caption: str
    slopes: list[list[str]]


def write_report(sweep: StoredSweep, title: str, page: Path, figure_folder: Path) -> int:
    """Returns the number of figures."""
    files.prepare_folder(page.parent)
    report = _Page(sweep, figure_folder)
    files.write_atomically(page, render("sweep.html", title=title, **report.context()))
    return len(report.figure_names)


@dataclasses.dataclass
class _Page:
    sweep: StoredSweep
    figure_folder: Path
    figure_names: set[str] = dataclasses.field(default_factory=set)

    def __post_init__(self) -> None:
        self.manifest, self.outcomes = self.sweep._manifest, self.sweep._outcomes
        points = [each.cell.point for each in self.outcomes]
        self.dimensions = [Dimension.of(axes, points) for axes in self.manifest.axes]
        self.varied = [each for each in self.dimensions if len(each.steps) > 1]
        self.losses = losses(points)

    def context(self) -> dict[str, Any]:
        cells = [each.cell for each in self.outcomes]
        described = dict.fromkeys(name for cell in cells for name in cell.quantities)
        # Of a vector such as name[1], name[2], …, only the last entry is drawn.
        drawn = {re.sub(r"\[\d+\]$", "[]", name): name for name in described}.values()
        sections = [
            {"name": name, "meanings": meanings([(c, name) for c in cells if name in c.quantities])}
            | {"pictures": [*self._lines(name), *self._heat_maps(name)]}
            | {"bounds": self._bounds(name)}
            for name in drawn
        ]
        table = self.sweep._table(_MOST_ROWS)
        problems = self.sweep._problems()
        return {
            "summary": table.heading[0],
            "level": f"{100 * self.manifest.level:g}%",
            "problems": problems,
            "notes": [note for note in self.sweep.notes if note not in problems],
            "axes": [(", ".join(each.axes), _listing(each)) for each in self.dimensions],
            "sections": sections,
            "table": table,
            "rows": sum(len(outcome.estimates) for outcome in self.outcomes),
            "errors": [*itertools.islice(self.sweep.errors.items(), _MOST_ERRORS)],
            "settings": json.dumps(self.outcomes[0].cell.settings, indent=2, ensure_ascii=False),
            "origins": self.sweep.origins or [self.manifest.environment],
        }

    def _lines(self, quantity: str) -> Iterator[_Picture]:
        cells = self._cells(quantity)
        for along in self.varied:
            others = [each for each in self.varied if each is not along] + self.losses
            found = [each for each in curves(cells, along, others) if each.has_values]
            chosen = figures.spread(found, _MOST_CURVES)
            if chosen:
                caption = f"{quantity} against {along.title}."
                if len(chosen) < len(found):
                    caption += f" {len(chosen)} of the {len(found):,} curves are drawn."
                figure = figures.line_figure(quantity, along, others, chosen)
                slopes = [*filter(None, map(self._slope, chosen))] if along.numeric else []
                yield _Picture(self._save(figure, quantity, "by", along.axes[0]), caption, slopes)

    def _heat_maps(self, quantity: str) -> Iterator[_Picture]:
        for across, up in itertools.islice(itertools.combinations(self.varied, 2), _MOST_HEAT_MAPS):
            held = [each for each in self.varied if each is not across and each is not up]
            every = self._cells(quantity)
            cells = [c for c in every if all(d.step(c.point) == d.steps[0] for d in held)]
            at = "".join(f", at {each.name(each.steps[0])}" for each in held)
            for loss in dict.fromkeys(cell.point.get(SCORED_BY) for cell in cells):
                alike = [cell for cell in cells if cell.point.get(SCORED_BY) == loss]
                what = quantity if loss is None else f"{quantity} ({loss})"
                x, y = across, up
                if loss is not None:  # a scale of colours serves one loss
                    x, y = (Dimension.of(d.axes, (c.point for c in alike)) for d in (across, up))
                is_grid = len(x.steps) > 1 and len(y.steps) > 1
                if is_grid and (figure := figures.heat_map(what, x, y, alike)):
                    source = self._save(figure, what, "by", x.axes[0], "and", y.axes[0])
                    yield _Picture(source, f"{what} by {x.title} and {y.title}{at}.", [])

    def _cells(self, quantity: str) -> list[CellEstimate]:
        is_begun = any(quantity in outcome.estimates for outcome in self.outcomes)
        return self.sweep._estimates(quantity) if is_begun else []

    def _slope(self, curve: Curve) -> list[str] | None:
        value, low, high, cells = slope(curve.x, curve.estimates)
        if math.isnan(value):
            return None
        interval = "" if math.isnan(low) else f"[{low:z.3f}, {high:z.3f}]"
        fitted = f"{cells:,} of {len(curve.x):,}"
        return [curve.label or "all cells", f"{value:z.3f}", interval, fitted]

    def _bounds(self, quantity: str) -> list[list[Any]]:
        """For each theorem: where it applies, where it is vacuous, where an interval breaks it."""
        counts: dict[tuple[str, ...], collections.Counter[str]] = {}
        for outcome in self.outcomes:
            for bound in outcome.cell.bounds:
                if bound.quantity == quantity:
                    theorem = bound.title, bound.side, bound.source
                    count = counts.setdefault(theorem, collections.Counter())
                    count.update(applies=1, vacuous=bound.vacuous)
                    count["beyond"] += any(broken is bound for broken, _ in outcome.broken)
        return [
            [*theorem, *(int(count[key]) for key in ("applies", "vacuous", "beyond"))]
            for theorem, count in counts.items()
        ]

    def _save(self, figure: Figure, *words: str) -> str:
        """Write the figure's files, and give its `src` for the page."""
        name = re.sub(r"[^\w-]+", "_", "-".join(words))[:150]
        while name in self.figure_names:
            name += "_"
        self.figure_names.add(name)
        source, pdf = embedded(figure), io.BytesIO()
        figure.set_layout_engine("none")  # it is laid out now, and that is most of the time
        figure.savefig(pdf, format="pdf")
        files.prepare_folder(self.figure_folder)
        png = base64.b64decode(source.partition(",")[2])
        for suffix, content in (("png", png), ("pdf", pdf.getvalue())):
            files.write_atomically(self.figure_folder / f"{name}.{suffix}", content)
        return source


def _listing(dimension: Dimension) -> str:
    texts = [", ".join(map(shown, step)) for step in dimension.steps]
    texts = [f"({text})" for text in texts] if len(dimension.axes) > 1 else texts
    if len(texts) > 12:
        return f"{', '.join(texts[:3])}, …, {texts[-1]} ({len(texts):,} values)"
    return ", ".join(texts)
