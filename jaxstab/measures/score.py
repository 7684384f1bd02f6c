"""Metrics of a whole set of rows, such as AUC, which are no mean of a loss."""

from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp

from jaxstab import checks
from jaxstab.core.data import Sample
from jaxstab.core.domain import REALS, UNIT, Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.fit import Fit
from jaxstab.core.measure import Masked, Quantity
from jaxstab.core.trial import Trial
from jaxstab.measures.gap import TestedMeasure
from jaxstab.measures.metrics import Metric, metric_of


class Score(TestedMeasure):
    """A metric on the training rows and on new rows: `train_auc`, `auc` and `auc_gap`, or the like.

    A positive gap is overfitting: the training rows score better. A trial in which the metric has
    no value, as AUC has none on rows of one class, is counted as undefined.

    Args:
        metric: "auc", "average_precision", "brier", "f1", "calibration_slope", "accuracy",
            "balanced_accuracy" or "r2". Or `metric(y, prediction)` on NumPy arrays, which runs on
            the host, and is passed `sample_weight` if the rows have weights.
        prefix: Put before each quantity's name, so that one run can hold two such measures.
        test_size: The number of test rows, by default max(1024, 4n), as for `Gap`.
        name: For a function, what to call its quantities. By default its own name.
        greater_is_better: For a function, which way is better. It sets the sign of the gap.
        decisions: Whether a function is given the class decided on, and not the probabilities.

    Examples:
        >>> experiment = js.Experiment(js.learners.KNN(1), js.distributions.GaussianClasses(2), 40)
        >>> js.run(experiment, js.measures.Score("auc"), trials=20)["train_auc"].value
        1.0
    """

    metric: str | Callable[..., Any] = eqx.field(default="auc", static=True)
    test_size: int | None = eqx.field(default=None, static=True, kw_only=True)
    name: str | None = eqx.field(default=None, static=True, kw_only=True)
    greater_is_better: bool = eqx.field(default=True, static=True, kw_only=True, repr=False)
    decisions: bool = eqx.field(default=False, static=True, kw_only=True, repr=False)
    _takes_padding: ClassVar = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.greater_is_better = checks.flag("greater_is_better", self.greater_is_better)
        self.decisions = checks.flag("decisions", self.decisions)
        known = metric_of(self.metric).name
        if isinstance(self.metric, str):
            self.metric = known
            if self.name or self.decisions or not self.greater_is_better:
                raise ValueError(
                    f"name, greater_is_better and decisions are for a function, and {known!r} is "
                    "built in. Leave them out; prefix= changes its name."
                )

    @property
    def _metric(self) -> Metric:
        return metric_of(self.metric, self.name, self.greater_is_better, self.decisions)

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        metric, domain = self._metric, experiment.domain
        experiment.require_predictions("Score()")
        metric.check(domain)
        declared = experiment.learner.declaration
        metric.check_outputs(declared.decides, declared.gives_scores)
        values = metric.range(domain)
        if metric.name == "brier" and not experiment.prediction_range.within(UNIT):
            values = Range(0.0, REALS.high)
        where = f"{self._spare_test_rows(experiment):,} {domain.unit}s not trained on"
        train, test = f"train_{metric.name}", metric.name
        better, worse = (train, test) if metric.higher else (test, train)
        alike: dict[str, Any] = {
            "range": values,
            "worst": "smallest" if metric.higher else "largest",
        }
        return {
            train: Quantity(f"{metric.title} on the training rows", **alike),
            test: Quantity(f"{metric.title} on {where}", **alike),
            f"{test}_gap": Quantity(
                f"{better} − {worse}; positive means overfitting",
                range=Range(-values.width, values.width),
                worst="size",
            ),
        }

    def _further_settings(self) -> dict[str, int]:
        return {"revision": 1} if self._metric.name == "calibration_slope" else {}

    def __call__(self, trial: Trial) -> dict[str, Masked]:
        metric, rows = self._metric, trial.test_rows(self._spare_test_rows(trial.experiment))
        train, test = (
            scored(metric, trial.experiment, trial.fit, s) for s in (trial.scored_sample, rows)
        )
        gap = jnp.subtract(train.value, test.value) * (1 if metric.higher else -1)
        return {
            f"train_{metric.name}": train,
            metric.name: test,
            f"{metric.name}_gap": Masked(gap, jnp.logical_and(train.valid, test.valid)),
        }


def scored(metric: Metric, experiment: Experiment, fit: Fit, rows: Sample) -> Masked:
    outputs = experiment.learner.outputs(fit.model, rows)
    return metric(rows, outputs._replace(prediction=fit.scores(rows, outputs).prediction))
