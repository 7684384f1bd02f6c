"""What float32 would lose of an experiment's rows, as far as that shows before any trial."""

import math

from jaxstab.bounds.kernels import KernelModels
from jaxstab.core.declarations import PenalisedMinimum
from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import Learner
from jaxstab.core.memo import memoized
from jaxstab.distributions.table.precision import coarse_column
from jaxstab.distributions.table.table import Table, is_own, table_of
from jaxstab.hosted.contents import Held
from jaxstab.intake.padding import learners_in
from jaxstab.learners.linear.lasso import Lasso
from jaxstab.losses import Logistic


def lost_in_float32(experiment: Experiment) -> str | None:
    """A sentence on the first thing that is lost, if anything is."""
    if (table := table_of(experiment.distribution)) is not None:
        originals = table.domain.originals  # a learner on the host gets the features' own digits
        if found := rounded_column(table, originals is None or originals.place != "host"):
            return found
    reasons = (_ill_conditioned(experiment, each) for each in learners_in(experiment.learner))
    return _beyond_squares(experiment) or next(filter(None, reasons), None)


def rounded_column(table: Table, features: bool = True) -> str | None:
    """A sentence on the first column that float32 rounds coarsely, among the labels too."""
    x = table.x if features and not isinstance(table.x, Held) else None
    return memoized(table, ("rounded", features), lambda: coarse_column(x, table.y))


def _beyond_squares(experiment: Experiment) -> str | None:
    """Distances and squared errors must neither underflow nor overflow."""
    domain = experiment.domain
    for name, size in ("features", domain.feature_norm), ("labels", max(map(abs, domain.labels))):
        if 0 < size < 1e-15 or 1e18 < size < math.inf:
            return f"The {name} are of size {size:.2g}, and float32 cannot hold their squares."
    return None


def _ill_conditioned(experiment: Experiment, learner: Learner) -> str | None:
    """An exact solver uses every direction of the features, however small, unless l2 damps it."""
    if isinstance(learner, Lasso):
        return _weak_lasso(experiment, learner)
    declared = learner.declaration
    is_kernel = isinstance(declared.hypotheses, KernelModels)
    is_logistic = isinstance(declared.training_loss, Logistic)
    is_multinomial = is_logistic and experiment.domain.multiclass
    if not (is_kernel or is_multinomial or is_own(experiment.distribution)):
        return None
    solved = declared.dependence(experiment.domain, experiment.n)
    if not isinstance(solved, PenalisedMinimum):
        return None
    if is_kernel:  # whose coefficients reach a norm of 2/(l2·√n) times the labels, and cancel
        is_weak = solved.l2 * math.sqrt(experiment.n) < 1e-3
        return "The penalty is too weak for a kernel's matrix in float32." if is_weak else None
    # Only the penalty holds a class that stands apart, against the rounding of those that overlap.
    norm = experiment.domain.feature_norm
    if is_multinomial and solved.l2 < 1e-7 * (norm**2 if norm < math.inf else 1):
        return "The penalty is too weak beside the features' size for many classes in float32."
    intercept = getattr(declared.hypotheses, "intercept", False)
    # Along columns that repeat one another, Newton's method has no curvature but the penalty's.
    found = experiment.distribution._spectrum(intercept)
    if is_logistic and found and solved.l2 < 1e-6 * found.repeated**2:
        return "The penalty is too weak for float32, beside columns that repeat one another."
    smallest = experiment.distribution.smallest_singular_value(experiment.n, intercept)
    if smallest is None or solved.l2 > 1e4 * smallest**2:
        return None
    return (
        "The features are too ill-conditioned for float32: columns nearly repeat one another, lie "
        "far from 0, or outnumber the rows on unlike scales."
    )


def _weak_lasso(experiment: Experiment, lasso: Lasso) -> str | None:
    """Where many models fit a sample alike, only the penalty's slope chooses among them."""
    source, width = experiment.distribution, experiment.domain.targets.width
    half = experiment.n // 2  # about the fewest distinct rows, which as many columns can fit
    if found := source._spectrum(bool(lasso.intercept)):
        size = max(found.repeated, found.sizes[half:].max(initial=0))
        width = width if width < math.inf else source._label_width()
    else:  # a built-in law, whose features and noise have sizes of about 1
        size, width = float(getattr(source, "d", 0) > half), 5
    if lasso.l1 < 1e-4 * size * width and lasso.l2 < 1e-3 * size**2:
        return "The penalty is too weak for float32 to choose among columns that fit alike."
    return None
