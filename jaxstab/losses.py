"""Losses ℓ(prediction, y). Binary labels are 0 and 1, and classes are 0, 1, 2, …."""

import dataclasses
import math
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from jaxstab import checks
from jaxstab.core.domain import REALS, UNIT, Domain, Range
from jaxstab.core.loss import (
    Absolute,
    Curvature,
    LabelLoss,
    Loss,
    Outputs,
    PaddedLabels,
    counted_tokens,
    decided,
    largest_error,
    mean_error,
    of_second,
    per_row,
)
from jaxstab.core.user_code import call_traced, one_array
from jaxstab.notes import background

__all__ = [
    "Absolute",
    "CrossEntropy",
    "Hinge",
    "Huber",
    "Logistic",
    "Loss",
    "Squared",
    "ZeroOne",
    "from_function",
]

_Predictions = Float[Array, "n *output"]
_Labels = Shaped[Array, "n *label"]
_Losses = Float[Array, " n"]
_MOST_CLASSES = 10_000
_LEAST_CHANCE = 2.0**-52
_ROUNDING = 1e-6  # by which a sum of shares may leave [0, 1]


class Squared(LabelLoss):
    """The squared error, (prediction − y)².

    For class probabilities it is half the Brier score; for vector labels, the mean over entries.

    Examples:
        >>> js.losses.Squared()(jnp.array([0.5, 3.0]), jnp.array([1.0, 1.0])).tolist()
        [0.25, 4.0]
    """

    def __call__(self, prediction: _Predictions, y: _Labels) -> _Losses:
        return mean_error(prediction, y, power=2)

    def range(self, predictions: Range, domain: Domain) -> Range:
        return Range(0.0, largest_error(predictions, domain) ** 2)

    def lipschitz(self, predictions: Range, domain: Domain) -> float:
        return 2 * largest_error(predictions, domain)

    @property
    def curvature(self) -> Curvature:
        return Curvature(convex=True, smoothness=2.0)

    @property
    def corners(self) -> tuple[float, ...]:
        return ()


class Huber(LabelLoss):
    """The Huber loss, which is quadratic for small errors and linear for large ones.

    For e = prediction − y it is e²/2 if |e| ≤ delta, and delta·(|e| − delta/2) beyond.

    Args:
        delta: The size of error at which it turns linear.

    Examples:
        >>> js.losses.Huber(delta=1)(jnp.array([0.5, 10.0]), jnp.zeros(2)).tolist()
        [0.125, 9.5]
    """

    delta: float = 1.0

    def __post_init__(self) -> None:
        self.delta = checks.real_number("delta", self.delta, above=0)

    def __call__(self, prediction: _Predictions, y: _Labels) -> _Losses:
        if prediction.shape != y.shape:
            raise ValueError("Huber() scores numbers, not class probabilities. Use Squared().")
        import optax  # slow to import

        return per_row(optax.huber_loss(prediction - y, delta=self.delta))

    def range(self, predictions: Range, domain: Domain) -> Range:
        return Range(0.0, largest_error(predictions, domain) ** 2 / 2)

    def lipschitz(self, predictions: Range, domain: Domain) -> float:
        return min(self.delta, largest_error(predictions, domain))

    @property
    def curvature(self) -> Curvature:
        return Curvature(convex=True, smoothness=1.0)

    @property
    def corners(self) -> tuple[float, ...]:
        return (-self.delta, self.delta)


class ZeroOne(LabelLoss):
    """The error rate: 1 if the decision is wrong, and else 0.

    The decision is 1 from ½ up, or the first likeliest class, unless an estimator makes its own. It
    has no gradient to train on.

    Args:
        ignore: With a label per token, the label of padding: see `CrossEntropy`.

    Examples:
        >>> js.losses.ZeroOne()(jnp.array([0.4, 0.5, 0.9]), jnp.array([1, 1, 1])).tolist()
        [1.0, 0.0, 0.0]
    """

    trainable: ClassVar[bool] = False
    ignore: int | None = eqx.field(default=None, static=True, kw_only=True)

    def __post_init__(self) -> None:
        self.ignore = _checked_label(self.ignore)

    def __call__(self, prediction: _Predictions, y: _Labels) -> _Losses:
        return ZeroOne.of_outputs(self, Outputs(prediction), y)

    def of_outputs(self, outputs: Outputs, y: _Labels) -> _Losses:
        wrong = (decided(outputs, y) != y).astype(outputs.prediction.dtype)
        return per_row(wrong, counted_tokens(y, self))

    def interpret(self, domain: Domain) -> Domain:
        return _as_classes(self, _padded(self, self.ignore, domain))

    def range(self, predictions: Range, domain: Domain) -> Range:
        return UNIT

    @property
    def corners(self) -> tuple[float, ...]:
        return ()


