"""The metrics that `Score` knows by name, and a user's own."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from jaxstab import checks
from jaxstab.core.data import Sample
from jaxstab.core.domain import REALS, UNIT, Domain, Range
from jaxstab.core.loss import (
    Outputs,
    class_logits,
    counted_tokens,
    decided,
    logit_of,
    of_second,
    ranks_of,
)
from jaxstab.core.measure import Masked
from jaxstab.core.trees import as_float
from jaxstab.hosted import functions
from jaxstab.kernels import metrics
from jaxstab.kernels.metrics import Found
from jaxstab.models.signatures import parameter_names


class Predicted(NamedTuple):
    """What a model says of some rows, with a line for each label and a column for each class.

    Two classes have the one column of the second, and so has a regression target.

    Attributes:
        score: Ranks as `prediction` does, without the ties that rounding makes near 0 and 1.
    """

    y: Float[Array, "labels columns"]
    prediction: Float[Array, "labels columns"]
    score: Float[Array, "labels columns"]
    decision: Float[Array, "labels columns"]
    weights: Float[Array, " labels"]
    domain: Domain

    @classmethod
    def of(cls, rows: Sample, outputs: Outputs) -> "Predicted":
        domain, prediction = rows.domain, outputs.prediction
        weights = as_float(jnp.ones(len(rows), bool) if rows.weights is None else rows.weights)
        if not domain.classes:
            y, prediction = (as_float(each).reshape(len(rows), -1) for each in (rows.y, prediction))
            return cls(y, prediction, prediction, prediction, weights, domain)
        named, score = decided(outputs, rows.y), prediction
        if domain.multiclass:
            named = named[..., None] == jnp.arange(domain.classes)
        else:
            score = logit_of(outputs, rows.y.ndim)
            prediction = of_second(prediction, rows.y.ndim)
        y, prediction, score, named = (
            as_float(each).reshape(rows.y.size, -1)
            for each in (rows.targets(), prediction, score, named)
        )
        weights = jnp.repeat(weights, rows.y.size // len(rows))
        if (counted := counted_tokens(rows.y, domain)) is not None:
            weights *= counted.ravel()
        return cls(y, prediction, score, named, weights, domain)

    def macro(self, metric: Callable[..., Found], values: Float[Array, "labels columns"]) -> Found:
        """The mean of a metric over the columns in which it is defined."""
        values, defined = jax.vmap(metric, (1, 1, None))(self.y, values, self.weights)
        return metrics.ratio(jnp.where(defined, values, 0).sum(), as_float(defined).sum())

    def mean(self, values: Float[Array, "labels columns"]) -> Found:
        return metrics.ratio((self.weights * values.sum(1)).sum(), self.weights.sum())


@dataclasses.dataclass(frozen=True)
class Metric:
    """A number for a whole set of rows.

    Attributes:
        title: What to call it in a sentence.
        compute: Gives it from the rows and a model's outputs there.
        higher: Whether more is better. A slope counts as such, since overfitting lowers it.
        tasks: Which of "two classes", "many classes" and "regression targets" it is for.
        graded: Whether it says little of a model that gives only decisions.
        lacking: When it has no value.
        on_host: For a user's function, gives it from the labels, the predictions, and any
            decisions, weights, rows to keep, and scores.
    """

    name: str
    title: str
    compute: Callable[[Sample, Outputs], Found]
    range: Callable[[Domain], Range] = lambda domain: UNIT
    higher: bool = True
    tasks: tuple[str, ...] = ("two classes", "many classes")
    graded: bool = False
    lacking: str | None = None
    on_host: Callable[..., float] | None = None

    def check(self, domain: Domain) -> None:
        task = (
            "two classes"
            if domain.binary
            else "many classes"
            if domain.classes
            else "regression targets"
        )
        if not domain.labelled and self.name in _BUILT_IN:
            raise ValueError(f"{self.name} needs labels, and these rows have none. Give y.")
        if task not in self.tasks:
            fitting = ", ".join(name for name, each in _BUILT_IN.items() if task in each.tasks)
            advice = "" if domain.classes else " If they name classes, give the table classes=."
            raise ValueError(
                f"{self.name} is for {' or '.join(self.tasks)}, and these labels are {task}. "
                f"Choose from {fitting}.{advice}"
            )

    def check_outputs(self, decides: bool, has_scores: bool) -> None:
        """Decisions alone rank nothing, and a decision function is no logit."""
        ranks = self.name != "calibration_slope"
        if self.graded and decides and not (ranks and has_scores):
            lacking = "probabilities" + " or a decision_function" * ranks
            raise ValueError(
                f"{self.name} needs {lacking}, and this learner gives only decisions. Leave out "
                'probabilities=False, or wrap it in CalibratedClassifierCV; or use "accuracy".'
            )

    def __call__(self, rows: Sample, outputs: Outputs) -> Masked:
        """NaN among the predictions is a failure, and not a value that is undefined."""
        value, defined = self.compute(rows, outputs)
        failed = jnp.isnan(outputs.prediction).any()
        return Masked(jnp.where(failed, jnp.nan, value), defined | failed)


def metric_of(
    given: Any,
    name: str | None = None,
    higher: bool = True,
    of_classes: bool = False,
    margins: bool = False,
) -> Metric:
    """A built-in metric by its name, or a user's function. The rest is about such a function.

    With `margins` the learner may lack probabilities, so that its scores need not be logits.
    """
    if isinstance(given, str):
        key = given.strip().lower().replace("-", "_").replace(" ", "_")
        return _BUILT_IN[checks.one_of("metric", _ALIASES.get(key, key), _BUILT_IN)]
    checks.function("metric", given, 'a name such as "auc", or metric(y, prediction)')
    own = getattr(getattr(given, "func", given), "__name__", "")
    name = name or (own if own.isidentifier() else "score")
    ranks = not of_classes and "y_score" in parameter_names(given)  # scikit-learn's word
    call = functools.partial(_call, given, of_classes, ranks, margins)
    compute = functools.partial(_by_host, given, of_classes, ranks, margins)
    return Metric(name, name, compute, lambda _: REALS, higher, _ALL_TASKS, ranks, on_host=call)


def _by_host(
    function: Callable[..., Any],
    of_classes: bool,
    ranks: bool,
    margins: bool,
    rows: Sample,
    outputs: Outputs,
) -> Found:
    weights = rows.weights if rows.domain.weights or rows.domain.stratified else None
    if weights is not None and "sample_weight" not in inspect.signature(function).parameters:
        raise ValueError(
            "The rows have weights, or under stratify=True count for their class's share. Give the "
            "metric a parameter sample_weight."
        )
    if of_classes and not rows.domain.classes:
        raise ValueError("decisions=True needs class labels, and these are regression targets.")
    y, kept = rows.y.astype(jnp.int32) if rows.domain.classes else rows.y, rows.present
    if (counted := counted_tokens(y, rows.domain)) is not None:
        kept = counted if kept is None else (counted.T & kept).T
        weights = None if weights is None else (jnp.ones(y.shape).T * weights).T
    call = functools.partial(_call, function, of_classes, ranks, margins)
    said = of_second(outputs.prediction, y.ndim) if rows.domain.binary else outputs.prediction
    named, scores = (
        (outputs.decision, None) if of_classes else (None, _scores(outputs, rows, ranks))
    )
    return functions.evaluate(call, y, said, named, weights, kept, scores), jnp.bool_(True)


def _scores(outputs: Outputs, rows: Sample, ranks: bool) -> Array | None:
    """What lies behind a classifier's predictions: their logits, or other scores."""
    if ranks and outputs.rank is not None:
        return outputs.rank
    if ranks and outputs.margin is not None and outputs.chances is None:
        return outputs.margin
    if not rows.domain.binary:
        return class_logits(outputs) if rows.domain.multiclass else None
    logit = outputs.logit if outputs.chances is None else None  # the host need not be asked
    return logit_of(outputs._replace(logit=logit), rows.y.ndim)


