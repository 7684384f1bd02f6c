"""Makes a table of any form of rows, and gives new rows the form of the training table."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.data import Sample, row_count
from jaxstab.core.distribution import Distribution
from jaxstab.core.domain import Domain, Range
from jaxstab.core.memo import copied
from jaxstab.distributions.table.reading import Metadata
from jaxstab.distributions.table.table import Table, with_labels
from jaxstab.hosted.contents import Contents, Held, is_sparse
from jaxstab.hosted.originals import Originals, as_rows
from jaxstab.intake import columns
from jaxstab.intake.choices import in_place, uncoded
from jaxstab.intake.validation import require_no_missing_codes


def as_table(given: Any, name: str, *, new: bool = False) -> Table:
    """A table from a `Table`, (x, y), what `read_table` returns, a `Dataset`, or features alone.

    Args:
        given: The rows.
        name: The argument that held them, for messages.
        new: Whether they are only to be predicted, so that no identifier is looked for.
    """
    if isinstance(given, Table):
        return given
    if isinstance(given, Distribution):
        raise ValueError(
            f"{name} must be rows, and {type(given).__name__} is a distribution. Give a Table or "
            "(x, y). For one fit on drawn rows, use replay(experiment, trial=0).model."
        )
    if type(given) is tuple and len(given) != 2:
        raise ValueError(f"{name} as a tuple must be (x, y), but it has {len(given)} parts.")
    try:
        if isinstance(given, Sample):
            return _of_sample(given)
        x, y = given if type(given) is tuple else (given, None)
        if not new:
            return Table(x, y)
        is_grouped = hasattr(x, "feature_names") and x.time is None
        return Table(x, y, groups=None if is_grouped else False, ordered=False)
    except ValueError as error:
        raise ValueError(f"In {name}: {error}") from None


def as_whole_table(given: Any, name: str) -> Table:
    """For a question that draws no single rows, so that copies of a row are rows like any other."""
    about = (table := as_table(given, name))._metadata
    if not about.copies:
        return table
    about = about.replace(notes=about.notes[1:])
    return dataclasses.replace(table, groups=False, _metadata=about)  # type: ignore[arg-type]


def as_distribution(given: Any, name: str = "distribution") -> Distribution:
    """A distribution as it is, and rows as their table."""
    if type(given) is tuple or isinstance(given, Sample) or hasattr(given, "feature_names"):
        return as_table(given, name)
    checks.instance(name, given, Distribution, "Table(x, y)")
    return given


def with_new_rows(
    table: Table, other: Distribution, name: str, classes: int | None, *, scored: bool = True
) -> tuple[Table, Any]:
    """The table with types and ranges that also hold the other rows, and those in its form.

    Args:
        table: The training rows, as the learner takes them.
        other: Points, probes or replacements.
        name: What to call them in a message.
        classes: The number of classes, if the labels are read as such.
        scored: If False, they need no labels, and the table's first stands in for each.
    """
    if isinstance(other, Table):
        if not scored and table.y is not None:
            stand_in = np.repeat(table.y[:1], row_count(other.x), axis=0)
            coding = {"labels": table._metadata.labels, "recoded": False}
            other = with_labels(other, stand_in, table.classes, **coding)
        elif not scored:
            other = copied(other, y=None, _metadata=other._metadata.replace(recoded=False))
        else:
            other = with_target(table, other, name) if other.y is None else other
            _require_labels_treated_alike(table, name, other)
            other = _grouped_like(table, other)
        other = _as_source(table, name, _labelled_like(table, name, other))
        other = _in_form_of(table, name, with_columns_of(table, name, other))
    elif table._metadata.recoded:
        raise ValueError(
            f"The table's labels {list(table._metadata.labels or ())} are coded as classes, and "
            f"those of the {name} cannot be. Give them as a Table."
        )
    both = _widened_for(table, name, other, classes)
    is_unscreened = isinstance(other, Table) and other._metadata.unscreened
    if scored and is_unscreened and table.domain.originals is None:
        require_no_missing_codes(other, table)  # type: ignore[arg-type]
    return both, other


def with_target(ours: Distribution, other: Table, name: str) -> Table:
    """With labels that can be matched to the training ones: of a frame, its column of that name."""
    own = ours._metadata if isinstance(ours, Table) else Metadata()
    if other.y is None and ours.domain.labelled:
        if str(own.target) not in (other._metadata.columns or ()):
            column = f", or a frame with the column {own.target!r}" if own.target else ""
            raise ValueError(f"The {name} have no labels. Give the pair (x, y){column}.")
        frame = other._metadata.given(other.x).value  # type: ignore[union-attr]
        is_target = frame.columns.map(str) == str(own.target)
        x, y = frame.loc[:, ~is_target], frame.loc[:, is_target].iloc[:, 0]
        other = Table(x, y, weights=other.weights, groups=False)
    return other if own.labels else _numbered(other, name)


def domain_of_both(
    table: Distribution, name: str, other: Distribution, classes: int | None
) -> Domain:
    """The first's domain with ranges that hold both, if the other's rows have the same form."""
    ours, theirs = _one_row(table), _one_row(other)
    shapes = [jax.tree.map(lambda a: a.shape[1:], (rows.x, rows.y)) for rows in (theirs, ours)]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"The {name} have features and labels of shapes {shapes[0]}, but the table's have "
            f"{shapes[1]}. Give both the same columns."
        )
    if classes and not (other.domain.whole_labels and other.domain.labels.high < classes):
        raise ValueError(
            f"The table has {classes} classes, but the {name} have labels in "
            f"{other.domain.labels}. Code both alike, as 0, 1, 2, …."
        )
    for own, new in zip(jax.tree.leaves(ours.x), jax.tree.leaves(theirs.x), strict=True):
        if own.dtype.kind != "f" and not np.can_cast(new.dtype, own.dtype):
            raise ValueError(
                f"The {name} have features of type {new.dtype}, where the table keeps "
                f"{own.dtype}. Give both the same type."
            )
    return _spanning(table.domain, other.domain)


def row_keys(table: Table, *more: np.ndarray | None, dtype: Any = np.float64) -> np.ndarray:
    """A hash of each row's features, and of its entries in `more`. Numbers count as `dtype`."""
    import pandas as pd

    x, parts = table.x, []
    if isinstance(x, Held):
        rows, x = x.contents.take(np.asarray(x.positions)), None
        if is_sparse(rows):
            spans = map(slice, rows.indptr, rows.indptr[1:])
            entries = (rows.indices[each].tobytes() + rows.data[each].tobytes() for each in spans)
            rows = np.fromiter(map(hash, entries), np.int64)
        parts.append(rows if hasattr(rows, "iloc") else pd.DataFrame(rows.reshape(len(rows), -1)))
    if numbers := jax.tree.leaves((x, more)):
        parts.append(pd.DataFrame(as_rows(numbers).astype(dtype) + 0))  # −0.0 is 0.0
    frame = pd.concat([each.reset_index(drop=True) for each in parts], axis=1)
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def _of_sample(sample: Sample) -> Table:
    rows = jax.tree.map(np.asarray, sample.dense())
    kept = slice(None) if rows.present is None else rows.present
    weighted = rows.present is None or rows.domain.weights is not None
    parts = rows.x, rows.y, rows.weights if weighted else None, rows.groups
    x, y, weights, groups = jax.tree.map(lambda each: each[kept], parts)
    return Table(x, y, weights=weights, groups=groups, classes=rows.domain.classes)


