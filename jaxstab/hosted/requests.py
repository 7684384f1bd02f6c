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
from jaxstab.hosted.blueprints import Blueprint
from jaxstab.hosted.jobs import Failure, Job, Outcome
from jaxstab.hosted.originals import restored
from jaxstab.hosted.rows import Form
from jaxstab.hosted.summaries import Layout
from jaxstab.notes import Note

Arrays = dict[str, Any]  # by name: seed and x; and any of y, ids, weights, present and groups


@dataclasses.dataclass(frozen=True)
class Fitting:
    """All that a fit depends on, beside its arrays.

    Attributes:
        classes: The number of classes, if the labels are to be given as classes.
    """

    blueprint: Blueprint
    form: Form
    classes: int | None

    def job(self, arrays: Arrays) -> Job:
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
        return Job(seed, x, y, weights, groups, self.classes, labels, None, 0, summarised=False)


@dataclasses.dataclass(frozen=True)
class Request:
    """Asks for predictions, or for a summary.

    Attributes:
        names: Those of the arrays: of the fit, and then any `probes` and `probe_ids`.
        wanted: The form of the probes, or the layout of the summary.
    """

    fitting: Fitting
    names: tuple[str, ...]
    wanted: Form | Layout
    shape: tuple[int, ...]
    dtype: str

    @property
    def arity(self) -> int:
        return len(self.names)

    @property
    def result(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, np.dtype(self.dtype))

    @property
    def time_limit(self) -> float | None:
        return self.fitting.blueprint.time_limit

    @staticmethod
    def answer_all(
        asked: Sequence[tuple["Request", list[np.ndarray]]], cancelled: threading.Event
    ) -> list[tuple[np.ndarray, Status]]:
        """Requests on the same rows and seed share one fit, and one call of `predict`."""
        fits: dict[Blueprint, dict[tuple, _Fit]] = collections.defaultdict(dict)
        answers = [np.full(request.shape, np.nan) for request, _ in asked]
        serving = []
        for (request, given), answer in zip(asked, answers, strict=True):
            arrays = dict(zip(request.names, given, strict=True))
            probes = arrays.pop("probes", None), arrays.pop("probe_ids", None)
            fitting, wanted = request.fitting, request.wanted
            form = wanted if isinstance(wanted, Form) else fitting.form
            key = fitting, form, *((name, each.tobytes()) for name, each in arrays.items())
            fit = fits[fitting.blueprint].setdefault(key, _Fit(fitting, arrays, form))
            serving.append(fit)
            if isinstance(wanted, Form):
                fit.predictions.append((*probes, answer))
            else:
                fit.summaries.append((wanted, answer))
        for blueprint, each in fits.items():
            jobs = {fit: job for fit in each.values() if (job := fit.job()) is not None}
            for fit, (outcome, caught) in zip(
                jobs, blueprint.answer([*jobs.values()], cancelled), strict=True
            ):
                fit.status = Status(warnings=tuple(Note(str(w), type(w)) for w in caught))
                fit.fill(outcome)
        return [(answer, fit.status) for answer, fit in zip(answers, serving, strict=True)]


def ask(
    fitting: Fitting, arrays: Arrays, wanted: Form | Layout, shape: tuple[int, ...], dtype: Any
) -> Array:
    arrays = {name: each for name, each in arrays.items() if each is not None}
    request = Request(fitting, tuple(arrays), wanted, shape, np.dtype(dtype).name)
    return host_calls.ask(request, *arrays.values())


class _Fit:
    """One fit, and the answers that wait for it. They stay NaN if it fails."""

    def __init__(self, fitting: Fitting, arrays: Arrays, probes: Form) -> None:
        self._fitting, self._arrays, self._probes = fitting, arrays, probes
        self._order: np.ndarray | slice = slice(None)
        self._size, self.status = 0, Status()
        self.predictions: list[tuple[Any, Any, np.ndarray]] = []  # probes, their ids, the answer
        self.summaries: list[tuple[Layout, np.ndarray]] = []

    def job(self) -> Job | None:
        try:
            job = self._fitting.job(self._arrays)._replace(summarised=bool(self.summaries))
            return self._with_probes(job) if self.predictions else job
        except ValueError as error:
            self._fail(Failure(str(error)))
            return None

    def fill(self, outcome: Outcome | Failure) -> None:
        if isinstance(outcome, Failure):
            self._fail(outcome)
            return
        for fill in (self._fill_predictions, self._fill_summaries):
            try:
                fill(outcome)
            except ValueError as error:
                self._fail(Failure(str(error)))

    def _fail(self, failure: Failure) -> None:
        self.status = self.status._replace(error=failure.message, provisional=failure.provisional)

    def _with_probes(self, job: Job) -> Job:
        form = self._probes
        flat = np.concatenate([probes for probes, _, _ in self.predictions])
        at = np.concatenate([form.positions(probes, ids) for probes, ids, _ in self.predictions])
        if form.keeps_rows(at):  # each once, since a frame's index should not repeat
            at, first, self._order = np.unique(at, return_index=True, return_inverse=True)
            flat = flat[first]
        self._size = len(at)
        return job._replace(probes=form.features(flat, at), size=self._size)

    def _fill_predictions(self, outcome: Outcome) -> None:
        if (found := outcome.predictions) is None:
            return
        shape = (self._size, *self.predictions[0][2].shape[1:])
        if found.shape != shape and found.squeeze().shape != np.empty(shape).squeeze().shape:
            raise ValueError(
                f"predict returned shape {found.shape} for {self._size} rows, and not {shape}: "
                "one prediction per row, which for many classes is a probability per class."
            )
        found = found.reshape(shape)[self._order]
        for _, _, answer in self.predictions:
            answer[...], found = found[: len(answer)], found[len(answer) :]

    def _fill_summaries(self, outcome: Outcome) -> None:
        if isinstance(outcome.summary, Failure):
            self._fail(outcome.summary)
            return
        for layout, answer in self.summaries:
            answer[...] = layout.encoded(outcome.summary)


def _copy(array: np.ndarray | None) -> np.ndarray | None:
    """JAX takes its buffers back when the call returns."""
    return None if array is None else np.array(array)
