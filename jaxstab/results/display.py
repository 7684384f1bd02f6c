"""Estimates as a table, in plain text and in HTML. Users' text stays text in both."""

import dataclasses
import html
import inspect
import itertools
import math
import os
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from jaxstab.bounds.bound import Bound, tightest
from jaxstab.checks import printable
from jaxstab.notes import Note, background, in_front
from jaxstab.results.diagnostics import listed
from jaxstab.results.estimates import ALIKE, BETTING, UNBOUNDED
from jaxstab.stats.estimate import Estimate

MEANING = "meaning"
_SIGNS = {"lower": "≥", "upper": "≤"}  # only a theorem has one
_NARROWEST_LAST_COLUMN = 28


@dataclasses.dataclass(frozen=True)
class TextTable:
    """Lines above, a header, rows of text whose last cell may wrap, and notes below.

    Background notes are left out of the plain text, and folded away in the HTML.
    """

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
        last: str = MEANING,
    ) -> "TextTable":
        """`last` names the column of `meanings`, if they are part of the finding."""
        named = [((name,), each) for name, each in estimates.items()]
        header, rows = columns(named, f"{100 * level:g}% interval")
        rows = [[*row, meanings[row[0]]] for row in rows]
        notes = [*notes, *interval_notes(estimates.items()), *other_intervals(named)]
        return cls(heading, ["quantity", *header, last], rows, notes)

    def with_bounds(self, bounds: Sequence[Bound]) -> "TextTable":
        """The table with each row's tightest bound beside it, and notes on their theorems."""
        best = [tightest(b for b in bounds if b.quantity == row[0]) for row in self.rows]
        theorems = list(dict.fromkeys(_footnote(b) for b in best if b and not b.vacuous))
        notes = [f"[{number}] {text}" for number, text in enumerate(theorems, 1)]
        table = dataclasses.replace(self, notes=[*notes, *self.notes, *bound_notes(bounds)])
        if not any(best):
            return table

        def cell(bound: Bound | None) -> str:
            if bound is None:
                return ""
            mark = "vacuous" if bound.vacuous else f"[{theorems.index(_footnote(bound)) + 1}]"
            return f"{_SIGNS[bound.side]} {bound.value:.4g} {mark}"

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
        if notes := in_front(self.notes):
            lines += ["", *_wrapped(notes, width)]
        return "\n".join(line.rstrip() for line in lines)

    def html(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            styled = (f'<{tag} style="text-align:left">{_escaped(c)}</{tag}>' for c in cells)
            return f"<tr>{''.join(styled)}</tr>"

        heading = "<br>".join(map(_escaped, self.heading))
        body = "".join(row("td", cells) for cells in self.rows)
        notes = _small(in_front(self.notes)) + _folded(self.notes)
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
        return printable("\n".join(in_front(self.lines)))

    def html(self) -> str:
        lines = "<br>".join(map(_escaped, in_front(self.lines)))
        return f"<p>{lines}</p>{_folded(self.lines)}"


Block = TextTable | Sentences


def cells(estimate: Estimate) -> tuple[str, str]:
    """An estimate's value and interval, as they stand in a table."""
    value, low, high = estimate.rounded()
    if value == "nan":
        return "none", ""
    if estimate.kind == "lower bound" and math.isnan(estimate.stderr):  # a sampled maximum
        return value, "lower bound"
    kind = "" if estimate.kind == "estimate" else f" ({estimate.kind})"
    if estimate.low == estimate.high and estimate.stderr == 0:
        return value, f"exact{kind}"
    if _is_constant(estimate):
        return f"{estimate.value:z.4g}", f"all trials alike{kind}"
    return value, f"[{low}, {high}]{kind}"


def columns(
    estimates: Mapping[Any, Estimate] | Iterable[tuple[Sequence[str], Estimate]], interval: str
) -> tuple[list[str], list[list[str]]]:
    """The estimates' header, and for each its leading cells and then its own.

    A column that would say nothing is left out.
    """
    pairs = [*(estimates.items() if isinstance(estimates, Mapping) else estimates)]
    counts = [c for c in ("failed", "undefined") if any(getattr(e, c) for _, e in pairs)]
    rows = [[*lead, *cells(e), *(f"{getattr(e, c):,}" for c in counts)] for lead, e in pairs]
    return ["value", qualified(interval, (each for _, each in pairs)), *counts], rows


def qualified(interval: str, estimates: Iterable[Estimate]) -> str:
    """The name of these intervals, with how far they can be trusted."""
    methods = {(each.approximate, each.method) for each in estimates}
    if any(approximate and method != UNBOUNDED for approximate, method in methods):
        return f"approximate {interval}"
    return f"guaranteed {interval}" if (False, BETTING) in methods else interval


def interval_notes(estimates: Iterable[tuple[str, Estimate]]) -> list[str]:
    """How far these intervals can be trusted, in more words than a header has."""
    estimates = list(estimates)
    unsure = [(name, each) for name, each in estimates if each.approximate]
    notes: list[str] = []
    if any(each.method == BETTING for _, each in estimates):
        notes.append(
            background("Intervals of bounded means are guaranteed: they hold for any law.")
        )
    if any(UNBOUNDED not in e.method and "sequence" not in e.method for _, e in unsure):
        text = (
            "Intervals of means are approximate: a jump too rare to have been seen can put the "
            'truth outside. intervals="guaranteed" gives ones that hold for any law.'
        )
        notes.append(background(text))
    if unbounded := [name for name, each in unsure if each.guaranteed is None]:
        text = (
            f"No interval is guaranteed for {listed(unbounded)}: that takes a known range, from a "
            "bounded loss, the learner's prediction_range or ranges=."
        )
        was_asked_for = any(UNBOUNDED in each.method for _, each in unsure)
        notes.append(text if was_asked_for else background(text))
    return notes


def other_intervals(estimates: Iterable[tuple[Sequence[str], Estimate]]) -> list[str]:
    """Background notes with the intervals that a table's lines leave out, by their first cells."""
    named = [(", ".join(lead), each) for lead, each in estimates]
    found = {
        "Where all trials were alike, a jump that none of them met could move the mean": [
            f"{name} = {each}" for name, each in named if _is_constant(each)
        ],
        "These guaranteed intervals differ from the approximate ones in sign or in size": [
            f"{name} {sure}" for name, each in named if (sure := _guaranteed(each))
        ],
    }
    return [background(f"{what}: {'; '.join(each)}.") for what, each in found.items() if each]


def bound_notes(bounds: Sequence[Bound]) -> list[str]:
    """Background notes on the theorems that say nothing here."""
    said: dict[tuple[str, str], list[str]] = {}
    for bound in bounds:
        if not bound.applies:
            key = "No bound", f"{bound.name}: {bound.reason}."
            said.setdefault(key, []).append(bound.quantity)
        elif bound.vacuous:
            said.setdefault(("A vacuous bound", _footnote(bound)), []).append(bound.quantity)
    return [
        background(f"{what} on {', '.join(dict.fromkeys(names))} from {theorem}")
        for (what, theorem), names in said.items()
    ]


def shown(setting: Any, digits: int = 6) -> str:
    """A setting in a cell. A number that was written out is never rounded to another."""
    if not isinstance(setting, float):
        return str(setting)
    return written if float(written := f"{setting:.9g}") == setting else f"{setting:.{digits}g}"


def any_of(wanted: Any) -> list[Any]:
    """The values that an entry of `where` stands for."""
    return [*wanted] if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]


