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
    """How much less a row loses once it is trained on, which in the mean equals the gap.

    It yields `average_stability` = E[ℓ(A(S), z′) − ℓ(A(S′), z′)], where z′ replaces a random row of
    S.

    The loss is taken at the row that came in: at a fresh one the mean is 0. For every learner this
    equals the mean gap, sign included. With weights or uneven groups, that loss counts by its share
    of the training risk, and the two differ by a term of order 1/n, as they do under strata.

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

    @property
    def perturbation(self) -> Perturbation:
        return ReplaceOne()

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        experiment.require_loss("AverageStability()")
        self._check_neighbour(experiment)
        width = experiment.loss_range.width
        unit = experiment.domain.unit
        meaning = f"how much less a {unit} loses once it is trained on; equals the mean gap"
        domain, n = experiment.domain, experiment.n
        if (weights := domain.weights) is not None:
            width *= min(n, weights.high / weights.low) if weights.low and not domain.padded else n
            meaning = meaning.replace("equals", "by weight, and near")
        elif domain.padded or domain.stratified:
            width *= n if domain.padded else 1
            meaning = meaning.replace("equals", "near")
        return {"average_stability": Quantity(meaning, range=Range(-width, width), worst="size")}

    def __call__(self, trial: Trial) -> dict[str, Array]:
        neighbour = trial.neighbour(self.perturbation)
        entering = neighbour.edits.entering(trial.sample)
        assert entering is not None
        falls = -neighbour.changes(entering).loss
        if entering.weights is None:
            return {"average_stability": falls.mean()}
        shares = masses(neighbour.sample)[neighbour.edits.rows]
        return {"average_stability": (trial.experiment.n * shares * falls).sum()}
