"""The interface of a loss, the outputs of a model that it scores, and the default loss."""

import abc
import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxstab.core.data import flatten_rows
from jaxstab.core.domain import REALS, Domain, Range
from jaxstab.core.overrides import Overridable, has_users_class

_CLAIMS = "range", "lipschitz", "score_lipschitz", "score_range", "curvature"


class Outputs(NamedTuple):
    """What a model says about n rows.

    Attributes:
        prediction: A number per row, or a vector such as the probability of each class.
        score: For a classifier that has one, the unbounded score behind the prediction.
        chances: Both classes' probabilities, where 1 − prediction would lose the small one.
        margin: A decision function: above 0 for the second of two classes, and else one for each
            class. Unlike `score`, it need not lead to the prediction.
        decision: The class that it names, if that may not be the likeliest.
        logit: That of the prediction, also where it has rounded to 0 or 1. With many classes, that
            of each against the rest. No loss reads it.
        rank: For a choice among classifiers of several kinds, `ranks_of` the one that was chosen.
    """

    prediction: Float[Array, "n *output"]
    score: Float[Array, "n *output"] | None = None
    chances: Float[Array, "n 2"] | None = None
    margin: Float[Array, "n *output"] | None = None
    decision: Int[Array, " n"] | None = None
    logit: Float[Array, "n *output"] | None = None
    rank: Float[Array, " n"] | None = None


def of_second(prediction: Float[Array, "n *output"], label_rank: int) -> Float[Array, "n *label"]:
    """One number for two classes, above ½ where the second leads. Raw scores need not sum to 1."""
    if prediction.ndim == label_rank:
        return prediction
    lacking = (1 - prediction.sum(-1)) / 2 * (prediction.shape[-1] == 2)
    return prediction[..., -1] + jnp.where(jnp.abs(lacking) > 1e-5, lacking, 0)


def logit_of(outputs: Outputs, label_rank: int) -> Array:
    """Of the second of two classes, from whatever holds it most exactly."""
    if outputs.logit is not None:
        return outputs.logit
    if (score := outputs.score) is not None:
        if score.ndim == label_rank:
            return score
        return score[..., 1] - score[..., 0] if score.shape[-1] == 2 else score[..., 0]
    both = outputs.prediction if outputs.chances is None else outputs.chances
    if both.ndim > label_rank:
        second, first = (of_second(each, label_rank) for each in (both, both[..., ::-1]))
        return jnp.log(second) - jnp.log(first)
    return jnp.log(both) - jnp.log1p(-both)


def ranks_of(outputs: Outputs, label_rank: int) -> Array:
    """What orders rows by the second of two classes, with the fewest ties that rounding made."""
    if outputs.rank is not None:
        return outputs.rank
    # Probabilities that decide also rank as the margins do, which would cost a second call.
    if outputs.margin is not None and (outputs.chances is None or outputs.decision is not None):
        return outputs.margin
    if outputs.score is not None:
        return logit_of(outputs, label_rank)
    said = outputs.prediction
    if said.ndim == label_rank and outputs.chances is None and outputs.logit is None:
        return said
    logit = logit_of(outputs, label_rank)  # which a regressor's predictions lack outside [0, 1]
    return jnp.where(jnp.isnan(logit).any(), of_second(said, label_rank), logit)


def class_logits(outputs: Outputs) -> Array | None:
    """Of each of many classes against the rest, if more is known than the prediction holds."""
    if outputs.logit is not None or outputs.score is None or outputs.margin is not None:
        return outputs.logit
    behind = outputs.score - outputs.score.max(-1, keepdims=True)
    leads = jax.nn.one_hot(behind.argmax(-1), behind.shape[-1], dtype=bool)
    others = jax.nn.logsumexp(behind, -1, keepdims=True, where=~leads)
    found = jnp.where(leads, -others, behind - jnp.log1p(jnp.exp(others) - jnp.exp(behind)))
    is_softmax = jnp.allclose(jax.nn.sigmoid(found), outputs.prediction, atol=1e-4)
    return jnp.where(is_softmax, found, jax.scipy.special.logit(outputs.prediction))


class Curvature(NamedTuple):
    """The shape of a loss as a function of one score.

    Attributes:
        convex: Whether it is convex.
        smoothness: The most by which its slope changes per unit of score, or None at a corner.
    """

    convex: bool
    smoothness: float | None


@dataclasses.dataclass(frozen=True)
class PaddedLabels(Domain):
    """The domain as a loss with `ignore` reads it: tokens with this label are padding."""

    ignore: int = 0