def brief(setting: Any, without: Sequence[str] = ()) -> str:
    """A learner, distribution or loss on one line, without the fields left at their defaults.

    `without` names more to leave out, at any depth, such as "learning_rate.rate".
    """
    if _is_data(setting):  # whose repr would show its first rows
        name = getattr(setting, "name", None) if len(setting.shape) == 1 else None
        return name if isinstance(name, str) and name else "×".join(map(str, setting.shape))
    if isinstance(setting, os.PathLike):
        return os.fsdecode(setting)
    if isinstance(setting, dict) and (without or any(map(_is_data, setting.values()))):
        return f"{{{_fields(setting, without, ': ')}}}"
    if isinstance(setting, tuple | list) and (without or any(map(_is_data, setting))):
        return f"({', '.join(brief(each, without) for each in setting)})"
    if without and hasattr(setting, "get_params"):
        usual = inspect.signature(type(setting)).parameters
        given = setting.get_params(deep=False).items()
        fields = {k: v for k, v in given if k in usual and not _is_default(usual[k], v)}
        # Its parts have names that its own fields do not show, as the steps of a pipeline do.
        inside = any("__" in name or name.partition(".")[0] not in usual for name in without)
        return f"{type(setting).__name__}({'…' if inside else _fields(fields, without)})"
    if isinstance(setting, type) or not dataclasses.is_dataclass(setting):
        if isinstance(setting, tuple) and any(map(callable, setting)):
            return "…"
        return getattr(setting, "__name__", None) or textwrap.shorten(repr(setting), 60)
    fields = {
        field.name: getattr(setting, field.name)
        for field in dataclasses.fields(setting)
        if field.metadata.get("shown")
        or (field.repr and not _is_default(field, getattr(setting, field.name)))
    }
    return f"{type(setting).__name__}({_fields(fields, without)})"


