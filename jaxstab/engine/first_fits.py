"""Looks at the first fits of a user's classifier in JAX, for logits in place of probabilities.

It refuses the learner and drops no trial, since a rare bad fit can look the same and is a result.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt32

from jaxstab.core import random
from jaxstab.core.data import Sample
from jaxstab.core.domain import UNIT
from jaxstab.core.experiment import Experiment
from jaxstab.core.loss import LabelLoss
from jaxstab.core.trial import Trial
from jaxstab.engine.task import Task
from jaxstab.identity.computation import cache_key
from jaxstab.losses import Squared
from jaxstab.perturbations import ReplaceOne

TRIALS = 3
REFUSAL = (
    "predict must give classes or their probabilities, but gives numbers that are neither. If they "
    "are logits, return jax.nn.softmax(logits), or for one a row jax.nn.sigmoid(logits)."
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


def _are_scores(
    said: Float[Array, "n *output"], rows: Sample, is_regression: bool
) -> Bool[Array, ""]:
    """A regression on 0 and 1 leaves [0, 1] too, but it fits its rows better than 0 does."""
    if said.ndim > rows.y.ndim:
        y = rows.y[..., None] == jnp.arange(said.shape[-1])
        is_worse = jnp.square(said - y).mean() > y.mean()
        unnormalised = jnp.abs(said.sum(-1) - 1).mean() > 5e-2
        return (unnormalised | (is_worse & (said < -1e-3).any())) & (not is_regression)
    y = rows.targets()
    by_sign = said.mean(where=y == 0) < jnp.minimum(0, said.mean(where=y == 1))
    return by_sign & (said.max() > 0) & (jnp.square(said - y).mean() > y.mean())
