"""Analysts: strategies that choose each query after seeing the answers to the earlier ones."""

import abc
import math
from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from jaxstab import checks
from jaxstab.adaptive.oracle import Oracle
from jaxstab.core.data import Features, as_matrix
from jaxstab.core.domain import REALS, UNIT, Domain, Range
from jaxstab.core.loss import Absolute
from jaxstab.core.model import Model
from jaxstab.core.trees import as_float
from jaxstab.core.user_code import call_traced, one_array
from jaxstab.learners.query.learner import QueryLearner
from jaxstab.learners.query.votes import promising_count


class Analyst(eqx.Module):
    """Builds a model from an oracle's answers. Subclasses implement `analyse` and `predict`.

    Attributes:
        reads_training: Whether it needs training rows beside the holdout.

    Examples:
        >>> class BestFeature(js.adaptive.Analyst):
        ...     def analyse(self, key, oracle):
        ...         return oracle.ask(lambda x, y: x == y[:, None]).argmax()
        ...     def predict(self, model, x):
        ...         return x[:, model]
        >>> rows = [[0, 1], [1, 1], [0, 0], [1, 0]], [1, 1, 0, 0]
        >>> outcome = js.fit(js.adaptive.Analysis(BestFeature()), rows, seed=0).model
        >>> int(outcome.model), float(outcome.reported)
        (1, 1.0)
    """

    reads_training: ClassVar[bool] = False

    @abc.abstractmethod
    def analyse(self, key: PRNGKeyArray, oracle: Oracle) -> Model:
        """Ask rounds of queries, and return a model. All randomness must come from `key`."""

    @abc.abstractmethod
    def predict(self, model: Model, x: Features) -> Float[Array, "n *output"]:
        """One prediction per row."""

    def report(
        self, model: Model, x: Features, y: Shaped[Array, "n *label"]
    ) -> Shaped[Array, "n *points"]:
        """The last query, whose answer is published. It lies in [0, 1]; by default, accuracy."""
        prediction = as_float(self.predict(model, x))
        if prediction.shape == (*y.shape, 1):
            prediction = prediction[..., 0]
        return 1 - Absolute()(prediction, y)

    @property
    def points(self) -> tuple[int, ...] | None:
        """If `report` gives several values per row, what they are called."""
        return None

    @property
    def _reports_accuracy(self) -> bool:
        return type(self).report.__module__ == __name__

    def check(self, domain: Domain) -> None:
        """Raise `ValueError` if this analyst cannot work on such rows."""

    def prediction_range(self, domain: Domain) -> Range:
        """The values that a prediction can take on rows of `domain`. By default any.

        Args:
            domain: What is known about the rows.
        """
        return REALS


class QueryAnalyst(Analyst):
    """The Query learner: ask how often each feature equals the label, and let the best ones vote.

    It keeps those whose answer reaches ½ + 1/√n, where n rows stand behind each answer.

    Examples:
        >>> rows = [[0, 1], [1, 1], [0, 0], [1, 0]], [1, 1, 0, 0]  # the second feature is the label
        >>> analysis = js.adaptive.Analysis(js.adaptive.QueryAnalyst())
        >>> js.fit(analysis, rows, seed=0).model.model.tolist()
        [False, True]
    """

    def analyse(self, key: PRNGKeyArray, oracle: Oracle) -> Bool[Array, " d"]:
        answers = oracle.ask(lambda x, y: as_matrix(x) == y[:, None])
        # Half a row below the count that is needed, so that rounding cannot miss it.
        return answers >= (promising_count(oracle.rows) - 0.5) / oracle.rows

    def predict(self, model: Bool[Array, " d"], x: Float[Array, "n d"]) -> Float[Array, " n"]:
        return QueryLearner().predict(model, x)

    def check(self, domain: Domain) -> None:
        QueryLearner().declaration.check(domain, 1)

    def prediction_range(self, domain: Domain) -> Range:
        return UNIT


class SignedFeatures(NamedTuple):
    """Features, best first, and the sign of each one's vote. It is 0 for one that was not kept."""

    features: Int[Array, " k"]
    signs: Float[Array, " k"]


