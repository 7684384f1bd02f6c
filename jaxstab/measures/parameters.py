"""How far a model's parameters move when its sample is perturbed."""

import equinox as eqx
from jaxtyping import Array

from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Quantity
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.trial import Trial
from jaxstab.measures import distances
from jaxstab.measures.stability import NeighbourMeasure
from jaxstab.notes import Note
from jaxstab.perturbations import ReplaceOne


class ParameterChange(NeighbourMeasure):
    """`parameter_change`: the distance between the parameters fitted on S and on S′.

    If the learner has a `summary`, it is the distance between the two summaries.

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

    def __post_init__(self) -> None:
        self.distance = distances.checked(self.distance)

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        self._check_neighbour(experiment)
        declared = experiment.learner.declaration
        what = "models" if declared.summary is None else "summaries"
        if _compares_rows(experiment):
            what = "training samples, which stand for the models,"
            if self.distance != "euclidean":
                raise ValueError(
                    f"{type(experiment.learner).__name__} has no parameters to compare. Say what "
                    "to compare, as in Sklearn(estimator, summary=lambda fitted: fitted.coef_)."
                )
        distance = distances.in_words(self.distance)
        meaning = f"{distance} between the two {what} when {self.perturbation}"
        return {
            "parameter_change": Quantity(meaning, range=distances.range_of(self.distance, declared))
        }

    def notes(self, experiment: Experiment) -> list[Note]:
        if not _compares_rows(experiment):
            return distances.arbitrary_order(self.distance, experiment.learner.declaration)
        message = (
            f"{type(experiment.learner).__name__} has no parameters to compare: its model is its "
            f"training rows, and {self.prefix}parameter_change is the distance between those. Use "
            "Stability(), which compares predictions, or give Sklearn a summary=."
        )
        return [Note(message, UserWarning)]

    def __call__(self, trial: Trial) -> dict[str, Array]:
        neighbour, declared = (
            trial.neighbour(self.perturbation),
            trial.experiment.learner.declaration,
        )
        before, after, guard = distances.compared(declared, neighbour.before, neighbour.after)
        return {"parameter_change": guard(distances.between(self.distance, before, after))}


def _compares_rows(experiment: Experiment) -> bool:
    declared = experiment.learner.declaration
    return declared.model_is_rows and declared.summary is None
