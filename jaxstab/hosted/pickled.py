"""A user's algorithm as it is when a trial is traced, and where its fits are made."""

import contextlib
import copy
import functools
import os
import pickle
import signal
import sys
import threading
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import jax
import numpy as np

from jaxstab import checks
from jaxstab.hosted import estimators, fits, workers
from jaxstab.hosted.fits import FitInputs, FitResult, Fitter
from jaxstab.hosted.plain import Labelled
from jaxstab.identity import source
from jaxstab.notes import Note
from jaxstab.pickling import packed

_FITS_CHECKED = 3
_ROUNDING = 1e-5  # of the largest number, by which threads that add in any order may differ
_CRASHES = 2  # before a fit has failed; the second is in a new process, so it is the fit's own
_KILLS = 5  # before a fit is given up for now
_CRASH_SIGNALS = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGTRAP")
_ADVICE = (
    "Draw only from `rng` or `random_state`, and seed any other generator from that. For PyTorch, "
    "use Torch(build, train)."
)
# Each core has a worker of its own, and one that uses JAX must not claim most of a GPU.
_DEFAULTS = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_DEFAULTS |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONUNBUFFERED": "1"}
_POOL = workers.Pool(lambda: _environment().variables)
_ONE_AT_A_TIME = threading.Lock()  # libsvm and liblinear share one random generator per process


class PickledEstimator:
    """A fitter, known by all that can be read of it.

    Args:
        fitter: What makes the fits.
        processes: Whether other processes make them.
        time_limit: The seconds that one fit may take.
    """

    def __init__(self, fitter: Fitter, processes: bool, time_limit: float | None = None) -> None:
        self.fitter, self._processes, self.time_limit = fitter, processes, time_limit
        self._reading, self._modules = source.read(fitter), _modules(fitter)
        self._notes: tuple[Note, ...] = ()
        self._unchecked = _FITS_CHECKED * (not estimators.is_all_sklearn(_estimator(fitter)))
        if time_limit is not None:
            _ = self._pickle  # to refuse now what cannot be limited
        if processes:
            _POOL.prepare(self._modules)

    def __reduce__(self) -> tuple:
        """This is what names stored trials. A fit that finishes is the same under any limit."""
        return PickledEstimator, (self.fitter, self._processes)

    def __hash__(self) -> int:
        return hash(self._reading.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PickledEstimator) and (
            (self._reading, self._processes, self.time_limit)
            == (other._reading, other._processes, other.time_limit)
        )

    def fit_one(self, inputs: FitInputs) -> FitResult:
        """Outside any run."""
        return self.fit_all([inputs], threading.Event())[0]

    def fit_all(self, batch: list[FitInputs], cancelled: threading.Event) -> list[FitResult]:
        """The first few are made twice. Raises `ValueError` if that shows a mistake."""
        again = [
            copy.deepcopy(inputs)._replace(checked=True)  # a fit may change its rows
            for inputs in batch[: max(self._unchecked, 0)]
            if inputs.seed is not None
        ]
        results = self._results([*batch, *again], cancelled)
        for first, second in zip(results, results[len(batch) :], strict=False):
            if first.error is None and second.error is None:
                _require_sound(first, second, getattr(self.fitter, "advice", _ADVICE))
            self._unchecked -= first.error is None
        return results[: len(batch)]

    def _results(self, batch: list[FitInputs], cancelled: threading.Event) -> list[FitResult]:
        if (fitter := self._pickle) is not None:
            try:
                return self._in_workers(fitter, batch, cancelled)
            except (pickle.PickleError, OSError) as error:
                self._pickle = self._stay_here(error)
        while not _ONE_AT_A_TIME.acquire(timeout=workers.POLL_SECONDS):
            workers.check(cancelled)
        try:
            with fits.generators_restored():
                fit = functools.partial(fits.fit, self.fitter)
                results = workers.map_in_process(fit, batch, cancelled)
            return [result.noting(*self._notes) for result in results]
        finally:
            _ONE_AT_A_TIME.release()

    def _in_workers(
        self, fitter: bytes, batch: list[FitInputs], cancelled: threading.Event
    ) -> list[FitResult]:
        """All in one call. To time each fit, or to find the one that crashes, each in its own."""
        if self.time_limit is None and len(batch) > 1:
            with contextlib.suppress(workers.WorkerDiedError):
                return self._call(fitter, batch, cancelled)
        return [self._alone(fitter, inputs, cancelled) for inputs in batch]

    def _alone(self, fitter: bytes, inputs: FitInputs, cancelled: threading.Event) -> FitResult:
        statuses: list[int] = []
        while not (failure := _failure_after(statuses)):
            try:
                return self._call(fitter, [inputs], cancelled)[0]
            except workers.WorkerDiedError as death:
                statuses.append(death.status)
            except TimeoutError:
                error = f"The fit took longer than its time_limit of {self.time_limit:g} s"
                return FitResult(error=error, provisional=True)
        return failure

    def _call(
        self, fitter: bytes, batch: list[FitInputs], cancelled: threading.Event
    ) -> list[FitResult]:
        call, rows = (fits.fit_in_worker, _environment(), fitter), _pickled(batch)
        with _POOL.worker(self._modules, cancelled) as worker:
            if self.time_limit is not None:  # the imports that it needs are not the fit's time
                workers.result(worker.submit(*call, _pickled([])), cancelled)
            return workers.result(worker.submit(*call, rows), cancelled, self.time_limit)

    @functools.cached_property
    def _pickle(self) -> bytes | None:
        """It holds the user's code as it is now, which a worker's own import would not give."""
        if not self._processes:
            return None
        if self._reading.imports:
            return self._stay_here("its code imports a module of yours inside a function")
        try:
            return packed(self.fitter)
        except ValueError as error:
            return self._stay_here(error.__cause__)

    def _stay_here(self, cause: object) -> bytes | None:
        if self.time_limit is not None:
            raise ValueError(
                f"time_limit needs other processes, and they cannot make these fits: {cause}. "
                "Mend that, or leave time_limit out."
            )
        text = f"Other processes cannot fit this estimator, so its fits run one at a time: {cause}."
        self._notes = (Note(text, RuntimeWarning),)
        return None


