"""Metrics of a whole set of rows, such as AUC, which are no mean of a loss."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxstab import checks
from jaxstab.core import sizes
from jaxstab.core.data import Sample
from jaxstab.core.domain import REALS, UNIT, Domain, Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.fit import Fit
from jaxstab.core.measure import Masked, Quantity
from jaxstab.core.memo import copied
from jaxstab.core.trial import Trial
from jaxstab.intake.padding import learners_in
from jaxstab.losses import Hinge
from jaxstab.measures.gap import ShiftedMeasure
from jaxstab.measures.metrics import Metric, metric_of
from jaxstab.notes import Note

ROWS_FOR_SLOPE = 200  # a logistic slope is a fifth too steep on 50 rows, and less in proportion
NO_PROBABILITIES = (
    "calibration_slope needs probabilities, and this learner gives margins or other numbers. "
    'Train on Logistic(), as LogisticRegression does, or use "auc". If your own predict gives '
    "probabilities, declare its prediction_range as (0, 1)."
)


class Score(ShiftedMeasure):
    """A metric on the training rows and on new rows: `train_auc`, `auc` and `auc_gap`, or the like.

    A positive gap is overfitting: the training rows score better. A trial in which the metric has
    no value, as AUC has none on rows of one class, is counted as undefined.

    Args:
        metric: "auc", "average_precision", "brier", "f1", "calibration_slope", "accuracy",
            "balanced_accuracy" or "r2". Or `metric(y, prediction)` on NumPy arrays, which runs on
            the host, and is passed `sample_weight` if the rows have weights.
        prefix: Put before each quantity's name, so that one run can hold two such measures.
        test_size: The number of test rows, by default max(1024, 4n), as for `Gap`.
        on: Another distribution, or a table in any form, to take the metric on, as for `Gap`.
        name: For a function, what to call its quantities. By default its own name.
        greater_is_better: For a function, which way is better. It sets the sign of the gap. By
            default the function is tried on right predictions and on wrong ones.
        decisions: Whether a function is given the class decided on, and not the probabilities.

    Examples:
        >>> experiment = js.Experiment(js.learners.KNN(1), js.distributions.GaussianClasses(2), 40)
        >>> js.run(experiment, js.measures.Score("auc"), trials=20)["train_auc"].value
        1.0
    """

    metric: str | Callable[..., Any] = eqx.field(default="auc", static=True)
    test_size: int | None = eqx.field(default=None, static=True, kw_only=True)
    name: str | None = eqx.field(default=None, static=True, kw_only=True)
    greater_is_better: bool | None = eqx.field(
        default=None, static=True, kw_only=True, repr=False, metadata={"named": False}
    )
    decisions: bool = eqx.field(default=False, static=True, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.greater_is_better is not None:
            self.greater_is_better = checks.flag("greater_is_better", self.greater_is_better)
        self.decisions = checks.flag("decisions", self.decisions)
        known = metric_of(self.metric).name
        if isinstance(self.metric, str):
            self.metric = known
            if self.name or self.decisions or self.greater_is_better is False:
                raise ValueError(
                    f"name, greater_is_better and decisions are for a function, and {known!r} is "
                    "built in. Leave them out; prefix= changes its name."
                )

    @property
    def _metric(self) -> Metric:
        return self._metric_for(margins=False)

    def _metric_for(self, margins: bool) -> Metric:
        higher = self.greater_is_better is not False
        return metric_of(self.metric, self.name, higher, self.decisions, margins)

    @property
    def _takes_padding(self) -> bool:
        return self.on is None or sizes.takes_padding(self.on)

    def _least_test_size(self, experiment: Experiment) -> float:
        """In rows or groups, for a mean over trials to be near the metric on the population."""
        rows, units = experiment.distribution._shape[0], experiment.distribution.capacity
        is_slope = self.metric == "calibration_slope" and experiment.domain.binary
        return is_slope * ROWS_FOR_SLOPE * (units / rows if units and rows else 1)

    def notes(self, experiment: Experiment) -> list[Note]:
        size, unit = self._spare_test_rows(experiment), experiment.domain.unit
        text = (
            f"A calibration slope that is fitted to {size:,} {unit}s comes out too steep on "
            f"average, which hides overfitting. Leave {ROWS_FOR_SLOPE} rows or more to test on."
        )
        are_few = self.on is None and size < self._least_test_size(experiment)
        return super().notes(experiment) + [Note(text)] * are_few

    def _sized_for(self, experiment: Experiment) -> "Score":
        settled: Any = super()._sized_for(experiment)
        if self.greater_is_better is not None or isinstance(self.metric, str):
            return settled
        return copied(settled, greater_is_better=_rises(self._metric, experiment.domain))

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        settled, domain = self._sized_for(experiment), experiment.domain
        metric = settled._metric
        experiment.require_predictions("Score()")
        metric.check(domain)
        declared = experiment.learner.declaration
        metric.check_outputs(declared.decides, declared.gives_scores)
        reads_logits = self.metric == "calibration_slope" and domain.binary
        if reads_logits and not gives_probabilities(experiment):
            raise ValueError(NO_PROBABILITIES)
        values = metric.range(domain)
        if metric.name == "brier" and not self._as_tested(experiment).prediction_range.within(UNIT):
            values = Range(0.0, REALS.high)
        where, cause, _ = self._in_words(experiment)
        train, test = f"train_{metric.name}", metric.name
        better, worse = (train, test) if metric.higher else (test, train)
        has_direction = isinstance(self.metric, str) or settled.greater_is_better is not None
        alike: dict[str, Any] = {
            "range": values,
            "worst": "smallest" if metric.higher else "largest",
        }
        return {
            train: Quantity(f"{metric.title} on the training rows", **alike),
            test: Quantity(f"{metric.title} on {where}", **alike),
            f"{test}_gap": Quantity(
                f"{better} − {worse}" + f"; positive means {cause}" * has_direction,
                range=Range(-values.width, values.width),
                worst="size",
            ),
        }

    def _further_settings(self) -> dict[str, int]:
        revised = callable(self.metric) or self.metric == "calibration_slope"
        settings = {"revision": 1} if revised else {}
        return (
            settings | {"greater_is_better": False} if self.greater_is_better is False else settings
        )

    def __call__(self, trial: Trial) -> dict[str, Masked]:
        experiment = trial.experiment
        margins = callable(self.metric) and _may_give_margins(experiment)
        metric, rows = self._sized_for(experiment)._metric_for(margins), self._test_sample(trial)
        fit, sample = self._fitted(trial)
        train, test = (scored(metric, experiment, fit, each) for each in (sample, rows))
        gap = jnp.subtract(train.value, test.value) * (1 if metric.higher else -1)
        return {
            f"train_{metric.name}": train,
            metric.name: test,
            f"{metric.name}_gap": Masked(gap, jnp.logical_and(train.valid, test.valid)),
        }


def gives_probabilities(experiment: Experiment) -> bool:
    """For classes, as opposed to margins or to numbers that may leave [0, 1]."""
    for each in learners_in(experiment.learner, within_users=False):
        loss = each.declaration.training_loss
        has_logits = loss is not None and loss.reads_scores  # a subclass declares no range
        in_unit = copied(experiment, learner=each).prediction_range.within(UNIT)
        may_decide = any(one.declaration.decides for one in getattr(each, "candidates", ()))
        if isinstance(loss, Hinge) or may_decide or not (has_logits or in_unit):
            return False
    return True


def _may_give_margins(experiment: Experiment) -> bool:
    declared = [each.declaration for each in learners_in(experiment.learner, within_users=False)]
    return any(each.decides or isinstance(each.training_loss, Hinge) for each in declared)


def _rises(metric: Metric, domain: Domain) -> bool | None:
    """Whether a user's function is higher for right predictions. None if it goes neither way."""
    assert metric.on_host is not None
    y: np.ndarray
    if classes := domain.classes:
        y = np.arange(8 * classes) % classes
        named = [y, *(np.where(np.arange(len(y)) < len(y) / 2, k, y) for k in (0, classes - 1))]
        said = [0.8 * np.eye(classes)[each] + 0.2 / classes for each in named]
        said = [each[:, 1] for each in said] if domain.binary else said
    else:  # wrong both ways, so that a signed error has no direction, and beyond any tolerance
        y = np.linspace(1, 2, 16)
        said = [y.copy(), 1.25 * y[::-1], 0.8 * y[::-1], 1e9 * y[::-1]]
    weights = np.ones(len(y)) if domain.weights or domain.stratified else None
    try:
        right, *wrong = (np.asarray(metric.on_host(y, each, None, weights)).item() for each in said)
    except Exception as error:
        raise ValueError(
            f"To see which way is better, {metric.name} was tried on made-up predictions, and "
            f"raised {type(error).__name__}: {str(error).rstrip('.')}. If it is right as it is, "
            "give Score greater_is_better=True or False."
        ) from None
    rises, falls = any(each < right for each in wrong), any(each > right for each in wrong)
    return None if rises == falls else rises


def scored(metric: Metric, experiment: Experiment, fit: Fit, rows: Sample) -> Masked:
    outputs = experiment.learner.outputs(fit.model, rows)
    return metric(rows, outputs._replace(prediction=fit.scores(rows, outputs).prediction))
