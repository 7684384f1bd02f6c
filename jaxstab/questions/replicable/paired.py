"""Two unrounded fits, from which the chance of agreement at any width follows."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, UInt32

from jaxstab.core import random, trees
from jaxstab.core.data import Sample, average, masses
from jaxstab.core.distribution import Part
from jaxstab.core.experiment import Experiment
from jaxstab.core.fit import Fit
from jaxstab.core.loss import Outputs, decisions
from jaxstab.core.model import Fitted, Model
from jaxstab.core.random import Role
from jaxstab.core.rounding import differences, same_cell
from jaxstab.core.trial import Trial
from jaxstab.engine.task import Task
from jaxstab.learners.replicable.rounded import Rounded
from jaxstab.measures.rounding import RoundingCost, is_scored
from jaxstab.notes import Note
from jaxstab.perturbations import ReplaceOne

_KEPT = 32  # differences; each of the others is at most 1/33 of their sum


class Pairs(NamedTuple):
    """What a trial gives, or with a first axis what many do. All risks are NaN where a fit failed.

    Attributes:
        largest: The largest differences between the two models' entries.
        rest: The sum of the others, and the root of the sum of their squares.
        alike: 1 if all that is not rounded is the same, 0 if not, and NaN if a fit failed.
        size: The Euclidean norm of the first model's parameters.
        chances: At each width, the exact chance that the two round alike.
        risks: The first model's risk at each width,
        risk: and unrounded.
        naive: The risks of a model of zeros, and of some constant predictions.
        varies: Whether the first model's predictions depend on the row.
    """

    largest: Float[np.ndarray, "*trials kept"]
    rest: Float[np.ndarray, "*trials 2"]
    alike: Float[np.ndarray, "*trials"]
    size: Float[np.ndarray, "*trials"]
    chances: Float[np.ndarray, "*trials widths"]
    risks: Float[np.ndarray, "*trials widths"]
    risk: Float[np.ndarray, "*trials"]
    naive: Float[np.ndarray, "*trials models"]
    varies: Float[np.ndarray, "*trials"]

    def chance_at(self, width: float) -> Float[np.ndarray, " trials"]:
        """At any width, with ln(1 − x) ≈ −x − x²/2 for the small differences. A failure gives 0."""
        total, root = self.rest.T / width
        chance = np.maximum(1 - self.largest / width, 0).prod(1) * np.exp(-total - root**2 / 2)
        return np.nan_to_num(self.alike * chance)


class PairedFits(Task):
    """Its experiment's learner is `Rounded`, whose own width is not read."""

    widths: Float[np.ndarray, " widths"]
    cost: RoundingCost

    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> Pairs:
        experiment, learner = self.experiment, self.experiment.learner
        assert isinstance(learner, Rounded)
        trial = Trial(experiment, random.trial_key(seed, index), ReplaceOne())
        key, samples = trial.algorithm_key, (trial.sample, trial.replica_sample)
        first, second = (Fit(experiment, learner._unrounded(key, s), s) for s in samples)
        apart, alike = differences(first.model, second.model)
        risk = self.cost._risk_of(trial, first.model)

        def at(width: Array) -> tuple[Array, Array]:
            return same_cell(apart, width), risk(learner._rounded(key, first.model, width))

        largest, others = apart, apart[:0]
        if len(apart) > _KEPT:
            largest, places = lax.top_k(apart, _KEPT)
            others = apart.at[places].set(0)
        chances, risks = lax.map(at, trees.as_float(self.widths))
        rest = jnp.stack([others.sum(), jnp.sqrt(jnp.square(others).sum())])
        size = jnp.sqrt(trees.squared_norm(first.parameters))
        replica = Part(Role.REPLICA, experiment.n, experiment.n)
        scored = trial.scored_sample, experiment.distribution.in_proportion(samples[1], replica)
        naive = [risk(_zeroed(first.model)), *_constants(experiment, *scored)]
        sound = first.guard(second.guard(alike))
        found = largest, rest, sound, size, sound * chances, risks, risk(first.model)
        return Pairs(*found, jnp.stack(naive), _varies(experiment, first, samples[1]))  # type: ignore[arg-type, call-arg]

    def notes(self) -> list[Note]:
        plain = self.experiment.learner.learner  # type: ignore[attr-defined]
        found = dataclasses.replace(self.experiment, learner=plain).notes()
        return found + (self.cost.notes(self.experiment) if is_scored(self.experiment) else [])


def _varies(experiment: Experiment, fit: Fit, rows: Sample) -> Array:
    if not is_scored(experiment):
        return jnp.bool_(False)
    count = min(len(rows), 16)  # far apart, as the rows of a group may share their features
    predictions = fit.predictions(rows.take(lax.iota(jnp.int32, count) * (len(rows) // count)))
    return (jnp.abs(predictions - predictions[0]) > 0).any()


def _zeroed(model: Model) -> Model:
    """With its parameters at 0, and its state as it is."""

    def zeroed(part: Any) -> Any:
        if isinstance(part, Fitted):
            return part._replace(parameters=_zeroed(part.parameters))
        return jnp.zeros_like(part) if _is_float(part) else part

    return jax.tree.map(zeroed, model, is_leaf=lambda part: isinstance(part, Fitted))


def _is_float(leaf: object) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.floating)


def _constants(experiment: Experiment, sample: Sample, fresh: Sample) -> list[Array]:
    """The risks of predicting the mean label, and the median or commonest one."""
    if not is_scored(experiment) or sample.y is None:
        return []
    targets = sample.targets()
    mean = average(targets, sample)
    if experiment.domain.multiclass:
        middle = trees.as_float(mean.argmax(-1)[..., None] == jnp.arange(mean.shape[-1]))
    elif experiment.domain.classes:
        middle = trees.as_float(decisions(mean[None], sample.y[:1])[0])
    else:
        middle = _median(targets[:1024], masses(sample)[:1024])
    risks = []
    for constant in mean, middle:
        outputs = Outputs(jnp.broadcast_to(constant, (len(fresh), *constant.shape)))
        try:
            risks.append(average(experiment.loss.of_outputs(outputs, fresh.y), fresh))
        except (TypeError, ValueError, IndexError):  # a user's loss may want another shape
            break
    return risks


def _median(values: Float[Array, "n *rest"], weights: Float[Array, " n"]) -> Float[Array, "*rest"]:
    """By bisection, which is far quicker than a sort."""
    weights = weights.reshape(-1, *[1] * (values.ndim - 1)) / weights.sum()

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        is_low = (weights * (values <= middle)).sum(0) < 0.5
        return jnp.where(is_low, middle, ends[0]), jnp.where(is_low, ends[1], middle)

    return lax.fori_loop(0, 16, halve, (values.min(0), values.max(0)))[1]
