"""Keeps trials that an earlier release computed wrongly from being mixed with new ones."""

import jax

from jaxstab.adaptive import Analysis
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure
from jaxstab.distributions import Table
from jaxstab.learners import GD, Ridge, Sklearn
from jaxstab.losses import ZeroOne
from jaxstab.measures import (
    Churn,
    ExcessRisk,
    ParameterChange,
    Replicability,
    SampleChange,
    SeedChange,
)


def revision(experiment: Experiment, measures: tuple[Measure, ...]) -> int:
    """Part of a cell's name. It is 0 for a cell whose trials have always been the same."""
    clips = experiment.loss_caveat is not None  # its worst trials were once counted as failed
    compares = any(isinstance(each, Replicability | ParameterChange) for each in measures)
    drops_report = compares and isinstance(experiment.learner, Analysis)
    forgives_rounding = any(
        getattr(m, "tolerance", 0) for m in measures if isinstance(m, Replicability)
    )
    removes = any(change.removed_rows for each in measures for change in each.perturbations)
    keeps_masks = (
        removes
        and isinstance(learner := experiment.learner, GD)
        and bool(getattr(learner.model, "dropout", 0))
    )
    corrected = keeps_masks + clips + drops_report + forgives_rounding
    corrected += _breaks_ties(experiment, measures)
    return (
        experiment.learner.declaration.revision + corrected + _solves_uneven(experiment, measures)
    )


def _breaks_ties(experiment: Experiment, measures: tuple[Measure, ...]) -> bool:
    """An estimator's tied vote once went to the second class."""
    learner, counting = experiment.learner, Churn | SampleChange | SeedChange
    decides = isinstance(experiment.loss, ZeroOne) or any(isinstance(m, counting) for m in measures)
    votes = isinstance(learner, Sklearn) and hasattr(learner.estimator, "predict_proba")
    return decides and votes and experiment.domain.binary


def _solves_uneven(experiment: Experiment, measures: tuple[Measure, ...]) -> bool:
    table, solvers = experiment.distribution, Ridge | ExcessRisk
    parts = jax.tree.leaves((experiment.learner, measures), lambda part: isinstance(part, solvers))
    if not isinstance(table, Table) or not any(isinstance(part, solvers) for part in parts):
        return False
    return any(found and found.uneven for found in map(table._spectrum, (False, True)))
