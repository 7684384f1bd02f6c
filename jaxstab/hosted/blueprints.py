"""A user's algorithm as it is when a trial is traced, and the way of its jobs to the pool."""

import functools
import pickle
import warnings

import numpy as np

from jaxstab.hosted import failures
from jaxstab.hosted.fits import UnloadableError
from jaxstab.hosted.jobs import Failure, Fitter, Job, Outcome
from jaxstab.hosted.packing import packed
from jaxstab.hosted.pool import POOL
from jaxstab.identity import source

_WARNINGS_KEPT = 3


class Blueprint:
    """A fitter, known by all that can be read of it.

    Args:
        fitter: What makes the fits.
        processes: Whether other processes may make them.
        name: What its failures are recorded under.
    """

    def __init__(self, fitter: Fitter, processes: bool, name: str) -> None:
        self.fitter, self._processes, self._name = fitter, processes, name
        self._reading = source.read(fitter)
        self._warned: set[str] = set()

    def __reduce__(self) -> tuple:
        return Blueprint, (self.fitter, self._processes, self._name)

    def __hash__(self) -> int:
        return hash(self._reading.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blueprint) and (
            (self._reading, self._processes) == (other._reading, other._processes)
        )

    def answer(self, jobs: list[Job]) -> list[Outcome | Failure]:
        try:
            answers, caught = POOL.answer(self.fitter, self._packed, jobs)
        except UnloadableError as error:
            self._packed = self._stay_here(error)
            answers, caught = POOL.answer(self.fitter, None, jobs)
        for warning in caught:
            self._warn_once(warning)
        return answers

    def try_out(self, job: Job) -> Outcome | Failure:
        """One job in this process, without its warnings: the real fits give them."""
        return POOL.answer(self.fitter, None, [job])[0][0]

    def ignores_seed(self, job: Job) -> bool:
        """Whether the job draws nothing. Many estimators take a `random_state` and never use it."""
        watched = self.fitter.watched()
        before = pickle.dumps((watched, np.random.get_state()))  # noqa: NPY002
        # One that fails wants a number for a seed, or fails as the real fits will report.
        finished = isinstance(self.try_out(job._replace(seed=watched)), Outcome)
        return finished and before == pickle.dumps((watched, np.random.get_state()))  # noqa: NPY002

    def record(self, failure: Failure) -> None:
        failures.record(self._name, failure.message)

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
        advice = (
            f"Other processes cannot fit this estimator, so its fits run one at a time: {cause}."
        )
        self._warn_once(RuntimeWarning(advice))
        return None

    def _warn_once(self, warning: Warning) -> None:
        if str(warning) not in self._warned and len(self._warned) < _WARNINGS_KEPT:
            self._warned.add(str(warning))
            warnings.warn(warning, stacklevel=1)
