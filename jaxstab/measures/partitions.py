"""How far two fits' decisions differ, whatever numbers each gives its clusters."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxstab import checks
from jaxstab.core.data import Sample, masses
from jaxstab.core.experiment import Experiment
from jaxstab.core.fit import Fit
from jaxstab.core.loss import decided
from jaxstab.core.trees import as_float
from jaxstab.hosted import functions

RENAMED = "under the renaming of clusters that fits these probes best"


def checked(distance: Any) -> str | None:
    return None if distance is None else checks.one_of("distance", distance, ["partition"])


def require_decisions(experiment: Experiment, purpose: str) -> None:
    declared, domain = experiment.learner.declaration, experiment.domain
    if declared.clusters and declared.predicts:
        return
    experiment.require_predictions(purpose)
    if domain.labelled and not domain.classes:
        raise ValueError(
            f'{purpose} with distance="partition" compares clusters or classes, and these labels '
            "are regression targets. Leave distance out, or give from_functions clusters=True."
        )


def disagreement(experiment: Experiment, first: Fit, second: Fit, rows: Sample) -> Float[Array, ""]:
    """The least share of `rows` that the two fits put in different clusters."""
    one, other = (_clusters(experiment, fit, rows) for fit in (first, second))
    return functions.evaluate(_least_disagreement, one, other, masses(rows))


def _clusters(experiment: Experiment, fit: Fit, rows: Sample) -> Float[Array, " n"]:
    """NaN where a prediction is neither a whole number nor a probability for each cluster."""
    if experiment.domain.classes and not experiment.learner.declaration.clusters:
        outputs = experiment.learner.outputs(fit.model, rows)
        outputs = outputs._replace(prediction=fit.predictions(rows, outputs))
        found, sound = decided(outputs, rows.y), ~jnp.isnan(outputs.prediction).any()
    else:
        found = fit.guard(experiment.learner.outputs(fit.model, rows).prediction)
        found = found[:, 0] if found.shape[1:] == (1,) else found
        if found.ndim == 1:
            sound = (found % 1 == 0).all()
        else:
            sound = (found >= 0).all() & (jnp.abs(found.sum(-1) - 1) < 1e-3).all()
            found = found.argmax(-1)
    if found.shape != (len(rows),):
        raise ValueError('distance="partition" needs one cluster or class for each row.')
    return jnp.where(sound, as_float(found), jnp.nan)


def _least_disagreement(first: np.ndarray, second: np.ndarray, shares: np.ndarray) -> float:
    from scipy.optimize import linear_sum_assignment

    if np.isnan(first + second).any():
        return np.nan
    one, other = (np.unique(each, return_inverse=True)[1] for each in (first, second))
    together = np.zeros((one.max() + 1, other.max() + 1))
    np.add.at(together, (one, other), shares)
    together[linear_sum_assignment(together, maximize=True)] = 0
    return together.sum() / shares.sum()
