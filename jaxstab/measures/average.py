"""Stability on average."""

from jaxtyping import Array

from jaxstab.core.data import masses
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Quantity
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.trial import Trial
from jaxstab.measures.stability import NeighbourMeasure
from jaxstab.perturbations import ReplaceOne


class AverageStability(NeighbourMeasure):
    """`average_stability` = E[ℓ(A(S), z′) − ℓ(A(S′), z′)], where z′ replaces a random row of S.

    The loss is taken at the row that came in: at a fresh one the mean is 0. For every learner
    this equals the mean gap, sign included. With weighted rows, that loss counts by the row's share
    of the training risk, and the two differ by a term of order 1/n.
    """

    @property
    def perturbation(self) -> Perturbation:
        return ReplaceOne()

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        experiment.require_loss("AverageStability()")
        self._check_neighbour(experiment)
        width = experiment.loss_range.width
        meaning = "how much less a row loses once it is trained on; equals the mean gap"
        if (weights := experiment.domain.weights) is not None:
            width *= min(experiment.n, weights.high / weights.low) if weights.low else experiment.n
            meaning = meaning.replace("equals", "by weight, and near")
        return {"average_stability": Quantity(meaning, range=Range(-width, width), worst="size")}

    def __call__(self, trial: Trial) -> dict[str, Array]:
        neighbour = trial.neighbour(self.perturbation)
        entering = neighbour.edits.entering(trial.sample)
        assert entering is not None
        fall = -neighbour.changes(entering).loss[0]
        if entering.weights is not None:
            fall *= trial.experiment.n * masses(neighbour.sample)[neighbour.edits.rows[0]]
        return {"average_stability": fall}
