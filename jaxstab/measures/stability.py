"""How much a model moves when its sample is perturbed, and when its seed or sample is new."""

import abc
from typing import TYPE_CHECKING, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxstab import checks
from jaxstab.core import sizes
from jaxstab.core.data import Sample, average, masses, only, stacked
from jaxstab.core.declarations import Bags
from jaxstab.core.distribution import Part
from jaxstab.core.domain import UNIT, Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.fit import Fit
from jaxstab.core.measure import Measure, Quantity
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.random import Role
from jaxstab.core.trial import Changes, Trial
from jaxstab.measures import distances, partitions
from jaxstab.measures.probing import (
    change_ranges,
    change_sizes,
    check_probes,
    in_proportion,
    uneven_weights,
    with_enough_probes,
)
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

    def _sized_for(self, experiment: Experiment) -> Measure:
        return with_enough_probes(self, self.probes, experiment)

    def _check_probes(self, experiment: Experiment) -> str | None:
        self._check_neighbour(experiment)
        used = experiment.n + self.perturbation.fresh_rows
        return check_probes(self, experiment, self.probes, used)

    def _changes(self, trial: Trial) -> tuple[Changes, Sample]:
        """The changes at the probes and then at the touched rows; and the probes."""
        probes = self._probes(trial)
        changes = trial.neighbour(self.perturbation).changes_with_touched(probes)
        return changes, in_proportion(trial, probes, 1)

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

    _takes_padding: ClassVar = True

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
        moves = change_sizes(trial.experiment, changes)
        every = stacked([*moves.values()])
        means = _averages(every[:, : len(probes)], probes)
        failed = jnp.isnan(every[0, len(probes) :])
        maxima = jnp.where(failed.any(), jnp.nan, every.max(1))  # since XLA's maximum may drop NaN
        values = {f"{what}_change": each for what, each in zip(moves, means, strict=True)}
        return values | {f"max_{what}_change": m for what, m in zip(moves, maxima, strict=True)}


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
    _takes_padding: ClassVar = True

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
            fits, probes = (neighbour.before, neighbour.after), in_proportion(trial, probes, 1)
            return {"churn": partitions.disagreement(trial.experiment, *fits, probes)}
        changes, probes = self._changes(trial)
        flipped = changes.failing_together().decision
        assert flipped is not None
        return {"churn": average(flipped[: len(probes)], probes)}


class AverageStability(NeighbourMeasure):
    """How much less a row loses once it is trained on, which in the mean equals the gap.

    It yields `average_stability` = E[ℓ(A(S), z′) − ℓ(A(S′), z′)], where z′ replaces a random row of
    S.

    The loss is taken at the row that came in: at a fresh one the mean is 0. For every learner this
    equals the mean gap, sign included. With weights, strata or uneven groups, that loss counts by
    its share of the training risk. Weights and uneven groups leave a difference of order 1/n.

    Args:
        prefix: Put before each quantity's name, so that one run can hold two such measures.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> result = js.run(experiment, js.measures.AverageStability(), trials=200)
        >>> 1 / 16 in result["average_stability"]  # the mean gap, 1/2n
        True

    References:
        Shalev-Shwartz, Shamir, Srebro and Sridharan, "Learnability, Stability and Uniform
        Convergence", 2010.
    """

    _takes_padding: ClassVar = True

    @property
    def perturbation(self) -> Perturbation:
        return ReplaceOne()

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        experiment.require_loss("AverageStability()")
        if experiment.domain.ordered:
            raise ValueError(
                "AverageStability() equals the gap only for independent rows, and these are in "
                "time order. Use Gap()."
            )
        self._check_neighbour(experiment)
        width = experiment.loss_range.width
        unit = experiment.domain.unit
        meaning = f"how much less a {unit} loses once it is trained on; equals the mean gap"
        domain, n = experiment.domain, experiment.n
        if (weights := domain.weights) is not None:
            width *= min(n, weights.high / weights.low) if weights.low and not domain.padded else n
            meaning = meaning.replace("equals", "by weight, and near")
        elif domain.padded:
            width *= n
            meaning = meaning.replace("equals", "near")
        width *= experiment.distribution._largest_factor(n)
        return {"average_stability": Quantity(meaning, range=Range(-width, width), worst="size")}

    def __call__(self, trial: Trial) -> dict[str, Array]:
        neighbour = trial.neighbour(self.perturbation)
        entering = neighbour.edits.entering(trial.sample)
        assert entering is not None
        falls = -neighbour.changes(entering).loss
        if entering.weights is None and not trial.experiment.domain.stratified:
            return {"average_stability": falls.mean()}
        n, distribution = trial.experiment.n, trial.experiment.distribution
        scored = distribution.in_proportion(neighbour.sample, Part(Role.SAMPLE, n, 0))
        shares = masses(scored)[neighbour.edits.rows]
        return {"average_stability": (sizes.value(n) * shares * falls).sum()}


