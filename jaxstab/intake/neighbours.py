"""Two tables that are to be told apart: makes the second, reads both alike, and compares them."""

import collections
import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxstab import checks
from jaxstab.core.data import row_count
from jaxstab.core.memo import copied
from jaxstab.distributions.rows import frozen
from jaxstab.distributions.table.reading import Metadata
from jaxstab.distributions.table.table import Table
from jaxstab.hosted.contents import Contents, Held, is_sparse
from jaxstab.hosted.originals import as_rows
from jaxstab.intake.rows import as_whole_table, row_keys, with_columns_of
from jaxstab.notes import distinct

Positions = Int[np.ndarray, " m"]


class Difference(NamedTuple):
    """How the second table differs from the first.

    Attributes:
        units: How many rows, or groups, only the first has, and how many only the second.
        removed: The rows that only the first has, and `added` those of the second, by their
            positions among the rows of both.
        reordered: Whether the rows that both have stand in another order.
    """

    units: tuple[int, int]
    removed: Positions
    added: Positions
    reordered: bool

    @property
    def relation(self) -> str:
        names = {(0, 0): "same", (0, 1): "add", (1, 0): "remove", (1, 1): "replace"}
        return names.get(self.units, "several")


def neighbour(
    table: Any, relation: str = "add", canary: Any = None, row: int | None = None
) -> Table:
    """The table with one row added, removed or replaced, for `distinguish` to tell from it.

    A canary is a row that is made to leave a trace. The default one has the rarest class, or the
    end of the labels' range that is further from their mean, and the features of an outlying row
    whose label is least like that. So it stays within the table's ranges. Among rows with weights,
    any canary has the largest.

    Args:
        table: A `Table`, what `read_table` returns, the pair (x, y), or features alone.
        relation: "add", "remove" or "replace".
        canary: The row that comes in: (x, y), or x if there are no labels. Its x may be a dict or a
            Series, by the columns' names, and needs no y if it holds the target's column. If the
            table has groups, it is a group of its own, and may have several rows.
        row: The position of the row that leaves, from 0. If the table has groups, all of its group
            leaves. By default it is the row least like the default canary, or for "remove" the
            most like it.

    Returns:
        A `Table`, whose other rows keep their order.

    Examples:
        >>> table = np.arange(4.0), [0, 0, 0, 1]
        >>> js.neighbour(table).y.tolist(), js.neighbour(table, "remove").y.tolist()
        ([0, 0, 0, 1, 1], [0, 0, 0])
        >>> js.neighbour(table, "replace", canary=(9.0, 1), row=2).x.ravel().tolist()
        [0.0, 1.0, 9.0, 3.0]
    """
    table = as_whole_table(table, "table")
    checks.one_of("relation", relation, ("add", "remove", "replace"))
    if (relation == "add" and row is not None) or (relation == "remove" and canary is not None):
        unused = "row" if relation == "add" else "canary"
        raise ValueError(f'"{relation}" takes no {unused}. Leave it out, or choose "replace".')
    n, (usual_canary, most_like, least_like) = row_count(table.x), _usual_canary(table)
    if row is None:
        row = most_like if relation == "remove" else least_like
    row = checks.whole_number("row", row, least=0, most=n - 1)
    if relation == "add" and not isinstance(table.x, Held):
        usual_canary = copied(usual_canary, x=jax.tree.map(_inward, usual_canary.x, table.x))
    tables = [table]
    if relation != "remove":
        tables.append(usual_canary if canary is None else _as_canary(table, canary))
    if tables[1:] and table.weights is not None:
        tables[1] = copied(tables[1], weights=np.full(row_count(tables[1].x), table.weights.max()))
    new = np.arange(n, sum(row_count(each.x) for each in tables))
    if len(new) > 1 and table.groups is None:
        raise ValueError(f"canary must be one row, but it has {len(new):,}.")
    units = np.arange(n) if table.groups is None else table.groups
    unit = units.max() + 1 if relation == "add" else units[row]
    place = n if relation == "add" else (units == unit).argmax()
    rows = np.insert(np.flatnonzero(units != unit), place, new)
    if not len(rows):
        raise ValueError(f"The table has one {table.domain.unit}, so none can be removed.")
    groups = table.groups is not None and np.append(units, np.full(len(new), unit))[rows]
    return _joined(tables, "canary", rows, groups)


def both_of(first: Table, second: Table) -> Table:
    """The rows of one and then of the other, so that all that is chosen holds for both alike."""
    ours, theirs = map(_names, (first, second))
    if ours and theirs and not any(each in theirs for each in ours):
        raise ValueError(
            f"first and second must have the same columns, but only first has "
            f"{sorted(ours[-1] - theirs[-1])}, and only second has {sorted(theirs[-1] - ours[-1])}."
        )
    if (first.groups is None) != (second.groups is None):
        raise ValueError("One of first and second has groups. Give groups= to both, or to neither.")
    # A file's text is encoded by the values that it holds, and one of the two may hold more.
    if ours and theirs and (len(theirs), len(theirs[0])) > (len(ours), len(ours[0])):
        return _joined([with_columns_of(second, "rows of first", first), second], "second")
    return _joined([first, with_columns_of(first, "rows of second", second)], "second")


