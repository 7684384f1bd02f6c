"""A trained model, with the checks that decide whether its trial has failed."""

import functools
import operator
from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxstab.core import trees
from jaxstab.core.data import Sample, along_rows, average, flatten_rows, is_finite
from jaxstab.core.domain import Domain
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss, Outputs
from jaxstab.core.mixing import mixes_rows
from jaxstab.core.model import Model, parameters
from jaxstab.tracing import Scope, current, scoped


class Scores(NamedTuple):
    """A model's prediction and loss on each of n rows."""

    prediction: Float[Array, "n *output"]
    loss: Float[Array, " n"]
    decision: Int[Array, " n"] | None = None  # as in `Outputs`


class Setting(Protocol):
    """What a fit needs of its experiment."""

    @property
    def learner(self) -> Learner: ...
    @property
    def loss(self) -> Loss: ...
    @property
    def domain(self) -> Domain: ...
    @property
    def blow_up(self) -> float: ...
    @property
    def dtype(self) -> str: ...


class Fit:
    """One model of a trial. NaN is how a failure travels: `scores` and `guard` both give it.

    Args:
        experiment: The experiment that the trial belongs to.
        model: What the learner returned.
        sources: Samples that together hold the rows it was trained on. They set the scale
            against which it counts as blown up.
    """

    def __init__(self, experiment: Setting, model: Model, *sources: Sample) -> None:
        self.model = model
        self._experiment = experiment
        self._sources = sources
        self._scope = Scope(experiment.dtype, current().code)

    @property
    def parameters(self) -> PyTree:
        """The model without its state."""
        return parameters(self.model)

    @functools.cached_property
    @scoped
    def sound(self) -> Bool[Array, ""]:
        """Whether the training rows and the model are finite, and no training by steps diverged.

        Any other finite number is a result, however large: to drop it would flatter the learner.
        """
        declared = self._experiment.learner.declaration
        finite = jnp.asarray(functools.reduce(operator.and_, map(is_finite, self._sources)))
        if isinstance(self.model, Sample) and declared.model_is_rows:
            return finite
        limit = self._experiment.blow_up * self._magnitude if declared.iterations else jnp.inf
        sound = finite & trees.bounded(self.parameters, limit)
        has_state = len(trees.numbers(self.model)) > len(trees.numbers(self.parameters))
        return sound & trees.bounded(self.model, jnp.inf) if has_state else sound

    @scoped
    def guard(self, value: Array) -> Float[Array, "..."]:
        """`value`, or NaN if the model is not sound."""
        return jnp.where(self.sound, trees.as_float(value), jnp.nan)

    @scoped
    def predictions(
        self, rows: Sample, outputs: Outputs | None = None
    ) -> Float[Array, "n *output"]:
        """The model's predictions on `rows`, or NaN if it is not sound or any is not finite."""
        said = self._guarded(rows, outputs or self._experiment.learner.outputs(self.model, rows))
        return jnp.where(jnp.isfinite(said).all(), said, jnp.nan)

    @scoped
    def scores(self, rows: Sample, outputs: Outputs | None = None) -> Scores:
        """Score the model on `rows`, from its `outputs` there if those are at hand.

        All predictions and losses are NaN if any is not finite.
        """
        prediction, loss, decision = self.scores_by_row(rows, outputs)
        failed = jnp.isnan(loss).any()
        prediction, loss = (jnp.where(failed, jnp.nan, each) for each in (prediction, loss))
        return Scores(prediction, loss, decision)

    @scoped
    def scores_by_row(self, rows: Sample, outputs: Outputs | None = None) -> Scores:
        """`scores`, in which a row fails by itself.

        A mean passes the NaN on, and compiles to far fewer kernels. A maximum may not.
        """
        experiment = self._experiment
        if outputs is None:
            outputs = experiment.learner.outputs(self.model, rows)
        prediction = self._guarded(rows, outputs)
        is_padded = rows.present is not None and rows.y is not None
        if is_padded and mixes_rows(experiment.loss, prediction.shape[1:], label=rows.y.shape[1:]):
            raise ValueError(
                "Your loss reads across its batch, so it would count the padding that fills up "
                "these samples, whose size varies. Score with a loss of each row by itself: put a "
                "constant in the place of y.mean() and its like."
            )
        loss = experiment.loss.of_outputs(outputs._replace(prediction=prediction), rows.y)
        sound = _finite_rows(prediction) & _finite_rows(loss)
        prediction, loss = (
            jnp.where(along_rows(sound, each), each, jnp.nan) for each in (prediction, loss)
        )
        return Scores(prediction, loss, outputs.decision)

    @scoped
    def risk(self, rows: Sample) -> Float[Array, ""]:
        """The mean loss on `rows`, by their weights if they have any."""
        return average(self.scores_by_row(rows).loss, rows)

    def _guarded(self, rows: Sample, outputs: Outputs) -> Float[Array, "n *output"]:
        prediction, experiment = trees.as_float(outputs.prediction), self._experiment
        declared = experiment.learner.declaration
        if not declared.clusters:  # which have nothing to do with any labels
            prediction = _one_per_row(prediction, rows, experiment.domain)
        sound = self.sound & is_finite(rows)
        if not (declared.iterations or declared.hypotheses or declared.model_is_rows):
            # It may train by steps unseen. A sound fit's parameters are large on small features,
            # and its predictions at a far-out row, but not both by so much.
            limit = experiment.blow_up * jnp.maximum(self._magnitude, rows.magnitude())
            sound &= trees.bounded(self.parameters, limit) | trees.bounded(prediction, limit)
        return jnp.where(sound, prediction, jnp.nan)

    @functools.cached_property
    def _magnitude(self) -> Float[Array, ""]:
        return functools.reduce(jnp.maximum, [source.magnitude() for source in self._sources])


def _finite_rows(values: Float[Array, "n *rest"]) -> Bool[Array, " n"]:
    finite = jnp.isfinite(values)
    return flatten_rows(finite).all(1) if finite.ndim > 1 else finite


def _one_per_row(
    prediction: Float[Array, "..."], rows: Sample, domain: Domain
) -> Float[Array, "n *output"]:
    """Refuse predictions that the loss would broadcast against the labels in silence."""
    if rows.y is None:
        if prediction.shape[:1] != (len(rows),):
            raise ValueError(
                f"predict returned shape {prediction.shape} for {len(rows)} rows. It must return "
                "one prediction per row, along its first axis."
            )
        return prediction
    labels, classes = rows.y.shape, domain.classes
    if prediction.shape == (*labels, 1):
        return prediction[..., 0]
    accepted = [] if domain.multiclass else [labels]
    accepted += [(*labels, classes)] if classes else []
    if prediction.shape not in accepted:
        raise ValueError(
            f"predict returned shape {prediction.shape} for {len(rows)} rows. It must return "
            f"{' or '.join(map(str, accepted))}: one prediction per row, which for class labels "
            "is a probability per class."
        )
    return prediction
