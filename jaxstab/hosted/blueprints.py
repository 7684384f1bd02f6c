"""A user's algorithm as it is when a trial is traced, and the way of its jobs to the pool."""

import functools
import sys
import threading
import warnings
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from jaxstab import checks
from jaxstab.hosted import estimators, fits
from jaxstab.hosted.fits import UnsendableError
from jaxstab.hosted.jobs import Answer, Failure, Fitter, Job, Order, Outcome
from jaxstab.hosted.pool import POOL
from jaxstab.hosted.waiting import SECONDS_BETWEEN_LOOKS, Wait
from jaxstab.identity import source
from jaxstab.pickling import packed

_WARNINGS_KEPT = 3
_TURN = threading.Lock()  # libsvm and liblinear share one random generator per process


class Blueprint:
    """A fitter, known by all that can be read of it.

    Args:
        fitter: What makes the fits.
        processes: Whether other processes make them.
        time_limit: The seconds that one fit may take.
    """

    def __init__(self, fitter: Fitter, processes: bool, time_limit: float | None = None) -> None:
        self.fitter, self._processes = fitter, processes
        self.time_limit = time_limit
        self._reading = source.read(fitter)
        self._warned: set[str] = set()
        self._libraries = _libraries(fitter)
        if time_limit is not None:
            _ = self._packed  # to refuse now what cannot be limited
        if processes:
            POOL.prepare(self._libraries)

    def __reduce__(self) -> tuple:
        """This is what names stored trials. A fit that finishes is the same under any limit."""
        return Blueprint, (self.fitter, self._processes)

    def __hash__(self) -> int:
        return hash(self._reading.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blueprint) and (
            (self._reading, self._processes, self.time_limit)
            == (other._reading, other._processes, other.time_limit)
        )

    def try_out(self, job: Job) -> Outcome | Failure:
        """One job, without its warnings: the real fits give them."""
        return self.answer([job], threading.Event())[0][0]

    def ignores_seed(self, job: Job) -> bool:
        """Whether the job draws nothing. Many estimators take a `random_state` and never use it."""
        # It also fails if it wants a number for a seed, or as the real fits will report.
        return isinstance(self.try_out(job._replace(seed=None)), Outcome)

    def answer(self, jobs: list[Job], cancelled: threading.Event) -> list[Answer]:
        wait = Wait(cancelled)
        if self._packed is not None:
            try:
                sent = self._packed, _pickled(jobs), len(jobs), self.time_limit, self._libraries
                return POOL.answer(Order(*sent), wait)
            except UnsendableError as error:
                self._packed = self._stay_here(error)
        while not _TURN.acquire(timeout=SECONDS_BETWEEN_LOOKS):
            wait.check()
        try:
            return wait.map(functools.partial(fits.answer, self.fitter), jobs)
        finally:
            _TURN.release()

    @functools.cached_property
    def _packed(self) -> bytes | None:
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
        advice = (
            f"Other processes cannot fit this estimator, so its fits run one at a time: {cause}."
        )
        self._warn_once(RuntimeWarning(advice))
        return None

    def _warn_once(self, warning: Warning) -> None:
        if str(warning) not in self._warned and len(self._warned) < _WARNINGS_KEPT:
            self._warned.add(str(warning))
            warnings.warn(warning, stacklevel=1)


def checked_time_limit(seconds: Any, processes: bool) -> float | None:
    if seconds is None or seconds == float("inf"):
        return None
    if not processes:
        raise ValueError(
            "time_limit needs processes=True, since only another process can be stopped."
        )
    return checks.real_number("time_limit", seconds, above=0)


def _libraries(fitter: Fitter) -> tuple[str, ...]:
    """The modules of scikit-learn that it is built on. Other libraries may not survive a fork."""
    parts = estimators.parts(getattr(fitter, "estimator", None))
    modules = {kind.__module__ for part in parts for kind in type(part).__mro__}
    return tuple(sorted(m for m in modules if m.startswith("sklearn.") and m in sys.modules))


def _pickled(jobs: list[Job]) -> bytes:
    try:
        return cloudpickle.dumps(jobs)
    except Exception as error:
        raise UnsendableError(f"its rows cannot be pickled ({error})") from None