def within(name: str, paths: Iterable[str]) -> list[str]:
    """The rest of those dotted paths that begin with `name`."""
    return [path.removeprefix(f"{name}.") for path in paths if path.startswith(f"{name}.")]


def _fields(fields: Mapping[str, Any], without: Sequence[str], sign: str = "=") -> str:
    kept = (name for name in fields if name not in without)
    return ", ".join(f"{name}{sign}{brief(fields[name], within(name, without))}" for name in kept)


def _is_data(setting: Any) -> bool:
    """Whether it is an array, a frame or a column, of any library."""
    shape = None if dataclasses.is_dataclass(setting) else getattr(setting, "shape", None)
    return isinstance(shape, tuple) and len(shape) > 0


def _is_constant(estimate: Estimate) -> bool:
    """Whether its interval is only a share of the range, which the trials have not shaped."""
    return estimate.stderr == 0 and estimate.approximate and estimate.method.startswith(ALIKE)


def _guaranteed(estimate: Estimate) -> str:
    """The guaranteed interval, if it differs from the main one in sign or in size."""
    if not estimate.approximate or estimate.guaranteed is None:
        return ""
    (low, high), ends = estimate.guaranteed, (estimate.low, estimate.high)
    further = max(ends[0] - low, high - ends[1])
    resized = further > max(ends[1] - ends[0], max(map(abs, ends)) / 2)
    if not resized and not (low < 0 < high and 0 not in estimate):
        return ""
    return f"[{low:z.3g}, {high:z.3g}]"


def _escaped(text: str) -> str:
    """A notebook reads $…$ as mathematics, unless the signs are in different elements."""
    return html.escape(text).replace("$", "<span>$</span>")


def _small(notes: Iterable[str]) -> str:
    return "".join(f"<p><small>{_escaped(note)}</small></p>" for note in notes)


def _folded(notes: Sequence[str]) -> str:
    rest = _small(each for each in notes if Note(each).background)
    return rest and f"<details><summary><small>More notes</small></summary>{rest}</details>"


def _is_default(field: dataclasses.Field | inspect.Parameter, value: Any) -> bool:
    return value is None or (isinstance(value, str | int | float) and value == field.default)


def _footnote(bound: Bound) -> str:
    text = f"{bound.name} ({bound.source})"
    if bound.failure is None:
        return f"{text}."
    return f"{text}: a bound on each trial, except with probability {min(bound.failure, 1):.3g}."


def _wrapped(paragraphs: Sequence[str], width: int) -> list[str]:
    wrap = textwrap.TextWrapper(width, subsequent_indent="  ", break_on_hyphens=False).wrap
    return [line for paragraph in paragraphs for line in wrap(printable(paragraph))]