def _require_labels_treated_alike(table: Table, name: str, other: Table) -> None:
    about, ours, theirs = table._metadata, table._metadata.as_read, other._metadata.as_read
    if ours is not None and not about.labels and other.y is not None:
        y = _numbered(other, name).y if _numbers_in(other._metadata.labels) else other.y
        columns.require_treated_alike(str(about.target), y, ours, theirs, name)


def _grouped_like(table: Table, other: Table) -> Table:
    """By the identifier that groups the table, if the new rows have that column."""
    column = table._metadata.identifier
    if other.groups is not None or other.ordered or column not in (other._metadata.columns or ()):
        return other
    frame = other._metadata.given(other.x).value  # type: ignore[union-attr]
    return dataclasses.replace(other, groups=frame.rename(columns=str)[column])


def _as_source(table: Table, name: str, other: Table) -> Table:
    """Encoded and scaled as the table's own array was, if that is known to be from a file."""
    if (source := table._metadata.source) is None:
        return other
    import pandas as pd

    (data, scaling), x = source, other._metadata.as_read
    if x is None:
        x = given.value if (given := other._metadata.given(other.x)) else other.x
    if hasattr(x, "iloc"):
        header = pd.DataFrame(columns=data.feature_names)
        x = columns.matched(x, header, data.frame, name)[0].to_numpy(float)
    fits = scaling is not None and np.shape(x)[1:] == data.x.shape[1:]
    return dataclasses.replace(other, x=scaling.apply(x) if scaling and fits else x)