def _call(
    function: Callable[..., Any],
    of_classes: bool,
    ranks: bool,
    margins: bool,
    y: Any,
    said: Any,
    decision: Any,
    weights: Any,
    kept: Any = None,
    scores: Any = None,
) -> float:
    """Logits restore what float32 lost of probabilities. Other scores serve only for `ranks`."""
    if np.isnan(said).any():
        return np.nan
    if of_classes and decision is not None:
        said = decision
    elif of_classes:
        said = (said >= 0.5).astype(int) if said.ndim == y.ndim else said.argmax(-1)
    elif scores is not None and not np.isnan(scores).any():
        # Far from 0, margins would pass for the logits of their decisions.
        decides = margins and ((said == 0) | (said == 1)).all() and np.isfinite(scores).all()
        if not decides and np.allclose(exact := scipy.special.expit(scores), said, atol=1e-4):
            # Elsewhere a share of votes, such as ¾, stays exact.
            rounded = (scores > 5) | (said == 0) | (np.abs(scores) < 1e-3) | (said.ndim > y.ndim)
            said = np.where(rounded, exact, said)
        elif ranks:
            said = scores
    if kept is not None:
        y, said, weights = jax.tree.map(lambda each: each[kept], (y, said, weights))
    try:
        return function(y, said, **({} if weights is None else {"sample_weight": weights}))
    except ValueError as error:
        if of_classes or "continuous" not in str(error):
            raise
        advice = "It is given probabilities; for classes, give Score decisions=True."
        raise ValueError(f"{str(error).rstrip('.')}. {advice}") from error


