"""Refuses an experiment whose numbers would be wrong, and says what a reader of one must know."""

import collections
import contextlib
from collections.abc import Sequence

import jax
import numpy as np

from jaxstab.core.distribution import Distribution
from jaxstab.core.experiment import Experiment
from jaxstab.core.memo import memoized
from jaxstab.distributions.rows import all_bits
from jaxstab.distributions.table.table import Table, table_of, unit_count
from jaxstab.hosted.estimators import picks_by_position
from jaxstab.identity import source
from jaxstab.intake import choices
from jaxstab.intake.padding import is_users, learners_in
from jaxstab.intake.precision import lost_in_float32
from jaxstab.notes import Note, distinct
from jaxstab.tables.data import require_target_varies
from jaxstab.tracing import Scope, in_float32

IN_FLOAT64 = "This was computed in float64."
_CLASSES_NAMED = 12


def require_sound(experiment: Experiment) -> None:
    learner, domain = experiment.learner, experiment.domain
    name = type(learner).__name__
    if domain.weights and domain.weights.width and not learner.declaration.reads_weights:
        raise ValueError(
            f"The rows have weights, and {name} would train without them. Leave them out, or use a "
            "learner that takes them: an estimator with sample_weight, a fit function with a "
            "parameter `weights`, or a subclass that declares reads_weights=True."
        )
    if choices.caps_hinge(learner, experiment.loss):
        raise ValueError(
            f"{name} has no scores, so its hinge loss would be taken on predictions and never "
            "exceed 2, unlike that of the learner inside it. Give loss=ZeroOne() or Absolute()."
        )
    given = experiment.distribution
    may_be_one_hot = domain.classes and not given.domain.binary
    if may_be_one_hot and memoized(given, "one-hot", lambda: _is_one_hot(given)):
        raise ValueError(
            "The labels are one-hot, and each of their entries would be read as a label of its "
            "own. Give the numbers of the classes, as y.argmax(-1) does. If each entry is a "
            "separate yes or no, give the distribution classes=2."
        )
    if (table := table_of(experiment.distribution)) is not None:
        require_target_varies(table._metadata.as_read, table._metadata.target)
    if table is not None and table._metadata.narrowed:
        if picks_by_position([getattr(each, "estimator", None) for each in learners_in(learner)]):
            require_columns_in_place(experiment, "the estimator picks")
        if not source.read(learner, code=False).lasting:  # what it does with a row cannot be seen
            require_columns_in_place(experiment, "your own code may pick")
    takes_cells_as_values = domain.originals is None and not any(
        map(is_users, learners_in(learner))
    )
    if table is not None and table._metadata.unscreened and takes_cells_as_values:
        memoized(table, "screened", lambda: require_no_missing_codes(table))
    if table is experiment.distribution:
        _require_order_settled(experiment.distribution, experiment.n)  # type: ignore[arg-type]
    is_drawn = table is None  # a table's labels are made floats
    if is_drawn and choices.would_overflow(learner, domain, experiment.n):
        rows = jax.eval_shape(lambda: experiment.distribution.sample(jax.random.key(0), 1).dense())
        if rows.y is not None and rows.y.dtype.kind == "i" and rows.y.ndim == 1:
            raise ValueError(
                f"The labels are integers in {domain.labels}, and would reach your code as int32, "
                "in which their sums and squares wrap around. Draw them as floats, or if they name "
                "classes, give the distribution classes=."
            )


def with_cause_of_groups(error: ValueError, experiment: Experiment) -> ValueError:
    """A user who gave no groups must be told where they come from."""
    table = table_of(experiment.distribution)
    if table is not None and table.groups is not None and "groups" in str(error):
        for each in table._metadata.notes[:1]:
            error.add_note(each)
    return error


def require_columns_in_place(experiment: Experiment, picker: str) -> None:
    """For code that may pick the features by their positions in the frame that was given."""
    if (table := table_of(experiment.distribution)) is not None and table._metadata.narrowed:
        raise ValueError(
            "An identifier or a date was taken out of the frame, so the columns that "
            f"{picker} by number, as x[:, 0] does, have moved. Take it out of x yourself: give an "
            "identifier that repeats as groups=, and dates as times=."
        )


