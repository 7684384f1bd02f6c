"""An analyst and a mechanism as a learner, and the measure of what they report."""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxstab import checks
from jaxstab.adaptive.analysts import Analyst
from jaxstab.adaptive.mechanisms import Mechanism, Plain
from jaxstab.adaptive.oracle import Oracle, means
from jaxstab.core.data import Features, Sample
from jaxstab.core.declarations import Declaration
from jaxstab.core.domain import UNIT, Domain, Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import Learner
from jaxstab.core.measure import Quantity
from jaxstab.core.model import Model
from jaxstab.core.trial import Trial
from jaxstab.measures.gap import TestedMeasure


class Outcome(NamedTuple):
    """The model of an `Analysis`.

    Attributes:
        model: What the analyst built.
        reported: The answer to its last query, or NaN if any query left its range.
        over_budget: Whether the mechanism's budget withheld an answer.
    """

    model: Model
    reported: Float[Array, "*points"]
    over_budget: Bool[Array, ""]

    def _compared(self) -> Model:
        """What is reported about a model is no part of it."""
        return self.model


class Analysis(Learner):
    """An analyst whose queries a mechanism answers. Its last query is its report on the model.

    It is a learner, so any measure applies. `Overstatement` says how far its report is wrong.

    Args:
        analyst: Who asks.
        answered_by: The mechanism, by default `Plain()`.
        training_share: The share of the rows, counted from the first, that the analyst may read
            freely. The others are the holdout. By default it is ½ if the analyst or the mechanism
            needs training rows, and else 0.

    Examples:
        On pure noise, an analyst who reuses the holdout reports far more than the true ½.

        >>> analysis = js.adaptive.Analysis(js.adaptive.QueryAnalyst(), js.adaptive.Plain())
        >>> experiment = js.Experiment(analysis, js.distributions.RandomBits(100), n=16)
        >>> result = js.run(experiment, js.adaptive.Overstatement(test_size=64), trials=200)
        >>> round(result["reported"].value, 1), round(result["truth"].value, 1)
        (0.9, 0.5)
    """

    analyst: Analyst
    answered_by: Mechanism = eqx.field(default_factory=Plain)
    training_share: float | None = eqx.field(default=None, static=True, kw_only=True)

    def __post_init__(self) -> None:
        checks.instance("analyst", self.analyst, Analyst, "QueryAnalyst() or from_functions(…)")
        checks.instance("answered_by", self.answered_by, Mechanism, "Thresholdout(0.04, 0.01)")
        if self.training_share is not None:
            share = checks.real_number("training_share", self.training_share, least=0, below=1)
            self.training_share = share

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Outcome:
        training, parts = self._layout(key, sample)
        if parts > len(sample) - training:
            raise ValueError(
                f"Sample splitting needs a row for each of {parts:,} rounds, the report included, "
                f"but the holdout has {len(sample) - training:,}. Raise n, or ask fewer rounds."
            )
        oracle = Oracle(jax.random.fold_in(key, 0), sample, self.answered_by, training, parts)
        return self._converse(jax.random.fold_in(key, 1), oracle)

    def predict(self, model: Outcome, x: Features) -> Float[Array, "n *output"]:
        return self.analyst.predict(model.model, x)

    def declare(self) -> Declaration:
        events = {}
        if self.answered_by.allowance is not None:
            events["over_budget"] = "the budget ran out, and an answer went unchecked"
        return Declaration(
            check=self._check,
            prediction_range=self.analyst.prediction_range,
            events=events,
            diagnose=lambda outcome: dict.fromkeys(events, outcome.over_budget),
        )

    def _check(self, domain: Domain, n: int) -> None:
        self.analyst.check(domain)
        training = self._training_rows(n)
        if training == n or (self._readers and not training):
            raise ValueError(
                f"{' and '.join(self._readers) or 'This analysis'} would have {training} training "
                f"rows and {n - training} in the holdout, and there must be some of each. Raise n, "
                "or set training_share nearer to 0.5."
            )

    @property
    def _readers(self) -> list[str]:
        parts = self.analyst, self.answered_by
        return [type(part).__name__ for part in parts if part.reads_training]

    def _training_rows(self, n: int) -> int:
        if self.training_share is None:
            return n // 2 if self._readers else 0
        return round(self.training_share * n)

    def _layout(self, key: PRNGKeyArray, sample: Sample) -> tuple[int, int]:
        """The number of training rows, and of parts into which the holdout is cut."""
        training = self._training_rows(len(sample))
        return training, self._count_rounds(key, sample, training) if self.answered_by.splits else 1

    def _require_whole_groups(self, key: PRNGKeyArray, sample: Sample, groups: int) -> None:
        """A group on both sides of a cut lets an answer rest on rows that the analyst knows."""
        (training, parts), size = self._layout(key, sample), len(sample) // groups
        if training % size or (len(sample) - training) // parts % size:
            raise ValueError(
                f"At n = {groups:,} groups of {size:,} rows, {training:,} training rows and a "
                f"holdout in {parts:,} equal {'parts' if parts > 1 else 'part'} would part the "
                "rows of a group. Choose n or training_share so that each holds whole groups."
            )

    def _count_rounds(self, key: PRNGKeyArray, sample: Sample, training: int) -> int:
        """From a rehearsal that is traced, and never computed."""

        def rehearse() -> int:
            oracle = Oracle(key, sample, Plain(), training)
            self._converse(key, oracle)
            return oracle._rounds

        return eqx.filter_eval_shape(rehearse)

    def _converse(self, key: PRNGKeyArray, oracle: Oracle) -> Outcome:
        model = self.analyst.analyse(key, oracle)
        reported = oracle.ask(functools.partial(self.analyst.report, model))
        points, ledger, allowance = self.analyst.points, oracle._ledger, self.answered_by.allowance
        if reported.shape != (() if points is None else (len(points),)):
            wanted = "one value" if points is None else f"{len(points)} values, as in `points`,"
            raise ValueError(f"report must give {wanted} per row, not shape {reported.shape}.")
        over_budget = jnp.bool_(False) if allowance is None else ledger.spent > allowance
        return Outcome(model, jnp.where(ledger.sound, reported, jnp.nan), over_budget)


