"""A user's pair of functions as a learner."""

import functools
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxstab import checks
from jaxstab.core.data import Features, Sample
from jaxstab.core.declarations import Declaration, UniformlyStable
from jaxstab.core.domain import REALS, Range
from jaxstab.core.learner import Learner
from jaxstab.core.model import Model
from jaxstab.core.user_code import call_traced, one_array
from jaxstab.models.signatures import parameter_names


class FunctionLearner(Learner):
    """The learner that `from_functions` builds."""

    fit_function: Callable[..., Model] = eqx.field(static=True)
    predict_function: Callable[[Model, Array], Array] = eqx.field(static=True)
    declared_range: Range = eqx.field(static=True, repr=False)
    stability: float | None = eqx.field(default=None, static=True, repr=False)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Model:
        fit = self.fit_function
        if sample.weights is not None and self.declare().reads_weights:
            fit = functools.wraps(fit)(functools.partial(fit, weights=sample.weights))
        return call_traced("fit", fit, key, sample.x, sample.y)

    def predict(self, model: Model, x: Features) -> Float[Array, "n *output"]:
        prediction = one_array("predict", call_traced("predict", self.predict_function, model, x))
        if self.declared_range == REALS:
            return prediction
        # Exact risks and theorems rest on the declared range, so a breach must fail the trial.
        low, high = self.declared_range
        inside = (low - 1e-6 * abs(low) <= prediction) & (prediction <= high + 1e-6 * abs(high))
        return jnp.where(inside, prediction, jnp.nan)

    def declare(self) -> Declaration:
        stable = None if self.stability is None else UniformlyStable(self.stability)
        return Declaration(
            reads_weights="weights" in parameter_names(self.fit_function)[3:],
            prediction_range=lambda domain: self.declared_range,
            dependence=lambda domain, n: stable,
        )


def from_functions(
    fit: Callable[..., Model],
    predict: Callable[[Model, Array], Array],
    *,
    prediction_range: tuple[float, float] = REALS,
    stability: float | None = None,
) -> Learner:
    """A learner from two functions that JAX can trace.

    Args:
        fit: `fit(key, x, y) -> model`, where the model is any pytree, or a `Fitted` if it has
            state. All randomness must come from `key`. `y` is None if the rows have no labels.
            If it has a further parameter `weights`, that is given the rows' weights.
        predict: `predict(model, x)`, with one prediction for each row of `x`.
        prediction_range: The values that a prediction can take, if you know them. A trial that
            predicts outside it is counted as failed.
        stability: For a deterministic learner, an ε that you have proved: replacing one row moves
            no prediction by more. Bounds are derived from it.
    """
    checks.function("fit", fit, "fit(key, x, y) -> model")
    checks.function("predict", predict, "predict(model, x)")
    declared = Range(*checks.interval("prediction_range", prediction_range))
    if stability is not None:
        stability = checks.proven("stability", stability)
    return FunctionLearner(fit, predict, declared, stability)