def _is_one_hot(rows: Distribution) -> bool:
    y = getattr(table_of(rows), "y", None)
    with contextlib.suppress(Exception), Scope(code=object()).entered():  # a trial will say why
        if rows._is_users and jax.eval_shape(lambda: rows.sample(jax.random.key(0), 2).y).ndim > 1:
            y = rows._pilot()[1]  # type: ignore[index]
    return y is not None and y.ndim > 1 and all_bits(y) and bool((y.sum(-1) == 1).all())


def require_no_missing_codes(table: Table, trained: Table | None = None) -> None:
    """For new rows, whatever lies within the range of the `trained` rows is a value."""
    from jaxstab.tables.missing import refuse_far_out_codes

    about, y = table._metadata, choices.labelled_as_given(table).y
    if about.columns and isinstance(table.x, np.ndarray):
        refuse_far_out_codes(about.columns, table.x, None if trained is None else trained.x)
    if y is not None and y.ndim == 1:
        known = None if trained is None else choices.labelled_as_given(trained).y[:, None]
        refuse_far_out_codes([str(about.target or "y")], y[:, None], known)


def _require_order_settled(table: Table, n: int) -> None:
    dates, draws = table._metadata.dates, table.replace or n < unit_count(table)
    if table._windows is not None:
        table._windows.count(n)  # which refuses a window that nothing follows
    elif draws and dates and dates.dependence:
        raise ValueError(
            f"{dates.dependence} A random split would test between the rows that it trains on. If "
            "they are a series in time, give Table ordered=True, which trains on a window and "
            "tests on what follows. If they are independent after all, give Table ordered=False."
        )


def require_comparable(experiments: Sequence[Experiment]) -> None:
    """For experiments that are set side by side. A training loss can make classes of labels."""
    readings = collections.defaultdict(set)
    for each in experiments:
        table = table_of(each.distribution)
        given = (each.distribution if table is None else choices.labelled_as_given(table)).domain
        if not given.classes:
            readings[given.labels, type(each.loss)].add(each.domain.classes)
    for classes in (max(filter(None, each)) for each in readings.values() if len(each) > 1):
        raise ValueError(
            "One learner reads the labels as classes and another as regression targets, so the "
            f"same loss means two things. Give the distribution classes={classes}."
        )


def notes(experiment: Experiment) -> list[Note]:
    """How the rows were read comes first."""
    table = table_of(experiment.distribution)
    found = []
    if table is not None:
        found = [*on_time(experiment), *table._metadata.notes, _classes_named(experiment)]
    if why := experiment._defaults.why_float64:
        found.append(f"{IN_FLOAT64} {why}")
    elif in_float32(experiment.dtype) and not experiment._defaults.dtype:
        lost = lost_in_float32(experiment)
        found.append(lost and Note(f"{lost} Leave dtype out, to compute in float64.", UserWarning))
    return distinct(
        [*found, *experiment.learner.declaration.notes(experiment.domain, experiment.n)]
    )


def on_time(experiment: Experiment) -> list[str | None]:
    """For an experiment on a table. If it is ordered: how it is dealt, and what intervals cover."""
    table = table_of(experiment.distribution)
    assert table is not None
    windows, dates, n = table._windows, table._metadata.dates, experiment.n
    if windows is None or table is not experiment.distribution or n == unit_count(table):
        return [dates and dates.dependence]
    count, horizon = windows.count(n), windows.horizon(n)
    by = f" by {dates.column!r}" if dates and dates.times is not None else ""
    how = (
        f"The rows are in time order{by}. A trial trains on {n:,} in a row, and is tested and "
        "probed on those that follow. A row is replaced by the next after the window."
    )
    if count == 1:
        return [
            how,
            "Only one window fits, so every trial has the same rows, and no interval covers the "
            "chance in them. Lower n for more windows.",
        ]
    apart = 1 + (count - 1) // (n + horizon)
    return [
        how,
        f"Intervals are for the mean over this table's {count:,} windows, which overlap: only "
        f"{apart:,} would fit side by side with their test rows. For another stretch of time that "
        f"mean is uncertain by at least one trial's spread over √{apart}, however many trials run.",
    ]


def _classes_named(experiment: Experiment) -> str | None:
    labels = table_of(experiment.distribution)._metadata.labels  # type: ignore[union-attr]
    if not labels or not experiment.learner.declaration.predicts:
        return None
    if len(labels) == 2:
        return f"Probabilities are of the class {labels[1]!r}, which counts as positive."
    listed = ", ".join(map(repr, labels[:_CLASSES_NAMED])) + ", …" * (len(labels) > _CLASSES_NAMED)
    return f"A prediction holds the probability of each class, in the order {listed}."
