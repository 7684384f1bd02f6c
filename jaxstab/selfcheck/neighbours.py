"""k-NN against a full sort in NumPy."""

import numpy as np
from jaxtyping import PyTree

import jaxstab as js
from jaxstab.selfcheck import references
from jaxstab.selfcheck.readings import both_samples, read, require_no_change
from jaxstab.selfcheck.verdicts import close

_K, _ROWS, _PROBES = 5, 201, 99


def on_synthetic_rows() -> str:
    return _votes(js.distributions.GaussianClasses(3))


def on_a_table() -> str:
    """Small whole numbers give many ties, which must go by position in the sample."""
    rng = np.random.default_rng(0)
    return _votes(js.distributions.Table(rng.integers(0, 12, (320, 3)), rng.random(320)))


def _votes(rows: js.distributions.Distribution) -> str:
    trials = read(js.Experiment(js.learners.KNN(_K), rows, _ROWS), _read)
    for samples, probes, predictions, changes in trials:
        (before, clear), (after, clear_after) = (
            references.neighbours_vote(x, y, probes, _K) for x, y in samples
        )
        clear &= clear_after
        close("the predictions", predictions[clear], before[clear], 1e-5)
        close("the changes of prediction", changes[clear], abs(before - after)[clear], 1e-5)
    require_no_change([trial[0] for trial in trials], [trial[-1] for trial in trials])
    return "the same neighbours, and S′ = S gives 0"


def _read(trial: js.Trial) -> PyTree:
    neighbour, probes = trial.neighbour(), trial.probes(_PROBES, replacements=1)
    changes = neighbour.changes(probes).prediction
    return both_samples(trial), probes.x, trial.fit.predictions(probes), changes