class Loss(Overridable):
    """A loss ℓ(prediction, y). Subclasses implement `__call__`; the rest is optional.

    Attributes:
        link_slope: The most by which `link` stretches a change of score.
        trainable: Whether the loss has a gradient to train on.
        reads_scores: Whether the loss is at heart a function of a classifier's score. `link` then
            maps scores into [0, 1], and `of_score` takes the loss without that detour.
        needs_labels: Whether it cannot score rows that have none. Otherwise their `y` is None.
        without_scores: What a reader must know when it is taken on predictions, and not scores.

    Examples:
        >>> class Quartic(js.losses.Loss):
        ...     def __call__(self, prediction, y):
        ...         return (prediction - y) ** 4
        >>> Quartic()(jnp.array([0.5, 3.0]), jnp.ones(2)).tolist()
        [0.0625, 16.0]
    """

    link_slope: ClassVar[float] = 1.0
    trainable: ClassVar[bool] = True
    reads_scores: ClassVar[bool] = False
    needs_labels: ClassVar[bool] = False
    without_scores: ClassVar[str | None] = None
    _assumes: ClassVar = {
        **dict.fromkeys(("of_score", "of_outputs", "corners"), ("__call__",)),
        **dict.fromkeys(_CLAIMS, ("__call__", "link", "of_score", "of_outputs")),
    }

    @abc.abstractmethod
    def __call__(
        self, prediction: Float[Array, "n *output"], y: Shaped[Array, "n *label"]
    ) -> Float[Array, " n"]:
        """The loss on each row."""

    def link(self, score: Float[Array, "n *output"]) -> Float[Array, "n *output"]:
        """The prediction of a model that was trained on this loss and gives `score`."""
        return score

    def outputs(self, score: Float[Array, "n *output"]) -> Outputs:
        """The prediction for each `score`, with that score if the loss reads scores.

        Args:
            score: A model's score for each row.
        """
        return Outputs(self.link(score), score if self.reads_scores else None)

    def of_score(
        self, score: Float[Array, "n *output"], y: Shaped[Array, "n *label"]
    ) -> Float[Array, " n"]:
        """The loss on each row, from its score.

        Args:
            score: A model's score for each row.
            y: The labels.
        """
        return self(self.link(score), y)

    def of_outputs(self, outputs: Outputs, y: Shaped[Array, "n *label"]) -> Float[Array, " n"]:
        """The loss on each row: from its score where there is one to read, else its prediction."""
        if self.reads_scores and outputs.score is not None:
            return self.of_score(outputs.score, y)
        return self(outputs.prediction, y)

    def interpret(self, domain: Domain) -> Domain:
        """The domain as this loss reads its labels. Raises `ValueError` if it cannot take them."""
        return domain

    def range(self, predictions: Range, domain: Domain) -> Range:
        """The values that the loss can take."""
        return REALS

    def lipschitz(self, predictions: Range, domain: Domain) -> float:
        """The most by which the loss moves per unit of prediction, within that range."""
        return math.inf

    def score_lipschitz(self, scores: Range, domain: Domain) -> float:
        """The same per unit of score."""
        return self.lipschitz(scores, domain)

    def score_range(self, scores: Range, domain: Domain) -> Range:
        """The values that the loss can take at scores within that range."""
        return self.range(scores, domain)

    @property
    def curvature(self) -> Curvature | None:
        """Whether the loss is convex in the score, and how smooth. None if that is unknown."""
        return None

    @property
    def corners(self) -> tuple[float, ...] | None:
        """The errors at which the loss is not smooth, if it may be integrated exactly."""
        return None

    @property
    def _is_users(self) -> bool:
        return has_users_class(self)


class LabelLoss(Loss):
    """A loss that sets each prediction against a label."""

    needs_labels: ClassVar[bool] = True

    def interpret(self, domain: Domain) -> Domain:
        if isinstance(domain, PaddedLabels):
            raise ValueError(
                f"The learner leaves out the tokens labelled {domain.ignore}, and {self!r} would "
                f"score them. Give the Experiment ZeroOne(ignore={domain.ignore}), "
                f"CrossEntropy(ignore={domain.ignore}) or from_function(f, ignore={domain.ignore})."
            )
        return domain


class NoLoss(Loss):
    """Stands where rows have no labels and no loss was given. Nothing reports its zeros."""

    def __call__(self, prediction: Float[Array, "n *output"], y: None) -> Float[Array, " n"]:  # type: ignore[override]
        return jnp.zeros(len(prediction), prediction.dtype)


