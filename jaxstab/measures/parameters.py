"""How far a model's parameters move when its sample is perturbed."""

import equinox as eqx
from jaxtyping import Array

from jaxstab.core import trees
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Quantity
from jaxstab.core.model import require_comparable
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.trial import Trial
from jaxstab.measures.stability import NeighbourMeasure
from jaxstab.perturbations import ReplaceOne


class ParameterChange(NeighbourMeasure):
    """`parameter_change`: the Euclidean distance between the parameters fitted on S and on S′."""

    perturbation: Perturbation = eqx.field(default_factory=ReplaceOne)

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        self._check_neighbour(experiment)
        rows = experiment.learner.declaration.model_is_rows
        what = "training samples, which stand for the models," if rows else "models"
        meaning = f"distance between the two {what} when {self.perturbation}"
        return {
            "parameter_change": Quantity(
                meaning, range=Range(0.0, 2 * experiment.learner.declaration.largest_norm())
            )
        }

    def cautions(self, experiment: Experiment) -> list[str]:
        if not experiment.learner.declaration.model_is_rows:
            return []
        return [
            f"{type(experiment.learner).__name__} has no parameters to compare: its model is its "
            f"training rows, and {self.prefix}parameter_change is the distance between those. Use "
            "Stability(), which compares predictions."
        ]

    def __call__(self, trial: Trial) -> dict[str, Array]:
        neighbour = trial.neighbour(self.perturbation)
        require_comparable(neighbour.before.parameters, neighbour.after.parameters)
        distance = trees.distance(neighbour.before.parameters, neighbour.after.parameters)
        return {"parameter_change": neighbour.guard(distance)}
