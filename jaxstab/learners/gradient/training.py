"""One training by gradient steps: where it starts, what it leaves frozen, and each step."""

import functools
from collections.abc import Callable
from typing import NamedTuple, NoReturn, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.interpreters import partial_eval
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxstab.core import random
from jaxstab.core.data import Features, Labels, Sample, skip
from jaxstab.core.loss import Loss
from jaxstab.core.mixing import mixes_rows
from jaxstab.core.model import Fitted, Model
from jaxstab.core.trees import squared_norm
from jaxstab.learners.gradient.optimizer_states import State, evaluation_point
from jaxstab.learners.gradient.optimizers import Objective, Stepper
from jaxstab.models.architecture import Architecture
from jaxstab.models.paths import Frozen
from jaxstab.models.trainable import chosen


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

    def augmentation(self) -> PRNGKeyArray:
        return random.fold(self.whole, 4)


class TrainingSettings(Protocol):
    """What a training needs of its learner."""

    @property
    def loss(self) -> Loss: ...
    @property
    def l2(self) -> float: ...
    @property
    def model(self) -> Architecture: ...
    @property
    def trainable(self) -> object: ...
    @property
    def _stepper(self) -> Stepper: ...
    def _first(self, keys: Keys, sample: Sample) -> Model: ...
    def _as_scored(self, scores: Array) -> Array: ...
    def _project(self, params: PyTree) -> PyTree: ...