def checked_time_limit(seconds: Any, processes: bool) -> float | None:
    if seconds is None or seconds == float("inf"):
        return None
    if not processes:
        raise ValueError(
            "time_limit needs processes=True, since only another process can be stopped."
        )
    return checks.real_number("time_limit", seconds, above=0)


def _require_sound(first: FitResult, second: FitResult, advice: str) -> None:
    if second.mistake is not None:
        raise ValueError(second.mistake)
    one, other = (jax.tree.leaves((each.outputs, each.summary)) for each in (first, second))
    if len(one) != len(other) or not all(map(_alike, one, other)):
        raise ValueError(
            "Two fits on the same rows with the same seed differ, and that noise would be reported "
            f"as an effect of the rows. {advice}"
        )


def _alike(one: Any, other: Any) -> bool:
    one, other = (each.values if isinstance(each, Labelled) else each for each in (one, other))
    if not (isinstance(one, np.ndarray) and isinstance(other, np.ndarray)):
        return type(one) is type(other) and one == other
    tolerance = _ROUNDING * np.abs(one[np.isfinite(one)].astype(float)).max(initial=0)
    return one.shape == other.shape and np.allclose(one, other, 0, tolerance, equal_nan=True)


def _failure_after(statuses: list[int]) -> FitResult | None:
    """For a fit whose workers ended in these ways. None means that it is to be tried again."""
    if len(statuses) < _CRASHES:
        return None
    names = {-each.value: each.name for each in signal.Signals}
    crashes = [each for each in statuses if each >= 0 or names.get(each) in _CRASH_SIGNALS]
    how = f"by {names[statuses[-1]]}" if statuses[-1] in names else f"with status {statuses[-1]}"
    if len(crashes) == _CRASHES:
        return FitResult(error=f"The fit crashed: its process ended {how}, and so did a second")
    if len(statuses) == _KILLS:
        error = f"The process of the fit was ended {how} {_KILLS} times; memory may be short"
        return FitResult(error=error, provisional=True)
    return None


def _environment() -> fits.Environment:
    return fits.Environment(os.getcwd(), [*map(str, sys.path)], _DEFAULTS | dict(os.environ))


def _modules(fitter: Fitter) -> tuple[str, ...]:
    """What a worker is to import before it counts as ready."""
    parts = estimators.parts(_estimator(fitter))
    modules = {kind.__module__ for part in parts for kind in type(part).__mro__}
    return type(fitter).__module__, *sorted(m for m in modules if m.startswith("sklearn."))


def _estimator(fitter: Fitter) -> Any:
    return getattr(fitter, "estimator", fitter)


def _pickled(batch: list[FitInputs]) -> bytes:
    try:
        return cloudpickle.dumps(batch)
    except Exception as error:
        raise pickle.PicklingError(f"its rows cannot be pickled ({error})") from None
