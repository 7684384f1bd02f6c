"""What projected GD and SGD share: their settings, and one step."""

import functools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.interpreters import partial_eval
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.data import Features, Labels, Sample, skip
from jaxstab.core.declarations import Declaration, GradientSteps, LinearModels
from jaxstab.core.loss import Loss
from jaxstab.core.trees import squared_norm, widened
from jaxstab.core.user_code import call_traced
from jaxstab.learners.optimizer_states import Built, State, evaluation_point
from jaxstab.learners.optimizers import Objective, Optimizer, Stepper
from jaxstab.learners.scoring import ScoringLearner
from jaxstab.losses import CrossEntropy
from jaxstab.models.adapters import as_architecture
from jaxstab.models.linear import Linear
from jaxstab.projections import Ball, L1Ball, Simplex

_BALL = jax.tree.structure(Ball())


class Keys(NamedTuple):
    """The learner's randomness, divided among its uses."""

    init: PRNGKeyArray
    order: PRNGKeyArray
    dropout: PRNGKeyArray
    whole: PRNGKeyArray

    @classmethod
    def of(cls, key: PRNGKeyArray) -> "Keys":
        init, order, dropout = (random.fold(key, use) for use in range(3))
        return cls(init, order, dropout, key)

    def optimizer(self) -> PRNGKeyArray:
        """Made on demand, since few optimizers draw anything."""
        return random.fold(self.whole, 3)