def part_of(both: Table, rows: Positions, own: Table | None = None) -> Table:
    """Some rows, in the domain of all. With `own`, they are that table's, and take its groups."""
    x, y, weights = jax.tree.map(lambda each: frozen(each[rows]), (both.x, both.y, both.weights))
    part = copied(both, x=x, y=y, weights=weights)
    if own is None:
        return part
    own = dataclasses.replace(own, stratify=False) if own.stratify else own
    domain = dataclasses.replace(both.domain, grouped=own.domain.grouped, padded=own.domain.padded)
    first_id = 0 if domain.originals is None else int(rows[0])  # where the host finds its digits
    metadata = both._metadata.replace(first_id=first_id)
    return copied(
        part, groups=own.groups, _sampler=own._sampler, _domain=domain, _metadata=metadata
    )


def difference(both: Table, first: Table, second: Table) -> Difference:
    """By what the rows hold, since neither their positions nor their groups' codes need agree."""
    keys, n = row_keys(both, both.y, both.weights).tolist(), row_count(first.x)
    ours, theirs = keys[:n], keys[n:]
    removed, added = _surplus(ours, theirs), _surplus(theirs, ours)
    units = len(removed), len(added)
    if first.groups is not None:
        one, other = _group_keys(ours, first.groups), _group_keys(theirs, second.groups)  # type: ignore[arg-type]
        units = len(_surplus(one, other)), len(_surplus(other, one))
    changed = {keys[at] for at in (*removed, *(n + added))}
    shared = [[key for key in each if key not in changed] for each in (ours, theirs)]
    return Difference(units, removed, n + added, shared[0] != shared[1])


def _names(table: Table) -> list[set[str]]:
    """Those of its columns, and then those before their text was encoded, as far as it has any."""
    metadata = table._metadata
    frames = [metadata.header, metadata.unencoded.value if metadata.unencoded else None]
    return [set(map(str, each.columns)) for each in frames if each is not None]


def _joined(tables: Sequence[Table], name: str, rows: Any = None, groups: Any = False) -> Table:
    """Their rows in turn, or those of them at `rows`. `name` is the last one's, for messages."""
    first, last, known = tables[0], tables[-1], [each._metadata for each in tables]
    for part, wanted, given in zip(("x", "y"), _row_shape(first), _row_shape(last), strict=True):
        if given != wanted:
            raise ValueError(
                f"In a row of {name}, {part} has the shape {given}, where the table's has "
                f"{wanted}. Give both the same columns."
            )

    def stacked(*parts: Any) -> Any:
        if not isinstance(parts[0], Contents):
            return np.concatenate(parts)[slice(None) if rows is None else rows]
        whole = parts[0].followed_by(parts[1]) if parts[1:] else parts[0]
        return whole.value if rows is None else whole.take(rows)

    features = [each._metadata.given(each.x) for each in tables]
    if any(features):
        x = stacked(*(f or Contents(as_rows(t.x)) for f, t in zip(features, tables, strict=True)))
    else:
        x = jax.tree.map(stacked, *(each.x for each in tables))
    weights, (labels, names) = None, _coded_alike(tables, name)
    if any(each.weights is not None for each in tables):
        given = [np.ones(row_count(t.x)) if t.weights is None else t.weights for t in tables]
        weights = stacked(*given)
    table = Table(
        x,
        jax.tree.map(stacked, *labels),
        classes=max(len(names or ()), *(each.classes or 0 for each in tables)) or None,
        weights=weights,
        keep_dtype=first.keep_dtype,
        groups=groups,
        _metadata=Metadata(
            labels=names,
            recoded=any(each.recoded for each in known),
            regression=any(each.regression for each in known),
            narrowed=any(each.narrowed for each in known),
            notes=tuple(distinct(note for each in known for note in each.notes)),
        ),
    )
    if not all(each.unencoded for each in known):
        return table
    unencoded = Contents(stacked(*(each.unencoded for each in known)))
    metadata = table._metadata.replace(contents=table._metadata.given(table.x), unencoded=unencoded)
    return copied(table, _metadata=metadata)


def _row_shape(table: Table) -> Any:
    x = table.x.contents.value if isinstance(table.x, Held) else table.x
    return jax.tree.map(lambda each: each.shape[1:], (x, table.y))