class _MarginLoss(LabelLoss):
    """A loss that falls with a classifier's margin, at a slope of at most 1."""

    reads_scores: ClassVar[bool] = True

    def interpret(self, domain: Domain) -> Domain:
        return _as_binary(self, super().interpret(domain))

    def range(self, predictions: Range, domain: Domain) -> Range:
        return Range(0.0, math.inf)

    def score_lipschitz(self, scores: Range, domain: Domain) -> float:
        return 1.0

    @property
    def corners(self) -> tuple[float, ...]:
        return ()


class _LogLoss(_MarginLoss):
    link_slope: ClassVar[float] = 0.25
    without_scores: ClassVar[str | None] = background(
        "A probability below 2⁻⁵² counts as that, as in scikit-learn, for a log loss of 36."
    )

    def __call__(self, prediction: _Predictions, y: _Labels) -> _Losses:
        if prediction.ndim == y.ndim:
            chance = jnp.where(y == 1, prediction, 1 - prediction)
        else:
            chance = _at_label(prediction, y)
        is_chance = (chance >= -_ROUNDING) & (chance <= 1 + _ROUNDING)
        losses = jnp.where(is_chance, -jnp.log(jnp.clip(chance, _LEAST_CHANCE, 1)), jnp.nan)
        return per_row(losses, counted_tokens(y, self))

    def of_outputs(self, outputs: Outputs, y: _Labels) -> _Losses:
        if outputs.score is None and outputs.chances is not None:
            return self(outputs.chances, y)
        return super().of_outputs(outputs, y)

    def link(self, score: _Predictions) -> _Predictions:
        if score.ndim == 1:
            return _on_its_side(jax.nn.sigmoid(score), score)
        chances, behind = jax.nn.softmax(score), score < score.max(-1, keepdims=True)
        tied = behind & (chances == chances.max(-1, keepdims=True))
        return jnp.where(tied, chances * (1 - jnp.finfo(chances.dtype).eps), chances)

    def outputs(self, score: _Predictions) -> Outputs:
        both = jax.nn.sigmoid(jnp.stack([-score, score], 1)) if score.ndim == 1 else None
        return Outputs(self.link(score), score, both)

    def of_score(self, score: _Predictions, y: _Labels) -> _Losses:
        counted = counted_tokens(y, self)
        if score.ndim == y.ndim:
            return per_row(_softplus((1 - 2.0 * y) * score), counted)
        return per_row(-_at_label(jax.nn.log_softmax(score), y), counted)

    def score_lipschitz(self, scores: Range, domain: Domain) -> float:
        return 1 / (1 + math.exp(-max(-scores.low, scores.high)))

    def score_range(self, scores: Range, domain: Domain) -> Range:
        return Range(0.0, float(np.logaddexp(0, max(-scores.low, scores.high))))

    @property
    def curvature(self) -> Curvature:
        return Curvature(convex=True, smoothness=0.25)


class Logistic(_LogLoss):
    """The logistic loss, ln(1 + e^(−m)) for the margin m = (2y − 1)·score.

    It is the log loss of the prediction sigmoid(score), for labels 0 and 1. For a learner without
    scores, a probability below 2⁻⁵² counts as that. More classes are scored as by `CrossEntropy`.

    Examples:
        >>> loss = js.losses.Logistic()(jnp.array([0.5]), jnp.array([1]))
        >>> round(float(loss[0]), 4)  # ln 2
        0.6931
    """

    def interpret(self, domain: Domain) -> Domain:
        return LabelLoss.interpret(self, domain) if domain.multiclass else super().interpret(domain)

    def link(self, score: _Predictions) -> _Predictions:
        return _on_its_side(jax.nn.sigmoid(score), score)


