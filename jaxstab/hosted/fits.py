"""Makes fits, in this process or in a worker. It needs no JAX, so a worker starts without it."""

import contextlib
import os
import pickle
import signal
import threading
import time
import warnings

from jaxstab.hosted.jobs import Failure, Fitter, Job, Outcome, Reply
from jaxstab.hosted.plain import plain


class UnloadableError(Exception):
    """The user's code cannot be unpickled here."""


def answer(fitter: Fitter, jobs: list[Job]) -> Reply:
    with warnings.catch_warnings(record=True, action="always") as caught:
        answers = [_attempt(fitter, job) for job in jobs]
    return answers, [each.message for each in caught]  # type: ignore[misc, union-attr]


def answer_in_worker(packed: bytes, jobs: list[Job]) -> Reply:
    try:
        fitter = pickle.loads(packed)
    except Exception as error:
        raise UnloadableError(str(error)) from None
    answers, caught = answer(fitter, jobs)
    return answers, [_portable(warning) for warning in caught]


def start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    os.dup2(2, 1)  # what an estimator prints is no part of the results
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    with contextlib.suppress(ImportError):
        import sklearn.base  # noqa: F401  (slow, so it is done before any job waits for it)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def _attempt(fitter: Fitter, job: Job) -> Outcome | Failure:
    try:
        fitted, predictions = fitter.fit_and_predict(job)
    except Exception as error:
        return Failure.of(error)
    try:
        return Outcome(predictions, plain(fitter.summarise(fitted)) if job.summarised else None)
    except Exception as error:
        return Outcome(predictions, Failure.of(error, " in the summary"))


def _portable(warning: Warning) -> Warning:
    known = type(warning).__module__ in ("builtins", "sklearn.exceptions")
    return warning if known and len(warning.args) == 1 else UserWarning(str(warning))