def with_columns_of(table: Table, name: str, other: Table) -> Table:
    ours, theirs = table._metadata, other._metadata
    if not ours.columns or not theirs.columns:
        return other
    plain, given = ours.unencoded and ours.unencoded.value, theirs.given(other.x)
    assert given is not None
    frame = (theirs.unencoded if ours.unencoded and theirs.unencoded else given).value
    x, unencoded = columns.matched(frame, ours.header, plain, name)
    if x is given.value and unencoded is None:
        return other
    groups: Any = False if other.groups is None else other.groups
    other = dataclasses.replace(other, x=x, groups=groups)
    if unencoded is None:
        return other
    contents = other._metadata.given(other.x)
    metadata = other._metadata.replace(contents=contents, unencoded=Contents(unencoded))
    return copied(other, _metadata=metadata)


def _in_form_of(table: Table, name: str, other: Table) -> Table:
    if table.domain.originals is None:
        return in_place(other, "jax")
    if isinstance(table.x, Held) or isinstance(other.x, Held):
        if isinstance(table.x, Held) and len(table.x) < len(table.x.contents):
            raise ValueError(
                "A table with text, NaN or sparse rows takes probes or replacements, but not both."
            )
        both = _joined(table, name, other)
        positions = np.arange(row_count(table.x), len(both), dtype=np.int32)
        return copied(other, x=Held(positions, both))
    first_id = len(table.domain.originals)  # the host finds a row's own digits by its id
    return copied(other, _metadata=other._metadata.replace(first_id=first_id))


def _widened_for(table: Table, name: str, other: Distribution, classes: int | None) -> Table:
    if isinstance(other, Table) and isinstance(other.x, Held):
        own = np.arange(row_count(table.x), dtype=np.int32)
        table = copied(table, x=Held(own, other.x.contents))
    domain = domain_of_both(table, name, other, classes)
    if domain.originals is not None and isinstance(other, Table):
        domain = dataclasses.replace(domain, originals=_originals_of_both(table, name, other))
    changes: dict[str, Any] = {
        "_domain": domain,
        "_metadata": table._metadata.replace(implied=False),
    }
    if table.y is not None and not other.domain.whole_labels:
        changes["y"] = table.y.astype(np.float64)
    return copied(table, **changes)


def _one_row(distribution: Distribution) -> Any:
    """Something whose `x` and `y` have the shapes and types of its rows."""
    if isinstance(distribution, Table):
        return distribution
    key = random.trial_key(random.seed_words(0), 0)  # type: ignore[arg-type]
    return jax.eval_shape(lambda: distribution.sample(key, 1).dense())


def _labelled_like(table: Table, name: str, other: Table) -> Table:
    ours, theirs = table._metadata.labels, other._metadata.labels
    # A file's classes are coded among those that it holds, which may be only some.
    other = uncoded(other) if other._metadata.recoded else other
    if not ours:
        # The training labels may be the codes that `read_table` gave for these very classes.
        are_all = other._metadata.unencoded and len(theirs or ()) == _code_count(table)
        return other if are_all and _numbers_in(theirs) is None else _numbered(other, name)
    theirs, codes = other._metadata.labels, other.y
    if theirs is None and other.y is not None:
        if isinstance(ours[0], str | bytes) and table._metadata.unencoded is None:
            raise ValueError(
                f"The {name} have numbers as labels, and the training labels are such as "
                f"{ours[0]!r}. Give both alike."
            )
        values, places = np.unique(other.y, return_inverse=True)
        is_written = table._metadata.recoded or _is_target_column(table, other)
        if is_written or _are_as_written(ours, values.tolist(), name):
            theirs, codes = tuple(values.tolist()), places
    if theirs is None:
        return other
    if table._metadata.as_read is not None and isinstance(ours[0], str):
        theirs = columns.spelt_as(theirs, ours)
    if unknown := [each for each in theirs if each not in ours]:
        raise ValueError(
            f"The {name} have the label {unknown[0]!r}, and the table has no such row."
        )
    y = np.array([ours.index(each) for each in theirs], np.int32)[codes]
    return with_labels(other, y, table.classes, labels=ours)