class CrossEntropy(_LogLoss):
    """−ln p_y for any number of classes, with p = softmax(score). With two it is `Logistic`.

    With a label per token, a row's loss is the mean over its tokens.

    Args:
        ignore: The label of padding. Such tokens count in no loss, churn or change of prediction,
            and a row that has no others loses 0.

    Examples:
        >>> loss = js.losses.CrossEntropy()(jnp.array([[0.5, 0.25, 0.25]]), jnp.array([2]))
        >>> round(float(loss[0]), 4)  # ln 4
        1.3863
    """

    ignore: int | None = eqx.field(default=None, static=True, kw_only=True)

    def __post_init__(self) -> None:
        self.ignore = _checked_label(self.ignore)

    def interpret(self, domain: Domain) -> Domain:
        return _as_classes(self, _padded(self, self.ignore, domain))


class Hinge(_MarginLoss):
    """The hinge loss, max(0, 1 − m) for the margin m = (2y − 1)·score.

    The prediction is (score + 1)/2, clipped to [0, 1]. A learner without scores has the score
    2·prediction − 1.

    Examples:
        >>> scores = jnp.array([-1.0, 0.5, 2.0])
        >>> js.losses.Hinge().of_score(scores, jnp.ones(3)).tolist()
        [2.0, 0.5, 0.0]
    """

    link_slope: ClassVar[float] = 0.5

    def __call__(self, prediction: _Predictions, y: _Labels) -> _Losses:
        positive = of_second(prediction, y.ndim)
        return Hinge.of_score(self, 2 * positive - 1, y)

    def of_outputs(self, outputs: Outputs, y: _Labels) -> _Losses:
        if outputs.margin is not None:
            return self.of_score(outputs.margin, y)
        return super().of_outputs(outputs, y)

    def link(self, score: _Predictions) -> _Predictions:
        return _on_its_side(jnp.clip((score + 1) / 2, 0, 1), score)

    def of_score(self, score: _Predictions, y: _Labels) -> _Losses:
        return per_row(jax.nn.relu(1 - (2.0 * y - 1) * score))

    def lipschitz(self, predictions: Range, domain: Domain) -> float:
        return 2.0

    def score_range(self, scores: Range, domain: Domain) -> Range:
        return Range(0.0, 1 + max(-scores.low, scores.high))

    @property
    def curvature(self) -> Curvature:
        return Curvature(convex=True, smoothness=None)


class FunctionLoss(Loss):
    """The loss that `from_function` builds."""

    function: Callable[[Array, Array], Array] = eqx.field(static=True)
    declared_range: Range = eqx.field(static=True, repr=False)
    declared_lipschitz: float = eqx.field(static=True, repr=False)
    declared_curvature: Curvature = eqx.field(static=True, repr=False)
    ignore: int | None = eqx.field(default=None, static=True)

    def __call__(self, prediction: _Predictions, y: _Labels) -> _Losses:
        losses = one_array("loss", call_traced("loss", self.function, prediction, y))
        rows = len(prediction)
        per_token = y is not None and losses.shape == y.shape
        if losses.shape != (rows,) and not per_token:
            raise ValueError(
                f"Your loss returned shape {losses.shape} for {rows} rows. It must return one "
                f"loss per row, shape ({rows},): leave out the mean or the sum over rows."
            )
        if self.ignore is not None and not per_token:
            raise ValueError(
                "With ignore=, your loss must return one loss per token, shaped like y."
            )
        return per_row(losses.astype(prediction.dtype), counted_tokens(y, self))

    def interpret(self, domain: Domain) -> Domain:
        return domain if self.ignore is None else _padded(self, self.ignore, domain)

    def range(self, predictions: Range, domain: Domain) -> Range:
        return self.declared_range

    def lipschitz(self, predictions: Range, domain: Domain) -> float:
        return self.declared_lipschitz

    @property
    def curvature(self) -> Curvature:
        return self.declared_curvature

    @property
    def _is_users(self) -> bool:
        return True


