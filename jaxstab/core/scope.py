"""What holds while a trial is computed, in this thread alone: its floats and its users' code.

The scope is in the key of each of JAX's own caches, so nothing traced in one serves another.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

import jax
import numpy as np

Method = TypeVar("Method", bound=Callable[..., Any])

DTYPES = ("float32", "float64")


class Scope(NamedTuple):
    """The setting of one trace.

    Attributes:
        dtype: The type of floats that are made from nothing, or from integers.
        code: Stands for the state of the user's code. JAX keeps the trace of a function that is
            passed to `jit` or `scan`, with the globals that it read then. A new value drops it.
    """

    dtype: str = "float32"
    code: Hashable = None

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        wide = jax.enable_x64(True) if self.dtype == "float64" else contextlib.nullcontext()
        # Accelerators multiply with fewer digits by default, which swamps the effect of one row.
        precision = jax.config.jax_default_matmul_precision or "highest"  # type: ignore[attr-defined]
        with _CURRENT(self), wide, jax.default_matmul_precision(precision):
            yield


_CURRENT = jax.make_user_context(Scope())


def current() -> Scope:
    return _CURRENT.value


def in_float32(dtype: str) -> bool:
    """Whether an experiment of this dtype computes in float32."""
    return dtype == "float32" and not jax.config.jax_enable_x64  # type: ignore[attr-defined]


def working_float() -> np.dtype:
    return np.dtype(current().dtype)


def scoped(method: Method) -> Method:
    """Run a method in its object's `_scope`. A replayed trial is read long after it was made."""

    @functools.wraps(method)
    def within(self: Any, *arguments: Any, **options: Any) -> Any:
        with self._scope.entered():
            return method(self, *arguments, **options)

    return cast(Method, within)
