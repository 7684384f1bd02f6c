"""The one context of a trace, in this thread alone: its settings, and what it has recorded.

It is a user context of JAX, so its settings are in the key of each of JAX's own caches, and nothing
that was traced under some serves others.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar, cast

import jax
import numpy as np

from jaxstab.notes import Note, warn

Method = TypeVar("Method", bound=Callable[..., Any])

DTYPES = ("float32", "float64")


@dataclasses.dataclass
class TraceRecord:
    """What code inside a trace tells the code that began it. Each is None if no one asks.

    Attributes:
        notes: See `note`.
        first_pass: See `kernels.passes`.
        host_log: The handle of the log that calls to the host report to, and the trial's number.
    """

    notes: list[Note] | None = None
    first_pass: Any = None
    host_log: tuple[Any, Any] | None = None


@dataclasses.dataclass(frozen=True)
class Scope:
    """The context of one trace.

    Attributes:
        dtype: The type of floats that are made from nothing, or from integers.
        code: Stands for the state of the user's code. JAX keeps the trace of a function that is
            passed to `jit` or `scan`, with the globals that it read then. A new value drops it.
        platform: Which form of the kernels is traced: see `on_accelerator`.
        released: Whether an attacker sees the models. None outside of any experiment.
    """

    dtype: str = "float32"
    code: Hashable = None
    platform: str | None = None
    released: bool | None = None
    record: TraceRecord = dataclasses.field(default_factory=TraceRecord, compare=False)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Put its dtype and code in force. The platform and the record stay as they are."""
        wide = jax.enable_x64(True) if self.dtype == "float64" else contextlib.nullcontext()
        # Accelerators multiply with fewer digits by default, which swamps the effect of one row.
        precision = jax.config.jax_default_matmul_precision or "highest"  # type: ignore[attr-defined]
        exactly = jax.default_matmul_precision(precision)
        own = _changed(dtype=self.dtype, code=self.code, released=bool(current().released))
        with own, wide, exactly, usual_rules():
            yield


_CURRENT = jax.make_user_context(Scope())


def current() -> Scope:
    return _CURRENT.value


@contextlib.contextmanager
def usual_rules() -> Iterator[None]:
    """Without the user's own mesh or strict promotion, which the kernels are not written for."""
    has_mesh = not jax.sharding.get_abstract_mesh().empty
    with (
        jax.set_mesh(None) if has_mesh else contextlib.nullcontext(),  # type: ignore[arg-type]
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        yield


def traced_for(platform: str) -> contextlib.AbstractContextManager:
    return _changed(platform="cpu" if platform == "cpu" else "accelerator")


def on_accelerator() -> bool:
    """Whether a kernel is to take its form for an accelerator, and not that for a CPU.

    Both forms run anywhere and give the same values, to rounding. A core wants its arrays in its
    cache and can branch for free. An accelerator pays for each kernel and each byte written.
    """
    return (current().platform or jax.default_backend()) != "cpu"


def releasing() -> contextlib.AbstractContextManager:
    return _changed(released=True)


def counts_failures() -> bool:
    """Whether a fit is a trial that only its owner sees, so that a private one may fail openly."""
    return current().released is False


@contextlib.contextmanager
def recording(**fields: Any) -> Iterator[None]:
    """Within this, the record has these fields in place of the outer ones."""
    record = dataclasses.replace(current().record, **fields)
    try:
        with _changed(record=record):
            yield
    finally:  # JAX's caches keep the scope as a key, and must not keep its tracers alive
        vars(record).update(vars(TraceRecord()))


def note(found: Note) -> None:
    """For what only shows while tracing. It reaches each result of the program that is traced."""
    if (collected := current().record.notes) is None:
        warn([found])
    else:
        collected.append(found)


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


def _changed(**fields: Any) -> contextlib.AbstractContextManager:
    return _CURRENT(dataclasses.replace(current(), **fields))
