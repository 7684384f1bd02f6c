"""Facts that are worked out once for one module, and anew for a copy, which may have changed."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import equinox as eqx

Module = TypeVar("Module", bound=eqx.Module)
Value = TypeVar("Value")


class Memoizing(eqx.Module):
    """A module for which `memoized` keeps facts."""

    # Equinox makes a module's `__dict__` part of its pytree structure, but not a slot.
    __slots__ = ("_memo",)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


def copied(module: Module, **fields: Any) -> Module:
    """A copy with these fields, and no memo. Its constructor is not run."""
    other = object.__new__(type(module))  # Equinox would keep what `copy.copy` makes alive for ever
    vars(other).update(vars(module), **fields)
    return other


def memoized(owner: Memoizing, key: Hashable, compute: Callable[[], Value]) -> Value:
    """`compute()`, which must depend only on what cannot change in `owner`."""
    if (memo := getattr(owner, "_memo", None)) is None:
        object.__setattr__(owner, "_memo", memo := {})
    if key not in memo:
        memo[key] = compute()
    return memo[key]