class Overstatement(TestedMeasure):
    """`reported`, `truth` and `overstatement` = reported − truth, for an `Analysis`.

    `reported` is the mechanism's answer to the analyst's last query, by default the accuracy of its
    model. `truth` is the mean of that query on fresh rows.

    Args:
        test_size: The number of fresh rows, by default max(1024, 4n), as for `Gap`.
        prefix: Put before each quantity's name, so that one run can hold two such measures.

    Examples:
        >>> analysis = js.adaptive.Analysis(js.adaptive.QueryAnalyst())
        >>> experiment = js.Experiment(analysis, js.distributions.RandomBits(100), n=16)
        >>> result = js.run(experiment, js.adaptive.Overstatement(test_size=64), trials=200)
        >>> js.bounds.query_learner_gap(n=16, d=100) in result["overstatement"]
        True
    """

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        learner = experiment.learner
        if not isinstance(learner, Analysis):
            raise ValueError(
                "Overstatement() needs a learner that reports on itself, an Analysis(analyst, "
                f"mechanism); {type(learner).__name__} does not. Use Gap()."
            )
        fresh = self._spare_test_rows(experiment)
        described = functools.partial(
            Quantity,
            points=learner.analyst.points,
            worst="smallest" if learner.analyst._reports_accuracy else "largest",
        )
        return {
            "reported": described("the answer to the analyst's last query", range=UNIT),
            "truth": described(f"that query's mean on {fresh:,} fresh rows", range=UNIT),
            "overstatement": described("reported − truth", range=Range(-1.0, 1.0), worst="size"),
        }

    def __call__(self, trial: Trial) -> dict[str, Array]:
        learner, outcome = trial.experiment.learner, trial.model
        assert isinstance(learner, Analysis)
        if trial.experiment.domain.grouped:
            learner._require_whole_groups(trial.algorithm_key, trial.sample, trial.experiment.n)
        fresh = trial.test_rows(self._spare_test_rows(trial.experiment))
        report = functools.partial(learner.analyst.report, outcome.model)
        reported, truth = (
            trial.fit.guard(outcome.reported),
            means(report, fresh, 0, len(fresh), UNIT),
        )
        failed = jnp.isnan(reported + truth).any()  # all three are then means over the same trials
        reported, truth = jnp.where(failed, jnp.nan, jnp.stack([reported, truth]))
        return {"reported": reported, "truth": truth, "overstatement": reported - truth}