class Descent(ScoringLearner):
    """w ← Π(w − αₜ·g), where g is the gradient of the mean loss on some rows plus l2/2·‖w‖².

    The model that a fit returns is the last iterate, or the point that the optimizer says to
    evaluate if it keeps another, as lookahead and the schedule-free ones do.

    Args:
        loss: The training loss.
        steps: The number of updates.
        learning_rate: αₜ: a number, or a schedule that maps the steps taken so far to one.
            Leave it out for an optimizer that has a default rate, or takes none.
        radius: Project onto the Euclidean ball of this radius.
        l2: The weight of the penalty. It is no part of the risks that are reported.
        model: What to train: see `jaxstab.models`. By default linear, with no intercept, from 0.
        optimizer: An optax factory such as `optax.adam`, which is given `learning_rate` and
            `optimizer_options`; or a built optimizer, which has its own rate.
        optimizer_options: Further arguments of the factory.
        projection: Π, in place of `radius`: see `jaxstab.projections`.
    """

    loss: Loss
    steps: int = eqx.field(static=True)
    learning_rate: float | Callable[[Array], Array] | None = None
    radius: float | None = None
    l2: float = 0.0
    model: Any = eqx.field(default=None, kw_only=True)
    optimizer: Optimizer | None = eqx.field(default=None, kw_only=True)
    optimizer_options: Mapping[str, Any] | None = eqx.field(default=None, kw_only=True)
    projection: Callable[[PyTree], PyTree] | None = eqx.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        checks.instance("loss", self.loss, Loss, "Logistic() or losses.from_function(f)")
        if not self.loss.trainable:
            raise ValueError(
                f"{self.loss!r} has no gradient to train on. Train on Logistic() or "
                f"CrossEntropy(), and give loss={self.loss!r} to the Experiment to score with it."
            )
        self.steps = checks.whole_number("steps", self.steps, most=2**31 - 1)
        self.l2 = checks.real_number("l2", self.l2, least=0)
        self.model = as_architecture(self.model)
        if self.radius is not None:
            self.radius = checks.real_number("radius", self.radius, above=0)
        if self.projection is not None:
            checks.function("projection", self.projection, "projection(params) -> params")
            if self.radius is not None:
                raise ValueError("Give radius or projection, not both: radius is Ball(radius).")
        if self.learning_rate is not None and not callable(self.learning_rate):
            self.learning_rate = checks.real_number("learning_rate", self.learning_rate, least=0)
        self._check_optimizer()

    def declare(self) -> Declaration:
        models = None
        if isinstance(self.model, Linear):
            models = LinearModels(self.loss, self.model.intercept, constraint=self._constraint)
        return self._declare(self.loss).replace(
            hypotheses=models,
            dependence=lambda domain, n: self._gradient_steps(),
            largest_norm=self._largest_norm,
            iterations=self.steps,
            revision=int(self.optimizer is optax.noisy_sgd),  # its first stores share one noise
        )

    def _gradient_steps(self) -> GradientSteps:
        return GradientSteps(self.step_sizes() if self._plain else None, self.l2, "all")

    def _largest_norm(self) -> float:
        constraint = self._constraint
        is_round = isinstance(constraint, Ball | L1Ball | Simplex)
        return constraint.largest_norm(1) if is_round else math.inf  # type: ignore[union-attr]

    @property
    def _plain(self) -> bool:
        return self.optimizer in (None, optax.sgd) and not self.optimizer_options

    @property
    def _constraint(self) -> Callable[[PyTree], PyTree] | None:
        if self.radius is None:
            return self.projection
        return jax.tree.unflatten(_BALL, [self.radius])  # unchecked, since it may be traced

    def step_sizes(self) -> Float[np.ndarray, " steps"]:
        """αₜ for each step, on the host."""
        if callable(self.learning_rate):
            rates = call_traced("schedule", jax.vmap(self.learning_rate), jnp.arange(self.steps))
            return np.asarray(rates, np.float64)
        return np.full(self.steps, self.learning_rate, np.float64)

    def _start(self, keys: Keys, sample: Sample) -> State:
        domain, label = sample.domain, () if sample.y is None else sample.y.shape[1:]
        # The softmax of one score per token would be taken across the tokens.
        per_class = domain.multiclass or (label and isinstance(self.loss, CrossEntropy))
        output = (*label, domain.classes) if per_class else label
        example = jax.tree.map(lambda x: jnp.zeros((1, *x.shape[1:]), x.dtype), sample.x)
        params = widened(self.model.init(keys.init, example, output))
        scores = jax.eval_shape(lambda: self._scores(params, example, None)).shape
        two_scores = domain.binary and not label and scores == (1, 2)
        if sample.y is not None and scores != (1, *output) and not two_scores:
            raise ValueError(
                f"The model gives scores of shape {scores} for one row, but these labels need "
                f"{(1, *output)}: one score per class if there are more than two, else one per "
                "label. With a label per token, CrossEntropy() always takes one per class."
            )
        return self._stepper.start(params, keys.optimizer)

    def _step(
        self,
        keys: Keys,
        taken: Int[Array, ""],
        state: State,
        batch: Sample,
        mean_weight: Float[Array, ""] | None,
    ) -> State:
        """`mean_weight` is the whole sample's, so that a batch's gradient is unbiased."""

        def value(
            params: PyTree, x: Features, y: Labels, weights: Array | None, row: Array | None = None
        ) -> Float[Array, ""]:
            key = random.fold(keys.dropout, taken)
            if row is None and places is not None:
                # Masks go by position, so the rows that stay are put where they were before.
                filled = jnp.zeros(len(batch) + len(removed), int).at[places].set(own)
                scores = self._scores(params, jax.tree.map(lambda a: a[filled], x), key)[places]
            else:
                scores = self._scores(params, x, key if row is None else random.fold(key, row))
            losses = self.loss.of_score(scores, y)
            if weights is not None and mean_weight is not None:
                losses *= weights / mean_weight
            return losses.mean() + self.l2 / 2 * squared_norm(params)

        def row_gradients(params: PyTree) -> PyTree:
            alone = jax.tree.map(lambda column: column[:, None], columns)
            gradient = functools.partial(jax.grad(value), params)
            return jax.vmap(gradient)(*alone, own if places is None else places)

        columns, own = (batch.x, batch.y, batch.weights), jnp.arange(len(batch))
        removed: Any
        removed, places = getattr(batch, "removed", None), None
        if removed is not None and self._draws_noise(evaluation_point(state), batch.x, keys):
            places = skip(own, removed)
        objective = Objective(lambda params: value(params, *columns), row_gradients)
        moved = self._stepper.step(state, objective)
        return moved._replace(params=self._project(moved.params))

    def _draws_noise(self, params: PyTree, x: Features, keys: Keys) -> bool:
        """Whether the model reads its key while training, as for dropout."""
        traced = jax.make_jaxpr(lambda key: self._scores(params, x, key))(keys.dropout).jaxpr
        return partial_eval.dce_jaxpr(traced, [True])[1][0]

    def _scores(self, params: PyTree, x: Features, key: PRNGKeyArray | None) -> Array:
        scores = self.model.apply(params, x, key)
        if scores.shape[1:] == (1,):
            return scores[:, 0]
        if scores.shape[1:] == (2,) and self.loss.reads_scores:
            return scores[:, 1] - scores[:, 0]  # the same classifier, as one score
        return scores

    def _project(self, params: PyTree) -> PyTree:
        if (projection := self._constraint) is None:
            return params
        projected = call_traced("projection", projection, params)
        if jax.tree.map(jnp.shape, projected) != jax.tree.map(jnp.shape, params):
            raise ValueError(
                "Your projection must return parameters shaped like those it is given."
            )
        return projected

    @property
    def _stepper(self) -> Stepper:
        optimizer = optax.sgd if self.optimizer is None else self.optimizer
        rate = None if isinstance(optimizer, Built) else self.learning_rate
        return Stepper(optimizer, rate, self.optimizer_options or {}, self._constraint is not None)

    def _check_optimizer(self) -> None:
        if self.optimizer_options is not None:
            checks.instance("optimizer_options", self.optimizer_options, Mapping, '{"b1": 0.8}')
        if isinstance(self.optimizer, Built) and self.learning_rate is not None:
            warnings.warn(
                "learning_rate is ignored: a built optimizer has its own. Leave it out, or "
                "pass the factory (optimizer=optax.adam) to have it applied.",
                stacklevel=2,
            )
        elif callable(self.learning_rate):
            rates = self.step_sizes()
            if rates.ndim != 1 or not ((rates >= 0) & (rates < math.inf)).all():
                raise ValueError(
                    "The learning_rate schedule must give one finite number, at least 0, at each "
                    f"step, but it reaches {rates.min():g} and {rates.max():g}."
                )
        self._stepper.check()


def mean_weight(rows: Sample) -> Float[Array, ""] | None:
    return None if rows.weights is None else rows.weights.mean()
