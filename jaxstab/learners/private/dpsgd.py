"""Differentially private SGD."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxstab import checks
from jaxstab.bounds.privacy import dp_sgd_epsilon
from jaxstab.core import random, trees
from jaxstab.core.data import Dataset, Edits, Sample, as_matrix, flatten_rows, size_of
from jaxstab.core.declarations import Declaration, Relation
from jaxstab.core.domain import Domain
from jaxstab.core.learner import Learner, Pair, Watch
from jaxstab.core.loss import Loss
from jaxstab.core.memo import copied
from jaxstab.core.sizes import Capacities, Count
from jaxstab.kernels.fusion import lookup, stored
from jaxstab.learners.gradient.descent import Descent, tier
from jaxstab.learners.gradient.linear_steps import LinearSteps, as_parameters
from jaxstab.learners.gradient.optimizer_states import State, evaluation_point
from jaxstab.learners.gradient.scans import watched_scan
from jaxstab.learners.gradient.training import Keys, Trainer
from jaxstab.learners.postprocessed import Postprocessed
from jaxstab.learners.private import batches
from jaxstab.learners.private.noise import FOR_SIMULATION, added
from jaxstab.tracing import counts_failures

_IDLE_STEP, _VISIT = 1e-3, 15  # nanoseconds
_VECTOR = 8  # floats. Products are twice as quick with rows that fill whole ones


class _Leading(eqx.Module):
    """Only sets the order of the arguments, since a dataclass lists its last base's first."""

    loss: Loss
    steps: int | None
    learning_rate: float | Callable[[Array], Array] | None
    # They set ε, so a heading shows even their defaults.
    clip: float = eqx.field(default=1.0, metadata={"shown": True})
    noise: float = eqx.field(default=1.0, metadata={"shown": True})
    share: float = eqx.field(default=0.05, static=True, metadata={"shown": True})


