"""A stored sweep, read back as estimates and as raw trials."""

import collections
import functools
import itertools
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from jaxstab import checks
from jaxstab.notes import FailedTrialsWarning, Note, background, distinct
from jaxstab.results import diagnostics, display, files
from jaxstab.results.estimates import (
    COLUMNS,
    quantile_of,
    row_of,
    summarise,
    treatment_of_failures,
    wants_guarantee,
)
from jaxstab.results.report import Report
from jaxstab.results.samples import with_nan
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.summary import Accumulator
from jaxstab.sweeps.grid.axes import SCORED_BY, place
from jaxstab.sweeps.report import curves
from jaxstab.sweeps.store import parts
from jaxstab.sweeps.store.folder import RESULTS, Store, SweepWarning
from jaxstab.sweeps.store.losses import with_their_losses
from jaxstab.sweeps.store.manifest import Manifest, StoredCell, with_their_cells

if TYPE_CHECKING:
    import pandas

SUMMARIES = ("mean", "median")
_ERRORS_SHOWN = 5
_NOTES_SHOWN = 12  # an estimator's messages may differ from fit to fit


class CellResult(NamedTuple):
    """What is known of one cell. It has an error only while it lacks trials.

    Until it has them, a quantity that it had before it gained measures is read from those trials.
    """

    cell: StoredCell
    trials: int
    estimates: dict[str, Estimate]
    events: dict[str, Estimate]
    error: str | None
    broken: list[tuple[diagnostics.StatedBound, str]]
    outside: list[str]
    heavy: list[str]
    sources: dict[str, list[str]]  # the columns that are read under each id


