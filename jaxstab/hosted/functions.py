"""A user's function of arrays, called on the host from inside a trial."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxstab.core.scope import working_float
from jaxstab.hosted import calls, failures
from jaxstab.hosted.jobs import Failure
from jaxstab.hosted.waiting import Wait
from jaxstab.identity import source


def evaluate(function: Callable[..., Any], *arrays: PyTree) -> Float[Array, ""]:
    """The number that `function` gives for these arrays, or NaN if it raises.

    It is given its own NumPy copies, with floats as float64. An argument may be a pytree or None.
    """
    leaves, structure = jax.tree.flatten(arrays)
    request = _Evaluation(function, source.read(function).digest, structure, working_float().name)
    # One array more, since a call without any could not be batched.
    return calls.ask(request, *map(jnp.asarray, leaves), jnp.uint8(0))


def failure_messages(function: Callable[..., Any]) -> list[str]:
    """The commonest errors that it has raised since this was last asked."""
    return failures.commonest(name_of(function))


def name_of(*functions: Callable[..., Any]) -> str:
    """A name for their failures, which stays the same whatever state they change as they run."""
    code = tuple(getattr(each, "__code__", type(each).__qualname__) for each in functions)
    return source.read(code).digest


@dataclasses.dataclass(frozen=True)
class _Evaluation:
    """A request for one number. JAX's caches know it by what was read of its function."""

    function: Callable[..., Any] = dataclasses.field(compare=False)
    reading: str
    structure: Any
    dtype: str

    @property
    def arity(self) -> int:
        return self.structure.num_leaves + 1

    @property
    def result(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((), np.dtype(self.dtype))

    @property
    def owner(self) -> str:
        return name_of(self.function)

    @property
    def time_limit(self) -> None:
        return None

    @staticmethod
    def answer_all(asked: Sequence[tuple["_Evaluation", list[np.ndarray]]]) -> list[np.ndarray]:
        calls = [
            functools.partial(request._answer, [*map(_copy, arrays[:-1])])
            for request, arrays in asked
        ]
        return Wait(asked[0][0].owner).map(operator.call, calls)

    def _answer(self, copies: list[np.ndarray]) -> np.ndarray:
        try:
            value = np.asarray(self.function(*jax.tree.unflatten(self.structure, copies)), float)
            if value.size != 1:
                raise ValueError(f"It must return one number, not an array of shape {value.shape}.")
        except (Exception, SystemExit) as error:
            failures.record(self.owner, Failure.of(error))
            return np.array(np.nan)
        return value.reshape(())


def _copy(array: np.ndarray) -> np.ndarray:
    return np.array(array, float if array.dtype.kind == "f" else None)
