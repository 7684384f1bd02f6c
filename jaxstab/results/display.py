"""Estimates as a table, in plain text and in HTML. Users' text stays text in both."""

import dataclasses
import html
import itertools
import math
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx

from jaxstab.bounds.bound import Bound, tightest
from jaxstab.checks import printable
from jaxstab.results.diagnostics import listed
from jaxstab.results.estimates import BETTING, UNBOUNDED
from jaxstab.stats.estimate import Estimate

_SIGNS = {"estimate": "", "lower bound": "≥ ", "upper bound": "≤ "}
_NARROWEST_LAST_COLUMN = 28


@dataclasses.dataclass(frozen=True)
class TextTable:
    """Lines above, a header, rows of text whose last cell may wrap, and notes below."""

    heading: Sequence[str]
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    @classmethod
    def of_estimates(
        cls,
        heading: Sequence[str],
        estimates: Mapping[str, Estimate],
        meanings: Mapping[str, str],
        level: float,
        notes: Sequence[str] = (),
    ) -> "TextTable":
        named = {(name,): each for name, each in estimates.items()}
        header, rows = columns(named, f"{100 * level:g}% interval")
        rows = [[*row, meanings[row[0]]] for row in rows]
        notes = [*interval_notes(estimates.items()), *notes]
        return cls(heading, ["quantity", *header, "meaning"], rows, notes)

    def with_bounds(self, bounds: Sequence[Bound]) -> "TextTable":
        """The table with each row's tightest bound beside it, and notes on their theorems."""
        best = [tightest(b for b in bounds if b.quantity == row[0]) for row in self.rows]
        theorems = list(dict.fromkeys(_footnote(bound) for bound in best if bound))
        notes = [f"[{number}] {text}" for number, text in enumerate(theorems, 1)]
        missed: dict[tuple[str, str | None], list[str]] = {}
        for bound in bounds:
            if not bound.applies:
                missed.setdefault((bound.name, bound.reason), []).append(bound.quantity)
        notes += [
            f"No bound on {', '.join(dict.fromkeys(names))} from {theorem}: {reason}."
            for (theorem, reason), names in missed.items()
        ]
        table = dataclasses.replace(self, notes=[*notes, *self.notes])
        if not theorems:
            return table

        def cell(bound: Bound | None) -> str:
            if bound is None:
                return ""
            sign, number = _SIGNS[f"{bound.side} bound"], theorems.index(_footnote(bound)) + 1
            return f"{sign}{bound.value:.4g} [{number}]{' vacuous' * bound.vacuous}"

        rows = [[*row[:-1], cell(b), row[-1]] for row, b in zip(self.rows, best, strict=True)]
        header = [*self.header[:-1], "theory", self.header[-1]]
        return dataclasses.replace(table, header=header, rows=rows)

    @property
    def prose(self) -> list[str]:
        return [*self.heading, *self.notes]

    def followed_by(self, notes: Sequence[str]) -> "TextTable":
        return dataclasses.replace(self, notes=[*self.notes, *notes])

    def text(self) -> str:
        width = shutil.get_terminal_size((120, 24)).columns
        rows = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)][:-1]
        last_width = max(_NARROWEST_LAST_COLUMN, width - sum(widths))
        lines = [*_wrapped(self.heading, width), ""]
        for *fixed, last in rows:
            start = "".join(map(str.ljust, fixed, widths))
            starts = itertools.chain([start], itertools.repeat(" " * len(start)))
            lines += map(str.__add__, starts, textwrap.wrap(last, last_width) or [""])
        if self.notes:
            lines += ["", *_wrapped(self.notes, width)]
        return "\n".join(line.rstrip() for line in lines)

    def html(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            styled = (f'<{tag} style="text-align:left">{html.escape(c)}</{tag}>' for c in cells)
            return f"<tr>{''.join(styled)}</tr>"

        heading = "<br>".join(map(html.escape, self.heading))
        body = "".join(row("td", cells) for cells in self.rows)
        notes = "".join(f"<p><small>{html.escape(note)}</small></p>" for note in self.notes)
        table = f"<table><thead>{row('th', self.header)}</thead><tbody>{body}</tbody></table>"
        return f"<div><p>{heading}</p>{table}{notes}</div>"


class Sentences(NamedTuple):
    """Lines that are shown as they are."""

    lines: Sequence[str]

    @property
    def prose(self) -> Sequence[str]:
        return self.lines

    def followed_by(self, notes: Sequence[str]) -> "Sentences":
        return Sentences([*self.lines, *notes])

    def text(self) -> str:
        return printable("\n".join(self.lines))

    def html(self) -> str:
        return f"<p>{'<br>'.join(map(html.escape, self.lines))}</p>"


Block = TextTable | Sentences


def cells(estimate: Estimate) -> tuple[str, str]:
    """An estimate's value and interval, as they stand in a table."""
    value, low, high = estimate.rounded()
    if value == "nan":
        return "none", ""
    sampled_maximum = estimate.kind == "lower bound" and math.isnan(estimate.stderr)
    return _SIGNS[estimate.kind] + value, "lower bound" if sampled_maximum else f"[{low}, {high}]"


def columns(
    estimates: Mapping[Any, Estimate] | Iterable[tuple[Sequence[str], Estimate]], interval: str
) -> tuple[list[str], list[list[str]]]:
    """The estimates' header, and for each its leading cells and then its own.

    A column that would say nothing is left out.
    """
    pairs = [*(estimates.items() if isinstance(estimates, Mapping) else estimates)]
    counts = [c for c in ("failed", "undefined") if any(getattr(e, c) for _, e in pairs)]
    sure = any(guaranteed_cell(each) for _, each in pairs)
    rows = [
        [*lead, *cells(e), *[guaranteed_cell(e)] * sure, *(f"{getattr(e, c):,}" for c in counts)]
        for lead, e in pairs
    ]
    return ["value", interval, *["guaranteed"] * sure, *counts], rows


def guaranteed_cell(estimate: Estimate) -> str:
    """The guaranteed interval, if it differs from the main one in sign or in size."""
    if not estimate.approximate or estimate.guaranteed is None:
        return ""
    (low, high), ends = estimate.guaranteed, (estimate.low, estimate.high)
    further = max(ends[0] - low, high - ends[1])
    resized = further > max(ends[1] - ends[0], max(map(abs, ends)) / 2)
    if not resized and not (low < 0 < high and 0 not in estimate):
        return ""
    return f"[{low:z.3g}, {high:z.3g}]"


def interval_notes(estimates: Iterable[tuple[str, Estimate]]) -> list[str]:
    """What a table must say about those of its intervals that are not guaranteed."""
    estimates = list(estimates)
    unsure = [(name, each) for name, each in estimates if each.approximate]
    usual = [(name, each) for name, each in unsure if UNBOUNDED not in each.method]
    notes = []
    if any("sequence" not in each.method for _, each in usual):
        notes.append(
            "Intervals of means are approximate: a jump too rare to have been seen can put the "
            'truth outside. intervals="guaranteed" gives ones that hold for any law.'
        )
    if any(guaranteed_cell(each) for _, each in usual):
        notes[0] += " Those are shown where they differ in sign or in size."
    if unbounded := [name for name, each in unsure if each.guaranteed is None]:
        notes.append(
            f"No interval is guaranteed for {listed(unbounded)}: that takes a known range, from a "
            "bounded loss, the learner's prediction_range or ranges=."
        )
    if any(each.method == BETTING for _, each in estimates):
        notes.insert(0, "Intervals of bounded means are guaranteed: they hold for any law.")
    return notes


def brief(setting: Any) -> str:
    """A learner, distribution or loss on one line, without the fields left at their defaults."""
    if eqx.is_array(setting) and setting.ndim:
        return "×".join(map(str, setting.shape))
    if isinstance(setting, dict) and any(map(eqx.is_array, setting.values())):
        return f"{{{', '.join(f'{name}: {brief(each)}' for name, each in setting.items())}}}"
    if isinstance(setting, tuple | list) and any(map(eqx.is_array, setting)):
        return f"({', '.join(map(brief, setting))})"
    if isinstance(setting, type) or not dataclasses.is_dataclass(setting):
        if isinstance(setting, tuple) and any(map(callable, setting)):
            return "…"
        return getattr(setting, "__name__", None) or textwrap.shorten(repr(setting), 60)
    shown = (
        f"{field.name}={brief(value)}"
        for field in dataclasses.fields(setting)
        if field.repr and not _is_default(field, value := getattr(setting, field.name))
    )
    return f"{type(setting).__name__}({', '.join(shown)})"


def _is_default(field: dataclasses.Field, value: Any) -> bool:
    return value is None or (isinstance(value, str | int | float) and value == field.default)


def _footnote(bound: Bound) -> str:
    text = f"{bound.name} ({bound.source})"
    if bound.failure is None:
        return f"{text}."
    return f"{text}: a bound on each trial, except with probability {min(bound.failure, 1):.3g}."


def _wrapped(paragraphs: Sequence[str], width: int) -> list[str]:
    wrap = textwrap.TextWrapper(width, subsequent_indent="  ", break_on_hyphens=False).wrap
    return [line for paragraph in paragraphs for line in wrap(printable(paragraph))]
