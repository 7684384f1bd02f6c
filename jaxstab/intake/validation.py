"""Refuses an experiment whose numbers would be wrong, and says what a reader of one must know."""

import collections
from collections.abc import Sequence

import jax

from jaxstab.core.experiment import Experiment
from jaxstab.distributions.table.table import table_of
from jaxstab.hosted.estimators import picks_by_position
from jaxstab.intake import choices
from jaxstab.intake.padding import learners_in
from jaxstab.intake.precision import lost_in_float32
from jaxstab.notes import Note, distinct
from jaxstab.tracing import in_float32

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
    table = table_of(experiment.distribution)
    given = [getattr(each, "estimator", None) for each in learners_in(learner)]
    if table is not None and table._metadata.narrowed and picks_by_position(given):
        raise ValueError(
            "An identifier was taken out of the frame, so the columns that the estimator picks by "
            "number have moved. Pick them by name, or take the identifier out of x yourself and "
            "give it as groups= if it repeats."
        )
    is_drawn = table is None  # a table's labels are made floats
    if is_drawn and choices.would_overflow(learner, domain, experiment.n):
        rows = jax.eval_shape(lambda: experiment.distribution.sample(jax.random.key(0), 1).dense())
        if rows.y is not None and rows.y.dtype.kind == "i" and rows.y.ndim == 1:
            raise ValueError(
                f"The labels are integers in {domain.labels}, and would reach your code as int32, "
                "in which their sums and squares wrap around. Draw them as floats, or if they name "
                "classes, give the distribution classes=."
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
    found = [] if table is None else [*table._metadata.notes, _classes_named(experiment)]
    if why := experiment._defaults.why_float64:
        found.append(f"{IN_FLOAT64} {why}")
    elif in_float32(experiment.dtype) and not experiment._defaults.dtype:
        lost = lost_in_float32(experiment)
        found.append(lost and Note(f"{lost} Leave dtype out, to compute in float64.", UserWarning))
    return distinct(
        [*found, *experiment.learner.declaration.notes(experiment.domain, experiment.n)]
    )


def _classes_named(experiment: Experiment) -> str | None:
    labels = table_of(experiment.distribution)._metadata.labels  # type: ignore[union-attr]
    if not labels or not experiment.learner.declaration.predicts:
        return None
    if len(labels) == 2:
        return f"Probabilities are of the class {labels[1]!r}, which counts as positive."
    listed = ", ".join(map(repr, labels[:_CLASSES_NAMED])) + ", …" * (len(labels) > _CLASSES_NAMED)
    return f"A prediction holds the probability of each class, in the order {listed}."