class ParameterChange(NeighbourMeasure):
    """`parameter_change`: the distance between the parameters fitted on S and on S′.

    If the learner has a `summary`, it is the distance between the two summaries. For `KernelRidge`
    it is that between the two functions, in the kernel's norm.

    Args:
        perturbation: How the sample changes.
        prefix: Put before each quantity's name, so that one run can hold two such measures.
        distance: "euclidean". Or "jaccard", 1 − |A ∩ B|/|A ∪ B| for the sets of entries that are
            not 0, or of the names or indices listed. Or "subspace", the sine of the largest angle
            between the spans of the components, whatever their signs and rotation. Or "matching",
            the Euclidean distance with the rows in their best order, as for centres. Or a function
            of the two, in JAX or NumPy.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> measure = js.measures.ParameterChange(js.perturbations.FlipLabel())
        >>> js.run(experiment, measure, trials=200)["parameter_change"].value  # 1/n
        0.125
    """

    perturbation: Perturbation = eqx.field(default_factory=ReplaceOne)
    distance: distances.Distance = eqx.field(default="euclidean", static=True, kw_only=True)
    _takes_padding: ClassVar = True

    def __post_init__(self) -> None:
        self.distance = distances.checked(self.distance)

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        self._check_neighbour(experiment)
        declared = experiment.learner.declaration
        distances.require_aligned(self.distance, experiment.learner)
        what = "models" if declared.summary is None else "summaries"
        if isinstance(bags := declared.dependence(experiment.domain, experiment.n), Bags):
            what = f"lists of all {bags.number:,} bags' models, and not their means,"
        if declared.model_is_rows and not (declared.summary or distances.in_kernel_norm(declared)):
            raise ValueError(
                f"{type(experiment.learner).__name__} has no parameters to compare: its model is "
                "its training rows. Use Stability(), which compares predictions, or say what to "
                "compare, as in Sklearn(estimator, summary=lambda fitted: fitted.coef_)."
            )
        distance = distances.in_words(self.distance)
        distance += ", in the kernel's norm," if distances.in_kernel_norm(declared) else ""
        meaning = f"{distance} between the two {what} when {self.perturbation}"
        return {
            "parameter_change": Quantity(meaning, range=distances.range_of(self.distance, declared))
        }

    def __call__(self, trial: Trial) -> dict[str, Array]:
        neighbour, declared = (
            trial.neighbour(self.perturbation),
            trial.experiment.learner.declaration,
        )
        apart = distances.of_fits(self.distance, declared, neighbour.before, neighbour.after)
        return {"parameter_change": apart}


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
        too_few = check_probes(self, experiment, self.probes, self._samples * experiment.n)
        cause = f"when only the {self._source} is new"
        if self.distance is not None:
            meaning = f"share of decisions that flip {cause}, {partitions.RENAMED}"
            return {f"{self._source}_churn": Quantity(meaning, range=UNIT, caveat=too_few)}
        described = {
            f"{what}_change": Quantity(
                f"mean change of the {what} {cause}", range=r, caveat=too_few
            )
            for what, r in change_ranges(experiment).items()
        }
        if experiment.domain.classes:
            described["churn"] = Quantity(f"share of decisions that flip {cause}", range=UNIT)
        return {f"{self._source}_{name}": quantity for name, quantity in described.items()}

    def notes(self, experiment: Experiment) -> list[Note]:
        return uneven_weights(experiment, self.probes, "probes")

    def _sized_for(self, experiment: Experiment) -> Measure:
        return with_enough_probes(self, self.probes, experiment)

    def __call__(self, trial: Trial) -> dict[str, Array]:
        probes = trial.probes(self.probes, samples=self._samples)
        probes = in_proportion(trial, probes, self._samples)
        if self.distance is not None:
            apart = partitions.disagreement(trial.experiment, trial.fit, self._other(trial), probes)
            return {f"{self._source}_churn": apart}
        one, other = (fit.scores_by_row(probes) for fit in (trial.fit, self._other(trial)))
        changes = Changes.between(one, other, probes)
        moves = change_sizes(trial.experiment, changes)
        per_row = {f"{what}_change": each for what, each in moves.items()}
        if changes.decision is not None:
            per_row["churn"] = changes.decision
        means = _averages(stacked([*per_row.values()]), probes)
        return {f"{self._source}_{name}": each for name, each in zip(per_row, means, strict=True)}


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
    _takes_padding: ClassVar = True

    def _other(self, trial: Trial) -> Fit:
        return trial.reseeded_fit


class SampleChange(_Refit):
    """The change from A(S; r) to A(S₂; r): an independent sample, with the same randomness.

    It yields `sample_prediction_change`, `sample_loss_change` and, for classes, `sample_churn`.
    On a table in time order, S₂ is the window before S, or the next one if none lies before.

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
    _takes_padding: ClassVar = True

    def _other(self, trial: Trial) -> Fit:
        n = trial.experiment.n
        if trial.experiment.distribution._horizon(n) is not None:
            return trial.train(trial._deal(Part(Role.SAMPLE, n, n)), trial.algorithm_key)
        return trial.replica_fit


def _averages(values: Float[Array, "columns n"], rows: Sample) -> Float[Array, " columns"]:
    return jax.vmap(lambda each: average(each, rows))(values)