class DPSGD(Descent, _Leading):
    """SGD that clips each row's gradient, and adds Gaussian noise to their sum.

    A step takes each row with chance `share`. It shortens each of their gradients to at most
    `clip`, adds noise of deviation noise·clip to their sum, and divides by the expected batch size.
    Its ε is `bounds.dp_sgd_epsilon`. The noise is for simulation, and not for releasing data.

    A gradient whose squared norm is not finite counts as 0, as a failure would give its row away.
    That is what `distinguish` audits. `run`, `refit` and the others count a failed trial instead.

    A sample and its neighbour get the same batches and noise, so `Stability` does not show what
    the noise hides. `distinguish` does.

    Args:
        loss: The training loss, which sees one row at a time. A row's weight, over the mean weight,
            multiplies it before the clipping. That mean reads all the rows, so with weights no ε is
            promised.
        steps: The number of updates.
        learning_rate: A number, or a schedule that maps the steps taken so far to one.
        clip: The largest Euclidean norm of one row's gradient.
        noise: The noise's standard deviation, in units of `clip`.
        share: The chance that a step takes any one row.
        model: What to train, as for `SGD`. It must not take statistics over a batch.
        radius: Project onto the Euclidean ball of this radius.
        l2: The weight of a penalty l2/2·‖w‖², whose gradient is not clipped.
        optimizer: As for `SGD`, such as `optax.adam`. It sees only the noisy gradient.
        optimizer_options: Further arguments of its factory.
        projection: In place of `radius`: see `jaxstab.projections`.
        trainable: Which parameters are trained, as for `SGD`. The others get no noise.
        rows: A public number of rows, so that the divisor is share·rows whatever the sample holds.
            By default it is the sample's own number, and ε is then promised only for replacing a
            row. `distinguish` sets it to that of `first`.

    Examples:
        Without noise, one step on all the rows follows the mean of the clipped gradients.

        >>> learner = js.learners.DPSGD(js.losses.Squared(), 1, 1.0, clip=1, noise=0, share=1)
        >>> js.fit(learner, ([1.0, 1.0], [0.25, 100.0]), seed=0).model.tolist()
        [0.75]

    References:
        Abadi and others, "Deep Learning with Differential Privacy", 2016.
    """

    radius: float | None = eqx.field(default=None, kw_only=True)
    l2: float = eqx.field(default=0.0, kw_only=True)
    model: Any = None
    rows: float | None = eqx.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.clip = checks.real_number("clip", self.clip, above=0)
        self.noise = checks.real_number("noise", self.noise, least=0)
        self.share = checks.real_number("share", self.share, least=batches.LEAST_SHARE, most=1)
        if self.rows is not None:
            self.rows = checks.real_number("rows", self.rows, above=0)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> PyTree:
        return self._train(key, [sample], ())[0].before

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        return self.fit_watched(key, sample, edits, ())[0]

    def fit_watched(
        self, key: PRNGKeyArray, sample: Sample, edits: Edits | None, watches: Sequence[Watch]
    ) -> tuple[Pair, list[PyTree]]:
        return self._train(
            key, [sample] if edits is None else [sample, edits.apply(sample)], watches
        )

    def declare(self) -> Declaration:
        declared = super().declare()
        return declared.replace(
            dependence=Declaration.dependence,
            notes=lambda domain, n: [*declared.notes(domain, n), FOR_SIMULATION],
            privacy=self._epsilon,
            failure_advice="Check that each row's gradient is finite, or lower the learning rate.",
        )

    def _epsilon(self, domain: Domain, n: int, relation: Relation, delta: float) -> float | None:
        if domain.weights is not None or (self.rows is None and relation != "replace"):
            return None
        return dp_sgd_epsilon(self.share, self.noise, self._steps_on(n), delta, relation)

    def _with_capacities(self, capacities: Capacities) -> tuple["DPSGD", Count]:
        steps = self._steps_on(None)
        n = capacities.rows(tier(steps, 2**8, 2**4) / 2 * self.share * (_VISIT + capacities.width))
        if capacities.watched:
            return self, n
        length = capacities.of(steps, _IDLE_STEP, shared=tier(steps, 2**10, 2**4))
        return self._with_length("steps", length), n

    def _train(
        self, key: PRNGKeyArray, samples: Sequence[Sample], watches: Sequence[Watch]
    ) -> tuple[Pair, list[PyTree]]:
        keys, first = Keys.of(key), samples[0].dense()
        training, noise_key = Trainer(self, keys, first), random.fold(key, 5)
        training.require_separate_rows(first.x, "DPSGD clips")
        sides = [_Side(self, training, each.dense()) for each in samples]

        def advance(taken: Array, side: _Side, state: State) -> State:
            def gradient(params: PyTree) -> PyTree:
                total = functools.partial(side.clipped_sum, taken, params, state.model)
                zeros = jax.tree.map(jnp.zeros_like, params)
                found = batches.summed(total, zeros, keys.order, taken, side.n, self.share)
                noisy = added(found, self.noise * self.clip, "gaussian", noise_key, taken)
                return jax.tree.map(
                    lambda g, w: (g / side.divisor + self.l2 * w).astype(w.dtype), noisy, params
                )

            return training.step_along(taken, state, gradient, first.x)

        def step(states: list[State], taken: Array) -> list[State]:
            return [advance(taken, *run) for run in zip(sides, states, strict=True)]

        def distance(states: list[State]) -> Array:
            return trees.distance(evaluation_point(states[0]), evaluation_point(states[-1]))

        def models(states: list[State]) -> list[PyTree]:
            return [*map(training.model, states)]

        starts, steps = [training.start] * len(sides), self._steps_taken(0)
        ends, distances, readings = watched_scan(step, starts, steps, distance, models, watches)
        return Pair(models(ends)[0], models(ends)[-1], distances=distances), readings


