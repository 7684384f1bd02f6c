"""An experiment: a learner, a distribution, a sample size and a loss."""

import dataclasses
import math
from typing import Any, Self

import equinox as eqx
import numpy as np

from jaxstab import checks
from jaxstab.core import sizes
from jaxstab.core.declarations import LinearModels
from jaxstab.core.distribution import Distribution, RiskFormula
from jaxstab.core.domain import Domain, Range
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss, NoLoss
from jaxstab.core.memo import Memoizing, copied, memoized
from jaxstab.core.overrides import has_users_class
from jaxstab.identity import source
from jaxstab.identity.digests import Digested
from jaxstab.notes import Note
from jaxstab.tracing import DTYPES, Scope, current, in_float32

MOST_ROWS = 2**31 - 1


@dataclasses.dataclass(frozen=True, eq=False)
class Defaults(Digested):
    """What the user left to the intake. No trial reads it, so it names no program and no cell.

    Attributes:
        loss: Whether no loss was chosen.
        dtype: If no dtype was, the very string that the experiment holds. `dataclasses.replace`
            passes that object back, which tells it from an equal one that the user gives.
        learner: The learner as it was given, if the intake has given it an intercept.
        why_float64: What float32 would have lost, if the intake has chosen float64.
    """

    loss: bool = False
    dtype: str | None = None
    learner: Learner | None = None
    why_float64: str | None = None

    @property
    def digest(self) -> str:
        return ""


