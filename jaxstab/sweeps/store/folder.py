"""The folder that holds a sweep. docs/store.md describes its format.

There are no locks, which network file systems do not always honour. Every file appears whole or
not at all, and trials go into new files that never change, so processes can share a folder.
"""

import bisect
import collections
import contextlib
import functools
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxstab import notes
from jaxstab.identity.digests import digest
from jaxstab.results import files
from jaxstab.results.estimates import COLUMNS
from jaxstab.sweeps.store import parts
from jaxstab.sweeps.store.manifest import Manifest, NewerFormatError

MANIFEST, RESULTS = "jaxstab.json", "results.csv"
_ABANDONED_AFTER = 3600  # seconds, for the half-written file of a killed process
_PARTS_IN_MEMORY = 32


class SweepWarning(RuntimeWarning):
    """A cell of a sweep failed, or a stored file was damaged."""


class _Run(NamedTuple):
    """Trials start, …, stop − 1 of a cell, which begin at `row` of `part`."""

    start: int
    stop: int
    part: str
    row: int


class Store:
    """A folder's trials, indexed by cell. The values stay on disk until they are asked for.

    Attributes:
        origins: The software and device behind each part.
        contents: All that each part says of itself.
        damaged: The names of the parts that failed their check.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self._trials, self._errors = folder, folder / "trials", folder / "errors"
        self.origins: dict[str, list[dict[str, str]]] = {}
        self.contents: dict[str, parts.PartIndex] = {}
        self.damaged: set[str] = set()
        self._runs: dict[str, list[_Run]] = collections.defaultdict(list)
        self._provisional: dict[str, dict[int, _Run]] = collections.defaultdict(dict)  # by trial
        self._values = functools.lru_cache(_PARTS_IN_MEMORY)(parts.read_values)
        self.refresh()

    def check_is_ours(self) -> None:
        """Refuse a folder that holds anything but a sweep, or a single run's results."""
        if self.folder.is_dir():
            names = sorted(p.name for p in self.folder.iterdir() if not p.name.startswith("."))
            if MANIFEST in names or self.origins or self.damaged:
                return
            if others := [n for n in names if n != RESULTS or not holds_one_run(self.folder / n)]:
                raise ValueError(
                    f"{self.folder} holds other files, such as {others[0]!r}, and no sweep. "
                    "Choose a new or empty folder."
                )

    def manifest(self, name: str = MANIFEST) -> Manifest:
        path = self.folder / name
        if not path.is_file():
            raise ValueError(
                f"{self.folder} holds no sweep: it has no {MANIFEST}. Give the folder that a study "
                "file with a [sweep] table was run into."
            )
        try:
            return Manifest.from_json(path.read_bytes())
        except NewerFormatError:
            raise
        except ValueError as error:
            raise ValueError(
                f"{path} is damaged ({error}). Running the sweep repairs it."
            ) from None

    def previous(self) -> Manifest | None:
        """The sweep that is about to be replaced or resumed. Raises if the folder is not ours."""
        self.check_is_ours()
        if not (self.folder / MANIFEST).is_file():
            return None
        try:
            return self.manifest()
        except NewerFormatError:
            raise
        except ValueError:
            _warn(f"{self.folder / MANIFEST} was damaged, and is written anew.")
            return None

    def keep(self, manifest: Manifest) -> Path:
        """Copy the manifest of another release, so that its sweep can still be opened."""
        path = self.folder / f"jaxstab-{digest([cell.id for cell in manifest.cells])[:8]}.json"
        files.write_atomically(path, manifest.to_json().encode())
        return path

    def begin(self, manifest: Manifest) -> None:
        """Make this the folder's sweep. Trials of other cells are kept, and never mixed in."""
        files.prepare_folder(self.folder)
        path, text = self.folder / MANIFEST, manifest.to_json().encode()
        if not path.is_file() or path.read_bytes() != text:
            if not any(cell.earlier for cell in manifest.cells):  # or it is about to be replaced
                (self.folder / RESULTS).unlink(missing_ok=True)  # it describes another sweep
            files.write_atomically(path, text)
        self._trials.mkdir(exist_ok=True)
        for name in self.damaged:
            with contextlib.suppress(FileNotFoundError):  # another process was first
                (self._trials / name).replace(self._trials / f".{name}.damaged")
        self.damaged.clear()
        for partial in (*self.folder.glob(".*.partial"), *self._trials.glob(".*.partial")):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER:
                    partial.unlink()

    def refresh(self) -> bool:
        """Check and index the parts that are new since the last look. Says if there were any."""
        known = len(self.origins)
        for path in sorted(self._trials.glob("*.parquet")):
            name = path.name
            if parts.NAME.fullmatch(name) and name not in self.origins and name not in self.damaged:
                with contextlib.suppress(FileNotFoundError):
                    self.index(name, path.read_bytes())
        return len(self.origins) > known

    def add(self, name: str, content: bytes) -> None:
        if name not in self.origins:
            files.write_atomically(self._trials / name, content)
            self.index(name, content)

    def absorb(self, other: "Store") -> None:
        """Copy another store's sound parts, and its errors."""
        for name in other.origins.keys() - self.origins.keys():
            self.add(name, other.content(name))
        for cell, message in other.errors().items():
            self.record_error(cell, message)

    def missing(self, cell: str, start: int, stop: int) -> list[tuple[int, int]]:
        """The ranges of trials within start, …, stop − 1 that the cell lacks, or should retry."""
        gaps = []
        for run in sorted(self._runs.get(cell, ())):
            if start < min(run.start, stop):
                gaps.append((start, min(run.start, stop)))
            start = max(start, run.stop)
        return gaps + [(start, stop)] * (start < stop)

    def count(self, cell: str, trials: int) -> int:
        """How many of the cell's first `trials` are stored, and need no retry."""
        return trials - sum(stop - start for start, stop in self.missing(cell, 0, trials))

    def blocks(
        self, cell: str, columns: Sequence[str], trials: int
    ) -> Iterator[tuple[range, Float[np.ndarray, "trials columns"]]]:
        """Those of the cell's first `trials` that are stored, in runs: their numbers and values."""
        reached = 0
        for start, stop, part, row in self._all_runs(cell):
            first, last = max(start, reached), min(stop, trials)  # processes may have overlapped
            if first < last:
                rows = slice(row + first - start, row + last - start)
                stored = self.values(part)
                yield range(first, last), np.array([stored[name][rows] for name in columns]).T
                reached = last

    def values(self, part: str) -> dict[str, Float[np.ndarray, " rows"]]:
        return self._values(self._trials / part)

    def notes(self, cell: str) -> list[str]:
        """What was noticed while the cell's trials were computed."""
        said = (self.contents[part].notes.get(cell, ()) for part in self.parts_of(cell))
        return [note for each in said for note in each]

    def content(self, part: str) -> bytes:
        return (self._trials / part).read_bytes()

    def parts_of(self, cell: str) -> list[str]:
        return [run.part for run in self._all_runs(cell)]

    def provisional(self, cell: str, trials: int) -> list[int]:
        """Those of the cell's first `trials` of which there is only a provisional failure."""
        if not (unsure := sorted(self._provisional.get(cell, ()))):
            return []
        ends = [end for gap in self.missing(cell, 0, trials) for end in gap]
        return [trial for trial in unsure if bisect.bisect(ends, trial) % 2]

    def errors(self) -> dict[str, str]:
        """The latest error of each cell that failed."""
        found = {}
        for path in self._errors.glob("*.txt"):
            with contextlib.suppress(FileNotFoundError):
                found[path.stem] = path.read_bytes().decode(errors="replace")
        return found

    def record_error(self, cell: str, message: str) -> None:
        self._errors.mkdir(exist_ok=True)
        files.write_atomically(self._errors / f"{cell}.txt", message.encode(errors="replace"))

    def forget_errors(self, cells: Iterable[str]) -> None:
        for cell in self.errors().keys() & set(cells):
            (self._errors / f"{cell}.txt").unlink(missing_ok=True)

    def _all_runs(self, cell: str) -> list[_Run]:
        unsure = self._provisional.get(cell, {})
        standing = [unsure[each] for each in self.provisional(cell, max(unsure, default=0) + 1)]
        return sorted([*self._runs.get(cell, ()), *standing])

    def index(self, name: str, content: bytes) -> None:
        """Count a part's trials as stored."""
        contents = parts.contents_of(name, content)
        if contents is None:
            self.damaged.add(name)
            _warn(f"{self._trials / name} is damaged. The sweep computes its trials again.")
            return
        row, unsure = 0, collections.deque(contents.provisional)
        for cell, start, stop in contents.ranges:
            while unsure and unsure[0] < row + stop - start:
                trial = start + (at := unsure.popleft()) - row
                self._provisional[cell][trial] = _Run(trial, trial + 1, name, at)
                if start < trial:
                    self._runs[cell].append(_Run(start, trial, name, row))
                start, row = trial + 1, at + 1
            if start < stop:
                self._runs[cell].append(_Run(start, stop, name, row))
            row += stop - start
        self.origins[name], self.contents[name] = contents.origins, contents


def holds_one_run(path: Path) -> bool:
    """Whether a file starts as the results of a single run do."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(1000).startswith(",".join(COLUMNS).encode())


def _warn(message: str) -> None:
    notes.warn([notes.Note(message, SweepWarning)])
