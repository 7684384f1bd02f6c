"""What rounding a model costs."""

import math
from collections.abc import Callable
from typing import ClassVar

from jaxtyping import Array, Float

from jaxstab.core import trees
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.fit import Fit
from jaxstab.core.measure import Quantity
from jaxstab.core.model import Model, parameters
from jaxstab.core.rounding import Rounding
from jaxstab.core.trial import Trial
from jaxstab.measures.gap import RiskMeasure


class RoundingCost(RiskMeasure):
    """`rounding_cost`: L(rounded model) − L(the same model, unrounded), for a `Rounded` learner.

    Both are scored on the same rows. Where there is no loss, it is the Euclidean distance between
    the two models' parameters.

    Args:
        test_size: As in `Gap`: the test rows, where the risk is not known exactly.
        prefix: Put before each quantity's name, so that one run can hold two such measures.

    Examples:
        >>> learner = js.learners.Rounded(js.learners.Mean(), width=0.6)
        >>> experiment = js.Experiment(learner, js.distributions.RandomBits(1), n=100)
        >>> cost = js.run(experiment, js.measures.RoundingCost(), 2000)["rounding_cost"]
        >>> round(cost.value, 2)  # width²/12
        0.03
    """

    _takes_padding: ClassVar = True

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        if not isinstance(experiment.learner, Rounding):
            raise ValueError(
                f"RoundingCost() needs a rounded learner, and {type(experiment.learner).__name__} "
                "is none. Give Rounded(learner, width)."
            )
        if not is_scored(experiment):
            meaning = "distance by which rounding moves the model"
            return {"rounding_cost": Quantity(meaning, range=Range(0.0, math.inf))}
        self._test_rows(experiment)
        most = experiment.loss_range.width
        return {"rounding_cost": Quantity("risk, less that unrounded", range=Range(-most, most))}

    def __call__(self, trial: Trial) -> dict[str, Array]:
        learner, key = trial.experiment.learner, trial.algorithm_key
        assert isinstance(learner, Rounding)
        plain = learner._unrounded(key, trial.sample)
        risk = self._risk_of(trial, plain)
        return {"rounding_cost": risk(learner._rounded(key, plain, learner.width)) - risk(plain)}

    def _risk_of(self, trial: Trial, plain: Model) -> Callable[[Model], Float[Array, ""]]:
        """A model's risk, or if there is none its distance from `plain`. NaN if it has failed."""
        experiment, sample = trial.experiment, trial.sample
        if is_scored(experiment):
            risk = self._risk_in(trial)
            return lambda model: risk(Fit(experiment, model, sample))
        return lambda model: Fit(experiment, model, sample).guard(
            trees.distance(parameters(model), parameters(plain))
        )


def is_scored(experiment: Experiment) -> bool:
    return experiment.learner.declaration.predicts and experiment.has_loss
