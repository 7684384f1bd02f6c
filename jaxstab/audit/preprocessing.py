"""Preprocessing that is part of the learner, and so never sees a row that is not trained on."""

import dataclasses
import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxstab.core.data import Dataset, Edits, Sample
from jaxstab.core.declarations import Declaration
from jaxstab.core.domain import REALS, Domain, Range
from jaxstab.core.learner import Learner, Pair
from jaxstab.core.loss import Outputs
from jaxstab.core.model import Fitted, Model
from jaxstab.kernels.calls import shared_call
from jaxstab.scaling import Scaling

_ROWS_AT_ONCE = 16  # so that sets of probes which differ by a row or two share one call


class Preprocessed(Learner):
    """A learner that first fills in missing cells with the mean of its training rows.

    With nothing to fill or standardize, it is `learner` in every way. Otherwise one changed row
    changes all the others, so that a pair of fits has no work to share.

    Attributes:
        learner: What is trained on the result.
        incomplete: The features that have missing cells. Rows come from `mark_gaps`: for each of
            these they end in one more column, which is 1 where the cell is missing.
        standardize: Whether features, and regression targets, are also brought to mean 0 and
            variance 1 on the training rows. It is for built-in learners, whose fits and predictions
            are then `shared_call`s.
    """

    learner: Learner
    incomplete: tuple[int, ...] = eqx.field(static=True)
    standardize: bool = eqx.field(static=True)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Model:
        if self._is_idle:
            return self.learner.fit(key, sample)
        if self.standardize:
            return shared_call(Preprocessed._fit, self, key, sample.dense())
        return self._fit(key, sample.dense())

    def _fit(self, key: PRNGKeyArray, rows: Dataset) -> Model:
        features = Scaling.of(self._unmarked(rows.x), filled=True, rows=rows.present)
        target, y = None, rows.y
        if self.standardize and not rows.domain.classes:
            target = Scaling.of(y, rows=rows.present)
            y = target.apply(y)
        x, domain = self._transform(rows.x, features), self._domain(rows.domain)
        model = self.learner.fit(key, dataclasses.replace(rows, x=x, y=y, domain=domain))
        return Fitted(model, (features, target))

    def predict(self, model: Model, x: Float[Array, "m columns"]) -> Float[Array, "m *output"]:
        if self._is_idle:
            return self.learner.predict(model, x)
        if not self.standardize:
            return self._predict(model, x)
        padded = jnp.pad(x, ((0, -len(x) % _ROWS_AT_ONCE), (0, 0)))
        return shared_call(Preprocessed._predict, self, model, padded)[: len(x)]

    def _predict(self, model: Model, x: Float[Array, "m columns"]) -> Float[Array, "m *output"]:
        features, target = model.state
        prediction = self.learner.predict(model.parameters, self._transform(x, features))
        # Fused into a difference of two predictions, the product would round on one side only.
        return lax.optimization_barrier(prediction if target is None else target.undo(prediction))

    def outputs(self, model: Model, rows: Sample) -> Outputs:
        if self._is_idle:
            return self.learner.outputs(model, rows)
        if self.standardize or not (rows.domain.classes and self.learner.declaration.model_is_rows):
            return super().outputs(model, rows)
        x = self._transform(rows.x, model.state[0])  # an estimator has its margins and decisions
        return self.learner.outputs(model.parameters, dataclasses.replace(rows.dense(), x=x))

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        fit_pair = self.learner.fit_pair if self._is_idle else super().fit_pair
        return fit_pair(key, sample, edits)

    def declare(self) -> Declaration:
        inner = self.learner.declaration
        if self._is_idle:
            return inner

        def prediction_range(domain: Domain) -> Range:
            rescaled = self.standardize and not domain.classes
            return REALS if rescaled else inner.prediction_range(self._domain(domain))

        return inner.wrapped(
            check=lambda domain, n: inner.check(self._domain(domain), n),
            prediction_range=prediction_range,
            gives_scores=inner.gives_scores and inner.model_is_rows,
            ignores_seed=None if self.incomplete else inner.ignores_seed,
            diagnose=lambda model: inner.diagnose(model.parameters),
        )

    @property
    def _is_idle(self) -> bool:
        return not self.incomplete and not self.standardize

    def _unmarked(self, x: Float[Array, "m columns"]) -> Float[Array, "m d"]:
        """The features, with NaN for the missing cells."""
        width = x.shape[1] - len(self.incomplete)
        marks = jnp.where(x[:, width:] == 0, 0, jnp.nan)
        return (
            x[:, :width].at[:, np.array(self.incomplete, int)].add(marks) if self.incomplete else x
        )

    def _transform(self, x: Array, scaling: Scaling) -> Float[Array, "m d"]:
        values = self._unmarked(x)
        filled = jnp.where(jnp.isnan(values), scaling.centre, values) if self.incomplete else values
        return scaling.apply(filled) if self.standardize else filled

    def _domain(self, domain: Domain) -> Domain:
        """Nothing that was known of the features holds any longer."""
        domain = dataclasses.replace(domain, features=REALS, feature_norm=math.inf, bits=False)
        if self.standardize and not domain.classes:
            return dataclasses.replace(domain, labels=REALS, whole_labels=False)
        return domain


def mark_gaps(x: Float[np.ndarray, "rows d"]) -> tuple[np.ndarray, tuple[int, ...]]:
    """Features with NaN as the finite rows that `Preprocessed` takes, and its `incomplete`."""
    missing = np.isnan(x)
    incomplete = np.flatnonzero(missing.any(0))
    if not incomplete.size:
        return x, ()
    return np.hstack([np.where(missing, 0, x), missing[:, incomplete]]), tuple(incomplete.tolist())
