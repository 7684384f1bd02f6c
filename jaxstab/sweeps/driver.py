"""Runs what a sweep lacks, saving as it goes."""

import collections
import contextlib
import dataclasses
import functools
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxstab import __version__, checks, notes
from jaxstab.core import random
from jaxstab.core.host_calls import Failures
from jaxstab.engine import hardware
from jaxstab.engine.errors import explain
from jaxstab.engine.executor import Executor, check_options
from jaxstab.engine.progress import Progress, reporting
from jaxstab.engine.resolution import overflowed, unresolved
from jaxstab.engine.software import environment
from jaxstab.engine.task import Chunk
from jaxstab.intake.validation import require_comparable
from jaxstab.notes import Note
from jaxstab.results.estimates import wants_guarantee
from jaxstab.stats.summary import Accumulator
from jaxstab.sweeps.grid.axes import Grid, place
from jaxstab.sweeps.grid.cells import Cell, CellSetup, in_float64, make_cells
from jaxstab.sweeps.store import resuming
from jaxstab.sweeps.store.folder import Store, SweepWarning
from jaxstab.sweeps.store.manifest import Manifest
from jaxstab.sweeps.store.parts import CellTrials
from jaxstab.sweeps.store.saver import Saver
from jaxstab.sweeps.store.stored import StoredSweep, publish
from jaxstab.sweeps.work import Shard, Work, work_left


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is how a batch system announces a time limit."""


class Ending(NamedTuple):
    """How a run ended: the results so far, its own counts, and what stopped it if anything did."""

    sweep: StoredSweep
    computed: int
    failed_cells: int
    interrupt: KeyboardInterrupt | None

    @property
    def devices(self) -> list[str]:
        """Those that computed the sweep's trials, in this run or an earlier one."""
        return sorted({origin["device"] for origin in self.sweep.origins})


