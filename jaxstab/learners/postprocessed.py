"""The base of wrappers that fit a learner, and then move the numbers of its model."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxstab import checks
from jaxstab.core import sizes
from jaxstab.core.data import Edits, Features, Sample
from jaxstab.core.declarations import Declaration, LinearModels
from jaxstab.core.domain import REALS
from jaxstab.core.learner import Learner, Pair
from jaxstab.core.loss import Outputs
from jaxstab.core.memo import copied
from jaxstab.core.model import Fitted, Model
from jaxstab.learners.functions import FunctionLearner
from jaxstab.learners.host.learner import HostLearner
from jaxstab.learners.query.votes import Votes

_LAST_STREAM = 2**32 - 2  # far from any that the learner draws from the same key


class Postprocessed(Learner):
    """The model keeps its form. If it is the learner's rows, its summary takes its place."""

    learner: Learner
    # For messages: what is done to a model, what it then is, and any other way to the same end.
    _verb: eqx.AbstractClassVar[str]
    _adjective: eqx.AbstractClassVar[str]
    _alternative: ClassVar[str] = ""

    def __post_init__(self) -> None:
        checks.instance("learner", self.learner, Learner, "Ridge(0.1) or from_functions(…)")
        declared = self.learner.declaration
        if declared.model_is_rows and declared.summary is None:
            raise ValueError(self._holds_rows())

    @abc.abstractmethod
    def _moved(self, key: PRNGKeyArray, model: Model) -> Model:
        """It reads no rows, and draws from `_stream` of the learner's own key."""

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Model:
        return self._moved(key, self._kept(self.learner.fit(key, sample)))

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        before, after, *_ = self.learner.fit_pair(key, sample, edits)
        return Pair(*(self._moved(key, self._kept(each)) for each in (before, after)))

    def predict(self, model: Model, x: Features) -> Float[Array, "n *output"]:
        self._require_model()
        return self.learner.predict(model, x)

    def outputs(self, model: Model, rows: Sample) -> Outputs:
        self._require_model()
        return self.learner.outputs(model, rows)

    def declare(self) -> Declaration:
        inner = self.learner.declaration
        if inner.model_is_rows:
            silent = {"events": {}, "diagnose": Declaration().diagnose, "training_loss": None}
            return inner.wrapped(
                predicts=False, model_is_rows=False, privacy=inner.privacy, **silent
            )
        form = inner.hypotheses if isinstance(inner.hypotheses, LinearModels | Votes) else None
        # A model can be moved out of its constraint, and a mean out of the labels' range.
        confined = inner.gives_scores or isinstance(form, Votes)
        confined |= type(self.learner) is FunctionLearner  # which fails a trial that leaves it
        return inner.wrapped(
            hypotheses=form._replace(constraint=None) if isinstance(form, LinearModels) else form,
            prediction_range=inner.prediction_range if confined else lambda domain: REALS,
            gives_scores=inner.gives_scores,
            statistic=inner.statistic,
            privacy=inner.privacy,
        )

    def _with_capacities(self, capacities: sizes.Capacities) -> tuple[Learner, sizes.Count]:
        inner, n = sizes.with_capacities(self.learner, capacities)
        return self if inner is self.learner else copied(self, learner=inner), n

    @property
    def _stream(self) -> int:
        return _LAST_STREAM - _depth(self.learner)

    def _kept(self, model: Model) -> Model:
        declared = self.learner.declaration
        if declared.model_is_rows and declared.summary is not None:
            summary = declared.summary(model)
            return _without_flag(summary) if isinstance(self.learner, HostLearner) else summary
        if any(map(_is_sample, jax.tree.leaves(model, is_leaf=_is_sample))):
            raise ValueError(self._holds_rows())
        return model

    def _require_model(self) -> None:
        if self.learner.declaration.model_is_rows:
            raise ValueError(
                f"A {self._adjective} summary makes no predictions: it is not the whole model."
            )

    def _holds_rows(self) -> str:
        return (
            f"The model of {type(self.learner).__name__} is its training rows, so there are no "
            f"parameters to {self._verb}. Use a learner that has some, such as LogisticRegression, "
            "Ridge or SGD. For Sklearn, say which numbers to publish: summary=lambda fitted: "
            f"fitted.coef_.{self._alternative}"
        )


def _without_flag(summary: Fitted) -> Model:
    """A summary from the host has a state of 0, or NaN if the fit failed. Its floats can say so."""
    floats, rest = eqx.partition(summary.parameters, eqx.is_inexact_array)
    if not any(leaf.size for leaf in jax.tree.leaves(floats)):
        return summary
    return eqx.combine(jax.tree.map(lambda leaf: leaf + summary.state, floats), rest)


def _depth(learner: Any) -> int:
    """How many such wrappers lie within, each of which needs draws of its own."""
    parts = jax.tree.leaves(learner, is_leaf=lambda part: isinstance(part, Postprocessed))
    return max((1 + _depth(p.learner) for p in parts if isinstance(p, Postprocessed)), default=0)


def _is_sample(part: Any) -> bool:
    return isinstance(part, Sample)
