"""What a stored sweep asked for: enough to summarise and report it without the user's code."""

import dataclasses
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jaxstab
from jaxstab import bounds
from jaxstab.core.domain import REALS, Range
from jaxstab.core.measure import Quantity
from jaxstab.engine.ranges import proven_ranges, with_far_out_rows
from jaxstab.engine.software import environment
from jaxstab.identity import source
from jaxstab.identity.settings import Settings
from jaxstab.notes import Note, background
from jaxstab.sweeps.grid.axes import Label, place
from jaxstab.sweeps.grid.cells import Cell

FORMAT, VERSION = "jaxstab sweep", 1
_OPTIONAL = ("worst", "overstated", "far_out")  # of a quantity: the first stores lack them


class NewerFormatError(ValueError):
    """A store that a later release wrote."""


class StoredBound(NamedTuple):
    """A theorem's bound on one quantity of one cell."""

    quantity: str
    name: str
    side: str
    source: str
    failure: float | None  # the share of trials that may break it, if it speaks of each trial
    value: float | None  # None if it is infinite
    vacuous: bool

    @property
    def title(self) -> str:
        return self.name + (
            f", in all but {100 * self.failure:.3g}% of trials" if self.failure else ""
        )


class StoredCell(NamedTuple):
    id: str
    point: dict[str, Label]
    settings: dict[str, Any]
    quantities: dict[str, Quantity]
    events: dict[str, Quantity]
    bounds: list[StoredBound]
    proven: dict[str, Range] | None  # where it is not the quantity's range; None if not stored
    replaces: str | None = None  # the id of the same cell in float32
    earlier: Sequence[tuple[str, Sequence[str]]] = ()  # with fewer measures: each id and columns
    loss_code: str | None = None  # a hash of a loss of the user's, which `settings` only name

    @classmethod
    def of(cls, cell: Cell, known: dict[str, "StoredCell"]) -> "StoredCell":
        plan = cell.plan
        # The constants that a user's class declares are no part of a cell's name.
        if not cell.traced and (before := known.get(cell.id)):
            holding, proven = before.bounds, before.proven
        else:
            found = bounds.applicable(plan.experiment, plan.recipe.measures)
            proven = proven_ranges(plan, found)
            holding = [
                StoredBound(*_theorem(bound), _finite(bound.value), bool(bound.vacuous))
                for bound in found
                if bound.value is not None
            ]
        described = with_far_out_rows(plan), plan.events
        replaces = cell.replaces.id if cell.replaces else None
        (named := Settings())(loss := plan.experiment.loss)
        code = None if named.named_fully else source.read(loss).digest
        return cls(
            cell.id, cell.labels, cell.settings, *described, holding, proven, replaces, (), code
        )

    @property
    def columns(self) -> list[str]:
        return [*self.quantities, *self.events]

    def proven_quantities(self) -> dict[str, Quantity]:
        proven = dict.fromkeys(self.quantities, REALS) if self.proven is None else self.proven
        return self.quantities | {
            name: dataclasses.replace(self.quantities[name], proven=ends)
            for name, ends in proven.items()
            if self.proven is not None or self.quantities[name].summary == "mean"
        }


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The contents of `jaxstab.json`.

    Attributes:
        axes: The names of the axes, in a list for each group that moves together.
        trials: How many each cell is to have.
        notes: What a reader of the results must know.
    """

    axes: list[list[str]]
    trials: int
    level: float
    intervals: str
    notes: list[str]
    environment: dict[str, str]
    cells: list[StoredCell]

    @classmethod
    def of(
        cls,
        axes: list[list[str]],
        cells: Sequence[Cell],
        trials: int,
        level: float,
        intervals: str,
        previous: "Manifest | None",
    ) -> "Manifest":
        """Bounds are slow to find, so those that this release found before are kept."""
        known = {}
        if previous and previous.environment.get("jaxstab") == jaxstab.__version__:
            known = {cell.id: cell for cell in previous.cells if cell.proven is not None}
        notes = with_their_cells([(cell.labels, cell.plan.notes()) for cell in cells])
        stored = [StoredCell.of(cell, known) for cell in cells]
        return cls(axes, trials, level, intervals, notes, environment(), stored)

    def with_notes(self, found: Iterable[str]) -> "Manifest":
        return dataclasses.replace(self, notes=[*dict.fromkeys([*self.notes, *found])])

    def is_same_sweep(self, other: "Manifest") -> bool:
        """Whether they ask for the same, though either may have taken some cells to float64."""
        ours, theirs = ([c.replaces or c.id for c in each.cells] for each in (self, other))
        return (self.trials, ours) == (other.trials, theirs)

    def joined(self, other: "Manifest") -> "Manifest":
        """With all that another shard of the same sweep has found."""
        pairs = zip(self.cells, other.cells, strict=True)
        cells = [theirs if theirs.replaces else ours for ours, theirs in pairs]
        return dataclasses.replace(self, cells=cells).with_notes(other.notes)

    def to_json(self) -> str:
        """One cell a line. Descriptions that many cells share are written once."""
        quantities: dict[tuple[str, Quantity], int] = {}
        theorems: dict[tuple, int] = {}

        def line(cell: StoredCell) -> str:
            numbered = {
                key: [quantities.setdefault(each, len(quantities)) for each in group.items()]
                for key, group in (("quantities", cell.quantities), ("events", cell.events))
            }
            held = [[theorems.setdefault(b[:5], len(theorems)), *b[5:]] for b in cell.bounds]
            proven = None if cell.proven is None else _ranges_to_json(cell.proven)
            entries = cell._asdict() | numbered | {"bounds": held, "proven": proven}
            for optional in "earlier", "loss_code":
                if not entries[optional]:
                    del entries[optional]
            return json.dumps(entries, allow_nan=False)

        lines = ",\n    ".join(map(line, self.cells))
        head = {"format": FORMAT, "version": VERSION} | vars(self)
        del head["cells"]
        head["background"] = [at for at, note in enumerate(self.notes) if Note(note).background]
        head["quantities"] = [_quantity_to_json(*each) for each in quantities]
        head["bounds"] = [dict(zip(StoredBound._fields, each, strict=False)) for each in theorems]
        opening = json.dumps(head, indent=2).removesuffix("\n}")
        return f'{opening},\n  "cells": [\n    {lines}\n  ]\n}}\n'

    @classmethod
    def from_json(cls, text: bytes) -> "Manifest":
        """Raises `NewerFormatError`, or any other `ValueError` if the text is damaged."""
        try:
            stored = json.loads(text)
            if stored["version"] > VERSION:
                raise NewerFormatError(
                    f"This sweep is stored in format {stored['version']}, and jaxstab "
                    f"{jaxstab.__version__} reads up to format {VERSION}. Upgrade jaxstab."
                )
            quantities = [_quantity_from_json(each) for each in stored["quantities"]]
            theorems = [[each[k] for k in StoredBound._fields[:5]] for each in stored["bounds"]]
            cells = [
                StoredCell(
                    cell["id"],
                    {axis: cell["point"][axis] for group in stored["axes"] for axis in group},
                    cell["settings"],
                    dict(quantities[number] for number in cell["quantities"]),
                    dict(quantities[number] for number in cell["events"]),
                    [StoredBound(*theorems[number], *rest) for number, *rest in cell["bounds"]],
                    (ends := cell.get("proven")) and {name: _range(*ends[name]) for name in ends},
                    cell.get("replaces"),
                    [(name, columns) for name, columns in cell.get("earlier", ())] or (),
                    cell.get("loss_code"),
                )
                for cell in stored["cells"]
            ]
            head = {key: stored[key] for key in ("axes", "trials", "level", "notes", "environment")}
            for at in stored.get("background", ()):
                head["notes"][at] = background(head["notes"][at])
            return cls(**head, intervals=stored.get("intervals", "approximate"), cells=cells)
        except (LookupError, RecursionError, TypeError) as error:
            raise ValueError(f"{type(error).__name__}: {error}") from None


def with_their_cells(said: Sequence[tuple[dict[str, Label], Iterable[str]]]) -> list[str]:
    """The notes of each point, once. One that does not hold at every point says where it does."""
    points: dict[str, list[dict[str, Label]]] = {}
    for point, notes in said:
        for note in dict.fromkeys(notes):
            points.setdefault(note, []).append(point)

    def located(note: str, at: list[dict[str, Label]]) -> str:
        if len(at) == len(said):
            return note
        where = "At" if len(at) == 1 else f"In {len(at):,} of {len(said):,} cells, first at"
        return Note(note).reworded(f"{where} {place(at[0])}: {note}")

    return [located(*each) for each in points.items()]


def _theorem(bound: Any) -> tuple[str, str, str, str, float | None]:
    return bound.quantity, bound.name, bound.side, bound.source, bound.failure


def _quantity_to_json(name: str, quantity: Quantity) -> dict[str, Any]:
    fields = {key: getattr(quantity, key) for key in ("meaning", "summary", "kind", *_OPTIONAL)}
    return {"name": name} | fields | {"range": [*map(_finite, quantity.range)]}


def _quantity_from_json(stored: dict[str, Any]) -> tuple[str, Quantity]:
    facts = stored["meaning"], stored["summary"], _range(*stored["range"]), stored["kind"]
    optional = {key: stored[key] for key in _OPTIONAL if key in stored}
    optional["far_out"] = tuple(map(tuple, stored.get("far_out", ())))
    return stored["name"], Quantity(*facts, **optional)


def _ranges_to_json(ranges: dict[str, Range]) -> dict[str, list[float | None]]:
    return {name: [*map(_finite, ends)] for name, ends in ranges.items()}


def _range(low: float | None, high: float | None) -> Range:
    return Range(-math.inf if low is None else low, math.inf if high is None else high)


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
