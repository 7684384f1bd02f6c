"""Replicability, from the chance that two fits agree and not from whether they did."""

from jaxtyping import Array

from jaxstab.core.domain import UNIT, Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import Learner
from jaxstab.core.measure import Measure, Quantity
from jaxstab.core.overrides import outdated
from jaxstab.core.trees import as_float
from jaxstab.core.trial import Trial
from jaxstab.measures.answers import require_numbers
from jaxstab.measures.replicability import Replicability


class Agreement(Measure):
    """`agreement`: the mean of c = P[A(S₁; r) = A(S₂; r) | S₁, S₂], which is the replicability.

    A learner that rounds or thresholds at random knows c. Its mean needs fewer trials than that of
    the 0/1 outcome, whose variance is larger by `variance_saved` = E[c(1 − c)]. For any other
    learner c is that outcome, and nothing is saved. Failed trials are left out, as from any mean,
    whereas `Replicability` counts them as disagreements.

    Args:
        prefix: Put before each quantity's name, so that one run can hold two such measures.

    Examples:
        >>> fair = js.distributions.RandomBits(1)
        >>> experiment = js.Experiment(js.learners.CoinTest(0.1), fair, n=10_000)
        >>> round(js.run(experiment, js.measures.Agreement(), 2000)["agreement"].value, 2)
        0.94
    """

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        require_numbers(experiment, "Agreement()")
        experiment.require_rows(2 * experiment.n, "Agreement(), with its two disjoint samples,")
        outcome = Replicability().quantities(experiment)["replicability"].meaning
        outcome += ", if neither fit fails"
        saved = "by how much the variance of a trial's 0/1 outcome exceeds that of its chance"
        if not knows_chance(experiment.learner):
            saved = "0, since this learner does not know the chance that two fits agree"
        return {
            "agreement": Quantity(outcome, range=UNIT, worst="smallest"),
            "variance_saved": Quantity(saved, range=Range(0.0, 0.25)),
        }

    def __call__(self, trial: Trial) -> dict[str, Array]:
        if not knows_chance(learner := trial.experiment.learner):
            chance = as_float(Replicability()(trial)["replicability"])
        else:
            samples = trial.sample, trial.replica_sample
            chance = learner.agreement(trial.algorithm_key, *samples)  # type: ignore[attr-defined]
            chance = trial.fit.guard(trial.replica_fit.guard(_within_unit(as_float(chance))))
        return {"agreement": chance, "variance_saved": chance * (1 - chance)}


def knows_chance(learner: Learner) -> bool:
    """A subclass that fits otherwise than its parent does not."""
    changes = "fit", "_answer"
    has_one = callable(getattr(learner, "agreement", None))
    return has_one and not outdated(type(learner), "agreement", changes)


def _within_unit(chance: Array) -> Array:
    """Rounding is forgiven. Anything else that is no probability fails the trial."""
    return chance.clip(0, 1) / (abs(chance - 0.5) <= 0.5 + 1e-5)
