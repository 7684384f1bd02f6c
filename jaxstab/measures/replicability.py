"""Whether two independent samples give the same result."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxstab import checks
from jaxstab.core import trees
from jaxstab.core.domain import UNIT
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure, Quantity
from jaxstab.core.model import contents, require_comparable
from jaxstab.core.trial import Trial
from jaxstab.stats.estimate import Kind


class Replicability(Measure):
    """`replicability`: P[A(S₁; r) = A(S₂; r)], for independent samples and shared randomness r.

    A constant replicates perfectly, so read it beside a measure of accuracy. A failed trial
    counts as a disagreement. Two models agree only if their state does too.

    Args:
        tolerance: The most by which any entry of the two results may differ.
        probes: If given, compare predictions at this many fresh rows, and not the models. That
            can only overstate the chance that the two predict alike everywhere.
    """

    tolerance: float = 0.0
    probes: int | None = eqx.field(default=None, static=True)

    def __post_init__(self) -> None:
        self.tolerance = checks.real_number("tolerance", self.tolerance, least=0)
        if self.probes is not None:
            self.probes = checks.whole_number("probes", self.probes)

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        purpose = "Replicability(), with its two disjoint samples,"
        experiment.require_rows(2 * experiment.n + (self.probes is not None), purpose)
        result = "model"
        kind: Kind = "estimate" if self.probes is None else "upper bound"
        if self._compares_rows(experiment):
            result, kind = "training rows, in order, which stand for the model", "lower bound"
        if self.probes is not None:
            experiment.require_predictions("Replicability(probes=…)")
            result = f"predictions at {experiment.spare_rows(self.probes, 2 * experiment.n):,} rows"
        within = f", to within {self.tolerance:g}" if self.tolerance else ", bit for bit"
        meaning = f"chance that two independent samples give the same {result}{within}"
        return {"replicability": Quantity(meaning, "probability", UNIT, kind, worst="smallest")}

    def cautions(self, experiment: Experiment) -> list[str]:
        if not self._compares_rows(experiment):
            return []
        return [
            f"The model of {type(experiment.learner).__name__} is its training rows, so "
            f"{self.prefix}replicability is only a lower bound: the chance that two samples are "
            "the same. Use Replicability(probes=256), which compares predictions."
        ]

    def _compares_rows(self, experiment: Experiment) -> bool:
        return self.probes is None and experiment.learner.declaration.model_is_rows

    def __call__(self, trial: Trial) -> dict[str, Array]:
        first, second = trial.fit, trial.replica_fit
        if self.probes is None:
            require_comparable(first.model, second.model)
            agree = first.guard(
                second.guard(
                    trees.agree(contents(first.model), contents(second.model), self.tolerance)
                )
            )
        else:
            probes = trial.probes(self.probes, samples=2)
            one, other = first.predictions(probes), second.predictions(probes)
            failed = jnp.isnan(one - other).any()
            agree = jnp.where(failed, jnp.nan, trees.agree(one, other, self.tolerance))
        return {"replicability": agree}
