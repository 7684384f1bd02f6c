"""What is sent to the process that makes a fit, and what comes back. It needs no JAX."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float64, Int


class Job(NamedTuple):
    """One fit, and all that is wanted of it.

    Attributes:
        seed: The words from which its randomness is derived, or a generator to draw from. With
            None, the job fails if it draws anything.
        x: The training rows: an array, a frame, a sparse matrix or a pytree of arrays.
        y: Their labels, with classes as 0, 1, 2, …; or None.
        groups: Rows with equal values stay in one fold of any inner cross-validation.
        classes: The number of classes, if it is to predict their probabilities.
        labels: The user's own label for each class, if those are not 0, 1, 2, ….
        probes: The rows to predict, like `x`, or None.
        size: How many of those there are.
        summarised: Whether the summary is wanted.
    """

    seed: Any
    x: Any
    y: np.ndarray | None
    weights: Float64[np.ndarray, " n"] | None
    groups: Int[np.ndarray, " n"] | None
    classes: int | None
    labels: tuple[Any, ...] | None
    probes: Any
    size: int
    summarised: bool


class Failure(NamedTuple):
    """One is `provisional` if it may be the machine's doing, and so says nothing of the trial."""

    message: str
    provisional: bool = False

    @classmethod
    def of(cls, error: BaseException, place: str = "") -> "Failure":
        if isinstance(error, SystemExit):
            return cls(f"It called sys.exit({error.code!r}){place}")
        provisional = isinstance(error, MemoryError | OSError)
        return cls(f"{type(error).__name__}{place}: {error}", provisional)


class Outcome(NamedTuple):
    """Each is None if it was not wanted. A summary can fail by itself."""

    predictions: Float64[np.ndarray, "size *output"] | None
    summary: Any


class Fitter(Protocol):
    """The user's algorithm, in a form that can be sent to another process."""

    def fit_and_predict(self, job: Job) -> tuple[Any, np.ndarray | None]:
        """The fitted model, and its predictions at any probes."""

    def summarise(self, fitted: Any) -> Any: ...

    def watched(self) -> Any:
        """A seed for a job whose pickle changes with any draw."""


Answer = tuple[Outcome | Failure, list[Warning]]


class Surroundings(NamedTuple):
    folder: str
    path: list[str]
    variables: dict[str, str]


class Order(NamedTuple):
    """Jobs for a worker. They and their fitter are pickles, which only the worker opens.

    Attributes:
        libraries: Modules that are worth importing before a worker is forked.
    """

    fitter: bytes
    jobs: bytes
    size: int
    time_limit: float | None
    libraries: tuple[str, ...]
    number: int = 0
    surroundings: Surroundings = Surroundings(".", [], {})