def _coded_alike(tables: Sequence[Table], name: str) -> tuple[list[Any], tuple[Any, ...] | None]:
    """Each one's labels, and the classes' names. A table codes only the classes that it holds."""
    named = [each._metadata for each in tables if each._metadata.labels]
    if not named:
        return [each.y for each in tables], None

    def as_given(table: Table) -> np.ndarray:
        own = table._metadata if table._metadata.labels else named[0]
        are_codes = np.isin(table.y, range(len(own.labels or ()))).all()
        if own is table._metadata or (are_codes and not own.recoded):
            return np.array(own.labels, object)[table.y.astype(int)]
        return table.y.astype(object)

    given = [*map(as_given, tables)]
    held = {label for each in given for label in each.flat}
    if len({isinstance(each, str | bytes) for each in held}) > 1:
        raise ValueError(f"The labels of {name} are of another kind. Give text or numbers in both.")
    names = next((e.labels for e in named if held <= set(e.labels or ())), None) or sorted(held)
    code = np.vectorize({label: at for at, label in enumerate(names)}.get, [np.int32])
    return [*map(code, given)], tuple(names)


def _group_keys(keys: list[int], groups: Int[np.ndarray, " rows"]) -> list[tuple[int, ...]]:
    members = collections.defaultdict(list)
    for group, key in zip(groups.tolist(), keys, strict=True):
        members[group].append(key)
    return [tuple(sorted(each)) for each in members.values()]


def _surplus(keys: Sequence[Hashable], others: Sequence[Hashable]) -> Positions:
    """The positions of the keys that have no match of their own among the others."""
    unmatched, found = collections.Counter(others), []
    for at, key in enumerate(keys):
        unmatched[key] -= 1
        found += [at] * (unmatched[key] < 0)
    return np.array(found, int)


def _usual_canary(table: Table) -> tuple[Table, int, int]:
    """With the positions of the rows that are most and least like it."""
    n = row_count(table.x)
    dense = [each.reshape(n, -1) for each in table._numeric_features() if not is_sparse(each)]
    x = np.hstack([np.zeros((n, 1)), *dense])
    x = (x - x.mean(0)) / np.where(spread := x.std(0), spread, 1)
    outlying: Float[np.ndarray, " n"] = np.square(x).sum(1)
    weights = np.ones(n) if table.weights is None else table.weights
    outlying *= weights  # or a removal may change nothing
    if (y := table.y) is None:
        row = int(outlying.argmax())
        return _joined([table], "", [row]), row, int(np.square(x - x[row]).sum(1).argmax())
    if classes := table.domain.classes:
        label = np.bincount(y.ravel().astype(int), minlength=classes).argmin()
    else:
        label = y.max() if y.max() - y.mean() >= y.mean() - y.min() else y.min()
    unlike = (y != label if classes else np.abs(y - label)).reshape(n, -1).sum(1)
    most, least = (int(np.lexsort((outlying, sign * unlike, weights > 0))[-1]) for sign in (-1, 1))
    canary = _joined([table], "", [least])
    return copied(canary, y=np.full_like(canary.y, label)), most, least


def _inward(row: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """An exact copy would tie with its original. Columns of whole numbers stay as they are."""
    moved = row + (rows.mean(0) - row) / 1000
    return np.where((rows % 1).any(0), moved, row).astype(row.dtype)


def _as_canary(table: Table, given: Any) -> Table:
    x, y = given if type(given) is tuple and len(given) == 2 else (given, None)
    if table._metadata.columns and (isinstance(x, Mapping) or hasattr(x, "to_frame")):
        import pandas as pd

        x = pd.DataFrame([dict(x)])
    target = table._metadata.target
    if y is None and target is not None and target in getattr(x, "columns", ()):
        x, y = x.drop(columns=target), x[target]
    if (y is None) != (table.y is None):
        form = "its features alone" if table.y is None else "the pair (x, y)"
        raise ValueError(f"canary must be {form}, as the table's rows are.")
    if not (hasattr(x, "columns") or is_sparse(x)):
        like = table.x.contents.value if isinstance(table.x, Held) else table.x
        x = jax.tree.map(_with_rows, like, x)
    if y is not None:
        y, names = _with_rows(table.y, y), table._metadata.labels
        if names and not table._metadata.recoded:
            # A file's classes are named by their text, unless they are whole numbers.
            named = [each if each in names else str(each) for each in y.flat]
            if set(named) <= set(names):
                y = np.reshape([*map(names.index, named)], y.shape)
    canary = Table(x, y, keep_dtype=table.keep_dtype, groups=False)
    return with_columns_of(table, "canary's features", canary)


def _with_rows(like: Any, given: Any) -> np.ndarray:
    """One row may lack the axis of rows."""
    array = np.asarray(
        given, object if getattr(like, "dtype", object) == np.dtype(object) else None
    )
    return array.reshape((1,) * (like.ndim - array.ndim) + array.shape)
