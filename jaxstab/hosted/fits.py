"""One fit, in this process or in a worker: its inputs and its result. It needs no JAX."""

import contextlib
import os
import pickle
import random
import sys
import warnings
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float64, Int

from jaxstab.hosted.plain import plain
from jaxstab.notes import Note, distinct

Output = Literal["prediction", "margin", "decision", "logit"]  # as in `Outputs`


class FitInputs(NamedTuple):
    """The rows of one fit, and all that is wanted of it.

    Attributes:
        seed: The words from which its randomness is derived, or a generator to draw from. With
            None, the fit fails if it draws anything.
        x: The training rows: an array, a frame, a sparse matrix or a pytree of arrays.
        y: Their labels, with classes as 0, 1, 2, …; or None.
        groups: Rows with equal values stay in one fold of any inner cross-validation.
        classes: The number of classes, if it is to predict their probabilities.
        labels: The user's own label for each class, if those are not 0, 1, 2, ….
        positions: Where each training row is in its table, or −1.
        probes: The rows to predict, like `x`, or None.
        size: How many of those there are.
        outputs: What is wanted at them.
        summarised: Whether the summary is wanted.
        checked: Whether to look for mistakes that would be in every fit.
    """

    seed: Any
    x: Any
    y: np.ndarray | None
    weights: Float64[np.ndarray, " n"] | None
    groups: Int[np.ndarray, " n"] | None
    classes: int | None
    labels: tuple[Any, ...] | None
    positions: Int[np.ndarray, " n"]
    probes: Any = None
    size: int = 0
    outputs: tuple[Output, ...] = ("prediction",)
    summarised: bool = False
    checked: bool = False


class FitResult(NamedTuple):
    """What a fit gave. Its outputs can stand where its summary has failed.

    Attributes:
        error: Why anything that was wanted is None.
        provisional: Whether that may be the machine's doing, and so says nothing of the trial.
        notes: What the fit warned of.
        mistake: What a check found, for which the run is to be refused.
    """

    outputs: dict[Output, Float64[np.ndarray, "size *output"]] | None = None
    summary: Any = None
    error: str | None = None
    provisional: bool = False
    notes: tuple[Note, ...] = ()
    mistake: str | None = None

    def failed(self, error: BaseException, place: str = "") -> "FitResult":
        text = f"{type(error).__name__}{place}: {error}"
        if isinstance(error, SystemExit):
            text = f"It called sys.exit({error.code!r}){place}"
        return self._replace(error=text, provisional=isinstance(error, MemoryError | OSError))

    def noting(self, *notes: Note) -> "FitResult":
        return self._replace(notes=(*self.notes, *notes)) if notes else self


class Fitter(Protocol):
    """The user's algorithm, in a form that can be sent to another process."""

    def fit_and_predict(self, inputs: FitInputs) -> tuple[Any, FitResult]:
        """The fitted model, and its outputs at any probes."""

    def summarise(self, fitted: Any) -> Any: ...

    def watched(self) -> Any:
        """A seed for a fit whose pickle changes with any draw."""


class Environment(NamedTuple):
    """A worker outlives a run, and must see what the user has changed since."""

    folder: str
    path: list[str]
    variables: dict[str, str]


def fit(fitter: Fitter, inputs: FitInputs) -> FitResult:
    """It seeds the global generators of NumPy and `random`, which some code draws from."""
    if inputs.seed is not None:
        np.random.seed(inputs.seed)  # noqa: NPY002
        random.seed(inputs.seed.tobytes())
        return _attempt(fitter, inputs)
    generator = fitter.watched()
    before = pickle.dumps((generator, _global_states()))
    result = _attempt(fitter, inputs._replace(seed=generator))
    drew = before != pickle.dumps((generator, _global_states()))
    return FitResult(error="It draws random numbers") if drew else result


@contextlib.contextmanager
def generators_restored() -> Iterator[None]:
    """For fits in the user's process, whose own draws must go on as they would have."""
    of_numpy, of_random = _global_states()
    try:
        yield
    finally:
        np.random.set_state(of_numpy)  # noqa: NPY002
        random.setstate(of_random)


def fit_in_worker(
    environment: Environment, pickled_fitter: bytes, pickled_inputs: bytes
) -> list[FitResult]:
    """Raises `UnpicklingError` if no worker can make these fits."""
    try:
        folder, sys.path[:], variables = environment
        os.chdir(folder)
        if os.environ != variables:
            os.environ.clear()
            os.environ.update(variables)
        fitter, batch = pickle.loads(pickled_fitter), pickle.loads(pickled_inputs)
    except (Exception, SystemExit) as error:
        raise pickle.UnpicklingError(str(error)) from None
    results = []
    for inputs in batch:
        # This changes the filters of all threads, which only a worker may do.
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = fit(fitter, inputs)
        results.append(result.noting(*distinct(map(_as_note, caught))))
    return results


def _global_states() -> tuple[Any, Any]:
    return np.random.get_state(legacy=False), random.getstate()  # noqa: NPY002


def _attempt(fitter: Fitter, inputs: FitInputs) -> FitResult:
    try:
        fitted, result = fitter.fit_and_predict(inputs)
    except (Exception, SystemExit) as error:
        return FitResult().failed(error)
    if not inputs.summarised:
        return result
    try:
        return result._replace(summary=plain(fitter.summarise(fitted)))
    except (Exception, SystemExit) as error:
        return result.failed(error, " in the summary")


def _as_note(caught: warnings.WarningMessage) -> Note:
    known = caught.category.__module__ in ("builtins", "sklearn.exceptions")
    takes_text = getattr(caught.message, "args", None) == (str(caught.message),)
    return Note(str(caught.message), caught.category if known and takes_text else UserWarning)