class Trainer:
    """What the runs of a pair share. Frozen parameters stay here, out of the optimizer's reach.

    Attributes:
        start: The state before the first step.
    """

    def __init__(self, learner: TrainingSettings, keys: Keys, rows: Sample) -> None:
        self._learner, self._keys = learner, keys
        first = learner._first(keys, rows)
        self._has_state = isinstance(first, Fitted)
        params, state = first if self._has_state else (first, None)
        self._fixed, self._frozen, self._held = None, None, dict[int, str]()
        if learner.trainable is not None:
            trained = chosen(learner.trainable, learner.model, params)
            if not all(trained):
                names = learner.model.parameter_names(params)
                self._frozen = Frozen(dict(zip(names, trained, strict=True)))
                mask = jax.tree.unflatten(jax.tree.structure(params), trained)
                params, self._fixed = eqx.partition(params, mask)
                kept = learner.model.state_names(first) if self._has_state else []
                self._held = {place: name for place, name in enumerate(kept) if self._frozen(name)}
        self.start = learner._stepper.start(params, keys.optimizer)._replace(model=state)
        if self._held:
            self._check_inference(first, jax.tree.map(lambda column: column[:2], rows.x))

    def model(self, state: State) -> Model:
        """What a fit returns if it ends here."""
        return self._whole(evaluation_point(state), state.model)

    def step(
        self,
        taken: Int[Array, ""],
        state: State,
        batch: Sample,
        mean: Float[Array, ""] | None,
        gradient: Callable[[PyTree], PyTree] | None = None,
    ) -> State:
        """`mean` is the whole sample's mean weight, so that a batch's gradient is unbiased.

        `gradient` is as for `Objective`.
        """
        learner = self._learner

        def value(
            params: PyTree, x: Features, y: Labels, weights: Array | None, row: Array | None = None
        ) -> tuple[Float[Array, ""], PyTree]:
            key = random.fold(self._keys.dropout, taken)
            forward = functools.partial(self._forward, params, state.model)
            if row is None and places is not None:
                # Masks go by position, so the rows that stay are put where they were before.
                filled = jnp.zeros(len(batch) + len(removed), int).at[places].set(own)
                scores, after = forward(jax.tree.map(lambda a: a[filled], x), key)
                scores = scores[places]
            else:
                scores, after = forward(x, key if row is None else random.fold(key, row))
            losses = learner.loss.of_score(scores, y)
            if weights is not None and mean is not None:
                losses *= weights / mean
            return losses.mean() + learner.l2 / 2 * squared_norm(params), after

        def row_gradients(params: PyTree) -> PyTree:
            self.require_separate_rows(batch.x, "The optimizer takes")
            alone = jax.tree.map(lambda column: column[:, None], columns)
            gradient = functools.partial(jax.grad(lambda *given: value(*given)[0]), params)
            return jax.vmap(gradient)(*alone, own if places is None else places)

        columns, own = (batch.x, batch.y, batch.weights), jnp.arange(len(batch))
        removed: Array = getattr(batch, "removed", None)  # type: ignore[assignment]
        places = None
        if removed is not None and self.draws_noise(batch.x) and not self.mixes_rows(batch.x):
            places = skip(own, removed)
        objective = Objective(
            lambda params: value(params, *columns)[0],
            row_gradients,
            (lambda params: value(params, *columns)) if self._has_state else None,
            gradient,
        )
        moved = learner._stepper.step(state, objective)
        return moved._replace(params=learner._project(moved.params))

    def step_along(
        self, taken: Int[Array, ""], state: State, gradient: Callable[[PyTree], PyTree], x: Features
    ) -> State:
        """A step that sees the rows through `gradient` alone. `x` gives only their shape."""

        def hidden(params: PyTree) -> NoReturn:
            raise ValueError("it reads the rows' losses, and here it may see only their gradient")

        moved = self._learner._stepper.step(state, Objective(hidden, hidden, None, gradient))
        if self._has_state:
            blank, key = (
                jax.tree.map(lambda a: 0 * a[:1], x),
                random.fold(self._keys.dropout, taken),
            )
            kept = self._forward(evaluation_point(state), state.model, blank, key)[1]
            moved = moved._replace(model=kept)
        return moved._replace(params=self._learner._project(moved.params))

    def row_gradients(
        self,
        taken: Int[Array, ""],
        params: PyTree,
        state: PyTree,
        batch: Sample,
        places: Int[Array, " m"],
    ) -> PyTree:
        """Of each row's loss, along a new first axis. Its dropout mask goes by its place."""
        key = random.fold(self._keys.dropout, taken)

        def loss(params: PyTree, x: Features, y: Labels, place: Array) -> Float[Array, ""]:
            scores, _ = self._forward(params, state, x, random.fold(key, place))
            return self._learner.loss.of_score(scores, y).sum()

        alone = jax.tree.map(lambda column: column[:, None], (batch.x, batch.y))
        return jax.vmap(functools.partial(jax.grad(loss), params))(*alone, places)

    def require_separate_rows(self, x: Features, subject: str) -> None:
        if self.mixes_rows(x):
            raise ValueError(
                f"{subject} each row's own gradient, and batch normalisation mixes the rows. Use "
                "LayerNorm or GroupNorm, or freeze those layers with trainable=."
            )

    def draws_noise(self, x: Features) -> bool:
        """Whether the model reads its key while training, as for dropout."""
        params, state = evaluation_point(self.start), self.start.model
        return _reads(lambda key: self._forward(params, state, x, key)[0], self._keys.dropout)

    def mixes_rows(self, x: Features) -> bool:
        """Whether a step's rows enter the model's state, as in batch normalisation."""
        if not self._has_state:
            return False
        params, state = evaluation_point(self.start), self.start.model
        return _reads(lambda x: self._forward(params, state, x, self._keys.dropout)[1], x)

    def loss_mixes_rows(self, rows: Sample) -> bool:
        """Whether the loss reads across its batch, on the scores that this model gives."""
        loss, params, state = self._learner.loss, evaluation_point(self.start), self.start.model
        if rows.y is None or not loss._is_users:
            return False
        scores = jax.eval_shape(lambda: self._forward(params, state, rows.x, self._keys.dropout)[0])
        return mixes_rows(loss, scores.shape[1:], label=rows.y.shape[1:])

    def _whole(self, trained: PyTree, state: PyTree) -> Model:
        params = trained if self._frozen is None else eqx.combine(trained, self._fixed)
        return Fitted(params, state) if self._has_state else params

    def _forward(
        self, trained: PyTree, state: PyTree, x: Features, key: PRNGKeyArray
    ) -> tuple[Float[Array, "n *output"], PyTree]:
        learner = self._learner
        scores, after = learner.model.advance(self._whole(trained, state), x, key, self._frozen)
        if after is None:
            return learner._as_scored(scores), state
        old, structure = jax.tree.flatten(state)
        new = jax.tree.leaves(_like(state, after))
        leaves = [old[place] if place in self._held else leaf for place, leaf in enumerate(new)]
        return learner._as_scored(scores), jax.tree.unflatten(structure, leaves)

    def _check_inference(self, model: Fitted, x: Features) -> None:
        """A frozen layer that still takes statistics of the batch would normalise by them too."""

        def held(x: Features) -> list[Array]:
            after = self._learner.model.advance(model, x, self._keys.dropout, self._frozen)[1]
            return [a for place, a in enumerate(jax.tree.leaves(after)) if place in self._held]

        if _reads(held, x):
            raise ValueError(
                "A frozen layer goes on updating its state from the batch, among "
                f"{', '.join([*dict.fromkeys(self._held.values())][:8])}. Give that layer a flag "
                "named `train`, `use_running_average` or `inference`, or let it train."
            )


def _reads(function: Callable[[PyTree], PyTree], argument: PyTree) -> bool:
    traced = jax.make_jaxpr(function)(argument).jaxpr
    return any(partial_eval.dce_jaxpr(traced, [True] * len(traced.outvars))[1])


def _like(old: PyTree, new: PyTree) -> PyTree:
    """The new state in the old one's types, which a compiled loop needs."""
    before, after = (
        (jax.tree.structure(state), [*map(jnp.shape, jax.tree.leaves(state))])
        for state in (old, new)
    )
    if before != after:
        raise ValueError(
            f"The model's state changes shape in a step, from {jax.tree.map(jnp.shape, old)} to "
            f"{jax.tree.map(jnp.shape, new)}. It must keep its shapes, whatever the batch's size. "
            'In linen, sow only into "intermediates".'
        )
    return jax.tree.map(lambda a, b: jnp.asarray(b, jnp.result_type(a)), old, new)
