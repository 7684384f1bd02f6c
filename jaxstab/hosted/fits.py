"""Makes fits, in this process or in a worker. It needs no JAX, so a worker starts without it."""

import os
import pickle
import sys
import warnings
from multiprocessing.connection import Connection

import numpy as np

from jaxstab.hosted.jobs import Answer, Failure, Fitter, Job, Order, Outcome
from jaxstab.hosted.plain import plain


class UnsendableError(Exception):
    """No other process can make these fits."""


def answer(fitter: Fitter, job: Job) -> Answer:
    with warnings.catch_warnings(record=True, action="always") as caught:
        outcome = _watched(fitter, job) if job.seed is None else _attempt(fitter, job)
    return outcome, [each.message for each in caught]  # type: ignore[misc, union-attr]


def serve(pipe: Connection) -> None:
    """A worker's life. It says when it has unpacked an order, and then sends each answer."""
    np.random.seed()  # noqa: NPY002  (or each forked worker would repeat the same draws)
    while True:
        order, first = pipe.recv()
        try:
            fitter, jobs = _unpacked(order)
        except (Exception, SystemExit) as error:
            for _ in range(first, order.size + 1):
                pipe.send(UnsendableError(str(error)))
            continue
        pipe.send(None)
        for job in jobs[first:]:
            outcome, caught = answer(fitter, job)
            pipe.send((outcome, [*map(_portable, caught)]))


def _unpacked(order: Order) -> tuple[Fitter, list[Job]]:
    folder, sys.path[:], variables = order.surroundings
    os.chdir(folder)
    if os.environ != variables:
        os.environ.clear()
        os.environ.update(variables)
    return pickle.loads(order.fitter), pickle.loads(order.jobs)


def _attempt(fitter: Fitter, job: Job) -> Outcome | Failure:
    try:
        fitted, predictions = fitter.fit_and_predict(job)
    except (Exception, SystemExit) as error:
        return Failure.of(error)
    try:
        return Outcome(predictions, plain(fitter.summarise(fitted)) if job.summarised else None)
    except (Exception, SystemExit) as error:
        return Outcome(predictions, Failure.of(error, " in the summary"))


def _watched(fitter: Fitter, job: Job) -> Outcome | Failure:
    generator = fitter.watched()
    before = pickle.dumps((generator, np.random.get_state()))  # noqa: NPY002
    outcome = _attempt(fitter, job._replace(seed=generator))
    drew = before != pickle.dumps((generator, np.random.get_state()))  # noqa: NPY002
    return Failure("It draws random numbers") if drew else outcome


def _portable(warning: Warning) -> Warning:
    known = type(warning).__module__ in ("builtins", "sklearn.exceptions")
    is_text = len(warning.args) == 1 and isinstance(warning.args[0], str)
    return warning if known and is_text else UserWarning(str(warning))
