"""The ways in which an experiment may not do what its author takes it to, seen before it runs."""

import collections
import math
from collections.abc import Sequence

import jax
import numpy as np

from jaxstab.core.declarations import PenalisedMinimum
from jaxstab.core.experiment import Experiment, is_default
from jaxstab.identity.computation import cache_key
from jaxstab.losses import Hinge
from jaxstab.tracing import in_float32

_MOST_CODES = 100
_FEWEST_STEPS = 8  # of float32, in the widest effect that one of n labels can have on their mean


def of_experiment(experiment: Experiment) -> list[str]:
    found = [_weights_ignored(experiment), _codes_as_amounts(experiment)]
    found += [_empty_class(experiment), _wrapping_labels(experiment), _capped_loss(experiment)]
    if in_float32(experiment.dtype):
        found += [experiment.distribution.float32_caveat, _lost_direction(experiment)]
        found.append(_beyond_squares(experiment))
    return [each for each in found if each]


def of_several(experiments: Sequence[Experiment]) -> list[str]:
    """For experiments that are set side by side. A training loss can make classes of labels."""
    readings = collections.defaultdict(set)
    for each in experiments:
        if not each.distribution.domain.classes and each.distribution.domain.whole_labels:
            readings[each.distribution.domain, type(each.loss)].add(each.domain.classes)
    mixed = [max(filter(None, each)) for each in readings.values() if len(each) > 1]
    return [
        "One learner reads the labels as classes and another as amounts, so the same loss means "
        f"two things. Give the distribution classes={classes}."
        for classes in mixed[:1]
    ]


def of_one_row(experiment: Experiment) -> list[str]:
    """For whatever measures the effect of changing a row."""
    (low, high), n = experiment.domain.labels, experiment.n
    if not in_float32(experiment.dtype) or experiment.domain.classes:
        return []
    if not 0 < high - low < max(abs(low), abs(high)) / 4:  # far from 0, for their spread
        return []
    if (high - low) / n > _FEWEST_STEPS * np.spacing(np.float32(max(-low, high))):
        return []
    return [
        f"The labels vary by only {high - low:.3g} around {low:.6g}, so float32 cannot resolve the "
        'effect of one row. Subtract their mean, or give the Experiment dtype="float64".'
    ]


def _weights_ignored(experiment: Experiment) -> str | None:
    if not experiment.domain.weights or experiment.learner.declaration.reads_weights:
        return None
    return (
        f"The rows have weights, and {type(experiment.learner).__name__} does not declare that "
        "it trains on them; its losses and changes are weighted in any case. If it does read them, "
        "declare reads_weights=True, or give a fit function a parameter `weights`."
    )


def _codes_as_amounts(experiment: Experiment) -> str | None:
    domain = experiment.domain
    unsaid = is_default(experiment.loss) and experiment.learner.declaration.training_loss is None
    if not unsaid or domain.classes or not domain.whole_labels:
        return None
    if not (domain.labels.low <= 1 < domain.labels.high < _MOST_CODES):
        return None
    return (
        f"The labels are whole numbers in {domain.labels}, and are scored as amounts. If they name "
        f"classes, give the distribution classes={int(domain.labels.high) + 1}. If they are "
        "amounts, say so with loss=Absolute() or loss=Squared()."
    )


def _empty_class(experiment: Experiment) -> str | None:
    domain = experiment.domain
    if not domain.classes or experiment.distribution.domain.classes or domain.labels.low < 1:
        return None
    return (
        f"The labels lie in {domain.labels}, and classes are counted from 0. So there are "
        f"{domain.classes} classes, though no row has the first. Subtract {domain.labels.low:g} "
        f"from the labels, or give the distribution classes={domain.classes} if that is meant."
    )


def _wrapping_labels(experiment: Experiment) -> str | None:
    """A user's own code is given whole labels as integers, since they may be class numbers."""
    largest, learner = max(map(abs, experiment.domain.labels)), experiment.learner
    if experiment.domain.classes or not 2**31 <= experiment.n * largest**2 < math.inf:
        return None
    if learner.declaration.model_is_rows or not cache_key(learner, code=False).has_user_code:
        return None
    rows = jax.eval_shape(lambda: experiment.distribution.sample(jax.random.key(0), 1).dense())
    if rows.y is None or rows.y.dtype.kind != "i" or rows.y.ndim > 1:
        return None
    return (
        f"The labels are integers as large as {largest:,.0f}, and reach your code as int32, in "
        "which their sums and squares wrap around. If they are amounts, give them as floats."
    )


def _capped_loss(experiment: Experiment) -> str | None:
    declared = experiment.learner.declaration
    if declared.gives_scores or type(declared.training_loss) is not Hinge:
        return None
    if type(experiment.loss) is not Hinge:
        return None
    return (
        f"{type(experiment.learner).__name__} has no scores, so its hinge loss is taken on "
        "predictions and never exceeds 2, unlike that of the learner inside it. To set the two "
        "side by side, give both Experiments loss=ZeroOne() or loss=Absolute()."
    )


def _beyond_squares(experiment: Experiment) -> str | None:
    """Distances and squared errors must neither underflow nor overflow."""
    domain = experiment.domain
    for name, size in ("features", domain.feature_norm), ("labels", max(map(abs, domain.labels))):
        if 0 < size < 1e-15 or 1e18 < size < math.inf:
            return (
                f"The {name} are of size {size:.2g}, and float32 cannot hold their squares. "
                'Rescale them, or give the Experiment dtype="float64".'
            )
    return None


def _lost_direction(experiment: Experiment) -> str | None:
    """An exact solver uses every direction of the features, however faint, unless l2 damps it."""
    declared = experiment.learner.declaration
    solved = declared.dependence(experiment.domain, experiment.n)
    if not isinstance(solved, PenalisedMinimum):
        return None
    intercept = getattr(declared.hypotheses, "intercept", False)
    faintest = experiment.distribution.faint_direction(experiment.n, intercept)
    if faintest is None or solved.l2 > 1e4 * faintest**2:
        return None
    return (
        "Some combination of the features is too faint for float32 beside the others: columns "
        "nearly repeat one another, lie far from 0, or outnumber the rows on unlike scales. "
        'Standardize them, or give the Experiment dtype="float64".'
    )
