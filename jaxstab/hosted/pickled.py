"""A user's algorithm as it is when a trial is traced, and where its fits are made."""

import contextlib
import functools
import os
import pickle
import signal
import sys
import threading
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from jaxstab import checks
from jaxstab.hosted import estimators, fits, workers
from jaxstab.hosted.fits import FitInputs, FitResult, Fitter
from jaxstab.identity import source
from jaxstab.notes import Note
from jaxstab.pickling import packed

_CRASHES = 2  # before a fit has failed; the second is in a new process, so it is the fit's own
_KILLS = 5  # before a fit is given up for now
_CRASH_SIGNALS = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGTRAP")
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
        if (fitter := self._pickle) is not None:
            try:
                return self._in_workers(fitter, batch, cancelled)
            except (pickle.PickleError, OSError) as error:
                self._pickle = self._stay_here(error)
        while not _ONE_AT_A_TIME.acquire(timeout=workers.POLL_SECONDS):
            workers.check(cancelled)
        try:
            fit = functools.partial(fits.fit, self.fitter)
            return [r.noting(*self._notes) for r in workers.map_in_process(fit, batch, cancelled)]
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
    parts = estimators.parts(getattr(fitter, "estimator", None))
    modules = {kind.__module__ for part in parts for kind in type(part).__mro__}
    return type(fitter).__module__, *sorted(m for m in modules if m.startswith("sklearn."))


def _pickled(batch: list[FitInputs]) -> bytes:
    try:
        return cloudpickle.dumps(batch)
    except Exception as error:
        raise pickle.PicklingError(f"its rows cannot be pickled ({error})") from None