def _of_predicted(metric: Callable[[Predicted], Found]) -> Callable[[Sample, Outputs], Found]:
    return lambda rows, outputs: metric(Predicted.of(rows, outputs))


def _ranking(metric: Callable[..., Found]) -> Callable[[Sample, Outputs], Found]:
    def compute(rows: Sample, outputs: Outputs) -> Found:
        said = Predicted.of(rows, outputs)
        if rows.domain.binary:
            return said.macro(
                metric, as_float(ranks_of(outputs, rows.y.ndim)).reshape(said.y.shape)
            )
        ranks = class_logits(outputs) if outputs.margin is None else outputs.margin
        return said.macro(metric, said.prediction if ranks is None else ranks.reshape(said.y.shape))

    return compute


def _by_class(said: Predicted) -> Predicted:
    """With a column for each class, even if there are two."""
    if said.domain.multiclass:
        return said
    y, decision = (jnp.hstack([1 - each, each]) for each in (said.y, said.decision))
    return said._replace(y=y, decision=decision)


def _accuracy(said: Predicted) -> Found:
    both = _by_class(said)
    return both.mean(both.y * both.decision)


def _balanced_accuracy(said: Predicted) -> Found:
    both = _by_class(said)
    return both.macro(metrics.recall, both.decision)


def _slope(said: Predicted) -> Found:
    """A probability of 0 or 1 has an infinite logit, as may one that was rounded to those.

    Where its label agrees, such a row adds nothing to the likelihood at any positive slope. Where
    it does not, or a prediction has no logit, the slope cannot be known, and the trial fails. To
    call it undefined would drop the most overfitted fits from the mean in silence.
    """
    if not said.domain.classes:
        return said.macro(metrics.linear_slope, said.score)
    (y,), (logit,) = said.y.T, said.score.T
    certain = jnp.isinf(logit) & (said.weights > 0)
    refuted = (certain & (y != (logit > 0)) | jnp.isnan(logit) & (said.weights > 0)).any()
    slope, defined = metrics.logistic_slope(y, logit, jnp.where(certain, 0, said.weights))
    return jnp.where(refuted, jnp.nan, jnp.where(defined, slope, 0)), defined | refuted


_ALL_TASKS = ("two classes", "many classes", "regression targets")
_ALIASES = {"roc_auc": "auc", "auroc": "auc", "ap": "average_precision", "brier_score": "brier"}
_BUILT_IN = {
    each.name: each
    for each in (
        Metric("auc", "AUC", _ranking(metrics.auc), graded=True, lacking="only one class occurs"),
        Metric(
            "average_precision",
            "average precision",
            _ranking(metrics.average_precision),
            graded=True,
            lacking="no row is positive",
        ),
        Metric(
            "brier",
            "Brier score",
            _of_predicted(lambda each: each.mean((each.prediction - each.y) ** 2)),
            lambda domain: Range(0.0, 1.0 if domain.binary else 2.0),
            higher=False,
        ),
        Metric(
            "f1",
            "F1 score",
            _of_predicted(lambda each: each.macro(metrics.f1, each.decision)),
            lacking="no row is positive, or is called so",
        ),
        Metric(
            "calibration_slope",
            "calibration slope",
            _of_predicted(_slope),
            lambda domain: REALS,
            tasks=("two classes", "regression targets"),
            graded=True,
            lacking="the predictions are constant, or separate the classes",
        ),
        Metric("accuracy", "accuracy", _of_predicted(_accuracy)),
        Metric("balanced_accuracy", "balanced accuracy", _of_predicted(_balanced_accuracy)),
        Metric(
            "r2",
            "R²",
            _of_predicted(lambda each: each.macro(metrics.r2, each.prediction)),
            lambda domain: Range(high=1.0),
            tasks=("regression targets",),
            lacking="the labels are constant",
        ),
    )
}
