"""The Query learner on packed bits, against NumPy on the same rows unpacked."""

import numpy as np
from jaxtyping import PyTree
from scipy import stats

import jaxstab as js
from jaxstab.learners.query.votes import votes
from jaxstab.selfcheck import references
from jaxstab.selfcheck.readings import both_samples, read
from jaxstab.selfcheck.verdicts import equal, has_law

_ROWS, _PROBES, _PLANTED, _SIGNAL = 45, 37, 7, 0.2


def fair_bits() -> str:
    """These take the shortcut that builds the voters' columns alone."""
    return _votes(1031, 0.5)


def biased_bits() -> str:
    return _votes(301, 0.3)


def _votes(d: int, p: float) -> str:
    bits = js.distributions.RandomBits(d, p, signal=_SIGNAL, informative=_PLANTED)
    experiment = js.Experiment(js.learners.QueryLearner(), bits, _ROWS)
    trials, ones = read(experiment, _read, js.perturbations.ReplaceOne()), []
    for samples, probes, models, counts, changes in trials:
        before, after = (references.kept_features(*rows) for rows in samples)
        equal("the kept features", models, (before, after))
        equal("the votes", counts, samples[0][0] @ before)
        flips = references.majority(before, probes) != references.majority(after, probes)
        equal("the changes of prediction", changes, flips)
        ones.append(samples[0][0][:, _PLANTED:].sum(0))
    has_law("the features' bits", np.array(ones), stats.binom(_ROWS, p))
    return "kept features, votes and changes are equal"


def _read(trial: js.Trial) -> PyTree:
    neighbour, probes = trial.neighbour(), trial.probes(_PROBES)
    models, changes = (trial.model, neighbour.model), neighbour.changes(probes).prediction
    return both_samples(trial), probes.x, models, votes(trial.sample, trial.model), changes
