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
from jaxstab.measures import distances, partitions
from jaxstab.notes import Note
from jaxstab.stats.estimate import Kind


class Replicability(Measure):
    """`replicability`: P[A(S₁; r) = A(S₂; r)], for independent samples and shared randomness r.

    A constant replicates perfectly, so read it beside a measure of accuracy. A failed trial
    counts as a disagreement. Two models agree only if their state does too. If the learner has a
    `summary`, that is compared in their place.

    Args:
        tolerance: The most by which any entry of the two results may differ.
        probes: If given, compare predictions at this many fresh rows, and not the models. That can
            only overstate the chance that the two predict alike everywhere.
        prefix: Put before each quantity's name, so that one run can hold two such measures.
        distance: If given, `tolerance` is for this distance and not for each entry. It is one of
            `ParameterChange`'s, or "partition": the share of probes, 256 by default, in different
            clusters once those are renamed.

    Examples:
        Two samples of 8 fair coins have the same mean with chance C(16, 8)/2¹⁶ = 0.1964.

        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> result = js.run(experiment, js.measures.Replicability(), trials=20_000)
        >>> round(result["replicability"].value, 2)
        0.2

    References:
        Impagliazzo, Lei, Pitassi and Sorrell, "Reproducibility in Learning", STOC 2022.
    """

    tolerance: float = 0.0
    probes: int | None = eqx.field(default=None, static=True)
    distance: distances.Distance | None = eqx.field(default=None, static=True, kw_only=True)

    def __post_init__(self) -> None:
        if self.distance is not None:
            self.distance = distances.checked(self.distance, "partition")
        if self.distance == "partition":
            self.probes = 256 if self.probes is None else self.probes
        elif self.distance is not None and self.probes is not None:
            raise ValueError(
                f'distance={self.distance!r} compares models. With probes, give "partition".'
            )
        self.tolerance = checks.real_number("tolerance", self.tolerance, least=0)
        if self.probes is not None:
            self.probes = checks.whole_number("probes", self.probes)

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        purpose = "Replicability(), with its two disjoint samples,"
        experiment.require_rows(2 * experiment.n + (self.probes is not None), purpose)
        result = "model" if experiment.learner.declaration.summary is None else "summary"
        kind: Kind = "estimate" if self.probes is None else "upper bound"
        if self._compares_rows(experiment):
            if self.distance is not None:
                raise ValueError(
                    f"{type(experiment.learner).__name__} has no parameters to compare. Give "
                    "Sklearn a summary=, or compare predictions with probes=256."
                )
            result, kind = "training rows, in order, which stand for the model", "lower bound"
        if self.probes is not None:
            rows = f"{experiment.spare_rows(self.probes, 2 * experiment.n):,} rows"
            if self.distance is None:
                experiment.require_predictions("Replicability(probes=…)")
                result = f"predictions at {rows}"
            else:
                partitions.require_decisions(experiment, "Replicability()")
                result = f"clusters of {rows}, up to renaming"
                kind = "estimate" if self.tolerance else kind  # a share errs on either side
        within = f", to within {self.tolerance:g}" if self.tolerance else ", bit for bit"
        if self.distance is not None:
            named = self.distance if isinstance(self.distance, str) else "your"
            within = f", to within {self.tolerance:g} in {named} distance"
        meaning = f"chance that two independent samples give the same {result}{within}"
        return {"replicability": Quantity(meaning, "probability", UNIT, kind, worst="smallest")}

    def notes(self, experiment: Experiment) -> list[Note]:
        if self.probes is not None:
            return []
        if not self._compares_rows(experiment):
            return distances.arbitrary_order(self.distance, experiment.learner.declaration)
        message = (
            f"The model of {type(experiment.learner).__name__} is its training rows, so "
            f"{self.prefix}replicability is only a lower bound: the chance that two samples are "
            "the same. Use Replicability(probes=256), which compares predictions."
        )
        return [Note(message, UserWarning)]

    def _compares_rows(self, experiment: Experiment) -> bool:
        declared = experiment.learner.declaration
        return self.probes is None and declared.model_is_rows and declared.summary is None

    def __call__(self, trial: Trial) -> dict[str, Array]:
        experiment, first, second = trial.experiment, trial.fit, trial.replica_fit
        if self.probes is None:
            one, other, guard = distances.compared(experiment.learner.declaration, first, second)
            if self.distance is not None:
                apart = distances.between(self.distance, one, other)
                return {"replicability": guard(self._is_near(apart))}
            require_comparable(one, other)
            agree = guard(trees.agree(contents(one), contents(other), self.tolerance))
        elif self.distance is not None:
            probes = trial.probes(self.probes, samples=2)
            agree = self._is_near(partitions.disagreement(experiment, first, second, probes))
        else:
            probes = trial.probes(self.probes, samples=2)
            one, other = first.predictions(probes), second.predictions(probes)
            failed = jnp.isnan(one - other).any()
            agree = jnp.where(failed, jnp.nan, trees.agree(one, other, self.tolerance))
        return {"replicability": agree}

    def _is_near(self, apart: Array) -> Array:
        # Two bases of one subspace lie at an angle of a few roundings.
        rounding = 64 * jnp.finfo(apart.dtype).eps if self.distance == "subspace" else 0
        near = trees.agree(apart, jnp.zeros_like(apart), self.tolerance + rounding)
        return jnp.where(jnp.isnan(apart), jnp.nan, near)
