"""A user's pair of NumPy functions as a learner."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxstab.core.data import Features
from jaxstab.core.declarations import Declaration, Privacy, UniformlyStable
from jaxstab.core.domain import REALS, Domain, Range
from jaxstab.core.loss import Loss, Outputs
from jaxstab.hosted.fitters import FunctionFitter
from jaxstab.hosted.pickled import PickledEstimator, checked_time_limit
from jaxstab.hosted.rows import RowFormat
from jaxstab.learners.host.learner import HostLearner, Training
from jaxstab.losses import CrossEntropy, Logistic
from jaxstab.models.signatures import parameter_names


class HostFunctions(HostLearner):
    """The learner that `from_functions` builds with `host=True`."""

    fit_function: Callable[..., Any] = eqx.field(static=True)
    predict_function: Callable[[Any, Any], Any] | None = eqx.field(static=True)
    declared_range: Range = eqx.field(static=True, repr=False)
    stability: float | None = eqx.field(static=True, repr=False)
    summary: Callable[[Any], Any] | None = eqx.field(static=True, repr=False)
    clusters: bool = eqx.field(static=True, repr=False)
    processes: bool = eqx.field(static=True, repr=False)
    time_limit: float | None = eqx.field(
        default=None, static=True, repr=False, metadata={"named": False}
    )
    privacy: Privacy | None = eqx.field(
        default=None, static=True, repr=False, metadata={"named": False}
    )

    def __post_init__(self) -> None:
        self.time_limit = checked_time_limit(self.time_limit, self.processes)

    def declare(self) -> Declaration:
        stable = None if self.stability is None else UniformlyStable(self.stability)

        def further_revision(domain: Domain, loss: Loss, removes: bool) -> int:
            return int(domain.binary and isinstance(loss, Logistic | CrossEntropy))

        return self._declared(
            predicts=self.predict_function is not None,
            prediction_range=lambda domain: self.declared_range,
            dependence=lambda domain, n: stable,
            summary=self._summary,
            clusters=self.clusters,
            further_revision=further_revision,
            privacy=self.privacy or Declaration.privacy,
        )

    def _outputs(
        self, model: Training, x: Features, ids: Int[Array, " m"] | None, whole: bool
    ) -> Outputs:
        if self.predict_function is None:
            raise ValueError("This learner makes no predictions: from_functions got no predict.")
        y, domain = model.rows.y, model.rows.domain
        output: tuple[Any, ...] | None = None
        if y is not None and not self.clusters:
            output = (*y.shape[1:], domain.classes) if domain.multiclass else y.shape[1:]
        ask = self._asker(model, x, ids, output)
        prediction = failing_outside(self.declared_range, ask("prediction"))
        if not (whole and output is not None and domain.classes):
            return Outputs(prediction)
        logit = ask("logit")
        if prediction.ndim > 1:
            return Outputs(prediction, logit=logit)
        first = jnp.where(jnp.isnan(logit), 1 - prediction, jax.nn.sigmoid(-logit))
        return Outputs(prediction, chances=jnp.stack([first, prediction], 1), logit=logit)

    def _pickled(self, domain: Domain) -> PickledEstimator:
        fitter = FunctionFitter(self.fit_function, self.predict_function, self.summary)  # type: ignore[arg-type]
        return PickledEstimator(fitter, self.processes, self.time_limit)

    def _form(self, x: Features, domain: Domain) -> RowFormat:
        return RowFormat.of(x, domain, None, flat=False)

    def _classes(self, domain: Domain) -> int | None:
        return None if self.clusters else domain.classes

    def _takes_weights(self) -> bool:
        return "weights" in parameter_names(self.fit_function)[3:]


def failing_outside(declared: Range, prediction: Float[Array, "..."]) -> Float[Array, "..."]:
    """Exact risks and theorems rest on the declared range, so a breach must fail the trial."""
    if declared == REALS:
        return prediction
    low, high = declared
    inside = (low - 1e-6 * abs(low) <= prediction) & (prediction <= high + 1e-6 * abs(high))
    return jnp.where(inside, prediction, jnp.nan)