class _Side:
    """One sample of a training. The rows that stay after a removal keep their draws.

    Attributes:
        n: The positions that batches are drawn from, with padding and removed rows.
        divisor: The expected size of a batch.
    """

    def __init__(self, learner: DPSGD, training: Trainer, rows: Dataset) -> None:
        self._clip, self._training, self._rows = learner.clip, training, rows
        lost = 0 if rows.removed is None else len(rows.removed)
        count = len(rows) if rows.present is None else rows.present.sum()
        self.n = size_of(rows) + lost
        self.divisor = learner.share * (count + lost if learner.rows is None else learner.rows)
        self._weights = None
        if rows.weights is not None:
            weights = trees.as_float(rows.weights)
            self._weights = weights * (count / jnp.where(weights.any(), weights.sum(), 1))
        # The rule gives the loss a whole batch, in which a user's own could let rows act on others.
        self._rule: LinearSteps | None = (
            None if learner.loss._is_users else learner._linear_steps(rows)
        )
        if self._rule is not None:
            x, self._intercept = as_matrix(rows.x), learner.model.intercept
            x = jnp.pad(x, ((0, 0), (0, int(self._intercept))), constant_values=1)
            spare = -x.shape[1] % _VECTOR
            self._x, self._squares = stored((jnp.pad(x, ((0, 0), (0, spare))), (x * x).sum(1)))

    def clipped_sum(
        self,
        step: Int[Array, ""],
        params: PyTree,
        state: PyTree,
        places: Int[Array, " m"],
        taken: Bool[Array, " m"],
    ) -> PyTree:
        """Of the gradients of the rows at those of these places that are taken."""
        rows = places
        if (removed := self._rows.removed) is not None:
            taken &= (places[:, None] != removed).all(1)
            rows = places - (removed <= places[:, None]).sum(1, dtype=jnp.int32)
            rows = jnp.maximum(rows, 0)
        weights = trees.as_float(taken)
        weights = weights if self._weights is None else weights * lookup(self._weights, rows)
        if self._rule is not None:
            return self._linear_sum(self._rule, params, rows, weights)
        each = self._training.row_gradients(step, params, state, self._rows.take(rows), places)
        squares = sum(
            jnp.square(flatten_rows(trees.as_float(g))).sum(1) for g in jax.tree.leaves(each)
        )
        factors = self._factors(squares, weights)
        return jax.tree.map(lambda g: _clipped(g, factors, 0).sum(0).astype(g.dtype), each)

    def _linear_sum(
        self, rule: LinearSteps, params: PyTree, rows: Int[Array, " m"], weights: Float[Array, " m"]
    ) -> PyTree:
        """A row's gradient is the product of its slopes and its features, and so is its norm."""
        w = jnp.concatenate([params[0], params[1][None]]) if self._intercept else params
        x, d = stored(lookup(self._x, rows)), len(w)
        w = stored(jnp.pad(w, [(0, x.shape[1] - d)] + [(0, 0)] * len(rule.classes)))
        slopes = stored(rule.slopes(stored(x @ w).T, stored(lookup(self._rows.y, rows))))
        squares = jnp.square(slopes).reshape(-1, len(rows)).sum(0) * lookup(self._squares, rows)
        clipped = _clipped(slopes, self._factors(squares, weights), slopes.ndim - 1)
        total = stored(clipped).astype(w.dtype) @ x
        return as_parameters(stored(total).T[:d], self._intercept)

    def _factors(self, squares: Any, weights: Float[Array, " m"]) -> Float[Array, " m"]:
        """What weighs and clips gradients of these squared norms."""
        factors = weights * lax.rsqrt(jnp.maximum(squares * (weights / self._clip) ** 2, 1))
        otherwise = jnp.where(weights > 0, jnp.nan, 0) if counts_failures() else 0
        return jnp.where(squares < jnp.inf, factors, otherwise)


def _clipped(gradients: Array, factors: Float[Array, " m"], axis: int) -> Array:
    """A factor of 0 leaves nothing, even of infinity or NaN."""
    factors = jnp.expand_dims(factors, [each for each in range(gradients.ndim) if each != axis])
    return jnp.where(factors == 0, 0, gradients * factors)


def with_public_rows(learner: Learner, rows: int) -> Learner:
    """With these `rows` in a `DPSGD` that has none, if it is known to train on the whole sample."""
    if isinstance(learner, DPSGD) and learner.rows is None:
        return copied(learner, rows=float(rows))
    if not isinstance(learner, Postprocessed):
        return learner
    inner = with_public_rows(learner.learner, rows)
    return learner if inner is learner.learner else copied(learner, learner=inner)
