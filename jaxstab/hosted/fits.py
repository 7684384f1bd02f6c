"""Fits scikit-learn estimators, in this process or in a worker.

It imports nothing else of jaxstab, so that a worker starts without JAX.
"""

import copy
import os
import pickle
import signal
import threading
import time
import warnings
from typing import Any, NamedTuple

import numpy as np

Template = tuple[Any, list[Any]]  # an unfitted estimator, and its parts that have a `random_state`


class Job(NamedTuple):
    """One fit, and all the rows to predict with it.

    Attributes:
        seed: The words from which every `random_state` is derived.
        options: The rows' weights, under each keyword of `fit` that takes them.
        classes: The number of classes, if the estimator is to give their probabilities.
        method: The estimator's method that predicts.
    """

    seed: np.ndarray
    x: np.ndarray
    y: np.ndarray
    options: dict[str, np.ndarray]
    probes: np.ndarray
    classes: int | None
    method: str


class UnloadableError(Exception):
    """The estimator cannot be unpickled here."""


# For each job its predictions, or else the message of its failure; then any warnings.
Reply = tuple[list[np.ndarray | str], list[Warning]]


def answer(template: Template, jobs: list[Job]) -> Reply:
    import sklearn

    # The settings were validated when the trial was traced, and that is much of a small fit.
    trusting = sklearn.config_context(skip_parameter_validation=True)
    with trusting, warnings.catch_warnings(record=True, action="always") as caught:
        answers = [_attempt(template, job) for job in jobs]
    return answers, [each.message for each in caught]  # type: ignore[misc, union-attr]


def answer_in_worker(packed: bytes, jobs: list[Job]) -> Reply:
    try:
        template = pickle.loads(packed)
    except Exception as error:
        raise UnloadableError(str(error)) from None
    answers, caught = answer(template, jobs)
    return answers, [_portable(warning) for warning in caught]


def start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    os.dup2(2, 1)  # what an estimator prints is no part of the results
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    import sklearn.base  # noqa: F401  (slow, so it is done before any job waits for it)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def _attempt(template: Template, job: Job) -> np.ndarray | str:
    try:
        return _predict(_fit(template, job), job)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _fit(template: Template, job: Job) -> Any:
    estimator, seeded = copy.deepcopy(template)
    if seeded:
        states = np.random.SeedSequence(job.seed).generate_state(len(seeded)) >> 1
        for part, state in zip(seeded, states.tolist(), strict=True):
            if "random_state" in vars(part):
                part.random_state = state
            else:
                part.set_params(random_state=state)
    y = job.y.astype(int if job.classes else np.float64)
    options = {name: weights.astype(np.float64) for name, weights in job.options.items()}
    estimator.fit(job.x.astype(np.float64), y, **options)
    return estimator


def _predict(estimator: Any, job: Job) -> np.ndarray:
    output = np.asarray(getattr(estimator, job.method)(job.probes.astype(np.float64)), np.float64)
    rows = len(job.probes)
    if job.classes is None:
        return output.reshape(rows, *job.y.shape[1:])
    if job.method == "predict":
        shares = output.reshape(rows, 1) == np.arange(job.classes)
    else:  # a class that the sample lacks has no column
        shares = np.zeros((rows, job.classes))
        shares[:, np.asarray(estimator.classes_, int)] = output
    return shares


def _portable(warning: Warning) -> Warning:
    known = type(warning).__module__ in ("builtins", "sklearn.exceptions")
    return warning if known and len(warning.args) == 1 else UserWarning(str(warning))