@dataclasses.dataclass(frozen=True)
class SweepPlan:
    """A sweep whose every cell has been checked."""

    axes: list[list[str]]
    cells: list[Cell]
    trials: int
    level: float
    intervals: str
    batch_size: int | None
    devices: hardware.Devices
    notes: list[Note]  # beside those of its cells

    @classmethod
    def of(
        cls,
        grid: Grid,
        setup_at: Callable[[dict[str, Any]], CellSetup],
        *,
        trials: int,
        level: float,
        intervals: str,
        batch_size: int | None,
        shortcuts: bool,
        version: str | None,
        kept: bool,
        builder: Literal["none", "file", "function"],
        devices: hardware.Devices = None,
    ) -> "SweepPlan":
        trials = checks.whole_number("trials", trials, most=random.MOST_TRIALS)
        level = checks.real_number("level", level, above=0, below=1)
        wants_guarantee(intervals)
        check_options(batch_size, devices)  # to refuse a mistake before any cell is built
        shortcuts = checks.flag("shortcuts", shortcuts)
        cells = make_cells(grid, setup_at, shortcuts, version, trials=trials, builder=builder)
        require_comparable([cell.plan.experiment for cell in cells])
        found = []
        if kept and (unseen := next((cell.unseen for cell in cells if cell.unseen), None)):
            message = (
                f"Code that runs on the host reads something unseen, through {unseen!r}. So no "
                'stored trials are reused. To resume or to shard, give version="1", and change it '
                "whenever what is read changes."
            )
            found.append(Note(message, SweepWarning))
        notes.warn([*(each for cell in cells for each in cell.plan.recipe.notes()), *found])
        plans = (cell.plan for cell in cells)
        needed = max(
            Accumulator.bytes_for(len(plan.columns) + 2, len(plan.entries), trials)
            for plan in plans
        )
        if needed > (free := hardware.free_host_memory()):
            raise ValueError(
                f"Summarising a cell of {trials:,} trials needs {needed / 1e9:,.1f} GB of memory, "
                f"and {free / 1e9:,.1f} GB is free. Lower trials, or sweep over seed as well."
            )
        return cls(grid.names, cells, trials, level, intervals, batch_size, devices, found)

    def work(self, store: Store, shard: Shard) -> Work:
        return work_left(self.cells, self.trials, store, shard)

    def executor(self, shard: Shard, client: Any = None) -> Executor:
        sharded, later = shard.total > 1, ("pandas", "pyarrow.parquet")
        return Executor(
            self.batch_size, self.devices, client=client, sharded=sharded, imports=later
        )

    def run(self, folder: Path, shard: Shard, progress: Progress, client: Any = None) -> Ending:
        """A cell whose first trials are largely rounding is computed again, in float64."""
        store = Store(folder)
        before = store.previous()
        request = self if before is None else self._widened(self._rounded(store))
        ending = request._run(store, before, before, shard, progress, client)
        while ending.interrupt is None:  # other shards may add trials to the folder meanwhile
            rounded = request._rounded(store)
            if (wider := request._widened(rounded)) is request:
                return ending._replace(sweep=_noting_rounding(ending.sweep, store, rounded))
            request, last = wider, ending.sweep._manifest
            again = wider._run(store, None, last, shard, progress, client)
            ending = again._replace(computed=ending.computed + again.computed)
        return ending

    def _run(
        self,
        store: Store,
        before: Manifest | None,
        last: Manifest | None,
        shard: Shard,
        progress: Progress,
        client: Any,
    ) -> Ending:
        """`before` is an earlier call's sweep, and `last` the one that the folder describes."""
        executor = self.executor(shard, client)
        manifest = Manifest.of(
            self.axes, self.cells, self.trials, self.level, self.intervals, before
        ).with_notes(self.notes)
        try:
            resuming.migrate(store, self.cells)
            manifest = resuming.with_earlier(store, last, manifest, self.cells)
            self._begin(store, before, manifest)
            work = self.work(store, shard)
            if work and any(cell.earlier for cell in manifest.cells):
                publish(store, manifest)
            counts, interrupt = _Counts(work), None
            store.forget_errors(counts.left)  # they are tried again
            try:
                if work:
                    with sigterm_interrupts():
                        _compute(work, self.trials, executor, store, counts, progress)
            except KeyboardInterrupt as caught:
                interrupt = caught
            published = publish(store, manifest)
            return Ending(published, counts.computed, len(counts.failed), interrupt)
        except OSError as error:
            if error.errno is None or isinstance(error, ConnectionError):
                raise
            raise OSError(
                f"Cannot save to {store.folder}: {error.strerror}. What was saved before is "
                "intact, and once that is mended the same sweep resumes from there."
            ) from error

    def _begin(self, store: Store, before: Manifest | None, manifest: Manifest) -> None:
        if before is not None and (why := resuming.why_again(store, before, manifest)):
            if before.environment.get("jaxstab") != __version__:
                why = Note(f"{why} load_sweep opens them from {store.keep(before)}.", why.category)
            notes.warn([why])
        store.begin(manifest)

    def _widened(self, rounded: dict[Cell, str]) -> "SweepPlan":
        reasons = {cell.id: why for cell, why in rounded.items() if cell.plan.experiment.may_widen}
        return dataclasses.replace(self, cells=in_float64(self.cells, reasons)) if reasons else self

    def _rounded(self, store: Store) -> dict[Cell, str]:
        """The cells whose stored trials float32 does not resolve."""

        def first_values(cell: Cell, name: str, most: int) -> np.ndarray:
            first = np.zeros(0)  # of those that are here: a shard's may begin anywhere
            for _, values in store.blocks(cell.id, [name], self.trials):
                if len(first := np.concatenate([first, values[: most - len(first), 0]])) == most:
                    break
            return first

        with Executor(None, self.devices, quiet=True) as executor:
            found = {}
            for cell in sorted(self.cells, key=lambda cell: store.parts_of(cell.id)):
                asked = cell.plan, cell.seed, executor, functools.partial(first_values, cell)
                numbers = (at for run, _ in store.blocks(cell.id, [], self.trials) for at in run)
                found[cell] = unresolved(*asked) or overflowed(*asked, numbers)
        return {cell: why for cell, why in found.items() if why}


