"""Whether two runs that share nothing give the same result."""

import copy
import dataclasses

from jaxtyping import Array

from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Quantity
from jaxstab.core.random import Role
from jaxstab.core.trial import Trial
from jaxstab.measures.replicability import Replicability
from jaxstab.notes import Note


class GlobalStability(Replicability):
    """`global_stability`: P[A(S₁; r₁) = A(S₂; r₂)], for independent samples and randomness.

    It is the collision chance of the output's law, which `output_law` shows. For a deterministic
    learner it is the replicability.

    Args:
        tolerance: The most by which any entry of the two results may differ.
        probes: If given, compare predictions at this many fresh rows, and not the models.
        prefix: Put before each quantity's name, so that one run can hold two such measures.
        distance: If given, `tolerance` is for this distance, as in `Replicability`.

    Examples:
        >>> fair = js.distributions.RandomBits(1)
        >>> experiment = js.Experiment(js.learners.CoinTest(0.1), fair, n=10_000)
        >>> result = js.run(experiment, js.measures.GlobalStability(), 2000)
        >>> round(result["global_stability"].value, 1)
        0.5

    References:
        Bun, Livni and Moran, "An Equivalence Between Private Classification and Online Prediction",
        FOCS 2020. https://arxiv.org/abs/2003.00563
    """

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        experiment.require_rows(2 * experiment.n, "GlobalStability(), with its disjoint samples,")
        shared = super().quantities(experiment)["replicability"]
        meaning = shared.meaning.replace("independent samples", "independent samples and seeds")
        return {"global_stability": dataclasses.replace(shared, meaning=meaning)}

    def notes(self, experiment: Experiment) -> list[Note]:
        def renamed(text: str) -> str:
            text = text.replace("replicability", "global_stability")
            return text.replace("Replicability", "GlobalStability")

        return [Note(renamed(each), each.category) for each in super().notes(experiment)]

    def __call__(self, trial: Trial) -> dict[str, Array]:
        first, apart = trial.fit, copy.copy(trial)
        second = trial.train(trial.replica_sample, trial.key(Role.RESEED))
        vars(apart).update(fit=first, replica_fit=second)
        return {"global_stability": super().__call__(apart)["replicability"]}
