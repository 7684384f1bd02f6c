"""Looks at the first fits of a user's learner in JAX: for logits, and for draws that go by size.

It refuses the learner and drops no trial, since a rare bad fit can look the same and is a result.
"""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt32

from jaxstab.core import random, trees
from jaxstab.core.data import Edits, Sample
from jaxstab.core.domain import UNIT
from jaxstab.core.experiment import Experiment
from jaxstab.core.loss import LabelLoss
from jaxstab.core.model import Model, parameters
from jaxstab.core.trial import Trial
from jaxstab.engine.task import Task
from jaxstab.identity.computation import cache_key
from jaxstab.intake.padding import is_users, learners_in
from jaxstab.losses import Squared
from jaxstab.perturbations import ReplaceOne
from jaxstab.stats.logits import are_no_probabilities

TRIALS, REMOVALS = 3, 8
REFUSAL = (
    "predict must give classes or their probabilities, but gives numbers that are neither. If they "
    "are logits, return jax.nn.softmax(logits), or for one a row jax.nn.sigmoid(logits). Divide "
    "percentages by 100, and exponentiate logarithms."
)


class GivesScores(Task):
    """Whether a trial's predictions on its own sample are scores, such as logits."""

    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> Bool[Array, ""]:
        trial = Trial(self.experiment, random.trial_key(seed, index), ReplaceOne())
        said, is_regression = (
            trial.fit.predictions(trial.sample),
            type(self.experiment.loss) is Squared,
        )
        return _are_scores(said, trial.sample, is_regression)


def may_give_scores(experiment: Experiment) -> bool:
    """The host checks its own, whose model is its rows. A loss of the user may take logits."""
    declared, domain = experiment.learner.declaration, experiment.domain
    return (
        bool(domain.classes)
        and isinstance(experiment.loss, LabelLoss)
        and declared.predicts
        and not (declared.clusters or declared.transforms)
        and declared.training_loss is None
        and not declared.model_is_rows
        and not declared.prediction_range(domain).within(UNIT)
        and cache_key(experiment.learner, code=False).has_user_code
    )


class Redraws(Task):
    """How far a removal's effect differs between two seeds, and a replacement and a seed move."""

    last: bool = eqx.field(static=True)

    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> Float[Array, "3"]:
        trial = Trial(self.experiment, random.trial_key(seed, index), ReplaceOne())
        learner, rows = self.experiment.learner, trial.sample.dense()
        row = jnp.array([len(rows) - 1 if self.last else len(rows) // 2], jnp.int32)

        def said(model: Model) -> Float[Array, " numbers"]:
            found = learner.predict(model, rows.x) if learner.declaration.predicts else model
            numbers = trees.numbers(parameters(found))
            return jnp.concatenate([trees.as_float(each).ravel() for each in numbers])

        def fitted(role: random.Role, edits: Edits) -> tuple[Array, Array]:
            pair = learner.fit_pair(trial.key(role), rows, edits)
            return said(pair.before), said(pair.after) - said(pair.before)

        one, removal = fitted(random.Role.ALGORITHM, Edits(row))
        other, reseeded_removal = fitted(random.Role.RESEED, Edits(row))
        _, replacement = fitted(random.Role.ALGORITHM, Edits(row, rows.take(row - 1)))
        return jnp.abs(jnp.stack([removal - reseeded_removal, replacement, one - other])).mean(1)


def may_redraw(experiment: Experiment) -> bool:
    """The host checks its own. With padding, a removal changes no shape."""
    own = filter(is_users, learners_in(experiment.learner))
    is_traced = any(each.declaration.draws_by_position is None for each in own)
    return is_traced and not experiment.domain.padded


def redraws(found: Float[np.ndarray, "trials 3"]) -> bool:
    """Replacing a row changes no draw, so its effect depends on the seed as far as is right."""
    noise, replacement, reseeding = np.nansum(np.reshape(found, (-1, 3)), 0)
    return bool(noise > max(3 * replacement, reseeding / 100))


def _are_scores(
    said: Float[Array, "n *output"], rows: Sample, is_regression: bool
) -> Bool[Array, ""]:
    """A regression on 0 and 1 leaves [0, 1] too, but it fits its rows better than 0 does."""
    if said.ndim > rows.y.ndim:
        y = rows.y[..., None] == jnp.arange(said.shape[-1])
        is_worse = jnp.square(said - y).mean() > y.mean()
        unnormalised = jnp.abs(said.sum(-1) - 1).mean() > 5e-2
        return (unnormalised | (is_worse & (said < -1e-3).any())) & (not is_regression)
    return are_no_probabilities(said, rows.targets())