class TopFeatures(Analyst):
    """The analyst of Dwork et al. (2015), who checks on the holdout which features to use.

    It keeps the features whose training and holdout correlations with the ±1 label agree in sign
    and both exceed 1/√n. The k with the largest training correlations vote with those signs.
    Features should have mean 0 and variance 1.

    Args:
        k: One number, or several: accuracy is then reported for each, and the largest predicts.

    Examples:
        >>> analysis = js.adaptive.Analysis(js.adaptive.TopFeatures([1, 10]))
        >>> noise = js.distributions.GaussianClasses(200, separation=0)
        >>> experiment = js.Experiment(analysis, noise, n=40)
        >>> result = js.run(experiment, js.adaptive.Overstatement(test_size=64), trials=50)
        >>> 0 < result["overstatement[1]"].value < result["overstatement[10]"].value
        True

    References:
        Dwork, Feldman, Hardt, Pitassi, Reingold and Roth, "The Reusable Holdout: Preserving
        Validity in Adaptive Data Analysis", 2015.
    """

    k: int | tuple[int, ...] = eqx.field(static=True)
    reads_training: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if isinstance(self.k, Iterable) and not isinstance(self.k, str):
            listed = checks.listed("k", self.k, 100_000)
            self.k = tuple(sorted({checks.whole_number("k", each) for each in listed}))
            if not self.k:
                raise ValueError("k must list at least one number of features.")
        else:
            self.k = checks.whole_number("k", self.k)

    def analyse(self, key: PRNGKeyArray, oracle: Oracle) -> SignedFeatures:
        def correlations(x: Array, y: Array) -> Array:
            return as_matrix(x) * (2 * as_float(y) - 1)[:, None]

        training, most = oracle.ask_training(correlations, REALS), self._sizes[-1]
        if most > len(training):
            raise ValueError(f"k = {most} is more than the {len(training)} features. Lower it.")
        confirmed = oracle.ask(correlations, REALS) * jnp.sign(training)
        kept = jnp.minimum(jnp.abs(training), confirmed) > 1 / math.sqrt(oracle.rows)
        features = lax.top_k(jnp.where(kept, jnp.abs(training), 0), most)[1]
        return SignedFeatures(features, jnp.where(kept, jnp.sign(training), 0)[features])

    def predict(self, model: SignedFeatures, x: Float[Array, "n d"]) -> Float[Array, " n"]:
        return as_float(self._votes(model, x)[:, -1])

    def report(
        self, model: SignedFeatures, x: Float[Array, "n d"], y: Shaped[Array, " n"]
    ) -> Bool[Array, "n *points"]:
        right = self._votes(model, x) == (y == 1)[:, None]
        return right if self.points else right[:, 0]

    @property
    def points(self) -> tuple[int, ...] | None:
        return self.k if isinstance(self.k, tuple) else None

    def check(self, domain: Domain) -> None:
        if not domain.binary:
            raise ValueError(
                "TopFeatures needs labels that are all 0 or 1, and these are not. "
                "Use GaussianClasses, or turn them into two classes."
            )

    def prediction_range(self, domain: Domain) -> Range:
        return UNIT

    @property
    def _sizes(self) -> tuple[int, ...]:
        return self.k if isinstance(self.k, tuple) else (self.k,)

    def _votes(self, model: SignedFeatures, x: Float[Array, "n d"]) -> Bool[Array, "n sizes"]:
        voting = jnp.arange(len(model.signs))[:, None] < jnp.array(self._sizes)
        chosen = as_matrix(x)[:, model.features]
        return jnp.matmul(chosen, voting * model.signs[:, None], precision="highest") >= 0


class FunctionAnalyst(Analyst):
    """The analyst that `from_functions` builds."""

    analyse_function: Callable[[PRNGKeyArray, Oracle], Model] = eqx.field(static=True)
    predict_function: Callable[[Model, Array], Array] = eqx.field(static=True)
    report_function: Callable[[Model, Array, Array], Array] | None = eqx.field(static=True)

    def analyse(self, key: PRNGKeyArray, oracle: Oracle) -> Model:
        return call_traced("analyse", self.analyse_function, key, oracle)

    def predict(self, model: Model, x: Features) -> Float[Array, "n *output"]:
        return one_array("predict", call_traced("predict", self.predict_function, model, x))

    def report(
        self, model: Model, x: Features, y: Shaped[Array, "n *label"]
    ) -> Shaped[Array, " n"]:
        if self.report_function is None:
            return super().report(model, x, y)
        return one_array("report", call_traced("report", self.report_function, model, x, y))

    @property
    def _reports_accuracy(self) -> bool:
        return self.report_function is None

    def check(self, domain: Domain) -> None:
        if self.report_function is None and not domain.targets.within(UNIT):
            raise ValueError(
                "An analyst reports its accuracy by default, which needs classes or labels in "
                "[0, 1]. For these labels, give report(model, x, y) with values in [0, 1]."
            )


def from_functions(
    analyse: Callable[[PRNGKeyArray, Oracle], Model],
    predict: Callable[[Model, Array], Array],
    *,
    report: Callable[[Model, Array, Array], Array] | None = None,
) -> Analyst:
    """An analyst from functions that JAX can trace.

    Args:
        analyse: `analyse(key, oracle) -> model`, which calls `oracle.ask` once for each round.
        predict: `predict(model, x)`, with one prediction for each row of `x`.
        report: `report(model, x, y)`, the last query: one value in [0, 1] for each row. By default
            it is the accuracy, 1 − |prediction − y|.

    Returns:
        An `Analyst`, for an `Analysis`.

    Examples:
        >>> analyst = js.adaptive.from_functions(
        ...     lambda key, oracle: oracle.ask(lambda x, y: x == y[:, None]).argmax(),
        ...     lambda best, x: x[:, best],
        ... )
        >>> rows = [[0, 1], [1, 1], [0, 0], [1, 0]], [1, 1, 0, 0]
        >>> int(js.fit(js.adaptive.Analysis(analyst), rows, seed=0).model.model)
        1
    """
    checks.function("analyse", analyse, "analyse(key, oracle) -> model")
    checks.function("predict", predict, "predict(model, x)")
    if report is not None:
        checks.function("report", report, "report(model, x, y)")
    return FunctionAnalyst(analyse, predict, report)
