"""A user's function of arrays, called on the host from inside a trial."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxstab.core.scope import working_float
from jaxstab.hosted import calls, failures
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

    @staticmethod
    def answer_all(asked: Sequence[tuple["_Evaluation", list[np.ndarray]]]) -> list[np.ndarray]:
        return [request._answer(arrays[:-1]) for request, arrays in asked]

    def _answer(self, arrays: list[np.ndarray]) -> np.ndarray:
        copies = [np.array(each, float if each.dtype.kind == "f" else None) for each in arrays]
        try:
            value = np.asarray(self.function(*jax.tree.unflatten(self.structure, copies)), float)
            if value.size != 1:
                raise ValueError(f"It must return one number, not an array of shape {value.shape}.")
        except Exception as error:
            failures.record(name_of(self.function), f"{type(error).__name__}: {error}")
            return np.array(np.nan)
        return value.reshape(())
