"""Whether a result is good enough, for learners that make no predictions too."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxstab import checks
from jaxstab.core import trees
from jaxstab.core.data import Dataset, Sample
from jaxstab.core.declarations import Declaration
from jaxstab.core.domain import UNIT
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure, Quantity
from jaxstab.core.model import Model
from jaxstab.core.trial import Trial
from jaxstab.core.user_code import call_traced, one_array
from jaxstab.measures.answers import answer_of, checked_truth, largest_error, require_numbers


class Accuracy(Measure):
    """`acceptable`: the chance that the result is good enough. A failed trial's is not.

    A constant replicates perfectly, and this is what it lacks. With no arguments the learner says
    what is acceptable, as `CoinTest`, `HeavyHitters`, `ReplicableQuantile` and `ReplicableChoice`
    do, on a distribution whose population is known.

    Args:
        check: `check(model)` gives true or false, in JAX. It is given the summary if there is one.
        prefix: Put before each quantity's name, so that one run can hold two such measures.
        truth: In place of `check`, the right model: one number for all entries, or one for each.
        tolerance: The most by which any entry may differ from `truth`.

    Examples:
        >>> biased = js.distributions.RandomBits(1, p=0.6)
        >>> experiment = js.Experiment(js.learners.CoinTest(0.1), biased, n=10_000)
        >>> js.run(experiment, js.measures.Accuracy(), 100)["acceptable"].value
        1.0
    """

    check: Callable[[Model], Any] | None = eqx.field(default=None, static=True)
    truth: Float[np.ndarray, "..."] | None = eqx.field(default=None, kw_only=True)
    tolerance: float = eqx.field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        if self.check is not None:
            checks.function("check", self.check, "check(model) -> true or false")
        self.tolerance = checks.real_number("tolerance", self.tolerance, least=0)
        if self.truth is not None:
            self.truth = checked_truth(self.truth)
        if self.truth is not None and self.check is not None:
            raise ValueError("Accuracy takes check or truth, not both.")
        if self.truth is None and self.tolerance:
            raise ValueError("tolerance is a distance from the truth, so give truth= too.")

    @property
    def _by_learner(self) -> bool:
        """Whether it is the learner that says what is acceptable."""
        return self.check is None and self.truth is None

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        require_numbers(experiment, "Accuracy()")
        condition = "passes the check"
        if self.truth is not None:
            condition = f"is within {self.tolerance:g} of the truth in every entry"
        elif self._by_learner:
            _population(experiment)
            condition = "is one that the algorithm's guarantee allows"
        meaning = f"chance that the result {condition}"
        return {"acceptable": Quantity(meaning, "probability", UNIT, worst="smallest")}

    def __call__(self, trial: Trial) -> dict[str, Array]:
        if self.truth is not None:
            error = largest_error(trial, self.truth)
            slack = 4 * jnp.finfo(error.dtype).eps * jnp.abs(jnp.asarray(self.truth)).max()
            near = trees.agree(error, jnp.zeros_like(error), self.tolerance + slack)
            return {"acceptable": jnp.where(jnp.isnan(error), error, near)}
        answer, guard = answer_of(trial)
        if self.check is None:
            accepts = trial.experiment.learner.accepts  # type: ignore[attr-defined]
            return {"acceptable": guard(accepts(trial.model, _population(trial.experiment)()))}
        verdict = one_array("check", call_traced("check", self.check, answer))
        if verdict.size != 1 or verdict.dtype != bool:
            raise ValueError(
                f"Your check function must return one true or false, but it returned "
                f"{verdict.dtype}{list(verdict.shape)}. For several conditions, end with .all()."
            )
        return {"acceptable": guard(verdict.reshape(()))}


class _Rows:
    """Asks a distribution for the exact answers to queries, and so is shown the rows it uses."""

    def __init__(self, statistic: str | None) -> None:
        self.declaration = Declaration(reads_weights=True, statistic=statistic)

    def query_means(self, population: Sample) -> Sample:
        return population


def _population(experiment: Experiment) -> Callable[[], Sample]:
    learner, distribution = experiment.learner, experiment.distribution
    advice = "Give Accuracy a check=, or a truth= and a tolerance=."
    if not callable(getattr(learner, "accepts", None)):
        raise ValueError(f"{type(learner).__name__} does not say what is acceptable. {advice}")
    formula = distribution.answer_formula(_Rows(learner.declaration.statistic))  # type: ignore[arg-type]
    if formula is None:
        raise ValueError(
            f"What is acceptable depends on the population, which {type(distribution).__name__} "
            f"cannot list as Categorical and Table do. {advice}"
        )

    def rows() -> Sample:
        found = formula()
        if isinstance(found, Sample):
            return found.within(experiment.domain)
        return Dataset(found[None])  # the features' means, which are all that this learner reads

    return rows