def _noting_rounding(sweep: StoredSweep, store: Store, rounded: dict[Cell, str]) -> StoredSweep:
    """For cells in which the user chose float32."""
    if not rounded:
        return sweep
    cell, why = next(iter(rounded.items()))
    where = f"At {place(cell.labels)}, and maybe elsewhere: " if cell.labels else ""
    store.begin(manifest := sweep._manifest.with_notes([where + why]))
    sweep = publish(store, manifest)
    notes.warn([Note(where + why, SweepWarning)])
    return sweep


@contextlib.contextmanager
def folder_or_temporary(out: Path | None) -> Iterator[Path]:
    """A sweep that is not kept goes through a store too, so that its trials need not fit memory."""
    if out is not None:
        yield out
    else:
        with tempfile.TemporaryDirectory(prefix="jaxstab-") as folder:
            yield Path(folder)


class _Counts:
    """The trials that each cell of this run still lacks."""

    def __init__(self, work: Work) -> None:
        self.left = collections.Counter[str]()
        for cell, job in work:
            self.left[cell.id] += job.stop - job.start
        self.failed: set[str] = set()
        self.cells, self.total, self.computed = len(self.left), self.left.total(), 0

    def count(self, cell: str, trials: int) -> None:
        self.computed += trials
        if cell in self.failed:  # a task that was under way elsewhere
            self.total += trials
            return
        self.left[cell] -= trials
        if not self.left[cell]:
            del self.left[cell]

    def fail(self, cell: str) -> None:
        self.failed.add(cell)
        self.total -= self.left.pop(cell, 0)

    def label(self) -> str:
        failed = f" ({len(self.failed):,} failed)" if self.failed else ""
        return f"{self.cells - len(self.left):,}/{self.cells:,} cells{failed}"


def _compute(
    work: Work, trials: int, executor: Executor, store: Store, counts: _Counts, progress: Progress
) -> None:
    def look() -> None:
        saver.check()
        if counts.computed:  # before that, there is no rate to tell the time left by
            report(counts.computed, counts.total)

    with (
        contextlib.closing(executor.chunks([job for _, job in work], trials, look)) as chunks,
        Saver(store) as saver,  # innermost, so that saving does not wait for a cluster to close
        reporting(progress, counts.label) as report,
    ):
        for chunk in chunks:
            cell, _ = work[chunk.job]
            if not isinstance(chunk.values, Exception):
                columns, origin = tuple(cell.computed.columns), environment() | chunk.origin
                said = _said(chunk, executor)
                saver.add(CellTrials(cell.id, chunk.start, columns, chunk.values, origin, said))
                counts.count(cell.id, len(chunk.values))
            elif cell.id not in counts.failed:
                store.record_error(cell.id, explain(chunk.values))
                counts.fail(cell.id)
            look()
    notes.warn(_reported(executor.failures))


def _said(chunk: Chunk, executor: Executor) -> list[Note]:
    """What its trials are stored with. Of the host's many warnings, those that were issued."""
    statuses = [status for each in chunk.statuses.values() for status in each]
    # A provisional failure is tried again, and a note on it would outlive it.
    (failures := Failures()).add(each for each in statuses if not each.provisional)
    issued = [each for status in statuses for each in status.warnings if each in executor.notes]
    return notes.distinct([*chunk.notes, *issued, *_reported(failures)])


def _reported(failures: Failures) -> list[Note]:
    said = {"The learner": failures.text(), "A measure's function": failures.text(in_fit=False)}
    return [Note(f"{who} reported: {text}.", SweepWarning) for who, text in said.items() if text]


@contextlib.contextmanager
def sigterm_interrupts() -> Iterator[None]:
    """Unless the program has its own plans for SIGTERM, treat it as Ctrl-C."""

    def interrupt(*_: Any) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it may be sent again while saving
        raise Terminated

    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