def _is_target_column(table: Table, other: Table) -> bool:
    """Numbers under the target's own name are its values, and not the codes of its classes."""
    ours, theirs = table._metadata, other._metadata
    if [str(each).lower() for each in ours.labels or ()] == ["false", "true"]:
        return False  # as pandas reads those words
    is_named = ours.target is not None and str(theirs.target) == str(ours.target)
    return theirs.regression or (is_named and theirs.as_read is None)


def _code_count(table: Table) -> float:
    return table.domain.labels.high + 1 if table.domain.whole_labels else math.nan


def _numbers_in(labels: tuple | None) -> tuple | None:
    try:
        return tuple(
            float(each) if isinstance(each, str | bytes) else each for each in labels or ()
        )
    except ValueError:
        return None


def _numbered(other: Table, name: str) -> Table:
    """With the numbers that its classes stand for, beside training labels that are numbers."""
    if not (labels := other._metadata.labels):
        return other
    if (numbers := _numbers_in(labels)) is None:
        raise ValueError(
            f"The {name} have labels such as {labels[-1]!r}, and the training labels are numbers. "
            "Give both alike."
        )
    return uncoded(copied(other, _metadata=other._metadata.replace(labels=numbers)))


def _are_as_written(labels: tuple, values: list[float], name: str) -> bool:
    """Whether numbers are a file's own classes, such as 1 and 2, and not their codes 0 and 1."""
    if not set(values) <= set(labels) or all(labels.index(each) == each for each in values):
        return False
    if set(values) <= set(range(len(labels))):
        raise ValueError(
            f"The {name} have the labels {values}, which may be among the table's classes "
            f"{list(labels)} or their codes from 0. Give them as read_table does, or its select."
        )
    return True


def _joined(table: Table, name: str, other: Table) -> Contents:
    """The features of both as they were given, in the table's form."""
    first = table.domain.originals.contents or Contents(table.domain.originals.matrix)
    second = other._metadata.given(other.x) or Contents(as_rows(other.x))
    if first.value.shape[1:] != second.value.shape[1:]:
        raise ValueError(
            f"The {name} have features of shape {second.value.shape[1:]}, but the table's have "
            f"{first.value.shape[1:]}. Give both the same columns."
        )
    return first.followed_by(second)


def _originals_of_both(table: Table, name: str, other: Table) -> Originals:
    own, x, unencoded = table.domain.originals, None, None
    if isinstance(other.x, Held):
        contents = other.x.contents
    else:
        x = np.concatenate([own.matrix, as_rows(other.x)], dtype=np.float64)
        contents = own.contents and _joined(table, name, other)
    if own.unencoded is not None and other._metadata.unencoded is not None:
        unencoded = own.unencoded.followed_by(other._metadata.unencoded)
    y = None if own.y is None else np.concatenate([own.y, other.y])
    return Originals(x, y, own.weights, contents, unencoded, own.labels, place=own.place)


def _spanning(ours: Domain, theirs: Domain) -> Domain:
    def both(one: Range, other: Range) -> Range:
        return Range(min(one.low, other.low), max(one.high, other.high))

    return dataclasses.replace(
        ours,
        features=both(ours.features, theirs.features),
        feature_norm=max(ours.feature_norm, theirs.feature_norm),
        bits=ours.bits and theirs.bits,
        labels=both(ours.labels, theirs.labels),
        whole_labels=ours.whole_labels and theirs.whole_labels,
    )
