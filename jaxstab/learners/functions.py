"""A user's pair of functions as a learner."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxstab import checks
from jaxstab.core.data import Features, Sample
from jaxstab.core.declarations import Declaration, Privacy, UniformlyStable
from jaxstab.core.domain import REALS, Range
from jaxstab.core.learner import Learner
from jaxstab.core.model import Model
from jaxstab.core.user_code import call_traced, one_array
from jaxstab.learners.host.numpy_functions import HostFunctions, failing_outside
from jaxstab.models.signatures import parameter_names
from jaxstab.tracing import working_float

_ON_HOST = "To run plain NumPy as it is, give from_functions host=True."


class FunctionLearner(Learner):
    """The learner that `from_functions` builds."""

    fit_function: Callable[..., Model] = eqx.field(static=True)
    predict_function: Callable[[Model, Array], Array] | None = eqx.field(static=True)
    declared_range: Range = eqx.field(static=True, repr=False)
    stability: float | None = eqx.field(default=None, static=True, repr=False)
    summary: Callable[[Model], Any] | None = eqx.field(default=None, static=True, repr=False)
    clusters: bool = eqx.field(default=False, static=True, repr=False)
    privacy: Privacy | None = eqx.field(
        default=None, static=True, repr=False, metadata={"named": False}
    )

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Model:
        fit = self.fit_function
        weights = sample.weights
        if weights is None and _requires_weights(fit):
            weights = jnp.ones(len(sample), working_float())
        if weights is not None and self.declare().reads_weights:
            fit = functools.wraps(fit)(functools.partial(fit, weights=weights))
        return call_traced("fit", fit, key, sample.x, sample.y, otherwise=_ON_HOST)

    def predict(self, model: Model, x: Features) -> Float[Array, "n *output"]:
        if self.predict_function is None:
            raise ValueError("This learner makes no predictions: from_functions got no predict.")
        returned = call_traced("predict", self.predict_function, model, x, otherwise=_ON_HOST)
        return failing_outside(self.declared_range, one_array("predict", returned))

    def declare(self) -> Declaration:
        stable = None if self.stability is None else UniformlyStable(self.stability)
        return Declaration(
            predicts=self.predict_function is not None,
            reads_weights="weights" in parameter_names(self.fit_function)[3:],
            prediction_range=lambda domain: self.declared_range,
            dependence=lambda domain, n: stable,
            summary=self.summary and functools.partial(call_traced, "summary", self.summary),
            clusters=self.clusters,
            privacy=self.privacy or Declaration.privacy,
        )


def _requires_weights(fit: Callable[..., Model]) -> bool:
    if "weights" not in parameter_names(fit)[3:]:
        return False
    return inspect.signature(fit).parameters["weights"].default is inspect.Parameter.empty


def from_functions(
    fit: Callable[..., Model],
    predict: Callable[[Model, Array], Array] | None = None,
    *,
    prediction_range: tuple[float, float] = REALS,
    stability: float | None = None,
    privacy: Privacy | None = None,
    summary: Callable[[Model], Any] | None = None,
    clusters: bool = False,
    host: bool = False,
    processes: bool = True,
    time_limit: float | None = None,
) -> Learner:
    """A learner from two functions that JAX can trace, or with `host=True` from any two.

    Args:
        fit: `fit(key, x, y) -> model`, where the model is any pytree, or a `Fitted` if it has
            state. All randomness must come from `key`. `y` is None if the rows have no labels. If
            it has a further parameter `weights`, that is given the rows' weights.
        predict: `predict(model, x)`, with one prediction for each row of `x`. An algorithm
            whose model is its answer may leave it out.
        prediction_range: The values that a prediction can take, if you know them. A trial that
            predicts outside it is counted as failed.
        stability: For a deterministic learner, an ε that you have proved: replacing one row moves
            no prediction by more. Bounds are derived from it.
        privacy: `privacy(domain, n, relation, delta)` gives the ε that you promise, or None: see
            `Declaration`. Bounds are derived from it, and `distinguish` puts it to the test.
        summary: `summary(model)` gives what `ParameterChange` and `Replicability` compare, if not
            the whole model.
        clusters: Whether a prediction is the number of a cluster, which is arbitrary.
        host: Whether to call them outside JAX, with NumPy arrays. `fit(rng, x, y)` then takes all
            its randomness from `rng`, a NumPy generator, and may return any object. A fit that
            raises is a failed trial.
        processes: With `host`, whether to fit in worker processes, as `Sklearn` does.
        time_limit: With `host`, the seconds that one fit may take, as for `Sklearn`.

    Returns:
        A `Learner`, for an `Experiment`.

    Examples:
        One row can move the largest label by the whole range.

        >>> largest = js.learners.from_functions(
        ...     lambda key, x, y: y.max(), lambda model, x: jnp.full(len(x), model)
        ... )
        >>> experiment = js.Experiment(largest, js.distributions.RandomBits(1), n=2)
        >>> js.run(experiment, js.measures.Stability(), 200)["max_prediction_change"].value
        1.0

        With `host=True`, the functions may use any library.

        >>> least_squares = js.learners.from_functions(
        ...     lambda rng, x, y: np.linalg.lstsq(x, y)[0], lambda w, x: x @ w, host=True
        ... )
    """
    checks.function("fit", fit, "fit(key, x, y) -> model")
    if predict is not None:
        checks.function("predict", predict, "predict(model, x)")
    declared = Range(*checks.interval("prediction_range", prediction_range))
    if stability is not None:
        stability = checks.proven("stability", stability)
    if privacy is not None:
        checks.function("privacy", privacy, "privacy(domain, n, relation, delta) -> epsilon")
    if summary is not None:
        checks.function("summary", summary, "summary(model)")
    shared = fit, predict, declared, stability, summary, checks.flag("clusters", clusters)
    if checks.flag("host", host):
        return HostFunctions(*shared, checks.flag("processes", processes), time_limit, privacy)  # type: ignore[arg-type]
    if time_limit is not None:
        raise ValueError("time_limit needs host=True: a fit that JAX compiles cannot be stopped.")
    return FunctionLearner(*shared, privacy)
