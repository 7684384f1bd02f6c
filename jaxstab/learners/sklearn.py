"""Any scikit-learn estimator as a learner."""

import math
import warnings
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.data import Dataset, Features, Sample, as_matrix
from jaxstab.core.declarations import Declaration
from jaxstab.core.domain import REALS, UNIT, Domain, Range
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Outputs
from jaxstab.hosted import calls, estimators


class Training(eqx.Module):
    """What determines a fitted estimator, and stands for it inside JAX."""

    key: PRNGKeyArray
    rows: Dataset


class Sklearn(Learner):
    """A scikit-learn estimator or pipeline. Each fit is of a fresh clone, on the host.

    Every `random_state` in it, however deeply nested, is derived from the trial's key. A fit that
    raises is a failed trial, and the result quotes its message. Rows are flattened and given as
    float64, and their weights as `sample_weight`. The fitted estimator stays outside JAX, so
    compare predictions and not parameters.

    Args:
        estimator: Anything that `sklearn.base.clone` can copy, with `fit` and `predict`.
        probabilities: Whether a classifier that has `predict_proba` predicts with it. Otherwise
            its prediction is 1 for the class that it names, and 0 for the others.
        processes: Whether a long run may fit in worker processes, one per core. With False, fits
            run one at a time in this process, where a debugger can reach them.
    """

    estimator: Any
    probabilities: bool = eqx.field(default=True, static=True, kw_only=True, repr=False)
    processes: bool = eqx.field(default=True, static=True, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        self.probabilities = checks.flag("probabilities", self.probabilities)
        self.processes = checks.flag("processes", self.processes)
        self.estimator = estimators.checked_clone(self.estimator)
        if self.probabilities and estimators.has_own_threshold(self.estimator):
            warnings.warn(
                "This classifier decides at a threshold of its own, but its probabilities would be "
                "cut at ½. Give probabilities=False to measure its own decisions.",
                stacklevel=4,
            )

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Training:
        return Training(
            key, Dataset(sample.x, sample.y, weights=sample.weights, domain=sample.domain)
        )

    def predict(self, model: Training, x: Features) -> Float[Array, "m *output"]:
        return self._outputs(model, x).prediction

    def outputs(self, model: Training, rows: Sample) -> Outputs:
        return self._outputs(model, rows.x)

    def _outputs(self, model: Training, x: Features) -> Outputs:
        rows, probes = model.rows, as_matrix(x)
        classes = rows.domain.classes if estimators.classifies(self.estimator) else None
        if classes and rows.y.ndim > 1:
            raise ValueError("Sklearn takes one class per row. For one per token, use GD or SGD.")
        graded = classes and self.probabilities and hasattr(self.estimator, "predict_proba")
        output = (classes,) if classes else rows.y.shape[1:]
        keywords = () if rows.weights is None else estimators.weight_keywords(self.estimator)
        request = estimators.Predictions(
            estimators.Blueprint(self.estimator, self.processes),
            keywords,
            classes,
            "predict_proba" if graded else "predict",
            (len(probes), *output),
            probes.dtype.name,
        )
        training = as_matrix(rows.x), rows.y, *jax.tree.leaves(rows.weights if keywords else None)
        answer = calls.ask(request, random.bits(model.key, (2,)), probes, *training)
        if classes != 2:
            return Outputs(answer)
        # An estimator gives a tied vote to its first class, and ½ would decide for the second.
        tied, below_half = answer[:, 1] == 0.5, 0.5 - jnp.finfo(answer.dtype).eps / 4
        return Outputs(jnp.where(tied, below_half, answer[:, 1]), chances=answer)

    def declare(self) -> Declaration:
        def prediction_range(domain: Domain) -> Range:
            return UNIT if domain.classes and estimators.classifies(self.estimator) else REALS

        return Declaration(
            needs_labels=True,
            reads_weights=bool(estimators.weight_keywords(self.estimator)),
            model_is_rows=True,
            ignores_seed=self._ignores_seed,
            check=self._check,
            prediction_range=prediction_range,
            failure_messages=lambda: estimators.failure_messages(self.estimator),
        )

    def _ignores_seed(self, rows: Dataset) -> bool:
        x, y = np.asarray(as_matrix(rows.x), float), np.asarray(rows.y)
        is_class = estimators.classifies(self.estimator)
        return estimators.ignores_seed(self.estimator, x, y.astype(int if is_class else float))

    def _check(self, domain: Domain, n: int) -> None:
        name = type(self.estimator).__name__
        if estimators.groups_rows(self.estimator):
            raise ValueError(
                f"{name} predicts the number of a cluster, which is arbitrary: two fits can find "
                "the same groups and number them differently. Wrap it in an estimator whose "
                "predict gives something with a meaning, such as the distance to a centre."
            )
        fractional = any(end % 1 > 0 for end in domain.labels)  # which it refuses by itself
        if estimators.classifies(self.estimator) and not domain.classes and not fractional:
            advice = "Code them as 0, 1, 2, …, and give the distribution classes=."
            if domain.whole_labels and domain.labels.high < math.inf:
                advice = f"Give the distribution classes={int(domain.labels.high) + 1}."
            raise ValueError(
                f"{name} is a classifier, but these labels are read as amounts, so a 9 for a 1 "
                f"would cost eight times as much as a 2. {advice}"
            )
        if domain.multiclass and not estimators.classifies(self.estimator):
            raise ValueError(
                f"These labels name {domain.classes} classes, but {name} "
                "is no classifier. Use a classifier, or read the labels as amounts: leave out "
                "classes=, and score with Squared() or Absolute()."
            )
