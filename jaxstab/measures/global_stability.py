"""Whether two runs that share nothing give the same result."""

import copy
import dataclasses

from jaxtyping import Array

from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Quantity
from jaxstab.core.random import Role
from jaxstab.core.trial import Trial
from jaxstab.measures.replicability import Replicability


class GlobalStability(Replicability):
    """`global_stability`: P[A(S₁; r₁) = A(S₂; r₂)], for independent samples and randomness.

    It is the collision chance of the output's law, which `output_law` shows (Bun, Livni and Moran
    2020). For a deterministic learner it is the replicability. Its arguments are `Replicability`'s.

    Example:
        >>> import jaxstab as js
        >>> fair = js.distributions.RandomBits(1)
        >>> experiment = js.Experiment(js.learners.CoinTest(0.1), fair, n=10_000)
        >>> 0.5 in js.run(experiment, js.measures.GlobalStability(), 2000)["global_stability"]
        True
    """

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        experiment.require_rows(2 * experiment.n, "GlobalStability(), with its disjoint samples,")
        shared = super().quantities(experiment)["replicability"]
        meaning = shared.meaning.replace("independent samples", "independent samples and seeds")
        return {"global_stability": dataclasses.replace(shared, meaning=meaning)}

    def cautions(self, experiment: Experiment) -> list[str]:
        return [
            each.replace("replicability", "global_stability").replace(
                "Replicability", "GlobalStability"
            )
            for each in super().cautions(experiment)
        ]

    def __call__(self, trial: Trial) -> dict[str, Array]:
        first, apart = trial.fit, copy.copy(trial)
        second = trial.train(trial.replica_sample, trial.key(Role.RESEED))
        vars(apart).update(fit=first, replica_fit=second)
        return {"global_stability": super().__call__(apart)["replicability"]}
