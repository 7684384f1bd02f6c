"""A user's function of arrays, called on the host from inside a trial."""

import dataclasses
import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxstab.core import host_calls
from jaxstab.core.host_calls import Status
from jaxstab.hosted.fits import FitResult
from jaxstab.identity import source
from jaxstab.tracing import working_float


def evaluate(function: Callable[..., Any], *arrays: PyTree) -> Float[Array, ""]:
    """The number that `function` gives for these arrays, or NaN if it raises.

    It is given its own NumPy copies, with floats as float64. An argument may be a pytree or None.
    """
    leaves, structure = jax.tree.flatten(arrays)
    request = _Evaluation(function, source.read(function).digest, structure, working_float().name)
    return host_calls.ask(request, *map(jnp.asarray, leaves))


@dataclasses.dataclass(frozen=True)
class _Evaluation:
    """A request for one number. JAX's caches know it by what was read of its function."""

    function: Callable[..., Any] = dataclasses.field(compare=False)
    reading: str
    structure: Any
    dtype: str

    @property
    def arity(self) -> int:
        return self.structure.num_leaves

    @property
    def result(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((), np.dtype(self.dtype))

    @property
    def time_limit(self) -> None:
        return None

    @staticmethod
    def answer_all(
        asked: Sequence[tuple["_Evaluation", list[np.ndarray]]], cancelled: threading.Event
    ) -> list[tuple[np.ndarray, Status]]:
        from jaxstab.hosted import workers  # joblib would slow the start of every run

        calls = [
            functools.partial(request._answer, [*map(_copy, arrays)]) for request, arrays in asked
        ]
        return workers.map_in_process(operator.call, calls, cancelled)

    def _answer(self, copies: list[np.ndarray]) -> tuple[np.ndarray, Status]:
        try:
            value = np.asarray(self.function(*jax.tree.unflatten(self.structure, copies)), float)
            if value.size != 1:
                raise ValueError(f"It must return one number, not an array of shape {value.shape}.")
        except (Exception, SystemExit) as error:
            failure = FitResult().failed(error)
            return np.array(np.nan), Status(failure.error, failure.provisional, in_fit=False)
        return value.reshape(()), Status()


def _copy(array: np.ndarray) -> np.ndarray:
    return np.array(array, float if array.dtype.kind == "f" else None)
