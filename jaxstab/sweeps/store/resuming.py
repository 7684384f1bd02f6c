"""What a sweep makes of trials that its folder holds under other names than its cells have."""

import collections
import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxstab.engine.program import Program
from jaxstab.identity.digests import digest
from jaxstab.notes import Note
from jaxstab.sweeps.grid.cells import Cell, ids_with_only
from jaxstab.sweeps.store import parts
from jaxstab.sweeps.store.folder import Store, SweepWarning
from jaxstab.sweeps.store.manifest import Manifest

# The release whose finished trials still hold, unless a part has a revision, and its `SEMANTICS`.
_RELEASE, _SEMANTICS = "0.2.0", 1
_SETTINGS_SHOWN = 3


def migrate(store: Store, cells: Sequence[Cell], *, dry_run: bool = False) -> None:
    """Copy that release's trials to the names that their cells have now.

    Those that failed are left to be computed again, since fewer fits now count as failed. A cell
    is traced first, since that is when some are refused, and when some notes arise. In a dry run
    the copies are only counted, and not written.
    """
    ours = [name for name, each in store.origins.items() if _is_of_release(each)]
    if not ours:
        return
    names = {_former_id(cell): cell for cell in cells if "revision" not in cell.settings}
    traced: dict[str, list[Note] | None] = {}  # by program
    for name in ours:
        contents, row, blocks = store.contents[name], 0, []
        for former, start, stop in contents.ranges:
            rows, row = slice(row, row + stop - start), row + stop - start
            if not (cell := names.get(former)) or not store.missing(cell.id, start, stop):
                continue
            if cell.program not in traced:
                traced[cell.program] = _notes_of_trace(cell)
            if (said := traced[cell.program]) is not None:
                stored = store.values(name)
                values, columns = np.stack([each[rows] for each in stored.values()], 1), (*stored,)
                blocks += [
                    parts.CellTrials(cell.id, start + first, columns, values[first:last], {}, said)
                    for first, last in _runs(~np.isnan(values).any(1))
                ]
        if blocks:
            (store.index if dry_run else store.add)(*parts.encode(blocks, contents.origins))


def with_earlier(
    store: Store, before: Manifest | None, now: Manifest, cells: Sequence[Cell]
) -> Manifest:
    """`now`, in which a cell that has gained measures knows its trials from before that.

    Those are found by naming it again without the new measures, so nothing else can have changed.
    """
    if before is None:
        return now
    known = {cell.id: cell for cell in before.cells}
    found = {cell.id: [*known[cell.id].earlier] for cell in cells if cell.id in known}
    for cell in cells:  # one that has just been taken to float64
        if cell.replaces and cell.id not in known and cell.replaces.id in known:
            found[cell.id] = [*known[cell.replaces.id].earlier]
    new = [c for c in cells if c.id not in found and store.count(c.id, now.trials) < now.trials]
    # A cell that was taken to float64 is named in float32 at first.
    ids = {name: cell.id for cell in before.cells for name in (cell.id, cell.replaces)}
    ids |= {name: name for cell in before.cells for name, _ in cell.earlier}
    sets = [each for c in before.cells for each in (c.columns, *(held for _, held in c.earlier))]
    for columns in dict.fromkeys(map(tuple, sets)) if new else ():
        for cell, name in zip(new, ids_with_only(new, {*columns}), strict=True):
            if name and name in ids and store.parts_of(ids[name]):
                found.setdefault(cell.id, []).append((ids[name], columns))
    stored = [cell._replace(earlier=found.get(cell.id) or ()) for cell in now.cells]
    return dataclasses.replace(now, cells=stored)


def why_again(store: Store, before: Manifest, now: Manifest) -> Note | None:
    """Why cells that had trials at their point of the grid now lack them, if any do."""
    earlier = {json.dumps(cell.point): cell for cell in before.cells}
    release, causes = before.environment.get("jaxstab"), collections.Counter[str]()
    for cell in now.cells:
        old = earlier.get(json.dumps(cell.point))
        if old is None or old.id == cell.id or "unseen" in cell.settings:
            continue
        if store.count(cell.id, now.trials) >= store.count(old.id, now.trials):
            continue
        changed = [*_differences(_comparable(old.settings), _comparable(cell.settings))]
        if changed[1:]:  # the trace follows from the others
            changed = [each for each in changed if each != "trace"]
        if any(name == old.id for name, _ in cell.earlier):
            cause = "there are more measures. Meanwhile the finished quantities stay readable"
        elif changed == ["trace"]:
            cause = "your code, or what JAX and jaxstab trace of it, has changed"
        elif changed:
            cause = f"these have changed: {', '.join(changed[:_SETTINGS_SHOWN])}"
        elif store.parts_of(cell.id):
            cause = f"they failed under jaxstab {release}, and may not now"
        else:
            cause = f"jaxstab {release} stored them, and this release may give other values"
        causes[cause] += 1
    if not causes:
        return None
    return Note(
        " ".join(
            f"Trials of {count:,} cell{'s' * (count > 1)} are computed again, since {cause}."
            for cause, count in causes.most_common()
        )
        + " The earlier trials stay in the folder, and are not mixed in.",
        SweepWarning,
    )


def _notes_of_trace(cell: Cell) -> list[Note] | None:
    try:
        return Program.of(cell.task).notes
    except Exception:  # it is reported as this cell's, when the cell is computed
        return None


def _is_of_release(origins: list[dict[str, str]]) -> bool:
    return all(origin.get("jaxstab") == _RELEASE for origin in origins)


def _former_id(cell: Cell) -> str:
    """That release listed the measures in the user's order."""
    measures = [cell.settings["measures"][place] for place in np.argsort(cell.order)]
    return digest(cell.settings | {"semantics": _SEMANTICS, "measures": measures})


def _runs(kept: np.ndarray) -> list[list[int]]:
    """The start and stop of each run of True."""
    return np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2).tolist()


def _comparable(settings: dict[str, Any]) -> dict[str, Any]:
    """As they are stored, and without what a release sets."""
    kept = {name: each for name, each in settings.items() if name not in ("semantics", "revision")}
    kept["measures"] = sorted(json.dumps(each, sort_keys=True) for each in kept["measures"])
    return json.loads(json.dumps(kept.pop("experiment") | kept))


def _differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict) and old.get("type") == new.get("type"):
        for key in dict.fromkeys([*new, *old]):
            yield from _differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif old != new:
        yield path
