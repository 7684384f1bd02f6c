"""`refit`."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.data import row_count
from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss
from jaxstab.designs import Blocks, Bootstrap, Design, Halves
from jaxstab.distributions import Table
from jaxstab.distributions.table.table import all_rows, unit_count
from jaxstab.engine import hardware
from jaxstab.engine.executor import check_options
from jaxstab.engine.progress import Progress
from jaxstab.engine.resolution import OVERFLOW, gives_huge, may_overflow, unresolved_effect
from jaxstab.hosted.contents import Held
from jaxstab.hosted.estimators import mixes_columns
from jaxstab.hosted.originals import as_rows
from jaxstab.identity.digests import digest
from jaxstab.identity.settings import SEMANTICS, Settings
from jaxstab.intake import choices
from jaxstab.intake.rows import as_table, as_whole_table, with_new_rows
from jaxstab.learners.host.learner import HostLearner
from jaxstab.losses import ZeroOne
from jaxstab.measures.score import gives_probabilities
from jaxstab.notes import Note
from jaxstab.questions.refits.record import Places, Setup
from jaxstab.questions.refits.refits import Refits, checked_trials, collected
from jaxstab.questions.refits.source import Source
from jaxstab.questions.refits.task import Selected
from jaxstab.results.display import brief
from jaxstab.tracing import Scope

_REFITS_READ = 8


def refit(
    learner: Learner,
    table: Any,
    design: Design | None = None,
    trials: int = 1000,
    seed: int = 0,
    *,
    at: Any = None,
    loss: Loss | None = None,
    level: float = 0.95,
    memory: float = 400e6,
    resume: Refits | None = None,
    dtype: str | None = None,
    batch_size: int | None = None,
    devices: hardware.Devices = None,
    progress: Progress = None,
    client: Any = None,
) -> Refits:
    """Fit a learner on many samples of one table, to ask about its rows, points and features.

    Args:
        learner: Any learner. Its preprocessing is fitted again each time.
        table: A `Table`, what `read_table` returns, or the pair (x, y).
        design: How each sample is drawn. By default `designs.Bootstrap()`.
        trials: The number of refits.
        seed: From 0 to 2⁶⁴ − 1. It fixes every draw.
        at: The points to predict: x, the pair (x, y), or any form of table. Columns are matched by
            name. By default the table's rows.
        loss: What scores a prediction. By default `ZeroOne()` for classes, and otherwise the
            learner's training loss or else `Squared()`.
        level: The confidence level of each interval.
        memory: The bytes that the matrices of counts and predictions may take. Beyond that the
            first refits are kept, and sums over all.
        resume: Refits of the same call, perhaps loaded from a file. Only the rest are computed,
            unless a note says why all must be.
        dtype: As for `Experiment`.
        batch_size: Trials computed side by side. By default it suits the device.
        devices: JAX devices, or a platform such as "cpu". By default all local ones.
        progress: True, False, or a function of (done, total). By default a long run shows it.
        client: A `distributed.Client`, or a scheduler's address, to refit on its workers. Refits
            that are needed after a client has closed are computed here.

    Returns:
        `Refits`, whose methods read the fits: `instability`, `optimism`, `memorization`,
        `out_of_bag`, `banzhaf`, `influence`, `membership`, `selection` and `seed_variance`.

    Raises:
        Interrupted: On Ctrl-C, with the refits that had finished.

    Examples:
        Between bootstrap samples, a mean of 20 labels with 5 ones moves by 0.076 on average.

        >>> fits = js.refit(js.learners.Mean(), (np.zeros(20), np.arange(20) < 5), trials=1000)
        >>> point = fits.instability().iloc[0]
        >>> round(float(point.prediction), 4), bool(abs(point.mape - 0.076) < 0.005)
        (0.25, True)
    """
    checks.instance("learner", learner, Learner, "Lasso(0.1) or Sklearn(estimator)")
    design = Bootstrap() if design is None else design
    checks.instance("design", design, Design, "designs.Bootstrap()")
    trials = checked_trials(trials, design.refits_per_draw)
    seed, level = random.checked_seed(seed), checks.real_number("level", level, above=0, below=1)
    memory = memory if memory == math.inf else checks.real_number("memory", memory, least=0)
    check_options(batch_size, devices, client)
    source, table = source_of(learner, table, design, at, loss, dtype)
    where = {"batch_size": batch_size, "devices": devices, "progress": progress}
    source = dataclasses.replace(source, seed=seed, client=client, **where)  # type: ignore[arg-type]
    if resume is not None:
        checks.instance("resume", resume, Refits, "what refit gave, or js.load read")
        if (why := _unresolved(resume, source)) and resume._setup.whole.predictions.itemsize == 8:  # type: ignore[union-attr]
            source = source.in_float64(why)
        elif source.task.experiment.may_widen and any(OVERFLOW in each for each in resume.notes):
            source = source.in_float64(OVERFLOW)
    if resume is None:
        source.begin(trials)
    setup = setup_of(source, design, table, level)
    if resume is not None and (why := _outdated(resume, source)):
        source.note([Note(f"The refits in resume are computed again: {why}.", UserWarning)])
        resume = None
    if resume is not None:
        _require_same(resume, source)
    refits = collected(setup, source, trials, memory, resume)
    if why := _unresolved(refits, source) or overflowed(refits, source):
        source = source.in_float64(why)
        refits = collected(setup_of(source, design, table, level), source, trials, memory, None)
    source.note([refits.failures])
    return refits


def source_of(
    learner: Learner,
    table: Any,
    design: Design,
    at: Any = None,
    loss: Loss | None = None,
    dtype: str | None = None,
) -> tuple[Source, Table]:
    """What computes the refits, and the table as the learner takes it."""
    given = (as_whole_table if isinstance(design, Blocks) else as_table)(table, "table")
    learner, table, usual = choices.choose(learner, given, row_count(given.x), loss)
    loss = loss or choices.refit_loss(learner, table, usual)
    points, labelled = None, True
    if at is not None:
        points = as_table(at, "at", new=True)
        labelled = points.y is not None or table.y is None
        classes = choices.interpreted(table.domain, learner, loss).classes
        table, points = with_new_rows(table, points, "points", classes, scored=labelled)
    return Source.of(learner, table, design, points, labelled, loss, dtype), table


def setup_of(source: Source, design: Design, table: Table, level: float) -> Setup:
    experiment, whole, at = source.task.experiment, source.whole_fit(), source.task.points
    hits, (low, high) = type(experiment.loss) is ZeroOne, experiment.loss_range
    scoring = f", loss {brief(experiment.loss)}" if whole.scores is not None else ""
    trained = f"{brief(experiment.learner)} on {row_count(table.x):,} rows"
    if table.groups is not None:
        trained += f" in {unit_count(table):,} groups"
    return Setup(
        heading=f"{trained}, {brief(design)}{scoring}",
        design=type(design).__name__,
        halved=isinstance(design, Halves) or getattr(design, "share", None) == 0.5,
        seed=source.seed,
        level=level,
        rows=_places(table),
        at=None if at is None else _places(at, source.task.labelled),
        features=_feature_names(table, source.whole.experiment, whole.selected),
        classes=experiment.domain.classes,
        labels=_class_names(table),
        limits=(0.0, 1.0) if hits else (-high, -low),
        loss=None if hits else brief(experiment.loss),
        decides=experiment.learner.declaration.decides,
        whole=whole,
        name=_names(source)[0],
        keeps_logits=source.task.keeps_logits,
        lacks_probabilities=experiment.domain.binary and not gives_probabilities(experiment),
    )


def _unresolved(refits: Refits, source: Source) -> str | None:
    """A sentence, if no dtype was chosen and another sample moves predictions by rounding alone."""
    experiment, head = source.task.experiment, refits._record.head
    if not experiment.may_widen or experiment.domain.classes or head.predictions is None:
        return None
    said = head.predictions[np.flatnonzero(~head.failed)[:_REFITS_READ]]
    if len(said) < 2 or refits._setup.design == "Seeds":
        return None
    return unresolved_effect(experiment, np.abs(np.diff(said, axis=0)).mean(dtype=float)[None])


def overflowed(refits: Refits, source: Source) -> str | None:
    """A sentence, if the first refit that failed is only too large for float32."""
    if not may_overflow(source.task.experiment) or source.failures.text():
        return None
    if not len(failed := np.flatnonzero(refits.failed)):
        return None
    wide = dataclasses.replace(source, quiet=True, batch_size=None, client=None)
    first = int(failed[0])
    is_huge = gives_huge(lambda: [*wide.in_float64(OVERFLOW).chunks(first, first + 1)])
    return OVERFLOW if is_huge else None


def _class_names(table: Table) -> tuple[str | int | float, ...] | None:
    labels = table._metadata.labels
    return labels and tuple(e if isinstance(e, str | int | float) else str(e) for e in labels)


def _places(table: Table, labelled: bool = True) -> Places:
    import pandas as pd

    index = table._metadata.index
    index = pd.RangeIndex(row_count(table.x)) if index is None else index
    names = table._metadata.group_labels
    return Places(index, table.y if labelled else None, table.weights, table.groups, names)


def _feature_names(
    table: Table, experiment: Experiment, selected: Selected | None
) -> tuple[str, ...]:
    """An array's entries are taken for the table's columns, unless a step may have moved those."""
    if selected is None:
        return ()
    width, learner = selected.mask.shape[1], experiment.learner
    if isinstance(learner, HostLearner) and not selected.by_name[0]:
        with Scope(experiment.dtype).entered():
            rows = all_rows(experiment.distribution.table).within(experiment.domain)  # type: ignore[attr-defined]
            if labels := learner._summary_labels(rows, width):
                return labels
    own = table.x.contents.width if isinstance(table.x, Held) else as_rows(table.x).shape[1]
    names = table._metadata.columns or tuple(f"x{place}" for place in range(own))
    moved = not selected.by_name[0] and mixes_columns(getattr(learner, "estimator", None))
    return names if len(names) == width and not moved else tuple(f"entry {i}" for i in range(width))


def _revision(source: Source) -> int:
    experiment = source.task.experiment
    declared = experiment.learner.declaration
    return declared.revision + declared.further_revision(experiment.domain, experiment.loss, False)


def _names(source: Source) -> tuple[str, str]:
    """That of these refits, and the one that release 0.2.0 saved for the same call."""
    call = [Settings()(source.task), source.seed]
    return digest([*call, SEMANTICS, _revision(source)]), digest(call)


def _outdated(earlier: Refits, source: Source) -> str | None:
    """Why refits of the same call may not be those that it gives now."""
    name, former = _names(source)
    if earlier._setup.name in (name, former) and earlier._record.provisional:
        return "some ran out of time or memory, or were killed"
    if earlier._setup.name != former:
        return None
    if _revision(source):
        return "they are from jaxstab 0.2.0, and this learner has been corrected since"
    if (earlier.failed & np.isnan(earlier._record.utility)).any():
        return "they are from jaxstab 0.2.0, which took some sound fits for failures"
    if earlier._record.sums is not None and earlier._setup.classes == 2:
        return "they are from jaxstab 0.2.0, whose sums count a tied vote for the other class"
    return None


def _require_same(earlier: Refits, source: Source) -> None:
    """Settings do not name a user's code, so the first refit is computed again as well."""
    if earlier._setup.name in _names(source):
        here = dataclasses.replace(source, batch_size=None, client=None, quiet=True)
        first = next(here.chunks(0, 1))
        ours, theirs = (
            jax.tree.leaves(each._replace(logits=None)) for each in (first, earlier._record.head)
        )
        if len(ours) == len(theirs) and all(map(_close, ours, theirs)):
            return
    raise ValueError(
        "resume holds other refits than this call gives. Pass the same learner, table, design, "
        "seed, at, loss and dtype, or leave resume out."
    )


def _close(new: np.ndarray, old: np.ndarray) -> bool:
    if new.dtype.kind != "f":  # rounding can flip a decision, and the floats show more
        return new[0].shape == old[0].shape
    size = np.nan_to_num(np.abs(old[0])).max()
    return np.allclose(new[0], old[0], rtol=0, atol=1e-3 * size, equal_nan=True)
