"""What the learners that fit on the host have in common."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxstab.core import random
from jaxstab.core.data import Dataset, Features, Sample
from jaxstab.core.declarations import Declaration
from jaxstab.core.domain import Domain
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Outputs
from jaxstab.core.model import Fitted
from jaxstab.hosted import first_fits, requests
from jaxstab.hosted.contents import Contents, Held, is_sparse
from jaxstab.hosted.fits import Output
from jaxstab.hosted.pickled import PickledEstimator
from jaxstab.hosted.requests import Arrays, FitSetup
from jaxstab.hosted.rows import RowFormat, flattened
from jaxstab.intake import columns
from jaxstab.tracing import working_float


class Training(eqx.Module):
    """What determines a model that is fitted on the host, and stands for it inside JAX."""

    key: PRNGKeyArray
    rows: Dataset


class HostLearner(Learner):
    """A learner whose model stays outside JAX. Each request to the host carries its rows."""

    _on_host: ClassVar[bool] = True  # so that an experiment keeps its table's rows as given

    @abc.abstractmethod
    def _pickled(self, domain: Domain) -> PickledEstimator: ...

    @abc.abstractmethod
    def _form(self, x: Features, domain: Domain) -> RowFormat: ...

    @abc.abstractmethod
    def _classes(self, domain: Domain) -> int | None:
        """The number of classes, if the labels are to be given as classes."""

    @abc.abstractmethod
    def _takes_weights(self) -> bool: ...

    @abc.abstractmethod
    def _outputs(
        self, model: Training, x: Features, ids: Int[Array, " m"] | None, whole: bool
    ) -> Outputs:
        """Unless they are wanted `whole`, only the prediction need be there."""

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Training:
        return Training(key, sample.dense())

    def predict(self, model: Training, x: Features) -> Float[Array, "m *output"]:
        if hasattr(x, "iloc"):  # as a user may give a replayed model
            domain = model.rows.domain
            x = columns.as_fitted(x, domain.originals, self._form(model.rows.x, domain).given)
        if hasattr(x, "iloc") or is_sparse(x):
            x = Held.of(Contents(x.tocsr() if is_sparse(x) else x))
        return self._outputs(model, x, None, whole=False).prediction

    def outputs(self, model: Training, rows: Sample) -> Outputs:
        return self._outputs(model, rows.x, rows.ids, whole=True)

    def _declared(self, **facts: Any) -> Declaration:
        return Declaration(
            reads_weights=self._takes_weights(),
            skips_padding=True,
            model_is_rows=True,
            ignores_seed=self._ignores_seed,
            draws_by_position=self._draws_by_position,
            **facts,
        )

    def _asker(
        self,
        model: Training,
        x: Features,
        ids: Int[Array, " m"] | None,
        shape: tuple[int, ...] | None,
    ) -> Callable[[Output], Float[Array, "m *output"]]:
        """Asks the host for an output at `x`. Without one row's `shape`, a fit finds that."""
        rows, probes = model.rows, flattened(x)
        setup = self._setup(rows)
        if shape is None:
            shape = first_fits.output_shape(setup, _shapes(rows), rows.domain)
        arrays = self._arrays(model) | {"probes": probes, "probe_ids": ids}
        form, shape = self._form(x, rows.domain), (len(probes), *shape)
        return functools.partial(requests.ask, setup, arrays, form, shape, _float_of(probes))

    def _summary(self, model: Training) -> Fitted:
        setup, arrays = self._setup(model.rows), self._arrays(model)
        layout = first_fits.summary_layout(setup, _shapes(model.rows), model.rows.domain)
        dtype = _float_of(arrays["x"])
        return layout.decoded(requests.ask(setup, arrays, layout, (layout.size,), dtype))

    def _summary_labels(self, rows: Dataset, width: int) -> tuple[str, ...] | None:
        """Those of a summary that is one Series or frame, along its last axis of this length."""
        layout = first_fits.summary_layout(self._setup(rows), _shapes(rows), rows.domain)
        part, *others = layout.parts
        axes = None if others else getattr(part, "axes", None)
        return axes and axes[-1 if len(axes[-1]) == width else 0]

    def _ignores_seed(self, rows: Dataset) -> bool:
        setup, model = self._setup(rows), Training(jax.random.key(0), rows)
        arrays = {
            k: np.asarray(each) for k, each in self._arrays(model).items() if each is not None
        }
        return first_fits.ignores_seed(setup, arrays, self._predicts(rows.domain))

    def _draws_by_position(self, rows: Dataset) -> bool:
        setup, predicts = self._setup(rows), self._predicts(rows.domain)
        return first_fits.draws_by_position(setup, _shapes(rows), rows.domain, predicts)

    def _predicts(self, domain: Domain) -> bool:
        declared = self.declaration
        return declared.predicts and not (declared.transforms and domain.labelled)

    def _setup(self, rows: Dataset) -> FitSetup:
        domain = rows.domain
        classes = None if rows.y is None else self._classes(domain)
        return FitSetup(self._pickled(domain), self._form(rows.x, domain), classes)

    def _arrays(self, model: Training) -> Arrays:
        rows = model.rows
        marks_padding = rows.present is not None or rows.domain.padded
        weighted = self._takes_weights() and (rows.domain.weights is not None or not marks_padding)
        return {
            "seed": random.bits(model.key, (2,)),
            "x": flattened(rows.x),
            "y": rows.y,
            "ids": None if rows.domain.originals is None else rows.ids,
            "weights": rows.weights if weighted else None,
            "present": rows.present,
            "groups": rows.groups,
        }


def _shapes(rows: Dataset) -> first_fits.Shapes:
    x = jax.eval_shape(flattened, rows.x)
    return first_fits.Shapes(x.shape, None if rows.y is None else rows.y.shape)


def _float_of(flat: Array) -> np.dtype:
    return flat.dtype if jnp.issubdtype(flat.dtype, jnp.floating) else working_float()