class Experiment(Memoizing):
    """Train `learner` on n rows drawn from `distribution`, and score it with `loss`.

    It only says what is studied. `run` and the other questions draw the trials.

    Args:
        learner: The algorithm under study.
        distribution: Where its rows come from. (x, y), or what `read_table` returns, is a `Table`.
        n: The number of training rows, or of groups if the distribution has them.
        loss: By default the learner's training loss, or else `Absolute()`. Rows without labels have
            no loss unless one is given.
        blow_up: A training by steps has diverged, and its trial fails, if a parameter exceeds this
            multiple of the largest value in its sample. With `math.inf` it must be infinite.
        dtype: "float32" or "float64", to draw, fit and measure in. By default float32, or float64
            where that cannot resolve the data or the effect. It changes no setting of JAX outside
            the trials, and a seed draws the same rows in both, to rounding.

    Examples:
        >>> learner = js.learners.LogisticRegression(l2=0.1)
        >>> experiment = js.Experiment(learner, js.distributions.GaussianClasses(2), n=100)
        >>> experiment.loss
        Logistic()
    """

    learner: Learner
    distribution: Distribution
    n: int = eqx.field(static=True)
    loss: Loss
    blow_up: float = eqx.field(repr=False)
    dtype: str = eqx.field(default="float32", static=True)
    # An argument of the constructor, so that `dataclasses.replace` keeps it.
    _defaults: Defaults = eqx.field(
        default=Defaults(), static=True, repr=False, metadata={"named": False}
    )

    def __init__(
        self,
        learner: Learner,
        distribution: Distribution,
        n: int,
        loss: Loss | None = None,
        *,
        blow_up: float = 1e6,
        dtype: Any = None,
        _defaults: Defaults | None = None,
    ) -> None:
        # The intake knows tables, losses and learners, all of which build on this module.
        from jaxstab.intake import choices, precision, rows, validation

        checks.instance(
            "learner",
            learner,
            Learner,
            "KNN(5), Sklearn(estimator) or from_functions(fit, predict)",
        )
        distribution, earlier = rows.as_distribution(distribution), _defaults or Defaults()
        if earlier.loss and eqx.tree_equal(loss, choices.default_loss(learner, distribution)):
            loss = None
        dtype = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else dtype
        why = earlier.why_float64 if dtype == "float64" else None
        is_open = dtype is None or dtype is earlier.dtype
        self.dtype = checks.one_of("dtype", "float32" if dtype is None else dtype, DTYPES)
        self.n = checks.whole_number("n", n)
        self.learner, self.distribution, self.loss = choices.choose(
            learner, distribution, self.n, loss
        )
        self.blow_up = (
            blow_up if blow_up == math.inf else checks.real_number("blow_up", blow_up, least=1)
        )
        given = learner if learner is not self.learner else None
        if given is None and earlier.learner is not None:
            again, _, _ = choices.choose(earlier.learner, distribution, self.n, self.loss)
            given = earlier.learner if eqx.tree_equal(again, learner) else None
        self._defaults = Defaults(loss is None, self.dtype if is_open else None, given, why)
        try:
            self._require_possible()
        except ValueError as error:
            raise validation.with_cause_of_groups(error, self) from None
        validation.require_sound(self)
        if self.may_widen and (why := precision.lost_in_float32(self)):
            self.dtype = "float64"
            self._defaults = dataclasses.replace(self._defaults, why_float64=why)
        if is_open:
            self.dtype = "".join(self.dtype)  # a new object, which no literal is
            self._defaults = dataclasses.replace(self._defaults, dtype=self.dtype)

    def _require_possible(self) -> None:
        self.require_rows(self.n, "The training sample")
        if self.n > MOST_ROWS:
            raise ValueError(
                f"n = {self.n:,} is too large for memory: a trial holds at most {MOST_ROWS:,} rows."
            )
        declared = self.learner.declaration
        needs_labels = declared.needs_labels or self.loss.needs_labels
        if needs_labels and not self.distribution.domain.labelled:
            culprit = self.learner if declared.needs_labels else self.loss
            raise ValueError(
                f"{type(culprit).__name__} needs labels, and these rows have none. Give y, or use "
                "learners.from_functions and losses.from_function, whose y is then None."
            )
        self.require_trainable(self.n)

    @property
    def domain(self) -> Domain:
        """The distribution's domain, with its labels as the losses read them."""
        from jaxstab.intake.choices import interpreted

        # A user's class may read a global, which can change between two runs.
        is_ours = type(self.distribution).__module__.startswith("jaxstab.")
        return memoized(
            self,
            "domain" if is_ours else repr(self.distribution.domain),
            lambda: interpreted(self.distribution._as_drawn(), self.learner, self.loss),
        )

    @property
    def may_widen(self) -> bool:
        """Whether it computes in float32 only for want of a reason not to."""
        return bool(self._defaults.dtype) and in_float32(self.dtype)

    def in_float64(self, why: str) -> Self:
        """The same in float64, with a sentence on what float32 would lose."""
        dtype = "float64"
        left_open = self._defaults.dtype and dtype
        defaults = dataclasses.replace(self._defaults, dtype=left_open, why_float64=why)
        return dataclasses.replace(self, dtype=dtype, _defaults=defaults)

    def for_any_table(self) -> Self:
        """To be traced, with one key for all tables of a shape. Its notes and bounds are void.

        A user's class may read anything of the domain, and so keeps it. Functions get only arrays.
        """
        general = self.distribution._without_values(self.domain.classes)
        if general is self.distribution or has_users_class(self):
            return self
        return copied(self, distribution=general)

    def as_given(self) -> dict[str, Any]:
        """The arguments that build it, with all that was left to the intake left open again."""
        # `eqx.tree_at` changes a field without the constructor, which sees what still holds.
        defaults = memoized(self, "defaults", lambda: dataclasses.replace(self)._defaults)
        return {
            "learner": defaults.learner or self.learner,
            "distribution": self.distribution,
            "n": self.n,
            "loss": None if defaults.loss else self.loss,
            "blow_up": self.blow_up,
            "dtype": None if defaults.dtype else self.dtype,
        }

    def notes(self) -> list[Note]:
        """What a reader of any result on it must know."""
        from jaxstab.intake import validation

        return validation.notes(self)

    @property
    def prediction_range(self) -> Range:
        """The range that the learner declares, or else the range of what it is to predict.

        It shapes intervals only. Exact risks and theorems use declared ranges alone.
        """
        declared, domain = self.learner.declaration, self.domain
        predictions = declared.prediction_range(domain)
        if math.isinf(predictions.width) and declared.training_loss is None:
            return domain.targets
        return predictions

    @property
    def loss_range(self) -> Range:
        declared, domain = self.learner.declaration, self.domain
        if isinstance(models := declared.hypotheses, LinearModels) and not domain.multiclass:
            reach = declared.largest_norm() * math.hypot(domain.feature_norm, models.intercept)
            if reach < math.inf and self.loss.reads_scores == models.loss.reads_scores:
                return self.loss.score_range(Range(-reach, reach), domain)
        return self.loss.range(self.prediction_range, domain)

    @property
    def risk_formula(self) -> RiskFormula | None:
        return self.distribution.risk_formula(self.learner, self.loss)

    @property
    def has_loss(self) -> bool:
        return not isinstance(self.loss, NoLoss)

    def spare_rows(self, wanted: int, used: int) -> int:
        """How many of `wanted` further rows a trial can draw, once it has drawn `used`."""
        capacity = self.distribution.capacity
        if capacity is None:
            return wanted
        return sizes.smaller(wanted, sizes.larger(capacity - used, 0))  # type: ignore[return-value]

    def require_trainable(self, n: int) -> None:
        """Raise `ValueError` if the learner cannot train on every sample of size n."""
        if self.domain.padded:
            require_skipping(self.learner, "The groups differ in size")
        fewest, _ = self.distribution.lengths(n)
        try:
            self.learner.declaration.check(self.domain, fewest)
        except ValueError as error:
            if not self.domain.grouped:
                raise
            raise ValueError(f"{n:,} groups can hold as few as {fewest:,} rows. {error}") from None

    def require_rows(self, needed: int, purpose: str) -> None:
        capacity = self.distribution.capacity
        if capacity is not None and sizes.least(needed) > capacity:
            raise ValueError(
                f"{purpose} needs {needed:,} distinct {self.distribution.domain.unit}s at n = "
                f"{self.n:,}, but the table has {capacity:,}. Lower n, or draw with replacement "
                "(replace=True)."
            )
        self.distribution._require_beside(self.n, needed, purpose)

    def require_predictions(self, purpose: str, *, compared: bool = True) -> None:
        """Raise `ValueError` unless it predicts numbers, which two fits must mean alike."""
        if not self.learner.declaration.predicts:
            raise ValueError(
                f"{purpose} needs predictions, and {type(self.learner).__name__} makes none. "
                "Use Replicability() or ParameterChange(), which compare its answers."
            )
        if self.learner.declaration.clusters:
            raise ValueError(
                f"{purpose} would read the number of a cluster as a quantity, and that number is "
                "arbitrary: two fits can find the same groups and number them differently. Give "
                'distance="partition" to SampleChange, SeedChange, Churn or Replicability.'
            )
        if compared and self.learner.declaration.components:
            raise ValueError(
                f"{purpose} would compare components, whose signs and order are arbitrary: two "
                "fits can find the same ones and seem to differ. Give summary=lambda fitted: "
                'fitted.components_, and use ParameterChange(distance="subspace").'
            )

    def require_columns_in_place(self, picker: str) -> None:
        """Raise `ValueError` if the intake has taken columns out of a frame."""
        from jaxstab.intake import validation

        validation.require_columns_in_place(self, picker)

    def require_loss(self, purpose: str) -> None:
        self.require_predictions(purpose, compared=False)
        if not self.has_loss:
            raise ValueError(
                f"{purpose} needs a loss, and these rows have no labels. Give y, or give the "
                "Experiment a loss=losses.from_function(f), whose y is then None."
            )

    def _further_settings(self) -> dict[str, Any]:
        """What names a stored cell, beside the fields."""
        domain, settings = self.distribution.domain, dict[str, Any]()
        if domain.originals is not None:  # all else that the host sees of a table
            settings |= domain.originals.settings(source.read(self.learner).words)
        if getattr(self.distribution, "stratify", False):
            settings["classes in proportion"] = True
        return settings


def require_skipping(learner: Learner, cause: str) -> None:
    """Refuse a learner that would train on padding as if it were rows."""
    declared = learner.declaration
    if not (declared.reads_weights if declared.skips_padding is None else declared.skips_padding):
        raise ValueError(
            f"{cause}, so samples are padded with rows of weight 0, and {type(learner).__name__} "
            "would train on those. Give its fit function a parameter `weights` and use them (in a "
            "subclass, use sample.weights and declare reads_weights=True), or fit on the host, "
            "which gets the real rows alone: from_functions(fit, predict, host=True)."
        )


def scope_of(experiment: Experiment) -> Scope:
    """The current scope, in this experiment's floats."""
    return Scope(experiment.dtype, current().code)
