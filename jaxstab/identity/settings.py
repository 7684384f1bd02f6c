"""A computation's settings as canonical JSON. Its hash names a stored cell: it is a format."""

import dataclasses
import inspect
import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import equinox as eqx
import jax

from jaxstab.identity import source
from jaxstab.identity.digests import Arrays, Digested
from jaxstab.identity.libraries import package_of, sklearn_config

# Raise this when all built-ins draw or compute something else from the same settings and seed. For
# one learner, raise the `revision` that it declares.
SEMANTICS = 2


class Settings:
    """Turns parts into JSON values.

    Attributes:
        named_fully: False once it has met something that only its trace can name.
    """

    def __init__(self, arrays: Arrays | None = None) -> None:
        self.named_fully = True
        self._arrays = arrays or Arrays()
        self._open: set[int] = set()

    def __call__(self, thing: Any) -> Any:
        if isinstance(thing, float):
            return float(thing) if math.isfinite(thing) else str(thing)
        if thing is None or isinstance(thing, str | int):
            return thing
        if eqx.is_array(thing):
            return self(thing.tolist()) if thing.dtype == object else self._arrays(thing)
        if isinstance(thing, Digested):
            return thing.digest
        if id(thing) in self._open:
            return "itself"
        self._open.add(id(thing))
        try:
            return self._compound(thing)
        finally:
            self._open.discard(id(thing))

    def _compound(self, thing: Any) -> Any:
        kind, package = type(thing), package_of(type(thing).__module__)
        if isinstance(thing, tuple | list):
            self.named_fully &= package in ("builtins", "jaxstab", "optax")
            return [self(each) for each in thing]
        if isinstance(thing, Mapping):
            return {key if type(key) is str else repr(key): self(v) for key, v in thing.items()}
        if package == "jaxstab" and dataclasses.is_dataclass(thing):
            return {"type": kind.__name__} | {name: self(v) for name, v in _chosen(thing)}
        if package == "sklearn" and hasattr(thing, "get_params"):
            return self._estimator(thing)
        name = getattr(thing, "__name__", None) if inspect.isfunction(thing) else None
        if name and vars(sys.modules.get("optax", math)).get(name) is thing:
            return f"optax.{name}"
        self.named_fully = False
        leaves = jax.tree.leaves(thing)  # numbers in a pytree are arguments, which no trace shows
        numbers = [self(leaf) for leaf in leaves if eqx.is_array_like(leaf)]
        return {"type": getattr(thing, "__qualname__", kind.__qualname__), "numbers": numbers}

    def _estimator(self, estimator: Any) -> dict[str, Any]:
        """By its parameters, and by whatever else it holds, as a fitted step does."""
        kind, parameters = type(estimator), estimator.get_params(False)
        named = {"type": f"sklearn {sys.modules['sklearn'].__version__} {kind.__name__}"}
        new = vars(kind(**parameters))
        gained = {name: value for name, value in vars(estimator).items() if name not in new}
        if gained:
            reading = source.read(gained, self._arrays)
            named["fitted state"] = reading.digest
            self.named_fully &= reading.outside is None
        if config := sklearn_config():
            named["set_config"] = self(config)
        return named | self(parameters)


def _chosen(thing: Any) -> Iterator[tuple[str, Any]]:
    """The fields that differ from their defaults, so that a later, new field renames no cell."""
    for field in dataclasses.fields(thing):
        value = getattr(thing, field.name)
        is_usual = type(value) is type(field.default) and value == field.default
        if field.init and not is_usual and field.metadata.get("named", True):
            yield field.name, value
    if hasattr(thing, "_further_settings"):
        yield from thing._further_settings().items()
