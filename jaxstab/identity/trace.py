"""Reads a trace: the operations and constants that JAX recorded, and the code that it calls.

It walks the jaxpr itself, since the text of a lowered program leaves out large constants and says
nothing of the code behind a callback.
"""

import enum
from typing import Any, NamedTuple

import numpy as np
from jax.extend import core

from jaxstab.identity import source
from jaxstab.identity.digests import Arrays, contents, digest, is_frozen

# Their other parameters are rules for transformations, and change no value.
_RULES = ("custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "remat2", "checkpoint")


class TraceReading(NamedTuple):
    """What a trace computes.

    Attributes:
        digest: Covers all that traced code does, whichever globals, helpers and files it took
            its numbers from, and whatever its comments say.
        outside: A name by which code that it runs on the host reads what cannot be seen.
        arrays: The constants that the user can still change, each with what it held.
        code: The host code that the trace points to, each with what was read of it.
    """

    digest: str
    outside: str | None
    arrays: list[tuple[Any, bytes]]
    code: list[tuple[Any, str]]

    def still_holds(self) -> bool:
        same_arrays = all(contents(array) == then for array, then in self.arrays)
        return same_arrays and all(source.read(thing).digest == then for thing, then in self.code)


def read_trace(jaxpr: Any, *, code: bool = True) -> TraceReading:
    """With `code=False`, all code on the host counts as the same."""
    reader = _TraceReader(code)
    return TraceReading(reader.trace(jaxpr), reader.outside, reader.arrays, [*reader.code.values()])


class _TraceReader:
    def __init__(self, code: bool) -> None:
        self._reads_code = code
        self.outside: str | None = None
        self.arrays: list[tuple[Any, bytes]] = []
        self.code: dict[int, tuple[Any, str]] = {}
        self._arrays = Arrays()
        self._seen: dict[int, tuple[Any, str]] = {}

    def trace(self, closed: Any) -> str:
        if id(closed) not in self._seen:
            constants = [*map(self._constant, getattr(closed, "consts", ()))]
            described = [constants, self._steps(getattr(closed, "jaxpr", closed))]
            self._seen[id(closed)] = closed, digest(described)
        return self._seen[id(closed)][1]

    def _steps(self, jaxpr: Any) -> list[Any]:
        places: dict[Any, int] = {}

        def made(variables: Any) -> list[str]:
            for variable in variables:
                places[variable] = len(places)
            return [str(variable.aval) for variable in variables]

        def used(atoms: Any) -> list[Any]:
            return [
                self._constant(a.val) if isinstance(a, core.Literal) else places[a] for a in atoms
            ]

        steps = [made([*jaxpr.constvars, *jaxpr.invars])]
        for step in jaxpr.eqns:
            name = step.primitive.name
            only_traces = name in _RULES or name.startswith("debug_")
            parameters = {
                key: self._parameter(value)
                for key, value in step.params.items()
                if hasattr(value, "eqns") or not only_traces
            }
            steps.append([name, parameters, used(step.invars), made(step.outvars)])  # type: ignore[list-item]
        return [*steps, used(jaxpr.outvars)]

    def _constant(self, array: Any) -> Any:
        if not is_frozen(array):
            self.arrays.append((array, contents(array)))
        return self._arrays(array)

    def _parameter(self, value: Any) -> Any:
        if value is None or isinstance(
            value, str | int | float | enum.Enum | np.dtype | np.generic
        ):
            return str(value)
        if hasattr(value, "eqns"):
            return self.trace(value)
        if isinstance(value, tuple | list):
            return [*map(self._parameter, value)]
        if type(value).__module__.startswith(("jax.", "jaxlib")) and not callable(value):
            return repr(value)
        if not self._reads_code:
            return None
        if id(value) not in self.code:
            reading = source.read(value, self._arrays)
            self.outside, self.code[id(value)] = (
                self.outside or reading.outside,
                (value, reading.digest),
            )
        return self.code[id(value)][1]
