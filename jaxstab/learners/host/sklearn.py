"""Any scikit-learn estimator as a learner."""

import copy
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxstab import checks
from jaxstab.core.data import Features
from jaxstab.core.declarations import Declaration
from jaxstab.core.domain import REALS, UNIT, Domain, Range
from jaxstab.core.loss import Loss, Outputs
from jaxstab.hosted import estimators, selectors
from jaxstab.hosted.fitters import EstimatorFitter
from jaxstab.hosted.pickled import PickledEstimator, checked_time_limit
from jaxstab.hosted.rows import RowFormat
from jaxstab.identity import source
from jaxstab.identity.libraries import sklearn_config
from jaxstab.learners.host.learner import HostLearner, Training
from jaxstab.losses import Hinge

_ONE_CLASS_PER_ROW = (
    "Sklearn takes one class per row, and y has several columns. Measure one at a time, or wrap "
    "the estimator with from_functions(fit, predict, host=True). For tokens, use GD or SGD."
)


class Sklearn(HostLearner):
    """A scikit-learn estimator or pipeline. Each fit is of a fresh clone, on the host.

    Every `random_state` in it, however deeply nested, is derived from the trial's key. A fit that
    raises is a failed trial, and the result quotes its message. A table's frame, sparse rows or
    text reach it as they were given. Other rows are flattened and given as float64, and weights as
    `sample_weight`. Its own `predict` makes the decisions, and its `decision_function` the margins.

    Args:
        estimator: Anything that `sklearn.base.clone` can copy, with `fit`. One that has no
            `predict` predicts with `transform`, on rows without labels.
        summary: `summary(fitted)` gives what `ParameterChange` and `Replicability` compare:
            numbers, a mask, a list of names or of indices, or a dict of those.
        probabilities: Whether a classifier that has `predict_proba` predicts with it. Otherwise its
            prediction is 1 for the class that it names, and 0 for the others.
        processes: Whether to fit in worker processes, up to one per core. With False, fits run one
            at a time in this process, where a debugger can reach them and a crash ends it.
        time_limit: The seconds that one fit may take, with its predictions. A trial with a longer
            one is counted as failed, and a stored sweep tries it again when it is next run.

    Examples:
        >>> from sklearn.linear_model import Lasso
        >>> lasso = js.learners.Sklearn(Lasso(1e6), summary=lambda fitted: fitted.coef_ != 0)
        >>> experiment = js.Experiment(lasso, js.distributions.LinearGaussian(3), n=20)
        >>> js.run(experiment, js.measures.Replicability(), trials=4)["replicability"].value
        1.0
    """

    estimator: Any
    summary: Callable[[Any], Any] | None = eqx.field(
        default=None, static=True, kw_only=True, repr=False
    )
    probabilities: bool = eqx.field(default=True, static=True, kw_only=True, repr=False)
    processes: bool = eqx.field(default=True, static=True, kw_only=True, repr=False)
    time_limit: float | None = eqx.field(
        default=None, static=True, kw_only=True, repr=False, metadata={"named": False}
    )

    def __post_init__(self) -> None:
        self.probabilities = checks.flag("probabilities", self.probabilities)
        self.processes = checks.flag("processes", self.processes)
        self.time_limit = checked_time_limit(self.time_limit, self.processes)
        self.estimator = estimators.checked_clone(self.estimator)
        if self.summary is not None:
            checks.function("summary", self.summary, "summary(fitted)")
        elif self._method is None:
            raise ValueError(
                f"{type(self.estimator).__name__} has no predict, so there is nothing to measure. "
                "End a pipeline with a predictor, or give summary=."
            )

    def declare(self) -> Declaration:
        def prediction_range(domain: Domain) -> Range:
            return UNIT if self._classes(domain) else REALS

        estimator = self.estimator
        decides = estimators.classifies(estimator) and not self._has_chances
        revised = (decides and self._has_margins) or self._decides_otherwise
        revised |= estimators.is_pairwise(estimator) or estimators.draws_globally(estimator)
        revised |= self.summary is not None and selectors.renumbers(estimator)
        revised |= any(map(estimators.candidates, estimators.parts(estimator)))
        decides |= estimators.detects_outliers(estimator)
        return self._declared(
            predicts=self._method is not None,
            needs_labels=estimators.needs_labels(self.estimator),
            clusters=estimators.groups_rows(self.estimator),
            transforms=self._method == "transform",
            components=self._method == "transform" and estimators.finds_components(estimator),
            decides=decides,
            gives_scores=decides and self._has_margins,
            revision=int(revised),
            further_revision=self._further_revision,
            summary=None if self.summary is None else self._summary,
            check=self._check,
            prediction_range=prediction_range,
        )

    def _further_revision(self, domain: Domain, loss: Loss, removes: bool) -> int:
        estimator = self.estimator
        keywords = {estimators.weight_keywords(estimator, wrappers) for wrappers in (False, True)}
        return int(
            (domain.weights is not None and len(keywords) > 1)
            or (isinstance(loss, Hinge) and self._has_margins)
            or (bool(domain.classes) and estimators.detects_outliers(estimator))
            or (removes and bool(estimators.seeded_parts(estimator)))
        )

    @property
    def _names_classes(self) -> bool:
        return estimators.classifies(self.estimator) or estimators.detects_outliers(self.estimator)

    @property
    def _has_margins(self) -> bool:
        return estimators.has_margins(self.estimator)

    @property
    def _decides_otherwise(self) -> bool:
        has_chances = estimators.classifies(self.estimator) and self._has_chances
        return has_chances and estimators.decides_otherwise(self.estimator)

    @property
    def _has_chances(self) -> bool:
        return self.probabilities and estimators.offers(self.estimator, "predict_proba")

    @property
    def _method(self) -> str | None:
        """The one that gives a prediction per row, if any does."""
        if estimators.offers(self.estimator, "predict"):
            return "predict"
        transforms = estimators.offers(self.estimator, "transform")
        return "transform" if transforms and not estimators.needs_labels(self.estimator) else None

    def _outputs(
        self, model: Training, x: Features, ids: Int[Array, " m"] | None, whole: bool
    ) -> Outputs:
        rows, classes = model.rows, self._classes(model.rows.domain)
        if classes and rows.y.ndim > 1:
            raise ValueError(_ONE_CLASS_PER_ROW)
        output: tuple[int, ...] | None = None if rows.y is None else rows.y.shape[1:]
        if self._method != "predict":
            self._check_transform(rows.domain)
        elif classes or estimators.groups_rows(self.estimator):
            output = (classes,) if classes else ()
        ask = self._asker(model, x, ids, output)
        outputs = Outputs(answer := ask("prediction"))
        if classes == 2:
            # An estimator gives a tied vote to its first class, and ½ would decide for the second.
            tied, below_half = answer[:, 1] == 0.5, 0.5 - jnp.finfo(answer.dtype).eps / 4
            outputs = Outputs(jnp.where(tied, below_half, answer[:, 1]), chances=answer)
        if not (classes and whole):
            return outputs
        # The host is asked only for those that a measure goes on to read.
        if self._has_chances:
            logit = ask("logit")
            outputs = outputs._replace(logit=jnp.diff(logit)[:, 0] if classes == 2 else logit)
        ties_otherwise = self._has_chances and getattr(rows.domain.originals, "unsorted", False)
        if self._decides_otherwise or ties_otherwise:
            outputs = outputs._replace(decision=ask("decision").argmax(1).astype(jnp.int32))
        if not self._has_margins or (self._has_chances and classes > 2):
            return outputs
        margin = ask("margin")
        margin = margin[:, 1] - margin[:, 0] if classes == 2 else margin
        if self._has_chances:
            return outputs._replace(margin=margin)
        return Outputs(outputs.prediction, score=margin, margin=margin)

    def _pickled(self, domain: Domain) -> PickledEstimator:
        # A clone may share parts with the original, which the user can still change.
        estimator = copy.deepcopy(estimators.checked_clone(self.estimator))
        has_chances = self._classes(domain) and self._has_chances
        fitter = EstimatorFitter(
            estimator,
            estimators.seeded_parts(estimator),
            self.summary,
            "predict_proba" if has_chances else self._method or "predict",
            estimators.weight_keywords(estimator),
            sklearn_config(),
            source.read((estimator, self.summary)).words | estimators.fitted_labels(estimator),
            estimators.keyed_by_class(estimator),
            estimators.sorts_labels(estimator),
            estimators.is_pairwise(estimator),
        )
        return PickledEstimator(fitter, self.processes, self.time_limit)

    def _form(self, x: Features, domain: Domain) -> RowFormat:
        table = domain.originals
        given = None if table is None else table.contents
        if table is not None and table.unencoded is not None:
            before, after = (set(each.value.columns) for each in (table.unencoded, table.contents))
            names_text = not source.read(self.estimator).words.isdisjoint(before - after)
            if names_text or estimators.selects_by_type(self.estimator):
                given = table.unencoded
        return RowFormat.of(x, domain, given, flat=True)

    def _classes(self, domain: Domain) -> int | None:
        return domain.classes if self._names_classes else None

    def _takes_weights(self) -> bool:
        return bool(estimators.weight_keywords(self.estimator))

    def _check_transform(self, domain: Domain) -> None:
        name = type(self.estimator).__name__
        if domain.labelled or self._method is None:
            raise ValueError(
                f"{name} does not predict labels. End a pipeline with a predictor, leave y out to "
                "compare what it transforms rows into, or compare its summary=."
            )

    def _check(self, domain: Domain, n: int) -> None:
        name, estimator = type(self.estimator).__name__, self.estimator
        if estimators.is_pairwise(estimator) and not _is_square(domain):
            raise ValueError(
                f"{name} takes a precomputed kernel or distance. Give it a Table whose x has a row "
                "and a column for each example, or let it compute them from the features."
            )
        if self._method != "predict":
            if domain.labelled and self.summary is None:
                self._check_transform(domain)
            return
        labels = None if domain.originals is None else domain.originals.labels
        if domain.classes and labels != (-1, 1) and estimators.detects_outliers(estimator):
            raise ValueError(
                f"{name} predicts -1 for an outlier and 1 for any other row, and these classes "
                "have other labels. Give Table(x, np.where(is_outlier, -1, 1), classes=2), or "
                "leave y out."
            )
        if estimators.takes_unlabelled(estimator) and -1 in (labels or (domain.labels.low,)):
            raise ValueError(
                f"{name} takes the label -1 for none, and no loss can score such a row. Give the "
                "labelled rows, with classes from 0, and let a subclass hide labels or add the "
                "other rows in its fit."
            )
        if estimators.classifies(estimator) and np.ndim(getattr(domain.originals, "y", 0)) > 1:
            raise ValueError(_ONE_CLASS_PER_ROW)
        fractional = any(end % 1 > 0 for end in domain.labels)  # which it refuses by itself
        if estimators.classifies(estimator) and not domain.classes and not fractional:
            advice = "Code them as 0, 1, 2, …, and give the distribution classes=."
            if domain.whole_labels and domain.labels.high < math.inf:
                advice = f"Give the distribution classes={int(domain.labels.high) + 1}."
            raise ValueError(
                f"{name} is a classifier, but these labels are read as regression targets, so a "
                f"9 for a 1 would cost eight times as much as a 2. {advice}"
            )
        scores_classes = estimators.classifies(estimator) or estimators.groups_rows(estimator)
        if domain.multiclass and not scores_classes:
            raise ValueError(
                f"These labels name {domain.classes} classes, but {name} "
                "is no classifier. Use a classifier, or read the labels as regression targets: "
                "leave out classes=, and score with Squared() or Absolute()."
            )


def _is_square(domain: Domain) -> bool:
    """Points to predict at may follow the table's own rows."""
    table = domain.originals
    return table is not None and len(table) >= (table.width or table.contents.width)
