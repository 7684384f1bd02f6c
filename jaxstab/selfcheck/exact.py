"""Means that theory gives exactly, from runs as a user would make them."""

import jaxstab as js
from jaxstab.core.measure import Measure
from jaxstab.selfcheck.verdicts import has_mean


def query_gap() -> str:
    experiment = js.Experiment(js.learners.QueryLearner(), js.distributions.RandomBits(4000), 400)
    return _has_mean(experiment, js.measures.Gap(), "gap", 10_000, 0.380503)


def replicability() -> str:
    learner, bit = js.learners.ReplicableQueries(width=0.001), js.distributions.RandomBits(1, 0.3)
    experiment = js.Experiment(learner, bit, 10**8)
    return _has_mean(experiment, js.measures.Replicability(), "replicability", 10**6, 0.948291)


def neighbours_gap() -> str:
    """With labels that are coin flips it is 1/(2k)."""
    coins = js.distributions.GaussianClasses(2, separation=0.0)
    experiment = js.Experiment(js.learners.KNN(5), coins, 30)
    return _has_mean(experiment, js.measures.Gap(64), "gap", 20_000, 1 / 10)


def least_squares_risk() -> str:
    """On its own rows it is noise²·(1 − d/n)."""
    experiment = js.Experiment(js.learners.Ridge(), js.distributions.LinearGaussian(5), 40)
    return _has_mean(experiment, js.measures.Gap(), "train_risk", 50_000, 1 - 5 / 40)


def _has_mean(
    experiment: js.Experiment, measure: Measure, quantity: str, trials: int, exact: float
) -> str:
    return has_mean(js.run(experiment, measure, trials, progress=False).samples[quantity], exact)