class Absolute(LabelLoss):
    """The absolute error, |prediction − y|.

    For a classifier it is the chance of being wrong when guessing by its probabilities.

    For class probabilities it is 1 − p_y; for vector labels, the mean over their entries.

    Examples:
        >>> js.losses.Absolute()(jnp.array([0.75, 0.75]), jnp.array([1.0, 0.0])).tolist()
        [0.25, 0.75]
    """

    def __call__(
        self, prediction: Float[Array, "n *output"], y: Shaped[Array, "n *label"]
    ) -> Float[Array, " n"]:
        return mean_error(prediction, y, power=1)

    def range(self, predictions: Range, domain: Domain) -> Range:
        return Range(0.0, largest_error(predictions, domain))

    def lipschitz(self, predictions: Range, domain: Domain) -> float:
        return 1.0

    @property
    def curvature(self) -> Curvature:
        return Curvature(convex=True, smoothness=None)

    @property
    def corners(self) -> tuple[float, ...]:
        return ()


def mean_error(
    prediction: Float[Array, "n *output"], y: Shaped[Array, "n *label"], power: int
) -> Float[Array, " n"]:
    """|prediction − y|^power per row. Two class probabilities score as one number would."""
    per_class = prediction.ndim > y.ndim
    if per_class:
        y = jax.nn.one_hot(y.astype(jnp.int32), prediction.shape[-1], dtype=prediction.dtype)
    error = prediction - y
    # Unlike `abs`, this has gradient 0 at 0: a row that is fitted exactly moves nothing.
    size = error * jnp.sign(error) if power == 1 else error**power
    return per_row(size.sum(-1) / 2 if per_class else size)


def per_row(
    losses: Float[Array, "n *label"], counted: Bool[Array, "n *label"] | None = None
) -> Float[Array, " n"]:
    """A row's loss is the mean over the entries of its label, such as its tokens.

    With `counted` it is over those alone, and is 0 for a row that has none.
    """
    if counted is None:
        return losses if losses.ndim == 1 else flatten_rows(losses).mean(1)
    total = flatten_rows(jnp.where(counted, losses, 0)).sum(1)
    return total / jnp.maximum(flatten_rows(counted).sum(1), 1).astype(total.dtype)


def counted_tokens(y: Shaped[Array, "n *label"], owner: object) -> Bool[Array, "n *label"] | None:
    """Which tokens are not padding for a loss or a domain. None if it leaves none out."""
    if (ignore := getattr(owner, "ignore", None)) is None:
        return None
    if y.ndim == 1:
        raise ValueError(
            f"ignore={ignore} leaves out tokens, and these rows have one label each. Drop the rows "
            "that have that label, or give them weight 0."
        )
    return (y if jnp.issubdtype(y.dtype, jnp.floating) else y.astype(jnp.int32)) != ignore


def decided(said: Any, y: Shaped[Array, "n *label"]) -> Int[Array, "n *label"]:
    """The classes that some `Outputs` or `Scores` name."""
    return decisions(said.prediction, y) if said.decision is None else said.decision


def decisions(
    prediction: Float[Array, "n *output"], y: Shaped[Array, "n *label"]
) -> Int[Array, "n *label"]:
    """The class that each prediction stands for. The labels give only their shape."""
    is_one_number = prediction.ndim == y.ndim
    return (prediction >= 0.5 if is_one_number else prediction.argmax(-1)).astype(jnp.int32)


def with_exact_ties(shares: Float[Array, "*shape"], votes: int, domain: Domain) -> Array:
    """The classes' shares of so many votes, with a tie or a unanimous vote exactly that.

    Compilers divide by multiplying with a reciprocal, so that 41 of 82 comes out below ½, and sums
    of weights round too. No share moves by more than a quarter of a vote, or by 8 roundings.
    """
    if not domain.classes:
        return shares
    slack = min(8 * float(jnp.finfo(shares.dtype).eps), 0.25 / votes)
    tie = shares.max(-1, keepdims=True) if domain.multiclass else 0.5
    for exact in tie, 1.0:
        shares = jnp.where(jnp.abs(shares - exact) <= slack, exact, shares)
    return shares


def largest_error(predictions: Range, domain: Domain) -> float:
    targets = domain.targets
    if math.isinf(predictions.width) or math.isinf(targets.width):
        return math.inf
    return max(predictions.high - targets.low, targets.high - predictions.low)