class StoredSweep(Report):
    """A sweep's results, finished or not. `jaxstab.load_sweep` builds it.

    Attributes:
        axes: The names of the swept axes.
        trials: How many trials each cell is to have.
        finished: Whether every cell has them all.
    """

    _saved = ("manifest", "parts", "errors")
    _unpacked: tempfile.TemporaryDirectory | None = None

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self._store, self._manifest = store, manifest
        self.axes, self.trials = [*itertools.chain(*manifest.axes)], manifest.trials
        errors = store.errors()
        # In the order of the files, so that each is read about once.
        cells, found = with_their_losses(manifest.cells), dict[int, CellResult]()
        self._keys = [*cells[0].point]  # the axes, and maybe the loss
        for position in sorted(range(len(cells)), key=lambda i: store.parts_of(cells[i].id)):
            found[position] = self._outcome(cells[position], errors.get(cells[position].id))
        self._outcomes = [found[position] for position in range(len(cells))]
        self.finished = all(outcome.trials == self.trials for outcome in self._outcomes)

    @property
    def errors(self) -> dict[str, str]:
        """The error of each cell that failed, by its point on the axes."""
        pairs = zip(self._manifest.cells, self._outcomes, strict=True)
        return {place(cell.point): each.error for cell, each in pairs if each.error}

    def to_rows(self) -> list[dict[str, Any]]:
        """A dictionary per quantity of each cell that has trials or an error.

        Returns:
            A list of them, with the columns of the frame that `sweep` gives.
        """
        any_failed = any(outcome.error for outcome in self._outcomes)
        return [
            outcome.cell.point
            | row_of(name, estimate)
            | ({"error": _first_line(outcome.error or "")} if any_failed else {})
            for outcome in self._outcomes
            for name, estimate in outcome.estimates.items()
        ]

    def samples(self, where: Mapping[str, Any] | None = None) -> "pandas.DataFrame":
        """A row per trial: the axes, `trial`, and each quantity, with NaN where it has no value.

        Args:
            where: Only the cells with these values on these axes, such as {"n": 100}. A list
                stands for any of its values.

        Returns:
            A pandas frame. An axis that has the name of a quantity is the column `axis.NAME`.
        """
        import pandas

        frames, taken = [], {name for cell in self._manifest.cells for name in cell.columns}
        for outcome in self._selected(where):
            pieces = []
            for source, columns in outcome.sources.items():
                trials, values = self._trials_of(source, columns)
                pieces.append(pandas.DataFrame(with_nan(values), trials, columns))
            whole = pandas.concat(pieces, axis=1, sort=True)
            named = {name: whole[name].to_numpy() for name in outcome.cell.columns}
            trial = {"trial": whole.index.to_numpy(int)}
            point = {"axis." * (k in taken) + k: v for k, v in outcome.cell.point.items()}
            frames.append(pandas.DataFrame(point | trial | named))
        return pandas.concat(frames, ignore_index=True)

    def slope(
        self,
        quantity: str,
        x: str = "n",
        *,
        where: Mapping[str, Any] | None = None,
        summary: str = "mean",
    ) -> "pandas.DataFrame":
        """The exponent p of quantity = c·xᵖ, by least squares on the logarithms.

        It is fitted to the cells whose interval lies above 0, and is NaN for fewer than three. Its
        interval holds however the cells' errors are correlated. It covers the chance in the trials,
        and not whether a power law is the right shape.

        Args:
            quantity: What to fit.
            x: An axis of positive numbers. It may be left out if there is one.
            where: Only the cells with these values on these axes. A list stands for any of its own.
            summary: "mean" for the quantity's usual estimate, or "median".

        Returns:
            A frame with a row for each line of `plots.curve`: the axes that tell the lines apart,
            then value, low, high, and cells, the number that were fitted. A sampled maximum has no
            interval.

        Examples:
            >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
            >>> _ = js.sweep(experiment, js.measures.Stability(), {"n": [2, 4, 8]}, 200, out="rate")
            >>> js.load_sweep("rate").slope("max_prediction_change").value.round(3).tolist()  # 1/n
            [-1.0]
        """
        import pandas

        cells = self._estimates(quantity, where, summary)
        along, others = curves.dimensions(cells, x)
        positive = [step for step in along.steps if along.numeric and step[0] > 0]  # type: ignore[operator]
        if len(positive) < curves.FEWEST_FOR_SLOPE:
            raise ValueError(
                f"A slope needs at least {curves.FEWEST_FOR_SLOPE} positive numbers on its axis, "
                f"and {along.title} has {len(positive)}. Sweep more values, or choose another x."
            )
        frame = pandas.DataFrame(
            {axis: curve.cells[0].point[axis] for each in others for axis in each.axes}
            | curves.slope(curve.x, curve.estimates)._asdict()
            for curve in curves.curves(cells, along, others)
        )
        frame.attrs["notes"] = [*map(str, self.notes)]
        return frame

    @functools.cached_property
    def origins(self) -> list[dict[str, str]]:
        """Each combination of software and device that computed some of these trials."""
        found = (origin for part in self._parts() for origin in self._store.origins[part])
        return list({json.dumps(origin): origin for origin in found}.values())

    @functools.cached_property
    def notes(self) -> tuple[Note, ...]:  # type: ignore[override]
        """What a reader must know."""
        return self._notes_of_folder()

    def _notes_of_folder(self) -> tuple[Note, ...]:
        said = [
            (each.cell.point, [note for name in each.sources for note in self._store.notes(name)])
            for each in self._outcomes
        ]
        computed = with_their_cells(said)[:_NOTES_SHOWN]
        found = [*self._problems(), self._on_losses(), *self._events()]
        found += [*self._manifest.notes, *computed]
        named = (pair for outcome in self._outcomes for pair in outcome.estimates.items())
        return tuple(distinct([*found, *display.interval_notes(named)]))

    def _estimates(
        self, quantity: str, where: Mapping[str, Any] | None = None, summary: str = "mean"
    ) -> list[curves.CellEstimate]:
        """One quantity, in those of the chosen cells that have begun it."""
        checks.one_of("summary", summary, SUMMARIES)
        checks.one_of(
            "quantity", quantity, {k: 0 for c in self._manifest.cells for k in c.quantities}
        )
        found = []
        for outcome in (each for each in self._selected(where) if quantity in each.estimates):
            cell, estimate = outcome.cell, outcome.estimates[quantity]
            bounds = [b for b in cell.bounds if b.quantity == quantity and not b.vacuous]
            if summary == "median":
                source = next(k for k, columns in outcome.sources.items() if quantity in columns)
                values = self._trials_of(source, [quantity])[1][:, 0].astype(float)
                estimate = quantile_of(cell.quantities[quantity], values, 0.5, self._manifest.level)
                bounds = []
            bounds = [each for each in bounds if each.value is not None]
            found.append(curves.CellEstimate(cell.point, estimate, bounds))
        if not found:
            raise ValueError(f"These cells have no trials of {quantity} yet. Run the sweep first.")
        return found

    def _selected(self, where: Mapping[str, Any] | None) -> list[CellResult]:
        points = [each.cell.point for each in self._outcomes]
        return [self._outcomes[at] for at in curves.selected(points, where)]

    def _trials_of(self, source: str, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of those that are stored under an id, and their values."""
        blocks = list(self._store.blocks(source, columns, self.trials))
        trials = np.concatenate([np.arange(0), *(numbers for numbers, _ in blocks)])
        return trials, np.concatenate([np.zeros((0, len(columns))), *(each for _, each in blocks)])

    def _parts(self) -> list[str]:
        ids = (name for outcome in self._outcomes for name in (outcome.cell.id, *outcome.sources))
        return sorted({part for name in ids for part in self._store.parts_of(name)})

    def _problems(self) -> list[Note]:
        """The notes on what went wrong or is missing. `sweep` issues those with a category."""
        failures = self._failed_cells(), self._unfinished(), self._failed_trials()
        return distinct([*self._diagnostics(), *failures, self._undefined_trials()])

    def _on_losses(self) -> str | None:
        if self._keys == self.axes:
            return None
        return (
            f"The cells have different losses, which {SCORED_BY} names. Compare risks and gaps "
            "only under the same one. To score them alike, give the experiment a loss."
        )

    def _undefined_trials(self) -> str | None:
        names = [name for o in self._outcomes for name, e in o.estimates.items() if e.undefined]
        if not names:
            return None
        return (
            f"The estimates of {diagnostics.listed(names)} leave out the trials in which they were "
            "undefined. The column trials counts the others."
        )

    def _diagnostics(self) -> list[Note]:
        found, outcomes = [], self._outcomes
        if broken := [f"{how} at {place(o.cell.point)}" for o in outcomes for _, how in o.broken]:
            found.append(diagnostics.broken_bound_note(broken))
        if outside := [f"{how} at {place(o.cell.point)}" for o in outcomes for how in o.outside]:
            found.append(diagnostics.broken_range_note(outside))
        if heavy := [each for each in outcomes if each.heavy]:
            first = place(heavy[0].cell.point)
            where = f"In {len(heavy):,} of {len(outcomes):,} cells, first at {first}: "
            found.append(diagnostics.heavy_tail_note((n for o in heavy for n in o.heavy), where))
        return found

    def _failed_cells(self) -> Note | None:
        if not (errors := self.errors):
            return None
        first = itertools.islice(errors.items(), _ERRORS_SHOWN)
        causes = [f"At {at or 'the only cell'}: {_first_line(error)}" for at, error in first]
        count = f"{len(errors):,} of {len(self._outcomes):,} cells failed."
        return Note(" ".join([count, *causes]), SweepWarning)

    def _unfinished(self) -> str | None:
        if all(each.trials == self.trials or each.error for each in self._outcomes):
            return None
        done = sum(each.trials == self.trials for each in self._outcomes)
        return (
            f"Unfinished: {done:,} of {len(self._outcomes):,} cells have all {self.trials:,} "
            "trials. The estimates use the trials that there are."
        )

    def _failed_trials(self) -> Note | None:
        counts = [max((e.failed for e in o.estimates.values()), default=0) for o in self._outcomes]
        failing = [outcome for outcome, count in zip(self._outcomes, counts, strict=True) if count]
        if not failing:
            return None
        first, cause = place(failing[0].cell.point), "a value was NaN, infinite or beyond blow_up"
        if again := sum(len(self._store.provisional(o.cell.id, self.trials)) for o in failing):
            cause = (
                f"up to {again:,} of them because a fit ran out of time or memory, or was killed. "
                "Running the sweep again retries those"
            )
        return Note(
            f"{sum(counts):,} trials failed, in {len(failing):,} of {len(counts):,} cells"
            f"{f', first at {first}' * bool(first)}: {cause}. "
            f"{treatment_of_failures(e for o in failing for e in o.estimates.values())}",
            FailedTrialsWarning,
        )

    def _events(self) -> list[str]:
        shares = collections.defaultdict(list)
        for outcome in self._outcomes:
            for name, estimate in outcome.events.items():
                shares[outcome.cell.events[name].meaning].append(estimate.value)
        return [
            f"In up to {max(each):.1%} of a cell's trials {meaning}."
            for meaning, each in shares.items()
            if max(each) > 0
        ]

    def _outcome(self, cell: StoredCell, error: str | None) -> CellResult:
        level, sure = self._manifest.level, wants_guarantee(self._manifest.intervals)
        quantities, sources = cell.proven_quantities(), self._sources(cell)
        found: dict[str, Estimate] = {}
        trials, broken, outside = 0, list[tuple[diagnostics.StatedBound, str]](), list[str]()
        for source, columns in sources.items():
            collected = Accumulator(columns, self.trials, [c for c in columns if c.endswith("]")])
            for _, values in self._store.blocks(source, columns, self.trials):
                collected.add(values)
            trials = collected.trials if source == cell.id else trials
            described = quantities | (cell.events if collected.trials else {})
            own = {
                name: summarise(described[name], collected.summary(name), level, sure)
                for name in columns
                if name in described and (collected.trials or error)
            }
            found |= own
            own = {name: each for name, each in own.items() if name in quantities}
            broken += diagnostics.broken_bounds(cell.bounds, quantities, own, collected)
            outside += diagnostics.broken_ranges(quantities, own, collected)
        estimates, events = (
            {name: found[name] for name in group if name in found}
            for group in (quantities, cell.events)
        )
        error, heavy = error if trials < self.trials else None, diagnostics.heavy_tailed(estimates)
        return CellResult(cell, trials, estimates, events, error, broken, outside, heavy, sources)

    def _sources(self, cell: StoredCell) -> dict[str, list[str]]:
        """Each column is read under the one id that has most trials of it."""
        if not cell.earlier:
            return {cell.id: cell.columns}
        held = [(cell.id, cell.columns), *cell.earlier]
        held.sort(key=lambda each: -self._store.count(each[0], self.trials))
        taken: set[str] = set()
        sources = {}
        for name, columns in held:
            if fresh := [column for column in columns if column not in taken]:
                sources[name] = fresh
                taken.update(fresh)
        return sources

    def _table(self, most_rows: int | None = 60) -> display.TextTable:
        outcomes = self._outcomes
        listed = [(o, name, e) for o in outcomes for name, e in o.estimates.items()]
        interval, named = f"{100 * self._manifest.level:g}% interval", []
        for outcome, name, estimate in listed[:most_rows]:
            trials = [f"{estimate.trials:,}"] * (not self.finished)
            named.append(
                ([*map(display.shown, outcome.cell.point.values()), name, *trials], estimate)
            )
        header, rows = display.columns(named, interval)
        devices = " and ".join(dict.fromkeys(origin["device"] for origin in self.origins))
        cells = f"{len(outcomes):,} cell{'s' * (len(outcomes) != 1)}"
        heading = [f"{cells} of {self.trials:,} trials" + f", on {devices}" * bool(devices)]
        notes = [f"… and {len(listed) - len(rows):,} more rows."] * (len(rows) < len(listed))
        notes += meanings([(outcome.cell, name) for outcome, name, _ in listed[:most_rows]])
        notes += display.other_intervals(named)
        header = [*self._keys, "quantity", *["trials"] * (not self.finished), *header]
        return display.TextTable(heading, header, rows, [*notes, *self.notes])

    def _blocks(self) -> list[display.Block]:
        return [self._table()]

    def _tables(self) -> list[display.Block]:
        return [self._table(None)]

    def _columns(self) -> list[str]:
        return [*self._keys, *COLUMNS]

    def _state(self) -> dict[str, Any]:
        """The files of its folder, and the notes that do not follow from those."""
        contents = [np.frombuffer(self._store.content(name), np.uint8) for name in self._parts()]
        errors = [each.error for each in self._outcomes]
        state = {"manifest": self._manifest.to_json(), "parts": contents, "errors": errors}
        implied = self._notes_of_folder()
        return state | {"notes": [each for each in self.notes if each not in implied]}

    @classmethod
    def _restored(cls, state: dict[str, Any]) -> Self:
        folder = tempfile.TemporaryDirectory(prefix="jaxstab-")
        store, manifest = Store(Path(folder.name)), Manifest.from_json(state["manifest"].encode())
        store.begin(manifest)
        for content in map(bytes, state["parts"]):
            store.add(parts.name_of(content), content)
        sweep = cls(store, manifest)
        pairs = zip(sweep._outcomes, state["errors"], strict=True)
        sweep._outcomes = [sweep._outcome(o.cell, error) if error else o for o, error in pairs]
        sweep._unpacked = folder  # which is removed along with it
        return sweep.with_notes(state.get("notes", ()))


def load_sweep(folder: str | os.PathLike[str]) -> StoredSweep:
    """Read the sweep in a folder, finished or not. It runs no code and changes no file.

    Args:
        folder: The `out` of a sweep, or the .json file there that describes an earlier one.

    Returns:
        A `StoredSweep`, with the estimates in `to_pandas()` and every trial in `samples()`.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> _ = js.sweep(experiment, js.measures.Stability(), {"n": [2, 8]}, 200, out="sizes")
        >>> stored = js.load_sweep("sizes")
        >>> stored.finished, stored.axes, len(stored.samples(where={"n": 8}))
        (True, ['n'], 200)
    """
    path = Path(folder).expanduser()
    store, name = (Store(path.parent), [path.name]) if path.is_file() else (Store(path), [])
    return StoredSweep(store, store.manifest(*name))


def publish(store: Store, manifest: Manifest) -> StoredSweep:
    """Write results.csv from all that the folder holds."""
    store.refresh()
    while True:
        sweep = StoredSweep(store, manifest)
        header = ",".join(sweep._columns()) + "\n"
        rows = sweep.to_rows()
        files.write_atomically(store.folder / RESULTS, files.to_csv(rows) if rows else header)
        # Another process may have written a fuller table just before. Its parts then show here.
        if not store.refresh() or sweep.finished:
            return sweep


def merge(sources: Sequence[Path], folder: Path) -> StoredSweep:
    """Gather the shards of one sweep in `folder`, which may be one of them."""
    stores = [Store(source) for source in sources]
    manifests = [store.manifest() for store in stores]
    target = Store(folder)
    for source, manifest in zip(sources, manifests, strict=True):
        if not manifest.is_same_sweep(manifests[0]):
            raise ValueError(
                f"{sources[0]} and {source} hold different sweeps: their cells or numbers of "
                "trials differ. Run every shard from the same study file, table and code."
            )
    if (previous := target.previous()) and not previous.is_same_sweep(manifests[0]):
        raise ValueError(f"{folder} holds a different sweep. Choose another folder.")
    whole = functools.reduce(Manifest.joined, [*manifests, previous] if previous else manifests)
    target.begin(whole)
    for store in stores:
        target.absorb(store)
    return publish(target, whole)


def _first_line(error: str) -> str:
    return error.partition("\n")[0]


def meanings(listed: Sequence[tuple[StoredCell, str]]) -> list[Note]:
    """What each quantity is, and in which cells if they differ in that, as in their test rows."""
    cells: dict[str, dict[str, list[StoredCell]]] = collections.defaultdict(dict)
    for cell, name in listed:
        cells[name].setdefault(cell.quantities[name].meaning, []).append(cell)
    notes = []
    for name, by_meaning in cells.items():
        for meaning, (first, *others) in by_meaning.items():
            where = f", at {place(first.point)}" + f" and {len(others):,} more" * bool(others)
            notes.append(background(f"{name}{where * (len(by_meaning) > 1)}: {meaning}"))
    return notes
