"""Whether a result is near the truth, for learners that make no predictions too."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxstab import checks
from jaxstab.core import trees
from jaxstab.core.data import Dataset, Sample
from jaxstab.core.declarations import Declaration
from jaxstab.core.domain import UNIT, Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import QueryAnswerer
from jaxstab.core.measure import Measure, Quantity
from jaxstab.core.model import Fitted, Model, parameters
from jaxstab.core.trial import Trial
from jaxstab.core.user_code import call_traced, one_array
from jaxstab.measures import distances
from jaxstab.measures.gap import TestedMeasure
from jaxstab.stats.estimate import Kind


class QueryError(TestedMeasure):
    """`query_error`: the largest distance of an answer from its query's population value.

    Args:
        test_size: The number of test rows, if any are needed. By default max(1024, 4n), as for
            `Gap`.
        prefix: Put before each quantity's name, so that one run can hold two such measures.
        truth: The population values, one number for all queries or one for each. By default they
            are exact where the distribution knows them. Otherwise they are taken on test rows,
            whose noise makes the result an upper bound. With `truth` any learner will do: its
            answers are its parameters, or its summary's, in the order of their pytree.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=1)
        >>> js.run(experiment, js.measures.QueryError(truth=0.5), 10)["query_error"].value
        0.5
    """

    truth: Float[np.ndarray, "..."] | None = eqx.field(default=None, kw_only=True)
    _takes_padding: ClassVar = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.truth is not None:
            self.truth = checked_truth(self.truth)

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        learner = experiment.learner
        if not isinstance(learner, QueryAnswerer):
            if self.truth is None:
                raise ValueError(
                    "QueryError() needs a learner whose model is its answers, such as "
                    f"ReplicableQueries, or else the right model of {type(learner).__name__} as "
                    "truth=. For one that predicts, use Gap()."
                )
            require_numbers(experiment, "QueryError(truth=…)")
            meaning = "largest distance of an entry of the model from the truth"
            return {"query_error": Quantity(meaning, range=Range(0.0, math.inf))}
        exact = self.truth is not None or experiment.distribution.answer_formula(learner)
        where = "the population" if exact else f"{self._spare_test_rows(experiment):,} test rows"
        meaning = f"largest error of an answer, against {where}"
        spread = Range(0.0, max(1.0, experiment.domain.features.width))
        kind: Kind = "estimate" if exact else "upper bound"
        return {"query_error": Quantity(meaning, range=spread, kind=kind)}

    def __call__(self, trial: Trial) -> dict[str, Array]:
        experiment, learner = trial.experiment, trial.experiment.learner
        if not isinstance(learner, QueryAnswerer):
            assert self.truth is not None
            return {"query_error": largest_error(trial, self.truth)}
        if self.truth is not None:
            truth = jnp.asarray(self.truth)
        elif formula := experiment.distribution.answer_formula(learner):
            truth = formula()
        else:
            truth = learner.query_means(trial.test_rows(self._spare_test_rows(experiment)))
        if truth.shape not in ((), trial.model.shape):
            raise ValueError(f"truth has shape {truth.shape}, for {len(trial.model)} queries.")
        error = jnp.abs(trial.model - truth).max()
        return {"query_error": trial.fit.guard(jnp.where(jnp.isnan(truth).any(), jnp.nan, error))}


def require_numbers(experiment: Experiment, purpose: str) -> None:
    declared = experiment.learner.declaration
    if declared.model_is_rows and declared.summary is None:
        raise ValueError(
            f"{purpose} reads the model, and that of {type(experiment.learner).__name__} is its "
            "training rows. Give it a summary=, or score its predictions with Gap()."
        )


def answer_of(trial: Trial) -> tuple[Model, Callable[[Array], Array]]:
    """The summary or else the model, and what turns a value into NaN if the fit has failed."""
    declared = trial.experiment.learner.declaration
    answer, _, guard = distances.compared(declared, trial.fit, trial.fit)
    is_flagged = declared.summary is not None and isinstance(answer, Fitted)
    return answer.parameters if is_flagged else answer, guard


def largest_error(trial: Trial, truth: Float[ArrayLike, "..."]) -> Float[Array, ""]:
    answer, guard = answer_of(trial)
    leaves, truth = trees.numbers(parameters(answer)), jnp.asarray(truth)
    entries = sum(leaf.size for leaf in leaves)
    shapes = [(), (entries,), *(leaf.shape for leaf in leaves if len(leaves) == 1)]
    if not entries or truth.shape not in shapes:
        raise ValueError(
            f"truth has shape {truth.shape}, and the model's arrays have shapes "
            f"{[leaf.shape for leaf in leaves]}. Give one number for all, or one for each entry."
        )
    flat = jnp.concatenate([trees.as_float(leaf).ravel() for leaf in leaves])
    return guard(jnp.abs(flat - truth.ravel()).max())


def checked_truth(truth: Any) -> np.ndarray:
    values = np.asarray(truth)
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise ValueError(f"truth must be a number or a list of numbers, not {truth!r}.")
    return values.astype(np.float64)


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
    _takes_padding: ClassVar = True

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

    def _further_settings(self) -> dict[str, int]:
        return {} if self.check is None else {"revision": 1}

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
