"""How much a model moves when its sample is perturbed."""

from typing import TYPE_CHECKING

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxstab import checks
from jaxstab.core.data import Sample, average, only
from jaxstab.core.domain import UNIT
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure, Quantity
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.trial import Changes, Trial
from jaxstab.measures import partitions
from jaxstab.measures.probing import change_ranges, change_sizes, check_probes, uneven_weights
from jaxstab.notes import Note
from jaxstab.perturbations import ReplaceOne


class NeighbourMeasure(Measure):
    """A measure that compares the fits on S and on one neighbour, with the same randomness."""

    if TYPE_CHECKING:  # which would take an abstract variable for an argument of the constructor

        @property
        def perturbation(self) -> Perturbation: ...
    else:
        perturbation: eqx.AbstractVar[Perturbation]

    def __check_init__(self) -> None:
        checks.instance("perturbation", self.perturbation, Perturbation, "ReplaceOne()")

    @property
    def perturbations(self) -> tuple[Perturbation, ...]:
        return (self.perturbation,)

    def _check_neighbour(self, experiment: Experiment) -> None:
        perturbation, n = self.perturbation, experiment.n
        perturbation.check(experiment.domain, n)
        experiment.require_rows(n + perturbation.fresh_rows, f"{perturbation!r}")
        if perturbation.removed_rows >= n:
            raise ValueError(f"{perturbation!r} leaves no row to train on at n = {n}. Raise n.")
        try:
            experiment.require_trainable(n - perturbation.removed_rows)
        except ValueError as error:
            raise ValueError(f"After {perturbation!r}: {error}") from None


class ProbedMeasure(NeighbourMeasure):
    """A measure that compares the two fits at fresh rows.

    Attributes:
        probes: The number of such rows in each trial. A table drawn without replacement gives the
            rows that it has left, if those are fewer.
        perturbation: How the sample changes.
    """

    probes: int = eqx.field(default=256, static=True)
    perturbation: Perturbation = eqx.field(default_factory=ReplaceOne)

    def __post_init__(self) -> None:
        self.probes = checks.whole_number("probes", self.probes)

    def notes(self, experiment: Experiment) -> list[Note]:
        return uneven_weights(experiment, self.probes, "probes")

    def _check_probes(self, experiment: Experiment) -> str | None:
        self._check_neighbour(experiment)
        used = experiment.n + self.perturbation.fresh_rows
        return check_probes(self, experiment, self.probes, used)

    def _changes(self, trial: Trial) -> tuple[Changes, Sample]:
        """The changes at the probes and then at the touched rows; and the probes."""
        probes = self._probes(trial)
        return trial.neighbour(self.perturbation).changes_with_touched(probes), probes

    def _probes(self, trial: Trial) -> Sample:
        neighbour = trial.neighbour(self.perturbation)
        probes = trial.probes(self.probes, replacements=self.perturbation.fresh_rows)
        fresh, experiment = neighbour.edits.replacements, trial.experiment
        if experiment.domain.stratified and experiment.distribution.capacity and fresh is not None:
            # A replacement is chosen by its class, so no place in the shuffle is kept for it.
            probes = only(probes, ~jnp.isin(probes.ids, fresh.ids))  # type: ignore[arg-type]
        return probes


class Stability(ProbedMeasure):
    """The change of predictions and losses when the sample is perturbed.

    `prediction_change` and `loss_change` are mean absolute changes at fresh probes.
    `max_prediction_change` and `max_loss_change` are the largest seen in any trial, at the probes
    or at the rows that left or came in. They are lower bounds on the worst case.

    Both fits share the learner's randomness, so the change is that of the rows alone.

    Args:
        probes: The number of fresh rows in each trial. A table drawn without replacement gives the
            rows that it has left, if those are fewer.
        perturbation: How the sample changes. By default one random row is replaced.
        prefix: Put before each quantity's name, so that one run can hold two such measures.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> result = js.run(experiment, js.measures.Stability(), trials=200)
        >>> 1 / 16 in result["prediction_change"]
        True
        >>> result["max_prediction_change"].value, result["max_prediction_change"].kind
        (0.125, 'lower bound')

    References:
        Bousquet and Elisseeff, "Stability and Generalization", 2002.
    """

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        few_probes, ranges = self._check_probes(experiment), change_ranges(experiment)
        means = {
            f"{what}_change": Quantity(
                f"mean change of the {what} at a fresh row when {self.perturbation}",
                range=range,
                caveat=few_probes,
            )
            for what, range in ranges.items()
        }
        maxima = {
            f"max_{what}_change": Quantity(
                f"largest change of the {what} seen; the worst case is at least this",
                "maximum",
                range,
                "lower bound",
            )
            for what, range in ranges.items()
        }
        return means | maxima

    def __call__(self, trial: Trial) -> dict[str, Array]:
        changes, probes = self._changes(trial)
        values = {}
        for what, sizes in change_sizes(trial.experiment, changes).items():
            values[f"{what}_change"] = average(sizes[: len(probes)], probes)
            values[f"max_{what}_change"] = sizes.max()
        return values


class Churn(ProbedMeasure):
    """`churn`: the share of decisions at fresh probes that flip when the sample is perturbed.

    The labels must name classes, unless the learner finds clusters.

    Args:
        probes: The number of fresh rows in each trial. A table drawn without replacement gives the
            rows that it has left, if those are fewer.
        perturbation: How the sample changes. By default one random row is replaced.
        prefix: Put before each quantity's name, so that one run can hold two such measures.
        distance: With "partition", decisions are compared up to renaming the clusters.

    Examples:
        The majority of 8 coins flips if the other 7 hold three ones, and the new coin differs.

        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> 35 / 128 / 2 in js.run(experiment, js.measures.Churn(), trials=200)["churn"]
        True
    """

    distance: str | None = eqx.field(default=None, static=True, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.distance = partitions.checked(self.distance)

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        of_clusters = self.distance is not None or experiment.learner.declaration.clusters
        if not experiment.domain.classes and not of_clusters:
            raise ValueError(
                "Churn() counts decisions that flip, so it needs class labels, and these labels "
                "are numbers. Use Stability(), or declare classes=… on the distribution."
            )
        meaning = f"share of decisions that flip when {self.perturbation}"
        meaning += "" if self.distance is None else f", {partitions.RENAMED}"
        return {"churn": Quantity(meaning, range=UNIT, caveat=self._check_probes(experiment))}

    def __call__(self, trial: Trial) -> dict[str, Array]:
        if self.distance is not None:
            neighbour, probes = trial.neighbour(self.perturbation), self._probes(trial)
            fits = neighbour.before, neighbour.after
            return {"churn": partitions.disagreement(trial.experiment, *fits, probes)}
        changes, probes = self._changes(trial)
        assert changes.decision is not None
        return {"churn": average(changes.decision[: len(probes)], probes)}
