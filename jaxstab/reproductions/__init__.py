"""The reproductions: one study for each claim of the theory."""

from jaxstab.reproductions import (
    adaptive,
    algorithms,
    bracket,
    consistency,
    gradient,
    network,
    privacy,
    remedies,
    replicability,
    tails,
    uniform,
    worst_law,
)
from jaxstab.reproductions.study import Reproduction

STUDIES: dict[str, Reproduction] = {
    study.name: study
    for study in (
        adaptive.QUERY_OVERFITTING,
        replicability.RSTAT,
        replicability.REPLICABLE_LEARNER,
        algorithms.COIN,
        algorithms.HEAVY_HITTERS,
        algorithms.REPLICABLE_CHOICE,
        algorithms.ROUNDED_LOGISTIC,
        uniform.KNN_STABILITY,
        uniform.CONCENTRATION,
        tails.TRUE_TAILS,
        consistency.AVERAGE_STABILITY,
        consistency.CONSISTENCY,
        gradient.GRADIENT_DESCENT,
        network.NETWORK,
        bracket.SGD_BRACKET,
        worst_law.WORST_LAW,
        remedies.BAGGING,
        remedies.REUSABLE_HOLDOUT,
        privacy.PRIVACY_AUDIT,
    )
}
