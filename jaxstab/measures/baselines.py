"""Two scales against which to read the change from one row: a new seed, and a new sample."""

import abc
from typing import ClassVar

import equinox as eqx
from jaxtyping import Array

from jaxstab import checks
from jaxstab.core.data import average
from jaxstab.core.domain import UNIT
from jaxstab.core.experiment import Experiment
from jaxstab.core.fit import Fit
from jaxstab.core.measure import Measure, Quantity
from jaxstab.core.trial import Changes, Trial
from jaxstab.measures import partitions
from jaxstab.measures.probing import change_ranges, change_sizes, check_probes, uneven_weights
from jaxstab.notes import Note


class _Refit(Measure):
    """Compares the fit on S with one other fit, at fresh probes."""

    probes: int = eqx.field(default=256, static=True)
    distance: str | None = eqx.field(default=None, static=True, kw_only=True)
    _source: eqx.AbstractClassVar[str]
    _samples: eqx.AbstractClassVar[int]

    def __post_init__(self) -> None:
        self.probes = checks.whole_number("probes", self.probes)
        self.distance = partitions.checked(self.distance)

    @abc.abstractmethod
    def _other(self, trial: Trial) -> Fit: ...

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        few_probes = check_probes(self, experiment, self.probes, self._samples * experiment.n)
        cause = f"when only the {self._source} is new"
        if self.distance is not None:
            meaning = f"share of decisions that flip {cause}, {partitions.RENAMED}"
            return {f"{self._source}_churn": Quantity(meaning, range=UNIT, caveat=few_probes)}
        described = {
            f"{what}_change": Quantity(
                f"mean change of the {what} {cause}", range=r, caveat=few_probes
            )
            for what, r in change_ranges(experiment).items()
        }
        if experiment.domain.classes:
            described["churn"] = Quantity(f"share of decisions that flip {cause}", range=UNIT)
        return {f"{self._source}_{name}": quantity for name, quantity in described.items()}

    def notes(self, experiment: Experiment) -> list[Note]:
        return uneven_weights(experiment, self.probes, "probes")

    def __call__(self, trial: Trial) -> dict[str, Array]:
        probes = trial.probes(self.probes, samples=self._samples)
        if self.distance is not None:
            apart = partitions.disagreement(trial.experiment, trial.fit, self._other(trial), probes)
            return {f"{self._source}_churn": apart}
        changes = Changes.between(
            trial.fit.scores(probes), self._other(trial).scores(probes), probes
        )
        sizes = change_sizes(trial.experiment, changes)
        per_row = {f"{what}_change": each for what, each in sizes.items()}
        if changes.decision is not None:
            per_row["churn"] = changes.decision
        return {f"{self._source}_{name}": average(each, probes) for name, each in per_row.items()}


class SeedChange(_Refit):
    """The change from A(S; r) to A(S; r′): the same sample, with independent randomness.

    It yields `seed_prediction_change`, `seed_loss_change` and, for class labels, `seed_churn`.

    Args:
        probes: The number of fresh rows at which the two are compared.
        prefix: Put before each quantity's name, so that one run can hold two such measures.
        distance: With "partition" it yields only `seed_churn`, up to renaming the clusters.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> js.run(experiment, js.measures.SeedChange(), 200)["seed_prediction_change"].value
        0.0
    """

    _source: ClassVar[str] = "seed"
    _samples: ClassVar[int] = 1

    def _other(self, trial: Trial) -> Fit:
        return trial.reseeded_fit


class SampleChange(_Refit):
    """The change from A(S; r) to A(S₂; r): an independent sample, with the same randomness.

    It yields `sample_prediction_change`, `sample_loss_change` and, for classes, `sample_churn`.

    Args:
        probes: The number of fresh rows at which the two are compared.
        prefix: Put before each quantity's name, so that one run can hold two such measures.
        distance: With "partition" it yields only `sample_churn`, up to renaming the clusters.

    Examples:
        The means of two samples of 8 fair coins lie 0.1964 apart on average.

        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> result = js.run(experiment, js.measures.SampleChange(), trials=200)
        >>> 0.1964 in result["sample_prediction_change"]
        True
    """

    _source: ClassVar[str] = "sample"
    _samples: ClassVar[int] = 2

    def _other(self, trial: Trial) -> Fit:
        return trial.replica_fit