def from_function(
    loss: Callable[[Array, Array], Array],
    *,
    range: tuple[float, float] = REALS,
    lipschitz: float | None = None,
    smoothness: float | None = None,
    convex: bool = False,
    ignore: int | None = None,
) -> Loss:
    """A loss from `loss(prediction, y)`, which takes a batch of rows and scores each.

    It may give a loss for each token of a label, and a row then has their mean. On rows without
    labels, `y` is None.

    The keywords declare what you know of it as a function of the prediction. They are taken on
    trust, and decide which bounds apply.

    Args:
        loss: A function that JAX can trace.
        range: The values that the loss can take.
        lipschitz: A bound on the size of its slope.
        smoothness: A bound on the size of its second derivative.
        convex: Whether it is convex.
        ignore: For a loss per token, the label of padding: see `CrossEntropy`.

    Returns:
        A `Loss`, to train on or to score with.

    Examples:
        >>> def pinball(prediction, y):  # least at the upper quartile
        ...     return jnp.maximum(0.75 * (y - prediction), 0.25 * (prediction - y))
        >>> loss = js.losses.from_function(pinball, lipschitz=0.75, convex=True)
        >>> loss(jnp.array([0.0, 2.0]), jnp.ones(2)).tolist()
        [0.75, 0.25]
    """
    checks.function("loss", loss, "loss(prediction, y)")
    slope = math.inf if lipschitz is None else checks.real_number("lipschitz", lipschitz, above=0)
    if smoothness is not None:
        smoothness = checks.real_number("smoothness", smoothness, above=0)
    curvature = Curvature(checks.flag("convex", convex), smoothness)
    limits = Range(*checks.interval("range", range))
    return FunctionLoss(loss, limits, slope, curvature, _checked_label(ignore))


@jax.custom_jvp
def _softplus(z: Float[Array, " n"]) -> Float[Array, " n"]:
    return jax.nn.softplus(z)


# JAX's own derivative reads the value, so each training step would pay for a logarithm.
_softplus.defjvps(lambda tangent, _, z: tangent * jax.nn.sigmoid(z))


def _on_its_side(chance: _Predictions, score: _Predictions) -> _Predictions:
    """A score just below 0 must not be rounded to ½, which decides for 1."""
    below_half = 0.5 - jnp.finfo(chance.dtype).eps / 4
    return jnp.where((score < 0) & (chance == 0.5), below_half, chance)


def _at_label(values: Float[Array, "n *label classes"], y: _Labels) -> Float[Array, "n *label"]:
    return jnp.where(jnp.arange(values.shape[-1]) == y[..., None], values, 0).sum(-1)


def _checked_label(ignore: int | None) -> int | None:
    return None if ignore is None else checks.whole_number("ignore", ignore, least=-(2**31))


def _padded(loss: Loss, ignore: int | None, domain: Domain) -> Domain:
    """The domain with `ignore` as the label of padding. Two losses must agree on that label."""
    if ignore is None or (isinstance(domain, PaddedLabels) and domain.ignore != ignore):
        return LabelLoss.interpret(loss, domain)  # type: ignore[arg-type]
    facts = {field.name: getattr(domain, field.name) for field in dataclasses.fields(Domain)}
    return PaddedLabels(**facts, ignore=ignore)


def _as_binary(loss: Loss, domain: Domain) -> Domain:
    if not domain.classes and domain.whole_labels and domain.labels.high <= 1:  # one per token
        return dataclasses.replace(domain, classes=2)
    if not domain.binary:
        raise ValueError(
            f"{loss!r} takes the labels 0 and 1, but {_describe_labels(domain)}. Recode two "
            "classes as 0 and 1. For more, give the distribution classes=, and use CrossEntropy() "
            "or LogisticRegression. For numbers use Squared()."
        )
    return domain


def _as_classes(loss: Loss, domain: Domain) -> Domain:
    if domain.classes:
        return domain
    low, high = domain.labels
    if isinstance(domain, PaddedLabels) and low == domain.ignore < 0 and high % 1 == 0:
        # Padding such as −100 hides that the other labels are classes.
        domain = dataclasses.replace(domain, labels=Range(0.0, high), whole_labels=True)
    if not domain.whole_labels or domain.labels.high >= _MOST_CLASSES:
        raise ValueError(
            f"{loss!r} takes class labels 0, 1, 2, …, but {_describe_labels(domain)}. "
            "Recode the classes, or use Squared() or Absolute() for numbers."
        )
    return dataclasses.replace(domain, classes=max(2, int(domain.labels.high) + 1))


def _describe_labels(domain: Domain) -> str:
    if domain.classes:
        return f"these labels have {domain.classes} classes"
    if math.isinf(domain.labels.width):
        return "these labels can be any number"
    return f"these labels are numbers in {domain.labels}"
