"""How two coupled training runs drift apart."""

import functools
import math
from typing import ClassVar, Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxstab import checks
from jaxstab.core import trees
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import SteppingLearner, Watch
from jaxstab.core.measure import Quantity
from jaxstab.core.model import Model
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.trial import Trial
from jaxstab.measures.stability import NeighbourMeasure
from jaxstab.measures.steps import kept_steps, layer_names, stepping
from jaxstab.perturbations import ReplaceOne

_WHOLE = "step_distance"


class Trajectory(NeighbourMeasure):
    """`step_distance[t]`: the distance between the runs on S and on its neighbour after t steps.

    It is ‖wₜ − w′ₜ‖₂ for `GD` or `SGD`, whose two runs share their randomness. `Result.series`
    collects the steps.

    Args:
        every: Keep each step that is a multiple of this, and the last.
        perturbation: How the sample changes.
        prefix: Put before each quantity's name, so that one run can hold two such measures.
        by: With "layer", it also yields each layer's own, such as `step_distance/Dense_0[t]`.
        normalize: Whether a distance is √(‖w − w′‖²/(‖w‖² + ‖w′‖²)), as in Hardt, Recht and Singer
            2016. That is at most √2, and is 0 where both are 0.

    Examples:
        >>> sgd = js.learners.SGD(js.losses.Logistic(), steps=4, learning_rate=0.5)
        >>> experiment = js.Experiment(sgd, js.distributions.LogisticSphere(2), n=8)
        >>> curve = js.run(experiment, js.measures.Trajectory(), 200).series("step_distance")
        >>> list(curve), curve[1].value < curve[4].value
        ([1, 2, 3, 4], True)

    References:
        Hardt, Recht and Singer, "Train Faster, Generalize Better: Stability of Stochastic Gradient
        Descent", 2016.
    """

    every: int = eqx.field(default=1, static=True)
    perturbation: Perturbation = eqx.field(default_factory=ReplaceOne)
    by: Literal["layer"] | None = eqx.field(default=None, static=True, kw_only=True)
    normalize: bool = eqx.field(default=False, static=True, kw_only=True)
    _takes_padding: ClassVar = True

    def __post_init__(self) -> None:
        self.every = checks.whole_number("every", self.every)
        self.normalize = checks.flag("normalize", self.normalize)
        if self.by is not None:
            checks.one_of("by", self.by, ["layer"])

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        self._check_neighbour(experiment)
        if self._reads_models:
            stepping(experiment, "Trajectory(by=…, normalize=…)")
        layers = layer_names(experiment) if self.by else []
        steps = kept_steps(experiment, self.every, "Trajectory()", curves=1 + len(layers))
        what, most = "distance", 2 * experiment.learner.declaration.largest_norm()
        if self.normalize:
            what, most = "normalised distance", math.sqrt(2)
        meanings = {
            _WHOLE: f"{what} between the runs after that many steps when {self.perturbation}"
        }
        meanings |= {_named(layer): f"{what} in that layer" for layer in layers}
        return {
            name: Quantity(meaning, range=Range(0.0, most), points=steps)
            for name, meaning in meanings.items()
        }

    def watch(self, trial: Trial) -> Watch | None:
        if not self._reads_models:
            return None
        learner = stepping(trial.experiment, "Trajectory(by=…, normalize=…)")
        return Watch(self.every, functools.partial(self._distances, learner))

    def __call__(self, trial: Trial) -> dict[str, Array]:
        neighbour = trial.neighbour(self.perturbation)
        if self._reads_models:
            return {name: neighbour.guard(each) for name, each in trial.readings(self).items()}
        assert neighbour.distances is not None
        steps = kept_steps(trial.experiment, self.every, "Trajectory()")
        return {_WHOLE: neighbour.guard(neighbour.distances[jnp.array(steps) - 1])}

    @property
    def _reads_steps(self) -> bool:
        return True

    @property
    def _reads_models(self) -> bool:
        """The plain distance comes with every pair, also from the quick loops for linear models."""
        return self.by is not None or self.normalize

    def _distances(
        self, learner: SteppingLearner, before: Model, after: Model
    ) -> dict[str, Float[Array, ""]]:
        one, other = learner.layers(before), learner.layers(after)
        parts: dict[str, tuple] = {_WHOLE: ([*one.values()], [*other.values()])}
        if self.by:
            parts |= {_named(layer): (one[layer], other[layer]) for layer in one}
        distances = {name: trees.distance(*both) for name, both in parts.items()}
        if not self.normalize:
            return distances
        norms = {name: jnp.sqrt(trees.squared_norm(both)) for name, both in parts.items()}
        return {
            name: distances[name] / jnp.where(norm == 0, 1, norm) for name, norm in norms.items()
        }


def _named(layer: str) -> str:
    """Square brackets in a quantity's name hold the step."""
    return f"{_WHOLE}/{layer.replace('[', '(').replace(']', ')')}"
