"""Whether independent samples give the same result: with one seed, with two, or by what chance."""

import copy
import dataclasses
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxstab import checks
from jaxstab.core import trees
from jaxstab.core.domain import UNIT, Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import Learner
from jaxstab.core.measure import Measure, Quantity
from jaxstab.core.model import contents, require_comparable
from jaxstab.core.overrides import outdated
from jaxstab.core.random import Role
from jaxstab.core.trees import as_float
from jaxstab.core.trial import Trial
from jaxstab.measures import distances, partitions
from jaxstab.measures.answers import require_numbers
from jaxstab.notes import Note
from jaxstab.stats.estimate import Kind


class Replicability(Measure):
    """`replicability`: P[A(S₁; r) = A(S₂; r)], for independent samples and shared randomness r.

    A constant replicates perfectly, so read it beside a measure of accuracy. A failed trial
    counts as a disagreement. Two models agree only if their state does too. If the learner has a
    `summary`, that is compared in their place.

    Args:
        tolerance: The most by which any entry of the two results may differ.
        probes: If given, compare predictions at this many fresh rows, and not the models. That can
            only overstate the chance that the two predict alike everywhere.
        prefix: Put before each quantity's name, so that one run can hold two such measures.
        distance: If given, `tolerance` is for this distance and not for each entry. It is one of
            `ParameterChange`'s, or "partition": the share of probes, 256 by default, in different
            clusters once those are renamed.

    Examples:
        Two samples of 8 fair coins have the same mean with chance C(16, 8)/2¹⁶ = 0.1964.

        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> result = js.run(experiment, js.measures.Replicability(), trials=20_000)
        >>> round(result["replicability"].value, 2)
        0.2

    References:
        Impagliazzo, Lei, Pitassi and Sorrell, "Reproducibility in Learning", STOC 2022.
    """

    tolerance: float = 0.0
    probes: int | None = eqx.field(default=None, static=True)
    distance: distances.Distance | None = eqx.field(default=None, static=True, kw_only=True)
    _takes_padding: ClassVar = True

    def __post_init__(self) -> None:
        if self.distance is not None:
            self.distance = distances.checked(self.distance, "partition")
        if self.distance == "partition":
            self.probes = 256 if self.probes is None else self.probes
        elif self.distance is not None and self.probes is not None:
            raise ValueError(
                f'distance={self.distance!r} compares models. With probes, give "partition".'
            )
        self.tolerance = checks.real_number("tolerance", self.tolerance, least=0)
        if self.probes is not None:
            self.probes = checks.whole_number("probes", self.probes)

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        purpose = "Replicability(), with its two disjoint samples,"
        experiment.require_rows(2 * experiment.n + (self.probes is not None), purpose)
        result = "model" if experiment.learner.declaration.summary is None else "summary"
        kind: Kind = "estimate" if self.probes is None else "upper bound"
        if self._compares_rows(experiment):
            if self.distance is not None:
                raise ValueError(
                    f"{type(experiment.learner).__name__} has no parameters to compare. Give "
                    "Sklearn a summary=, or compare predictions with probes=256."
                )
            result, kind = "training rows, in order, which stand for the model", "lower bound"
        if self.probes is None:
            distances.require_aligned(self.distance, experiment.learner)
        if self.probes is not None:
            rows = f"{experiment.spare_rows(self.probes, 2 * experiment.n):,} rows"
            if self.distance is None:
                experiment.require_predictions("Replicability(probes=…)")
                result = f"predictions at {rows}"
            else:
                partitions.require_decisions(experiment, "Replicability()")
                result = f"clusters of {rows}, up to renaming"
                kind = "estimate" if self.tolerance else kind  # a share errs on either side
        within = f", to within {self.tolerance:g}" if self.tolerance else ", bit for bit"
        if self.distance is not None:
            named = self.distance if isinstance(self.distance, str) else "your"
            within = f", to within {self.tolerance:g} in {named} distance"
        meaning = f"chance that two independent samples give the same {result}{within}"
        return {"replicability": Quantity(meaning, "probability", UNIT, kind, worst="smallest")}

    def notes(self, experiment: Experiment) -> list[Note]:
        if self.probes is not None:
            return []
        if not self._compares_rows(experiment):
            return distances.arbitrary_order(self.distance, experiment.learner.declaration)
        message = (
            f"The model of {type(experiment.learner).__name__} is its training rows, so "
            f"{self.prefix}replicability is only a lower bound: the chance that two samples are "
            "the same. Use Replicability(probes=256), which compares predictions."
        )
        return [Note(message, UserWarning)]

    def _compares_rows(self, experiment: Experiment) -> bool:
        declared = experiment.learner.declaration
        if self.distance is not None and distances.in_kernel_norm(declared):
            return False
        return self.probes is None and declared.model_is_rows and declared.summary is None

    def __call__(self, trial: Trial) -> dict[str, Array]:
        experiment, first, second = trial.experiment, trial.fit, trial.replica_fit
        if self.probes is None:
            declared = experiment.learner.declaration
            if self.distance is not None:
                apart = distances.of_fits(self.distance, declared, first, second)
                return {"replicability": self._is_near(apart)}
            one, other, guard = distances.compared(declared, first, second)
            require_comparable(one, other)
            agree = guard(trees.agree(contents(one), contents(other), self.tolerance))
        elif self.distance is not None:
            probes = trial.probes(self.probes, samples=2)
            agree = self._is_near(partitions.disagreement(experiment, first, second, probes))
        else:
            probes = trial.probes(self.probes, samples=2)
            one, other = first.predictions(probes), second.predictions(probes)
            failed = jnp.isnan(one - other).any()
            agree = jnp.where(failed, jnp.nan, trees.agree(one, other, self.tolerance))
        return {"replicability": agree}

    def _is_near(self, apart: Array) -> Array:
        # Two bases of one subspace lie at an angle of a few roundings.
        rounding = 64 * jnp.finfo(apart.dtype).eps if self.distance == "subspace" else 0
        near = trees.agree(apart, jnp.zeros_like(apart), self.tolerance + rounding)
        return jnp.where(jnp.isnan(apart), jnp.nan, near)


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

    _takes_padding: ClassVar = True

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

    _takes_padding: ClassVar = True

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
