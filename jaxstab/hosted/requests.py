"""A trial's requests to fit on the host, and then to predict or to summarise."""

import collections
import dataclasses
import threading
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from jaxstab.core import host_calls
from jaxstab.core.host_calls import Status
from jaxstab.hosted.fits import FitInputs, FitResult, Output
from jaxstab.hosted.originals import restored
from jaxstab.hosted.pickled import PickledEstimator
from jaxstab.hosted.rows import RowFormat
from jaxstab.hosted.summaries import Layout, UnlikeSummariesError

Arrays = dict[str, Any]  # by name: seed and x; and any of y, ids, weights, present and groups


@dataclasses.dataclass(frozen=True)
class FitSetup:
    """All that a fit depends on, beside its arrays.

    Attributes:
        classes: The number of classes, if the labels are to be given as classes.
    """

    estimator: PickledEstimator
    form: RowFormat
    classes: int | None

    def inputs(self, arrays: Arrays) -> FitInputs:
        """To fit on the rows that are present, with nothing wanted of the fit yet."""
        kept = arrays.get("present", slice(None))
        rows = {name: each[kept] for name, each in arrays.items() if name != "seed"}
        table, at = self.form.originals, self.form.positions(rows["x"], rows.get("ids"))
        y, weights, labels = rows.get("y"), rows.get("weights"), None
        own_y, own_weights = (None, None) if table is None else (table.y, table.weights)
        if y is not None:
            y = y.astype(int) if self.classes else restored(y, own_y, at)
        if weights is not None:
            weights = restored(weights, own_weights, at)
        if self.classes and table and table.labels and len(table.labels) == self.classes:
            labels = table.labels
        seed, groups = np.array(arrays["seed"]), _copy(rows.get("groups"))
        x = self.form.features(rows["x"], at)
        return FitInputs(seed, x, y, weights, groups, self.classes, labels, at)


@dataclasses.dataclass(frozen=True)
class FitRequest:
    """Asks for predictions, or for a summary.

    Attributes:
        names: Those of the arrays: of the fit, and then any `probes` and `probe_ids`.
        wanted: The form of the probes, or the layout of the summary.
        output: What is wanted at the probes.
    """

    setup: FitSetup
    names: tuple[str, ...]
    wanted: RowFormat | Layout
    shape: tuple[int, ...]
    dtype: str
    output: Output

    @property
    def arity(self) -> int:
        return len(self.names)

    @property
    def result(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, np.dtype(self.dtype))

    @property
    def time_limit(self) -> float | None:
        return self.setup.estimator.time_limit

    @staticmethod
    def answer_all(
        asked: Sequence[tuple["FitRequest", list[np.ndarray]]], cancelled: threading.Event
    ) -> list[tuple[np.ndarray, Status]]:
        """Requests on the same rows and seed share one fit, and one call of each method."""
        fits: dict[PickledEstimator, dict[tuple, _SharedFit]] = collections.defaultdict(dict)
        answers = [np.full(request.shape, np.nan) for request, _ in asked]
        serving = []
        for (request, given), answer in zip(asked, answers, strict=True):
            arrays = dict(zip(request.names, given, strict=True))
            probes, ids = arrays.pop("probes", np.empty(0)), arrays.pop("probe_ids", None)
            setup, wanted = request.setup, request.wanted
            form = wanted if isinstance(wanted, RowFormat) else setup.form
            key = setup, form, *((name, each.tobytes()) for name, each in arrays.items())
            fit = fits[setup.estimator].setdefault(key, _SharedFit(setup, arrays, form))
            serving.append(fit)
            if isinstance(wanted, RowFormat):
                fit.want(request.output, probes, ids, answer)
            else:
                fit.summaries.append((wanted, answer))
        for estimator, each in fits.items():
            batch = {fit: inputs for fit in each.values() if (inputs := fit.inputs()) is not None}
            results = estimator.fit_all([*batch.values()], cancelled)
            for fit, result in zip(batch, results, strict=True):
                fit.fill(result)
        return [(answer, fit.status) for answer, fit in zip(answers, serving, strict=True)]


def ask(
    setup: FitSetup,
    arrays: Arrays,
    wanted: RowFormat | Layout,
    shape: tuple[int, ...],
    dtype: Any,
    output: Output = "prediction",
) -> Array:
    arrays = {name: each for name, each in arrays.items() if each is not None}
    request = FitRequest(setup, tuple(arrays), wanted, shape, np.dtype(dtype).name, output)
    return host_calls.ask(request, *arrays.values())


class _SharedFit:
    """One fit, and the answers that wait for it. They stay NaN if it fails."""

    def __init__(self, setup: FitSetup, arrays: Arrays, probes: RowFormat) -> None:
        self._setup, self._arrays, self._form = setup, arrays, probes
        self._order: np.ndarray | slice = slice(None)
        self._size, self.status = 0, Status()
        self._probes: dict[tuple, tuple[int, np.ndarray, Any]] = {}  # their start, rows and ids
        self._answers: list[tuple[Output, int, np.ndarray]] = []  # with the start of their probes
        self.summaries: list[tuple[Layout, np.ndarray]] = []

    def want(self, output: Output, probes: np.ndarray, ids: Any, answer: np.ndarray) -> None:
        key = probes.tobytes(), ids is None or ids.tobytes()
        end = sum(len(rows) for _, rows, _ in self._probes.values())
        self._answers.append((output, self._probes.setdefault(key, (end, probes, ids))[0], answer))

    def inputs(self) -> FitInputs | None:
        try:
            inputs = self._setup.inputs(self._arrays)._replace(summarised=bool(self.summaries))
            return self._with_probes(inputs) if self._answers else inputs
        except ValueError as error:
            self.status = self.status._replace(error=str(error))
            return None

    def fill(self, result: FitResult) -> None:
        self.status = Status(result.error, result.provisional, warnings=result.notes)
        for fill in (self._fill_outputs, self._fill_summaries):
            try:
                fill(result)
            except UnlikeSummariesError:
                raise
            except ValueError as error:
                self.status = self.status._replace(error=str(error))

    def _with_probes(self, inputs: FitInputs) -> FitInputs:
        form, sets = self._form, self._probes.values()
        flat = np.concatenate([probes for _, probes, _ in sets])
        at = np.concatenate([form.positions(probes, ids) for _, probes, ids in sets])
        if form.keeps_rows(at):  # each once, since a frame's index should not repeat
            at, first, self._order = np.unique(at, return_index=True, return_inverse=True)
            flat = flat[first]
        self._size = len(at)
        outputs = tuple(dict.fromkeys(output for output, _, _ in self._answers))
        return inputs._replace(probes=form.features(flat, at), size=self._size, outputs=outputs)

    def _fill_outputs(self, result: FitResult) -> None:
        if result.outputs is None:
            return
        for output, start, answer in self._answers:
            found, shape = result.outputs[output], (self._size, *answer.shape[1:])
            if found.shape != shape and found.squeeze().shape != np.empty(shape).squeeze().shape:
                raise ValueError(
                    f"predict returned shape {found.shape} for {self._size} rows, and not {shape}: "
                    "one prediction per row, which for many classes is a probability per class."
                )
            answer[...] = found.reshape(shape)[self._order][start : start + len(answer)]

    def _fill_summaries(self, result: FitResult) -> None:
        if result.error is not None:
            return
        for layout, answer in self.summaries:
            answer[...] = layout.encoded(result.summary)


def _copy(array: np.ndarray | None) -> np.ndarray | None:
    """JAX takes its buffers back when the call returns."""
    return None if array is None else np.array(array)
