"""How two coupled training runs drift apart."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxstab import checks
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Quantity
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.trial import Trial
from jaxstab.measures.stability import NeighbourMeasure
from jaxstab.perturbations import ReplaceOne


class Trajectory(NeighbourMeasure):
    """`step_distance[t]`: the distance between the runs on S and on its neighbour after t steps.

    Args:
        every: Keep each step that is a multiple of this, and the last.
        perturbation: How the sample changes.
    """

    every: int = eqx.field(default=1, static=True)
    perturbation: Perturbation = eqx.field(default_factory=ReplaceOne)

    def __post_init__(self) -> None:
        self.every = checks.whole_number("every", self.every)

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        self._check_neighbour(experiment)
        meaning = f"distance between the runs after that many steps when {self.perturbation}"
        steps, distances = (
            self._steps(experiment),
            Range(0.0, 2 * experiment.learner.declaration.largest_norm()),
        )
        return {"step_distance": Quantity(meaning, range=distances, points=steps)}

    def __call__(self, trial: Trial) -> dict[str, Array]:
        neighbour = trial.neighbour(self.perturbation)
        assert neighbour.distances is not None
        kept = neighbour.distances[jnp.array(self._steps(trial.experiment)) - 1]
        return {"step_distance": neighbour.guard(kept)}

    def _steps(self, experiment: Experiment) -> tuple[int, ...]:
        last = experiment.learner.declaration.iterations
        if last is None:
            raise ValueError(
                "Trajectory() needs a learner that trains in steps, such as GD or SGD; "
                f"{type(experiment.learner).__name__} does not. Use ParameterChange()."
            )
        return (*range(self.every, last, self.every), last)
